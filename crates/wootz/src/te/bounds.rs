//! Makes every read of a `compute` safe, and every use of an element that does not exist an error.
//!
//! Each index is dealt with in the first of these ways that applies:
//! 1. It is proven to be in range, perhaps from the conditions of the selects around it.
//! 2. It is always used and its extremes are known, so they become a check on sizes before the run.
//! 3. The read is guarded, and a pass of its own looks for a position where the index is both used and out of range.
//!    The result depends on that pass, so it cannot be dropped.

use wootz_graph::{Binary, DType, Dim, Reduce, Result, Scalar, Unary, ValueId};

use super::body::{Axes, Kind, TermId};
use super::indices::{extremes, require_no_overflow};
use super::nest::Nest;

/// How many comparisons are looked for in a condition, and how many are remembered around a term.
const MAX_FACTS: usize = 32;

/// Where the value of a term matters.
#[derive(Clone)]
struct Use {
    /// True at those positions. `None` means all of them.
    condition: Option<TermId>,
    /// The axes that are being iterated over.
    around: Axes,
    /// None of these is negative there.
    facts: Vec<Dim>,
}

/// One end of one axis, which a read may pass.
struct Doubt {
    read: TermId,
    source: usize,
    axis: usize,
    is_start: bool,
    usage: Use,
}

