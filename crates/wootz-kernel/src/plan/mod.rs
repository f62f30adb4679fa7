//! The plan: which loop nests run, what each computes, and how its data is laid out.
//!
//! A [`Stage`] is one loop nest that writes one buffer. Its index variables are numbered as in the
//! graph: the axes of its shape, then those it reduces. Indices computed from data follow those.

mod band;
mod cache;
mod cheap;
mod codes;
mod decoding;
mod direct;
mod factor;
mod filtering;
mod fuse;
mod gains;
mod group;
mod inline;
mod layout;
mod magnitudes;
mod memory;
mod product;
mod prologue;
mod rounding;
mod shared;
mod siblings;
mod small;
mod split;
mod strassen;
mod tables;
mod unpacked;
mod window;
mod winograd;
mod words;

pub use cache::Update;
pub use decoding::Streamed;
pub use direct::MAX_TAPS;
pub use filtering::Transform;
pub use group::Kernel;
pub use memory::{assign_slots, keep_greatest};
pub use product::{PANEL, Product, odd_lines};
pub use shared::SharedLoops;
pub use unpacked::Unpacked;
pub use window::Window;
pub use winograd::{Slide, Winograd};
pub use words::Words;

use std::rc::Rc;

use wootz_graph::index::{axes, compose, volume};
use wootz_graph::{Access, DType, Dim, Formula, Graph, Read, Reduce, Scalar, Step, StepId, ValueId};

use crate::{Options, Target, Weight};

/// Plans `graph`, and the blocks inside it.
pub fn make(graph: &Graph, target: &Target, options: &Options) -> Plan {
    make_block(graph, target, options, false)
}

fn make_block(graph: &Graph, target: &Target, options: &Options, is_nested: bool) -> Plan {
    let mut plan = Plan { is_strict: options.strict_math, ..fuse::fuse(graph) };
    small::read_in_place(&mut plan, options);
    tables::narrow(&mut plan);
    if !is_nested {
        cache::leave_gaps(&mut plan, graph);
    }
    // Blocks often share their weights, and each would get a joined copy of its own.
    if !is_nested && graph.nodes.iter().all(|node| node.op.blocks().is_empty()) {
        siblings::join(&mut plan);
    }
    if !options.strict_math {
        factor::move_factors(&mut plan);
        plan.stages.iter_mut().for_each(factor::invert_divisors);
        gains::fold(&mut plan);
    }
    decoding::read_narrow_caches(&mut plan);
    rounding::shorten(&mut plan);
    layout::lay_out(&mut plan, options);
    if !options.strict_math && !options.small {
        winograd::choose(&mut plan);
        prologue::absorb(&mut plan);
    }
    words::choose_transforms(&mut plan, target);
    plan.kernels = group::group(&mut plan, target);
    for stage in &mut plan.stages {
        if let Core::Call(node, blocks) = &mut stage.core {
            *blocks = graph[*node].op.blocks().iter().map(|block| make_block(block, target, options, true)).collect();
        }
    }
    plan
}

/// All the stages of a model or a block, in running order.
#[derive(Default)]
pub struct Plan {
    pub buffers: Vec<Buffer>,
    pub stages: Vec<Stage>,
    pub kernels: Vec<Kernel>,
    /// See [`Options::strict_math`].
    pub is_strict: bool,
}

/// A position in [`Plan::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId(usize);

/// A tensor that is stored.
pub struct Buffer {
    pub dtype: DType,
    pub shape: Vec<Dim>,
    /// In elements. `None` until the layout is chosen.
    pub strides: Option<Vec<Dim>>,
    pub place: Place,
    /// Present for the input and the output of a cache.
    pub cached: Option<cache::Cached>,
    /// The axes that have strides, outermost first.
    order: Vec<usize>,
    /// An axis whose stride is rounded up to an odd number of cache lines.
    spaced_axis: Option<usize>,
    /// In scratch memory, the axis of which only the current block is held, and where that starts.
    blocked_axis: Option<(usize, Dim)>,
    /// The room that the layout takes.
    elements: Dim,
}

