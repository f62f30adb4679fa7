//! Asks the Hub for a repository's files.
//!
//! Redirects are followed here: what describes a file comes with the redirect to its content, and the token must stay
//! with the endpoint's scheme, host and port.

use std::{io::Read, sync::Arc};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::{
    Agent, Body,
    http::{Method, Request, Response, StatusCode, header},
    tls::{Certificate, TlsConfig},
};

use crate::{
    Result,
    name::{Name, RelativePath, Word},
    settings::Settings,
};

const MOST_REDIRECTS: usize = 10;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub struct Client<'a> {
    agent: Agent,
    settings: &'a Settings,
    name: &'a Name,
}

/// A file as the server describes it.
pub struct Remote {
    pub url: String,
    pub commit: Word,
    pub etag: Word,
    pub size: Option<u64>,
}

pub struct Refusal {
    pub why: String,
    /// Whether the server says that there is no such file, so that a cached one is out of date.
    pub is_absent: bool,
}

impl From<String> for Refusal {
    fn from(why: String) -> Refusal {
        Refusal { why, is_absent: false }
    }
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings, name: &'a Name) -> Client<'a> {
        // The system's roots, unlike a built-in list, include those of a company's proxy or mirror.
        let roots = rustls_native_certs::load_native_certs().certs;
        #[allow(deprecated, reason = "rustls prefers aws-lc, a large C library that every install would have to build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(roots.iter().map(|root| Certificate::from_der(root).to_owned()).into())
            .unversioned_rustls_crypto_provider(provider);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .https_only(settings.endpoint.starts_with("https:"))
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(0)
            .user_agent(concat!("wootz/", env!("CARGO_PKG_VERSION")));
        Client { agent: config.build().into(), settings, name }
    }

    pub fn locate(&self, revision: &Word, file: &RelativePath) -> Result<Remote, Refusal> {
        let Name { owner, repository, .. } = self.name;
        let parts: Vec<_> = file.parts().iter().map(|part| utf8_percent_encode(part, ESCAPED).to_string()).collect();
        let url = format!("{}/{owner}/{repository}/resolve/{revision}/{}", self.settings.endpoint, parts.join("/"));
        // A store of large files knows nothing of commits, and need not answer HEAD.
        let responses = self.follow(Method::HEAD, &url, |response| header(response, "x-linked-etag").is_some())?;
        let first = |name| responses.iter().find_map(|response| header(response, name));
        let content = |name| header(responses.last().filter(|response| response.status().is_success())?, name);
        let etag = first("x-linked-etag").or(content("etag")).map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        let (Some(commit), Some(etag)) = (first("x-repo-commit").and_then(Word::new), etag.and_then(Word::new)) else {
            return Err(format!("{} gave no valid commit and ETag for it", self.settings.endpoint).into());
        };
        let size = first("x-linked-size").or(content("content-length")).and_then(|size| size.parse().ok());
        Ok(Remote { url, commit, etag, size })
    }

    pub fn open(&self, remote: &Remote) -> Result<impl Read + use<>> {
        let mut responses = self.follow(Method::GET, &remote.url, |_| false).map_err(|refusal| refusal.why)?;
        let mut commits = responses.iter().filter_map(|response| header(response, "x-repo-commit"));
        if commits.next().is_some_and(|commit| commit != remote.commit.as_str()) {
            return Err("the repository changed during the download; try again".into());
        }
        Ok(responses.pop().expect("there is a last response").into_body().into_reader())
    }

    /// Each response, up to a success or a redirect that `is_enough`.
    fn follow(
        &self,
        method: Method,
        url: &str,
        is_enough: fn(&Response<Body>) -> bool,
    ) -> Result<Vec<Response<Body>>, Refusal> {
        let (mut url, mut responses) = (url.to_owned(), Vec::new());
        while responses.len() <= MOST_REDIRECTS {
            let response = self.send(&method, &url).map_err(|why| format!("cannot reach {}: {why}", origin(&url)))?;
            let next = match (response.status(), header(&response, "location")) {
                (StatusCode::OK, _) => None,
                (status, Some(to)) if status.is_redirection() => (!is_enough(&response)).then(|| join(&url, to)),
                (status, _) => return Err(self.refusal(status, origin(&url))),
            };
            responses.push(response);
            let Some(next) = next else { return Ok(responses) };
            url = next;
        }
        Err(format!("{} redirects without end", self.settings.endpoint).into())
    }

    fn send(&self, method: &Method, url: &str) -> Result<Response<Body>, ureq::Error> {
        let Settings { endpoint, token, metadata_timeout, download_timeout, .. } = self.settings;
        let mut request = Request::builder().method(method).uri(url).header(header::ACCEPT_ENCODING, "identity");
        if let Some(token) = token.as_ref().filter(|_| origin(url).eq_ignore_ascii_case(origin(endpoint))) {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let timeout = Some(if method == Method::HEAD { *metadata_timeout } else { *download_timeout });
        let request =
            self.agent.configure_request(request.body(())?).timeout_connect(timeout).timeout_per_read(timeout);
        self.agent.run(request.build())
    }

    fn refusal(&self, status: StatusCode, server: &str) -> Refusal {
        let advice = match (status.as_u16(), &self.settings.token) {
            (404, _) => "; check the repository, the revision and the file's path",
            (401 | 403, None) => "; if the name is right, the repository is private or gated, so set HF_TOKEN",
            (401 | 403, Some(_)) => "; if the name is right, the token has no access to the repository",
            _ => "",
        };
        Refusal { why: format!("{server} answered {status}{advice}"), is_absent: status == StatusCode::NOT_FOUND }
    }
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// The scheme and the authority.
fn origin(url: &str) -> &str {
    let authority = url.find("://").map_or(0, |at| at + 3);
    &url[..url[authority..].find(['/', '?', '#']).map_or(url.len(), |length| authority + length)]
}

/// Where a redirect from `url` to `location` leads.
fn join(url: &str, location: &str) -> String {
    let base = if location.starts_with("//") {
        &url[..url.find("//").unwrap_or(0)]
    } else if location.starts_with('/') {
        origin(url)
    } else if origin(location).contains("://") && !location.starts_with(['?', '.']) {
        ""
    } else {
        let path = url.split('?').next().unwrap_or(url);
        &path[..path.rfind('/').map_or(0, |at| at + 1)]
    };
    format!("{base}{location}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_is_resolved_and_its_origin_is_exact() {
        for (location, expected, expected_origin) in [
            ("/c?x=http://d/", "https://hub.test/c?x=http://d/", "https://hub.test"),
            ("c", "https://hub.test/a/c", "https://hub.test"),
            ("//store.test/c", "https://store.test/c", "https://store.test"),
            ("https://hub.test:8/c", "https://hub.test:8/c", "https://hub.test:8"),
            ("https://hub.test@store.test", "https://hub.test@store.test", "https://hub.test@store.test"),
        ] {
            let joined = join("https://hub.test/a/b?q=/", location);
            assert_eq!((joined.as_str(), origin(&joined)), (expected, expected_origin));
        }
    }
}
