//! Reads and writes the elements of buffers, one at a time or a vector at a time.
//!
//! Invariant: no access touches an element that fails its guards, or a lane that is masked off.

use wootz_graph::{Binary, DType, Dim, Scalar, Step};

use super::{Lanes, Scope};
use crate::emit::schedule::{is_zero_or_one, with_uniform_quotients};
use crate::emit::{Site, arithmetic};
use crate::loops::{Inst, Kind, Value};
use crate::plan::{BufferId, Core, Element, Stage};

/// Where the lanes of a vector are in memory.
enum Location<'f> {
    /// All at one address.
    Uniform(Value<'f>),
    /// From one address on, or at a vector of addresses.
    Vector(Value<'f>),
}

impl<'f> Scope<'f> {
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
                let mask = mask.map(|mask| self.for_load(mask, fill.kind(), guard.is_none()));
                pointer.load_masked(mask, fill.spread(count))
            }
        };
        arithmetic::from_stored(stored, dtype)
    }

    /// A mask for loading elements of `kind`, which may be a loop's tail and nothing more. LLVM 22 can drop a mask in two
    /// ways: with AVX2, if it finds out late that all the lanes of a register are off; and with AVX-512, if it folds the
    /// load into an instruction that has the same mask, and then unfolds it.
    fn for_load(&self, mask: Value<'f>, kind: Kind, is_tail: bool) -> Value<'f> {
        match self.target.hardware().lanes {
            8 if kind.bits() >= 32 && !is_tail => concealed(mask),
            16 => concealed(mask),
            _ => mask,
        }
    }

    /// A mask for storing elements of `kind`. With AVX-512, if LLVM 22 knows that one lane is on, it stores an integer
    /// that has just been narrowed at its former width, and so overwrites its neighbours.
    fn for_store(&self, mask: Value<'f>, kind: Kind) -> Value<'f> {
        let may_be_narrowed = matches!(kind, Kind::I8 | Kind::I16 | Kind::I32);
        if self.target.hardware().lanes == 16 && may_be_narrowed { concealed(mask) } else { mask }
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
        let mask = lanes.mask.map_or(moves, |mask| self.for_load(mask & moves, repeated.kind(), false));
        Some(first.load_masked(Some(mask), repeated.spread(self.value(lanes.var).lanes())))
    }

    /// Which of two NaNs an operation keeps differs between copies of the code, and the threads decide which copy
    /// computes an element. Strict math settles for one NaN.
    fn with_one_nan(&self, stage: &Stage, value: Value<'f>) -> Value<'f> {
        let dtype = self.plan[stage.store.buffer].dtype;
        let is_arithmetic = |(step, _): &(Step, DType)| matches!(step, Step::Unary(..) | Step::Binary(..));
        let only_moves = matches!(stage.core, Core::None) && !stage.value.steps().iter().any(is_arithmetic);
        if !self.plan.is_strict || only_moves || !matches!(dtype, DType::F16 | DType::BF16 | DType::F32 | DType::F64) {
            return value;
        }
        let nan = arithmetic::constant(self.f, Scalar::from_f64(dtype, f64::NAN));
        arithmetic::binary(Binary::Equal, value, value, dtype).select(value, nan)
    }

    /// Writes the stage's element, or one for each of `lanes`.
    pub fn store(&self, site: &Site, lanes: Option<Lanes<'f>>, value: Value<'f>) {
        let value = arithmetic::to_stored(self.with_one_nan(site.stage, value));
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
                pointer.store_masked(
                    value.spread(count),
                    mask.map(|mask| self.for_store(mask.spread(count), value.kind())),
                );
            }
        }
    }
}

/// The same mask, of which LLVM can tell no lane.
fn concealed(mask: Value<'_>) -> Value<'_> {
    mask ^ mask.builder().int(0).opaque().equal(1)
}
