//! The only texts that become parts of paths and addresses. None can lead out of the folder that it is joined to.

use std::{fmt, path::Path};

use crate::Result;

pub const PREFIX: &str = "hf:";
const FORM: &str = "expected hf:OWNER/REPO/FILE or hf:OWNER/REPO@REVISION/FILE";

pub struct Name {
    pub owner: Word,
    pub repository: Word,
    pub revision: Word,
    pub file: RelativePath,
}

impl Name {
    pub fn parse(model: &Path) -> Result<Name> {
        let text = model.to_str().and_then(|text| text.strip_prefix(PREFIX)).ok_or(FORM)?;
        let [owner, repository, file] = text.splitn(3, '/').collect::<Vec<_>>()[..] else { return Err(FORM.into()) };
        let (repository, revision) = repository.split_once('@').unwrap_or((repository, "main"));
        // The cache's folder joins the two with "--".
        let part = |text: &str| Word::new(text).filter(|_| !text.contains("--"));
        let (Some(owner), Some(repository), Some(revision)) = (part(owner), part(repository), Word::new(revision))
        else {
            return Err(FORM.into());
        };
        Ok(Name { owner, repository, revision, file: RelativePath::new(file)? })
    }

    /// Whether the revision is a commit, whose files never change.
    pub fn is_pinned(&self) -> bool {
        self.revision.is_commit()
    }
}

/// One plain component: letters, digits, `-`, `_` and `.`, but not dots alone.
#[derive(Clone, PartialEq)]
pub struct Word(String);

impl Word {
    pub fn new(text: &str) -> Option<Word> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        (is_plain && text.bytes().any(|byte| byte != b'.')).then(|| Word(text.into()))
    }

    pub fn is_commit(&self) -> bool {
        self.0.len() == 40 && self.0.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A file in a repository.
pub struct RelativePath(Vec<String>);

impl RelativePath {
    fn new(text: &str) -> Result<RelativePath> {
        let parts: Vec<_> = text.split('/').filter(|part| !["", "."].contains(part)).map(String::from).collect();
        let climbs = text.starts_with('/') || parts.iter().any(|part| part == "..");
        if parts.is_empty() || climbs || text.contains(char::is_control) {
            return Err(format!("{text:?} must be a file's relative path, without \"..\""));
        }
        Ok(RelativePath(parts))
    }

    /// The file at `location` from this one's folder.
    pub fn beside(&self, location: &str) -> Result<RelativePath> {
        Ok(RelativePath([&self.0[..self.0.len() - 1], &RelativePath::new(location)?.0].concat()))
    }

    pub fn parts(&self) -> &[String] {
        &self.0
    }
}

impl fmt::Display for RelativePath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.join("/"))
    }
}
