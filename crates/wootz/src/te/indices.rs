//! Finds which integer terms are symbolic integers, and what values those take.
//!
//! Invariant: where a term has a [`Dim`], the two are equal in every run that passes the checks. Proofs about a `Dim`
//! assume that the operands of its divisions, minima and maxima do not overflow, so that is checked here.

use std::collections::HashMap;

use wootz_graph::{Atom, Binary, Builder, DType, Dim, Result, Unary};

use super::body::{Kind, Term};

/// A longer polynomial is computed step by step instead, which bounds the time and the depth of every proof.
const MAX_FACTORS: usize = 128;
/// So is one with larger numbers: it may be meant to wrap, as a hash does.
const MAX_SCALE: f64 = (1u64 << 48) as f64;
const MAX_MAGNITUDE: i64 = 1 << 62;

/// How large a polynomial is.
#[derive(Clone, Copy)]
struct Measure {
    /// Its factors at any depth, counted as often as they are written.
    factors: usize,
    /// A bound on its magnitude when every symbol is 1.
    scale: f64,
}

#[derive(Default)]
pub(super) struct Indices {
    measures: HashMap<Atom, Measure>,
}

impl Indices {
    /// Accepts a size of the graph's own, however it was computed.
    pub fn trust(&mut self, size: Dim) {
        for &atom in size.terms().iter().flat_map(|term| &term.factors) {
            self.measures.insert(atom, Measure { factors: 1, scale: 1.0 });
        }
    }

    /// The term as a symbolic integer, given its operands as such.
    pub fn dim(&mut self, b: &mut Builder, term: &Term, operands: &[Dim]) -> Result<Option<Dim>> {
        let is_divisor = |by: Dim| by.as_fixed().map_or(by.vars().is_empty() && Dim::ZERO.provably_le(by), |by| by > 0);
        let (dim, is_polynomial) = match (&term.kind, operands) {
            _ if term.dtype != DType::I64 => return Ok(None),
            (Kind::Const(value), []) => return Ok(Some(Dim::fixed(value.bits() as i64))),
            _ if operands.iter().any(|&operand| !self.is_modest(operand)) => return Ok(None),
            (Kind::Unary(Unary::Neg), &[a]) => (-a, true),
            (Kind::Binary(Binary::Add), &[a, b]) => (a + b, true),
            (Kind::Binary(Binary::Sub), &[a, b]) => (a - b, true),
            (Kind::Binary(Binary::Mul), &[a, b]) => (a * b, true),
            (Kind::Unary(Unary::Abs), &[a]) => (a.max(-a), false),
            (Kind::Binary(Binary::Min), &[a, b]) => (a.min(b), false),
            (Kind::Binary(Binary::Max), &[a, b]) => (a.max(b), false),
            (Kind::FloorDiv, &[a, b]) if is_divisor(b) => (a.floor_div(b), false),
            (Kind::Mod, &[a, b]) if is_divisor(b) => (a.modulo(b), false),
            _ => return Ok(None),
        };
        if !self.is_modest(dim) {
            return Ok(None);
        }
        if !is_polynomial {
            operands.iter().try_for_each(|&operand| require_no_overflow(b, operand))?;
        }
        Ok(Some(dim))
    }

    fn is_modest(&mut self, dim: Dim) -> bool {
        let Measure { factors, scale } = self.measure(dim);
        factors <= MAX_FACTORS && scale <= MAX_SCALE
    }

    fn measure(&mut self, dim: Dim) -> Measure {
        let mut sum = Measure { factors: 0, scale: (dim.constant_term() as f64).abs() };
        for term in dim.terms() {
            let mut scale = (term.coefficient as f64).abs();
            for &atom in &term.factors {
                let factor = self.measure_atom(atom);
                (sum.factors, scale) = (sum.factors.saturating_add(factor.factors), scale * factor.scale);
            }
            sum.scale += scale;
        }
        sum
    }

    fn measure_atom(&mut self, atom: Atom) -> Measure {
        if let Some(&known) = self.measures.get(&atom) {
            return known;
        }
        let measure = match atom {
            Atom::Symbol(_) => Measure { factors: 1, scale: 1.0 },
            Atom::Var(_, extent) => Measure { factors: 1, scale: self.measure(extent).scale.max(1.0) },
            Atom::FloorDiv(a, b) | Atom::Min(a, b) | Atom::Max(a, b) | Atom::Broadcast(a, b) => {
                let (a, b) = (self.measure(a), self.measure(b));
                Measure { factors: a.factors.saturating_add(b.factors).saturating_add(1), scale: a.scale.max(b.scale) }
            }
        };
        self.measures.insert(atom, measure);
        measure
    }
}

pub(super) fn require_no_overflow(b: &mut Builder, dim: Dim) -> Result<()> {
    let bound = magnitude(dim);
    if dim.as_atom().is_some() || bound.as_fixed().is_some() {
        return Ok(());
    }
    b.require_at_least(MAX_MAGNITUDE.into(), bound, "an index is too large to be computed in 64 bits")
}

/// A bound on the absolute value that is free of variables.
fn magnitude(dim: Dim) -> Dim {
    let factor = |&atom: &Atom| match atom {
        Atom::Var(_, extent) => extent,
        _ if Dim::from(atom).vars().is_empty() => Dim::from(atom).max(-Dim::from(atom)),
        Atom::FloorDiv(a, _) => magnitude(a),
        Atom::Min(a, b) | Atom::Max(a, b) | Atom::Broadcast(a, b) => magnitude(a) + magnitude(b),
        Atom::Symbol(_) => atom.into(),
    };
    let terms =
        dim.terms().iter().map(|term| term.factors.iter().map(factor).product::<Dim>() * term.coefficient.abs());
    terms.sum::<Dim>() + dim.constant_term().saturating_abs()
}

/// Whether each variable moves the value by a step that depends on no variable.
pub(super) fn is_affine(dim: Dim) -> bool {
    dim.vars().iter().all(|&var| dim.stride(var as usize).is_some_and(|stride| stride.vars().is_empty()))
}

/// The least and the greatest value, both of which are reached unless an extent is 0.
pub(super) fn extremes(dim: Dim, extents: &[Dim]) -> Option<[Dim; 2]> {
    if is_affine(dim) {
        let mut ends = [dim.substitute(&vec![Dim::ZERO; extents.len()]); 2];
        for &var in dim.vars() {
            let (stride, steps) = (dim.stride(var as usize)?, extents[var as usize] - 1);
            ends = [ends[0] + stride.min(0) * steps, ends[1] + stride.max(0) * steps];
        }
        return Some(ends);
    }
    // Each of these never falls as its moving operand grows.
    let (offset, is_still) = (dim.constant_term(), |dim: Dim| dim.vars().is_empty());
    let through = |moving, f: &dyn Fn(Dim) -> Dim| Some(extremes(moving, extents)?.map(|end| f(end) + offset));
    match (dim - offset).as_atom()? {
        Atom::FloorDiv(a, by) if is_still(by) && Dim::ZERO.provably_le(by) => through(a, &|end| end.floor_div(by)),
        Atom::Min(a, cap) | Atom::Min(cap, a) if is_still(cap) => through(a, &|end| end.min(cap)),
        Atom::Max(a, floor) | Atom::Max(floor, a) if is_still(floor) => through(a, &|end| end.max(floor)),
        _ => None,
    }
}
