//! The entry function, `wootz_graph(call, inputs, symbols)`, with the model's branches and loops inside it.
//!
//! A graph runs in *phases*, each of which ends with a node that binds symbols. A phase tests the checks that
//! have become known, obtains its memory from the support code, and launches its kernels. Most models are one phase.
//!
//! Invariant: a phase touches no memory until all its sizes have been computed without overflow, so the kernels may
//! use plain arithmetic.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use wootz_graph::{Check, DType, Dim, Graph, Timeline, ValueId};

use super::integers::Integers;
use super::program::Parts;
use super::scope::LINE;
use super::{Launch, fence, launch};
use crate::cache::Cache;
use crate::loops::{Builder, Callee, Function, Inst, Kind, Value};
use crate::plan::{BufferId, Core, Kernel, Place, Plan, Stage, assign_slots, keep_greatest};
use crate::{Failure, FailureKind, Options, PROFILE_HOOK, Target};

/// The number of the first failure.
const OVERFLOW: usize = 0;

/// Writes the entry function, and returns it with what it has added to `parts`.
pub fn function(graph: &Graph, plan: &Plan, target: &Target, options: &Options, parts: Parts) -> (Function, Parts) {
    let f = Builder::new(&[Kind::Ptr; 3]);
    let ([call, inputs, given], count) = (f.parameters(), graph.symbols.len());
    let (sizes, gaps) = (graph.symbols.partition_point(|symbol| !symbol.from_data) as i64, 2 * Cache::all(graph).len());
    let symbols = fence::room_for_symbols(call, count + 1 + gaps, options);
    (0..sizes).for_each(|number| symbols.set_element(number, given.element(number, Kind::I64)));
    f.for_range(0, gaps as i64, |number| {
        symbols.set_element(number + i64::from(Cache::gaps(graph, 0)[0]), given.element(number + sizes, Kind::I64));
    });
    symbols.set_element(count as i64, f.call(Callee::External("wootz_threads"), &[call], Kind::I64.times(1)));
    let (parts, rooms) = (parts.into(), RefCell::default());
    let entry = Entry { f: &f, call, symbols, symbol_count: count, target, options, parts, rooms, model: graph };
    entry.failure(FailureKind::Size, &["the inputs' dimensions are too large: a size overflows".into()]);

    let inputs: Vec<Value> = (0..graph.inputs.len() as i64).map(|number| inputs.element(number, Kind::Ptr)).collect();
    entry.run(graph, plan, &inputs, &|number, sizes| {
        let shape = &graph[graph.outputs[number].value].ty.shape;
        let shape = entry.arguments(shape.iter().map(|&size| sizes.value(size)).collect());
        entry.fail_on_overflow(sizes);
        entry.request("wootz_output", &[f.int(number as i64), shape])
    });
    let parts = entry.parts.into_inner();
    (f.finish("wootz_graph", true), parts)
}

/// What all the blocks of a model share.
pub(super) struct Entry<'f> {
    pub f: &'f Builder,
    call: Value<'f>,
    /// The model's symbols, the number of threads, and the gaps of the caches.
    pub symbols: Value<'f>,
    symbol_count: usize,
    target: &'f Target,
    options: &'f Options,
    model: &'f Graph,
    pub parts: RefCell<Parts>,
    /// By their number of words.
    rooms: RefCell<HashMap<usize, Value<'f>>>,
}

/// Gives the memory for an output of a graph, by number, once its size is known.
pub(super) type Outputs<'a, 'f> = &'a dyn Fn(usize, &Integers<'f>) -> Value<'f>;

/// Memory that can grow while the model runs: the support code's pair of an address and a capacity.
#[derive(Clone, Copy)]
pub(super) struct Reservation<'f>(Value<'f>);

impl<'f> Reservation<'f> {
    pub fn new(f: &'f Builder) -> Self {
        Reservation(f.zeroed(2))
    }

