//! Makes what the tasks need: the compiler, a Python environment and generated test data.
//!
//! A product is stamped with the text it was made from only once it is complete, so an interrupted or outdated one
//! is made again.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::Result;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("xtask lies in crates/")
}

pub fn target() -> PathBuf {
    let program = env::current_exe().expect("the program knows its own path");
    program.ancestors().nth(2).expect("cargo builds xtask in TARGET/PROFILE/").into()
}

pub fn scratch() -> PathBuf {
    target().join("xtask")
}

pub fn run(command: &mut Command) -> Result {
    let words: Vec<_> = [command.get_program()].into_iter().chain(command.get_args()).map(Path::new).collect();
    let words: Vec<_> = words.iter().map(|word| word.strip_prefix(root()).unwrap_or(word).to_string_lossy()).collect();
    let line = words.join(" ");
    eprintln!("$ {line}");
    let status = command.status().map_err(|error| format!("cannot start `{line}`: {error}"))?;
    if status.success() { Ok(()) } else { Err(format!("`{line}` failed ({status})").into()) }
}

pub fn cargo() -> Command {
    let mut command = Command::new("cargo");
    command.current_dir(root());
    command
}

/// Builds the `wootz` program, and returns its path.
pub fn wootz(profile: &str) -> Result<PathBuf> {
    run(cargo().args(["build", "--bin", "wootz"]).args((profile == "release").then_some("--release")))?;
    Ok(target().join(profile).join("wootz"))
}

fn requirements(purpose: &str) -> PathBuf {
    root().join(format!("tools/requirements/{purpose}.txt"))
}

/// An interpreter that has the packages listed for `purpose`.
pub fn python(purpose: &str) -> Result<Command> {
    let interpreter = match env::var_os("WOOTZ_PYTHON") {
        Some(path) => path.into(),
        None => install("python", purpose)?,
    };
    let mut command = Command::new(interpreter);
    command.env("ORT_DISABLE_TELEMETRY", "1");
    Ok(command)
}

/// Adds the packages listed for `purpose` to an environment, and returns its interpreter.
pub fn install(environment: &str, purpose: &str) -> Result<PathBuf> {
    let home = scratch().join(environment);
    let interpreter = home.join("bin/python");
    make(&home.join("created.stamp"), &[], || {
        run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&home)).map_err(|error| {
            format!("{error}\nPython 3.11 or later is needed, with its venv module (on Debian, python3-venv)").into()
        })
    })?;
    make(&home.join(format!("{purpose}.stamp")), &[requirements(purpose)], || {
        let pip = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"];
        run(Command::new(&interpreter).args(pip).arg(requirements(purpose)))
    })?;
    Ok(interpreter)
}

/// A folder of models with inputs and expected outputs, written by a script.
pub struct Suite {
    pub name: &'static str,
    script: &'static str,
}

impl Suite {
    pub const NODE: Suite = Suite { name: "node", script: "tools/cases/make_node_tests.py" };
    pub const CASES: Suite = Suite { name: "cases", script: "tools/cases/make_cases.py" };

    pub fn generate(&self) -> Result<PathBuf> {
        let (folder, script) = (scratch().join(self.name), root().join(self.script));
        make(&folder.join("generated.stamp"), &[script.clone(), requirements("test")], || {
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            run(python("test")?.arg(&script).arg(&folder))
        })?;
        Ok(folder)
    }
}

/// Runs `recipe` unless it has already succeeded with `sources` as they are now.
fn make(stamp: &Path, sources: &[PathBuf], recipe: impl FnOnce() -> Result) -> Result {
    let text = sources.iter().map(fs::read_to_string).collect::<std::io::Result<String>>()?;
    if !fs::read_to_string(stamp).is_ok_and(|stamped| stamped == text) {
        recipe()?;
        fs::write(stamp, text)?;
    }
    Ok(())
}
