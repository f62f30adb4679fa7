//! Sums and products of symbolic integers.
//!
//! Invariant: no coefficient ever wraps, which would let proofs reason about another polynomial.
//! Where one would, or a product would grow too long, the operands are sealed in atoms instead.

use std::collections::BTreeMap;
use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};

use super::intern::Terms;
use super::{Atom, Dim, Term};

/// The most factors that multiplying out may write. Repeated squaring would otherwise never end.
const MAX_PRODUCT_FACTORS: usize = 4096;

impl Dim {
    /// The sum of `terms`, whose factors are sorted, unless a coefficient overflows.
    fn collect(terms: impl IntoIterator<Item = (Vec<Atom>, i128)>) -> Option<Dim> {
        let mut sums = BTreeMap::<Vec<Atom>, i128>::new();
        for (factors, coefficient) in terms {
            let sum = sums.entry(factors).or_default();
            *sum = sum.checked_add(coefficient)?;
        }
        let constant = sums.remove(&Vec::new()).unwrap_or(0).try_into().ok()?;
        let nonzero = sums.into_iter().filter(|&(_, coefficient)| coefficient != 0);
        let terms =
            nonzero.map(|(factors, coefficient)| Some(Term { factors, coefficient: coefficient.try_into().ok()? }));
        Some(Dim { terms: Terms::new(terms.collect::<Option<_>>()?), constant })
    }

    /// The sum of `terms`, whose lists of factors are sorted and distinct.
    pub(super) fn from_terms(terms: impl IntoIterator<Item = (Vec<Atom>, i64)>) -> Dim {
        let wide = terms.into_iter().map(|(factors, coefficient)| (factors, coefficient.into()));
        Dim::collect(wide).expect("distinct terms are not added to each other")
    }

    /// The terms, and then the constant as a term without factors.
    pub(super) fn all_terms(self) -> impl Iterator<Item = (Vec<Atom>, i64)> {
        self.terms().iter().map(|term| (term.factors.clone(), term.coefficient)).chain([(Vec::new(), self.constant)])
    }

    /// The same value as a single atom.
    fn sealed(self) -> Dim {
        Atom::Max(self, self).into()
    }

    /// `self + sign * other`.
    fn plus(self, sign: i128, other: Dim) -> Dim {
        let constant = i64::try_from(i128::from(self.constant) + sign * i128::from(other.constant)).ok();
        let terms = match (self.terms, other.terms) {
            (terms, None) => Some(terms),
            (None, terms) if sign == 1 => Some(terms),
            _ => merged(self.terms(), sign, other.terms()).map(Terms::new),
        };
        let sum = terms.zip(constant).map(|(terms, constant)| Dim { terms, constant });
        sum.unwrap_or_else(|| self.sealed().plus(sign, other.sealed()))
    }

    fn multiplied_out(self, other: Dim) -> Option<Dim> {
        let written = |a: Dim, b: Dim| a.terms().iter().map(|term| term.factors.len()).sum::<usize>() * b.terms().len();
        if written(self, other) + written(other, self) > MAX_PRODUCT_FACTORS {
            return None;
        }
        Dim::collect(self.all_terms().flat_map(|(left, a)| {
            other.all_terms().map(move |(mut factors, b)| {
                factors.extend(&left);
                factors.sort();
                (factors, i128::from(a) * i128::from(b))
            })
        }))
    }
}

/// The sorted terms of `left + sign * right`, unless a coefficient overflows.
fn merged(left: &[Term], sign: i128, right: &[Term]) -> Option<Vec<Term>> {
    let (mut sum, mut left) = (Vec::with_capacity(left.len() + right.len()), left.iter().peekable());
    for term in right {
        sum.extend(std::iter::from_fn(|| left.next_if(|earlier| earlier.factors < term.factors)).cloned());
        let base = left.next_if(|like| like.factors == term.factors).map_or(0, |like| like.coefficient);
        let coefficient = i64::try_from(i128::from(base) + sign * i128::from(term.coefficient)).ok()?;
        sum.extend((coefficient != 0).then(|| Term { factors: term.factors.clone(), coefficient }));
    }
    sum.extend(left.cloned());
    Some(sum)
}

impl<T: Into<Dim>> Add<T> for Dim {
    type Output = Dim;
    fn add(self, other: T) -> Dim {
        self.plus(1, other.into())
    }
}

impl<T: Into<Dim>> Sub<T> for Dim {
    type Output = Dim;
    fn sub(self, other: T) -> Dim {
        self.plus(-1, other.into())
    }
}

impl Neg for Dim {
    type Output = Dim;
    fn neg(self) -> Dim {
        self * -1
    }
}

impl<T: Into<Dim>> Mul<T> for Dim {
    type Output = Dim;
    fn mul(self, other: T) -> Dim {
        let other = other.into();
        let product = match (self.as_fixed(), other.as_fixed()) {
            (Some(a), Some(b)) => a.checked_mul(b).map(Dim::fixed),
            (Some(0), _) | (_, Some(1)) => Some(self),
            (Some(1), _) | (_, Some(0)) => Some(other),
            _ => self.multiplied_out(other),
        };
        product.unwrap_or_else(|| self.sealed() * other.sealed())
    }
}

impl Sum for Dim {
    fn sum<I: Iterator<Item = Dim>>(dims: I) -> Dim {
        let dims: Vec<Dim> = dims.collect();
        // Adding one by one would intern every partial sum, which takes quadratic time and memory.
        let terms = dims.iter().flat_map(|dim| dim.all_terms()).map(|(factors, scale)| (factors, scale.into()));
        let at_once = if dims.len() > 4 { Dim::collect(terms) } else { None };
        at_once.unwrap_or_else(|| dims.into_iter().fold(Dim::ZERO, Add::add))
    }
}

impl Product for Dim {
    fn product<I: Iterator<Item = Dim>>(dims: I) -> Dim {
        dims.fold(Dim::ONE, Mul::mul)
    }
}
