//! The loop IR: functions of nested loops over explicit vectors.
//!
//! Invariant: each register is set once, and is used only later in its own block or in blocks
//! nested there. State that changes lives in memory, such as an [`Inst::Stack`] slot.
//! No text from a model appears here, so a back end may print names as they are.

mod builder;
mod print;
mod split;
mod value;
mod verify;

pub(crate) use builder::{Builder, Cell};
pub(crate) use value::Value;

/// The type of one lane. Integers have no sign; operations do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Kind {
    Bool,
    I8,
    I16,
    I32,
    I64,
    F32,
    F64,
    Ptr,
}

impl Kind {
    /// The width in bits.
    pub fn bits(self) -> u32 {
        match self {
            Kind::Bool => 1,
            Kind::I8 => 8,
            Kind::I16 => 16,
            Kind::I32 | Kind::F32 => 32,
            Kind::I64 | Kind::F64 | Kind::Ptr => 64,
        }
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Kind::F32 | Kind::F64)
    }

    /// A vector of this kind; one lane makes a scalar.
    pub fn times(self, lanes: usize) -> Ty {
        Ty { kind: self, lanes }
    }
}

/// The type of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Ty {
    pub kind: Kind,
    pub lanes: usize,
}

/// A position in [`Function::types`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reg(u32);

impl Reg {
    /// The register's number, counted from 0.
    pub fn number(self) -> usize {
        self.0 as usize
    }
}

/// Whether an integer operation reads its operands as signed. Floats ignore it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Sign {
    Signed,
    Unsigned,
}

/// Operations on one float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum UnaryOp {
    Neg,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    /// To nearest, ties to even.
    Round,
}

/// Operations on two values of one type. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// An integer divisor must not be 0, nor a signed one -1.
    Div(Sign),
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight(Sign),
    /// This and all that follow give a bool. Comparisons with NaN are false.
    Equal,
    Less(Sign),
    LessOrEqual(Sign),
    /// Whether the signed sum overflows.
    AddOverflows,
    /// Whether the signed product overflows.
    MulOverflows,
}

impl BinaryOp {
    /// Whether the result is a bool, whatever the operands are.
    pub fn is_test(self) -> bool {
        matches!(self, Self::Equal | Self::Less(_) | Self::LessOrEqual(_) | Self::AddOverflows | Self::MulOverflows)
    }
}

/// How the terms that share a 32-bit word are multiplied. Integer sums wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Dot {
    /// Two i16 values on each side.
    Halves,
    /// Four u8 values on the left and four i8 values on the right.
    Bytes,
    /// As `Bytes`, given that the first two products add up to no more than an i16 holds, and so do the last two.
    TameBytes,
    /// Four i8 values on each side.
    SignedBytes,
    /// Two bf16 values on each side, summed in f32.
    Bf16,
}

impl Dot {
    /// The type of the sums.
    pub fn sum_kind(self) -> Kind {
        if self == Dot::Bf16 { Kind::F32 } else { Kind::I32 }
    }
}

/// A function that generated code may call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    /// Another generated function.
    Generated(String),
    /// A function of the support code or of libm.
    External(&'static str),
}

/// Computes one register, whose type is in [`Function::types`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inst {
    /// These bits in every lane.
    Const(u64),
    /// Each lane's own number.
    Iota,
    /// The start of the weights.
    Weights,
    /// The address of a generated function.
    Address(String),
    /// The address of room for this many values, which lasts as long as the call.
    Stack(Ty, usize),
    /// The same pointer or i64, of which the back end may assume nothing. It then keeps a register of its own.
    Opaque(Reg),
    /// The same vector, which the back end must have computed before it goes on to any later load or `InOrder`.
    InOrder(Reg),
    /// A scalar in every lane.
    Splat(Reg),
    /// The lanes of a vector from this one on, as many as the result has.
    Lanes(Reg, usize),
    /// These lanes of two vectors, counted through the first and then the second.
    Shuffle(Reg, Reg, Vec<usize>),
    /// See [`UnaryOp`].
    Unary(UnaryOp, Reg),
    /// See [`BinaryOp`].
    Binary(BinaryOp, Reg, Reg),
    /// `a * b + c`, with one rounding where the CPU can.
    MulAdd(Reg, Reg, Reg),
    /// The first plus, in each lane, the products of the other two's terms. The CPU must have the instruction.
    Dot(Dot, Reg, Reg, Reg),
    /// The second where the first is true, otherwise the third.
    Select(Reg, Reg, Reg),
    /// The same number in another type. Floats become integers by truncation, saturating.
    Convert(Sign, Reg),
    /// The f32 that the bits of an f16 stand for, on a CPU that has an instruction for it.
    WidenF16(Reg),
    /// The same bits in another type.
    Reinterpret(Reg),
    /// A pointer moved by a number of elements of this kind. A vector of numbers gives a vector of pointers.
    Offset(Reg, Reg, Kind),
    /// Reads consecutive elements, or one for each of a vector of pointers.
    Load(Reg),
    /// As `Load`, but lanes that the mask (second) leaves out touch no memory and come from the third.
    MaskedLoad(Reg, Reg, Reg),
    /// Calls a function. With vector arguments, calls it for each lane.
    Call(Callee, Vec<Reg>),
}

