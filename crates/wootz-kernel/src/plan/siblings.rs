//! Joins small matrix products of one left operand, such as attention's queries, keys and values, into one.
//!
//! That saves launches, divides evenly between threads, and prepares the rows once. Large products would
//! gain nothing, so the joined weights, which are copies, can be kept to a fixed amount of the compiler's memory.

use std::collections::HashMap;

use wootz_graph::index::{axes, flatten, volume};
use wootz_graph::{Access, Binary, DType, Dim, Formula, Read, Step, StepId, Tensor};

use super::{BufferId, Core, Element, Place, Plan, Stage, View};
use crate::Weight;
use crate::codes::Matrix;

/// The largest weight that is joined to others.
const MAX_WEIGHT_BYTES: usize = 3 << 20;
/// The most that is copied for one model.
const MAX_COPIED_BYTES: usize = 128 << 20;
/// How many stages after a product its siblings are sought among.
const REACH: usize = 24;

/// A stage that stores `(product + bias) * scale` for all of a matrix of weights.
struct Sibling {
    number: usize,
    weight: Weight,
    columns: usize,
    /// Whether the terms of a column lie side by side.
    is_by_column: bool,
    bias: Option<Weight>,
    scale: Option<f32>,
}

pub(super) fn join(plan: &mut Plan) {
    let mut uses: HashMap<BufferId, usize> = HashMap::new();
    let mut writes = uses.clone();
    for stage in &plan.stages {
        *writes.entry(stage.store.buffer).or_default() += 1;
        stage.contracted().iter().for_each(|(view, _)| *uses.entry(view.buffer).or_default() += 1);
    }
    let (mut is_joined, mut moved, mut copied) = (vec![false; plan.stages.len()], HashMap::new(), 0);
    for first in 0..plan.stages.len() {
        let is_alike = |&number: &usize| {
            let [a, b] = [first, number].map(|number| &plan.stages[number]);
            let ([(x, at), _], [(y, other_at), (weight, _)]) = (a.contracted(), b.contracted()) else { return false };
            (x.buffer, &x.index, at, &a.extents) == (y.buffer, &y.index, other_at, &b.extents)
                && a.shape.split_last().map(|(_, rows)| rows) == b.shape.split_last().map(|(_, rows)| rows)
                && (uses.get(&weight.buffer), writes.get(&b.store.buffer)) == (Some(&1), Some(&1))
                && !is_joined[number]
        };
        let near = (first..plan.stages.len()).take(REACH).filter(is_alike);
        let mut siblings: Vec<Sibling> = near.filter_map(|number| Sibling::new(plan, number)).collect();
        let form = siblings.first().map(Sibling::form);
        siblings.retain(|sibling| Some(sibling.form()) == form);
        let floats = siblings.iter().filter(|sibling| sibling.weight.matrix().is_none());
        let bytes: usize = floats.map(|sibling| sibling.weight.tensor.bytes().len()).sum();
        if siblings.len() < 2 || siblings[0].number != first || copied + bytes > MAX_COPIED_BYTES {
            continue;
        }
        let (Some(stage), mut offset) = (joined(plan, &siblings), 0) else { continue };
        copied += bytes;
        for sibling in &siblings {
            moved.insert(plan.stages[sibling.number].store.buffer, (stage.store.buffer, offset));
            (is_joined[sibling.number], offset) = (sibling.number != first, offset + sibling.columns as i64);
        }
        plan.stages[first] = stage;
    }
    let mut is_joined = is_joined.into_iter();
    plan.stages.retain(|_| is_joined.next() == Some(false));
    let redirect = |buffer: &mut BufferId, index: &mut [Dim]| {
        if let (Some(&(joined, offset)), Some(column)) = (moved.get(buffer), index.last_mut()) {
            (*buffer, *column) = (joined, *column + offset);
        }
    };
    for stage in &mut plan.stages {
        stage.loads.iter_mut().for_each(|load| redirect(&mut load.buffer, &mut load.index));
        if let Core::Contraction(operands) = &mut stage.core {
            operands.iter_mut().for_each(|(view, _)| redirect(&mut view.buffer, &mut view.index));
        }
    }
}

impl Sibling {
    /// What weights must have in common to be joined.
    fn form(&self) -> (bool, DType, Option<usize>) {
        (self.is_by_column, self.weight.tensor.dtype(), self.weight.matrix().map(|matrix| matrix.coding.bits))
    }