/// Who provides a buffer's memory.
pub enum Place {
    Input(usize),
    Output(usize),
    Weight(Weight),
    Workspace,
    /// A value that a loop carries, in memory of its own that the loop takes over.
    Carried,
    /// A result of a branch or a loop, which is wherever that left it.
    Returned,
    /// Private to a thread, and alive for one item of one kernel.
    Scratch,
}

/// One element of a buffer.
#[derive(Clone, Debug)]
pub struct Element {
    pub buffer: BufferId,
    pub index: Vec<Dim>,
    /// Pairs of a position and an extent. The element exists only where each position is within its extent.
    pub guards: Vec<(Dim, Dim)>,
}

/// A buffer seen as a tensor of another shape.
#[derive(Clone, Debug)]
pub struct View {
    pub buffer: BufferId,
    pub shape: Vec<Dim>,
    pub index: Vec<Dim>,
}

/// One loop nest.
#[derive(Clone)]
pub struct Stage {
    /// The model's name for the main node.
    pub origin: String,
    /// Its names for the other nodes.
    pub fused: Vec<String>,
    pub shape: Vec<Dim>,
    /// The extents of the variables that the core sums or otherwise reduces.
    pub extents: Vec<Dim>,
    pub core: Core,
    /// The stored value. `Step::Operand` is the core's result, and `Step::Read` names one of `loads`;
    /// the read's own index only lists the computed positions, which that load's index has as variables.
    pub value: Formula,
    pub loads: Vec<Element>,
    pub store: Element,
}

/// What a stage does besides computing element by element.
#[derive(Clone)]
pub enum Core {
    None,
    /// Combines terms that read as [`Stage::value`] does.
    Reduce(Reduce, Formula),
    /// Exists only until the layout turns it into a product or a reduction.
    Contraction([(View, Access); 2]),
    Product(Box<Product>),
    Streamed(Streamed),
    /// Stores the value as an index in `0..extent`, or fails with the text.
    CheckIndex {
        extent: Dim,
        text: Vec<String>,
    },
    /// Takes the values along a variable in order.
    Sweep(usize, Sweep),
    /// A call in the graph, and the plans of its blocks. The loads stand for its whole operands and results.
    Call(ValueId, Rc<[Plan]>),
}

/// What a sweep stores.
#[derive(Clone)]
pub enum Sweep {
    /// Each value combined with those before it.
    Scan(Reduce),
    /// Each value, at the position that the formula gives, which the store's index has as one more variable.
    Scatter(Option<Reduce>, Formula),
    /// The positions of the values in sorted order, as many as the buffer has room for.
    Sort { descending: bool },
}

impl Plan {
    /// Adds a buffer. What other code sees is row-major; the layout of the rest is chosen later.
    fn add_buffer(&mut self, dtype: DType, shape: &[Dim], place: Place) -> BufferId {
        let is_fixed = matches!(place, Place::Input(_) | Place::Output(_) | Place::Carried | Place::Returned);
        let mut buffer = Buffer {
            dtype,
            shape: shape.into(),
            strides: None,
            place,
            cached: None,
            order: vec![],
            spaced_axis: None,
            blocked_axis: None,
            elements: Dim::ZERO,
        };
        if is_fixed {
            buffer.set_row_major();
        }
        self.buffers.push(buffer);
        BufferId(self.buffers.len() - 1)
    }

    /// The position of `element` in its buffer's memory, in elements.
    pub fn address(&self, element: &Element) -> Dim {
        element.index.iter().zip(self[element.buffer].strides()).map(|(&position, &stride)| position * stride).sum()
    }
}

impl std::ops::Index<BufferId> for Plan {
    type Output = Buffer;
    fn index(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0]
    }
}

impl std::ops::IndexMut<BufferId> for Plan {
    fn index_mut(&mut self, id: BufferId) -> &mut Buffer {
        &mut self.buffers[id.0]
    }
}

impl Buffer {
    pub fn strides(&self) -> &[Dim] {
        self.strides.as_ref().expect("a buffer is laid out before it is addressed")
    }

    pub fn bytes(&self) -> Dim {
        self.elements * self.dtype.size() as i64
    }

    fn set_row_major(&mut self) {
        self.set_order(&(0..self.shape.len()).collect::<Vec<_>>());
    }