/// How close to the core a prefetch brings its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Cache {
    L1,
    L2,
}

/// One statement of a block.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Stmt {
    Let(Reg, Inst),
    /// Writes consecutive elements, or one for each of a vector of pointers, in the lanes of the mask.
    Store {
        address: Reg,
        value: Reg,
        mask: Option<Reg>,
    },
    /// A hint, for which any address will do.
    Prefetch(Reg, Cache),
    /// Calls a function that returns nothing.
    Call(Callee, Vec<Reg>),
    /// Runs `body` for `var` = `start`, `start + step` and so on, while `var < end`.
    For {
        var: Reg,
        start: Reg,
        end: Reg,
        step: i64,
        body: Vec<Stmt>,
    },
    If {
        test: Reg,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    /// Leaves the innermost loop.
    Break,
    /// Leaves a function that returns an i32.
    Return(Reg),
}

/// A function with the C calling convention.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    /// The symbol.
    pub name: String,
    /// The first registers are the parameters.
    pub parameters: usize,
    /// Whether it returns an i32, which is 0 when it runs to its end. Otherwise it returns nothing.
    pub returns_status: bool,
    /// The type of each register.
    pub types: Vec<Ty>,
    /// The statements.
    pub body: Vec<Stmt>,
}

impl Inst {
    /// The registers that the instruction reads.
    pub fn operands(&self) -> Vec<Reg> {
        self.clone().operands_mut().into_iter().map(|reg| *reg).collect()
    }

    fn operands_mut(&mut self) -> Vec<&mut Reg> {
        match self {
            Inst::Const(_) | Inst::Iota | Inst::Weights | Inst::Address(_) | Inst::Stack(..) => vec![],
            Inst::Splat(a) | Inst::Lanes(a, _) | Inst::Unary(_, a) | Inst::Convert(_, a) => vec![a],
            Inst::WidenF16(a) | Inst::Reinterpret(a) | Inst::Opaque(a) | Inst::InOrder(a) | Inst::Load(a) => vec![a],
            Inst::Binary(_, a, b) | Inst::Shuffle(a, b, _) | Inst::Offset(a, b, _) => vec![a, b],
            Inst::MulAdd(a, b, c) | Inst::Select(a, b, c) | Inst::MaskedLoad(a, b, c) => vec![a, b, c],
            Inst::Dot(_, a, b, c) => vec![a, b, c],
            Inst::Call(_, arguments) => arguments.iter_mut().collect(),
        }
    }
}

impl Stmt {
    /// The registers that the statement itself reads, without those of its blocks.
    fn operands_mut(&mut self) -> Vec<&mut Reg> {
        match self {
            Stmt::Let(_, inst) => inst.operands_mut(),
            Stmt::Store { address, value, mask } => [address, value].into_iter().chain(mask).collect(),
            Stmt::Prefetch(reg, _) | Stmt::If { test: reg, .. } | Stmt::Return(reg) => vec![reg],
            Stmt::Call(_, arguments) => arguments.iter_mut().collect(),
            Stmt::For { start, end, .. } => vec![start, end],
            Stmt::Break => vec![],
        }
    }
}

impl std::ops::Index<Reg> for Function {
    type Output = Ty;
    fn index(&self, reg: Reg) -> &Ty {
        &self.types[reg.number()]
    }
}
