//! Runs the targets of `fuzz/` under cargo-fuzz, from seeds that are made for them.

use std::{ffi::OsString, fs, process::Command};

use crate::{
    Result,
    setup::{self, Suite, cargo, python, root, run},
    split,
};

const TARGETS: [&str; 4] = ["model", "stored", "driver", "server"];

/// Without a sanitizer, stable Rust will do. Assertions and overflow checks stay on.
const BUILD: [&str; 6] = ["--sanitizer", "none", "--debug-assertions", "--release", "--codegen-units", "16"];

/// Runs the named target, or each in turn. The other arguments are libFuzzer's, and override ours.
pub fn fuzz(arguments: &[OsString]) -> Result {
    let (targets, options) = match split(arguments) {
        (Some(name), rest) if TARGETS.contains(&name) => (vec![name], rest),
        (Some(name), _) if !name.starts_with('-') => {
            return Err(format!("there is no fuzz target {name:?}; choose among {}", TARGETS.join(", ")).into());
        }
        _ => (TARGETS.into(), arguments),
    };
    let home = setup::scratch().join("fuzz");
    let (program, corpus, temporary) = (home.join("bin/cargo-fuzz"), home.join("corpus"), home.join("tmp"));
    if !program.exists() {
        run(cargo().args(["install", "cargo-fuzz@^0.13", "--locked", "--debug", "--root"]).arg(&home))?;
    }
    // The targets get the dependencies' versions that wootz itself has.
    fs::copy(root().join("Cargo.lock"), root().join("fuzz/Cargo.lock"))?;
    let (wootz, suites) = (setup::wootz("debug")?, [Suite::NODE.generate()?, Suite::CASES.generate()?]);
    run(python("test")?.env("WOOTZ", wootz).arg(root().join("tools/fuzz/seeds.py")).arg(&corpus).args(suites))?;
    for target in targets {
        fs::create_dir_all(&temporary)?;
        let mut fuzzer = Command::new(&program);
        fuzzer
            .current_dir(root())
            .env("TMPDIR", &temporary)
            .arg("run")
            .args(BUILD)
            .arg(target)
            .arg(corpus.join(target));
        let outcome = run(fuzzer.args(["--", "-max_total_time=600", "-timeout=30", "-rss_limit_mb=0"]).args(options));
        fs::remove_dir_all(&temporary)?;
        outcome?;
    }
    Ok(())
}
