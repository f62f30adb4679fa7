//! Downloads a model named `hf:OWNER/REPO/FILE`, with its external data, into the cache that `huggingface_hub` uses.
//!
//! This crate is internal to wootz, and may change in any release. Depend on `wootz` instead.
//!
//! Invariants: nothing is written outside the repository's part of the cache, whatever the name, the model or the
//! server says; the token goes only to the endpoint's own origin; and the file that is returned is an ONNX model, never
//! a library, which its caller might run.

mod cache;
mod client;
mod name;
mod settings;

use std::{
    io::{Read, Write},
    path::{Path, PathBuf},
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use wootz_onnx::ModelFile;

use crate::{
    cache::Cache,
    client::{Client, Remote},
    name::{Name, RelativePath},
    settings::Settings,
};

/// Why a model was not downloaded.
#[derive(Debug, thiserror::Error)]
#[error("cannot get {name}: {why}")]
pub struct Error {
    name: String,
    why: String,
}

type Result<T, E = String> = std::result::Result<T, E>;

/// Whether `model` names a file on Hugging Face, and not a local one.
pub fn is_remote(model: &Path) -> bool {
    model.as_os_str().as_encoded_bytes().starts_with(name::PREFIX.as_bytes())
}

/// The local path of `model`, which is `model` itself unless it [is remote](is_remote).
///
/// A download shows its progress if standard error is a terminal, and is given up once `is_cancelled` says so.
pub fn resolve(model: &Path, is_cancelled: &mut dyn FnMut() -> bool) -> Result<PathBuf, Error> {
    if !is_remote(model) {
        return Ok(model.into());
    }
    let outcome = Name::parse(model).and_then(|name| fetch(&name, &Settings::from_environment()?, is_cancelled));
    outcome.map_err(|why| Error { name: model.display().to_string(), why })
}

fn fetch(name: &Name, settings: &Settings, is_cancelled: &mut dyn FnMut() -> bool) -> Result<PathBuf> {
    let cache = Cache::new(&settings.cache, name);
    let cached = || {
        let commit = cache.commit(&name.revision)?;
        let model = cache.snapshot(&commit, &name.file);
        let data = external_data(&model, name).ok()?;
        data.iter().all(|file| cache.snapshot(&commit, file).is_file()).then_some(model)
    };
    if settings.offline {
        return cached().ok_or_else(|| format!("HF_HUB_OFFLINE is set, and it is not all in {}", cache.display()));
    }
    if let Some(model) = name.is_pinned().then(cached).flatten() {
        return Ok(model);
    }

    let client = Client::new(settings, name);
    let remote = match client.locate(&name.revision, &name.file) {
        Ok(remote) => remote,
        Err(refusal) if refusal.is_absent => return Err(refusal.why),
        Err(refusal) => return cached().ok_or(refusal.why),
    };
    let mut download = |remote: &Remote, file: &RelativePath| {
        cache.add(&remote.commit, file, &remote.etag, |blob| {
            copy(client.open(remote)?, blob, remote.size, &progress_bar(settings, remote, file), is_cancelled)
        })
    };
    let (commit, model) = (&remote.commit, download(&remote, &name.file)?);
    for file in external_data(&model, name)?.iter().filter(|file| !cache.snapshot(commit, file).is_file()) {
        // A mirror may know only branches, so the commit is named only if the branch has moved meanwhile.
        let current = client.locate(&name.revision, file).ok().filter(|remote| remote.commit == *commit);
        let located = current.map_or_else(|| client.locate(commit, file), Ok).map_err(|refusal| refusal.why);
        located
            .and_then(|remote| download(&Remote { commit: commit.clone(), ..remote }, file))
            .map_err(|why| format!("its external data {file}: {why}"))?;
    }
    // Last, so that a failure leaves an earlier snapshot usable offline.
    cache.remember(&name.revision, commit)?;
    Ok(model)
}

/// Where the external data of `name`, whose own file is at `model`, lies in the repository.
fn external_data(model: &Path, name: &Name) -> Result<Vec<RelativePath>> {
    let locations = ModelFile::open(model).map_err(|error| error.to_string())?.external_files();
    locations
        .iter()
        .map(|location| name.file.beside(location).map_err(|why| format!("its external data {why}")))
        .collect()
}

fn progress_bar(settings: &Settings, remote: &Remote, file: &RelativePath) -> ProgressBar {
    if !settings.shows_progress {
        return ProgressBar::hidden();
    }
    let (bar, template) = match remote.size {
        Some(size) => {
            (ProgressBar::new(size), "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left")
        }
        None => (ProgressBar::no_length(), "{msg} {bytes}, {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("a valid template");
    bar.with_style(style).with_message(file.to_string()).with_finish(ProgressFinish::AndClear)
}

fn copy(
    body: impl Read,
    blob: &mut dyn Write,
    size: Option<u64>,
    bar: &ProgressBar,
    is_cancelled: &mut dyn FnMut() -> bool,
) -> Result<()> {
    const PIECE_BYTES: u64 = 1 << 18;
    let (mut body, mut received) = (bar.wrap_read(body), 0);
    loop {
        if is_cancelled() {
            return Err("the download was cancelled".into());
        }
        let piece = std::io::copy(&mut body.by_ref().take(PIECE_BYTES), blob)
            .map_err(|why| format!("the download failed: {why}"))?;
        received += piece;
        match size {
            Some(size) if received > size || piece == 0 && received < size => {
                return Err(format!("the server announced {size} bytes, but sent {received}"));
            }
            _ if piece == 0 => return Ok(()),
            _ => {}
        }
    }
}
