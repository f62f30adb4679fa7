//! The `wootz` program, as a user meets it.

#[path = "commands/hub.rs"]
mod hub;
#[path = "commands/images.rs"]
mod images;
#[path = "driver/sifting.rs"]
mod sifting;

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::{Value, json};
use tempfile::TempDir;
use wootz_graph::DType;
use wootz_onnx::testing::{DataLocation, Model, StringStringEntryProto, f32s, i64s, save_tensor, tensor};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// A folder to work in. It starts with `model.onnx`, which computes `y = table[ids] * gain`, and inputs for that.
struct Desk(TempDir);

fn lookup() -> Model {
    Model::new(17)
        .input("ids", DType::I64, "batch, length")
        .input("gain", DType::F32, "length")
        .weight("table", &f32s(&[3], &[1.0, 2.0, 3.0]))
        .node("Gather", "table, ids", "picked", [])
        .node("Mul", "picked, gain", "y", [])
        .output("y")
}

impl Desk {
    fn new() -> Desk {
        let desk = Desk(tempfile::tempdir().unwrap());
        lookup().save(&desk.path("model.onnx"));
        save_tensor(&desk.path("ids.pb"), "", &i64s(&[1, 2], &[2, 0]));
        save_tensor(&desk.path("gain.pb"), "", &f32s(&[2], &[0.5, 4.0]));
        desk
    }

    fn compiled() -> Desk {
        let desk = Desk::new();
        assert_eq!(desk.done("compile model.onnx -o model.so"), "");
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_wootz"));
        command.args(line.split_whitespace()).current_dir(&self.0).env_remove("WOOTZ_NUM_THREADS");
        command
    }

    /// Returns standard output and standard error.
    fn ends(&self, status: i32, line: &str) -> [String; 2] {
        let output = self.command(line).output().unwrap();
        let texts = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "wootz {line}: {texts:?}");
        texts
    }

    fn done(&self, line: &str) -> String {
        let [stdout, stderr] = self.ends(0, line);
        assert_eq!(stderr, "", "wootz {line}");
        stdout
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.done(line)).unwrap()
    }

    fn refuses(&self, line: &str, words: &[&str]) {
        let [stdout, stderr] = self.ends(1, line);
        assert_eq!(stdout, "", "wootz {line}");
        assert!(words.iter().all(|word| stderr.contains(word)), "wootz {line}: {words:?} not all in {stderr}");
    }
}

const RESULT: &str = "y: f32[1, 2]
  values   1.5 4
  range    min 1.5, max 4, mean 2.75
  largest  [1] 4  [0] 1.5
";

#[test]
fn code_for_another_architecture_is_compiled_but_not_run() {
    let (desk, other) = (Desk::new(), if cfg!(target_arch = "x86_64") { "aarch64" } else { "x86-64" });
    desk.done(&format!("compile model.onnx -o model.so --target {other}"));
    assert!(desk.done("inspect model.so").contains(&format!("for {other},")));
    desk.refuses("run model.so", &["model.so", &format!("compiled for {other}"), "machine cannot run"]);
    for command in ["run", "profile"] {
        desk.refuses(&format!("{command} model.onnx --target {other}"), &[other, "but not run the result"]);
    }
}

#[test]
fn every_listed_target_can_be_named() {
    let desk = Desk::new();
    let listed = desk.done("targets");
    assert!(["native", "x86-64 ", "x86-64-v3 ", "znver3"].iter().all(|name| listed.contains(name)), "{listed}");
    for label in listed.lines().filter_map(|line| line.split(' ').next()).filter(|label| !label.is_empty()) {
        desk.done(&format!("compile model.onnx --emit kernels --target {label}"));
    }
}

#[test]
fn the_readme_shows_what_its_first_command_prints() {
    let line = "run examples/digits/model.onnx examples/digits/seven.npy";
    let output = Desk::new().command(line).current_dir(ROOT).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(printed.contains("largest  [7] 0.9"), "{printed}");
    // The last digits may depend on the CPU.
    let readme = fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    assert!(readme.contains(&format!("-- {line}\n{}\n", printed.lines().next().unwrap())));
}

