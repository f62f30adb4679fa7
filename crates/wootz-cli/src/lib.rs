//! The `wootz` command, as a function that its program and the Python package call. It is not a stable interface.
//!
//! It ends with status 0 when done, 1 when it refuses or `check` finds a difference, with a message on standard error,
//! and 2 on wrong usage.

mod arguments;
mod bench;
mod check;
mod compile;
mod completions;
mod feed;
mod files;
mod images;
mod inputs;
mod inspect;
mod labels;
mod link_params;
mod made_up;
mod profile;
mod run;
mod serve;
mod subject;
mod summary;
mod targets;
mod terminal;
mod text;
mod timing;

use std::ffi::OsString;

use anyhow::Result;
use arguments::Command;
use clap::Parser;

/// Takes the command line, with the program's name first, and returns the exit status.
///
/// Wrong usage, `--help` and `--version` end the process.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    match obey(Command::parse_from(arguments)).and_then(|text| terminal::print(&text)) {
        Ok(()) => 0,
        Err(error) => {
            terminal::tell("error", format_args!("{error:#}"));
            1
        }
    }
}

/// Returns what to print.
fn obey(mut command: Command) -> Result<String> {
    if let Some(model) = command.model() {
        *model = subject::local(model)?;
    }
    match command {
        Command::Compile(arguments) => compile::compile(&arguments),
        Command::Run(arguments) => run::run(&arguments),
        Command::Bench(arguments) => bench::bench(&arguments),
        Command::Profile(arguments) => profile::profile(&arguments),
        Command::Check(arguments) => check::check(&arguments),
        Command::Inspect(arguments) => inspect::inspect(&arguments),
        Command::Targets => Ok(targets::targets()),
        Command::Serve(arguments) => serve::serve(arguments),
        Command::LinkParams(arguments) => link_params::link_params(&arguments),
        Command::Completions(arguments) => completions::completions(&arguments),
    }
}
