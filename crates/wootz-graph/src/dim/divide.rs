//! Floor division of symbolic integers, simplified where that can be proven.

use super::bounds::gcd;
use super::{Atom, Dim, numeric};

impl Dim {
    /// The quotient rounded down.
    ///
    /// Division by zero gives zero, except that a factor common to both sides cancels first:
    /// `n * m / m` is `n`, which is what a reshape of an empty tensor needs.
    pub fn floor_div(self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        match (self.as_fixed(), divisor.as_fixed()) {
            (Some(0), _) | (_, Some(0)) => return Dim::ZERO,
            (_, Some(1)) => return self,
            (_, Some(-1)) => return -self,
            (Some(a), Some(b)) => return Dim::fixed(numeric::floor_div(a, b)),
            _ if !self.is_modest() || !divisor.is_modest() => {
                return if self.provably_within(divisor) { Dim::ZERO } else { Atom::FloorDiv(self, divisor).into() };
            }
            (_, Some(by)) if by < 0 => return (-self).floor_div(-by),
            _ => {}
        }
        let (quotient, rest) = self.split_multiples(divisor);
        if rest == Dim::ZERO || rest.provably_within(divisor) {
            return quotient;
        }
        if let Some(coarse) = self.without_small_steps(divisor) {
            return coarse;
        }
        match divisor.as_fixed() {
            Some(by) if by > 0 => quotient + rest.over_constant(by),
            _ => Atom::FloorDiv(self, divisor).into(),
        }
    }

    /// The quotient rounded up, for a positive divisor.
    pub fn ceil_div(self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        if self.is_modest() && divisor.is_modest() {
            return (self + divisor - 1).floor_div(divisor);
        }
        // This form is harder to reason about, but cannot overflow.
        self.floor_div(divisor) + self.modulo(divisor).min(1)
    }

    /// The remainder of [`Dim::floor_div`].
    pub fn modulo(self, divisor: impl Into<Dim>) -> Dim {
        let divisor = divisor.into();
        match (self.as_fixed(), divisor.as_fixed()) {
            (Some(a), Some(b)) => Dim::fixed(a.wrapping_sub(numeric::floor_div(a, b).wrapping_mul(b))),
            _ => self - self.floor_div(divisor) * divisor,
        }
    }

    /// Simplifying moves a dividend by multiples of the divisor, which must not push it out of i64.
    fn is_modest(self) -> bool {
        self.largest_number() <= 1 << 48
    }

    /// Returns `(q, r)` with `self == q * divisor + r`, by long division on the divisor's highest term.
    fn split_multiples(self, divisor: Dim) -> (Dim, Dim) {
        let highest = divisor.all_terms().max_by_key(|(factors, _)| factors.len());
        let (lead, scale) = highest.expect("there is always a constant term");
        let (mut quotient, mut rest) = (Dim::ZERO, self);
        // Each round clears one term. The limit is for divisors whose other terms bring new ones.
        for _ in 0..=2 * self.terms().len() {
            let multiple = rest.all_terms().find_map(|(mut factors, coefficient)| {
                for atom in &lead {
                    factors.remove(factors.iter().position(|factor| factor == atom)?);
                }
                let times = match factors.is_empty() && lead.is_empty() {
                    true => coefficient.checked_div_euclid(scale)?,
                    false => coefficient.checked_div(scale).filter(|times| times * scale == coefficient)?,
                };
                (times != 0).then(|| Dim::from_terms([(factors, times)]))
            });
            let Some(multiple) = multiple else { break };
            (quotient, rest) = (quotient + multiple, rest - multiple * divisor);
        }
        (quotient, rest)
    }

    /// `(q * step + r) / (k * step)` as `q / k`, where `r` is less than `step`, the stride of some variable.
    fn without_small_steps(self, divisor: Dim) -> Option<Dim> {
        let steps = self.vars().iter().filter_map(|&var| self.stride(var as usize));
        let is_coarse = |step: &Dim| step.vars().is_empty() && step.as_fixed().is_none_or(|step| step > 1);
        steps.filter(is_coarse).find_map(|step| {
            let (times, Dim::ZERO) = divisor.split_multiples(step) else { return None };
            let (coarse, rest) = self.split_multiples(step);
            let is_dropped = rest != Dim::ZERO && Dim::ZERO.provably_le(times) && rest.provably_within(step);
            is_dropped.then(|| coarse.floor_div(times))
        })
    }

    fn over_constant(self, by: i64) -> Dim {
        let common = self.terms().iter().fold(by as u64, |g, term| gcd(g, term.coefficient.unsigned_abs())) as i64;
        if common > 1 {
            let reduced = self.all_terms().map(|(factors, coefficient)| (factors, coefficient.div_euclid(common)));
            return Dim::from_terms(reduced).floor_div(by / common);
        }
        // Nested quotients merge, so that strided layers agree on a size however they reached it.
        if let Some(Atom::FloorDiv(inner, first)) = (self - self.constant).as_atom()
            && let Some(first) = first.as_fixed().filter(|&first| first > 0)
            && let (merged, both) = (inner + Dim::fixed(self.constant) * first, Dim::fixed(first) * by)
            && both.as_fixed().is_some()
            && [inner, merged, both].into_iter().all(Dim::is_modest)
        {
            return merged.floor_div(both);
        }
        Atom::FloorDiv(self, Dim::fixed(by)).into()
    }
}
