//! Models linked into C and C++ programs: objects, archives, headers and freestanding objects.

use std::{fs, path::PathBuf, process::Command};

use tempfile::TempDir;
use wootz::{Library, TensorRef};
use wootz_graph::{DType, Tensor};
use wootz_onnx::testing::{Model, i64s, int, ints, tensor, value_info};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");
const STRICT: &str = "-Wall -Wextra -Wshadow -Wconversion -pedantic -Werror -I.";
const BARE: &str = "-Wall -Wextra -Werror -I. -ffreestanding -fno-stack-protector -nostdlib -static";

/// A folder to work in, in which `examples` leads to the repository's.
struct Desk(TempDir);

impl Desk {
    fn new() -> Desk {
        let desk = Desk(tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(EXAMPLES, desk.path("examples")).unwrap();
        desk
    }

    fn with(model: &Model) -> Desk {
        let desk = Desk::new();
        model.save(&desk.path("model.onnx"));
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Returns standard output followed by standard error.
    fn ends(&self, status: i32, line: &str) -> String {
        let mut words = line.split_whitespace();
        let program = match words.next().unwrap() {
            "wootz" => env!("CARGO_BIN_EXE_wootz").into(),
            local if local.starts_with("./") => self.path(local),
            other => other.into(),
        };
        let output = Command::new(program).args(words).current_dir(&self.0).output().expect(line);
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}: {text}");
        text
    }

    fn done(&self, line: &str) -> String {
        self.ends(0, line)
    }

    fn refuses(&self, line: &str, words: &str) {
        let said = self.ends(1, line);
        assert!(said.contains(words), "{line}: {said}");
    }

    fn symbols(&self, selection: &str) -> Vec<String> {
        self.done(&format!("nm --format=just-symbols {selection}")).lines().map(String::from).collect()
    }

    /// What `main` prints, which is the same as C and as C++.
    fn prints(&self, headers: &str, main: &str, libraries: &str) -> String {
        let includes = format!("stdio.h stdlib.h {headers}");
        let includes: String = includes.split(' ').map(|header| format!("#include \"{header}\"\n")).collect();
        fs::write(self.path("main.c"), format!("{includes}int main(void) {{ {main}\n return 0; }}\n")).unwrap();
        let [c, cpp] = ["cc -std=c99", "g++ -std=c++11 -x c++"].map(|compiler| {
            assert_eq!(self.done(&format!("{compiler} {STRICT} main.c -x none {libraries} -lm -o main")), "");
            self.done("./main")
        });
        assert_eq!(c, cpp);
        c
    }
}

#[test]
fn two_models_link_into_the_example_with_no_symbol_in_common() {
    let desk = Desk::new();
    desk.done("wootz compile examples/digits/model.onnx -o digits.a --target x86-64");
    desk.done("wootz compile examples/static/likely.onnx -o likely.a --name likely");
    for flags in ["", "-no-pie", "-Wl,--gc-sections"] {
        assert_eq!(desk.done(&format!("cc {STRICT} {flags} examples/static/main.c digits.a likely.a -lm -o main")), "");
        assert_eq!(desk.done("./main"), "1, with probability 0.0001\n7, with probability 0.9998\n");
    }
    let globals = desk.symbols("--extern-only --defined-only digits.a");
    assert!(globals.len() > 1 && globals.iter().all(|symbol| symbol.starts_with("digits_")), "{globals:?}");

    desk.done("cc -shared -Wl,--whole-archive digits.a likely.a -Wl,--no-whole-archive -lm -o both.so");
    desk.done("cc -shared -Wl,--whole-archive likely.a -Wl,--no-whole-archive -lm -o one.so");
    desk.refuses("wootz inspect both.so", "several models have been linked into it");
    desk.refuses("wootz bench one.so", "a model has been linked into it, but it is not a library compiled by wootz");
    assert!(wootz::ffi::Module::load(desk.path("both.so")).unwrap().lookup("main").unwrap().is_none());

    desk.done("wootz compile examples/static/likely.onnx -o again.o --name likely");
    desk.done("ar x likely.a");
    assert!(fs::read(desk.path("model.o")).unwrap() == fs::read(desk.path("again.o")).unwrap());
    for file in ["likely.a", "again.o"] {
        assert!(desk.done(&format!("wootz inspect {file}")).contains("threshold"));
        desk.refuses(&format!("wootz bench {file}"), "is for a linker");
    }
}

/// `doubled` has a shape that follows from the input's, `places` one that depends on data, and `total` has no axes.
fn sizes_of_every_kind() -> Model {
    let model = Model::new(17).input("x", DType::I32, "n, 2").node("Concat", "x, x", "doubled", [int("axis", 0)]);
    let model = model.node("NonZero", "x", "places", []).node("ReduceSum", "x", "total", [int("keepdims", 0)]);
    model.output("doubled, places, total")
}

#[test]
fn a_header_gives_sizes_and_errors_for_each_kind_of_file() {
    let main = r#"
        const int32_t x[] = {0, 5, 6, 0, 0, 7};
        int32_t doubled[12], total, status;
        int64_t places[6], shape[2];
        char error[200] = "";
        m_options options = {0, 0, 2, error, sizeof error, 0};
        m_sizes sizes;
        status = m_measure(0, 3, &sizes) | m_measure(&options, 3, &sizes);
        printf("%s%s", m_last_error(), error);
        printf("%d: %ld of [%ld, %ld], %ld, %ld\n", status, sizes.out_doubled.count, sizes.out_doubled.shape[0],
               sizes.out_doubled.shape[1], sizes.out_places.count, sizes.out_total.count);
        status = m_run(3, x, doubled, 12, 0, places, 5, shape, &total);
        printf("%d [%ld, %ld] %s\n", status == M_STATUS_INSUFFICIENT_OUTPUT, shape[0], shape[1], m_last_error());
        status = m_run(3, x, doubled, 12, 0, places, 6, shape, &total);
        printf("%d: %d %ld %d\n", status, doubled[11], places[2], total);
        status = m_measure(&options, -1, &sizes);
        printf("%d %s\n", status == M_STATUS_VALUE_ERROR, error);"#;
    let expected = "0: 12 of [6, 2], -1, 1\n\
                    1 [2, 3] output \"places\": insufficient size: shape [2, 3] takes 48 bytes, but got 40\n\
                    0: 7 2 18\n\
                    1 input \"x\": shape [-1, 2] has a negative dimension\n";
    let desk = Desk::with(&sizes_of_every_kind());
    for file in ["./model.o", "./model.so"] {
        desk.done(&format!("wootz compile model.onnx -o {file} --name m"));
        assert_eq!(desk.prints("model.h", main, file), expected);
    }
    assert_eq!(Library::load(desk.path("model.so")).unwrap().descriptor().outputs.len(), 3);
}

#[test]
fn no_name_from_the_model_breaks_the_header() {
    let long = "é".repeat(300) + &"x".repeat(300);
    let names = [
        "*/ int broken = ; /*",
        "/*",
        "a\\",
        "??/",
        "\"; #error\n#error x",
        "int",
        "class",
        "linux",
        "NULL",
        "a.b",
        "a_b",
        "A b",
        "a_b_2",
        "7",
        "__",
        "\0",
        "\u{202e}",
        "$name",
        "options",
        "run_with",
        "wootz_run",
        "bind",
        "%n",
        &long,
    ];
    let mut model = Model::new(17);
    for (number, name) in names.into_iter().enumerate() {
        let mut input = value_info(name, DType::I32, "n");
        input.r#type.as_mut().unwrap().tensor_type.as_mut().unwrap().shape.as_mut().unwrap().dim[0].dim_param =
            names[number % 3].into();
        model.graph.input.push(input);
        model = model.node("Concat", "x, x", "y", [int("axis", 0)]).output("y");
        let (node, output) = (model.graph.node.last_mut().unwrap(), format!("{name}*/"));
        (node.input, node.output) = (vec![name.into(); 2], vec![output.clone()]);
        model.graph.output[number].name = output;
    }
    let desk = Desk::with(&model);
    // With this name, the input "options" would become a parameter that hides the type `in_options`.
    desk.done("wootz compile model.onnx -o in.o");
    let (count, each) =
        (names.len(), |form: &str| String::from_iter((0..names.len()).map(|i| form.replace('I', &i.to_string()))));
    let main = format!(
        r#"int32_t x[{count}], y[{count}][2];
        for (int i = 0; i < {count}; i++) x[i] = i;
        printf("%d", in_run(1, 1, 1 {} {}));
        for (int i = 0; i < {count}; i++) printf(" %d", y[i][1]);"#,
        each(", &x[I]"),
        each(", y[I], 2, 0"),
    );
    assert_eq!(desk.prints("in.h", &main, "in.o"), format!("0{}", each(" I")));
    assert!(fs::read(desk.path("in.h")).unwrap().iter().all(|&byte| byte == b'\n' || (b' '..=b'~').contains(&byte)));
}

#[test]
fn what_cannot_be_linked_is_refused_and_nothing_is_written() {
    let desk = Desk::with(&sizes_of_every_kind());
    for name in ["3d", "a-b", "_a", "a;b", "é", "wootz", "my_wootz"] {
        desk.refuses(
            &format!("wootz compile model.onnx -o m.a --name {name}"),
            &format!("cannot name a model {name:?}"),
        );
    }
    desk.refuses("wootz compile model.onnx -o m.so --freestanding", "ends in .o or .a");
    fs::write(desk.path("m.h"), "int mine;").unwrap();
    desk.refuses("wootz compile model.onnx -o m.a", "not a header from wootz");
    assert_eq!(fs::read_to_string(desk.path("m.h")).unwrap(), "int mine;");
    // A file that cannot be opened is not known to be ours. Even root cannot open a link to itself.
    std::os::unix::fs::symlink("closed.h", desk.path("closed.h")).unwrap();
    desk.refuses("wootz compile model.onnx -o closed.a", "not a header from wootz");
    assert_eq!(fs::read_dir(&desk.0).unwrap().count(), 4);
}

#[test]
fn a_library_laid_out_for_huge_pages_holds_little_besides_its_weights() {
    const WEIGHT_BYTES: usize = 9 << 20;
    let table = Tensor::new(DType::U8, vec![WEIGHT_BYTES], b"abc".repeat(WEIGHT_BYTES / 3)).unwrap();
    let model = Model::new(17).input("ids", DType::I64, "n").weight("table", &table);
    let desk = Desk::with(&model.node("Gather", "table, ids", "y", []).output("y"));
    desk.done("wootz compile model.onnx -o model.so");
    let rest = fs::metadata(desk.path("model.so")).unwrap().len() as usize - WEIGHT_BYTES;
    assert!(rest < 90_000, "{rest}");
}

#[test]
fn the_freestanding_example_runs_without_a_c_library() {
    let desk = Desk::new();
    desk.done("wootz compile examples/digits/model.onnx --freestanding -o digits.o");
    assert_eq!(desk.done(&format!("cc {BARE} examples/freestanding/main.c digits.o -o main")), "");
    desk.ends(7, "./main");
}

fn wavy(shape: &[usize]) -> Tensor {
    tensor(DType::F32, shape, (0..shape.iter().product()).map(|at: usize| (at as f64 * 0.7).sin() / 4.0))
}

fn convolutional() -> Model {
    let model = Model::new(17).input("x", DType::F32, "n, 16, 8, 8");
    let model = model.weight("filters", &wavy(&[16, 16, 3, 3])).weight("classes", &wavy(&[256, 10]));
    let model = model.node("Conv", "x, filters", "sums", [ints("pads", &[1; 4])]).node("Relu", "sums", "active", []);
    let model = model.node("MaxPool", "active", "pooled", [ints("kernel_shape", &[2, 2]), ints("strides", &[2, 2])]);
    let model = model.node("Flatten", "pooled", "flat", []).node("MatMul", "flat, classes", "scores", []);
    model.node("Softmax", "scores", "y", []).output("y")
}

fn transformer() -> Model {
    let model = Model::new(20).input("x", DType::F32, "n, 32, 32").weight("w", &wavy(&[32, 32]));
    let model = model.weight("gain", &wavy(&[32])).weight("k", &i64s(&[1], &[3]));
    let model = model.node("LayerNormalization", "x, gain", "normal", []).node("MatMul", "normal, w", "queries", []);
    let model = model.node("Transpose", "normal", "keys", [ints("perm", &[0, 2, 1])]);
    let model = model.node("MatMul", "queries, keys", "scores", []).node("Softmax", "scores", "attention", []);
    let model = model.node("MatMul", "attention, x", "mixed", []).node("Gelu", "mixed", "active", []);
    model.node("TopK", "active, k", "y, places", []).output("y")
}

#[test]
fn a_freestanding_model_needs_three_functions_and_the_workspace_that_it_asks_for() {
    let main = r#"
        static float x[2048], y[192];
        char error[100];
        model_sizes sizes;
        uint64_t needed;
        model_options options = {0, 0, error, sizeof error, &needed};
        for (int i = 0; i < 2048; i++) x[i] = (float)(i % 13);
        if (model_measure(0, 2, &sizes) != 0 || model_run(0, 0, 2, x, y) != MODEL_STATUS_INSUFFICIENT_WORKSPACE) abort();
        options.workspace = (void*)(((uintptr_t)malloc(sizes.workspace_bytes + 63) + 63) / 64 * 64);
        options.workspace_bytes = sizes.workspace_bytes - 1;
        if (model_run_with(&options, 2, x, y) != MODEL_STATUS_INSUFFICIENT_WORKSPACE || error[0] != 'i') abort();
        if (needed != sizes.workspace_bytes) abort();
        if (model_run(options.workspace, sizes.workspace_bytes, 2, x, y) != 0) abort();
        for (int i = 0; i < sizes.out_y.count; i++) printf("%.9g\n", y[i]);"#;
    for (model, shape) in [(convolutional(), &[2, 16, 8, 8][..]), (transformer(), &[2, 32, 32])] {
        let desk = Desk::with(&model);
        for target in ["aarch64", "native"] {
            desk.done(&format!("wootz compile model.onnx --freestanding -o model.o --target {target}"));
            let needed = desk.symbols("--undefined-only model.o");
            assert!(needed.iter().all(|name| ["memcpy", "memmove", "memset"].contains(&&name[..])), "{needed:?}");
            assert_eq!(desk.symbols("--extern-only --defined-only model.o"), ["model_wootz_run"]);
            let sections = desk.done("readelf --wide --sections model.o");
            assert!([".tbss", ".tdata", "_array"].iter().all(|name| !sections.contains(name)), "{sections}");
        }
        let printed = desk.prints("model.h", main, "model.o");
        let got: Vec<u8> = printed.lines().flat_map(|line| line.parse::<f32>().unwrap().to_ne_bytes()).collect();

        desk.done("wootz compile model.onnx -o model.so");
        let bytes: Vec<u8> = (0..2048).flat_map(|at| ((at % 13) as f32).to_ne_bytes()).collect();
        let input = TensorRef { dtype: DType::F32, shape, bytes: &bytes };
        assert_eq!(got, Library::load(desk.path("model.so")).unwrap().run(&[input]).unwrap()[0].bytes());
    }
}

#[test]
fn a_freestanding_model_has_sines_of_its_own() {
    let model = Model::new(17).input("x", DType::F32, "2").node("Sin", "x", "y", []).node("Cos", "x", "z", []);
    let desk = Desk::with(&model.output("y, z"));
    desk.done("wootz compile model.onnx --freestanding -o m.o");
    let main = r#"
        __attribute__((aligned(64))) static char workspace[4096];
        float x[] = {0.5f, -1e22f}, y[2], z[2];
        if (m_run(workspace, sizeof workspace, x, y, z) == 0) printf("%.5f %.5f %.5f %.5f", y[0], y[1], z[0], z[1]);"#;
    let [[a, b], [c, d]] = [f64::sin, f64::cos].map(|function| [0.5, -1e22f32].map(|x| function(x.into())));
    assert_eq!(desk.prints("m.h", main, "m.o"), format!("{a:.5} {b:.5} {c:.5} {d:.5}"));
}

#[test]
fn a_node_that_needs_libm_is_refused_by_name_when_freestanding() {
    // Without SSE4.1 it is LLVM that adds the call.
    let cases = [("Exp", DType::F64, "exp"), ("Cos", DType::F64, "cos"), ("Round", DType::F32, "rintf")];
    for (operator, dtype, function) in cases {
        let model = Model::new(17).input("x", dtype, "n").node("Abs", "x", "before", []);
        let mut model = model.node(operator, "before", "after", []).node("Mul", "after, x", "y", []).output("y");
        model.graph.node[1].name = "layer/3".into();
        let desk = Desk::with(&model);
        let line = "wootz compile model.onnx --freestanding -o m.o --target x86-64";
        desk.refuses(line, &format!("node \"layer/3\" needs {function} from libm"));
        assert_eq!(fs::read_dir(&desk.0).unwrap().count(), 2);
    }
}
