//! All the arguments of a run, checked against each other.
//!
//! Invariant: memory that is written overlaps no other argument, except where the descriptor permits an alias. A
//! refused binding changes nothing.

use super::{
    argument::{Argument, Key},
    bound::{Bound, Location, Operand, Role},
    engine::{Model, Shapes},
};
use crate::{Descriptor, Dimension, Error, Status};
use std::{mem, num::NonZeroUsize, sync::Arc};

/// What an engine is asked to run. The inputs and outputs are numbered as an execution numbers them.
pub(crate) struct Request {
    pub(super) model: Arc<dyn Model>,
    pub inputs: Vec<Bound>,
    pub outputs: Vec<Bound>,
    pub threads: Option<NonZeroUsize>,
    pub(super) workspace: Bound,
    pub(super) allows_padding: bool,
    /// Where a binding is built, so that it replaces the old one only once it is accepted.
    candidate: Bound,
}

impl Request {
    pub(super) fn new(model: Arc<dyn Model>) -> Self {
        let Descriptor { inputs, outputs, .. } = model.descriptor();
        let rank = inputs.iter().chain(outputs).map(|info| info.shape.len()).max().unwrap_or(0);
        let listed = (0..inputs.len()).filter(|&index| !inputs[index].presence);
        Self {
            inputs: listed.map(|index| Bound::unbound(Role::Input, index, rank)).collect(),
            outputs: (0..outputs.len()).map(|index| Bound::unbound(Role::Output, index, rank)).collect(),
            threads: None,
            workspace: Bound::unbound(Role::Workspace, 0, rank),
            allows_padding: false,
            candidate: Bound::unbound(Role::Workspace, 0, rank),
            model,
        }
    }

    pub fn descriptor(&self) -> &Descriptor {
        self.model.descriptor()
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Bound> + Clone {
        self.inputs.iter().chain(&self.outputs).chain([&self.workspace])
    }

    pub(super) fn all_mut(&mut self) -> impl Iterator<Item = &mut Bound> {
        self.inputs.iter_mut().chain(&mut self.outputs).chain([&mut self.workspace])
    }

    fn slot(&mut self, role: Role, position: usize) -> &mut Bound {
        match role {
            Role::Input => &mut self.inputs[position],
            Role::Output => &mut self.outputs[position],
            Role::Workspace => &mut self.workspace,
        }
    }

    /// The position of an input or output.
    pub(super) fn find(&self, role: Role, key: Key<'_>) -> Result<usize, Error> {
        let (noun, list) = if role == Role::Input { ("input", &self.inputs) } else { ("output", &self.outputs) };
        let names = || list.iter().filter_map(|bound| bound.operand(self.descriptor()).info()).map(|info| &info.name);
        let message = match key {
            Key::Index(index) if index < list.len() => return Ok(index),
            Key::Index(index) => format!("there is no {noun} {index}: the model has {}", list.len()),
            Key::Name(name) => match names().position(|known| known == name) {
                Some(position) => return Ok(position),
                None => format!("there is no {noun} {name:?}: the {noun}s are {:?}", names().collect::<Vec<_>>()),
            },
        };
        Err(Error::Run { status: Status::UNKNOWN_ARGUMENT, message })
    }

    pub(super) fn bind(&mut self, role: Role, position: usize, argument: &Argument) -> Result<(), Error> {
        let index = self.slot(role, position).index;
        let mut candidate = mem::replace(&mut self.candidate, Bound::unbound(role, index, 0));
        let operand = Operand { role, descriptor: self.descriptor(), index };
        let outcome = candidate.fill(operand, argument, self.allows_padding).and_then(|()| {
            let others = self.all().filter(|other| (other.role, other.index) != (role, index));
            // What the last run left may be about to change size too, so only the next run holds it against this.
            let fresh = others.clone().filter(|other| other.is_fresh);
            check_symbols(operand.descriptor, &candidate, fresh.chain([&candidate]))?;
            let mut near = others.filter(|other| meet(&candidate, other));
            near.try_for_each(|other| check_alias(operand.descriptor, &candidate, other))
        });
        if outcome.is_ok() {
            mem::swap(self.slot(role, position), &mut candidate);
        }
        candidate.unbind();
        self.candidate = candidate;
        outcome
    }

    /// Checks that the inputs, and perhaps the outputs, are all bound and agree about every dynamic dimension.
    pub(super) fn check_complete(&self, with_outputs: bool) -> Result<(), Error> {
        let needed = self.inputs.iter().chain(if with_outputs { &self.outputs[..] } else { &[] });
        if let Some(bound) = needed.clone().find(|bound| matches!(bound.location, Location::Unbound)) {
            return Err(bound.operand(self.descriptor()).refuse(Status::UNBOUND, "it is not bound"));
        }
        needed.clone().try_for_each(|bound| check_symbols(self.descriptor(), bound, needed.clone()))
    }

    /// Holds the dimensions given for outputs against those that were computed.
    pub(super) fn check_output_shapes(&self, shapes: &Shapes) -> Result<(), Error> {
        self.outputs.iter().try_for_each(|bound| match bound.shape().zip(shapes.get(bound.index)) {
            Some((given, computed)) if given != computed => {
                let why = format_args!("expected shape {computed:?}, but got {given:?}");
                Err(bound.operand(self.descriptor()).refuse(Status::WRONG_SHAPE, why))
            }
            _ => Ok(()),
        })
    }

    /// Checks that no pool's file has been truncated.
    pub(crate) fn check_pools(&self) -> Result<(), Error> {
        let mut checked = None;
        for bound in self.all() {
            if let Location::Region(pool, _) = &bound.location
                && checked.replace(pool) != Some(pool)
            {
                pool.check_intact().map_err(|why| bound.operand(self.descriptor()).refuse(Status::POOL_ERROR, why))?;
            }
        }
        Ok(())
    }

    /// The size that the inputs give a dynamic dimension.
    pub(super) fn symbol(&self, symbol: usize) -> Option<usize> {
        let mut sizes = self.inputs.iter().flat_map(|bound| symbols(self.descriptor(), bound));
        sizes.find(|&(other, _)| other == symbol).map(|(_, size)| size)
    }
}

/// Each dynamic dimension of an argument, with the size that it is given.
fn symbols<'a>(descriptor: &'a Descriptor, bound: &'a Bound) -> impl Iterator<Item = (usize, usize)> {
    let sizes = bound.operand(descriptor).declared().iter().zip(bound.shape().unwrap_or_default());
    sizes.filter_map(|(dimension, &size)| match *dimension {
        Dimension::Symbol(symbol) => Some((symbol, size)),
        _ => None,
    })
}

