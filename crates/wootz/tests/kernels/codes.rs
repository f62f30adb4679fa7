//! Quantised models: what runs around their byte products.

use wootz_graph::{DType, Graph, Op, Scalar, Tensor, interpret, optimize};
use wootz_kernel::{Options, Target, lower};
use wootz_onnx::testing::{AttributeProto, Model, f32s, int, ints, tensor};

use crate::harness::{Random, Tolerance, check_on, targets};

fn bytes(random: &mut Random, dtype: DType, shape: &[usize]) -> Tensor {
    let data: Vec<u8> = (0..shape.iter().product()).map(|_| random.next() as u8).collect();
    Tensor::new(dtype, shape.into(), data).unwrap()
}

/// A model in QDQ form. Its scales are powers of two, so that floats and integers give the same results.
struct Network {
    model: Model,
    random: Random,
    activations: DType,
    weights: DType,
    /// Whether each dequantised tensor is negated twice, which makes its readers compute in floats.
    in_floats: bool,
}

impl Network {
    fn node(&mut self, op_type: &str, inputs: &str, attributes: impl IntoIterator<Item = AttributeProto>) -> String {
        let name = format!("t{}", self.model.graph.node.len());
        self.model = self.model.clone().node(op_type, inputs, &name, attributes);
        name
    }

    fn constant(&mut self, value: &Tensor) -> String {
        let name = format!("c{}", self.model.graph.initializer.len());
        self.model = self.model.clone().weight(&name, value);
        name
    }

    fn decode(&mut self, inputs: &str, axis: i64) -> String {
        let numbers = self.node("DequantizeLinear", inputs, [int("axis", axis)]);
        (0..if self.in_floats { 2 } else { 0 }).fold(numbers, |x, _| self.node("Neg", &x, []))
    }

    /// Rounds `x` to multiples of `scale`, of which `zero` lie below zero.
    fn round(&mut self, x: &str, scale: f32, zero: u8) -> String {
        let zero = tensor(self.activations, &[], [f64::from(zero) + Scalar::lowest(self.activations).to_f64()]);
        let parameters = format!("{}, {}", self.constant(&f32s(&[], &[scale])), self.constant(&zero));
        let codes = self.node("QuantizeLinear", &format!("{x}, {parameters}"), []);
        self.decode(&format!("{codes}, {parameters}"), 0)
    }

    /// Weights with a scale for each position along `axis`. Those in u8 have zero points too.
    fn weight(&mut self, shape: &[usize], axis: usize) -> String {
        let (count, spread) = (shape[axis], if self.weights == DType::U8 { 100..150 } else { 0..1 });
        let scales = tensor(DType::F32, &[count], (0..count).map(|at| 1.0 / f64::from(256 << (at % 3))));
        let zeros = tensor(self.weights, &[count], spread.cycle().step_by(7).take(count));
        let inputs = [bytes(&mut self.random, self.weights, shape), scales, zeros].map(|value| self.constant(&value));
        self.decode(&inputs.join(", "), axis as i64)
    }

    fn conv(&mut self, x: &str, [filters, channels, size]: [usize; 3], groups: i64, stride: i64) -> String {
        let w = self.weight(&[filters, channels, size, size], 0);
        let bias = self.constant(&tensor(DType::F32, &[filters], (0..filters).map(|at| at as f64 / 16.0 - 1.0)));
        let attributes = [int("group", groups), ints("pads", &[size as i64 / 2; 4]), ints("strides", &[stride; 2])];
        self.node("Conv", &format!("{x}, {w}, {bias}"), attributes)
    }
}

fn network(
    shape: &str,
    [activations, weights]: [DType; 2],
    in_floats: bool,
    build: fn(&mut Network) -> String,
) -> Graph {
    let model = Model::new(19).input("x", DType::F32, shape);
    let mut net = Network { model, random: Random(1), activations, weights, in_floats };
    let y = build(&mut net);
    net.model.output(&y).import().unwrap()
}

