//! What every template works with: the kernel's buffers and scratch memory, and loops over vectors.

mod access;
mod evaluate;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};

use wootz_graph::Dim;

use super::fence;
use super::integers::Integers;
use super::tile::Variant;
use crate::Target;
use crate::loops::{Builder, Inst, Kind, Sign, Value};
use crate::plan::{BufferId, Plan, SharedLoops};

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
    is_fenced: bool,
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

impl<'f> Scope<'f> {
    pub fn new(
        plan: &'f Plan,
        target: &'f Target,
        arguments: Value<'f>,
        symbols: usize,
        buffers: &[BufferId],
        scratch: Value<'f>,
        is_fenced: bool,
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
            is_fenced,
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
        let address = self.scratch.offset(self.value(start), Kind::I8);
        match self.is_fenced {
            true => fence::moved(self.arguments.element(0, Kind::Ptr), address, self.value(bytes), self.f.int(0)),
            false => address,
        }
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
}

impl<'f> Lanes<'f> {
    /// The variable's value in lane 0.
    pub fn first(self) -> Value<'f> {
        self.first
    }
}