    /// Stores the axes in `order`, outermost first. Axes that it omits get no stride, and no room.
    fn set_order(&mut self, order: &[usize]) {
        let mut strides = vec![Dim::ZERO; self.shape.len()];
        self.elements = Dim::ONE;
        for &axis in order.iter().rev() {
            let is_spaced = self.spaced_axis == Some(axis);
            strides[axis] =
                if is_spaced { odd_lines(self.elements.ceil_div(PANEL as i64) * PANEL as i64) } else { self.elements };
            self.elements = strides[axis] * self.shape[axis];
        }
        (self.strides, self.order) = (Some(strides), order.into());
        if let Place::Weight(weight) = &mut self.place {
            weight.set_order(order);
        }
    }
}

impl View {
    fn whole(buffer: BufferId, shape: &[Dim]) -> View {
        View { buffer, shape: shape.into(), index: axes(shape) }
    }

    /// The element at `position`, guarded against the view's edges if it may lie beyond them.
    fn at(&self, position: &[Dim], may_lie_outside: bool) -> Element {
        let limits = position.iter().copied().zip(self.shape.iter().copied());
        let guards = limits.filter(|&(at, extent)| may_lie_outside && !at.provably_within(extent)).collect();
        Element { buffer: self.buffer, index: compose(&self.index, position), guards }
    }
}

impl Stage {
    /// A stage that copies `source` to all of `buffer`, with zero where the source's guards fail.
    fn copy(plan: &Plan, origin: &str, source: Element, buffer: BufferId) -> Stage {
        let Buffer { dtype, shape, .. } = &plan[buffer];
        let (mut value, stored) = (Formula::default(), plan[source.buffer].dtype);
        let read = value.push(read_or_zero(0, stored), stored);
        if stored != *dtype {
            value.push(Step::Cast(read), *dtype);
        }
        let store = Element { buffer, index: axes(shape), guards: vec![] };
        Stage {
            origin: origin.into(),
            fused: vec![],
            shape: shape.clone(),
            extents: vec![],
            core: Core::None,
            value,
            loads: vec![source],
            store,
        }
    }

    /// A stage that makes the call `node` on whole `tensors`. `token` is the call's own, empty, value.
    fn call(plan: &Plan, origin: &str, node: ValueId, tensors: &[BufferId], token: BufferId) -> Stage {
        let start =
            |&buffer: &BufferId| Element { buffer, index: vec![Dim::ZERO; plan[buffer].shape.len()], guards: vec![] };
        let loads = tensors.iter().map(start).collect();
        Stage { core: Core::Call(node, Rc::default()), loads, ..Stage::copy(plan, origin, start(&token), token) }
    }

    /// The extent of each variable but the computed ones.
    pub fn var_extents(&self) -> Vec<Dim> {
        [&self.shape[..], &self.extents].concat()
    }

    /// The core, if it runs on the register tile.
    pub fn product(&self) -> Option<&Product> {
        if let Core::Product(product) = &self.core { Some(product) } else { None }
    }

    /// The operands of the core, if it is a contraction.
    fn contracted(&self) -> &[(View, Access)] {
        if let Core::Contraction(operands) = &self.core { operands } else { &[] }
    }

    /// Every element that the stage reads.
    pub fn reads(&self) -> impl Iterator<Item = &Element> {
        let operands = self.product().map(|product| {
            [&product.lhs, &product.rhs].into_iter().chain(product.unpacked.as_ref().map(|unpacked| &unpacked.rhs))
        });
        operands.into_iter().flatten().chain(&self.loads)
    }

    /// Every element that the stage reads or writes.
    fn elements_mut(&mut self) -> impl Iterator<Item = &mut Element> {
        let product = if let Core::Product(product) = &mut self.core { Some(&mut **product) } else { None };
        let operands = product.map(|Product { lhs, rhs, unpacked, .. }| {
            [lhs, rhs].into_iter().chain(unpacked.as_mut().map(|unpacked| &mut unpacked.rhs))
        });
        operands.into_iter().flatten().chain(&mut self.loads).chain([&mut self.store])
    }