#[test]
fn bash_completes_commands_options_and_their_values() {
    let desk = Desk::new();
    fs::write(desk.path("script"), desk.done("completions bash")).unwrap();
    for (words, expected) in [("ins", "inspect"), ("run --lab", "--labels"), ("compile --emit ker", "kernels")] {
        let complete = format!(
            "source ./script; COMP_WORDS=(wootz {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _wootz wootz ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo -n ${{COMPREPLY[@]}}"
        );
        let output = Command::new("bash").args(["-c", &complete]).current_dir(&desk.0).output().unwrap();
        assert_eq!(output.stdout, expected.as_bytes(), "{output:?}");
    }
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(desk.done(&format!("completions {shell}")).contains("strict-math"));
    }
}

#[test]
fn inputs_go_by_position_or_by_name() {
    let desk = Desk::compiled();
    save_tensor(&desk.path("a=b.PB"), "gain", &f32s(&[2], &[0.5, 4.0]));
    for inputs in
        ["ids.pb gain.pb", "gain=gain.pb ids=ids.pb", "gain.pb ids=ids.pb", "a=b.PB ids.pb", "ids.pb gain=a=b.PB"]
    {
        assert_eq!(desk.done(&format!("run model.so {inputs}")), RESULT);
    }
    assert_eq!(desk.done("run model.onnx ids.pb --const gain=gain.pb --threads 3"), RESULT);
}

#[test]
fn content_tells_a_model_from_a_library() {
    let desk = Desk::new();
    fs::rename(desk.path("model.onnx"), desk.path("model.so")).unwrap();
    desk.done("compile model.so -o library.onnx");
    for (subject, kind) in [("model.so", "model"), ("library.onnx", "library")] {
        assert_eq!(desk.json(&format!("inspect {subject} --json"))["kind"], kind);
        assert_eq!(desk.done(&format!("run {subject} ids.pb gain.pb")), RESULT);
    }
    desk.refuses("compile library.onnx -o again.so", &["not an ONNX model"]);
}

#[test]
fn saved_outputs_serve_as_inputs() {
    let desk = Desk::new();
    let copy = Model::new(17).input("y", DType::F32, "1, 2").output("y, y");
    copy.save(&desk.path("copy.onnx"));
    desk.done("run model.onnx ids.pb gain.pb -o first.npz");
    assert_eq!(desk.done("run copy.onnx first.npz -o second.npz"), RESULT.repeat(2));
    assert_eq!(fs::read(desk.path("first.npz")).unwrap(), fs::read(desk.path("second.npz")).unwrap());
}

#[test]
fn other_types_are_converted_with_a_note() {
    let desk = Desk::compiled();
    save_tensor(&desk.path("ids.pb"), "", &tensor(DType::I32, &[1, 2], [2, 0]));
    save_tensor(&desk.path("gain.pb"), "", &tensor(DType::F64, &[2], [0.5, 4.0]));
    for line in ["run model.so ids.pb gain.pb", "run model.onnx --const ids=ids.pb gain.pb"] {
        let notes = "note: input \"ids\": converted from i32 to i64\nnote: input \"gain\": converted from f64 to f32\n";
        assert_eq!(desk.ends(0, line), [RESULT, notes]);
    }
}

