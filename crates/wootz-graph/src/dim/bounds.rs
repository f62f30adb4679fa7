//! Proves inequalities between symbolic integers. Every "yes" is sound; a "no" proves nothing.

use super::{Atom, Dim, Term};

/// Inclusive limits. They are wide enough that saturation only ever loosens them.
#[derive(Clone, Copy)]
pub(super) struct Range {
    low: i128,
    high: i128,
}

const UNBOUNDED: i128 = 1 << 100;
/// How many atoms a proof may open, and among how many it chooses each. Together they keep the search short.
const DEPTH: u32 = 3;
const WIDTH: usize = 6;

impl Range {
    fn new(low: i128, high: i128) -> Range {
        // Past the range of i64 a limit says nothing, and must not cancel against another.
        let limit = i128::from(i64::MAX);
        Range {
            low: if low < -limit - 1 { -UNBOUNDED } else { low.min(limit) },
            high: if high > limit { UNBOUNDED } else { high.max(-limit - 1) },
        }
    }

    pub(super) fn of_terms(terms: &[Term]) -> Range {
        terms.iter().fold(Range::new(0, 0), |sum, term| {
            let coefficient = term.coefficient.into();
            let term = term.factors.iter().map(Range::of_atom).fold(Range::new(coefficient, coefficient), Range::times);
            Range::new(sum.low + term.low, sum.high + term.high)
        })
    }

    fn of_atom(atom: &Atom) -> Range {
        match *atom {
            Atom::Symbol(_) => Range::new(0, UNBOUNDED),
            Atom::Var(_, extent) => Range::new(0, (extent.range().high - 1).max(0)),
            Atom::Min(a, b) => Range::new(a.range().low.min(b.range().low), a.range().high.min(b.range().high)),
            Atom::Max(a, b) => Range::new(a.range().low.max(b.range().low), a.range().high.max(b.range().high)),
            Atom::Broadcast(a, b) => Range::new(a.range().low.min(b.range().low), a.range().high.max(b.range().high)),
            Atom::FloorDiv(a, b) => {
                let Range { low, high } = a.range();
                let over = |limit: i128, by: i64| match limit.abs() {
                    UNBOUNDED => limit,
                    _ => limit.div_euclid(by.into()),
                };
                match b.as_fixed() {
                    Some(by) if by > 0 => Range::new(over(low, by), over(high, by)),
                    _ if b.range().low >= 0 => Range::new(low.min(0), high.max(0)),
                    _ => Range::new(-UNBOUNDED, UNBOUNDED),
                }
            }
        }
    }

    fn times(self, other: Range) -> Range {
        let corners = [(self.low, other.low), (self.low, other.high), (self.high, other.low), (self.high, other.high)];
        let products = corners.map(|(a, b)| a.saturating_mul(b));
        Range::new(products.into_iter().fold(i128::MAX, i128::min), products.into_iter().fold(i128::MIN, i128::max))
    }
}

impl Dim {
    fn range(self) -> Range {
        let terms = self.terms.map_or(Range::new(0, 0), |terms| terms.range());
        Range::new(terms.low + i128::from(self.constant), terms.high + i128::from(self.constant))
    }

    /// Whether `self <= other` for all values of the symbols and variables at which both fit i64.
    pub fn provably_le(self, other: Dim) -> bool {
        self == other || other == Dim::fixed(i64::MAX) || self == Dim::fixed(i64::MIN) || self.is_below(other, 0, DEPTH)
    }

    /// Whether the two differ for all values of the symbols and variables.
    pub fn provably_differs(self, other: Dim) -> bool {
        let (slack, gap) = self.slack_to(other);
        let step = slack.terms().iter().fold(0, |step, term| gcd(step, term.coefficient.unsigned_abs()));
        (step > 1 && gap % i128::from(step) != 0) || self.is_below(other, 1, DEPTH) || other.is_below(self, 1, DEPTH)
    }

    /// Whether `0 <= self < extent` for all values of the symbols and variables.
    pub fn provably_within(self, extent: Dim) -> bool {
        Dim::ZERO.is_below(self, 0, DEPTH) && self.is_below(extent, 1, DEPTH)
    }

    /// The value over the greatest factor of its coefficients, rounded down. It is negative exactly if the value is.
    pub(crate) fn in_lowest_terms(self) -> Dim {
        let common = self.terms().iter().fold(0, |common, term| gcd(common, term.coefficient.unsigned_abs()));
        match i64::try_from(common) {
            Ok(by @ 2..) => Dim::from_terms(self.all_terms().map(|(factors, scale)| (factors, scale.div_euclid(by)))),
            _ => self,
        }
    }

    /// `other - self`, as its terms and its constant. The constant is wide, as models use the limits
    /// of i64 to mean "no limit".
    fn slack_to(self, other: Dim) -> (Dim, i128) {
        let terms = Dim { constant: 0, ..other } - Dim { constant: 0, ..self };
        (terms, i128::from(other.constant) - i128::from(self.constant))
    }

    /// Whether `self + margin <= other`, by opening at most `depth` atoms.
    fn is_below(self, other: Dim, margin: i128, depth: u32) -> bool {
        let (slack, gap) = self.slack_to(other);
        let Range { low, high } = slack.range();
        if low + gap >= margin || high + gap < margin {
            return low + gap >= margin;
        }
        let (Ok(gap), true) = (i64::try_from(gap - margin), depth > 0) else { return false };
        let slack = slack + gap;
        if let Some(least) = slack.at_worst_vars() {
            return Dim::ZERO.is_below(least, 0, depth - 1);
        }
        let choices = slack.terms().iter().filter_map(|term| match term.factors[..] {
            [atom @ (Atom::Min(a, b) | Atom::Max(a, b))] => Some((atom, a, b, term.coefficient)),
            _ => None,
        });
        choices.take(WIDTH).any(|(atom, a, b, coefficient)| {
            let holds_with = |part: Dim| Dim::ZERO.is_below(slack + (part - atom) * coefficient, 0, depth - 1);
            let needs_either = matches!(atom, Atom::Max(..)) == (coefficient > 0);
            if needs_either { holds_with(a) || holds_with(b) } else { holds_with(a) && holds_with(b) }
        })
    }

    /// The least value over all variables, if there are some and the value is monotonic in each.
    fn at_worst_vars(self) -> Option<Dim> {
        let mut values = vec![Dim::ZERO; *self.vars().last()? as usize + 1];
        for &atom in self.terms().iter().flat_map(|term| &term.factors) {
            match atom {
                Atom::Var(id, extent) => {
                    let stride = self.stride(id as usize).filter(|stride| stride.vars().is_empty())?.range();
                    values[id as usize] = match (stride.low >= 0, stride.high <= 0) {
                        (true, _) => Dim::ZERO,
                        (_, true) => extent - 1,
                        _ => return None,
                    };
                }
                _ if !atom.moves() => {}
                _ => return None,
            }
        }
        Some(self.substitute(&values))
    }
}

pub(super) fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
