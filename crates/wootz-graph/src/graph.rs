//! The graph and its primitives.
//!
//! Invariant: once the checks that precede a node have passed, every size is non-negative and every index that
//! has no `outside` value lies within its operand. Generated code relies on this for memory safety.
//!
//! Index variables are numbered by the node: first the axes of its result, then those it reduces.

use crate::{Branch, DType, Dim, Formula, Loop, Scalar, Tensor};

/// A position in [`Graph::nodes`]. Operands precede their users, so id order is a valid run order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId(u32);

impl ValueId {
    /// The node's number, counted from 0.
    pub fn number(self) -> usize {
        self.0 as usize
    }
}

/// A tensor's element type and shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each axis, free of index variables.
    pub shape: Vec<Dim>,
}

impl Type {
    pub(crate) fn of(tensor: &Tensor) -> Type {
        Type { dtype: tensor.dtype(), shape: tensor.shape().iter().map(|&size| Dim::fixed(size as i64)).collect() }
    }

    pub(crate) fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().map(|size| size.as_fixed()?.try_into().ok()).collect()
    }

    /// The number of elements, if every size is a constant.
    pub(crate) fn fixed_len(&self) -> Option<usize> {
        self.fixed_shape()?.into_iter().try_fold(1, usize::checked_mul)
    }
}

/// A way to combine many elements into one. f16 and bf16 accumulate in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Reduce {
    Sum,
    Product,
    Min,
    Max,
}

impl Reduce {
    /// The operation that joins two partial results.
    pub fn combiner(self) -> crate::Binary {
        match self {
            Reduce::Sum => crate::Binary::Add,
            Reduce::Product => crate::Binary::Mul,
            Reduce::Min => crate::Binary::Min,
            Reduce::Max => crate::Binary::Max,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Reduce::Sum => Scalar::from_i128(dtype, 0),
            Reduce::Product => Scalar::from_i128(dtype, 1),
            Reduce::Min => Scalar::highest(dtype),
            Reduce::Max => Scalar::lowest(dtype),
        }
    }
}

/// How a contraction reads one operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// A position along each of the operand's axes.
    pub index: Vec<Dim>,
    /// Whether the index may lie outside the operand, where it reads zero.
    pub padded: bool,
}

/// The type of a contraction of these operands, if they can be multiplied.
pub(crate) fn contraction_type(a: DType, b: DType) -> Option<DType> {
    match (a, b) {
        (DType::I8 | DType::U8, DType::I8 | DType::U8) => Some(DType::I32),
        _ => (a == b && a != DType::Bool).then_some(a),
    }
}

/// The primitives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The value of one of [`Graph::inputs`].
    Input,
    /// Data known at compile time.
    Constant(Tensor),
    /// A small integer or bool tensor whose elements, in row-major order, are functions of the symbols.
    Dims(Vec<Dim>),
    /// Computes each element from the same element of each operand. All have the result's shape.
    Map(Formula),
    /// The operand's element at an index map: reshape, transposition, slice and broadcast alike.
    View(Vec<Dim>),
    /// Combines the operand along these ascending axes, which have size 1 in the result.
    Reduce(Reduce, Vec<usize>),
    /// Sums products of two operands: matrix products and convolutions. They have the result's type, except
    /// that 8-bit integers, signed or not, are multiplied and summed in i32.
    Contraction {
        /// How each operand is read. Weights, if there are any, come second.
        operands: [Access; 2],
        /// The extents of the variables that are summed over.
        extents: Vec<Dim>,
    },
    /// Joins the operands along an axis.
    Concat(usize),
    /// Computes each element from elements at any positions: gathers, pooling, padding and the like.
    Indexed {
        /// The element, or one term of it when there is a reduction.
        formula: Formula,
        /// How terms are combined, and the extents of the variables that they range over.
        reduction: Option<(Reduce, Vec<Dim>)>,
    },
    /// Combines each element with all before it along an axis.
    Scan(Reduce, usize),
    /// The first operand, with each element of the third put at the position along an axis that the second, an
    /// i64, gives. They replace or combine with what is there, in order. One whose position is outside is left out.
    Scatter(Option<Reduce>, usize),
    /// The i64 positions of the operand's elements in sorted order, as many as the result has room for.
    /// Equal elements keep their order, and NaN is the greatest.
    Sort {
        /// The axis to sort along.
        axis: usize,
        /// Whether the greatest comes first.
        descending: bool,
    },
    /// Turns integer indices in `-extent..extent` into i64 indices in `0..extent`, and fails the run
    /// on any other. The node's check is made whenever its value is needed.
    CheckedIndex {
        /// The size of the axis that is indexed.
        extent: Dim,
        /// The failure's text, in three pieces: the index goes in the first gap, the extent in the second.
        text: Vec<String>,
    },
    /// Calls a function that the host supplies, which must depend on its operands alone.
    /// This and the next three are *calls*: the node itself is an empty tensor, that only [`Op::Result`] uses.
    External {
        /// The function's name in the registry.
        name: String,
        /// The types of the tensors that it writes.
        results: Vec<Type>,
    },
    /// Binds two symbols to an i64 scalar and to its negation, each clamped to `0..=`[`FAR`](crate::FAR).
    Measure([u32; 2]),
    /// See [`Branch`].
    Branch(Box<Branch>),
    /// See [`Loop`].
    Loop(Box<Loop>),
    /// One of the results of the call that is its operand.
    Result(usize),
}

