//! One repository's part of the cache, laid out as `huggingface_hub` does:
//!
//! ```text
//! models--OWNER--REPO/blobs/ETAG               a file's content, which appears only once it is whole
//!                    /snapshots/COMMIT/FILE    a relative link to a blob
//!                    /refs/REVISION            a commit
//! .locks/models--OWNER--REPO/ETAG.lock         held while a blob is written
//! ```

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::symlink,
    path::{Display, Path, PathBuf},
};

use wootz_llvm::Draft;

use crate::{
    Result,
    name::{Name, RelativePath, Word},
};

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, name: &Name) -> Cache {
        let repository = format!("models--{}--{}", name.owner, name.repository);
        Cache { folder: root.join(&repository), locks: root.join(".locks").join(repository) }
    }

    pub fn display(&self) -> Display<'_> {
        self.folder.display()
    }

    /// The commit that `revision` was at when it was last fetched.
    pub fn commit(&self, revision: &Word) -> Option<Word> {
        if revision.is_commit() {
            return Some(revision.clone());
        }
        Word::new(fs::read_to_string(self.folder.join("refs").join(revision.as_str())).ok()?.trim())
    }

    pub fn remember(&self, revision: &Word, commit: &Word) -> Result<()> {
        // A cache that is up to date may be read-only.
        if revision.is_commit() || self.commit(revision).as_ref() == Some(commit) {
            return Ok(());
        }
        let refs = self.folder.join("refs");
        let write = || {
            fs::create_dir_all(&refs)?;
            let draft = Draft::new(&refs.join(revision.as_str()), 0o666)?;
            draft.file().write_all(commit.as_str().as_bytes())?;
            draft.publish()
        };
        write().map_err(|why| self.unwritable(why))
    }

    pub fn snapshot(&self, commit: &Word, file: &RelativePath) -> PathBuf {
        self.folder.join(format!("snapshots/{commit}/{file}"))
    }

    /// Puts `file` into a snapshot, and returns its path. `download` is called only if the content is missing.
    pub fn add(
        &self,
        commit: &Word,
        file: &RelativePath,
        etag: &Word,
        download: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<PathBuf> {
        let (link, blobs) = (self.snapshot(commit, file), self.folder.join("blobs"));
        if link.is_file() {
            return Ok(link);
        }
        let unwritable = |why| self.unwritable(why);
        let folders = [&self.locks, &blobs, link.parent().expect("a snapshot holds the link")];
        folders.iter().try_for_each(fs::create_dir_all).map_err(unwritable)?;
        let lock = File::create(self.locks.join(format!("{etag}.lock"))).map_err(unwritable)?;
        lock.lock().map_err(unwritable)?;

        let blob = blobs.join(etag.as_str());
        if !blob.is_file() {
            let content = Draft::new(&blob, 0o666).map_err(unwritable)?;
            download(&mut content.file())?;
            content.file().sync_data().and_then(|()| content.publish()).map_err(unwritable)?;
        }
        if !link.is_file() {
            let _ = fs::remove_file(&link); // It may lead to a blob that was deleted.
            symlink(format!("{}blobs/{etag}", "../".repeat(file.parts().len() + 1)), &link).map_err(unwritable)?;
        }
        Ok(link)
    }

    fn unwritable(&self, why: io::Error) -> String {
        format!("cannot write to {}: {why}", self.display())
    }
}