#[test]
fn bad_inputs_are_refused_by_name() {
    let desk = Desk::compiled();
    save_tensor(&desk.path("far.pb"), "", &i64s(&[1, 2], &[0, 1_000_000]));
    save_tensor(&desk.path("flat.pb"), "", &i64s(&[2], &[0, 0]));
    save_tensor(&desk.path("long.pb"), "", &f32s(&[3], &[0.0; 3]));
    save_tensor(&desk.path("half.pb"), "", &f32s(&[1, 2], &[0.0, 2.5]));
    for name in ["text.npy", "text.npz", "text.safetensors", "text.pb", "text.csv"] {
        fs::write(desk.path(name), "not a tensor").unwrap();
        desk.refuses(&format!("run model.so {name} gain.pb"), &[name]);
    }
    for (inputs, words) in [
        ("", &["\"ids\"", "\"gain\""][..]),
        ("ids.pb", &["\"gain\""]),
        ("ids.pb gain.pb long.pb", &["long.pb", "\"gain\""]),
        ("ids=ids.pb ids=ids.pb", &["\"ids\"", "twice"]),
        ("tokens=ids.pb gain.pb", &["\"tokens\"", "\"ids\""]),
        ("absent.npy gain.pb", &["absent.npy"]),
        ("half.pb gain.pb", &["\"ids\"", "2.5"]),
        ("flat.pb gain.pb", &["ids"]),
        ("ids.pb long.pb", &["gain", "3"]),
        ("far.pb gain.pb", &["ids", "1000000"]),
        ("ids.pb gain.pb --dim batch=1", &["already compiled"]),
        ("ids.pb gain.pb --strict-math", &["already compiled"]),
        ("ids.pb gain.pb --output picked", &["already compiled", "--output"]),
    ] {
        desk.refuses(&format!("run model.so {inputs} -o out.npz"), words);
    }
    assert!(!desk.path("out.npz").exists());
}

#[test]
fn unreadable_models_and_libraries_are_refused() {
    let desk = Desk::compiled();
    fs::write(desk.path("empty"), "").unwrap();
    fs::write(desk.path("page"), "<!DOCTYPE html>").unwrap();
    fs::create_dir(desk.path("folder")).unwrap();
    for whole in ["model.onnx", "model.so"] {
        let bytes = fs::read(desk.path(whole)).unwrap();
        fs::write(desk.path(&format!("cut-{whole}")), &bytes[..bytes.len() / 2]).unwrap();
    }
    for subject in ["absent", "empty", "page", "folder", "cut-model.onnx", "cut-model.so"] {
        for command in ["compile -o out.so", "run", "bench", "check", "inspect"] {
            desk.refuses(&format!("{command} {subject}"), &[subject]);
        }
    }
}

#[test]
fn every_unsupported_operator_is_listed_at_once() {
    let desk = Desk::compiled();
    let mut model = lookup().node("Frobnicate", "y", "a", []).node("Twiddle", "a", "b", []).output("b");
    (model.graph.node[2].name, model.graph.node[3].name) = ("first/node".into(), "second/node".into());
    model.save(&desk.path("odd.onnx"));
    let earlier = fs::read(desk.path("model.so")).unwrap();
    let words = ["Frobnicate", "first/node", "Twiddle", "second/node", "opset 17"];
    desk.refuses("compile odd.onnx -o model.so", &words);
    assert!(fs::read(desk.path("model.so")).unwrap() == earlier);
    let report = desk.done("inspect odd.onnx");
    assert!(words.iter().all(|word| report.contains(word)), "{report}");
}

#[test]
fn an_output_never_replaces_what_is_read() {
    let desk = Desk::new();
    let mut split = lookup();
    let table = &mut split.graph.initializer[0];
    fs::write(desk.path("table.bin"), std::mem::take(&mut table.raw_data)).unwrap();
    table.data_location = DataLocation::External.into();
    table.external_data.push(StringStringEntryProto { key: "location".into(), value: "table.bin".into() });
    split.save(&desk.path("split.onnx"));
    desk.done("run model.onnx ids.pb gain.pb -o data.npz");
    for line in [
        "compile model.onnx -o ./model.onnx",
        "compile split.onnx -o table.bin",
        "compile model.onnx --emit graph -o model.onnx",
        "compile model.onnx --const gain=gain.pb -o gain.pb",
        "run model.onnx ids.pb gain.pb -o model.onnx",
        "run model.onnx data.npz -o data.npz",
    ] {
        desk.refuses(line, &["would overwrite"]);
    }
    assert_eq!(fs::read(desk.path("model.onnx")).unwrap(), lookup().to_bytes());
    desk.refuses("compile model.onnx -o .", &["not a regular file"]);
    desk.refuses("compile model.onnx -o absent/model.so", &["no folder absent"]);
    desk.refuses("run model.onnx ids.pb gain.pb -o out.npy", &[".npz"]);
}

