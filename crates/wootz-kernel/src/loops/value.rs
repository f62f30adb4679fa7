//! Arithmetic on registers, with operators. A scalar that meets a vector is spread over its lanes.

use std::ops;

use super::Sign::{self, Signed, Unsigned};
use super::{BinaryOp, Builder, Cache, Dot, Inst, Kind, Reg, Stmt, Ty, UnaryOp};

/// A register of a function under construction.
#[derive(Clone, Copy)]
pub struct Value<'f> {
    pub(super) f: &'f Builder,
    pub(super) reg: Reg,
}

/// A register, or a number that takes the kind of the register that it meets.
pub trait Operand<'f>: Copy {
    fn like(self, other: Value<'f>) -> Value<'f>;
}

impl<'f> Operand<'f> for Value<'f> {
    fn like(self, _: Value<'f>) -> Value<'f> {
        self
    }
}

impl<'f> Operand<'f> for i64 {
    fn like(self, other: Value<'f>) -> Value<'f> {
        match other.ty() {
            ty if ty.kind.is_float() => (self as f64).like(other),
            ty => other.f.bits(ty, self as u64),
        }
    }
}

impl<'f> Operand<'f> for f64 {
    fn like(self, other: Value<'f>) -> Value<'f> {
        assert!(other.kind().is_float(), "a fraction met an integer");
        other
            .f
            .bits(other.ty(), if other.kind() == Kind::F32 { (self as f32).to_bits().into() } else { self.to_bits() })
    }
}

impl<'f> Value<'f> {
    pub fn builder(self) -> &'f Builder {
        self.f
    }

    pub fn ty(self) -> Ty {
        self.f.facts(self.reg).0
    }

    pub fn kind(self) -> Kind {
        self.ty().kind
    }

    pub fn lanes(self) -> usize {
        self.ty().lanes
    }

    /// How many loops and branches surround the place where the value is computed.
    pub fn depth(self) -> usize {
        self.f.facts(self.reg).1
    }

    /// The value, sign-extended, if it is an integer or bool constant.
    pub fn as_int(self) -> Option<i64> {
        let unused = 64 - self.kind().bits();
        self.f.facts(self.reg).2.filter(|_| !self.kind().is_float()).map(|bits| (bits << unused) as i64 >> unused)
    }

