//! The entry function, `wootz_graph(call, inputs, symbols)`, and the program around it.
//!
//! It tests the graph's checks, obtains the outputs and the workspace from the support code, and
//! launches the kernels. Invariant: no memory is touched until every size has been computed without
//! overflow, so the kernels may use plain arithmetic.

use std::collections::{BTreeSet, HashMap};

use wootz_graph::{Absence, Dim, Graph, Port};

use super::integers::Integers;
use super::scope::LINE;
use super::{Launch, launch, tile};
use crate::loops::{Builder, Callee, Function, Inst, Kind, Value};
use crate::plan::{Buffer, BufferId, Core, Element, Kernel, Place, Plan, Stage, Workspace};
use crate::{Failure, FailureKind, Options, Program, Signature, Target, Weight};

/// Writes every function of the model.
pub fn program(graph: &Graph, plan: &Plan, kernels: &[Kernel], target: &Target, options: &Options) -> Program {
    let mut launches: Vec<Launch> =
        kernels.iter().map(|kernel| launch(plan, kernel, target, graph.symbols.len())).collect();
    let tiles: BTreeSet<usize> = launches.iter().flat_map(|launch| &launch.tiles).copied().collect();
    let mut functions: Vec<Function> = tiles.into_iter().map(|panels| tile::function(target, panels)).collect();
    let mut names: HashMap<Function, String> = HashMap::new();
    let mut schedule = Vec::new();
    for (launch, kernel) in launches.iter_mut().zip(kernels) {
        let stages = &plan.stages[kernel.stages.clone()];
        let name = format!("wootz_{}_{}", kind_name(stages), names.len());
        let name = names.entry(launch.function.clone()).or_insert_with(|| {
            if !matches!(stages[0].core, Core::External(_)) {
                functions.push(Function { name: name.clone(), ..launch.function.clone() });
            }
            name
        });
        launch.function.name.clone_from(name);
        let describe = |stage: &Stage| {
            let ty = wootz_graph::Type { dtype: plan[stage.store.buffer].dtype, shape: stage.shape.clone() };
            format!("{:?} {}", stage.origin, graph.type_text(&ty))
        };
        schedule.push(format!("{name}: {}", stages.iter().map(describe).collect::<Vec<_>>().join(", ")));
    }

    let (mut weights, offsets) = place_weights(plan, &launches);
    let f = Builder::new(&[Kind::Ptr; 3]);
    let mut entry = Entry::new(&f, graph, plan);
    entry.check_sizes();
    let addresses = entry.obtain_memory(kernels, &launches, &offsets);
    entry.run(kernels, &launches, &addresses, target);
    let Entry { failures, externals, .. } = entry;
    functions.push(f.finish("wootz_graph", true));

    let signature = Signature::new(graph, weights.len());
    for (&position, absence) in &graph.absences {
        if let Absence::Default(tensor) = absence {
            append(&mut weights, Weight::new(&graph.inputs[position].name, tensor.clone()));
        }
    }
    Program {
        target: target.clone(),
        options: options.clone(),
        signature,
        functions,
        weights,
        failures,
        externals,
        schedule,
    }
}

/// A word for a kernel's symbol, which is what a profiler shows.
fn kind_name(stages: &[Stage]) -> &'static str {
    let name = |stage: &Stage| match &stage.core {
        Core::Product(product) if product.winograd.is_some() => (0, "winograd"),
        Core::Product(_) | Core::Contraction(_) => (1, "product"),
        Core::Reduce(..) => (2, "reduce"),
        Core::CheckIndex { .. } => (3, "check"),
        Core::None => (4, "map"),
        Core::External(_) => (5, "external"),
    };
    stages.iter().map(name).min().expect("a kernel has a stage").1
}

/// Lays the weights out in the order of their first use, storing equal ones once.
fn place_weights(plan: &Plan, launches: &[Launch]) -> (Vec<Weight>, HashMap<BufferId, u64>) {
    let (mut weights, mut offsets) = (Vec::<Weight>::new(), HashMap::new());
    let mut by_source: HashMap<_, Vec<usize>> = HashMap::new();
    for &buffer in launches.iter().flat_map(|launch| &launch.buffers) {
        let Place::Weight(weight) = &plan[buffer].place else { continue };
        let kin = by_source.entry(weight.source()).or_default();
        let number = kin.iter().copied().find(|&number| weights[number].is_stored_like(weight)).unwrap_or_else(|| {
            kin.push(weights.len());
            append(&mut weights, weight.clone());
            weights.len() - 1
        });
        offsets.insert(buffer, weights[number].offset);
    }
    (weights, offsets)
}