    /// The arithmetic operations of the stage's plain formula. Of a product, only the sums and products count.
    pub fn operations(&self) -> Dim {
        let count = |formula: &Formula| {
            formula.steps().iter().filter(|(step, _)| matches!(step, Step::Unary(..) | Step::Binary(..))).count() as i64
        };
        let per_element = match &self.core {
            Core::Product(_) | Core::Streamed(_) => volume(&self.extents) * 2,
            Core::Reduce(_, term) => volume(&self.extents) * (count(term) + 1) + count(&self.value),
            _ => count(&self.value).into(),
        };
        volume(&self.shape) * per_element
    }

    /// A rough count of the processor cycles that the stage takes on one thread.
    pub fn cycles(&self, lanes: usize) -> Dim {
        let per_term = match &self.core {
            Core::Reduce(_, term) => 2 * term.steps().len() as i64,
            Core::Product(_) => 1,
            Core::Streamed(_) => 4,
            _ => 0,
        };
        let steps = self.value.steps().len() as i64 + 2;
        let scalar_steps = match &self.core {
            Core::Sweep(_, Sweep::Sort { .. }) => 32,
            Core::Sweep(..) => 1,
            _ => 0,
        };
        let per_element = volume(&self.extents) * per_term + 2 * (steps + scalar_steps * lanes as i64);
        // A product with few rows waits for its right operand: two cycles a line at best.
        let fetched = self.product().map_or(Dim::ZERO, |product| volume(&self.extents) * self.shape[product.column]);
        (volume(&self.shape) * per_element).floor_div(2 * lanes as i64) + fetched.floor_div(PANEL as i64 / 2)
    }
}

/// `formula`, appended to `new` with each step passed through `change`, which also sees the new steps so far.
fn rewritten(formula: &Formula, mut new: Formula, change: impl Fn(&mut Formula, Step) -> Step) -> Formula {
    let mut ids = Vec::<StepId>::new();
    for (step, dtype) in formula.steps() {
        let step = change(&mut new, step.renamed(|id| ids[id.number()]));
        ids.push(new.push(step, *dtype));
    }
    let result = ids[formula.result().number()];
    new.push(new.step(result).clone(), new.dtype(result));
    new
}

/// The formula of `result` alone, since each step counts towards a stage's cost.
fn needed_steps(formula: &Formula, result: StepId) -> Formula {
    let steps = &formula.steps()[..=result.number()];
    let mut is_needed = vec![false; steps.len()];
    is_needed[result.number()] = true;
    for (number, (step, _)) in steps.iter().enumerate().rev() {
        if is_needed[number] {
            step.uses().into_iter().for_each(|id| is_needed[id.number()] = true);
        }
    }
    let (mut pruned, mut ids) = (Formula::default(), Vec::<Option<StepId>>::new());
    for ((step, dtype), is_needed) in steps.iter().zip(is_needed) {
        let step = is_needed.then(|| step.renamed(|id| ids[id.number()].expect("a needed step needs it")));
        ids.push(step.map(|step| pruned.push(step, *dtype)));
    }
    pruned
}

fn read_or_zero(load: usize, dtype: DType) -> Step {
    Step::Read(Read { operand: load, index: vec![], outside: Some(Scalar::from_i128(dtype, 0)) })
}

/// A typical value of `dim`, for choices that affect speed alone.
pub fn typical(dim: Dim) -> i64 {
    let dim = dim.substitute(&vec![Dim::ZERO; var_count(dim)]);
    let guess = dim.substitute_symbols(&|_| Dim::fixed(64)).constant_term();
    // A size such as `n / 64` is small at this guess, but need not be in use.
    if dim.as_fixed().is_none() && guess.unsigned_abs() < 16 { 16 } else { guess }
}

/// How far `address` typically moves when variable `var` does, or 0 if it never moves.
pub fn typical_stride(address: Dim, var: usize) -> u64 {
    if !address.has_var(var) {
        return 0;
    }
    let mut at = vec![Dim::ZERO; var_count(address)];
    let origin = address.substitute(&at);
    at[var] = Dim::ONE;
    typical(address.substitute(&at) - origin).unsigned_abs().max(1)
}

fn var_count(dim: Dim) -> usize {
    dim.vars().last().map_or(0, |&last| last as usize + 1)
}
