//! Sparse initializers and constants.

use expect_test::expect;
use wootz_graph::Tensor;
use wootz_onnx::testing::{AttributeProto, AttributeType, Model, SparseTensorProto, i64s, tensor_proto};

use crate::control::outcome;
use crate::{floats, list};

fn sparse(shape: &[i64], indices: Tensor) -> SparseTensorProto {
    let values = Some(tensor_proto("w", &floats(&[7.0, 8.0])));
    SparseTensorProto { values, indices: Some(tensor_proto("", &indices)), dims: shape.into() }
}

fn as_initializer(tensor: SparseTensorProto) -> String {
    let mut model = Model::new(17).output("w");
    model.graph.sparse_initializer.push(tensor);
    outcome(&model, &[])
}

#[test]
fn indices_are_offsets_or_coordinates() {
    for tensor in [sparse(&[2, 3], list(&[1, 5])), sparse(&[2, 3], i64s(&[2, 2], &[0, 1, 1, 2]))] {
        assert_eq!(as_initializer(tensor.clone()), "f32[2, 3] 0 7 0 0 0 8");
        let (name, r#type) = ("sparse_value".into(), AttributeType::SparseTensor.into());
        let value = AttributeProto { name, r#type, sparse_tensor: Some(tensor.into()), ..AttributeProto::default() };
        let model = Model::new(17).node("Constant", "", "y", [value]).output("y");
        assert_eq!(outcome(&model, &[]), "f32[2, 3] 0 7 0 0 0 8");
    }
}

#[test]
fn wrong_sparse_tensors_are_named() {
    let tensors = [
        sparse(&[2, 3], list(&[1, 6])),
        sparse(&[2, 3], list(&[-1, 0])),
        sparse(&[2, 3], i64s(&[2, 2], &[0, 3, 1, 0])),
        sparse(&[2, 3], list(&[1])),
        sparse(&[2, 3], floats(&[0.0, 1.0])),
        sparse(&[2, -3], list(&[0, 1])),
        sparse(&[1 << 40, 1 << 40], list(&[0, 1])),
        SparseTensorProto { indices: None, ..sparse(&[2], list(&[])) },
    ];
    expect![[r#"
        initializer "w": sparse value 1 lies outside [2, 3]
        initializer "w": sparse value 0 lies outside [2, 3]
        initializer "w": sparse value 0 lies outside [2, 3]
        initializer "w": i64[1] cannot be the indices of 2 values in shape [2, 3]
        initializer "w": f32[2] cannot be the indices of 2 values in shape [2, 3]
        initializer "w": the shape [2, -3] has a negative size
        initializer "w": a sparse tensor of shape [1099511627776, 1099511627776] with 2 values is too large: past 1000 elements for each value, a model's sparse tensors may fill 256 MiB at most
        initializer "w": the sparse tensor has no indices"#]].assert_eq(&tensors.map(as_initializer).join("\n"));
}
