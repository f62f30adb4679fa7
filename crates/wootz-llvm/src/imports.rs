//! Decides what a library imports.
//!
//! Invariant: every import is a listed function of libc or libm. Anything else, such as a helper that LLVM expects
//! from a compiler's runtime, is refused here, since it would otherwise fail when a user loads the library.

use crate::{Architecture, Error};
use object::{Endianness, Object, ObjectSymbol, read::elf::ElfFile64};
use std::collections::BTreeSet;

const LIBC: &str = "abort bcmp calloc clock_gettime close dladdr dlclose dlopen dlsym free getauxval \
    getenv getpid madvise malloc memchr memcmp memcpy memmove memset mmap munmap open posix_memalign pthread_create \
    pthread_getspecific pthread_join pthread_key_create pthread_key_delete pthread_setspecific pthread_sigmask \
    read sched_getaffinity sched_yield strlen syscall";

/// Each also has an `f` form.
const LIBM: &str = "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp10 exp2 expm1 \
    fabs floor fma fmax fmin fmod frexp hypot ldexp llrint llround log log10 log1p log2 lrint lround modf nearbyint \
    pow remainder rint round roundeven sin sincos sinh sqrt tan tanh tgamma trunc";

/// The functions that one system library has to supply, each with the glibc version to ask for, if any.
pub struct Imports {
    pub architecture: Architecture,
    pub soname: &'static str,
    pub functions: Vec<(String, Option<&'static str>)>,
}

/// What `objects` use and do not define.
pub fn imports(architecture: Architecture, objects: &[&[u8]]) -> Result<[Imports; 2], Error> {
    let (mut used, mut defined) = (BTreeSet::new(), BTreeSet::from(["_GLOBAL_OFFSET_TABLE_"]));
    for &bytes in objects {
        let unreadable = |error: object::Error| Error::Link(format!("an object file is unreadable: {error}"));
        let file = ElfFile64::<Endianness>::parse(bytes).map_err(unreadable)?;
        for symbol in file.symbols().filter(ObjectSymbol::is_global) {
            let names = if symbol.is_undefined() { &mut used } else { &mut defined };
            names.insert(symbol.name().map_err(unreadable)?);
        }
    }
    let [mut libc, mut libm] =
        ["libc.so.6", "libm.so.6"].map(|soname| Imports { architecture, soname, functions: Vec::new() });
    let mut unknown = Vec::new();
    for &name in used.difference(&defined) {
        let import = (name.into(), version(architecture, name));
        if LIBC.split(' ').any(|listed| listed == name) {
            libc.functions.push(import);
        } else if LIBM.split(' ').any(|listed| matches!(name.strip_prefix(listed), Some("" | "f"))) {
            libm.functions.push(import);
        } else {
            unknown.push(name);
        }
    }
    if !unknown.is_empty() {
        let names = unknown.join(", ");
        return Err(Error::Link(format!("the code needs symbols that a model may not import: {names}")));
    }
    Ok([libc, libm])
}

/// An unversioned reference binds to glibc's first version of a function. For these, that one is slower or takes
/// other arguments. glibc came to AArch64 with 2.17, so no older version exists there. musl ignores versions.
fn version(architecture: Architecture, name: &str) -> Option<&'static str> {
    match name {
        "sched_getaffinity" if architecture == Architecture::X86_64 => Some("GLIBC_2.3.4"),
        "memcpy" if architecture == Architecture::X86_64 => Some("GLIBC_2.14"),
        "expf" | "exp2f" | "logf" | "log2f" | "powf" => Some("GLIBC_2.27"),
        "exp" | "exp2" | "log" | "log2" | "pow" => Some("GLIBC_2.29"),
        _ => None,
    }
}
