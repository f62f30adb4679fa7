//! Gathers what the entry function uses into a program: kernels, weights, messages and external functions.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::mem::take;

use wootz_graph::{Absence, Graph, Type};

use super::scope::LINE;
use super::{Launch, entry, tile};
use crate::loops::{Dot, Function};
use crate::plan::{self, Core, Plan, Stage, Window};
use crate::{Failure, Options, Program, Scheduled, Signature, Targets, Version, Weight};

/// Plans and writes every function of the model, for each target.
pub fn program(graph: &Graph, targets: &Targets, options: &Options) -> Program {
    let (mut data, mut versions, mut schedules) = (Data::default(), Vec::<Version>::new(), Vec::new());
    for target in &targets.all {
        let options = &Options { bf16: options.bf16 && target.dots.contains(&Dot::Bf16), ..options.clone() };
        let (plan, parts) = (plan::make(graph, target, options), Parts { data, ..Parts::default() });
        let (entry, parts) = entry::function(graph, &plan, target, options, parts);
        let tiles = parts.tiles.into_iter().map(|variant| tile::function(target, variant));
        let functions: Vec<Function> = tiles.chain(parts.kernels).chain(entry.split()).collect();
        // Most models have no use for a CPU's dot products.
        if !versions.iter().any(|slower| slower.target.cpu == target.cpu && slower.functions == functions) {
            versions.push(Version { target: target.clone(), functions });
        }
        schedules.push(parts.schedule);
        data = parts.data;
    }
    let Data { mut weights, failures, externals, .. } = data;

    let signature = Signature::new(graph, weights.len());
    for (&position, absence) in &graph.absences {
        if let Absence::Default(tensor) = absence {
            append(&mut weights, Weight::new(&graph.inputs[position].name, tensor.clone()));
        }
    }
    let (target, options, schedule) = (targets.name, options.clone(), schedules.swap_remove(0));
    Program { target, options, flags: vec![], signature, versions, weights, failures, externals, schedule }
}

/// What has been used so far, each in order of first use.
#[derive(Default)]
pub struct Parts {
    kernels: Vec<Function>,
    names: HashMap<Function, String>,
    tiles: BTreeSet<tile::Variant>,
    schedule: Vec<Scheduled>,
    pub data: Data,
}

/// What all versions of the code share.
#[derive(Default)]
pub struct Data {
    weights: Vec<Weight>,
    weights_by_sample: HashMap<u64, Vec<usize>>,
    failures: Vec<Failure>,
    failure_numbers: HashMap<Failure, usize>,
    externals: Vec<String>,
}

impl Parts {
    /// Names the function of `launch`, which computes `stages`, and adds it unless an equal one is there.
    pub fn add_kernel(&mut self, launch: &mut Launch, stages: &[Stage], graph: &Graph, plan: &Plan) {
        let name = format!("wootz_{}_{}", kind_name(plan, stages), self.names.len());
        // The launch keeps only a name, or a model would hold a copy of the code for each of its layers.
        let (types, body) = (take(&mut launch.function.types), take(&mut launch.function.body));
        let name =
            self.names.entry(Function { types, body, ..launch.function.clone() }).or_insert_with_key(|function| {
                self.kernels.push(Function { name: name.clone(), ..function.clone() });
                name
            });
        launch.function.name.clone_from(name);
        self.tiles.extend(&launch.tiles);
        let describe = |stage: &Stage| {
            let ty = Type { dtype: plan[stage.store.buffer].dtype, shape: stage.shape.clone() };
            (stage.origin.clone(), graph.type_text(&ty))
        };
        let mut seen = HashSet::new();
        let nodes = stages.iter().flat_map(|stage| [&stage.origin].into_iter().chain(&stage.fused));
        let nodes = nodes.filter(|node| !node.is_empty() && seen.insert(*node)).cloned().collect();
        launch.number = self.schedule.len();
        self.schedule.push(Scheduled { symbol: name.clone(), stages: stages.iter().map(describe).collect(), nodes });
    }
}

impl Data {
    /// The offset of `weight`. Equal ones are stored once.
    pub fn add_weight(&mut self, weight: &Weight) -> u64 {
        let (weights, kin) = (&mut self.weights, self.weights_by_sample.entry(weight.sample()).or_default());
        let number = kin.iter().copied().find(|&number| weights[number].is_stored_like(weight)).unwrap_or_else(|| {
            append(weights, weight.clone());
            *kin.push_mut(weights.len() - 1)
        });
        weights[number].offset
    }

    /// The number by which generated code refers to `failure`.
    pub fn add_failure(&mut self, failure: Failure) -> usize {
        *self.failure_numbers.entry(failure).or_insert_with_key(|failure| {
            self.failures.push(failure.clone());
            self.failures.len() - 1
        })
    }

    /// The number by which generated code refers to the host's function `name`.
    pub fn add_external(&mut self, name: &str) -> usize {
        self.externals.iter().position(|known| known == name).unwrap_or_else(|| {
            self.externals.push(name.into());
            self.externals.len() - 1
        })
    }
}

/// A word for a kernel's symbol, which is what a profiler shows.
fn kind_name(plan: &Plan, stages: &[Stage]) -> &'static str {
    let name = |stage: &Stage| match &stage.core {
        Core::Product(product) if product.winograd.is_some() => (0, "winograd"),
        Core::Product(product) if product.is_direct => (2, "direct"),
        Core::Product(_) | Core::Contraction(_) => (1, "product"),
        Core::Reduce(..) if Window::of(plan, stage).is_some() => (2, "window"),
        Core::Streamed(_) => (1, "stream"),
        Core::Reduce(..) => (2, "reduce"),
        Core::CheckIndex { .. } => (3, "check"),
        Core::Sweep(..) => (4, "sweep"),
        Core::None | Core::Call(..) => (5, "map"),
    };
    stages.iter().map(name).min().expect("a kernel has a stage").1
}

fn append(weights: &mut Vec<Weight>, mut weight: Weight) {
    weight.offset = weights.last().map_or(0, |last| (last.offset + last.stored_bytes()).next_multiple_of(LINE as u64));
    weights.push(weight);
}
