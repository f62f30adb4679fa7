//! Loads a library through its preface.
//!
//! The code that is loaded is that of the file which the path names now, whatever was loaded from it before.

use super::{
    imports,
    preface::preface,
    survey::{Origin, Survey, unreadable},
};
use crate::{
    Error, Result,
    dynamic::{Handle, check_not_replaced, spell_with_inode},
    lock::Lock,
};
use std::{
    collections::BTreeMap,
    ffi::{CString, c_char, c_int, c_uint},
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::fs::MetadataExt,
    },
    path::{self, Path},
    sync::Arc,
};

const MFD_CLOEXEC: c_uint = 1;

unsafe extern "C" {
    fn memfd_create(name: *const c_char, flags: c_uint) -> c_int;
}

/// Loads the library that was surveyed, with every import resolved.
pub fn open(path: &Path, survey: &Survey) -> Result<Arc<Handle>> {
    /// Other makers' libraries are kept for good, since the objects that they return have their deleters in them.
    static KEPT: Lock<BTreeMap<CString, Arc<Handle>>> = Lock::new(BTreeMap::new());

    // Ours may have no name but their descriptor's. Others may look for their dependencies beside their real file.
    let is_ours = matches!(survey.origin, Origin::Wootz(_));
    let path = if is_ours { path::absolute(path) } else { fs::canonicalize(path) }.map_err(unreadable)?;
    let name = spell_with_inode(&path, survey.inode);
    if let Some(handle) = KEPT.with(|kept| kept.get(&name).cloned()) {
        return Ok(handle);
    }
    let supplied: Vec<_> = survey.imports.iter().filter_map(|name| Some((&**name, imports::function(name)?))).collect();
    let (_file, preface) = in_memory(&preface(survey.machine, name.to_bytes(), &supplied))
        .map_err(|error| unreadable(error).context("cannot make a file in memory"))?;
    // SAFETY: whoever calls `Module::load` trusts the library's initialisers.
    let handle = unsafe { Handle::open(&preface) }.map_err(|said| {
        let said = said.replace(&format!("{}: ", name.to_string_lossy()), "");
        let is_about_preface = said.starts_with(&*preface.to_string_lossy());
        Error::runtime_error(if is_about_preface { "it is not for this kind of machine" } else { &said })
    })?;
    check_not_replaced(&path, survey.inode).map_err(unreadable)?;
    let handle = Arc::new(handle);
    if !is_ours {
        // If another thread was first, its handle serves as well.
        KEPT.with(|kept| _ = kept.entry(name).or_insert_with(|| handle.clone()));
    }
    Ok(handle)
}

/// A file with these contents, and a name that leads to it while it is open.
fn in_memory(contents: &[u8]) -> io::Result<(File, CString)> {
    // SAFETY: the name is a C string, and a new descriptor has no other owner.
    let mut file = unsafe {
        match memfd_create(c"wootz-preface".as_ptr(), MFD_CLOEXEC) {
            -1 => return Err(io::Error::last_os_error()),
            descriptor => File::from_raw_fd(descriptor),
        }
    };
    file.write_all(contents)?;
    // Debuggers open this name too, so it must not say "self".
    let path = fs::canonicalize("/proc/self/fd")?.join(file.as_raw_fd().to_string());
    let name = spell_with_inode(&path, file.metadata()?.ino());
    Ok((file, name))
}