    fn new(plan: &Plan, number: usize) -> Option<Sibling> {
        let stage = &plan.stages[number];
        let ([(input, lhs), (view, access)], &[depth]) = (stage.contracted(), &stage.extents[..]) else { return None };
        let (result, vars) = (&plan[stage.store.buffer], axes(&stage.var_extents()));
        let (&columns, &[.., column, term]) = (stage.shape.last()?, &vars[..]) else { return None };
        // The weight that `element` reads, if it has `count` elements and is read at `position`.
        let weight = |element: &Element, position: Dim, count: Dim| {
            let buffer = &plan[element.buffer];
            let is_whole = flatten(&element.index, &buffer.shape) == position && volume(&buffer.shape) == count;
            plan.weight(element).filter(|_| is_whole).cloned()
        };
        let matrix = |position| weight(&view.at(&access.index, access.padded), position, depth * columns);
        let by_row = matrix(term * columns + column);
        let (is_by_column, matrix) = (by_row.is_none(), by_row.or_else(|| matrix(column * depth + term))?);

        let formula = &stage.value;
        let operands = |id: StepId, wanted: Binary| match *formula.step(id) {
            Step::Binary(op, a, b) if op == wanted => vec![(a, b), (b, a)],
            _ => vec![],
        };
        let scaled = operands(formula.result(), Binary::Mul).into_iter().find_map(|(x, y)| match formula.step(y) {
            Step::Const(scale) => Some((x, Some(scale.to_f64() as f32))),
            _ => None,
        });
        let (sum, scale) = scaled.unwrap_or((formula.result(), None));
        let biased = operands(sum, Binary::Add).into_iter().find_map(|(x, y)| match formula.step(y) {
            Step::Read(read) if read.index.is_empty() => {
                Some((x, Some(weight(&stage.loads[read.operand], column, columns)?)))
            }
            _ => None,
        });
        let (product, bias) = biased.unwrap_or((sum, None));

        let is_own =
            matches!(result.place, Place::Workspace) && result.strides.is_none() && result.shape == stage.shape;
        let suits = matches!(formula.step(product), Step::Operand(_))
            && plan[input.buffer].dtype == DType::F32
            && (is_own && stage.store.index == axes(&stage.shape))
            && !lhs.index.iter().any(|position| position.has_var(stage.shape.len() - 1))
            && (1..=MAX_WEIGHT_BYTES).contains(&matrix.tensor.bytes().len());
        let columns = columns.as_fixed()? as usize;
        suits.then_some(Sibling { number, weight: matrix, columns, is_by_column, bias, scale })
    }
}

/// The stage that computes all of `siblings`, side by side in a new buffer, unless their codes cannot be joined.
fn joined(plan: &mut Plan, siblings: &[Sibling]) -> Option<Stage> {
    let first = plan.stages[siblings[0].number].clone();
    let (columns, rank) = (siblings.iter().map(|sibling| sibling.columns).sum::<usize>(), first.shape.len());
    let shape = [&first.shape[..rank - 1], &[Dim::fixed(columns as i64)]].concat();
    let (column, term) = (Dim::var(rank - 1, shape[rank - 1]), Dim::var(rank, first.extents[0]));
    let name = siblings.iter().map(|sibling| &sibling.weight.name[..]).collect::<Vec<_>>().join("+");
    let floats = |suffix: &str, dtype: DType, sizes: &[usize], bytes: Vec<u8>| {
        let tensor = Tensor::new(dtype, sizes.into(), bytes).expect("the parts fill the whole");
        Weight::new(&format!("{name}{suffix}"), tensor)
    };
    let dtype = plan[first.contracted()[1].0.buffer].dtype;
    let mut add_weight = |dtype: DType, sizes: &[usize], weight: Weight| {
        let shape: Vec<Dim> = sizes.iter().map(|&size| Dim::fixed(size as i64)).collect();
        View::whole(plan.add_buffer(dtype, &shape, Place::Weight(weight)), &shape)
    };

    let depth = first.extents[0].constant_term() as usize;
    let lines = if siblings[0].is_by_column { 1 } else { depth };
    let line = |number: usize| {
        siblings.iter().map(move |sibling| {
            let bytes = sibling.weight.tensor.bytes();
            &bytes[number * (bytes.len() / lines)..][..bytes.len() / lines]
        })
    };
    let (sizes, index) = match siblings[0].is_by_column {
        true => (vec![columns, depth], vec![column, term]),
        false => (vec![depth, columns], vec![term, column]),
    };
    let weight = match siblings.iter().map(|sibling| sibling.weight.matrix()).collect::<Option<Vec<_>>>() {
        Some(matrices) => Weight::coded(&name, Matrix::joined(&matrices)?),
        None => floats("", dtype, &sizes, (0..lines).flat_map(line).collect::<Vec<_>>().concat()),
    };
    let rhs = (add_weight(dtype, &sizes, weight), Access { index, padded: false });

    let filled = |sibling: &Sibling, value: f32| value.to_le_bytes().repeat(sibling.columns);
    // Adding minus zero changes nothing, not even the sign of a zero.
    let biases = siblings.iter().any(|sibling| sibling.bias.is_some()).then(|| {
        let bias = |sibling: &Sibling| {
            sibling.bias.as_ref().map_or(filled(sibling, -0.0), |bias| bias.tensor.bytes().to_vec())
        };
        (Binary::Add, ".bias", siblings.iter().flat_map(bias).collect())
    });
    let scales = siblings.iter().any(|sibling| sibling.scale.is_some()).then(|| {
        (
            Binary::Mul,
            ".scale",
            siblings.iter().flat_map(|sibling| filled(sibling, sibling.scale.unwrap_or(1.0))).collect(),
        )
    });
    let (mut value, mut loads) = (Formula::default(), Vec::new());
    value.push(Step::Operand(0), DType::F32);
    for (op, suffix, bytes) in biases.into_iter().chain(scales) {
        let (so_far, read) = (value.result(), Read { operand: loads.len(), index: vec![], outside: None });
        let weight = floats(suffix, DType::F32, &[columns], bytes);
        loads.push(add_weight(DType::F32, &[columns], weight).at(&[column], false));
        let read = value.push(Step::Read(read), DType::F32);
        value.push(Step::Binary(op, so_far, read), DType::F32);
    }
    let store =
        Element { buffer: plan.add_buffer(DType::F32, &shape, Place::Workspace), index: axes(&shape), guards: vec![] };
    let fused = siblings.iter().flat_map(|sibling| plan.stages[sibling.number].fused.clone()).collect();
    let core = Core::Contraction([first.contracted()[0].clone(), rhs]);
    Some(Stage { fused, shape, core, value, loads, store, ..first })
}
