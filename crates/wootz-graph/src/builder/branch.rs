//! Builds a choice between two blocks.

use std::collections::HashMap;

use super::Builder;
use super::blocks::Draft;
use crate::{Branch, DType, Dim, Error, Node, Op, Result, Type, ValueId};

impl Builder {
    /// The values that `build(true)` gives if the bool `condition` is true, and otherwise those of `build(false)`.
    /// `build` may use any earlier value, and those that it makes are invalid afterwards. Sizes may differ.
    pub fn branch(
        &mut self,
        condition: ValueId,
        mut build: impl FnMut(&mut Builder, bool) -> Result<Vec<ValueId>>,
    ) -> Result<Vec<ValueId>> {
        let condition = self.condition(condition)?;
        if let Some(known) = self.as_constant(condition) {
            let taken = known.get(0).bits() != 0;
            return build(self, taken);
        }
        let start = self.mark();
        let mut drafts = match [true, false].map(|taken| self.draft(|b| build(b, taken))) {
            [Ok(first), Ok(second)] => [first, second],
            [first, second] => {
                self.discard(start);
                let (failure, taken) = match (first.err(), second.err()) {
                    (Some(Failure::Refused(error)), _) | (_, Some(Failure::Refused(error))) => return Err(error),
                    (Some(Failure::Certain(error)), None) => (error, false),
                    (None, Some(Failure::Certain(error))) => (error, true),
                    (Some(Failure::Certain(error)), _) => return Err(self.certain_failure(error)),
                    (None, None) => unreachable!("a block has failed"),
                };
                // Exporters leave in branches for shapes that this model never has.
                self.require_outcome(condition, taken, failure)?;
                return build(self, taken);
            }
        };
        let [first, second] = drafts.each_ref().map(|draft| draft.outputs.clone());
        if first.len() != second.len() {
            return Err(self.error(format!("one branch gives {} values, and the other {}", first.len(), second.len())));
        }
        let (mut symbols, mut binds, mut results, mut shared) = (HashMap::new(), vec![], vec![], vec![]);
        drafts.iter_mut().for_each(|draft| draft.outputs.clear());
        for pair in first.into_iter().zip(second).map(<[ValueId; 2]>::from) {
            let [a, b] = [0, 1].map(|side| drafts[side].own(pair[side]).unwrap_or_else(|| &self.graph[pair[side]]));
            let is_outer = drafts[0].own(pair[0]).is_none();
            let is_known = matches!(a.op, Op::Constant(_) | Op::Dims(_)) && (&a.op, &a.ty) == (&b.op, &b.ty);
            let (known, [a, b]) = (is_known.then(|| a.clone()), [a, b].map(|node| node.ty.clone()));
            shared.push(match known {
                _ if is_outer && pair[0] == pair[1] => Some(pair[0]),
                Some(Node { op, ty, .. }) => Some(self.push(op, vec![], ty.dtype, ty.shape)?),
                None => None,
            });
            if shared[shared.len() - 1].is_some() {
                continue;
            }
            if a.dtype != b.dtype || a.shape.len() != b.shape.len() {
                let ([a, b], advice) = ([a, b].map(|ty| self.graph.type_text(&ty)), self.advice(&[condition], &[]));
                return Err(self.error(format!("the branches give {a} and {b}, but a rank and type are fixed{advice}")));
            }
            let mut size = |sizes: (Dim, Dim)| match sizes {
                (a, b) if a == b => a,
                _ => Dim::symbol(*symbols.entry(sizes).or_insert_with(|| *binds.push_mut(self.data_symbol()))),
            };
            results.push(Type { dtype: a.dtype, shape: a.shape.into_iter().zip(b.shape).map(&mut size).collect() });
            drafts.iter_mut().zip(pair).for_each(|(draft, output)| draft.outputs.push(output));
        }
        let captured: Vec<ValueId> = drafts[0].captured().union(&drafts[1].captured()).copied().collect();
        let blocks = drafts.map(|draft| self.outline(draft, &captured));
        let op = Op::Branch(Box::new(Branch { blocks, results, binds }));
        let mut computed = self.push_call(op, [&[condition], &captured[..]].concat())?.into_iter();
        Ok(shared.into_iter().filter_map(|shared| shared.or_else(|| computed.next())).collect())
    }

    /// Fails with `failure` each run in which the bool `condition` is false.
    pub fn require_true(&mut self, condition: ValueId, failure: Error) -> Result<()> {
        let condition = self.condition(condition)?;
        self.require_outcome(condition, true, failure)
    }

    fn require_outcome(&mut self, condition: ValueId, outcome: bool, failure: Error) -> Result<()> {
        let difference = self.measure(condition)?[0] - i64::from(outcome);
        match difference.as_fixed() {
            Some(0) => {}
            Some(_) => return Err(self.certain_failure(failure)),
            None => self.check_zero(difference, failure),
        }
        Ok(())
    }

    /// `x` as a bool of rank 0.
    pub(super) fn condition(&mut self, x: ValueId) -> Result<ValueId> {
        if self.dtype(x) != DType::Bool {
            return Err(self.error(format!("a condition must be a bool, but it is {}", self.type_text(x))));
        }
        self.reshape(x, &[])
    }

    fn draft(&mut self, build: impl FnOnce(&mut Builder) -> Result<Vec<ValueId>>) -> Drafted {
        let mark = self.mark();
        let outputs = build(self);
        let draft = self.cut(mark, outputs.clone().unwrap_or_default());
        match outputs {
            Ok(_) => Ok(draft),
            Err(error) if self.certain.take().is_some_and(|certain| certain == error.0) => Err(Failure::Certain(error)),
            Err(error) => Err(Failure::Refused(error)),
        }
    }
}

type Drafted = std::result::Result<Draft, Failure>;

/// Why a block was not built.
enum Failure {
    /// Its sizes do not fit in any run, which is the model's fault only if a run comes to it.
    Certain(Error),
    Refused(Error),
}
