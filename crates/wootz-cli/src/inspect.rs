//! `wootz inspect`. A model goes through every stage that can refuse it, but nothing is written, loaded or run.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use wootz::{Descriptor, Dimension, OpenModel, Options, Stage, TensorInfo, WeightInfo};
use wootz_onnx::{Declared, DeclaredDim, Survey, Unsupported};

use crate::{
    arguments::Inspect,
    compile, subject,
    terminal::{Table, with_progress},
    text::{bytes_text, size_text, type_of},
};

pub fn inspect(Inspect { subject, weights, json, build }: &Inspect) -> Result<String> {
    Ok(if subject::is_library(subject)? {
        subject::refuse_options(subject, build)?;
        subject::refuse_sizes(subject, &build.sizes)?;
        let descriptor = wootz::read_descriptor(subject)?;
        if *json { format!("{:#}\n", library_json(&descriptor)) } else { library_text(&descriptor, *weights) }
    } else {
        ensure!(!weights, "--weights lists what a library stores, so compile {} first", subject.display());
        let model = OpenModel::open(subject)?;
        let options = compile::options(&model, build)?;
        let (survey, obstacles) = (model.file.survey(&options.for_import()?), obstacles(&model, &options)?);
        if *json { format!("{:#}\n", model_json(&survey, &obstacles)) } else { model_text(&survey, &obstacles) }
    })
}

/// All that keeps the importer from taking `model`, or else the first refusal of a later stage.
fn obstacles(model: &OpenModel, options: &Options) -> Result<Vec<String>> {
    with_progress(|progress| {
        progress("reading the model");
        let mut obstacles: Vec<_> =
            model.file.obstacles(&options.for_import()?).iter().map(ToString::to_string).collect();
        if obstacles.is_empty() {
            progress("generating kernels");
            obstacles.extend(model.emit(Stage::Kernels, options).err().map(|error| error.to_string()));
        }
        Ok(obstacles)
    })
}

fn model_text(model: &Survey, obstacles: &[String]) -> String {
    let mut table = Table::default();
    let opsets: Vec<_> = model.opsets.iter().map(|(domain, version)| format!("{domain} {version}")).collect();
    let producer = if model.producer.is_empty() { String::new() } else { format!("; from {}", model.producer) };
    table.row("ONNX model", format!("opset {}{producer}", opsets.join(", ")));
    for (label, ports) in [("input", &model.inputs), ("output", &model.outputs)] {
        ports.iter().for_each(|port| table.row(label, format!("{}: {}", port.name, port.type_text())));
    }
    table.row("weights", weights_text(model.weight_count, model.weight_bytes));
    let operators: Vec<_> = model.operators.iter().map(|(name, count)| format!("{name} {count}")).collect();
    table.row("operators", operators.join(", "));
    table.row("compiles", if obstacles.is_empty() { "yes" } else { "no" }.into());
    for obstacle in obstacles {
        for (number, line) in obstacle.lines().enumerate() {
            table.row(if number == 0 { "obstacle" } else { "" }, line.into());
        }
    }
    table.into()
}

fn model_json(model: &Survey, obstacles: &[String]) -> Value {
    let size = |dimension: &DeclaredDim| match dimension {
        DeclaredDim::Fixed(size) => json!(size),
        DeclaredDim::Named(name) => json!(name),
    };
    let port = |port: &Declared| {
        let shape = port.shape.as_ref().map(|shape| Value::from_iter(shape.iter().map(size)));
        json!({"name": port.name, "dtype": port.element, "shape": shape})
    };
    let unsupported = |Unsupported { node, op_type, opset, reason, .. }: &Unsupported| json!({"node": node, "op_type": op_type, "opset": opset, "reason": reason});
    json!({
        "kind": "model",
        "inputs": Value::from_iter(model.inputs.iter().map(port)),
        "outputs": Value::from_iter(model.outputs.iter().map(port)),
        "weight_count": model.weight_count,
        "weight_bytes": model.weight_bytes,
        "producer": model.producer,
        "opsets": Value::from_iter(model.opsets.clone()),
        "operators": Value::from_iter(model.operators.clone()),
        "compiles": obstacles.is_empty(),
        "obstacles": obstacles,
        "unsupported": Value::from_iter(model.unsupported.iter().map(unsupported)),
    })
}

fn library_text(library: &Descriptor, list_weights: bool) -> String {
    let mut table = Table::default();
    let kind = if library.outputs.is_empty() { "parameters" } else { "library" };
    table.row(kind, format!("for {}, in format {}", library.target, library.format_version));
    if !library.options.is_empty() {
        table.row("options", library.options.join(" "));
    }
    for (label, ports) in [("input", &library.inputs), ("output", &library.outputs)] {
        for port in ports {
            let how = port.cache_axis.map_or(String::new(), |axis| format!(" in place along axis {axis}"));
            let shared: String = aliases(library, port).map(|name| format!(", may extend {name}{how}")).collect();
            table.row(label, format!("{}: {}{shared}", port.name, type_of(port, &library.symbols)));
        }
    }
    table.row("weights", weights_text(library.weights.len(), weight_bytes(library)));
    // Parameters have nothing else to show.
    for WeightInfo { name, dtype, shape, length, packed, .. } in
        by_name(library).filter(|_| list_weights || library.outputs.is_empty())
    {
        let storage = if *packed { format!(", packed into {length} bytes") } else { String::new() };
        table.row("weight", format!("{name}: {dtype}{shape:?}{storage}"));
    }
    table.into()
}

fn library_json(library: &Descriptor) -> Value {
    let size = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => json!(size),
        _ => json!(size_text(dimension, &library.symbols)),
    };
    let port = |port: &TensorInfo| {
        let shape = Value::from_iter(port.shape.iter().map(size));
        let mut value = json!({"name": port.name, "dtype": port.dtype.name(), "shape": shape});
        if !port.aliases.is_empty() {
            (value["aliases"], value["cache_axis"]) = (aliases(library, port).collect(), json!(port.cache_axis));
        }
        value
    };
    let weight = |weight: &WeightInfo| {
        let WeightInfo { name, dtype, shape, length, packed, .. } = weight;
        json!({"name": name, "dtype": dtype.name(), "shape": shape, "bytes": length, "packed": packed})
    };
    json!({
        "kind": if library.outputs.is_empty() { "parameters" } else { "library" },
        "inputs": Value::from_iter(library.inputs.iter().map(port)),
        "outputs": Value::from_iter(library.outputs.iter().map(port)),
        "weight_count": library.weights.len(),
        "weight_bytes": weight_bytes(library),
        "weights": Value::from_iter(by_name(library).map(weight)),
        "format_version": library.format_version,
        "target": library.target,
        "options": library.options,
        "strict_math": library.strict_math,
    })
}

/// The names of the inputs whose memory `port` may share.
fn aliases<'a>(library: &'a Descriptor, port: &'a TensorInfo) -> impl Iterator<Item = &'a str> {
    port.aliases.iter().filter_map(|&input| Some(&library.inputs.get(input)?.name[..]))
}

/// The order in which the library's own look-up lists them.
fn by_name(library: &Descriptor) -> impl Iterator<Item = &WeightInfo> {
    library.weights.iter().map(|weight| (&weight.name, weight)).collect::<BTreeMap<_, _>>().into_values()
}

pub fn weight_bytes(library: &Descriptor) -> u64 {
    library.weights.iter().map(|weight| weight.length).fold(0, u64::saturating_add)
}

fn weights_text(count: usize, bytes: u64) -> String {
    format!("{} in {count} tensor{}", bytes_text(bytes), if count == 1 { "" } else { "s" })
}
