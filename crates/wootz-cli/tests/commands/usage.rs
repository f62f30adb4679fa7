//! What holds for every command: usage, telling models from libraries, and the terminal.

use std::{
    fs,
    process::{Command, Stdio},
};

use wootz_graph::DType;
use wootz_onnx::testing::{Model, f32s, i64s, save_tensor};

use super::{Desk, RESULT, sifting};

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
fn unreadable_models_and_libraries_are_refused() {
    let desk = Desk::compiled();
    fs::write(desk.path("empty"), "").unwrap();
    fs::write(desk.path("page"), "<!DOCTYPE html>").unwrap();
    fs::write(desk.path("pointer"), "version https://git-lfs.github.com/spec/v1\n").unwrap();
    fs::write(desk.path("checkpoint"), "PK\x03\x04\0\0model/data.pkl").unwrap();
    fs::write(desk.path("weights"), "\x02\0\0\0\0\0\0\0{}").unwrap();
    fs::write(desk.path("llama"), "GGUF\x03\0\0\0").unwrap();
    fs::write(desk.path("mobile"), "\x1c\0\0\0TFL3").unwrap();
    fs::create_dir(desk.path("folder")).unwrap();
    for whole in ["model.onnx", "model.so"] {
        let bytes = fs::read(desk.path(whole)).unwrap();
        fs::write(desk.path(&format!("cut-{whole}")), &bytes[..bytes.len() / 2]).unwrap();
    }
    let causes = [
        ("absent", "No such file"),
        ("empty", "it is empty"),
        ("page", "an HTML page"),
        ("pointer", "git lfs pull"),
        ("checkpoint", "a PyTorch file"),
        ("weights", "a safetensors file"),
        ("llama", "a GGUF file"),
        ("mobile", "a TFLite model"),
        ("folder", "not a regular file"),
        ("cut-model.onnx", "is cut short: it has"),
        ("cut-model.so", "cut-model.so"),
    ];
    for (subject, cause) in causes {
        for command in ["compile -o out.so", "run", "bench", "check", "inspect"] {
            desk.refuses(&format!("{command} {subject}"), &[subject, cause]);
        }
    }
    for (content, cause) in &causes[1..4] {
        for name in ["x.npy", "x.npz", "x.safetensors", "x.pb", "x.params"] {
            fs::copy(desk.path(content), desk.path(name)).unwrap();
            desk.refuses(&format!("run model.so {name}"), &[name, cause]);
        }
    }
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
fn a_closed_pipe_is_no_failure() {
    let (desk, (reader, writer)) = (Desk::new(), std::io::pipe().unwrap());
    drop(reader);
    let output = desk.command("inspect model.onnx").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), vec![]));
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
