//! `wootz check`.

use wootz_graph::DType;
use wootz_onnx::testing::{Model, f32s, i64s, save_tensor, tensor};

use super::Desk;

#[test]
fn check_takes_inputs_or_makes_them_up() {
    let desk = Desk::compiled();
    let agrees = "agrees        with the interpreter, to a tolerance of 0.001\n";
    assert_eq!(
        desk.done("check model.onnx ids.pb gain.pb"),
        format!("output        y: f32[1, 2], relative error 0\n{agrees}")
    );
    let report = desk.done("check model.onnx --dim length=5");
    assert!(report.contains("ids: i64[1, 5], made up") && report.ends_with(agrees), "{report}");
    save_tensor(&desk.path("far.pb"), "", &i64s(&[1, 2], &[0, 1_000_000]));
    desk.refuses("check model.onnx far.pb gain.pb", &["1000000"]);
    desk.refuses("check model.so", &["needs the ONNX model"]);
}

#[test]
fn check_names_the_node_that_flushes_a_subnormal_number() {
    let desk = Desk::new();
    let model = Model::new(17).input("x", DType::F32, "n").node("Abs", "x", "size", []);
    let model = model.node("Mul", "size, size", "square", []).node("Sqrt", "square", "y", []);
    model.output("y").save(&desk.path("tiny.onnx"));
    save_tensor(&desk.path("x.pb"), "", &f32s(&[2], &[0.0, -1e-20]));
    let words = [
        "output \"y\": f32[2] differs in 1 of 2 elements; at [1] it is 0.0",
        "the first node that differs is \"square\" (Mul)",
        "the interpreter gives 1e-40",
    ];
    desk.refuses("check tiny.onnx x.pb", &words);
    assert!(desk.done("check tiny.onnx x.pb --strict-math").contains("agrees"));
    assert!(desk.done("check tiny.onnx x.pb --tolerance 1").contains("agrees"));
}

#[test]
fn check_reports_what_lower_precision_costs() {
    let desk = Desk::new();
    let waves = |shape: &[usize]| {
        tensor(DType::F32, shape, (0..shape.iter().product()).map(|at: usize| ((at * at) as f64).sin()))
    };
    let model = Model::new(17).input("x", DType::F32, "rows, 128").weight("w", &waves(&[128, 64]));
    let model = model.node("MatMul", "x, w", "y", []).node("Relu", "x", "z", []);
    model.output("y, z").save(&desk.path("dense.onnx"));
    save_tensor(&desk.path("x.pb"), "", &waves(&[5, 128]));
    assert!(!desk.done("check dense.onnx x.pb").contains("cost"));
    for (options, percent) in
        [("--weights f16", 0.005..0.05), ("--weights int4", 1.0..10.0), ("--compute int8", 0.1..1.0)]
    {
        let report = desk.done(&format!("check dense.onnx x.pb {options}"));
        let (_, cost) = report.split_once("cost          y: RMS error ").expect(&report);
        assert!(percent.contains(&cost.split_once('%').unwrap().0.parse::<f64>().unwrap()), "{options}: {report}");
        assert!(report.contains("agrees") && cost.ends_with(" of 5 rows\ncost          z: unchanged\n"), "{report}");
    }
    assert!(desk.done("inspect dense.onnx --weight-type int4").contains("compiles      yes"));
}
