//! The `wootz` program.

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    wootz_cli::main(env::args_os()).into()
}
