//! Scalar expressions as front ends write them, with operators: `(x - peak).exp()`.
//!
//! Nothing is checked while an expression is written. The builder types it, once, when it becomes a
//! [`Formula`], so a model with wrong types gives an error there and operators need no `Result`.

use std::collections::HashMap;
use std::ops;
use std::rc::Rc;

use crate::{Binary, DType, Dim, Formula, Graph, Index, Read, Scalar, Step, StepId, Unary, ValueId};

/// An expression for one element.
#[derive(Clone)]
pub struct Expr(Rc<Kind>);

enum Kind {
    Operand(usize),
    Read(ValueId, Vec<Position>, Option<Scalar>),
    Const(Scalar),
    /// Takes the type of what it is combined with.
    Literal(f64),
    Dim(Dim),
    Unary(Unary, Expr),
    Binary(Binary, Expr, Expr),
    Select(Expr, Expr, Expr),
    Cast(Expr, DType),
}

/// A position along one axis of a tensor that is read.
#[derive(Clone)]
pub enum Position {
    /// A function of the index variables.
    Dim(Dim),
    /// An i64 computed from data.
    Computed(Expr),
}

impl From<Dim> for Position {
    fn from(dim: Dim) -> Position {
        Position::Dim(dim)
    }
}

impl From<Expr> for Position {
    fn from(expr: Expr) -> Position {
        Position::Computed(expr)
    }
}

impl From<Kind> for Expr {
    fn from(kind: Kind) -> Expr {
        Expr(Rc::new(kind))
    }
}

/// A number that takes the type of the expression that it is combined with.
impl From<f64> for Expr {
    fn from(value: f64) -> Expr {
        Kind::Literal(value).into()
    }
}

impl From<Scalar> for Expr {
    fn from(value: Scalar) -> Expr {
        Kind::Const(value).into()
    }
}

/// The dimension's value, as an i64.
impl From<Dim> for Expr {
    fn from(dim: Dim) -> Expr {
        match dim.as_fixed() {
            Some(value) => Scalar::from_i128(DType::I64, value.into()).into(),
            None => Kind::Dim(dim).into(),
        }
    }
}

impl From<&Expr> for Expr {
    fn from(expr: &Expr) -> Expr {
        expr.clone()
    }
}

macro_rules! methods {
    (unary: $($unary:ident $u:ident),*; binary: $($binary:ident $b:ident),*) => {
        $(#[doc = concat!("See [`Unary::", stringify!($u), "`].")]
        pub fn $unary(&self) -> Expr { self.unary(Unary::$u) })*
        $(#[doc = concat!("See [`Binary::", stringify!($b), "`].")]
        pub fn $binary(&self, other: impl Into<Expr>) -> Expr { self.binary(Binary::$b, other) })*
    };
}

impl Expr {
    methods! {
        unary: abs Abs, sqrt Sqrt, exp Exp, log Log, tanh Tanh, erf Erf, sin Sin, cos Cos, floor Floor, ceil Ceil,
            round Round, expm1 Expm1, log1p Log1p;
        binary: pow Pow, min Min, max Max, equal Equal, less Less, less_or_equal LessOrEqual
    }

    pub(crate) fn operand(number: usize) -> Expr {
        Kind::Operand(number).into()
    }

    /// The element of `value` at `index`, which the caller guarantees to lie inside it.
    pub fn read(value: ValueId, index: impl IntoIterator<Item = impl Into<Position>>) -> Expr {
        Kind::Read(value, index.into_iter().map(Into::into).collect(), None).into()
    }

    /// The element of `value` at `index`, or `outside` if there is none.
    pub fn read_or(value: ValueId, index: impl IntoIterator<Item = impl Into<Position>>, outside: Scalar) -> Expr {
        Kind::Read(value, index.into_iter().map(Into::into).collect(), Some(outside)).into()
    }

    /// Applies `op`.
    pub fn unary(&self, op: Unary) -> Expr {
        Kind::Unary(op, self.clone()).into()
    }

    /// Applies `op`, with this on the left.
    pub fn binary(&self, op: Binary, other: impl Into<Expr>) -> Expr {
        Kind::Binary(op, self.clone(), other.into()).into()
    }

    /// `chosen` where this is true, otherwise `other`.
    pub fn select(&self, chosen: impl Into<Expr>, other: impl Into<Expr>) -> Expr {
        Kind::Select(self.clone(), chosen.into(), other.into()).into()
    }

    /// See [`Step::Cast`].
    pub fn cast(&self, dtype: DType) -> Expr {
        Kind::Cast(self.clone(), dtype).into()
    }

    /// See [`Unary::Reinterpret`].
    pub fn reinterpret(&self, dtype: DType) -> Expr {
        self.unary(Unary::Reinterpret(dtype))
    }