fn image_layers(net: &mut Network) -> String {
    let x = net.round("x", 1.0 / 128.0, 115);
    let y = net.conv(&x, [20, 3, 5], 1, 2);
    let y = net.node("Relu", &y, []);
    let y = net.round(&y, 1.0 / 64.0, 0);
    let y = net.node("MaxPool", &y, [ints("kernel_shape", &[3, 3]), ints("pads", &[1; 4])]);
    let block = net.round(&y, 1.0 / 64.0, 0);
    let y = net.conv(&block, [20, 1, 3], 20, 1);
    let y = net.round(&y, 1.0 / 32.0, 131);
    let y = net.conv(&y, [20, 1, 3], 20, 1);
    let y = net.round(&y, 1.0 / 32.0, 120);
    let y = net.node("AveragePool", &y, [ints("kernel_shape", &[3, 3]), ints("pads", &[1; 4])]);
    let y = net.round(&y, 1.0 / 64.0, 120);
    let [main, shortcut] = [(y, [32, 10, 3], 2), (block, [32, 20, 1], 1)].map(|(x, sizes, groups)| {
        let y = net.conv(&x, sizes, groups, 1);
        net.round(&y, 1.0 / 16.0, 141)
    });
    let y = net.node("Add", &format!("{main}, {shortcut}"), []);
    let sum = net.round(&y, 1.0 / 8.0, 90);
    let y = net.conv(&sum, [16, 32, 1], 1, 1);
    let y = net.round(&y, 1.0 / 4.0, 127);
    let y = net.node("Concat", &format!("{y}, {sum}"), [int("axis", 1)]);
    net.round(&y, 1.0 / 4.0, 127)
}

fn matrix_layers(net: &mut Network) -> String {
    let (x, w) = (net.round("x", 1.0 / 128.0, 127), net.weight(&[70, 100], 0));
    let w = net.node("Transpose", &w, []);
    let y = net.node("MatMul", &format!("{x}, {w}"), []);
    let (y, w) = (net.round(&y, 1.0 / 16.0, 99), net.weight(&[24, 70], 0));
    let y = net.node("Gemm", &format!("{y}, {w}"), [int("transB", 1)]);
    // These scales change along the sum, so the product stays in floats.
    let (y, w) = (net.round(&y, 1.0 / 4.0, 128), net.weight(&[24, 9], 0));
    net.node("MatMul", &format!("{y}, {w}"), [])
}

const TYPES: [[DType; 2]; 2] = [[DType::U8, DType::I8], [DType::I8, DType::U8]];

/// Holds the model's kernels against the same model in floats, and returns the graph.
fn check_network(shape: &str, types: [DType; 2], build: fn(&mut Network) -> String, sizes: &[&[i64]]) -> Graph {
    let [graph, plain] = [false, true].map(|in_floats| network(shape, types, in_floats, build));
    let runs: Vec<_> = sizes.iter().map(|symbols| Random(2).inputs(&graph, symbols)).collect();
    assert!(float_products(&plain) > float_products(&graph));
    for inputs in &runs {
        assert!(interpret(&graph, inputs).unwrap() == interpret(&plain, inputs).unwrap(), "{graph}");
    }
    check_on(&targets(), &graph, &Options::default(), &runs, Tolerance::Each(0.0));
    optimize(graph).unwrap()
}

fn float_products(graph: &Graph) -> usize {
    graph.nodes.iter().filter(|node| matches!(node.op, Op::Contraction { .. }) && node.ty.dtype == DType::F32).count()
}

#[test]
fn quantised_images_stay_bytes_from_layer_to_layer() {
    for types in TYPES {
        let graph = check_network("n, 3, 13, w", types, image_layers, &[&[2, 37], &[1, 1]]);
        assert_eq!(float_products(&graph), 0);
    }
    let graph = optimize(network("1, 3, 13, 37", [DType::I8; 2], false, image_layers)).unwrap();
    let program = lower(&graph, &Target::native(), &Options::default()).unwrap();
    let launches: String = program.schedule.iter().map(|launch| format!("{launch}\n")).collect();
    assert_eq!(["f32[", "i32[", "i8["].map(|ty| launches.matches(ty).count()), [1, 0, 0], "{launches}");
}

