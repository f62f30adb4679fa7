//! Symbolic integers: sizes, and the indices that range over them.
//!
//! Invariant: a [`Dim`] is a polynomial in canonical form, so two that differ only by the laws of
//! a ring are `==`. That is what cancels a reshape's divisions once its index becomes an address.
//! `==` therefore means "provably equal"; `!=` proves nothing.
//!
//! Arithmetic is exact: a constant that overflows i64 does not wrap, but stops being
//! [fixed](Dim::as_fixed). Only [`Dim::evaluate`] wraps, as generated code does, so proofs carry over
//! to it wherever the value and the operands of its atoms fit i64.

mod bounds;
mod display;
mod divide;
mod intern;
mod numeric;
mod ring;

use std::collections::{HashMap, HashSet};

use intern::Terms;
pub(crate) use numeric::Numeric;

/// An `i64` polynomial over [`Atom`]s. It is interned, so copies and comparisons are cheap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Dim {
    terms: Option<Terms>,
    constant: i64,
}

/// A product of at least one atom, and its nonzero coefficient.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    /// Sorted, with repeats for powers.
    pub factors: Vec<Atom>,
    /// Never zero.
    pub coefficient: i64,
}

/// A factor that polynomial arithmetic cannot look into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Atom {
    /// A position in `Graph::symbols`: a size that is known when the model runs. Never negative.
    Symbol(u32),
    /// An index variable, by number, that lies in `0..extent`.
    Var(u32, Dim),
    /// The quotient rounded down. Division by zero gives zero.
    FloorDiv(Dim, Dim),
    /// The lesser of the two.
    Min(Dim, Dim),
    /// The greater of the two.
    Max(Dim, Dim),
    /// The second if the first is 1, otherwise the first.
    Broadcast(Dim, Dim),
}

impl Dim {
    /// The constant 0.
    pub const ZERO: Dim = Dim::fixed(0);
    /// The constant 1.
    pub const ONE: Dim = Dim::fixed(1);

    /// A constant.
    pub const fn fixed(constant: i64) -> Dim {
        Dim { terms: None, constant }
    }

    /// The value of the graph's symbol number `id`.
    pub fn symbol(id: u32) -> Dim {
        Atom::Symbol(id).into()
    }

    /// Index variable number `id`, which lies in `0..extent`. With an extent of 1 it is simply 0.
    pub fn var(id: usize, extent: Dim) -> Dim {
        let id = id.try_into().expect("fewer than 2^32 variables");
        if extent == Dim::ONE { Dim::ZERO } else { Atom::Var(id, extent).into() }
    }

    /// The value, if it is a constant.
    pub fn as_fixed(self) -> Option<i64> {
        self.terms.is_none().then_some(self.constant)
    }

    /// The atom, if that is all there is.
    pub fn as_atom(self) -> Option<Atom> {
        match self.terms() {
            [Term { factors, coefficient: 1 }] if self.constant == 0 && factors.len() == 1 => Some(factors[0]),
            _ => None,
        }
    }

    /// Whether this is a constant or one symbol.
    pub(crate) fn is_plain(self) -> bool {
        self.terms.is_none() || matches!(self.as_atom(), Some(Atom::Symbol(_)))
    }