/// One primitive applied to earlier values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    /// What is computed.
    pub op: Op,
    /// What it is computed from.
    pub operands: Vec<ValueId>,
    /// The result's type.
    pub ty: Type,
    /// The model's own name for the node or weight that this came from. May be empty.
    pub origin: String,
}

impl Node {
    /// An input with the type and origin of `other`.
    pub(crate) fn input_like(other: &Node) -> Node {
        Node { op: Op::Input, operands: vec![], ty: other.ty.clone(), origin: other.origin.clone() }
    }

    /// The extent of each of the node's index variables.
    pub(crate) fn var_extents(&self) -> Vec<Dim> {
        match &self.op {
            Op::Contraction { extents, .. } | Op::Indexed { reduction: Some((_, extents)), .. } => {
                [&self.ty.shape[..], extents].concat()
            }
            _ => self.ty.shape.clone(),
        }
    }
}

/// Text with numbers that are known only when the model runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Message {
    /// One piece more than there are values.
    pub text: Vec<String>,
    /// A value goes between each two pieces.
    pub values: Vec<Dim>,
}

/// A condition on the symbols that could not be proven, and so is tested as soon as they are known.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    /// The check passes if any of these is zero.
    pub any_zero: Vec<Dim>,
    /// What the caller is told otherwise.
    pub message: Message,
}

/// A size that is not known at compile time.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Symbol {
    /// The model's name for the dimension, or one made from that of the node which binds it.
    pub name: String,
    /// Whether a node binds it, rather than the shape of an input.
    pub from_data: bool,
}

/// A named input or output.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    /// The model's name for the tensor.
    pub name: String,
    /// Its value. Any value may be an output, any number of times.
    pub value: ValueId,
}

impl Port {
    pub(crate) fn unnamed(value: ValueId) -> Port {
        Port { name: String::new(), value }
    }
}

/// What an input means when the caller gives it no value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Absence {
    /// It has this value.
    Default(Tensor),
    /// The next input, a bool, is false, and the model makes no use of this one's elements.
    Flagged,
}

/// A whole model, or a block inside one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    /// The values, operands first.
    pub nodes: Vec<Node>,
    /// In a whole model, each of their dimensions is a constant or one symbol.
    pub inputs: Vec<Port>,
    /// The inputs that need no value, by position.
    pub absences: std::collections::BTreeMap<usize, Absence>,
    /// The results, in order.
    pub outputs: Vec<Port>,
    /// Those in the inputs' shapes come first. A block uses the model's, and has none itself.
    pub symbols: Vec<Symbol>,
    /// Tested in order, so the first failure names the cause.
    pub checks: Vec<Check>,
}

impl Graph {
    /// Appends a node as it is. [`Builder`](crate::Builder) infers and checks types as well.
    pub fn push(&mut self, node: Node) -> ValueId {
        let id = ValueId(self.nodes.len().try_into().expect("fewer than 2^32 nodes"));
        debug_assert!(node.operands.iter().all(|&operand| operand < id));
        self.nodes.push(node);
        id
    }

    /// Every value, operands first.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = ValueId> + use<> {
        (0..self.nodes.len() as u32).map(ValueId)
    }

    /// The types of the inputs.
    pub fn input_types(&self) -> impl Iterator<Item = &Type> {
        self.inputs.iter().map(|port| &self[port.value].ty)
    }

    /// The types of the outputs.
    pub fn output_types(&self) -> impl Iterator<Item = &Type> {
        self.outputs.iter().map(|port| &self[port.value].ty)
    }

    /// How often each value is used by a port or by a node that is itself used. Binding symbols counts as a use.
    pub(crate) fn use_counts(&self) -> Vec<usize> {
        let mut uses: Vec<_> = self.nodes.iter().map(|node| usize::from(!node.op.binds().is_empty())).collect();
        self.inputs.iter().chain(&self.outputs).for_each(|port| uses[port.value.number()] += 1);
        for (number, node) in self.nodes.iter().enumerate().rev() {
            if uses[number] > 0 {
                node.operands.iter().for_each(|operand| uses[operand.number()] += 1);
            }
        }
        uses
    }

    /// A dimension in the model's own names.
    pub fn dim_text(&self, dim: Dim) -> String {
        dim.text(&|id| self.symbols.get(id as usize).map_or_else(|| format!("?{id}"), |symbol| symbol.name.clone()))
    }

    /// A type in the model's own names, such as `f32[batch, 3]`.
    pub fn type_text(&self, ty: &Type) -> String {
        let dims: Vec<String> = ty.shape.iter().map(|&dim| self.dim_text(dim)).collect();
        format!("{}[{}]", ty.dtype, dims.join(", "))
    }
}

impl std::ops::Index<ValueId> for Graph {
    type Output = Node;
    fn index(&self, value: ValueId) -> &Node {
        &self.nodes[value.number()]
    }
}
