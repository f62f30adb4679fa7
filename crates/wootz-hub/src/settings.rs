//! The environment variables that `huggingface_hub` reads, with its defaults.

use std::{
    env, fs,
    path::{Path, PathBuf},
    time::Duration,
};

use crate::Result;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Settings {
    /// A scheme, an authority and perhaps a path, with no slash at the end.
    pub endpoint: String,
    pub token: Option<String>,
    pub cache: PathBuf,
    pub offline: bool,
    pub shows_progress: bool,
    pub metadata_timeout: Duration,
    pub download_timeout: Duration,
}

impl Settings {
    pub fn from_environment() -> Result<Settings> {
        let endpoint = text("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        if !["https://", "http://"].iter().any(|scheme| endpoint.starts_with(scheme)) {
            return Err(format!("HF_ENDPOINT is {endpoint:?}, which does not start with https:// or http://"));
        }
        let caches = || path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = path("HF_HOME").or_else(|| Some(caches()?.join("huggingface")));
        let in_home = |name: &str| Some(home.as_ref()?.join(name));
        let saved_token = || trimmed(&fs::read_to_string(path("HF_TOKEN_PATH").or_else(|| in_home("token"))?).ok()?);
        let cache = path("HF_HUB_CACHE").or_else(|| in_home("hub"));
        Ok(Settings {
            endpoint: endpoint.trim_end_matches('/').into(),
            token: text("HF_TOKEN").or_else(saved_token),
            cache: cache.ok_or("there is no home folder for the cache; set HF_HOME")?,
            offline: flag("HF_HUB_OFFLINE"),
            shows_progress: !flag("HF_HUB_DISABLE_PROGRESS_BARS"),
            metadata_timeout: timeout("HF_HUB_ETAG_TIMEOUT"),
            download_timeout: timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
        })
    }
}

fn trimmed(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

fn text(name: &str) -> Option<String> {
    trimmed(&env::var_os(name)?.to_string_lossy())
}

fn flag(name: &str) -> bool {
    text(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_ascii_lowercase().as_str()))
}

fn timeout(name: &str) -> Duration {
    let seconds = text(name).and_then(|value| value.parse::<u32>().ok()).filter(|&seconds| seconds > 0);
    seconds.map_or(DEFAULT_TIMEOUT, |seconds| Duration::from_secs(seconds.into()))
}

fn path(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name).filter(|value| !value.is_empty())?;
    match Path::new(&value).strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => Some(value.into()),
    }
}
