//! The compiler as packed functions in the global registry. They are registered when the program starts.
//!
//! | Name | Signature |
//! | --- | --- |
//! | `wootz.import` | `(path: str, options) -> Graph` |
//! | `wootz.optimize` | `(Graph) -> Graph` |
//! | `wootz.emit` | `(Graph, stage: str, options) -> str`; the stage is `graph`, `kernels`, `llvm` or `asm` |
//! | `wootz.compile` | `(Graph, output: str, options) -> None` writes a library |
//! | `wootz.build` | `(Graph, options) -> Function` compiles and loads it |
//! | `wootz.te.var` | `(name: str) -> Expr`, a symbolic size |
//! | `wootz.te.const` | `(int or float or bool, dtype) -> Expr` |
//! | `wootz.te.placeholder` | `(shape: array<Expr>, dtype, name: str) -> Tensor` |
//! | `wootz.te.constant` | `(data: DLPack tensor, name: str) -> Tensor` copies the data |
//! | `wootz.te.reduce_axis` | `(extent: Expr, name: str) -> IterVar` |
//! | `wootz.te.compute` | `(shape: array<Expr>, element: Function, name: str) -> Tensor` |
//! | `wootz.te.read` | `(Tensor, indices: array<Expr>) -> Expr` |
//! | `wootz.te.apply` | `(operation: str, operands: array<Expr>) -> Expr` |
//! | `wootz.te.cast` | `(Expr, dtype) -> Expr` |
//! | `wootz.te.reduce` | `(operation: str, term: Expr, axes: array<IterVar>) -> Expr`; `sum`, `max` or `min` |
//! | `wootz.te.shape` | `(Tensor) -> array<int or Expr>` |
//! | `wootz.te.dtype` | `(Expr or Tensor) -> dtype` |
//! | `wootz.te.lower` | `(inputs: array<Tensor>, outputs: array<Tensor>) -> Graph` |
//! | `wootz.te.build` | `(inputs: array<Tensor>, outputs: array<Tensor>, options) -> Function` |
//!
//! - The objects' type keys are `wootz.Graph`, `wootz.te.Expr`, `wootz.te.IterVar` and `wootz.te.Tensor`.
//! - An `Expr` argument also takes a bool, an integer, a float, an `IterVar` or a `Tensor` of rank 0.
//! - A `dtype` argument takes a data type, or a name such as `f32` or `float32`.
//! - `element` is called once, with one `IterVar` for each axis, and returns an `Expr` or what converts to one.
//! - `options` is None, or a map with any of `target: str`, `strict_math: bool`, `dims: map<str, int>` and
//!   `shapes: map<str, array<int>>`.
//! - The operations of `wootz.te.apply` are `neg abs not sqrt exp log tanh erf sin cos floor ceil round`, with one
//!   operand; `add sub mul div floor_div mod pow min max and or xor eq ne lt le gt ge`, with two; and `select`.
//!
//! The importer looks for these, which users register. The domain of ONNX's own operators is `ai.onnx`.
//!
//! | Name | Signature |
//! | --- | --- |
//! | `wootz.onnx.compute.DOMAIN.TYPE` | `(inputs: array<Tensor or None>, attributes: map<str, any>) -> outputs` |
//! | `wootz.onnx.shape.DOMAIN.TYPE` | The same, returning any further operands and then a new placeholder for each output |
//! | `wootz.onnx.run.DOMAIN.TYPE` | `(inputs..., further operands..., outputs...)`, as DLPack tensors, at run time |
//!
//! The first two return a `Tensor` or an array of them. An attribute is an int, a float, a str, an array of one of
//! those, or a constant `Tensor`.
