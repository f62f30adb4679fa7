//! Keeps one copy of each polynomial, with the facts about it that are asked for often.
//!
//! Invariant: order and hashes follow from structure alone, never from addresses or from what was
//! interned earlier, so the same model compiles to the same bytes.
//! Entries are never freed. They are small, and models share most of them.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::{LazyLock, Mutex, PoisonError};

use super::bounds::Range;
use super::{Atom, Dim, Term};

struct Entry {
    list: Vec<Term>,
    hash: u64,
    vars: Vec<u32>,
    symbols: Vec<u32>,
    range: Range,
    /// The magnitude of the largest number at any depth.
    largest: u64,
    length: u32,
}

/// The sorted, non-empty terms of a polynomial.
#[derive(Clone, Copy)]
pub(super) struct Terms(&'static Entry);

static TABLE: LazyLock<Mutex<HashMap<&'static [Term], Terms>>> = LazyLock::new(Mutex::default);

impl Terms {
    pub(super) fn new(list: Vec<Term>) -> Option<Terms> {
        if list.is_empty() {
            return None;
        }
        let mut table = TABLE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&terms) = table.get(&list[..]) {
            return Some(terms);
        }
        let (mut vars, mut symbols) = (Vec::new(), Vec::new());
        for &atom in list.iter().flat_map(|term| &term.factors) {
            match atom {
                Atom::Symbol(id) => symbols.push(id),
                Atom::Var(id, _) => vars.push(id),
                Atom::FloorDiv(a, b) | Atom::Min(a, b) | Atom::Max(a, b) | Atom::Broadcast(a, b) => {
                    vars.extend([a.vars(), b.vars()].concat());
                    symbols.extend([a.symbols(), b.symbols()].concat());
                }
            }
        }
        for ids in [&mut vars, &mut symbols] {
            ids.sort_unstable();
            ids.dedup();
        }
        let parts = list.iter().flat_map(|term| &term.factors).flat_map(|&atom| match atom {
            Atom::Var(_, extent) => Some([extent; 2]),
            _ => atom.parts(),
        });
        let coefficients = list.iter().map(|term| term.coefficient.unsigned_abs());
        let inner = list.iter().flat_map(|term| &term.factors).map(|atom| atom.parts().into_iter().flatten());
        let length =
            inner.map(|parts| parts.map(Dim::length).fold(1, u32::saturating_add)).fold(0, u32::saturating_add);
        let largest = parts.flatten().map(Dim::largest_number).chain(coefficients).fold(0, u64::max);
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&list);
        let entry = Entry { range: Range::of_terms(&list), list, hash, vars, symbols, largest, length };
        let terms = Terms(Box::leak(Box::new(entry)));
        table.insert(terms.list(), terms);
        Some(terms)
    }

    pub(super) fn list(self) -> &'static [Term] {
        &self.0.list
    }

    pub(super) fn vars(self) -> &'static [u32] {
        &self.0.vars
    }

    pub(super) fn symbols(self) -> &'static [u32] {
        &self.0.symbols
    }

    pub(super) fn range(self) -> Range {
        self.0.range
    }
}

impl Dim {
    /// How many atoms its text would have, at any depth.
    pub(crate) fn length(self) -> u32 {
        self.terms.map_or(0, |terms| terms.0.length)
    }

    /// The magnitude of the largest coefficient or constant at any depth.
    pub(super) fn largest_number(self) -> u64 {
        self.terms.map_or(0, |terms| terms.0.largest).max(self.constant.unsigned_abs())
    }
}

impl PartialEq for Terms {
    fn eq(&self, other: &Terms) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Terms {}

impl Hash for Terms {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash.hash(state);
    }
}

/// The canonical order of operands. `Dim` is not `Ord`, which would suggest an order of values.
pub(super) fn order(a: Dim, b: Dim) -> Ordering {
    let keys = |dim: Dim| dim.terms().iter().map(|term| (&term.factors, term.coefficient));
    let terms = if a.terms == b.terms { Ordering::Equal } else { keys(a).cmp(keys(b)) };
    terms.then(a.constant.cmp(&b.constant))
}

impl Ord for Atom {
    fn cmp(&self, other: &Atom) -> Ordering {
        if self == other {
            return Ordering::Equal;
        }
        let parts = |atom: &Atom| match *atom {
            Atom::Symbol(id) => (0, Dim::fixed(id.into()), Dim::ZERO),
            Atom::Var(id, extent) => (1, Dim::fixed(id.into()), extent),
            Atom::FloorDiv(a, b) => (2, a, b),
            Atom::Min(a, b) => (3, a, b),
            Atom::Max(a, b) => (4, a, b),
            Atom::Broadcast(a, b) => (5, a, b),
        };
        let (a, b) = (parts(self), parts(other));
        a.0.cmp(&b.0).then_with(|| order(a.1, b.1)).then_with(|| order(a.2, b.2))
    }
}

impl PartialOrd for Atom {
    fn partial_cmp(&self, other: &Atom) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