impl Nest<'_> {
    /// As [`Nest::tensor`], with the checks that its reads need. `name` and `description` are the tensor's origin.
    pub fn checked_tensor(&mut self, root: TermId, rank: usize, name: &str, description: &str) -> Result<ValueId> {
        let mut uses: Vec<Vec<Use>> = vec![Vec::new(); root + 1];
        uses[root].push(Use { condition: None, around: (0..rank).collect(), facts: Vec::new() });
        let mut doubts = Vec::new();
        for id in (0..=root).rev() {
            let Some(usage) = self.merged(std::mem::take(&mut uses[id])) else { continue };
            if let Kind::Read(source) = self.body[id].kind {
                self.examine(id, source, &usage, &mut doubts)?;
            }
            for (number, operand) in self.operands(id).to_vec().into_iter().enumerate() {
                if !self.operands(operand).is_empty() || matches!(self.body[operand].kind, Kind::Read(_)) {
                    uses[operand].push(self.use_of_operand(id, number, &usage)?);
                }
            }
        }
        let mut value = self.tensor(root, rank)?;
        for doubt in doubts {
            let (source, axis) = (&self.sources[doubt.source].name, doubt.axis);
            let what = match doubt.is_start {
                true => format!("a negative index on axis {axis} of {source:?}; counted from the axis's end"),
                false => format!("a read past the end of axis {axis} of {source:?}"),
            };
            self.b.set_origin(name, &format!("{description}: {what}"));
            let zero = self.search(&doubt)?;
            value = self.b.map([value, zero], |[value, zero]| zero.equal(0.0).select(value, 0.0))?;
        }
        Ok(value)
    }

    /// The use that is any of `uses`.
    fn merged(&mut self, mut uses: Vec<Use>) -> Option<Use> {
        let around = uses.iter().map(|usage| usage.around).reduce(Axes::shared_with)?;
        let mut facts = std::mem::take(&mut uses[0].facts);
        facts.retain(|fact| uses[1..].iter().all(|usage| usage.facts.contains(fact)));
        let mut conditions: Vec<TermId> =
            uses.iter().map(|usage| usage.condition).collect::<Option<_>>().unwrap_or_default();
        conditions.sort_unstable();
        conditions.dedup();
        let mut any = None;
        for condition in conditions {
            let condition = self.somewhere(condition, self.body[condition].axes.without(around));
            any = Some(any.map_or(condition, |any| self.test(Binary::Or, any, condition)));
        }
        Some(Use { condition: any, around, facts })
    }

    fn use_of_operand(&mut self, id: TermId, number: usize, usage: &Use) -> Result<Use> {
        let (term, mut usage) = (self.body[id].clone(), usage.clone());
        let holds = match (&term.kind, number) {
            (Kind::Select, 1 | 2) => number == 1,
            (Kind::Binary(op @ (Binary::And | Binary::Or)), 1) if term.dtype == DType::Bool => *op == Binary::And,
            (Kind::Reduce(_, reduced), _) => {
                // An enclosing reduction may have the same axis, but then it means another position.
                let reduced: Axes = reduced.iter().copied().collect();
                usage.condition = usage.condition.map(|condition| self.somewhere(condition, reduced));
                usage.facts.retain(|fact| !fact.vars().iter().any(|&axis| reduced.has(axis as usize)));
                usage.around = usage.around.with(reduced);
                return Ok(usage);
            }
            _ => return Ok(usage),
        };
        let test = term.operands[0];
        usage.facts.splice(0..0, self.facts(test, holds)?);
        usage.facts.truncate(MAX_FACTS);
        let test = if holds { test } else { self.body.push(Kind::Unary(Unary::Not), &[test], DType::Bool) };
        usage.condition = Some(usage.condition.map_or(test, |outer| self.test(Binary::And, outer, test)));
        Ok(usage)
    }

    /// What is not negative wherever `condition` has the value `holds`.
    fn facts(&mut self, condition: TermId, holds: bool) -> Result<Vec<Dim>> {
        let (mut facts, mut pending) = (Vec::new(), vec![(condition, holds)]);
        for _ in 0..2 * MAX_FACTS {
            let Some((id, holds)) = pending.pop() else { break };
            match (&self.body[id].kind, &self.body[id].operands[..], holds) {
                (Kind::Unary(Unary::Not), &[a], _) => pending.push((a, !holds)),
                (Kind::Binary(Binary::And), &[a, b], true) | (Kind::Binary(Binary::Or), &[a, b], false) => {
                    pending.extend([(a, holds), (b, holds)]);
                }
                (&Kind::Binary(op @ (Binary::Less | Binary::LessOrEqual)), &[a, b], _) => {
                    let Some((a, b)) = self.dim(a).zip(self.dim(b)) else { continue };
                    require_no_overflow(self.b, a)?;
                    require_no_overflow(self.b, b)?;
                    let slack = b - a - i64::from(op == Binary::Less);
                    facts.push(if holds { slack } else { -slack - 1 });
                }
                _ => {}
            }
        }
        Ok(facts)
    }

    /// Decides how each index of a read is kept in range.
    fn examine(&mut self, read: TermId, source: usize, usage: &Use, doubts: &mut Vec<Doubt>) -> Result<()> {
        let (index, shape) = (self.body[read].operands.clone(), self.b.shape(self.sources[source].value));
        let moving: Axes = index.iter().flat_map(|&id| self.dim(id)).flat_map(Dim::vars).map(|&v| v as usize).collect();
        for (axis, (&position, &size)) in index.iter().zip(&shape).enumerate() {
            let (term, dim) = (&self.body[position], self.dim(position));
            let divisor = if term.kind == Kind::Mod { self.dim(term.operands[1]) } else { None };
            let is_wrapped = divisor.is_some_and(|by| Dim::ONE.provably_le(by) && by.provably_le(size));
            if dim.is_some_and(|dim| is_wrapped || dim.provably_within(size)) {
                continue;
            }
            let ends = match dim {
                // A remainder by the size itself is in range as soon as there is an element.
                _ if divisor == Some(size) => Some([Dim::ZERO; 2]),
                Some(dim) => extremes(dim, &self.extents),
                None => None,
            };
            if let Some(ends) = ends.filter(|_| usage.condition.is_none()) {
                // A product packs an operand whatever the other's extents, so an unguarded read must hold on its own.
                let holds_alone = dim.is_some_and(|dim| !dim.vars().is_empty());
                self.require_inside(source, axis, ends, if holds_alone { moving } else { usage.around })?;
                self.guarded.extend((!holds_alone).then_some(read));
                continue;
            }
            self.guarded.insert(read);
            for is_start in [true, false] {
                let room = dim.map(|dim| if is_start { dim } else { size - 1 - dim });
                let is_proven = |room| usage.facts.iter().chain([&Dim::ZERO]).any(|fact| fact.provably_le(room));
                if !is_wrapped && !room.is_some_and(is_proven) {
                    doubts.push(Doubt { read, source, axis, is_start, usage: usage.clone() });
                }
            }
        }
        Ok(())
    }

    /// Requires that `first..=last` lies on an axis, unless one of `ranges` is empty.
    fn require_inside(&mut self, source: usize, axis: usize, [first, last]: [Dim; 2], ranges: Axes) -> Result<()> {
        let (name, size) = (&self.sources[source].name, self.b.shape(self.sources[source].value)[axis]);
        let is_run: Dim = self.extents_of(&ranges.list()).iter().map(|extent| extent.min(1)).product();
        if is_run == Dim::ZERO {
            return Ok(());
        }
        let text = |dim| self.b.graph().dim_text(dim);
        let (before, past) = (first.provably_le((-1).into()), size.provably_le(last));
        if before || past {
            let (index, size) = (text(if before { first } else { last }), text(size));
            return Err(self
                .b
                .error(format!("index {index} is outside axis {axis} of {name:?}, whose size is {size}")));
        }
        if !Dim::ZERO.provably_le(first) {
            let what = format!("an index on axis {axis} of {name:?} is negative");
            self.b.require_at_least(first * is_run, Dim::ZERO, &what)?;
        }
        if !(last + 1).provably_le(size) {
            self.b.require_at_least(size, (last + 1) * is_run, &format!("axis {axis} of {name:?} is too short"))?;
        }
        Ok(())
    }

    /// A scalar that is 0, and that fails the run instead if the doubt is justified.
    fn search(&mut self, doubt: &Doubt) -> Result<ValueId> {
        // The extent is kept above 0, which stands for every position that is in order.
        let size = self.b.shape(self.sources[doubt.source].value)[doubt.axis];
        let index = self.body[doubt.read].operands[doubt.axis];
        let [zero, length, extent] = [Dim::ZERO, size, size.max(1)].map(|dim| self.term_of(dim));
        let mut integer = |op, a, b| self.body.push(Kind::Binary(op), &[a, b], DType::I64);
        let (op, reported, is_outside) = if doubt.is_start {
            (Reduce::Min, index, self.test(Binary::Less, index, zero))
        } else {
            (Reduce::Max, integer(Binary::Max, index, extent), self.test(Binary::LessOrEqual, length, index))
        };
        let is_fault = doubt.usage.condition.map_or(is_outside, |used| self.test(Binary::And, used, is_outside));
        let fault = self.body.push(Kind::Select, &[is_fault, reported, zero], DType::I64);
        let worst = self.total(op, fault, doubt.usage.around)?;
        let worst = self.b.map([worst], |[worst]| worst.binary(op.combiner(), Scalar::from_i128(DType::I64, 0)))?;
        // An unsigned index never counts from the end.
        let worst = self.b.cast(worst, DType::U64)?;
        self.b.checked_index(worst, size.max(1))
    }

    fn test(&mut self, op: Binary, a: TermId, b: TermId) -> TermId {
        self.body.push(Kind::Binary(op), &[a, b], DType::Bool)
    }

    /// Whether `condition` holds at any position of `axes`.
    fn somewhere(&mut self, condition: TermId, axes: Axes) -> TermId {
        match self.body[condition].axes.shared_with(axes) {
            Axes::NONE => condition,
            axes => self.body.push(Kind::Reduce(Reduce::Max, axes.list()), &[condition], DType::Bool),
        }
    }
}
