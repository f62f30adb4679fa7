//! Tensors, as objects: placeholders, constants, and those that are computed from others.

use wootz_ffi::{Arg, Array, DType, Error, FromArg, Mismatch, Object, Ref, Result, TensorView, ToArg, object};

use super::expr::ExprNode;
use super::flatten::Flat;
use super::{Expr, IterVar};

/// As for a tensor of an ONNX model.
const MAX_RANK: usize = 32;

object! {
    /// A placeholder has neither an element nor data.
    pub(super) struct TensorNode as "wootz.te.Tensor", check check_rank {
        pub name: String,
        pub dtype: DType,
        pub shape: Array<Ref<ExprNode>>,
        /// The variables of `element`, one for each dimension.
        pub axes: Array<IterVar>,
        pub element: Option<Ref<ExprNode>>,
        pub data: Option<wootz_ffi::Tensor>,
    }
}

fn check_rank(node: &TensorNode) -> Result<()> {
    match node.shape.len() {
        ..=MAX_RANK => Ok(()),
        rank => Err(Error::value_error(format_args!("the rank is {rank}, but the limit is {MAX_RANK}"))),
    }
}

/// A tensor whose elements are not known yet. Cloning shares it.
#[derive(Clone, Debug)]
pub struct Tensor(pub(super) Ref<TensorNode>);

/// An input. `name` appears in errors and in the library's signature.
pub fn placeholder<S: Into<Expr>>(name: &str, dtype: DType, shape: impl IntoIterator<Item = S>) -> Result<Tensor> {
    let shape: Vec<Expr> = shape.into_iter().map(Into::into).collect();
    Flat::of_sizes(&shape).map_err(|error| error.context(describe(name)))?;
    Tensor::new(leaf(name, dtype, shape))
}

/// A copy of `data`, which becomes a weight of the library.
pub fn constant(name: &str, data: TensorView<'_>) -> Result<Tensor> {
    let bytes = data.to_bytes().map_err(|error| error.context(describe(name)))?;
    let dtype = data.dtype().to_dtype().expect("`to_bytes` accepted the type");
    Tensor::from_bytes(name, dtype, data.shape(), bytes)
}

/// The tensor of `shape` that has `element(position)` at each position.
pub fn compute<S: Into<Expr>, const N: usize>(
    name: &str,
    shape: [S; N],
    element: impl FnOnce([&IterVar; N]) -> Expr,
) -> Result<Tensor> {
    compute_any_rank(name, &shape.map(Into::into), |at| Ok(element(std::array::from_fn(|axis| &at[axis]))))
}

/// As [`compute`], for a rank that is not known in advance.
pub fn compute_any_rank(
    name: &str,
    shape: &[Expr],
    element: impl FnOnce(&[IterVar]) -> Result<Expr>,
) -> Result<Tensor> {
    let axis = |(number, size): (usize, &Expr)| IterVar::new(&format!("axis {number} of {name}"), size.clone());
    let axes: Vec<IterVar> = shape.iter().enumerate().map(axis).collect();
    let element = element(&axes)?;
    let (flat, root) = Flat::of_element(&axes, &element).map_err(|error| error.context(describe(name)))?;
    let leaf = leaf(name, flat.body[root].dtype, shape.into());
    Tensor::new(TensorNode { axes: axes.into(), element: Some(element.0), ..leaf })
}

fn leaf(name: &str, dtype: DType, shape: Vec<Expr>) -> TensorNode {
    let shape = shape.into_iter().map(|size| size.0).collect();
    TensorNode { name: name.into(), dtype, shape, axes: Array::default(), element: None, data: None }
}

pub(super) fn describe(name: &str) -> String {
    format!("tensor {name:?}")
}

impl Tensor {
    fn new(node: TensorNode) -> Result<Tensor> {
        check_rank(&node).map_err(|error| error.context(describe(&node.name)))?;
        Ok(Tensor(Ref::new(node)))
    }

    pub(crate) fn from_bytes(name: &str, dtype: DType, shape: &[i64], bytes: Vec<u8>) -> Result<Tensor> {
        let data = Some(wootz_ffi::Tensor::from_bytes(bytes, dtype, shape)?);
        Tensor::new(TensorNode { data, ..leaf(name, dtype, shape.iter().map(|&size| size.into()).collect()) })
    }

    /// The element at `index`, which has an integer for each axis. Negative indices do not count from the end.
    pub fn at<I: Into<Expr>>(&self, index: impl IntoIterator<Item = I>) -> Expr {
        Expr::new("read", index.into_iter().map(Into::into), self.0.clone().into())
    }

    /// The name that errors use.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> Vec<Expr> {
        self.0.shape.iter().map(Expr).collect()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.0.shape.len()
    }

    pub(crate) fn is_placeholder(&self) -> bool {
        self.0.element.is_none() && self.0.data.is_none()
    }

    pub(super) fn identity(&self) -> &Object {
        self.0.as_object()
    }
}

impl FromArg for Tensor {
    fn expected() -> String {
        Ref::<TensorNode>::expected()
    }

    fn from_arg(arg: Arg<'_>) -> Result<Tensor, Mismatch> {
        Ref::from_arg(arg).map(Tensor)
    }
}

impl ToArg for Tensor {
    fn to_arg(&self) -> Arg<'_> {
        self.0.to_arg()
    }
}