/// Holds each dynamic dimension of `bound` against its first use in `others`.
fn check_symbols<'a>(
    descriptor: &'a Descriptor,
    bound: &Bound,
    others: impl Iterator<Item = &'a Bound> + Clone,
) -> Result<(), Error> {
    for (symbol, size) in symbols(descriptor, bound) {
        let mut uses = others.clone().flat_map(|other| symbols(descriptor, other).map(move |found| (other, found)));
        if let Some((other, (_, known))) = uses.find(|&(_, (found, _))| found == symbol)
            && known != size
        {
            let (name, other) = (&descriptor.symbols[symbol], other.operand(descriptor));
            let why = format_args!("its shape makes {name} {size}, but {other} makes it {known}");
            return Err(bound.operand(descriptor).refuse(Status::WRONG_SHAPE, why));
        }
    }
    Ok(())
}

fn share_addresses(a: &Bound, b: &Bound) -> bool {
    a.addresses.start.max(b.addresses.start) < a.addresses.end.min(b.addresses.end)
}

/// Whether two arguments overlap. A decoding step asks this of thousands of pairs.
#[inline]
fn meet(a: &Bound, b: &Bound) -> bool {
    share_addresses(a, b) || a.extent().is_some_and(|a| b.extent().is_some_and(|b| a.conflicts_with(&b)))
}

/// Refuses two arguments that [`meet`], unless they may.
fn check_alias(descriptor: &Descriptor, new: &Bound, old: &Bound) -> Result<(), Error> {
    let is_alias = match (new.role, old.role) {
        (Role::Input, Role::Input) => return Ok(()),
        (Role::Output, Role::Input) => descriptor.outputs[new.index].aliases.contains(&old.index),
        (Role::Input, Role::Output) => descriptor.outputs[old.index].aliases.contains(&new.index),
        _ => false,
    };
    let (new_start, old_start) = match new.extent().zip(old.extent()) {
        // Two mappings of one file hide the overlap from the library, so not even an alias is safe.
        Some(extents) if !share_addresses(new, old) => (extents.0.start, extents.1.start),
        _ if is_alias => return Ok(()),
        _ => (new.addresses.start, old.addresses.start),
    };
    let (other, distance) = (old.operand(descriptor), new_start.abs_diff(old_start));
    let side = if old_start < new_start { "before" } else { "after" };
    let why = format_args!(
        "its {} bytes overlap the {} bytes of {other}, which start {distance} bytes {side} them",
        new.length, old.length
    );
    Err(new.operand(descriptor).refuse(Status::OVERLAP, why))
}