#[test]
fn wrong_usage_ends_with_status_2() {
    let desk = Desk::new();
    for line in [
        "",
        "transmute model.onnx",
        "compile model.onnx",
        "compile model.onnx --emit poetry",
        "compile model.onnx -o out.so --dim batch",
        "compile model.onnx -o out.so --dim batch=-1",
        "compile model.onnx -o out.so --shape ids=1,2",
        "compile model.onnx -o out.so --const gain.pb",
        "compile model.onnx --output out.so",
        "bench model.onnx --threads many",
        "check model.onnx --tolerance nan",
    ] {
        let [stdout, stderr] = desk.ends(2, line);
        assert!(stdout.is_empty() && !stderr.is_empty(), "wootz {line}");
    }
}

#[test]
fn each_stage_goes_to_standard_output_or_a_file() {
    let desk = Desk::new();
    for (stage, word) in [("graph", "f32[batch, length]"), ("kernels", "for"), ("llvm", "define"), ("asm", ".text")] {
        let text = desk.done(&format!("compile model.onnx --emit {stage}"));
        assert!(text.contains(word), "{text}");
        assert_eq!(desk.done(&format!("compile model.onnx --emit {stage} -o out.txt")), "");
        assert_eq!(fs::read_to_string(desk.path("out.txt")).unwrap(), text);
    }
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (desk, (reader, writer)) = (Desk::new(), std::io::pipe().unwrap());
    drop(reader);
    let output = desk.command("inspect model.onnx").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
}

#[test]
fn inspect_gives_both_signatures() {
    let desk = Desk::new();
    desk.done("compile model.onnx -o model.so --dim batch=3 --target x86-64-v4");
    let (model, library) = (desk.json("inspect model.onnx --json"), desk.json("inspect model.so --json"));
    assert_eq!(model["inputs"][0], json!({"name": "ids", "dtype": "i64", "shape": ["batch", "length"]}));
    assert_eq!((&model["operators"], &model["weight_bytes"]), (&json!({"Gather": 1, "Mul": 1}), &json!(12)));
    assert_eq!(library["outputs"], json!([{"name": "y", "dtype": "f32", "shape": [3, "length"]}]));
    assert_eq!(library["target"], "x86-64-v4");
    assert_eq!((&library["format_version"], &library["options"]), (&json!(1), &json!(["--dim batch=3"])));
    assert!(desk.done("inspect model.so").contains("ids: i64[3, length]"));
}

#[test]
fn inspect_shows_which_input_a_cache_extends() {
    let desk = Desk::new();
    let model = Model::new(17).input("new", DType::F32, "2, 1").input("past", DType::F32, "2, n");
    let model = model.node("Concat", "past, new", "present", [wootz_onnx::testing::int("axis", 1)]);
    model.output("present").save(&desk.path("cache.onnx"));
    desk.done("compile cache.onnx -o cache.so");
    assert!(desk.done("inspect cache.so").contains("present: f32[2, n + 1], may extend past in place along axis 1\n"));
    let output = &desk.json("inspect cache.so --json")["outputs"][0];
    assert_eq!((&output["aliases"], &output["cache_axis"]), (&json!(["past"]), &json!(1)));
}

#[test]
fn names_cannot_steer_the_terminal() {
    let desk = Desk::new();
    Model::new(17).input("\x1b[2J", DType::F32, "2").output("\x1b[2J").save(&desk.path("odd.onnx"));
    for line in ["inspect odd.onnx", "run odd.onnx gain.pb"] {
        let text = desk.done(line);
        assert!(text.contains("\\u{1b}[2J") && !text.contains('\x1b'), "{text}");
    }
}