fn append(weights: &mut Vec<Weight>, mut weight: Weight) {
    weight.offset = weights.last().map_or(0, |last| (last.offset + last.stored_bytes()).next_multiple_of(LINE as u64));
    weights.push(weight);
}

struct Entry<'f> {
    f: &'f Builder,
    graph: &'f Graph,
    plan: &'f Plan,
    call: Value<'f>,
    /// The model's symbols, and then the number of threads.
    symbols: Value<'f>,
    sizes: Integers<'f>,
    failures: Vec<Failure>,
    externals: Vec<String>,
}

impl<'f> Entry<'f> {
    fn new(f: &'f Builder, graph: &'f Graph, plan: &'f Plan) -> Self {
        let ([call, _, given], count) = (f.parameters(), graph.symbols.len());
        let symbols = f.stack(Kind::I64.times(1), count + 1);
        (0..count as i64).for_each(|number| symbols.set_element(number, given.element(number, Kind::I64)));
        symbols.set_element(count as i64, f.call(Callee::External("wootz_threads"), &[call], Kind::I64.times(1)));
        let overflow = Failure {
            kind: FailureKind::Size,
            text: vec!["the inputs' dimensions are too large: a size overflows".into()],
        };
        Entry {
            f,
            graph,
            plan,
            call,
            symbols,
            sizes: Integers::checked(symbols, count + 1),
            failures: vec![overflow],
            externals: vec![],
        }
    }

