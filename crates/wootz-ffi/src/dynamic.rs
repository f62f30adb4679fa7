//! Opens the files of libraries, and drives the dynamic loader.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    fs::{self, File},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    ptr::NonNull,
};

const RTLD_NOW: c_int = 2;
const RTLD_NOLOAD: c_int = 4;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlclose(library: *mut c_void) -> c_int;
    safe fn dlerror() -> *const c_char;
}

/// Refuses anything but a regular file, with the kind `InvalidInput`.
pub fn open_file(path: &Path) -> io::Result<File> {
    // Checked first, since opening a pipe would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
    }
    File::open(path)
}

/// Spells an absolute path in a way that no other file at that path shares.
///
/// The dynamic loader returns what it already holds under a name without looking at the file. A mapped file keeps
/// its inode number to itself, so the number's bits go in front, as `/.` and `//.`, which lead nowhere.
pub fn spell_with_inode(path: &Path, inode: u64) -> CString {
    let bits = (0..u64::BITS - inode.leading_zeros()).map(|bit| if inode >> bit & 1 == 0 { "/." } else { "//." });
    let name = [bits.collect::<String>().as_bytes(), path.as_os_str().as_encoded_bytes()].concat();
    CString::new(name).expect("the path of a file that was opened holds no NUL")
}

/// Fails unless `path` still names the file that was examined before it was loaded.
pub fn check_not_replaced(path: &Path, inode: u64) -> io::Result<()> {
    match fs::metadata(path)?.ino() == inode {
        true => Ok(()),
        false => Err(io::Error::other("it was replaced while it was being loaded")),
    }
}

/// Keeps a library loaded.
#[derive(Debug)]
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
    /// Loads a library with every import resolved, or returns what the loader said.
    ///
    /// # Safety
    /// The library's initialisers are sound.
    pub unsafe fn open(name: &CStr) -> Result<Self, String> {
        // SAFETY: the caller's promise. A message lasts until this thread's next call of the loader.
        unsafe {
            NonNull::new(dlopen(name.as_ptr(), RTLD_NOW)).map(Self).ok_or_else(|| {
                let said = dlerror().as_ref().map_or(c"out of memory", |said| CStr::from_ptr(said));
                said.to_string_lossy().into()
            })
        }
    }

    /// The library of that name, if the process has loaded it.
    pub fn if_loaded(name: &CStr) -> Option<Self> {
        // Asking glibc for a library that is not loaded makes it search the disk. If another thread forks meanwhile,
        // the child's loader can be left with a dangling pointer.
        let is_absent = |maps: Vec<u8>| !String::from_utf8_lossy(&maps).contains(&*name.to_string_lossy());
        if fs::read("/proc/self/maps").is_ok_and(is_absent) {
            return None;
        }
        // SAFETY: `RTLD_NOLOAD` runs no code.
        NonNull::new(unsafe { dlopen(name.as_ptr(), RTLD_NOW | RTLD_NOLOAD) }).map(Self)
    }

    pub fn symbol(&self, name: &str) -> Option<NonNull<c_void>> {
        let name = CString::new(name).ok()?;
        // SAFETY: the handle is open.
        NonNull::new(unsafe { dlsym(self.0.as_ptr(), name.as_ptr()) })
    }

    /// # Safety
    /// `F` is a pointer to a function of the symbol's type, and is not called after `self` is dropped.
    pub unsafe fn function<F: Copy>(&self, name: &str) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<NonNull<c_void>>()) };
        // SAFETY: the caller's promise.
        self.symbol(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }
}
