//! The `wootz` program.

use std::{env, process::ExitCode};

fn main() -> ExitCode {
    // A limit on the size of files is then an error like a full disk, and not the end of the process.
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    wootz_cli::main(env::args_os()).into()
}
