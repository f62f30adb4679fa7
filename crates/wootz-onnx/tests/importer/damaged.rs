//! Damaged files and senseless nodes give a refusal or a valid graph, and never a panic.

use std::fs;
use std::panic::catch_unwind;

use tempfile::tempdir;
use wootz_graph::DType::{Bool, F16, F32, I64, U8};
use wootz_graph::{DType, Graph, Result, Tensor};
use wootz_onnx::testing::{AttributeProto, Model, float, i64s, int, ints, string, tensor};
use wootz_onnx::{ImportOptions, import, read_tensor, survey};

use crate::{counting, list};

fn model_bytes() -> Vec<u8> {
    let model = Model::new(17).input("x", F32, "n, 1, 4").weight("w", &counting(&[2, 1, 2]));
    let model = model.weight("s", &list(&[0, -1])).node("Conv", "x, w", "c", [ints("pads", &[1, 1])]);
    let model = model.node("MaxPool", "c", "p", [ints("kernel_shape", &[2])]).node("Reshape", "p, s", "r", []);
    model.node("Softmax", "r", "y", [int("axis", 1)]).output("y").to_bytes()
}

/// Whether a file with `content` imports. Every reader is tried on it.
fn imports(content: &[u8]) -> bool {
    let folder = tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(&path, content).unwrap();
    let _ = (survey(&path), read_tensor(&path));
    is_valid(import(&path, &ImportOptions::default()))
}

fn is_valid(graph: Result<Graph>) -> bool {
    graph.map(|graph| graph.verify().unwrap()).is_ok()
}

#[test]
fn every_truncation_is_refused() {
    let bytes = model_bytes();
    assert!(imports(&bytes));
    for length in 0..bytes.len() {
        assert!(!imports(&bytes[..length]), "{length} of {} bytes", bytes.len());
    }
}

#[test]
fn no_changed_byte_panics() {
    let (bytes, mut outcomes) = (model_bytes(), [0; 2]);
    for position in 0..bytes.len() {
        for flip in [0x01, 0x40, 0x80] {
            let mut changed = bytes.clone();
            changed[position] ^= flip;
            outcomes[usize::from(imports(&changed))] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 100), "both outcomes must be reached: {outcomes:?}");
}

/// A xorshift generator.
struct Random(u64);

impl Random {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        choices[(self.0 >> 32) as usize % choices.len()]
    }

    fn number(&mut self) -> i64 {
        let extreme = self.pick(&[i64::MIN, -i64::MAX, -9, 9, i32::MAX.into(), 1 << 56, 1 << 62, i64::MAX]);
        self.pick(&[-1, 0, 0, 1, 1, 1, 2, extreme])
    }

    fn numbers(&mut self) -> Vec<i64> {
        (0..self.pick(&[0, 1, 1, 1, 2, 2, 4])).map(|_| self.number()).collect()
    }

    fn weight(&mut self, dtype: DType) -> Tensor {
        match self.pick(&[0, 1, 2, 2, 2]) {
            0 => tensor(dtype, &[], [self.pick(&[0.0, 0.5, 2.0, -1e30, f64::NAN])]),
            1 => i64s(&[], &[self.number()]),
            _ => list(&self.numbers()),
        }
    }

    fn attribute(&mut self, name: &str, rank: usize) -> AttributeProto {
        // Lists of the right length reach the arithmetic on windows.
        let spatial = rank.saturating_sub(2) * if name == "pads" { 2 } else { 1 };
        let huge = i32::MAX.into();
        match name {
            "pads" | "strides" | "dilations" | "kernel_shape" if self.pick(&[true, true, true, false]) => {
                ints(name, &(0..spatial).map(|_| self.pick(&[1, 1, 2, 3, huge])).collect::<Vec<_>>())
            }
            "auto_pad" => string(name, self.pick(&["VALID", "SAME_UPPER", "SAME_LOWER"])),
            "mode" => string(name, self.pick(&["constant", "edge", "reflect", "wrap"])),
            "alpha" => float(name, self.pick(&[0.5, -1.0, f32::NAN])),
            "axes" | "starts" | "ends" | "perm" | "split" | "pads" | "strides" | "dilations" | "kernel_shape" => {
                ints(name, &self.numbers())
            }
            _ => int(name, self.number()),
        }
    }
}

/// The operators that compute with sizes: name, number of inputs, and attributes.
const OPERATORS: &[(&str, usize, &str)] = &[
    ("AveragePool", 1, "kernel_shape strides pads dilations ceil_mode count_include_pad"),
    ("BatchNormalization", 5, "spatial"),
    ("Concat", 2, "axis"),
    ("ConstantOfShape", 1, ""),
    ("Conv", 2, "group strides pads dilations auto_pad"),
    ("Expand", 2, ""),
    ("Flatten", 1, "axis"),
    ("Gather", 2, "axis"),
    ("GatherElements", 2, "axis"),
    ("GatherND", 2, "batch_dims"),
    ("Gemm", 3, "transA transB alpha"),
    ("GlobalAveragePool", 1, ""),
    ("LayerNormalization", 2, "axis stash_type"),
    ("MatMul", 2, ""),
    ("MaxPool", 1, "kernel_shape strides auto_pad ceil_mode storage_order"),
    ("Pad", 2, "mode"),
    ("Range", 3, ""),
    ("ReduceMean", 1, "axes keepdims"),
    ("Reshape", 2, "allowzero"),
    ("Shape", 1, "start end"),
    ("Slice", 3, ""),
    ("Slice", 5, ""),
    ("Softmax", 1, "axis"),
    ("Split", 1, "axis split num_outputs"),
    ("Squeeze", 2, ""),
    ("Tile", 2, ""),
    ("Transpose", 1, "perm"),
    ("Trilu", 2, "upper"),
    ("Unsqueeze", 2, ""),
];

fn senseless_model(random: &mut Random, (op_type, inputs, attributes): (&str, usize, &str)) -> Model {
    let (mut model, dtype) =
        (Model::new(random.pick(&[7, 12, 17, 17, 29, 29])), random.pick(&[F32, F32, F16, I64, U8, Bool]));
    let names: Vec<String> = (0..inputs).map(|k| format!("x{k}")).collect();
    let (rank, mostly_weights) = (random.pick(&[0, 1, 1, 2, 3, 3, 4]), random.pick(&[false, true]));
    for (k, name) in names.iter().enumerate() {
        let sizes: Vec<&str> = (0..rank).map(|_| random.pick(&["0", "1", "2", "n", "m", "1099511627776"])).collect();
        model = match mostly_weights && (k > 0 || random.pick(&[false, false, true])) {
            true => model.weight(name, &random.weight(dtype)),
            false => model.input(name, dtype, &sizes.join(",")),
        };
    }
    let chosen: Vec<&str> =
        attributes.split_whitespace().filter(|&name| name == "kernel_shape" || random.pick(&[false, true])).collect();
    let outputs = random.pick(&["y", "y", "y, z"]);
    model.node(op_type, &names.join(","), outputs, chosen.iter().map(|name| random.attribute(name, rank))).output("y")
}

#[test]
fn no_senseless_node_panics() {
    let mut random = Random(0x9e37_79b9_7f4a_7c15);
    for &operator in OPERATORS {
        let mut accepted = 0;
        for _ in 0..400 {
            let model = senseless_model(&mut random, operator);
            let verdict = catch_unwind(|| is_valid(model.import()));
            accepted += usize::from(verdict.unwrap_or_else(|_| panic!("{:?}", model.graph)));
        }
        assert!(accepted > 0, "no node got past the first checks of {operator:?}");
    }
}