    /// The value, if it is a float constant.
    pub fn as_float(self) -> Option<f64> {
        let bits = self.f.facts(self.reg).2.filter(|_| self.kind().is_float())?;
        Some(if self.kind() == Kind::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) })
    }

    /// `number` in this value's type.
    pub fn constant(self, number: impl Operand<'f>) -> Value<'f> {
        number.like(self)
    }

    /// A scalar in each of `lanes`; a vector as it is.
    pub fn spread(self, lanes: usize) -> Value<'f> {
        match self.f.facts(self.reg) {
            (ty, ..) if ty.lanes >= lanes => self,
            (ty, _, Some(bits)) => self.f.bits(ty.kind.times(lanes), bits),
            (ty, ..) => self.f.pure(Inst::Splat(self.reg), ty.kind.times(lanes)),
        }
    }

    /// `count` lanes, from `first` on.
    pub fn slice(self, first: usize, count: usize) -> Value<'f> {
        self.f.pure(Inst::Lanes(self.reg, first), self.kind().times(count))
    }

    /// See [`Inst::Shuffle`].
    pub fn shuffle(self, other: Value<'f>, picks: impl IntoIterator<Item = usize>) -> Value<'f> {
        let picks: Vec<usize> = picks.into_iter().collect();
        let ty = self.kind().times(picks.len());
        self.f.pure(Inst::Shuffle(self.reg, other.reg, picks), ty)
    }

    /// Joins all lanes into a scalar, half with half.
    pub fn fold_lanes(self, join: impl Fn(Value<'f>, Value<'f>) -> Value<'f>) -> Value<'f> {
        let half = self.lanes() / 2;
        if half == 0 { self } else { join(self.slice(0, half), self.slice(half, half)).fold_lanes(join) }
    }

    pub fn unary(self, op: UnaryOp) -> Value<'f> {
        self.f.pure(Inst::Unary(op, self.reg), self.ty())
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand<'f>) -> Value<'f> {
        let other = other.like(self);
        let lanes = self.lanes().max(other.lanes());
        let (a, b) = (self.spread(lanes), other.spread(lanes));
        let ty = if op.is_test() { Kind::Bool.times(lanes) } else { a.ty() };
        // Folding the integers that templates count with lets them drop whole loops and branches.
        let folded = match (op, a.as_int(), b.as_int()) {
            (BinaryOp::Add, Some(x), Some(y)) => x.wrapping_add(y),
            (BinaryOp::Sub, Some(x), Some(y)) => x.wrapping_sub(y),
            (BinaryOp::Mul, Some(x), Some(y)) => x.wrapping_mul(y),
            (BinaryOp::Div(_), Some(x @ 0..), Some(y @ 1..)) => x / y,
            (BinaryOp::And, Some(x), Some(y)) => x & y,
            (BinaryOp::Equal, Some(x), Some(y)) => (x == y).into(),
            (BinaryOp::Less(Signed), Some(x), Some(y)) => (x < y).into(),
            (BinaryOp::Mul | BinaryOp::And, Some(0), _) | (BinaryOp::Mul | BinaryOp::And, _, Some(0)) => 0,
            (BinaryOp::Add | BinaryOp::Sub | BinaryOp::Or, _, Some(0)) | (BinaryOp::And, _, Some(-1)) => return a,
            (BinaryOp::Mul | BinaryOp::Div(_), _, Some(1)) => return a,
            (BinaryOp::Add | BinaryOp::Or, Some(0), _) | (BinaryOp::Mul, Some(1), _) => return b,
            (BinaryOp::And, Some(-1), _) => return b,
            _ => return self.f.pure(Inst::Binary(op, a.reg, b.reg), ty),
        };
        self.f.bits(ty, folded as u64)
    }

    /// `self * factor + addend`.
    pub fn mul_add(self, factor: impl Operand<'f>, addend: impl Operand<'f>) -> Value<'f> {
        let [a, b, c] = spread_alike([self, factor.like(self), addend.like(self)]);
        self.f.pure(Inst::MulAdd(a.reg, b.reg, c.reg), a.ty())
    }

    /// See [`Inst::Dot`].
    pub fn dot(self, dot: Dot, left: Value<'f>, right: Value<'f>) -> Value<'f> {
        self.f.pure(Inst::Dot(dot, self.reg, left.reg, right.reg), self.ty())
    }

    /// `chosen` where this is true, otherwise `other`.
    pub fn select(self, chosen: Value<'f>, other: impl Operand<'f>) -> Value<'f> {
        let [test, a, b] = spread_alike([self, chosen, other.like(chosen)]);
        match test.as_int() {
            Some(0) => b,
            Some(_) => a,
            None => self.f.pure(Inst::Select(test.reg, a.reg, b.reg), a.ty()),
        }
    }

    pub fn equal(self, other: impl Operand<'f>) -> Value<'f> {
        self.binary(BinaryOp::Equal, other)
    }

    /// Signed, for integers.
    pub fn less(self, other: impl Operand<'f>) -> Value<'f> {
        self.binary(BinaryOp::Less(Signed), other)
    }

    /// Whether `0 <= self < extent`.
    pub fn within(self, extent: impl Operand<'f>) -> Value<'f> {
        self.binary(BinaryOp::Less(Unsigned), extent)
    }

    /// The lesser, or `self` if either is NaN.
    pub fn at_most(self, limit: impl Operand<'f>) -> Value<'f> {
        let limit = limit.like(self);
        limit.less(self).select(limit, self)
    }

    /// The greater, or `self` if either is NaN.
    pub fn at_least(self, limit: impl Operand<'f>) -> Value<'f> {
        let limit = limit.like(self);
        self.less(limit).select(limit, self)
    }

    /// The quotient of two counts. A divisor of 0 counts as 1.
    pub fn over(self, divisor: impl Operand<'f>) -> Value<'f> {
        self.binary(BinaryOp::Div(Unsigned), divisor.like(self).at_least(1))
    }

    pub fn convert(self, sign: Sign, to: Kind) -> Value<'f> {
        if to == self.kind() { self } else { self.f.pure(Inst::Convert(sign, self.reg), to.times(self.lanes())) }
    }

    /// See [`Inst::WidenF16`].
    pub fn widen_f16(self) -> Value<'f> {
        self.f.pure(Inst::WidenF16(self.reg), Kind::F32.times(self.lanes()))
    }

    pub fn reinterpret(self, to: Kind) -> Value<'f> {
        self.f.pure(Inst::Reinterpret(self.reg), to.times(self.lanes()))
    }

    /// The same bits, in as many lanes of `to` as they fill.
    pub fn recast(self, to: Kind) -> Value<'f> {
        let lanes = self.lanes() * self.kind().bits() as usize / to.bits() as usize;
        self.f.pure(Inst::Reinterpret(self.reg), to.times(lanes))
    }

    /// This pointer, `count` elements of `kind` further on.
    pub fn offset(self, count: impl Operand<'f>, kind: Kind) -> Value<'f> {
        let count = count.like(self.f.int(0));
        if count.as_int() == Some(0) && count.lanes() == 1 {
            return self;
        }
        self.f.pure(Inst::Offset(self.reg, count.reg, kind), Kind::Ptr.times(count.lanes()))
    }

    /// See [`Inst::Opaque`].
    pub fn opaque(self) -> Value<'f> {
        self.f.pure(Inst::Opaque(self.reg), self.ty())
    }

    /// See [`Inst::InOrder`].
    pub fn in_order(self) -> Value<'f> {
        self.f.ordered(Inst::InOrder(self.reg), self.ty())
    }

    pub fn load(self, ty: Ty) -> Value<'f> {
        self.f.ordered(Inst::Load(self.reg), ty)
    }

    /// Element `number` of an array of `kind`.
    pub fn element(self, number: impl Operand<'f>, kind: Kind) -> Value<'f> {
        self.offset(number, kind).load(kind.times(1))
    }

    /// Replaces element `number` of an array of scalars.
    pub fn set_element(self, number: impl Operand<'f>, value: Value<'f>) {
        self.offset(number, value.kind()).store(value);
    }

    /// Loads the lanes of `mask`, and takes the others from `fill`.
    pub fn load_masked(self, mask: Option<Value<'f>>, fill: Value<'f>) -> Value<'f> {
        let Some(mask) = mask else { return self.load(fill.ty()) };
        self.f.ordered(Inst::MaskedLoad(self.reg, mask.spread(fill.lanes()).reg, fill.reg), fill.ty())
    }

    pub fn store(self, value: Value<'f>) {
        self.store_masked(value, None);
    }

    pub fn store_masked(self, value: Value<'f>, mask: Option<Value<'f>>) {
        self.f.push(Stmt::Store { address: self.reg, value: value.reg, mask: mask.map(|mask| mask.reg) });
    }

    pub fn prefetch(self, cache: Cache) {
        self.f.push(Stmt::Prefetch(self.reg, cache));
    }
}

