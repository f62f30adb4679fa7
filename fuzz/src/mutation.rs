//! Changes a model so that it still decodes. Changes to its bytes seldom do, and so seldom reach an operator.

use std::sync::LazyLock;

use fastrand::Rng;
use wootz_onnx::testing::{AttributeProto, AttributeType, Dimension, GraphProto, ModelProto, TensorProto};

/// Makes one change, which may leave `model` as it was.
pub fn mutate(model: &mut ModelProto, random: &mut Rng) -> Option<()> {
    match random.u8(..24) {
        0 => pick(&mut model.opset_import, random)?.version = random.i64(1..30),
        _ => mutate_graph(model.graph.as_mut()?, random)?,
    }
    Some(())
}

/// Makes the first output of `model` an input of `next`, whose own outputs take its place.
pub fn chain(model: &mut ModelProto, next: ModelProto, random: &mut Rng) -> Option<()> {
    let (graph, mut second) = (model.graph.as_mut()?, next.graph?);
    let (link, suffix) = (graph.output.first()?.name.clone(), random.alphabetic());
    let fed = second.input.remove(random.choice(0..second.input.len())?).name;
    rename(&mut second, &|name| if name == fed { link.clone() } else { format!("{name}{suffix}") });
    graph.node.extend(second.node);
    graph.input.extend(second.input);
    graph.initializer.extend(second.initializer);
    graph.output = second.output;
    model.opset_import.extend(next.opset_import);
    Some(())
}

fn rename(graph: &mut GraphProto, new: &dyn Fn(&str) -> String) {
    let ports = graph.input.iter_mut().chain(&mut graph.output).map(|port| &mut port.name);
    let weights = graph.initializer.iter_mut().map(|weight| &mut weight.name);
    let links = graph.node.iter_mut().flat_map(|node| node.input.iter_mut().chain(&mut node.output));
    ports.chain(weights).chain(links).filter(|name| !name.is_empty()).for_each(|name| *name = new(name));
    let attributes = graph.node.iter_mut().flat_map(|node| &mut node.attribute);
    attributes.flat_map(|attribute| &mut attribute.g).for_each(|inner| rename(inner, new));
}

fn mutate_graph(graph: &mut GraphProto, random: &mut Rng) -> Option<()> {
    let results = graph.node.iter().flat_map(|node| &node.output);
    let given = graph.input.iter().map(|input| &input.name).chain(graph.initializer.iter().map(|weight| &weight.name));
    let name = random.choice(results.chain(given).cloned().chain([String::new()]).collect::<Vec<_>>())?;
    match random.u8(..16) {
        0..4 => {
            let input = pick(&mut graph.input, random)?.r#type.as_mut()?.tensor_type.as_mut()?;
            let size = |random: &mut Rng| match random.u8(..3) {
                0 => Dimension { dim_value: None, dim_param: random.char('l'..='n').into() },
                _ => Dimension { dim_value: Some(number(random)), dim_param: String::new() },
            };
            match random.u8(..8) {
                0 => input.elem_type = random.i32(1..29),
                _ => mutate_list(&mut input.shape.as_mut()?.dim, random, size)?,
            }
        }
        4..7 => mutate_tensor(pick(&mut graph.initializer, random)?, random)?,
        7..12 => mutate_attribute(pick(&mut pick(&mut graph.node, random)?.attribute, random)?, random)?,
        12 => mutate_list(&mut pick(&mut graph.node, random)?.input, random, |_| name.clone())?,
        13 => mutate_list(&mut pick(&mut graph.node, random)?.output, random, |random| random.lowercase().into())?,
        14 if random.bool() => drop(pick(&mut graph.node, random)?.attribute.pop()),
        14 => pick(&mut graph.output, random)?.name = name,
        _ => pick(&mut graph.node, random)?.op_type = operator(random)?.into(),
    }
    Some(())
}

fn mutate_attribute(attribute: &mut AttributeProto, random: &mut Rng) -> Option<()> {
    match attribute.r#type() {
        AttributeType::Int => attribute.i = number(random),
        AttributeType::Float => attribute.f = float(random),
        AttributeType::Ints => mutate_list(&mut attribute.ints, random, number)?,
        AttributeType::Floats => mutate_list(&mut attribute.floats, random, float)?,
        AttributeType::Tensor => mutate_tensor(attribute.t.as_mut()?, random)?,
        AttributeType::Graph => mutate_graph(attribute.g.as_mut()?, random)?,
        _ => {}
    }
    Some(())
}

/// Changes an element or the shape, and keeps as much data as the shape needs.
fn mutate_tensor(tensor: &mut TensorProto, random: &mut Rng) -> Option<()> {
    const FLOAT: i32 = 1;
    let count = |dims: &[i64]| dims.iter().try_fold(1usize, |count, &size| count.checked_mul(size.try_into().ok()?));
    let mut bytes = tensor.raw_data.to_vec();
    let width = bytes.len().checked_div(count(&tensor.dims)?).filter(|width| (1..=8).contains(width))?;
    if random.u8(..4) == 0 {
        mutate_list(&mut tensor.dims, random, number)?;
        bytes = bytes.iter().copied().cycle().take(count(&tensor.dims).filter(|&count| count < 512)? * width).collect();
    } else {
        let bits = if tensor.data_type == FLOAT { float(random).to_bits().into() } else { number(random) };
        random.choice(bytes.chunks_exact_mut(width))?.copy_from_slice(&bits.to_le_bytes()[..width]);
    }
    tensor.raw_data = bytes.into();
    Some(())
}

fn mutate_list<T>(list: &mut Vec<T>, random: &mut Rng, item: impl Fn(&mut Rng) -> T) -> Option<()> {
    match random.u8(..8) {
        0 => list.insert(random.usize(..=list.len()), item(random)),
        1 => drop(list.remove(random.choice(0..list.len())?)),
        2 => list.fill_with(|| item(random)),
        _ => *pick(list, random)? = item(random),
    }
    Some(())
}

fn pick<'a, T>(list: &'a mut [T], random: &mut Rng) -> Option<&'a mut T> {
    random.choice(list)
}

fn number(random: &mut Rng) -> i64 {
    match random.u8(..8) {
        0 => [i64::MIN, -i64::MAX, i32::MIN.into(), i32::MAX.into(), i64::MAX][random.usize(..5)],
        1 => (1 << random.u32(..63)) + random.i64(-1..=1),
        2 => random.i64(-8..70),
        _ => random.i64(-1..5),
    }
}

fn float(random: &mut Rng) -> f32 {
    let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, f32::MAX, 1e-40, 0.5];
    if random.bool() { special[random.usize(..special.len())] } else { number(random) as f32 }
}

/// A name from the table of operators, which a test keeps complete.
fn operator(random: &mut Rng) -> Option<&'static str> {
    static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let cells = include_str!("../../docs/operators.md").lines().filter_map(|line| line.split('|').nth(1));
        cells.filter_map(|cell| cell.trim().rsplit('.').next()).collect()
    });
    random.choice(NAMES.iter().copied())
}