    /// Types and flattens the expression. Values that it reads are appended to `operands`.
    pub(crate) fn to_formula(&self, graph: &Graph, operands: &mut Vec<ValueId>) -> Result<Formula, String> {
        let mut flattener = Flattener { graph, operands, formula: Formula::default(), seen: HashMap::new() };
        let result = flattener.visit(self)?;
        let mut formula = flattener.formula;
        formula.push(formula.step(result).clone(), formula.dtype(result));
        Ok(formula)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: Into<Expr>> ops::$trait<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr { self.binary(Binary::$op, other) }
        }
        impl<T: Into<Expr>> ops::$trait<T> for &Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr { self.binary(Binary::$op, other) }
        }
        impl ops::$trait<Expr> for f64 {
            type Output = Expr;
            fn $method(self, other: Expr) -> Expr { Expr::from(self).binary(Binary::$op, other) }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight);

impl ops::Neg for Expr {
    type Output = Expr;
    fn neg(self) -> Expr {
        self.unary(Unary::Neg)
    }
}

impl ops::Not for Expr {
    type Output = Expr;
    fn not(self) -> Expr {
        self.unary(Unary::Not)
    }
}

struct Flattener<'a> {
    graph: &'a Graph,
    operands: &'a mut Vec<ValueId>,
    formula: Formula,
    seen: HashMap<*const Kind, StepId>,
}

impl Flattener<'_> {
    fn visit(&mut self, expr: &Expr) -> Result<StepId, String> {
        if let Some(&id) = self.seen.get(&Rc::as_ptr(&expr.0)) {
            return Ok(id);
        }
        let (step, dtype) = match &*expr.0 {
            &Kind::Operand(number) => (Step::Operand(number), self.graph[self.operands[number]].ty.dtype),
            Kind::Read(value, index, outside) => self.read(*value, index, *outside)?,
            &Kind::Const(value) => (Step::Const(value), value.dtype()),
            &Kind::Literal(value) => (Step::Const(Scalar::from_f64(DType::F64, value)), DType::F64),
            &Kind::Dim(dim) => (Step::Dim(dim), DType::I64),
            Kind::Unary(op, a) => {
                let a = self.visit(a)?;
                let dtype = self.formula.dtype(a);
                (Step::Unary(*op, a), op.result(dtype).ok_or_else(|| format!("{op:?} is not defined for {dtype}"))?)
            }
            Kind::Binary(op, a, b) => {
                let (a, b, dtype) = self.pair(a, b)?;
                (Step::Binary(*op, a, b), op.result(dtype).ok_or_else(|| format!("{op:?} is not defined for {dtype}"))?)
            }
            Kind::Select(test, a, b) => {
                let test = self.typed(test, DType::Bool, "a condition")?;
                let (a, b, dtype) = self.pair(a, b)?;
                (Step::Select(test, a, b), dtype)
            }
            Kind::Cast(a, dtype) => {
                let a = self.visit(a)?;
                match self.formula.step(a) {
                    _ if self.formula.dtype(a) == *dtype => return Ok(a),
                    Step::Const(value) => (Step::Const(value.cast(*dtype)), *dtype),
                    _ => (Step::Cast(a), *dtype),
                }
            }
        };
        let id = self.formula.push(step, dtype);
        self.seen.insert(Rc::as_ptr(&expr.0), id);
        Ok(id)
    }

    fn typed(&mut self, expr: &Expr, dtype: DType, what: &str) -> Result<StepId, String> {
        let id = match *expr.0 {
            Kind::Literal(value) => self.formula.push(Step::Const(Scalar::from_f64(dtype, value)), dtype),
            _ => self.visit(expr)?,
        };
        match self.formula.dtype(id) {
            found if found == dtype => Ok(id),
            found => Err(format!("{what} must be {dtype}, but it is {found}")),
        }
    }

    fn pair(&mut self, a: &Expr, b: &Expr) -> Result<(StepId, StepId, DType), String> {
        let leader = self.visit(if matches!(*a.0, Kind::Literal(_)) { b } else { a })?;
        let (dtype, what) = (self.formula.dtype(leader), "the operands' types must agree: the second");
        Ok((self.typed(a, dtype, what)?, self.typed(b, dtype, what)?, dtype))
    }

    fn read(&mut self, value: ValueId, index: &[Position], outside: Option<Scalar>) -> Result<(Step, DType), String> {
        let ty = &self.graph[value].ty;
        if index.len() != ty.shape.len() {
            return Err(format!("cannot index {} with {} indices", self.graph.type_text(ty), index.len()));
        }
        let position = |position: &Position| match position {
            Position::Dim(dim) => Ok(Index::Dim(*dim)),
            Position::Computed(expr) => self.typed(expr, DType::I64, "an index").map(Index::Computed),
        };
        let index = index.iter().map(position).collect::<Result<_, _>>()?;
        let operand = self.operands.iter().position(|&operand| operand == value).unwrap_or_else(|| {
            self.operands.push(value);
            self.operands.len() - 1
        });
        Ok((Step::Read(Read { operand, index, outside: outside.map(|fill| fill.cast(ty.dtype)) }), ty.dtype))
    }
}
