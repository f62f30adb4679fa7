//! Expressions and iteration variables, as objects.
//!
//! Nothing is checked while an expression is written, so operators need no `Result`. It is typed when it becomes
//! part of a tensor, and again when it is lowered, since it may have been loaded from a file.

use std::ops;

use wootz_ffi::{Arg, Array, DType, FromArg, Mismatch, Object, Ref, Result, ToArg, Value, object};

use super::{Tensor, flatten::Flat};

object! {
    pub(super) struct ExprNode as "wootz.te.Expr" {
        pub operation: String,
        pub operands: Array<Ref<ExprNode>>,
        /// A literal's value, a variable's name, a cast's type, a reduction's name or the tensor that is read.
        pub detail: Value,
    }

    /// Its operation is `axis`, and its operand is its extent.
    pub(super) struct IterVarNode: ExprNode as "wootz.te.IterVar" {}
}

/// One element, or a size. Cloning shares it.
///
/// Both operands of an operation have one type. A literal, or an expression of literals alone, takes the type of the
/// other operand, if it fits.
#[derive(Clone, Debug)]
pub struct Expr(pub(super) Ref<ExprNode>);

/// An i64 that runs over `0..extent`: an axis of a tensor, or of a reduction. It dereferences to its [`Expr`].
#[derive(Clone, Debug)]
pub struct IterVar(Expr);

/// A symbolic size, which the shape of an input has to give. Two calls give two sizes, so the inputs of one
/// function cannot have two of one name.
pub fn var(name: &str) -> Expr {
    Expr::new("var", [], name.into())
}

/// A variable for [`sum`], [`max`] or [`min`] to run over.
pub fn reduce_axis(name: &str, extent: impl Into<Expr>) -> IterVar {
    IterVar::new(name, extent.into())
}

/// `chosen` where `condition` is true, otherwise `other`. Only the one that is taken has to read within bounds.
pub fn select(condition: impl Into<Expr>, chosen: impl Into<Expr>, other: impl Into<Expr>) -> Expr {
    Expr::apply("select", [condition.into(), chosen.into(), other.into()])
}

/// The sum of `term` over `axes`.
pub fn sum<'a>(term: impl Into<Expr>, axes: impl IntoIterator<Item = &'a IterVar>) -> Expr {
    Expr::reduce("sum", term.into(), axes)
}

/// The greatest `term` over `axes`. With no terms it is the type's least value, which for floats is minus infinity.
pub fn max<'a>(term: impl Into<Expr>, axes: impl IntoIterator<Item = &'a IterVar>) -> Expr {
    Expr::reduce("max", term.into(), axes)
}

/// The least `term` over `axes`. With no terms it is the type's greatest value, which for floats is infinity.
pub fn min<'a>(term: impl Into<Expr>, axes: impl IntoIterator<Item = &'a IterVar>) -> Expr {
    Expr::reduce("min", term.into(), axes)
}

macro_rules! methods {
    (unary: $($unary:ident $what:literal),*; binary: $($binary:ident $name:literal $meaning:literal),*) => {
        $(#[doc = $what]
        pub fn $unary(&self) -> Expr { Expr::apply(stringify!($unary), [self.clone()]) })*
        $(#[doc = $meaning]
        pub fn $binary(&self, other: impl Into<Expr>) -> Expr { Expr::apply($name, [self.clone(), other.into()]) })*
    };
}

impl Expr {
    methods! {
        unary: abs "The absolute value.", sqrt "The square root.", exp "e to this power.", log "The natural logarithm.",
            tanh "The hyperbolic tangent.", erf "The error function.", sin "The sine.", cos "The cosine.",
            floor "Rounded down.", ceil "Rounded up.", round "Rounded to the nearest integer, ties to even.";
        binary: pow "pow" "This to the power `other`.",
            min "min" "The lesser of the two, or NaN if either is.", max "max" "The greater, or NaN if either is.",
            floor_div "floor_div" "The quotient of two integers, rounded down. Division by zero gives zero.",
            modulo "mod" "The remainder of [`Expr::floor_div`], which has the divisor's sign.",
            eq "eq" "`self == other`.", ne "ne" "`self != other`.", lt "lt" "`self < other`.",
            le "le" "`self <= other`.", gt "gt" "`self > other`.", ge "ge" "`self >= other`."
    }

    /// Converts to `dtype`. Integers wrap, and a float becomes an integer by truncation. A literal has to fit.
    pub fn cast(&self, dtype: DType) -> Expr {
        Expr::new("cast", [self.clone()], dtype.into())
    }

    /// The type of the value, or what is wrong with the expression.
    pub fn dtype(&self) -> Result<DType> {
        Flat::dtype_of(self)
    }

    /// The value, if this is an integer literal, as a fixed size is.
    pub fn as_int(&self) -> Option<i64> {
        (self.0.operation == "literal").then(|| self.0.detail.get().ok())?
    }

    pub(super) fn new(operation: &str, operands: impl IntoIterator<Item = Expr>, detail: Value) -> Expr {
        Expr(Ref::new(node(operation, operands, detail)))
    }