#[test]
fn bench_makes_up_inputs_or_takes_them() {
    let desk = Desk::compiled();
    for (line, shape, made_up) in [
        ("model.so", [1, 128], true),
        ("model.so --dim batch=4 --shape gain=7", [4, 7], true),
        ("model.onnx --shape ids=2x5", [2, 5], true),
        ("model.so ids.pb gain.pb", [1, 2], false),
    ] {
        let report = desk.json(&format!("bench {line} --threads 2 --json"));
        assert_eq!([&report["inputs"][0]["shape"], &report["made_up"]], [&json!(shape), &json!(made_up)]);
        let [first, median, p99] = ["first_result_ms", "median_ms", "p99_ms"].map(|key| report[key].as_f64().unwrap());
        assert!(first > 0.0 && median > 0.0 && p99 >= median && report["threads"] == 2, "{report}");
        assert_eq!(report["compile_ms"].is_null(), line.starts_with("model.so"));
    }
    desk.refuses("bench model.so --dim width=3", &["\"width\"", "\"length\""]);
    desk.refuses("bench model.so --shape ids=3", &["\"ids\"", "i64[batch, length]"]);
    desk.refuses("bench model.so --dim length=3 --shape gain=4", &["\"length\""]);
    desk.refuses("bench model.so --dim length=9223372036854775807", &["\"ids\"", "memory"]);
}

#[test]
fn the_thread_variable_means_what_it_does_to_a_library() {
    let (desk, cores) = (Desk::compiled(), std::thread::available_parallelism().unwrap().get());
    for (setting, threads) in [("3", 3), ("0", cores), ("", cores)] {
        let output = desk.command("bench model.so --json").env("WOOTZ_NUM_THREADS", setting).output().unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["threads"], threads);
    }
}

#[test]
fn bench_finds_a_size_that_the_model_accepts() {
    let desk = Desk::new();
    let model = Model::new(17).input("x", DType::F32, "batch, length").weight("shape", &i64s(&[2], &[4, 4]));
    model.node("Reshape", "x, shape", "y", []).output("y").save(&desk.path("square.onnx"));
    let report = desk.done("bench square.onnx");
    assert!(
        ["batch=1 length=16", "first result", "median", "p99"].iter().all(|word| report.contains(word)),
        "{report}"
    );
}

#[test]
fn an_inner_tensor_becomes_an_output() {
    let desk = Desk::new();
    let report = desk.done("run model.onnx ids.pb gain.pb --output picked");
    assert!(report.starts_with(&format!("{RESULT}picked: f32[1, 2]\n  values   3 1\n")), "{report}");
    desk.refuses("compile model.onnx -o model.so --output plucked", &["--output plucked"]);
}

#[test]
fn inspect_lists_every_obstacle() {
    let desk = Desk::compiled();
    assert!(desk.done("inspect model.onnx").ends_with("compiles      yes\n"));
    let report = desk.json("inspect model.onnx --json");
    assert_eq!((&report["compiles"], &report["obstacles"]), (&json!(true), &json!([])));
    desk.refuses("inspect model.so --dim batch=1", &["already compiled"]);

    let shapeless = lookup().input("loose", DType::F32, "").output("loose");
    let mut model = shapeless.clone().node("Frobnicate", "y", "a", []).node("Add", "ids, gain", "b", []).output("a, b");
    let mut shapeless = shapeless;
    for (model, name) in [(&mut model, "odd.onnx"), (&mut shapeless, "shapeless.onnx")] {
        model.graph.input[2].r#type.as_mut().unwrap().tensor_type.as_mut().unwrap().shape = None;
        model.save(&desk.path(name));
    }
    let (report, text) = (desk.json("inspect odd.onnx --json"), desk.done("inspect odd.onnx"));
    let obstacles = report["obstacles"].as_array().unwrap();
    assert!(report["compiles"] == false && obstacles.len() == 3 && text.contains("compiles      no\n"), "{text}");
    for (obstacle, words) in obstacles.iter().zip(["Frobnicate", "--shape loose=", "node \"b\" (Add"]) {
        assert!(obstacle.as_str().unwrap().contains(words) && text.contains(words), "{text}");
    }
    assert_eq!(desk.json("inspect shapeless.onnx --json")["compiles"], false);
    assert_eq!(desk.json("inspect shapeless.onnx --shape loose=3 --json")["compiles"], true);
}