    pub fn start(self) -> Value<'f> {
        self.0.element(0, Kind::Ptr)
    }

    fn contents(self) -> [Value<'f>; 2] {
        [self.start(), self.0.element(1, Kind::I64)]
    }

    fn set(self, [start, capacity]: [Value<'f>; 2]) {
        self.0.set_element(0, start);
        self.0.set_element(1, capacity);
    }

    pub fn swap(self, other: Self) {
        let (mine, theirs) = (self.contents(), other.contents());
        self.set(theirs);
        other.set(mine);
    }
}

impl<'f> Entry<'f> {
    /// Writes a run of `graph`, and returns the sizes as they are at its end.
    pub fn run(&self, graph: &Graph, plan: &Plan, inputs: &[Value<'f>], outputs: Outputs<'_, 'f>) -> Integers<'f> {
        let (sizes, slot_of, timeline) = (Integers::checked(self.symbols), assign_slots(plan), Timeline::new(graph));
        let (slots, carried, addresses) = Default::default();
        let mut run = Run { entry: self, graph, plan, inputs, outputs, sizes, slot_of, slots, carried, addresses };
        let binder = |kernel: &Kernel| match plan.stages[kernel.stages.start].core {
            Core::Call(node, _) if !graph[node].op.binds().is_empty() => Some(node),
            _ => None,
        };
        let (mut point, mut rest): (Option<ValueId>, _) = (None, &plan.kernels[..]);
        loop {
            let length = rest.iter().position(|kernel| binder(kernel).is_some()).map_or(rest.len(), |last| last + 1);
            let kernels = rest.split_off(..length).expect("a phase is part of the rest");
            run.check(timeline.checks_after(point));
            run.phase(kernels, (point.is_none() && std::ptr::eq(graph, self.model)).then_some(&timeline));
            point = kernels.last().and_then(binder);
            if point.is_none() {
                return run.sizes;
            }
            run.sizes = Integers::checked(self.symbols);
        }
    }

    /// Room for `words` that one call reads or writes. All calls share it, so that the stack does not grow with a model.
    fn room(&self, words: usize) -> Value<'f> {
        *self.rooms.borrow_mut().entry(words).or_insert_with(|| self.f.stack(Kind::I64.times(1), words.max(1)))
    }

    /// An array of `values` for the next call alone.
    fn arguments(&self, values: Vec<Value<'f>>) -> Value<'f> {
        fill(self.room(values.len()), values)
    }

    fn array(&self, values: Vec<Value<'f>>) -> Value<'f> {
        fill(self.f.stack(Kind::I64.times(1), values.len().max(1)), values)
    }

    fn failure(&self, kind: FailureKind, text: &[String]) -> usize {
        self.parts.borrow_mut().data.add_failure(Failure { kind, text: text.into() })
    }

    fn fail(&self, failure: usize, values: Value<'f>) {
        self.f.call_void(Callee::External("wootz_fail"), &[self.call, self.f.int(failure as i64), values]);
        self.f.return_status(-1);
    }

    pub fn fail_on_overflow(&self, sizes: &Integers<'f>) {
        self.f.if_then(sizes.take_overflow(), || self.fail(OVERFLOW, self.symbols));
    }

    /// Calls a support function that returns memory, or null after recording why not.
    fn request(&self, name: &'static str, arguments: &[Value<'f>]) -> Value<'f> {
        let memory = self.f.call(Callee::External(name), &[&[self.call], arguments].concat(), Kind::Ptr.times(1));
        self.f.if_then(memory.equal(0), || self.f.return_status(-1));
        memory
    }

    /// Calls a support function that returns 0, unless it has recorded a failure.
    pub fn attempt(&self, name: &'static str, arguments: &[Value<'f>]) {
        let status = self.f.call(Callee::External(name), &[&[self.call], arguments].concat(), Kind::I32.times(1));
        self.f.if_then(!status.equal(0), || self.f.return_status(-1));
    }

