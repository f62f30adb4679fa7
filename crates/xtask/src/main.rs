//! `cargo xtask`: the project's tests, lints, conformance checks and benchmarks.
//!
//! Each task sets up what it needs, and no more, under `target/xtask`. Deleting that folder starts afresh.

mod bench;
mod emulate;
mod fuzz;
mod generate;
mod package;
mod random;
mod serve;
mod setup;
mod wheel;

use std::{env, error::Error, ffi::OsString, path::PathBuf, process::ExitCode, thread};

use setup::{Suite, cargo, python, root, run};

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const USAGE: &str = "\
Usage: cargo xtask TASK [ARGUMENTS]

Tasks:
  test [PART [ARGUMENTS]]     Run every test, or one part: rust, memory (valgrind), python (and C), triton, onnx,
                              random (a few random graphs) or emulated (other CPUs under qemu-user, and musl)
  test large [ARGUMENTS]      Compile a model with 2.7 GB of weights, which no other task does
  test generate [ARGUMENTS]   Generate text with the zoo's smollm2 and with onnxruntime, which no other task does
  test install [ARGUMENTS]    Install the last commit with cargo, with pip and as a wheel, which no other task does
  wheel [--debug]             Build a wheel that carries LLVM and the wootz command, in target/wheels
  bench call [OPTIONS]        Time a packed call, against tvm-ffi's C++ one
  bench driver                Time runs in a worker process, against running them in process
  bench generate [OPTIONS]    Time decoding at 4 bits, against onnxruntime and llama.cpp
  bench link-params [OPTIONS] Time linking 1 GB of tensors, against copying their file
  bench serve [OPTIONS]       Time the zoo's minilm through `wootz serve`, against running it in process
  bench python [OPTIONS]      Time a small model from Python, against onnxruntime
  bench limits                Time the refusal of models past a limit, under a 1 GB cap on memory
  bench scaling [OPTIONS]     Compare the time and memory of compiling 2,000 nodes and 20,000
  fuzz [TARGET] [-FLAG=N]...  Fuzz model, stored, driver or server for 10 minutes, or each in turn
  lint                        Run rustfmt, clippy, ruff and mypy
  conform [SUITE] [OPTIONS]   Judge a release build on `node` (ONNX's operator tests), `cases`, or both;
                              --update records which cases pass
  random [SEEDS] [OPTIONS]    Hold a release build against the interpreter and onnxruntime on random graphs
  zoo [MODEL]...              Export real models and inputs for them (installs torch: about 6 GB)
  race [OPTIONS]              Time the zoo's models against onnxruntime and OpenVINO
  emulate [OPTIONS]           Check the zoo's models on AArch64, under qemu-user, against onnxruntime
  report RACE.json...         Put the figures of `race --json` into docs/performance.md, with a chart

`bench`, `conform`, `random`, `zoo`, `race`, `emulate` and `report` list their options with --help.

Environment:
  WOOTZ_PYTHON   A Python interpreter that has the packages of tools/requirements already
  WOOTZ_ZOO      The zoo's folder, in place of target/xtask/zoo";

/// A live object is only pointed into, which valgrind calls possibly lost. glibc's clean-up loses lists of its own.
const UNDER_VALGRIND: &str = "target.'cfg(all())'.runner = ['valgrind', '--quiet', '--error-exitcode=9', \
    '--leak-check=full', '--run-libc-freeres=no', '--show-leak-kinds=definite,indirect', \
    '--errors-for-leak-kinds=definite,indirect']";

fn main() -> ExitCode {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let outcome = match split(&arguments) {
        (Some("test"), rest) => test(rest),
        (Some("lint"), []) => lint(),
        (Some("bench"), [part, rest @ ..]) if part == "call" => bench::call(rest),
        (Some("bench"), [part]) if part == "driver" => bench::driver(),
        (Some("bench"), [part, rest @ ..]) if part == "generate" => generate::bench(rest),
        (Some("bench"), [part, rest @ ..]) if part == "link-params" => bench::link_params(rest),
        (Some("bench"), [part, rest @ ..]) if part == "python" => package::bench(rest),
        (Some("bench"), [part, rest @ ..]) if part == "serve" => serve::bench(rest),
        (Some("bench"), [part, rest @ ..]) if part == "scaling" => bench::scaling(rest),
        (Some("bench"), [part]) if part == "limits" => bench::limits(),
        (Some("fuzz"), rest) => fuzz::fuzz(rest),
        (Some("conform"), rest) => conform("release", rest),
        (Some("random"), rest) => random::run_seeds(rest),
        (Some("wheel"), rest) => wheel::build(rest),
        (Some("zoo"), rest) => zoo(rest),
        (Some("race"), rest) => race(rest),
        (Some("emulate"), rest) => emulate::zoo(rest),
        (Some("report"), rest) => report(rest),
        (Some("help" | "--help" | "-h"), _) => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    if let Err(error) = outcome {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn split(arguments: &[OsString]) -> (Option<&str>, &[OsString]) {
    arguments.split_first().map_or((None, arguments), |(first, rest)| (Some(first.to_str().unwrap_or("")), rest))
}

/// Uses the debug build throughout, whose assertions and overflow checks catch more.
fn test(arguments: &[OsString]) -> Result {
    match split(arguments) {
        (None, _) => {
            prepare_tests()?;
            ["rust", "memory", "python", "triton", "onnx", "random", "emulated"].iter().try_for_each(|part| test(&[part.into()]))
        }
        (Some("rust"), rest) => run(cargo().args(["test", "--workspace"]).args(rest)),
        (Some("memory"), rest) => {
            run(cargo().args(["test", "--package", "wootz-ffi", "--tests", "--config", UNDER_VALGRIND]).args(rest))
        }
        (Some("python"), rest) => {
            run(cargo().args(["build", "--package", "wootz-c"]))?;
            let wootz = setup::wootz("debug")?;
            let mut python = package::python_with_package("dev")?;
            run(python.current_dir(root()).env("WOOTZ", wootz).args(["-m", "pytest"]).args(rest))
        }
        (Some("triton"), rest) => serve::test_with_tritonclient(rest),
        (Some("onnx"), rest) => conform("debug", rest),
        (Some("random"), rest) => random::test(rest),
        (Some("emulated"), rest) => emulate::test(rest),
        (Some("large"), rest) => {
            let (wootz, mut python) = (setup::wootz("debug")?, python("test")?);
            run(python.current_dir(root()).env("WOOTZ", wootz).args(["-m", "pytest", "tests/large", "-s"]).args(rest))
        }
        (Some("generate"), rest) => generate::test(rest),
        (Some("install"), rest) => wheel::test_installing(rest),
        (Some(part), _) => Err(format!(
            "there is no part {part:?}; choose rust, memory, python, triton, onnx, random, emulated, large, generate or install"
        )
        .into()),
    }
}

/// Installing packages and generating cases keep one core busy at most, so they go on beside the build.
/// No test runs meanwhile, since some have deadlines.
fn prepare_tests() -> Result {
    let prepare_python = || -> Result {
        python("test")?;
        [Suite::CASES, Suite::NODE].iter().try_for_each(|suite| suite.generate().map(drop))?;
        serve::triton_python().map(drop)
    };
    thread::scope(|scope| {
        let prepared = scope.spawn(prepare_python);
        run(cargo().args(["test", "--workspace", "--no-run"])).and(prepared.join().expect("preparing does not panic"))
    })
}

fn lint() -> Result {
    run(cargo().args(["fmt", "--all", "--check"]))?;
    run(cargo().args(["fmt", "--check", "--manifest-path", "fuzz/Cargo.toml"]))?;
    run(cargo().args(["clippy", "--workspace", "--all-targets", "--", "--deny", "warnings"]))?;
    for tool in [&["ruff", "check"][..], &["ruff", "format", "--check"], &["mypy"]] {
        run(python("lint")?.current_dir(root()).arg("-m").args(tool))?;
    }
    Ok(())
}

fn conform(profile: &str, arguments: &[OsString]) -> Result {
    let (suites, options) = match split(arguments) {
        (Some("node"), rest) => (&[Suite::NODE][..], rest),
        (Some("cases"), rest) => (&[Suite::CASES][..], rest),
        _ => (&[Suite::CASES, Suite::NODE][..], arguments),
    };
    let wootz = setup::wootz(profile)?;
    let mut outcome = Ok(());
    for suite in suites {
        let passing = root().join(format!("tests/onnx/{}.txt", suite.name));
        let mut judge = python("test")?;
        judge.env("WOOTZ", &wootz).arg(root().join("tools/referee/conform.py")).arg(suite.generate()?);
        outcome = outcome.and(run(judge.arg("--passing").arg(passing).args(options)));
    }
    outcome
}

fn zoo_folder() -> PathBuf {
    env::var_os("WOOTZ_ZOO").map_or_else(|| setup::scratch().join("zoo"), PathBuf::from)
}

fn zoo(arguments: &[OsString]) -> Result {
    run(python("zoo")?.arg(root().join("tools/zoo/make_zoo.py")).arg(zoo_folder()).args(arguments))
}

fn report(arguments: &[OsString]) -> Result {
    run(python("race")?.arg(root().join("tools/referee/report.py")).args(arguments))
}

fn race(options: &[OsString]) -> Result {
    let zoo = zoo_folder();
    if !zoo.is_dir() && !options.iter().any(|option| option == "--help" || option == "-h") {
        return Err(format!("there is no zoo in {}; make one with `cargo xtask zoo [MODEL]...`", zoo.display()).into());
    }
    let wootz = setup::wootz("release")?;
    run(python("race")?.env("WOOTZ", wootz).arg(root().join("tools/referee/race.py")).arg(zoo).args(options))
}