/// A product of `rows` by 32 by 32, and then `count` more of them in a loop.
fn repeated_product() -> Model {
    let body = Model::new(17).takes("i, go, old").node("MatMul", "old, w", "new", []).output("go, new");
    Model::new(17)
        .input("x", DType::F32, "rows, 32")
        .input("count", DType::I64, "")
        .weight("w", &tensor(DType::F32, &[32, 32], [0.03; 32 * 32]))
        .node("MatMul", "x, w", "first", [])
        .node("Relu", "first", "positive", [])
        .node("Loop", "count, , positive", "y", [wootz_onnx::testing::graph("body", body)])
        .output("y")
}

#[test]
fn profile_counts_each_launch_and_its_work() {
    let desk = Desk::new();
    repeated_product().save(&desk.path("loop.onnx"));
    save_tensor(&desk.path("x.pb"), "", &tensor(DType::F32, &[7, 32], [1.0; 7 * 32]));
    save_tensor(&desk.path("count.pb"), "", &i64s(&[], &[5]));
    let report = desk.json("profile loop.onnx x.pb count.pb --threads 1 --by order --json --trace trace.json");
    let kernels = report["kernels"].as_array().unwrap();
    let products = kernels.iter().filter(|kernel| kernel["symbol"].as_str().unwrap().contains("product"));
    let facts = products.map(|kernel| json!(["nodes", "launches", "operations"].map(|key| &kernel[key])));
    let operations = 2 * 7 * 32 * 32;
    let expected = [json!([["first", "positive"], 1, operations]), json!([["y/new"], 5, 5 * operations])];
    assert_eq!(facts.collect::<Vec<_>>(), expected);
    let number = |value: &Value| value.as_f64().unwrap();
    // Packed weights are padded a little.
    let padding = number(&kernels[0]["bytes"]) - f64::from(4 * (7 + 32 + 7) * 32);
    assert!((0.0..=256.0).contains(&padding), "{padding}");
    let sum = |key: &str| kernels.iter().map(|kernel| number(&kernel[key])).sum::<f64>();
    assert!((sum("share") - 1.0).abs() < 1e-9 && (sum("ms") - number(&report["kernels_ms"])).abs() < 1e-9);
    assert!(report["limits"].as_object().unwrap().values().all(|rate| (0.01..2000.0).contains(&number(rate))));

    // The launches follow one another inside the run.
    let trace: Value = serde_json::from_slice(&fs::read(desk.path("trace.json")).unwrap()).unwrap();
    let (run, launches) = trace["traceEvents"].as_array().unwrap().split_first().unwrap();
    let edges = launches.iter().flat_map(|event| [0.0, number(&event["dur"])].map(|at| number(&event["ts"]) + at));
    assert!([0.0].into_iter().chain(edges).chain([number(&run["dur"])]).is_sorted());
    assert_eq!(launches.len() as f64, sum("launches"));
}

#[test]
fn profile_sums_equal_kernels_and_spares_its_sources() {
    let desk = Desk::compiled();
    let layer = |model: Model, [from, to]: [&str; 2]| model.node("MatMul", &format!("{from}, w"), to, []);
    let model = Model::new(17).input("x", DType::F32, "rows, 64");
    let model = model.weight("w", &tensor(DType::F32, &[64, 64], [0.01; 64 * 64]));
    [["x", "a"], ["a", "b"], ["b", "c"]].into_iter().fold(model, layer).output("a, b, c").save(&desk.path("deep.onnx"));
    let table = desk.done("profile deep.onnx --dim rows=3 --by symbol --target x86-64");
    let row: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
    assert!(table.contains("x: f32[3, 64], made up") && table.ends_with("f32[3, 64]  a, b, c\n"), "{table}");
    assert_eq!([row[0], row[2], row[3]], ["0", "100.0%", "3"], "{table}");
    desk.refuses("profile model.so", &["needs the ONNX model"]);
    desk.refuses("profile model.onnx ids.pb gain.pb --trace ids.pb", &["cannot write ids.pb"]);
}

