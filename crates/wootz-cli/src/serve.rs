//! `wootz serve`.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use clap::Args;
use wootz_serve::{Event, Server, Settings};

use crate::{
    arguments::{Build, Call, parse_threads},
    inputs::Source,
    subject,
    terminal::tell,
};

#[derive(Args)]
pub struct Serve {
    /// ONNX files or libraries, each named after its file's stem or by NAME=PATH
    #[arg(value_name = "MODEL|LIBRARY", required = true)]
    subjects: Vec<PathBuf>,
    /// The port to listen on; 0 takes any free one
    #[arg(long, value_name = "P", default_value_t = Settings::default().address.port())]
    port: u16,
    /// The address to listen on; 0.0.0.0 opens the server to the network, with no authentication
    #[arg(long, value_name = "ADDRESS", default_value_t = Settings::default().address.ip())]
    host: IpAddr,
    /// How many threads all runs share; 0 means the usable cores
    #[arg(long, value_name = "N", env = "WOOTZ_NUM_THREADS", hide_env_values = true)]
    #[arg(default_value_t = 0, value_parser = parse_threads)]
    threads: usize,
    /// A longer request gets status 413
    #[arg(long, value_name = "N", default_value_t = Settings::default().max_body_bytes)]
    max_body_bytes: usize,
    /// How many requests may be arriving or waiting for a core; any more get status 503
    #[arg(long, value_name = "N", default_value_t = Settings::default().max_queue)]
    max_queue: NonZeroUsize,
    /// Let clients have the server read and write any POSIX shared memory that it can open
    #[arg(long)]
    allow_shared_memory: bool,
    #[command(flatten)]
    build: Build,
}

pub fn serve(arguments: Serve) -> Result<String> {
    let is_found = |path: &Path| wootz_hub::is_remote(path) || path.exists();
    let sources =
        arguments.subjects.iter().map(|subject| Source::parse(subject, is_found)).collect::<Result<Vec<_>>>()?;
    let mut settings = Settings::default();
    settings.address = SocketAddr::new(arguments.host, arguments.port);
    settings.threads = NonZeroUsize::new(arguments.threads).unwrap_or(settings.threads);
    settings.max_body_bytes = arguments.max_body_bytes;
    settings.max_queue = arguments.max_queue;
    settings.allow_shared_memory = arguments.allow_shared_memory;
    // The port is taken first, so that a clash does not wait for a compile.
    let mut server = Server::bind(settings)?;

    let Serve { threads, build, .. } = arguments;
    let mut call = Call { subject: PathBuf::new(), inputs: vec![], threads, images: Default::default(), build };
    let mut names = Vec::new();
    for Source { name, path } in sources {
        let name = name.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into());
        server.check_name(&name).map_err(|error| anyhow!("{error}; choose a name with NAME={}", path.display()))?;
        call.subject = subject::local(&path)?;
        subject::refuse_sizes(&call.subject, &call.build.sizes)?;
        server.add(&name, subject::load(&call).with_context(|| format!("model {name:?}"))?.library)?;
        names.push(name);
    }
    server.run(|event| match event {
        Event::Listening(address) => tell("serving", format_args!("{} at http://{address}", names.join(", "))),
        Event::Stopping => tell("stopping", "finishing the requests in flight; a second signal abandons them"),
        _ => {}
    })?;
    Ok(String::new())
}
