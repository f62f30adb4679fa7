//! Builds a loop.
//!
//! The body is first built for the sizes that the carried values start with. Each size that an iteration
//! changes becomes a symbol, and the body is built again, until it gives back the types that it takes.

use super::Builder;
use super::blocks::Mark;
use crate::index::{reshape, volume};
use crate::{Carry, DType, Dim, FAR, Loop, Op, Result, Scalar, ValueId};

/// What one iteration of a loop gives.
pub struct Iteration {
    /// A bool that says whether to go on. With `None`, only the limit ends the loop.
    pub proceed: Option<ValueId>,
    /// The next value of each state.
    pub next: Vec<ValueId>,
    /// Values to stack. Each must have the same shape in every iteration.
    pub collected: Vec<ValueId>,
}

/// What the body has been seen to do to one state.
#[derive(Clone, PartialEq)]
struct Change {
    /// Unless this is set, the body is given the initial value itself, which may be a weight.
    value: bool,
    sizes: Vec<bool>,
}

/// A value that the loop will carry. It is made in the body, from an initial value made outside it.
struct State {
    initial: Initial,
    carry: Carry,
    output: ValueId,
}

enum Initial {
    Value(ValueId),
    Empty(DType, Vec<Dim>),
    True,
}

impl Builder {
    /// Runs `body` up to `limit` times, and while it and `proceed` say to. `body` gets the number of finished
    /// iterations and the states, may use any earlier value, and may be called several times.
    /// Gives the last states, and then each collected value, stacked along a new first axis.
    pub fn repeat(
        &mut self,
        limit: Option<Dim>,
        proceed: Option<ValueId>,
        initial: &[ValueId],
        mut body: impl FnMut(&mut Builder, Dim, &[ValueId]) -> Result<Iteration>,
    ) -> Result<Vec<ValueId>> {
        let limit = limit.map_or(FAR.into(), |limit| limit.as_fixed().map_or(limit, |n| n.min(FAR).into())).max(0);
        let proceed = self.open_condition(proceed)?;
        let all = |sizes| initial.iter().map(move |&x| (x, sizes));
        let change = |(x, sizes)| Change { value: true, sizes: vec![sizes; self.rank(x)] };
        let [mut changes, loosest] = [false, true].map(|sizes| all(sizes).map(change).collect::<Vec<_>>());
        let mut is_first = true;
        loop {
            let mark = self.mark();
            let mut binds = vec![self.data_symbol()];
            let state = |(&x, change): (&ValueId, &Change)| self.state(x, change, &mut binds);
            let states = initial.iter().zip(&changes).map(state).collect::<Result<Vec<_>>>()?;
            let counter = *self.counters.push_mut(Dim::symbol(binds[0]));
            let iteration = body(self, counter, &states);
            self.counters.pop();
            self.relabel(&mark);
            let compared =
                |iteration: Iteration| Ok((self.changes(&states, &iteration.next, &changes, is_first)?, iteration));
            let seen = match iteration.and_then(compared) {
                Ok((seen, _)) if seen != changes => seen,
                Ok((_, iteration)) => {
                    let carried = (0..states.len()).map(|k| changes[k].value.then_some(states[k])).collect();
                    return self.close(Body { mark, binds, limit, proceed, initial, carried }, iteration);
                }
                // What cannot be done to the first sizes may be something that the first iteration skips.
                Err(error) if is_first && self.certain.as_ref() == Some(&error.0) && changes != loosest => {
                    loosest.clone()
                }
                Err(error) => {
                    self.discard(mark);
                    return Err(error);
                }
            };
            (changes, is_first) = (seen, false);
            self.discard(mark);
        }
    }

    /// The counters of the loops whose bodies are being built, outermost first.
    pub fn counters(&self) -> &[Dim] {
        &self.counters
    }

    /// `condition` as a scalar, unless it is known to hold.
    fn open_condition(&mut self, condition: Option<ValueId>) -> Result<Option<ValueId>> {
        let condition = condition.map(|condition| self.condition(condition)).transpose()?;
        Ok(condition.filter(|&condition| self.as_constant(condition).is_none_or(|known| known.get(0).bits() == 0)))
    }

    /// What the body sees of the state that starts as `x`.
    fn state(&mut self, x: ValueId, change: &Change, binds: &mut Vec<u32>) -> Result<ValueId> {
        if !change.value {
            return Ok(x);
        }
        let mut shape = self.shape(x);
        for (size, _) in shape.iter_mut().zip(&change.sizes).filter(|&(_, &changes)| changes) {
            *size = Dim::symbol(*binds.push_mut(self.data_symbol()));
        }
        self.push(Op::Input, vec![], self.dtype(x), shape)
    }

    fn changes(&self, states: &[ValueId], next: &[ValueId], old: &[Change], is_first: bool) -> Result<Vec<Change>> {
        if states.len() != next.len() {
            return Err(self.error(format!("the body takes {} values, but gives {}", states.len(), next.len())));
        }
        let change = |((&state, &next), old): ((&ValueId, &ValueId), &Change)| {
            if self.dtype(state) != self.dtype(next) || self.rank(state) != self.rank(next) {
                let [state, next] = [state, next].map(|value| self.type_text(value));
                return Err(self.error(format!("the body turns {state} into {next}, but a rank and type are fixed")));
            }
            let sizes = self.shape(state).into_iter().zip(self.shape(next)).zip(&old.sizes);
            let sizes = sizes.map(|((before, after), &old)| old || before != after).collect();
            Ok(Change { value: state != next || (old.value && !is_first), sizes })
        };
        states.iter().zip(next).zip(old).map(change).collect()
    }

