//! What every template works with: buffers, loops over vectors, and formulas applied at a position.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};

use wootz_graph::{Binary, DType, Dim, Formula, Index, Scalar, Step, StepId, Unary};

use super::integers::Integers;
use super::schedule::{is_zero_or_one, with_uniform_quotients};
use super::tile::Variant;
use super::{Site, arithmetic, math};
use crate::Target;
use crate::loops::{Builder, Inst, Kind, Sign, Value};
use crate::plan::{BufferId, Element, Plan, SharedLoops};

/// Bytes in a cache line, and the alignment of everything that the compiler places.
pub const LINE: i64 = 64;

/// The kernel being written.
pub struct Scope<'f> {
    pub f: &'f Builder,
    pub plan: &'f Plan,
    pub target: &'f Target,
    /// The number of threads that share the kernel's items.
    pub threads: Dim,
    /// The register tiles called so far.
    pub tiles: RefCell<BTreeSet<Variant>>,
    integers: Integers<'f>,
    arguments: Value<'f>,
    buffers: HashMap<BufferId, Value<'f>>,
    scratch: Value<'f>,
    scratch_bytes: Cell<Dim>,
}

/// Consecutive values of a loop variable, one in each lane of a vector.
#[derive(Clone, Copy)]
pub struct Lanes<'f> {
    /// The variable, whose value is that vector.
    pub var: Dim,
    /// The lanes that lie before the loop's end, unless all do.
    pub mask: Option<Value<'f>>,
    /// How many there are, masked or not.
    pub count: usize,
    first: Value<'f>,
    /// Whether `first` is a multiple of the target's lanes.
    is_aligned: bool,
}

