//! Lets matrix products read small weights as they are, in place of the stages that would widen them to f32.
//!
//! Invariant: a weight of codes has one reader, which suits the register tile and reads each row as one run.

use std::collections::{HashMap, HashSet};

use wootz_graph::index::{axes, compose, flatten};
use wootz_graph::{Access, DType, Decoding, Dim, Field, Scalar, Step};

use super::{BufferId, Core, Element, Place, Plan, Stage, View, product};
use crate::codes::{Lookup, Matrix, Source};
use crate::{Options, Weight};

pub(super) fn read_in_place(plan: &mut Plan, options: &Options) {
    let decodes = |stage: &Stage| {
        let (result, is_weight) = (&plan[stage.store.buffer], |load: &Element| plan.weight(load).is_some());
        matches!((&stage.core, &result.place), (Core::None, Place::Workspace))
            && (stage.shape == result.shape && stage.store.index == axes(&result.shape))
            && stage.loads.iter().all(is_weight)
    };
    let decoders = plan.stages.iter().filter(|stage| decodes(stage));
    let mut decoders: HashMap<BufferId, (Stage, Decoding)> =
        decoders.filter_map(|stage| Some((stage.store.buffer, (stage.clone(), Decoding::of(&stage.value)?)))).collect();
    // A scatter starts with a copy, and then writes the buffer again.
    let mut written = HashSet::new();
    for buffer in plan.stages.iter().map(|stage| stage.store.buffer).filter(|&buffer| !written.insert(buffer)) {
        decoders.remove(&buffer);
    }
    for number in 0..plan.stages.len() {
        let stage = plan.stages[number].clone();
        let [lhs, (view, _)] = stage.contracted() else { continue };
        let Some((decoder, decoding)) = decoders.get(&view.buffer) else { continue };
        if let Some(rhs) = small_operand(plan, &stage, decoder, decoding, options) {
            plan.stages[number].core = Core::Contraction([lhs.clone(), rhs]);
            plan.stages[number].fused.extend_from_slice(&decoder.fused);
        }
    }
    for stage in &plan.stages {
        let operands = stage.contracted().iter().map(|(view, _)| view.buffer);
        stage.loads.iter().map(|load| load.buffer).chain(operands).for_each(|buffer| _ = decoders.remove(&buffer));
    }
    plan.stages.retain(|stage| !decoders.contains_key(&stage.store.buffer));
}

/// A right operand for `stage` that is a weight, with the values that `decoder` gives its present one.
fn small_operand(
    plan: &mut Plan,
    stage: &Stage,
    decoder: &Stage,
    decoding: &Decoding,
    options: &Options,
) -> Option<(View, Access)> {
    let [(_, lhs), (view, access)] = stage.contracted() else { return None };
    let Step::Read(read) = decoder.value.step(decoding.code.source) else { return None };
    let codes = &decoder.loads[read.operand];
    if plan[codes.buffer].dtype.is_float() {
        let view = View { buffer: codes.buffer, shape: view.shape.clone(), index: compose(&codes.index, &view.index) };
        return Some((view, access.clone()));
    }

    let (position, term) = (compose(&view.index, &access.index), stage.shape.len());
    let column = *position.iter().flat_map(|position| position.vars()).min()? as usize;
    let (&[terms], &columns) = (&stage.extents[..], stage.shape.get(column)?) else { return None };
    let is_foreign = |position: &Dim| position.vars().iter().any(|&var| ![column, term].contains(&(var as usize)));
    if access.padded || position.iter().any(is_foreign) {
        return None;
    }
    let (shape, extents) = ([terms, columns], [terms.as_fixed()? as usize, columns.as_fixed()? as usize]);
    let mut at = vec![Dim::ZERO; term + 1];
    [at[term], at[column]] = [Dim::var(0, terms), Dim::var(1, columns)];
    let part = |field: Option<Field>, default: f64| match field {
        Some(field) => lookup(plan, decoder, field, &compose(&position, &at), extents),
        None => Some(Lookup::literal(Scalar::from_f64(DType::F32, default), extents)),
    };
    let source = Source {
        terms: extents[0],
        columns: extents[1],
        codes: part(Some(decoding.code), 0.0)?,
        zeros: part(decoding.zero, 0.0)?,
        scales: part(decoding.scale, 1.0)?,
    };

    let summed = Dim::var(term, terms);
    let is_run = !lhs.padded && lhs.index.iter().filter(|position| position.has_var(term)).eq([&summed]);
    let suits = is_run && product::column_var(plan, stage) == Some(column);
    let name = &plan.weight(codes)?.name;
    let weight = match suits.then(|| Matrix::new(vec![source.clone()])).flatten() {
        Some(matrix) => Weight::coded(name, matrix),
        None if options.small => return None,
        None => Weight::new(&decoder.origin, source.decoded()),
    };
    let buffer = plan.add_buffer(DType::F32, &shape, Place::Weight(weight));
    Some((View::whole(buffer, &shape), Access { index: vec![summed, Dim::var(column, columns)], padded: false }))
}

/// Where `field` is for each weight, when the variables of `decoder` are `at`.
fn lookup(plan: &Plan, decoder: &Stage, field: Field, at: &[Dim], extents: [usize; 2]) -> Option<Lookup> {
    let load = match decoder.value.step(field.source) {
        Step::Read(read) => &decoder.loads[read.operand],
        Step::Const(value) if field.bits.is_none() => return Some(Lookup::literal(*value, extents)),
        _ => return None,
    };
    let (tensor, buffer) = (&plan.weight(load)?.tensor, &plan[load.buffer]);
    let (shift, bits) = field.bits.map_or((Dim::ZERO, buffer.dtype.bits()), |(at, bits)| (at, bits as usize));
    let position = flatten(&load.index, &buffer.shape) * (8 * buffer.dtype.size() as i64) + shift;
    Lookup::new(tensor.clone(), bits, position.substitute(at), extents)
}

impl Plan {
    /// The weight that `element` is part of, if it is sure to exist.
    pub fn weight(&self, element: &Element) -> Option<&Weight> {
        match &self[element.buffer].place {
            Place::Weight(weight) if element.guards.is_empty() => Some(weight),
            _ => None,
        }
    }
}
