//! The `wootz` program, as a user meets it.

mod bench;
mod check;
mod compile;
mod hub;
mod images;
mod inspect;
mod profile;
mod run;
#[path = "../driver/sifting.rs"]
mod sifting;
mod usage;

use std::{path::PathBuf, process::Command};

use serde_json::Value;
use tempfile::TempDir;
use wootz_graph::DType;
use wootz_onnx::testing::{Model, f32s, i64s, save_tensor};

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