    /// Makes the loop's node, and returns what [`Builder::repeat`] does.
    fn close(&mut self, body: Body, iteration: Iteration) -> Result<Vec<ValueId>> {
        let Body { mark, mut binds, limit, proceed, initial, carried } = body;
        let mut states = Vec::new();
        for ((&initial, &input), &next) in initial.iter().zip(&carried).zip(&iteration.next) {
            let Some(input) = input else { continue };
            let is_steady = !self.shape(next).into_iter().skip(1).any(|size| mark.postdates(size));
            let (carry, output) = match self.appended(input, next) {
                Some(parts) if is_steady => (Carry::Append, self.concat(&parts, 0)?),
                _ => (Carry::Replace, next),
            };
            states.push(State { initial: Initial::Value(initial), carry, output });
        }
        let mut stacks = Vec::new();
        for &value in &iteration.collected {
            stacks.push(self.collect(value, &mark, &mut binds, &mut states)?);
        }
        let again = self.open_condition(iteration.proceed)?;
        let is_conditional = proceed.is_some() || again.is_some();
        if is_conditional {
            self.push(Op::Input, vec![], DType::Bool, vec![])?;
            let output = again.unwrap_or_else(|| self.scalar(Scalar::highest(DType::Bool)));
            states.push(State {
                initial: proceed.map_or(Initial::True, Initial::Value),
                carry: Carry::Replace,
                output,
            });
        }

        let draft = self.cut(mark, states.iter().map(|state| state.output).collect());
        let captured: Vec<ValueId> = draft.captured().into_iter().collect();
        let (body, carries) = (self.outline(draft, &captured), states.iter().map(|state| state.carry).collect());
        let start = |state: State| match state.initial {
            Initial::Value(value) => Ok(value),
            Initial::Empty(dtype, shape) => self.empty(dtype, &shape),
            Initial::True => Ok(self.scalar(Scalar::highest(DType::Bool))),
        };
        let operands = [states.into_iter().map(start).collect::<Result<Vec<_>>>()?, captured].concat();
        let count = if is_conditional { Dim::symbol(binds[0]) } else { limit };
        let results =
            self.push_call(Op::Loop(Box::new(Loop { body, carries, limit, is_conditional, binds })), operands)?;

        let mut finals = results.iter().copied();
        let last =
            |(&initial, input): (&ValueId, &Option<ValueId>)| input.and_then(|_| finals.next()).unwrap_or(initial);
        let mut values: Vec<ValueId> = initial.iter().zip(&carried).map(last).collect();
        for (state, shape) in stacks {
            // The body's own checks are not made if there is no iteration.
            for &size in &shape {
                self.require_at_least(size, Dim::ZERO, "the body's results would have a negative size")?;
            }
            let shape = [&[count], &shape[..]].concat();
            values.push(self.view(results[state], &shape, |_| reshape(&[volume(&shape)], &shape))?);
        }
        Ok(values)
    }

    /// The parts that are joined to the end of `state`, along axis 0, if that is what makes `next`.
    fn appended(&self, state: ValueId, mut next: ValueId) -> Option<Vec<ValueId>> {
        let mut parts = Vec::new();
        while self.graph[next].op == Op::Concat(0) {
            let operands = &self.graph[next].operands;
            (next, parts) = (operands[0], [&operands[1..], &parts].concat());
        }
        (next == state && !parts.is_empty()).then_some(parts)
    }

    /// Adds the states that gather the elements of `value`. Returns the one that has them, and their shape.
    fn collect(
        &mut self,
        value: ValueId,
        mark: &Mark,
        binds: &mut Vec<u32>,
        states: &mut Vec<State>,
    ) -> Result<(usize, Vec<Dim>)> {
        let mut shape = self.shape(value);
        let flat = self.reshape(value, &[volume(&shape)])?;
        let mut add = |b: &mut Builder, output: ValueId, carry: Carry, before: &[Dim]| {
            let size = Dim::symbol(*binds.push_mut(b.data_symbol()));
            b.push(Op::Input, vec![], b.dtype(output), [before, &[size]].concat())?;
            let initial = Initial::Empty(b.dtype(output), vec![Dim::ZERO; b.rank(output)]);
            states.push(State { initial, carry, output });
            Ok((states.len() - 1, size, Dim::symbol(binds[0])))
        };
        let (state, ..) = add(self, flat, Carry::Append, &[])?;
        for size in shape.iter_mut().filter(|size| mark.postdates(**size)) {
            // A tensor without elements carries the size out of the loop, and to the next iteration's check.
            let witness = self.empty(DType::Bool, &[Dim::ZERO, *size])?;
            let (_, earlier, counter) = add(self, witness, Carry::Replace, &[Dim::ZERO])?;
            let why = ["the sizes must be equal, but they are ", " and ", ""];
            let ways = [(counter, Dim::ZERO), (earlier, *size)];
            self.require(&ways, "cannot stack the results of two iterations", why, [earlier, *size])?;
            *size = earlier;
        }
        Ok((state, shape))
    }

    fn empty(&mut self, dtype: DType, shape: &[Dim]) -> Result<ValueId> {
        self.indexed(shape, |_| Scalar::from_bits(dtype, 0).into())
    }
}

/// A loop whose body has been built for the last time.
struct Body<'a> {
    mark: Mark,
    binds: Vec<u32>,
    limit: Dim,
    proceed: Option<ValueId>,
    initial: &'a [ValueId],
    /// For each state that changes, its input node.
    carried: Vec<Option<ValueId>>,
}