#[test]
fn optimizing_for_size_keeps_a_convolutions_weights_small() {
    let (desk, count) = (Desk::new(), 128 * 128 * 9);
    let weights = tensor(DType::F32, &[128, 128, 3, 3], (0..count).map(|at| at % 13));
    let model = Model::new(17).input("x", DType::F32, "n, 128, 30, 30").weight("w", &weights);
    model.node("Conv", "x, w", "y", []).output("y").save(&desk.path("conv.onnx"));
    let growth = |options: &str| {
        desk.done(&format!("compile conv.onnx -o conv.so {options}"));
        fs::metadata(desk.path("conv.so")).unwrap().len() as f64 / f64::from(4 * count)
    };
    let (by_default, small) = (growth(""), growth("--optimize size"));
    assert!(by_default > 1.7 && small < 1.2, "{by_default} and {small} times the weights");
    desk.refuses("run conv.so --optimize size", &["already compiled, so --optimize"]);
    assert!(desk.ends(2, "compile conv.onnx -o conv.so --optimize time")[1].contains("choose speed or size"));
}

#[test]
fn optimizing_for_size_keeps_narrow_and_shared_weights_small() {
    let desk = Desk::new();
    let values = || (0..512 * 512).map(|at| 1025 + at % 1013);
    let narrow =
        Model::new(17).input("x", DType::F16, "n, 512").weight("w", &tensor(DType::F16, &[512, 512], values()));
    narrow.node("MatMul", "x, w", "y", []).output("y").save(&desk.path("narrow.onnx"));
    let shared = Model::new(17).input("ids", DType::I64, "n").weight("w", &tensor(DType::F32, &[512, 512], values()));
    shared
        .node("Gather", "w, ids", "x", [])
        .node("MatMul", "x, w", "y", [])
        .output("y")
        .save(&desk.path("shared.onnx"));
    for name in ["narrow", "shared"] {
        desk.done(&format!("compile {name}.onnx -o {name}.so --optimize size"));
        let [model, library] =
            ["onnx", "so"].map(|kind| fs::metadata(desk.path(&format!("{name}.{kind}"))).unwrap().len());
        assert!(library < model * 3 / 2, "{name}: {library} bytes for {model}");
        desk.done(&format!("check {name}.onnx --optimize size"));
    }
}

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
fn every_command_takes_sizes_from_data() {
    let desk = Desk::new();
    sifting::sifting().save(&desk.path("sift.onnx"));
    save_tensor(&desk.path("x.pb"), "", &f32s(&[3], &[0.0, 4.0, 0.0]));
    save_tensor(&desk.path("trips.pb"), "", &i64s(&[], &[2]));
    desk.done("compile sift.onnx -o sift.so");
    let report = desk.done("run sift.so x.pb trips.pb -o out.npz");
    assert!(report.starts_with("places: i64[1, 1]\n  values   1\nkept: f32[1]\n  values   4\n"), "{report}");
    assert!(desk.done("check sift.onnx x.pb trips.pb").contains("kept: f32[1], relative error 0"));
    assert!(desk.done("bench sift.so").contains("sizes         n=1 (choose"));
    assert!(desk.json("inspect sift.so --json")["outputs"][1]["shape"][0].is_string());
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

#[test]
fn precision_is_chosen_by_name_and_only_for_a_model() {
    let desk = Desk::compiled();
    assert!(desk.ends(2, "compile model.onnx -o x.so --weights int3")[1].contains("f16, bf16, int8 or int4"));
    assert!(desk.ends(2, "compile model.onnx -o x.so --compute f16")[1].contains("bf16 or int8"));
    desk.refuses("bench model.so --weights int8", &["already compiled", "--weights"]);
    desk.refuses("bench model.so --compute int8", &["already compiled", "--compute"]);
}
