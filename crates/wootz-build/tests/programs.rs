//! Builds and runs programs as cargo would. Cargo itself would first build the compiler again, for the build script.

mod example {
    include!("../../../examples/rust/build.rs");

    pub fn build() -> Result<(), wootz_build::Error> {
        main()
    }
}

use std::{env, fs, path::Path, process::Command};

use wootz_build::{DType, Options};
use wootz_onnx::testing::{Model, f32s, value_info};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/rust");
/// Set in a copy of this program that plays a build script.
const IS_SCRIPT: &str = "WOOTZ_TEST_BUILD_SCRIPT";

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs `test` again as the build script of `package`, and returns where the linker is to search.
fn run_script(test: &str, package: &Path, out: &Path) -> String {
    let mut script = Command::new(env::current_exe().unwrap());
    script.args(["--exact", test, "--nocapture"]).current_dir(package).env(IS_SCRIPT, "1").env("OUT_DIR", out);
    let said = output(script.env("CARGO_CFG_TARGET_OS", "linux").env("CARGO_CFG_TARGET_ARCH", env::consts::ARCH));
    assert!(said.lines().any(|line| line.contains("cargo::rerun-if-changed=") && line.ends_with(".onnx")), "{said}");
    said.lines().find_map(|line| line.strip_prefix("cargo::rustc-link-search=")).unwrap().into()
}

/// Runs the build script, builds `src/main.rs`, and returns what that prints.
fn build_and_run(test: &str, package: &Path, edition: &str) -> String {
    let [out, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let search = &run_script(test, package, out.path());
    let (mut rustc, program) = (Command::new("rustc"), elsewhere.path().join("program"));
    rustc.args(["--edition", edition, "-Dwarnings", "-L", search, "-o"]).arg(&program).arg(package.join("src/main.rs"));
    output(rustc.env("OUT_DIR", out.path()));
    drop(out);
    output(Command::new(program).env_clear())
}

#[test]
fn the_example_reads_a_seven() {
    if env::var_os(IS_SCRIPT).is_some() {
        return example::build().unwrap();
    }
    assert_eq!(build_and_run("the_example_reads_a_seven", Path::new(EXAMPLE), "2024"), "7, with probability 0.9998\n");
    let mut cargo = Command::new(env!("CARGO"));
    let manifest =
        output(cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).current_dir(EXAMPLE));
    assert!(manifest.contains(&format!("\"path\":\"{}\"", env!("CARGO_MANIFEST_DIR"))), "{manifest}");
}

#[test]
fn two_packages_may_give_their_models_one_name() {
    if env::var_os(IS_SCRIPT).is_some() {
        return wootz_build::compile("model", "model.onnx", Options::new().target("native")).unwrap();
    }
    let root = tempfile::tempdir().unwrap();
    let (mut rustc, mut main) = (Command::new("rustc"), String::new());
    for (name, operator) in [("first", "Neg"), ("second", "Abs")] {
        let (package, out) = (root.path().join(name), root.path().join(name).join("out"));
        fs::create_dir_all(&out).unwrap();
        let model = Model::new(17).input("x", DType::I32, "1").node(operator, "x", "y", []).output("y");
        model.save(&package.join("model.onnx"));
        rustc.args(["-L", &run_script("two_packages_may_give_their_models_one_name", &package, &out)]);
        main += &format!("mod {name} {{ include!(\"{name}/out/model.rs\"); }}\n");
    }
    main += r#"fn main() {
        print!("{:?}", [first::run(&[3]).unwrap().out_y.data, second::run(&[3]).unwrap().out_y.data])
    }"#;
    let [source, program] = ["main.rs", "program"].map(|name| root.path().join(name));
    fs::write(&source, main).unwrap();
    output(rustc.args(["--edition", "2024", "-o"]).arg(&program).arg(source));
    assert_eq!(output(&mut Command::new(program)), "[[-3], [3]]");
}

#[test]
fn two_models_with_awkward_names_give_results_and_errors() {
    if env::var_os(IS_SCRIPT).is_some() {
        let refusal = wootz_build::compile("../x", "first.onnx", Options::new()).unwrap_err();
        assert!(refusal.to_string().starts_with("cannot name a model"), "{refusal}");
        wootz_build::compile("m", "first.onnx", Options::new().target("native")).unwrap();
        return wootz_build::compile("fn", "second.onnx", Options::new().target("native")).unwrap();
    }
    let package = tempfile::tempdir().unwrap();
    let hostile = "type\n}\r*/ `\" {x}\u{202e}";
    let mut first = Model::new(17).input("Type", DType::I64, "self").weight("table", &f32s(&[3], &[1.0, 2.0, 3.0]));
    first = first.node("Gather", "table, Type", "picked", []).node("NonZero", "x", "match", []).output("picked, match");
    first.graph.input.push(value_info(hostile, DType::Bool, "3"));
    first.graph.node[1].input[0] = hostile.into();
    first.save(&package.path().join("first.onnx"));
    let second = Model::new(17).input("x", DType::F64, "").node("Exp", "x", "y", []).output("y");
    second.save(&package.path().join("second.onnx"));

    let main = r#"
        mod first { include!(concat!(env!("OUT_DIR"), "/m.rs")); }
        mod second { include!(concat!(env!("OUT_DIR"), "/fn.rs")); }
        fn main() {
            let first::Outputs { out_picked, out_match } = first::run(2, &[2, 0], &[1, 0, 1]).unwrap();
            println!("{out_picked:?} {out_match:?}");
            println!("{:?}", first::run(0, &[], &[0; 3]).unwrap().out_match);
            println!("{}", first::run(3, &[2, 0], &[0; 3]).unwrap_err());
            println!("{}", first::run(1, &[3], &[0; 3]).unwrap_err().to_string().contains("index 3"));
            println!("{:?}", second::run(&[0.0]).unwrap().out_y);
        }"#;
    fs::create_dir(package.path().join("src")).unwrap();
    fs::write(package.path().join("src/main.rs"), main).unwrap();
    let expected = "Tensor { shape: [2], data: [3.0, 1.0] } Tensor { shape: [1, 2], data: [0, 2] }\n\
                    Tensor { shape: [1, 0], data: [] }\n\
                    in_type has 2 elements, but its shape is [3]\n\
                    true\n\
                    Tensor { shape: [], data: [1.0] }\n";
    assert_eq!(
        build_and_run("two_models_with_awkward_names_give_results_and_errors", package.path(), "2021"),
        expected
    );
}
