//! The kinds of file that a model is linked into, and the symbols that each shows.

use crate::lookup;

/// A kind of file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Container {
    /// A shared library.
    #[default]
    Shared,
    /// One position-independent object file.
    Object,
    /// A static library of that object.
    Archive,
}

impl Container {
    /// The permissions that such a file asks for.
    pub fn mode(self) -> u32 {
        if self == Self::Shared { 0o777 } else { 0o666 }
    }
}

/// How a model meets the program around it. The default is a shared library.
#[derive(Clone, Copy, Debug, Default)]
pub struct Packaging<'a> {
    /// The kind of file.
    pub container: Container,
    /// A C identifier that starts every global symbol. A shared library keeps the plain symbols too, for loaders.
    pub name: Option<&'a str>,
    /// Whether an object does without libc.
    pub freestanding: bool,
}

impl Packaging<'_> {
    /// Each function that callers see: its symbol in support code, and in their program.
    pub(crate) fn exports(&self) -> Vec<(&'static str, String)> {
        let all = match self.freestanding {
            true => wootz_support::FREESTANDING_EXPORTS.into(),
            false => [wootz_support::EXPORTS, lookup::EXPORTS].concat(),
        };
        let prefixed = |plain: &str, name| format!("{name}_{}", plain.trim_start_matches('_'));
        all.into_iter().map(|plain| (plain, self.name.map_or(plain.into(), |name| prefixed(plain, name)))).collect()
    }
}