#[test]
fn quantised_matrices_multiply_as_bytes_where_their_scales_can_wait() {
    for types in TYPES {
        assert_eq!(float_products(&check_network("n, 100", types, matrix_layers, &[&[1], &[19]])), 1);
    }
}

#[test]
fn a_sum_that_could_overflow_stays_in_floats() {
    let build = |net: &mut Network| {
        let (x, w) = (net.round("x", 1.0, 0), net.weight(&[34_000, 4], 1));
        net.node("MatMul", &format!("{x}, {w}"), [])
    };
    assert_eq!(float_products(&network("1, 34000", TYPES[0], false, build)), 1);
}

#[test]
fn quantising_rounds_ties_and_saturates_every_float() {
    let extremes = [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 3e9, -3e9, 2e7, -2e7, -0.0, 1.499_999_9];
    let values: Vec<f32> = (-1600..1600).map(|k| k as f32 / 2.0).chain(extremes).collect();
    for (dtype, zero) in [(DType::U8, 0), (DType::U8, 131), (DType::I8, 0), (DType::I8, -127)] {
        let zero = tensor(dtype, &[], [zero]);
        let model = Model::new(19).input("x", DType::F32, "n").input("given", dtype, "").weight("known", &zero);
        let model = ["given", "known"].iter().fold(model.weight("s", &f32s(&[], &[3.0])), |model, zero| {
            let model = model
                .node("QuantizeLinear", &format!("x, s, {zero}"), &format!("{zero}.q"), [])
                .output(&format!("{zero}.q"));
            let model = model.node("Neg", "x", &format!("{zero}.n"), []);
            let model = model.node("QuantizeLinear", &format!("{zero}.n, s, {zero}"), &format!("{zero}.c"), []);
            model
                .node("DequantizeLinear", &format!("{zero}.c, s, {zero}"), &format!("{zero}.y"), [])
                .output(&format!("{zero}.y"))
        });
        let run = vec![f32s(&[values.len()], &values), zero];
        check_on(&targets(), &model.import().unwrap(), &Options::default(), &[run], Tolerance::Each(0.0));
    }
}

#[test]
fn a_bias_that_is_not_finite_reaches_the_codes() {
    let build = |net: &mut Network| {
        let (x, w) = (net.round("x", 1.0 / 128.0, 127), net.weight(&[8, 16], 1));
        let bias = net.constant(&f32s(&[16], &[0.5, f32::NAN, f32::INFINITY, f32::NEG_INFINITY].repeat(4)));
        let y = net.node("Gemm", &format!("{x}, {w}, {bias}"), []);
        net.round(&y, 1.0 / 16.0, 99)
    };
    for types in TYPES {
        check_network("n, 8", types, build, &[&[3]]);
    }
}

#[test]
fn dynamic_quantisation_feeds_products_and_padded_convolutions() {
    let random = &mut Random(3);
    let model = Model::new(19).input("x", DType::F32, "n, 5, 6, w").node("DynamicQuantizeLinear", "x", "q, s, z", []);
    let model =
        model.weight("f", &bytes(random, DType::U8, &[18, 5, 3, 3])).weight("fz", &bytes(random, DType::U8, &[]));
    let model = model.node("ConvInteger", "q, f, z, fz", "image", [ints("pads", &[1, 2, 0, 1])]);
    let model = model.weight("m", &bytes(random, DType::I8, &[6, 21])).node(
        "Transpose",
        "q",
        "t",
        [ints("perm", &[0, 1, 3, 2])],
    );
    let graph = model.node("MatMulInteger", "t, m, z", "rows", []).output("q, s, z, image, rows").import().unwrap();
    let mut runs = Vec::from([[2, 35], [1, 3], [0, 3]].map(|sizes| random.inputs(&graph, &sizes)));
    for each in [|k| -1.0 - k, |k| 1.0 + k, |_| -0.0, |k| if k == 7.0 { f64::NAN } else { k }] as [fn(f64) -> f64; 4] {
        runs.push(vec![tensor(DType::F32, &[1, 5, 6, 2], (0..60).map(f64::from).map(each))]);
    }
    check_on(&targets(), &graph, &Options::default(), &runs, Tolerance::Each(0.0));
}
