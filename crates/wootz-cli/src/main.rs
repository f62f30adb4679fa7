//! The `wootz` command.
//!
//! It ends with status 0 when done, 1 when it refuses or `check` finds a difference, with a message on standard error,
//! and 2 on wrong usage.

mod arguments;
mod bench;
mod check;
mod compile;
mod cost;
mod difference;
mod files;
mod inputs;
mod inspect;
mod link_params;
mod made_up;
mod profile;
mod run;
mod serve;
mod subject;
mod summary;
mod targets;
mod terminal;

use std::process::ExitCode;

use arguments::Command;
use clap::Parser;

fn main() -> ExitCode {
    let report = match Command::parse() {
        Command::Compile(arguments) => compile::compile(&arguments),
        Command::Run(arguments) => run::run(&arguments),
        Command::Bench(arguments) => bench::bench(&arguments),
        Command::Profile(arguments) => profile::profile(&arguments),
        Command::Check(arguments) => check::check(&arguments),
        Command::Inspect(arguments) => inspect::inspect(&arguments),
        Command::Targets => Ok(targets::targets()),
        Command::Serve(arguments) => serve::serve(arguments),
        Command::LinkParams(arguments) => link_params::link_params(&arguments),
    };
    match report.and_then(|text| terminal::print(&text)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::tell("error", format_args!("{error:#}"));
            ExitCode::FAILURE
        }
    }
}