fn spread_alike(values: [Value<'_>; 3]) -> [Value<'_>; 3] {
    let lanes = values.iter().fold(1, |lanes, value| lanes.max(value.lanes()));
    values.map(|value| value.spread(lanes))
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:expr),*) => {$(
        impl<'f, T: Operand<'f>> ops::$trait<T> for Value<'f> {
            type Output = Value<'f>;
            fn $method(self, other: T) -> Value<'f> { self.binary($op, other) }
        }
    )*};
}

operators!(Add add BinaryOp::Add, Sub sub BinaryOp::Sub, Mul mul BinaryOp::Mul, Div div BinaryOp::Div(Signed));
operators!(BitAnd bitand BinaryOp::And, BitOr bitor BinaryOp::Or, BitXor bitxor BinaryOp::Xor);
operators!(Shl shl BinaryOp::ShiftLeft, Shr shr BinaryOp::ShiftRight(Unsigned));

impl<'f> ops::Neg for Value<'f> {
    type Output = Value<'f>;
    fn neg(self) -> Value<'f> {
        if self.kind().is_float() { self.unary(UnaryOp::Neg) } else { self.constant(0) - self }
    }
}

impl<'f> ops::Not for Value<'f> {
    type Output = Value<'f>;
    fn not(self) -> Value<'f> {
        self.as_int().map_or_else(|| self ^ -1, |known| self.constant(!known))
    }
}
