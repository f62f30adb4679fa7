//! Scalar computations, as the graph stores them: a list of steps, each using earlier ones.
//!
//! The comments here define the arithmetic. The interpreter and generated code both follow them.
//! Every step is total: nothing traps. Integers wrap. Steps on narrower floats compute in f32 and round.

use std::collections::HashMap;

use crate::{DType, Dim, Scalar};

/// An operation on one element. The result has the operand's type unless stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Unary {
    /// Numbers.
    Neg,
    /// Numbers.
    Abs,
    /// Logical on bool, bitwise on integers.
    Not,
    /// The same bits as this type, which must be as wide. A bool is 0 or 1, and any byte but 0 is true.
    Reinterpret(DType),
    /// This and all that follow take floats only.
    Sqrt,
    Exp,
    Log,
    Tanh,
    Erf,
    Sin,
    Cos,
    /// `exp(x) - 1`, accurate for tiny `x`.
    Expm1,
    /// `log(1 + x)`, accurate for tiny `x`.
    Log1p,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
}

/// An operation on two elements of one type. The result has that type unless stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round towards zero, and give 0 when the divisor is 0.
    Div,
    /// Has the dividend's sign, as C's `%` and `fmod`. Integers give 0 when the divisor is 0.
    Rem,
    /// Floats follow C's `pow`. A negative integer exponent gives 0, unless the base is 1 or -1.
    Pow,
    /// Any type. NaN if either is; the sign of a zero result is unspecified.
    Min,
    /// As `Min`.
    Max,
    /// This and the next two are logical on bool, bitwise on integers.
    And,
    Or,
    Xor,
    /// Integers. A count that is negative, or the width or more, shifts every bit out.
    ShiftLeft,
    /// As `ShiftLeft`. A signed integer is filled with its sign.
    ShiftRight,
    /// This and the next two take any type and give bool, which is false if either is NaN.
    Equal,
    Less,
    LessOrEqual,
}

impl Unary {
    /// All but `Reinterpret`.
    #[rustfmt::skip]
    pub(crate) const ALL: &[Unary] = {
        use Unary::*;
        &[
            Neg, Abs, Not, Sqrt, Exp, Log, Tanh, Erf, Sin, Cos, Floor, Ceil, Round,
            Expm1, Log1p, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh, Atanh,
        ]
    };

    /// The result's type, if the operation accepts `operand`.
    pub fn result(self, operand: DType) -> Option<DType> {
        let accepted = match self {
            Unary::Neg | Unary::Abs => operand != DType::Bool,
            Unary::Not => !operand.is_float(),
            Unary::Reinterpret(to) => return (to.bits() == operand.bits()).then_some(to),
            _ => operand.is_float(),
        };
        accepted.then_some(operand)
    }
}

impl Binary {
    pub(crate) const ALL: &[Binary] = {
        use Binary::*;
        &[Add, Sub, Mul, Div, Rem, Pow, Min, Max, And, Or, Xor, ShiftLeft, ShiftRight, Equal, Less, LessOrEqual]
    };

    /// The result's type, if the operation accepts two of `operand`.
    pub fn result(self, operand: DType) -> Option<DType> {
        match self {
            Binary::Equal | Binary::Less | Binary::LessOrEqual => Some(DType::Bool),
            Binary::Min | Binary::Max => Some(operand),
            Binary::And | Binary::Or | Binary::Xor => (!operand.is_float()).then_some(operand),
            Binary::ShiftLeft | Binary::ShiftRight => operand.is_integer().then_some(operand),
            _ => (operand != DType::Bool).then_some(operand),
        }
    }
}

/// A position in a [`Formula`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StepId(u32);

impl StepId {
    /// The step's number, counted from 0.
    pub fn number(self) -> usize {
        self.0 as usize
    }
}

/// A position along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Index {
    /// A function of the index variables.
    Dim(Dim),
    /// An i64 computed from data.
    Computed(StepId),
}

/// One element of an operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Read {
    /// A position in the node's operands.
    pub operand: usize,
    /// A position along each of the operand's axes.
    pub index: Vec<Index>,
    /// The value when the index lies outside the operand. With `None`, the maker of the graph
    /// guarantees that it lies inside: generated code does not look.
    pub outside: Option<Scalar>,
}

/// One step of a [`Formula`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// In a map only: the element of this operand at the result's own position.
    Operand(usize),
    /// Not in a map: an element at any position.
    Read(Read),
    /// A literal.
    Const(Scalar),
    /// An i64 function of the symbols and, except in a map, of the index variables.
    Dim(Dim),
    /// See [`Unary`].
    Unary(Unary, StepId),
    /// See [`Binary`].
    Binary(Binary, StepId, StepId),
    /// The second if the first is true, otherwise the third. Both are computed.
    Select(StepId, StepId, StepId),
    /// Converts to the step's type. Integers wrap; floats round to nearest; a float becomes an integer
    /// by truncation, saturating, with NaN as 0; anything but zero is true.
    ///
    /// A float that overflows becomes infinity, or NaN in a type without one, or the largest value in a type with
    /// neither, where NaN becomes zero. `f8e8m0` drops the sign, rounds ties up, and is NaN outside its range.
    Cast(StepId),
}

impl Step {
    /// The same step, using `rename(id)` in place of each earlier step `id`.
    pub fn renamed(&self, mut rename: impl FnMut(StepId) -> StepId) -> Step {
        match *self {
            Step::Operand(_) | Step::Const(_) | Step::Dim(_) => self.clone(),
            Step::Read(ref read) => {
                let position = |&index: &Index| match index {
                    Index::Computed(id) => Index::Computed(rename(id)),
                    fixed => fixed,
                };
                Step::Read(Read { index: read.index.iter().map(position).collect(), ..*read })
            }
            Step::Unary(op, a) => Step::Unary(op, rename(a)),
            Step::Binary(op, a, b) => Step::Binary(op, rename(a), rename(b)),
            Step::Select(test, a, b) => Step::Select(rename(test), rename(a), rename(b)),
            Step::Cast(a) => Step::Cast(rename(a)),
        }
    }

    /// The earlier steps that this one uses.
    pub fn uses(&self) -> Vec<StepId> {
        let mut ids = Vec::new();
        self.renamed(|id| {
            ids.push(id);
            id
        });
        ids
    }
}

/// A scalar computation without repeated steps. Its result is the step pushed last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Formula {
    steps: Vec<(Step, DType)>,
    ids: HashMap<(Step, DType), StepId>,
    result: Option<StepId>,
}

impl Formula {
    /// Adds a step of type `dtype` unless it is there already, and makes it the result.
    pub fn push(&mut self, step: Step, dtype: DType) -> StepId {
        let id = *self.ids.entry((step, dtype)).or_insert_with_key(|entry| {
            self.steps.push(entry.clone());
            StepId((self.steps.len() - 1).try_into().expect("fewer than 2^32 steps"))
        });
        *self.result.insert(id)
    }

    /// The step whose value is the formula's.
    pub fn result(&self) -> StepId {
        self.result.expect("a formula has a step")
    }

    /// The steps and their types, in order.
    pub fn steps(&self) -> &[(Step, DType)] {
        &self.steps
    }

    /// The step `id`.
    pub fn step(&self, id: StepId) -> &Step {
        &self.steps[id.number()].0
    }

    /// The type of step `id`.
    pub fn dtype(&self, id: StepId) -> DType {
        self.steps[id.number()].1
    }
}

impl std::hash::Hash for Formula {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (&self.steps, self.result).hash(state);
    }
}