    /// Every term but the constant one.
    pub fn terms(self) -> &'static [Term] {
        self.terms.map_or(&[], Terms::list)
    }

    /// The constant term.
    pub fn constant_term(self) -> i64 {
        self.constant
    }

    /// The numbers of the index variables that the value depends on, in order.
    pub fn vars(self) -> &'static [u32] {
        self.terms.map_or(&[], Terms::vars)
    }

    /// The symbols that the value depends on, in order.
    pub fn symbols(self) -> &'static [u32] {
        self.terms.map_or(&[], Terms::symbols)
    }

    /// Whether the value depends on index variable `id`.
    pub fn has_var(self, id: usize) -> bool {
        self.vars().iter().any(|&var| var as usize == id)
    }

    /// The distinct atoms, at any depth, that depend on a variable.
    pub fn moving_atoms(self) -> Vec<Atom> {
        let (mut atoms, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![self]);
        while let Some(dim) = pending.pop() {
            let factors = dim.terms().iter().flat_map(|term| &term.factors);
            for &atom in factors.filter(|&&atom| atom.moves() && seen.insert(atom)) {
                atoms.push(atom);
                pending.extend(atom.parts().into_iter().flatten());
            }
        }
        atoms
    }

    /// Whether the constant and every coefficient are at most `limit` in magnitude.
    pub(crate) fn has_coefficients_within(self, limit: u64) -> bool {
        self.terms().iter().map(|term| term.coefficient).chain([self.constant]).all(|c| c.unsigned_abs() <= limit)
    }

    /// How much the value grows when variable `id` grows by one, if that is the same for all its values.
    pub fn stride(self, id: usize) -> Option<Dim> {
        let mut stride = Dim::ZERO;
        for term in self.terms() {
            let (moving, rest): (Vec<Atom>, Vec<Atom>) = term.factors.iter().partition(|atom| atom.has_var(id));
            match moving[..] {
                [] => {}
                [Atom::Var(..)] => stride = stride + Dim::from_terms([(rest, term.coefficient)]),
                _ => return None,
            }
        }
        Some(stride)
    }

    /// Replaces each variable `k` by `values[k]`, all at once.
    pub fn substitute(self, values: &[Dim]) -> Dim {
        self.rewrite(&|dim| dim.vars().is_empty(), &|leaf| match leaf {
            Atom::Var(id, _) => values[id as usize],
            other => other.into(),
        })
    }

    /// Replaces each symbol `k` by `value(k)`, in the extents of variables too.
    pub fn substitute_symbols(self, value: &dyn Fn(u32) -> Dim) -> Dim {
        self.rewrite(&|dim| dim.terms.is_none(), &|leaf| match leaf {
            Atom::Symbol(id) => value(id),
            Atom::Var(id, extent) => Dim::var(id as usize, extent.substitute_symbols(value)),
            other => other.into(),
        })
    }

    /// The value for given symbols and variables.
    pub fn evaluate(self, symbols: &[i64], vars: &[i64]) -> i64 {
        self.as_fixed().unwrap_or_else(|| Numeric::new(self, symbols).at(vars))
    }

    fn rewrite(self, is_done: &dyn Fn(Dim) -> bool, leaf: &dyn Fn(Atom) -> Dim) -> Dim {
        // Deep sizes share their parts, so each part is rewritten once.
        fn visit(
            dim: Dim,
            is_done: &dyn Fn(Dim) -> bool,
            leaf: &dyn Fn(Atom) -> Dim,
            seen: &mut HashMap<Dim, Dim>,
        ) -> Dim {
            if is_done(dim) {
                return dim;
            }
            if let Some(&result) = seen.get(&dim) {
                return result;
            }
            let mut products = vec![Dim::fixed(dim.constant)];
            for term in dim.terms() {
                let mut product = Dim::fixed(term.coefficient);
                for &atom in &term.factors {
                    let mut inner = |part| visit(part, is_done, leaf, seen);
                    let factor = match atom {
                        Atom::Symbol(_) | Atom::Var(..) => leaf(atom),
                        _ if atom.parts().is_some_and(|parts| parts.into_iter().all(is_done)) => atom.into(),
                        Atom::FloorDiv(a, b) => inner(a).floor_div(inner(b)),
                        Atom::Min(a, b) => inner(a).min(inner(b)),
                        Atom::Max(a, b) => inner(a).max(inner(b)),
                        Atom::Broadcast(a, b) => inner(a).broadcast(inner(b)),
                    };
                    product = product * factor;
                }
                products.push(product);
            }
            let result = products.into_iter().sum();
            seen.insert(dim, result);
            result
        }
        visit(self, is_done, leaf, &mut HashMap::new())
    }

    /// The lesser of the two.
    pub fn min(self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        match (self.provably_le(other), other.provably_le(self)) {
            (true, _) => self,
            (_, true) => other,
            _ => Atom::commutative(Atom::Min, self, other),
        }
    }

    /// The greater of the two.
    pub fn max(self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        match (self.provably_le(other), other.provably_le(self)) {
            (true, _) => other,
            (_, true) => self,
            _ => Atom::commutative(Atom::Max, self, other),
        }
    }

    /// The size that two sizes broadcast to, provided that they are equal or one of them is 1.
    pub fn broadcast(self, other: Dim) -> Dim {
        if self == other || other == Dim::ONE || self.provably_differs(Dim::ONE) || self.absorbs(other) {
            self
        } else if self == Dim::ONE || other.provably_differs(Dim::ONE) || other.absorbs(self) {
            other
        } else {
            Atom::commutative(Atom::Broadcast, self, other)
        }
    }

    /// Whether `other` is known to have been broadcast into this size already.
    fn absorbs(self, other: Dim) -> bool {
        let (mut seen, mut pending) = (HashSet::new(), vec![self]);
        while let Some(part) = pending.pop() {
            if part == other || other.is_capped_form_of(part) {
                return true;
            }
            if let Some(Atom::Broadcast(a, b)) = part.as_atom() {
                pending.extend([a, b].into_iter().filter(|&inner| seen.insert(inner)));
            }
        }
        false
    }

    /// Whether this is `min(size, c)` with `c > 1`, as a slice of a table of positions is.
    /// Then either both are 1 or neither is, so they broadcast only by being equal.
    pub(crate) fn is_capped_form_of(self, size: Dim) -> bool {
        let caps = |a: Dim, cap: Dim| a == size && Dim::fixed(2).provably_le(cap);
        matches!(self.as_atom(), Some(Atom::Min(a, b)) if caps(a, b) || caps(b, a))
    }
}

impl Atom {
    fn parts(self) -> Option<[Dim; 2]> {
        match self {
            Atom::Symbol(_) | Atom::Var(..) => None,
            Atom::FloorDiv(a, b) | Atom::Min(a, b) | Atom::Max(a, b) | Atom::Broadcast(a, b) => Some([a, b]),
        }
    }

    fn has_var(self, id: usize) -> bool {
        matches!(self, Atom::Var(var, _) if var as usize == id)
            || self.parts().into_iter().flatten().any(|part| part.has_var(id))
    }

    /// Whether the value depends on a variable.
    fn moves(self) -> bool {
        matches!(self, Atom::Var(..)) || self.parts().into_iter().flatten().any(|part| !part.vars().is_empty())
    }

    fn commutative(make: fn(Dim, Dim) -> Atom, a: Dim, b: Dim) -> Dim {
        if intern::order(a, b).is_le() { make(a, b) } else { make(b, a) }.into()
    }
}

impl From<Atom> for Dim {
    fn from(atom: Atom) -> Dim {
        Dim { terms: Terms::new(vec![Term { factors: vec![atom], coefficient: 1 }]), constant: 0 }
    }
}

impl From<i64> for Dim {
    fn from(constant: i64) -> Dim {
        Dim::fixed(constant)
    }
}