/// Where the lanes of a vector are in memory.
enum Location<'f> {
    /// All at one address.
    Uniform(Value<'f>),
    /// From one address on, or at a vector of addresses.
    Vector(Value<'f>),
}

impl<'f> Scope<'f> {
    pub fn new(
        plan: &'f Plan,
        target: &'f Target,
        arguments: Value<'f>,
        symbols: usize,
        buffers: &[BufferId],
        scratch: Value<'f>,
    ) -> Self {
        let integers = Integers::new(arguments.element(0, Kind::Ptr));
        for (cached, number) in buffers.iter().filter_map(|&id| plan[id].cached).zip(1 + buffers.len() as i64..) {
            integers.set_symbol(cached.gap, arguments.element(number, Kind::I64));
        }
        Scope {
            f: arguments.builder(),
            plan,
            target,
            threads: Dim::symbol(symbols as u32),
            tiles: RefCell::default(),
            integers,
            arguments,
            buffers: buffers.iter().zip(1..).map(|(&id, number)| (id, arguments.element(number, Kind::Ptr))).collect(),
            scratch,
            scratch_bytes: Cell::new(Dim::ZERO),
        }
    }

    /// The scratch bytes and the register tiles that the kernel needs.
    pub fn finish(self) -> (Dim, BTreeSet<Variant>) {
        (self.scratch_bytes.get(), self.tiles.into_inner())
    }

    pub fn place_in_scratch(&mut self, buffer: BufferId) {
        self.buffers.insert(buffer, self.scratch(self.plan[buffer].bytes()));
    }

    /// Reserves memory that is the running thread's own.
    pub fn scratch(&self, bytes: Dim) -> Value<'f> {
        // A block's size is the lesser of this symbol and a limit, so this leaves room for any block.
        let bytes =
            bytes.substitute_symbols(&|id| if id == SharedLoops::COUNT { i64::MAX.into() } else { Dim::symbol(id) });
        // The gap keeps equal-sized blocks from falling into the same cache sets.
        let start = self.scratch_bytes.replace(self.scratch_bytes.get() + (bytes.ceil_div(LINE) + 5) * LINE);
        self.scratch.offset(self.value(start), Kind::I8)
    }

    /// See [`Integers::bind`].
    pub fn bind(&self, value: Value<'f>, extent: Dim) -> Dim {
        self.integers.bind(value, extent)
    }

    /// See [`Integers::set_symbol`].
    pub fn set_symbol(&self, id: u32, value: Value<'f>) {
        self.integers.set_symbol(id, value);
    }

    pub fn value(&self, dim: Dim) -> Value<'f> {
        self.integers.value(dim)
    }

    /// Runs `body` with a variable that counts to `extent`.
    pub fn repeat(&self, extent: Dim, body: impl FnOnce(Dim)) {
        self.f.for_range(0, self.value(extent), |counter| body(self.bind(counter, extent)));
    }

    /// Covers `start..end` of an axis of `extent` with vectors. `body` gets the lanes of the first, and
    /// how many follow one another. `start`, and `end` unless it is the extent, must be multiples of `unroll` vectors.
    pub fn for_vectors(
        &self,
        extent: Dim,
        start: Value<'f>,
        end: Value<'f>,
        unroll: usize,
        body: &dyn Fn(Lanes<'f>, usize),
    ) {
        let (f, count) = (self.f, self.target.lanes);
        let wide = (count * unroll) as i64;
        let lanes = |first: Value<'f>, mask| self.lanes(first, count, mask, extent);
        let fills = |width: i64| extent.modulo(width) == Dim::ZERO;
        let wide_end = match () {
            _ if fills(wide) => end,
            _ if (extent + 1).provably_le(wide.into()) => start,
            _ => end.over(wide) * wide,
        };
        f.for_step(start, wide_end, wide, |first| body(lanes(first, None), unroll));
        f.for_step(wide_end, end, count as i64, |first| {
            let left = (end - first).at_most(count as i64).convert(Sign::Signed, Kind::I32);
            let mask = (!fills(count as i64)).then(|| f.pure(Inst::Iota, Kind::I32.times(count)).less(left));
            body(lanes(first, mask), 1);
        });
    }

    /// The vectors that cover `length` positions of an axis of `extent`, from `start`, a multiple of the lanes.
    /// The last is no wider than it must be.
    pub fn cover(&self, start: Value<'f>, length: i64, extent: Dim) -> Vec<Lanes<'f>> {
        let vector = |first: i64| {
            let left = (length - first).min(self.target.lanes as i64);
            let count = (left as usize).next_power_of_two().max(4);
            let mask = (left < count as i64).then(|| self.f.pure(Inst::Iota, Kind::I32.times(count)).less(left));
            self.lanes(start + first, count, mask, extent)
        };
        (0..length).step_by(self.target.lanes).map(vector).collect()
    }

    /// `count` positions from `first` as one vector, which LLVM splits and interleaves if it is too wide.
    pub fn wide_lanes(&self, first: Value<'f>, count: usize, extent: Dim) -> Lanes<'f> {
        Lanes { is_aligned: false, ..self.lanes(first, count, None, extent) }
    }

    /// `count` positions from `first`, which is a multiple of the target's lanes.
    fn lanes(&self, first: Value<'f>, count: usize, mask: Option<Value<'f>>, extent: Dim) -> Lanes<'f> {
        let var = self.bind(first + self.f.pure(Inst::Iota, Kind::I64.times(count)), extent);
        Lanes { var, mask, count, first, is_aligned: true }
    }

    pub fn start(&self, buffer: BufferId) -> Value<'f> {
        self.buffers[&buffer]
    }

    /// The address of `element`, when the stage's variables are the scalars `at`.
    pub fn pointer(&self, element: &Element, at: &[Dim]) -> Value<'f> {
        self.advance(element.buffer, self.buffers[&element.buffer], self.plan.address(element).substitute(at))
    }

    fn advance(&self, buffer: BufferId, pointer: Value<'f>, elements: Dim) -> Value<'f> {
        // The constant goes last, where it becomes part of the instruction that uses the address.
        let (kind, constant) = (arithmetic::stored_kind(self.plan[buffer].dtype), elements.constant_term());
        let pointer = pointer.offset(self.value(elements - constant), kind);
        pointer.offset(constant, kind)
    }

    /// Whether `element` exists, unless it always does.
    pub fn guard(&self, element: &Element, at: &[Dim]) -> Option<Value<'f>> {
        let test = |&(position, extent): &(Dim, Dim)| self.value(position.substitute(at)).within(self.value(extent));
        element.guards.iter().map(test).reduce(|a, b| a & b)
    }

    fn locate(&self, element: &Element, at: &[Dim], lanes: Option<Lanes<'f>>) -> Location<'f> {
        let (base, kind) = (self.buffers[&element.buffer], arithmetic::stored_kind(self.plan[element.buffer].dtype));
        let address = self.plan.address(element).substitute(at);
        let address = lanes.filter(|lanes| lanes.is_aligned).map_or(address, |lanes| {
            let first = self.bind(lanes.first, i64::MAX.into());
            with_uniform_quotients(address, lanes.var, first, self.target.lanes)
        });
        let moving = self.integers.vector_vars(address);
        let Some(lanes) = lanes.filter(|_| !moving.is_empty()) else {
            return Location::Uniform(self.advance(element.buffer, base, address));
        };
        let Some(stride) = address.stride(moving[0] as usize).filter(|_| moving == lanes.var.vars()) else {
            return Location::Vector(base.offset(self.value(address), kind));
        };
        let first = self.advance(
            element.buffer,
            base,
            address + (self.bind(lanes.first, i64::MAX.into()) - lanes.var) * stride,
        );
        let steps = self.f.pure(Inst::Iota, Kind::I64.times(lanes.count));
        Location::Vector(if stride == Dim::ONE { first } else { first.offset(steps * self.value(stride), kind) })
    }

    /// Reads `element`, or one for each of `lanes`. Where it does not exist, the value is `outside`.
    pub fn load(&self, element: &Element, at: &[Dim], lanes: Option<Lanes<'f>>, outside: Option<Scalar>) -> Value<'f> {
        let dtype = self.plan[element.buffer].dtype;
        let fill = self.f.bits(arithmetic::stored_kind(dtype).times(1), outside.map_or(0, Scalar::bits));
        let guard = self.guard(element, at);
        if let Some(stored) =
            lanes.filter(|_| guard.is_none()).and_then(|lanes| self.load_or_repeat(element, at, lanes))
        {
            return arithmetic::from_stored(stored, dtype);
        }
        let stored = match (self.locate(element, at, lanes), guard) {
            (Location::Uniform(pointer), None) => pointer.load(fill.ty()),
            // Any readable address serves where there is no element, and avoids a branch.
            (Location::Uniform(pointer), Some(exists)) if exists.lanes() == 1 => {
                exists.select(exists.select(pointer, self.arguments).load(fill.ty()), fill)
            }
            // There is no masked load of bytes. The arguments are at least two pointers long.
            (Location::Vector(pointer), Some(exists))
                if let Some(Lanes { mask: None, count: count @ ..=16, .. }) = lanes
                    && (dtype.size(), exists.lanes(), pointer.lanes()) == (1, 1, 1) =>
            {
                exists.select(exists.select(pointer, self.arguments).load(Kind::I8.times(count)), fill)
            }
            (location, _) => {
                let count = lanes.map_or(self.target.lanes, |lanes| lanes.count);
                let pointer = match location {
                    Location::Uniform(pointer) => pointer.offset(self.f.int(0).spread(count), Kind::I8),
                    // Even a load that is wholly masked off takes hundreds of cycles if its page is not there.
                    Location::Vector(pointer) => match guard.filter(|exists| exists.lanes() * pointer.lanes() == 1) {
                        Some(exists) => exists.select(pointer, self.arguments),
                        None => pointer,
                    },
                };
                let mask = guard.into_iter().chain(lanes.and_then(|lanes| lanes.mask)).reduce(|a, b| a & b);
                match mask.filter(|mask| guard.is_some() && mask.lanes() > 1 && pointer.lanes() == 1) {
                    Some(mask) => self.load_in_pieces(pointer, mask, fill),
                    None => pointer.load_masked(mask, fill.spread(count)),
                }
            }
        };
        arithmetic::from_stored(stored, dtype)
    }

    /// A masked load of one of the CPU's own vectors at a time. When LLVM splits a wider one, and only then finds that
    /// a piece is wholly masked off, it can read that piece with no mask at all.
    fn load_in_pieces(&self, pointer: Value<'f>, mask: Value<'f>, fill: Value<'f>) -> Value<'f> {
        let (count, half) = (mask.lanes(), mask.lanes() / 2);
        if count * fill.kind().bits() as usize <= self.target.hardware().lanes * 32 {
            return pointer.load_masked(Some(mask), fill.spread(count));
        }
        let piece =
            |first| self.load_in_pieces(pointer.offset(first as i64, fill.kind()), mask.slice(first, half), fill);
        piece(0).shuffle(piece(half), 0..count)
    }

    /// Reads without a gather along an axis that, depending on the sizes at run time, may be broadcast.
    fn load_or_repeat(&self, element: &Element, at: &[Dim], lanes: Lanes<'f>) -> Option<Value<'f>> {
        let address = self.plan.address(element).substitute(at);
        let stride = address.stride(*lanes.var.vars().first()? as usize).filter(|&stride| is_zero_or_one(stride))?;
        if self.integers.vector_vars(address) != lanes.var.vars() {
            return None;
        }
        let start = address + (self.bind(lanes.first, i64::MAX.into()) - lanes.var) * stride;
        let first = self.advance(element.buffer, self.buffers[&element.buffer], start);
        let repeated = first.load(arithmetic::stored_kind(self.plan[element.buffer].dtype).times(1));
        let moves = self.value(stride).equal(1);
        let mask = lanes.mask.map_or(moves, |mask| mask & moves);
        Some(first.load_masked(Some(mask), repeated.spread(self.value(lanes.var).lanes())))
    }

    /// Writes the stage's element, or one for each of `lanes`.
    pub fn store(&self, site: &Site, lanes: Option<Lanes<'f>>, value: Value<'f>) {
        let value = arithmetic::to_stored(value);
        let guard = self.guard(&site.stage.store, &site.at);
        match self.locate(&site.stage.store, &site.at, lanes) {
            // The axis has one element, or else the buffer has none.
            Location::Uniform(pointer) => {
                let first = |value: Value<'f>| if value.lanes() > 1 { value.slice(0, 1) } else { value };
                let exists = guard.map_or(self.f.bits(Kind::Bool.times(1), 1), first);
                self.f.if_then(exists, || pointer.store(first(value)));
            }
            Location::Vector(pointer) => {
                let mask = guard.into_iter().chain(lanes.and_then(|lanes| lanes.mask)).reduce(|a, b| a & b);
                let count = lanes.map_or(self.target.lanes, |lanes| lanes.count);
                pointer.store_masked(value.spread(count), mask.map(|mask| mask.spread(count)));
            }
        }
    }

    /// Computes one of the stage's formulas. The result is a scalar if it is the same in all `lanes`.
    pub fn evaluate(
        &self,
        site: &Site,
        formula: &Formula,
        lanes: Option<Lanes<'f>>,
        core: Option<Value<'f>>,
    ) -> Value<'f> {
        let given = |step: usize| core.filter(|_| matches!(formula.steps()[step].0, Step::Operand(_)));
        self.evaluate_steps(site, formula, lanes, &given)[formula.result().number()]
    }

    /// The value of each step of `formula`, where some are `given` by number.
    pub fn evaluate_steps(
        &self,
        site: &Site,
        formula: &Formula,
        lanes: Option<Lanes<'f>>,
        given: &dyn Fn(usize) -> Option<Value<'f>>,
    ) -> Vec<Value<'f>> {
        let mut values: Vec<Value<'f>> = Vec::new();
        for (step, dtype) in formula.steps() {
            if let Some(value) = given(values.len()) {
                values.push(value);
                continue;
            }
            let operand = |id: StepId| (values[id.number()], formula.dtype(id));
            values.push(match *step {
                Step::Operand(_) => unreachable!("only an epilogue reads the core"),
                Step::Read(ref read) => {
                    let computed = read.index.iter().map(|index| match *index {
                        Index::Computed(id) => self.bind(operand(id).0, i64::MAX.into()),
                        Index::Dim(_) => unreachable!("fusion moves these into the load"),
                    });
                    let at: Vec<Dim> = site.at.iter().copied().chain(computed).collect();
                    self.load(&site.stage.loads[read.operand], &at, lanes, read.outside)
                }
                Step::Const(value) => arithmetic::constant(self.f, value),
                Step::Dim(dim) => self.value(dim.substitute(&site.at)),
                Step::Unary(Unary::Exp, a) if *dtype == DType::F32 && !self.plan.is_strict => {
                    math::flushing_exp(operand(a).0)
                }
                Step::Unary(op, a) => arithmetic::unary(op, operand(a).0, *dtype),
                // The epilogue of a product of bytes is bound by its latency.
                Step::Binary(Binary::Add, a, b)
                    if (*dtype == DType::F32 && !self.plan.is_strict && site.stage.multiplies_bytes(self.plan))
                        && let Some([x, y, addend]) = product_and_addend(formula, [a, b]) =>
                {
                    operand(x).0.mul_add(operand(y).0, operand(addend).0)
                }
                Step::Binary(op, a, b) => arithmetic::binary(op, operand(a).0, operand(b).0, operand(a).1),
                Step::Select(test, a, b) => operand(test).0.select(operand(a).0, operand(b).0),
                Step::Cast(a) => arithmetic::cast(operand(a).0, operand(a).1, *dtype),
            });
        }
        values
    }

    /// The sites of `count` vectors that follow one another along `var`.
    pub fn unrolled<'s>(&self, site: &Site<'s>, var: usize, lanes: Lanes<'f>, count: usize) -> Vec<Site<'s>> {
        (0..count).map(|copy| site.with(var, lanes.var + (copy * self.target.lanes) as i64)).collect()
    }

    /// Computes and stores the stage's value at each site. `core` gives the core's result at each, by number.
    pub fn finish_elements(&self, sites: &[Site], lanes: Option<Lanes<'f>>, core: impl Fn(usize) -> Option<Value<'f>>) {
        // With all loads ahead of the stores, LLVM can share and reorder them.
        let value = |(number, site): (usize, &Site)| self.evaluate(site, &site.stage.value, lanes, core(number));
        let values: Vec<Value> = sites.iter().enumerate().map(value).collect();
        sites.iter().zip(values).for_each(|(site, value)| self.store(site, lanes, value));
    }
}

/// The factors of one of `terms` that is a product, and the other term.
fn product_and_addend(formula: &Formula, [a, b]: [StepId; 2]) -> Option<[StepId; 3]> {
    [(a, b), (b, a)].into_iter().find_map(|(term, addend)| match *formula.step(term) {
        Step::Binary(Binary::Mul, x, y) => Some([x, y, addend]),
        _ => None,
    })
}

impl<'f> Lanes<'f> {
    /// The variable's value in lane 0.
    pub fn first(self) -> Value<'f> {
        self.first
    }
}
