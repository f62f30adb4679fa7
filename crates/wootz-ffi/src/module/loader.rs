//! Drives the dynamic loader.
//!
//! The code that is loaded is that of the file which the path names now, whatever was loaded from it before.

use super::{
    imports,
    preface::preface,
    survey::{Origin, Survey, unreadable},
};
use crate::{Error, Result, lock::Lock};
use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, c_char, c_int, c_uint, c_void},
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::fs::MetadataExt,
    },
    path::Path,
    ptr::NonNull,
    sync::Arc,
};

const RTLD_NOW: c_int = 2;
const RTLD_NOLOAD: c_int = 4;
const MFD_CLOEXEC: c_uint = 1;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlclose(library: *mut c_void) -> c_int;
    safe fn dlerror() -> *const c_char;
    fn memfd_create(name: *const c_char, flags: c_uint) -> c_int;
}

/// Keeps a library loaded.
pub struct Handle(NonNull<c_void>);

// SAFETY: any thread may use a handle of the dynamic loader.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: whatever points into the library holds its handle.
        unsafe { dlclose(self.0.as_ptr()) };
    }
}

impl Handle {
    /// The library of that name, if the process has loaded it.
    pub fn if_loaded(name: &CStr) -> Option<Self> {
        // SAFETY: `RTLD_NOLOAD` runs no code.
        NonNull::new(unsafe { dlopen(name.as_ptr(), RTLD_NOW | RTLD_NOLOAD) }).map(Self)
    }

    pub fn symbol(&self, name: &str) -> Option<NonNull<c_void>> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is open.
        NonNull::new(unsafe { dlsym(self.0.as_ptr(), name.as_ptr()) })
    }
}

/// Loads the library that was surveyed, with every import resolved.
pub fn open(path: &Path, survey: &Survey) -> Result<Arc<Handle>> {
    /// Other makers' libraries are kept for good, since the objects that they return have their deleters in them.
    static KEPT: Lock<BTreeMap<CString, Arc<Handle>>> = Lock::new(BTreeMap::new());

    let path = fs::canonicalize(path).map_err(unreadable)?;
    let name = spell_with_inode(&path, survey.inode);
    if let Some(handle) = KEPT.with(|kept| kept.get(&name).cloned()) {
        return Ok(handle);
    }
    let supplied: Vec<_> = survey.imports.iter().filter_map(|name| Some((&**name, imports::function(name)?))).collect();
    let (_file, preface) = in_memory(&preface(survey.machine, name.to_bytes(), &supplied))
        .map_err(|error| unreadable(error).context("cannot make a file in memory"))?;
    // SAFETY: whoever calls `Module::load` trusts the library's initialisers.
    let Some(handle) = NonNull::new(unsafe { dlopen(preface.as_ptr(), RTLD_NOW) }).map(Handle) else {
        // SAFETY: after a failure there is a message, which lasts until this thread's next call of the loader.
        let said = unsafe { CStr::from_ptr(dlerror()) }.to_string_lossy();
        let said = said.replace(&format!("{}: ", name.to_string_lossy()), "");
        let is_about_preface = said.starts_with(&*preface.to_string_lossy());
        return Err(Error::runtime_error(if is_about_preface { "it is not for this kind of machine" } else { &said }));
    };
    if fs::metadata(&path).map_err(unreadable)?.ino() != survey.inode {
        return Err(Error::runtime_error("it was replaced while it was being loaded"));
    }
    let handle = Arc::new(handle);
    if !matches!(survey.origin, Origin::Wootz(_)) {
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

/// Spells an absolute path in a way that no other file at that path shares.
///
/// The dynamic loader returns what it already holds under a name without looking at the file. A mapped file keeps
/// its inode number to itself, so the number's bits go in front, as `/.` and `//.`, which lead nowhere.
fn spell_with_inode(path: &Path, inode: u64) -> CString {
    let bits = (0..u64::BITS - inode.leading_zeros()).map(|bit| if inode >> bit & 1 == 0 { "/." } else { "//." });
    let name = [bits.collect::<String>().as_bytes(), path.as_os_str().as_encoded_bytes()].concat();
    CString::new(name).expect("a path that the system gave holds no NUL")
}