    fn array(&self, values: impl ExactSizeIterator<Item = Value<'f>>) -> Value<'f> {
        let array = self.f.stack(Kind::I64.times(1), values.len().max(1));
        values.zip(0..).for_each(|(value, number)| array.set_element(number, value));
        array
    }

    fn fail(&self, failure: usize, values: Value<'f>) {
        self.f.call_void(Callee::External("wootz_fail"), &[self.call, self.f.int(failure as i64), values]);
        self.f.return_status(-1);
    }

    fn fail_on_overflow(&self) {
        self.f.if_then(self.sizes.take_overflow(), || self.fail(0, self.symbols));
    }

    /// Calls a support function that returns memory, or null after recording why not.
    fn request(&self, name: &'static str, first: Value<'f>, second: Value<'f>) -> Value<'f> {
        let memory = self.f.call(Callee::External(name), &[self.call, first, second], Kind::Ptr.times(1));
        self.f.if_then(memory.equal(0), || self.f.return_status(-1));
        memory
    }

    fn check_sizes(&mut self) {
        for check in &self.graph.checks {
            let passes = check.any_zero.iter().map(|&dim| self.sizes.value(dim).equal(0)).reduce(|a, b| a | b);
            let values: Vec<Value> = check.message.values.iter().map(|&dim| self.sizes.value(dim)).collect();
            self.fail_on_overflow();
            self.failures.push(Failure { kind: FailureKind::Size, text: check.message.text.clone() });
            let fails = passes.map_or(self.f.bits(Kind::Bool.times(1), 1), |passes| !passes);
            self.f.if_then(fails, || self.fail(self.failures.len() - 1, self.array(values.into_iter())));
        }
    }

    /// Obtains the outputs and the workspace. Returns the address of every buffer that a kernel is passed.
    fn obtain_memory(
        &self,
        kernels: &[Kernel],
        launches: &[Launch],
        weight_offsets: &HashMap<BufferId, u64>,
    ) -> HashMap<BufferId, Value<'f>> {
        let (f, workspace) = (self.f, Workspace::new(self.plan, kernels));
        let greatest = |sizes: &mut dyn Iterator<Item = Dim>| {
            sizes.fold(f.int(0), |most, size| most.at_least(self.sizes.value(size)))
        };
        let mut starts = vec![f.int(0)];
        for sizes in &workspace.slots {
            // The gap keeps equal-sized tensors from falling into the same cache sets.
            let padded = self.sizes.add(greatest(&mut sizes.iter().copied()), f.int(8 * LINE - 1)) & -LINE;
            starts.push(self.sizes.add(starts[starts.len() - 1], padded));
        }
        let scratch = greatest(&mut launches.iter().map(|launch| launch.scratch_bytes));
        for (launch, kernel) in launches.iter().zip(kernels) {
            let iterations = |stage: &Stage| stage.var_extents().into_iter().product::<Dim>();
            for size in self.plan.stages[kernel.stages.clone()].iter().map(iterations).chain([launch.items]) {
                self.sizes.value(size);
            }
        }
        let shape =
            |output: &Port| self.graph[output.value].ty.shape.iter().map(|&dim| self.sizes.value(dim)).collect();
        let shapes: Vec<Vec<Value>> = self.graph.outputs.iter().map(shape).collect();
        self.fail_on_overflow();

        let output = |(shape, number): (Vec<Value<'f>>, i64)| {
            self.request("wootz_output", f.int(number), self.array(shape.into_iter()))
        };
        let outputs: Vec<Value> = shapes.into_iter().zip(0..).map(output).collect();
        let base = self.request("wootz_workspace", starts[starts.len() - 1], scratch);
        let [_, inputs, _] = f.parameters();
        // A large offset must be added at run time: folded into the symbol, it would have to fit 32 bits.
        let weights = f.pure(Inst::Weights, Kind::Ptr.times(1)).opaque();
        let mut addresses = HashMap::new();
        for &buffer in launches.iter().flat_map(|launch| &launch.buffers) {
            let address = match self.plan[buffer].place {
                _ if addresses.contains_key(&buffer) => continue,
                Place::Scratch => unreachable!("a kernel places its own scratch"),
                Place::Weight(_) => weights.offset(weight_offsets[&buffer] as i64, Kind::I8),
                Place::Input(number) => inputs.element(number as i64, Kind::Ptr),
                Place::Output(number) => outputs[number],
                Place::Workspace => base.offset(starts[workspace.slot_of[&buffer]], Kind::I8),
            };
            addresses.insert(buffer, address);
        }
        addresses
    }

    fn call_external(&mut self, name: &String, stage: &Stage, addresses: &HashMap<BufferId, Value<'f>>) {
        let f = self.f;
        let number = self.externals.iter().position(|known| known == name).unwrap_or_else(|| {
            self.externals.push(name.clone());
            self.externals.len() - 1
        });
        let record = |element: &Element| {
            let Buffer { dtype, shape, .. } = &self.plan[element.buffer];
            let sizes = self.array(shape.iter().map(|&size| self.sizes.value(size)));
            [addresses[&element.buffer], f.int(*dtype as i64), f.int(shape.len() as i64), sizes]
        };
        let records = self.array(stage.loads.iter().flat_map(record).collect::<Vec<_>>().into_iter());
        let arguments = [self.call, f.int(number as i64), records, f.int(stage.loads.len() as i64)];
        let status = f.call(Callee::External("wootz_external"), &arguments, Kind::I32.times(1));
        f.if_then(!status.equal(0), || f.return_status(-1));
    }

    fn run(
        &mut self,
        kernels: &[Kernel],
        launches: &[Launch],
        addresses: &HashMap<BufferId, Value<'f>>,
        target: &Target,
    ) {
        let (f, status) = (self.f, Kind::I32.times(1));
        let arguments =
            f.stack(Kind::Ptr.times(1), 1 + launches.iter().map(|launch| launch.buffers.len()).max().unwrap_or(0));
        arguments.set_element(0, self.symbols);
        let estimates = Integers::new(self.symbols, self.graph.symbols.len() + 1);
        for (launch, kernel) in launches.iter().zip(kernels) {
            for (buffer, number) in launch.buffers.iter().zip(1..) {
                arguments.set_element(number, addresses[buffer]);
            }
            let (stages, name) = (&self.plan.stages[kernel.stages.clone()], launch.function.name.clone());
            let items = self.sizes.value(launch.items);
            if let Core::CheckIndex { text, .. } = &stages[0].core {
                self.failures.push(Failure { kind: FailureKind::Index, text: text.clone() });
                let report = f.stack(Kind::I64.times(1), 2);
                f.if_then(!items.equal(0), || {
                    let result = f.call(Callee::Generated(name), &[arguments, f.int(0), items, report], status);
                    f.if_then(!result.equal(0), || self.fail(self.failures.len() - 1, report));
                });
            } else if let Core::External(name) = &stages[0].core {
                self.call_external(name, &stages[0], addresses);
            } else {
                let cycles = estimates.value(stages.iter().map(|stage| stage.cycles(target.lanes)).sum());
                let function = f.pure(Inst::Address(name), Kind::Ptr.times(1));
                let result =
                    f.call(Callee::External("wootz_launch"), &[self.call, function, arguments, items, cycles], status);
                f.if_then(!result.equal(0), || f.return_status(-1));
            }
        }
    }
}