    pub(crate) fn apply(operation: &str, operands: impl AsRef<[Expr]>) -> Expr {
        // Arithmetic on fixed sizes gives a fixed size.
        let folded = match operands.as_ref() {
            [a, b] => a.as_int().zip(b.as_int()).and_then(|(a, b)| match operation {
                "add" => a.checked_add(b),
                "sub" => a.checked_sub(b),
                "mul" => a.checked_mul(b),
                "floor_div" if b > 0 => Some(a.div_euclid(b)),
                _ => None,
            }),
            _ => None,
        };
        folded.map_or_else(|| Expr::new(operation, operands.as_ref().iter().cloned(), Value::default()), Expr::from)
    }

    pub(crate) fn reduce<'a>(name: &str, term: Expr, axes: impl IntoIterator<Item = &'a IterVar>) -> Expr {
        Expr::new("reduce", [term].into_iter().chain(axes.into_iter().map(Expr::from)), name.into())
    }

    pub(super) fn operands(&self) -> impl DoubleEndedIterator<Item = Expr> {
        self.0.operands.iter().map(Expr)
    }

    /// The name of a size or of an iteration variable.
    pub(super) fn name(&self) -> &str {
        self.0.detail.get().unwrap_or("")
    }

    pub(super) fn identity(&self) -> &Object {
        self.0.as_object()
    }
}

fn node(operation: &str, operands: impl IntoIterator<Item = Expr>, detail: Value) -> ExprNode {
    ExprNode { operation: operation.into(), operands: operands.into_iter().map(|operand| operand.0).collect(), detail }
}

impl IterVar {
    pub(super) fn new(name: &str, extent: Expr) -> IterVar {
        IterVar(Expr(Ref::new(IterVarNode { base: node("axis", [extent], name.into()) }).upcast()))
    }
}

impl ops::Deref for IterVar {
    type Target = Expr;
    fn deref(&self) -> &Expr {
        &self.0
    }
}

macro_rules! conversions {
    ($($type:ty: |$value:ident| $expr:expr;)*) => {$(
        impl From<$type> for Expr {
            fn from($value: $type) -> Expr { $expr }
        }
    )*};
}

conversions! {
    bool: |value| Expr::new("literal", [], value.into());
    i32: |value| Expr::new("literal", [], value.into());
    i64: |value| Expr::new("literal", [], value.into());
    f64: |value| Expr::new("literal", [], value.into());
    &Expr: |expr| expr.clone();
    IterVar: |axis| axis.0;
    &IterVar: |axis| axis.0.clone();
    &Tensor: |scalar| scalar.at::<Expr>([]);
}

macro_rules! operators {
    ($($trait:ident $method:ident $name:literal),*) => {$(
        operators!(@for $trait $method $name: Expr, &Expr, IterVar, &IterVar);
    )*};
    (@for $trait:ident $method:ident $name:literal: $($type:ty),*) => {$(
        impl<T: Into<Expr>> ops::$trait<T> for $type {
            type Output = Expr;
            fn $method(self, other: T) -> Expr { Expr::apply($name, [self.into(), other.into()]) }
        }
        impl ops::$trait<$type> for i64 {
            type Output = Expr;
            fn $method(self, other: $type) -> Expr { Expr::apply($name, [self.into(), other.into()]) }
        }
        impl ops::$trait<$type> for f64 {
            type Output = Expr;
            fn $method(self, other: $type) -> Expr { Expr::apply($name, [self.into(), other.into()]) }
        }
    )*};
}

operators!(Add add "add", Sub sub "sub", Mul mul "mul", Div div "div");
operators!(BitAnd bitand "and", BitOr bitor "or", BitXor bitxor "xor");

macro_rules! prefix_operators {
    ($($trait:ident $method:ident $type:ty),*) => {$(
        impl ops::$trait for $type {
            type Output = Expr;
            fn $method(self) -> Expr { Expr::apply(stringify!($method), [Expr::from(self)]) }
        }
    )*};
}

prefix_operators!(Neg neg Expr, Neg neg &Expr, Neg neg &IterVar, Not not Expr, Not not &Expr);

impl FromArg for Expr {
    fn expected() -> String {
        Ref::<ExprNode>::expected()
    }

    fn from_arg(arg: Arg<'_>) -> Result<Expr, Mismatch> {
        match (arg, Tensor::from_arg(arg)) {
            (Arg::Bool(value), _) => Ok(value.into()),
            (Arg::Int(_) | Arg::UInt(_), _) => i64::from_arg(arg).map(Expr::from),
            (Arg::Float(value), _) => Ok(value.into()),
            (_, Ok(scalar)) if scalar.rank() == 0 => Ok((&scalar).into()),
            (_, Ok(tensor)) => Err(Mismatch::invalid(arg, format_args!("has rank {}, not 0", tensor.rank()))),
            _ => Ref::from_arg(arg).map(Expr),
        }
    }
}

impl FromArg for IterVar {
    fn expected() -> String {
        Ref::<IterVarNode>::expected()
    }

    fn from_arg(arg: Arg<'_>) -> Result<IterVar, Mismatch> {
        Ref::<IterVarNode>::from_arg(arg).map(|axis| IterVar(Expr(axis.upcast())))
    }
}

impl ToArg for Expr {
    fn to_arg(&self) -> Arg<'_> {
        self.0.to_arg()
    }
}

impl ToArg for IterVar {
    fn to_arg(&self) -> Arg<'_> {
        self.0.to_arg()
    }
}