    /// Calls the host's function `name` on row-major tensors, each an address, a type and a shape.
    pub fn external(&self, name: &str, tensors: Vec<(Value<'f>, DType, Vec<Value<'f>>)>) {
        let (f, number, count) = (self.f, self.parts.borrow_mut().data.add_external(name), tensors.len());
        let record = |(address, dtype, shape): (_, DType, Vec<_>)| {
            [address, f.int(dtype as i64), f.int(shape.len() as i64), self.array(shape)]
        };
        let records = self.array(tensors.into_iter().flat_map(record).collect());
        self.attempt("wootz_external", &[f.int(number as i64), records, f.int(count as i64)]);
    }

    /// Room for `bytes`, which starts with the first `keep` that the reservation held.
    fn reserve_slot(&self, reservation: Reservation<'f>, bytes: Value<'f>, keep: Value<'f>) -> Value<'f> {
        self.request("wootz_reserve", &[reservation.0, bytes, keep])
    }

    /// The same, for a reservation that holds a single tensor.
    pub fn reserve(&self, reservation: Reservation<'f>, bytes: Value<'f>, keep: Value<'f>) -> Value<'f> {
        let start = self.reserve_slot(reservation, bytes, keep);
        if !self.options.fenced {
            return start;
        }
        let moved = fence::moved(self.symbols, start, bytes, keep);
        self.f.if_then(!moved.equal(start), || reservation.set([moved, bytes]));
        moved
    }
}

fn fill<'f>(array: Value<'f>, values: Vec<Value<'f>>) -> Value<'f> {
    values.into_iter().zip(0..).for_each(|(value, number)| array.set_element(number, value));
    array
}

/// One run of the model or of a block.
pub(super) struct Run<'a, 'f> {
    pub entry: &'a Entry<'f>,
    pub graph: &'a Graph,
    pub plan: &'a Plan,
    inputs: &'a [Value<'f>],
    outputs: Outputs<'a, 'f>,
    /// As they are during the current phase.
    pub sizes: Integers<'f>,
    slot_of: HashMap<BufferId, usize>,
    slots: HashMap<usize, Reservation<'f>>,
    pub carried: HashMap<BufferId, Reservation<'f>>,
    pub addresses: HashMap<BufferId, Value<'f>>,
}

impl<'f> Run<'_, 'f> {
    fn check(&self, checks: &[&Check]) {
        let (entry, f) = (self.entry, self.entry.f);
        for check in checks {
            let passes = check.any_zero.iter().map(|&dim| self.sizes.value(dim).equal(0)).reduce(|a, b| a | b);
            let values = check.message.values.iter().map(|&dim| self.sizes.value(dim)).collect();
            entry.fail_on_overflow(&self.sizes);
            let failure = entry.failure(FailureKind::Size, &check.message.text);
            let fails = passes.map_or(f.bits(Kind::Bool.times(1), 1), |passes| !passes);
            f.if_then(fails, || entry.fail(failure, entry.arguments(values)));
        }
    }

    /// Runs `kernels`. The model's first phase is given its timeline.
    fn phase(&mut self, kernels: &[Kernel], start: Option<&Timeline>) {
        let (entry, plan) = (self.entry, self.plan);
        let write = |kernel: &Kernel| {
            let stages = &plan.stages[kernel.stages.clone()];
            (!matches!(stages[0].core, Core::Call(..))).then(|| {
                let mut launch = launch(plan, kernel, entry.target, entry.symbol_count, entry.options.fenced);
                entry.parts.borrow_mut().add_kernel(&mut launch, stages, entry.model, plan);
                let iterations = stages.iter().map(|stage| stage.var_extents().into_iter().product());
                iterations.chain([launch.items]).for_each(|size| _ = self.sizes.value(size));
                launch
            })
        };
        let launches: Vec<Option<Launch>> = kernels.iter().map(write).collect();
        let mut scratch = Vec::new();
        launches.iter().flatten().for_each(|launch| keep_greatest(&mut scratch, launch.scratch_bytes));
        self.obtain_memory(kernels, self.greatest(&scratch), start);

        let widest = launches.iter().flatten().map(|launch| launch.buffers.len() + self.gaps(launch).count()).max();
        let arguments = entry.f.stack(Kind::Ptr.times(1), 1 + widest.unwrap_or(0));
        arguments.set_element(0, entry.symbols);
        let estimates = Integers::new(entry.symbols);
        for (kernel, launch) in kernels.iter().zip(launches) {
            match launch {
                Some(launch) => self.launch(launch, kernel, arguments, &estimates),
                None => self.call(&plan.stages[kernel.stages.start]),
            }
        }
    }

