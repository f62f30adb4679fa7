//! `wootz completions`.

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::arguments::Command;

#[derive(Args)]
#[command(after_help = "For bash, add this to ~/.bashrc: source <(wootz completions bash)")]
pub struct Completions {
    shell: Shell,
}

pub fn completions(Completions { shell }: &Completions) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut Command::command(), "wootz", &mut script);
    Ok(String::from_utf8(script)?)
}
