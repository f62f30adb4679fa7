//! A model whose sizes and running time depend on data. The tests of the commands and of the server use it too.

use wootz_graph::DType;
use wootz_onnx::testing::{Model, f32s, graph, i64s};

/// Gives the `places` of the elements of `x` that are not zero, those elements as `kept`, and `raised = x + trips`,
/// which it adds up one trip at a time.
pub fn sifting() -> Model {
    let body = Model::new(17).takes("trip, going, sum").node("Add", "sum, one", "next", []).output("going, next");
    Model::new(17)
        .input("x", DType::F32, "n")
        .input("trips", DType::I64, "")
        .weight("one", &f32s(&[], &[1.0]))
        .weight("first", &i64s(&[1], &[0]))
        .node("NonZero", "x", "places", [])
        .node("Squeeze", "places, first", "row", [])
        .node("Gather", "x, row", "kept", [])
        .node("Loop", "trips, , x", "raised", [graph("body", body)])
        .output("places, kept, raised")
}