    fn gaps(&self, launch: &Launch) -> impl Iterator<Item = Dim> {
        launch.buffers.iter().filter_map(|&id| Some(Dim::symbol(self.plan[id].cached?.gap)))
    }

    fn greatest(&self, sizes: &[Dim]) -> Value<'f> {
        sizes.iter().fold(self.entry.f.int(0), |most, &size| most.at_least(self.sizes.value(size)))
    }

    /// Finds an address for each buffer that `kernels` are the first to use, and `scratch` bytes for each thread.
    fn obtain_memory(&mut self, kernels: &[Kernel], scratch: Value<'f>, start: Option<&Timeline>) {
        let (entry, f, plan) = (self.entry, self.entry.f, self.plan);
        // The support code answers questions about shapes from the outputs that are asked for at the start.
        let early = start.into_iter().flat_map(|timeline| {
            let is_known = |&id: &BufferId| timeline.known_after(&plan[id].shape).is_none();
            let stored = plan.stages.iter().map(|stage| stage.store.buffer);
            let results = plan.stages.iter().flat_map(|stage| stage.loads.iter().map(|load| load.buffer));
            stored.chain(results).filter(|&id| matches!(plan[id].place, Place::Output(_))).filter(is_known)
        });
        let (mut seen, mut slots, mut outputs) = (HashSet::new(), BTreeMap::<_, Vec<Dim>>::new(), BTreeMap::new());
        let mut new: Vec<BufferId> = kernels.iter().flat_map(|kernel| kernel.buffers(plan)).chain(early).collect();
        new.retain(|&id| !self.addresses.contains_key(&id) && seen.insert(id));
        for &id in &new {
            match plan[id].place {
                Place::Workspace => keep_greatest(slots.entry(self.slot_of[&id]).or_default(), plan[id].bytes()),
                Place::Carried => _ = self.sizes.value(plan[id].bytes()),
                Place::Output(number) => _ = outputs.insert(number, id),
                _ => {}
            }
        }
        // The gap keeps equal-sized tensors from falling into the same cache sets.
        let padded = |sizes: &[Dim]| self.sizes.add(self.greatest(sizes), f.int(8 * LINE - 1)) & -LINE;
        let slots: Vec<(usize, Value)> = slots.iter().map(|(&slot, sizes)| (slot, padded(sizes))).collect();
        let mut offsets = vec![f.int(0)];
        for &(_, bytes) in slots.iter().filter(|_| start.is_some()) {
            offsets.push(self.sizes.add(offsets[offsets.len() - 1], bytes));
        }
        entry.fail_on_overflow(&self.sizes);

        for (number, id) in outputs {
            self.addresses.insert(id, (self.outputs)(number, &self.sizes));
        }
        let base = start.map(|_| entry.request("wootz_workspace", &[offsets[slots.len()], scratch]));
        if base.is_none() && scratch.as_int() != Some(0) {
            entry.attempt("wootz_scratch", &[scratch]);
        }
        let mut starts = HashMap::new();
        for (number, (slot, bytes)) in slots.into_iter().enumerate() {
            // An earlier tenant that is still live keeps its address, as replaced memory stays valid.
            let reservation = *self.slots.entry(slot).or_insert_with(|| Reservation::new(f));
            let start = base.map(|base| base.offset(offsets[number], Kind::I8));
            start.inspect(|&start| reservation.set([start, bytes]));
            starts.insert(slot, start.unwrap_or_else(|| entry.reserve_slot(reservation, bytes, f.int(0))));
        }
        // A large offset must be added at run time: folded into the symbol, it would have to fit 32 bits.
        let weights = f.pure(Inst::Weights, Kind::Ptr.times(1)).opaque();
        for id in new {
            let address = match &plan[id].place {
                Place::Scratch | Place::Returned | Place::Output(_) => continue,
                Place::Weight(weight) => {
                    weights.offset(entry.parts.borrow_mut().data.add_weight(weight) as i64, Kind::I8)
                }
                Place::Input(number) => self.inputs[*number],
                Place::Workspace if entry.options.fenced => {
                    let bytes = self.sizes.value(plan[id].bytes());
                    fence::moved(entry.symbols, starts[&self.slot_of[&id]], bytes, f.int(0))
                }
                Place::Workspace => starts[&self.slot_of[&id]],
                Place::Carried => {
                    let reservation = *self.carried.entry(id).or_insert(Reservation::new(f));
                    entry.reserve(reservation, self.sizes.value(plan[id].bytes()), f.int(0))
                }
            };
            self.addresses.insert(id, address);
        }
    }

    fn launch(&self, launch: Launch, kernel: &Kernel, arguments: Value<'f>, estimates: &Integers<'f>) {
        let (entry, f, stages) = (self.entry, self.entry.f, &self.plan.stages[kernel.stages.clone()]);
        let addresses = launch.buffers.iter().map(|buffer| self.addresses[buffer]);
        for (argument, number) in addresses.chain(self.gaps(&launch).map(|gap| estimates.value(gap))).zip(1..) {
            arguments.set_element(number, argument);
        }
        // A cache that is updated in place has its past already.
        let copied = stages[0].copied_cache(self.plan).filter(|_| stages.len() == 1);
        let unless_in_place = |work: Value<'f>| {
            copied.map_or(work, |[past, present]| {
                self.addresses[&past].equal(self.addresses[&present]).select(f.int(0), work)
            })
        };
        let mark = |is_end: bool| {
            let iterations = |stage: &Stage| stage.var_extents().into_iter().product::<Dim>();
            let most = stages.iter().map(iterations).fold(Dim::ZERO, Dim::max);
            // A gather reads little of a large table.
            let bytes = |&id: &BufferId| self.plan[id].bytes().min(most * self.plan[id].dtype.size() as i64);
            let work = [stages.iter().map(Stage::operations).sum(), launch.buffers.iter().map(bytes).sum()];
            let work = work.map(|work: Dim| unless_in_place(estimates.value(work * kernel.is_used)));
            let facts = entry.array([[launch.number as i64, is_end.into()].map(|fact| f.int(fact)), work].concat());
            entry.external(PROFILE_HOOK, vec![(facts, DType::I64, vec![f.int(4)])]);
        };
        if entry.options.profile {
            mark(false);
        }
        let (name, items) = (launch.function.name.clone(), unless_in_place(self.sizes.value(launch.items)));
        if let Core::CheckIndex { text, .. } = &stages[0].core {
            let (failure, report) = (entry.failure(FailureKind::Index, text), entry.room(2));
            f.if_then(!items.equal(0), || {
                let status = f.call(
                    Callee::Generated(name),
                    &[arguments, f.int(0), items, report, f.int(-1)],
                    Kind::I32.times(1),
                );
                f.if_then(!status.equal(0), || entry.fail(failure, report));
            });
        } else {
            let cycles = estimates.value(stages.iter().map(|stage| stage.cycles(entry.target.lanes)).sum());
            entry.attempt("wootz_launch", &[f.pure(Inst::Address(name), Kind::Ptr.times(1)), arguments, items, cycles]);
        }
        if entry.options.profile {
            mark(true);
        }
    }
}
