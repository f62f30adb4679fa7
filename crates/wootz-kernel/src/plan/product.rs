//! Fits a contraction to the register tile, copying its operands where the tile could not read them.
//!
//! The tile sees rows of the left operand as runs of consecutive elements, one run for each *tap*:
//! a matrix row is one run, and a convolution has a run of channels for each position of its filter.
//! It sees the right operand as panels of [`PANEL`] columns, term after term, whatever the vector width.

use wootz_graph::index::{axes, compose, volume};
use wootz_graph::{Access, Atom, Binary, DType, Dim, Formula, Reduce, Step};

use super::layout::{lay_out_weight, natural_order};
use super::{
    BufferId, Core, Element, Place, Plan, Stage, Unpacked, View, Winograd, Words, direct, read_or_zero, samples,
    strassen, typical,
};
use crate::weight::Walk;
use crate::{Options, Weight};

/// Columns in a panel: one cache line of f32.
pub const PANEL: usize = 16;
/// With fewer columns than this, a plain reduction wastes less than a mostly empty panel.
const MIN_COLUMNS: i64 = 4;
/// With shorter runs than this, finding each run costs more than copying the operand to join them.
const MIN_RUN: i64 = 16;

/// A contraction of f32 values or of bytes, in the form that the register tile runs.
#[derive(Clone)]
pub struct Product {
    /// Result variables that select a right operand.
    pub batch: Vec<usize>,
    /// Result variables that only the left operand has. Together they number the rows.
    pub rows: Vec<usize>,
    /// The result variable that only the right operand has.
    pub column: usize,
    /// How many of the summed variables are taps. The rest, together, move along a run.
    pub taps: usize,
    pub lhs: Element,
    /// The first element of the batch's first panel.
    pub rhs: Element,
    /// When present, the panels hold transformed filters.
    pub winograd: Option<Winograd>,
    /// Present if Strassen's algorithm may be used when a sample has enough rows: the first of each column's sum of
    /// squared weights.
    pub column_squares: Option<Element>,
    /// Whether it is written out in place, and reads `lhs` in any layout.
    pub is_direct: bool,
    /// Present if the panels are packed at run time, and not when the rows are few.
    pub unpacked: Option<Unpacked>,
    /// Present if the panels hold words of several terms.
    pub words: Option<Words>,
}

impl Product {
    /// Bytes from one panel to the next.
    pub fn panel_bytes(&self, plan: &Plan) -> Dim {
        self.panel_stride(plan) * plan[self.rhs.buffer].dtype.size() as i64
    }

    /// Elements from one panel to the next.
    pub fn panel_stride(&self, plan: &Plan) -> Dim {
        plan[self.rhs.buffer].strides()[self.batch.len()]
    }
}

/// The variable that would number the tile's columns, if the stage suits the tile.
pub(super) fn column_var(plan: &Plan, stage: &Stage) -> Option<usize> {
    let Core::Contraction([(view, lhs), (_, rhs)]) = &stage.core else { return None };
    let has = |access: &Access, var| access.index.iter().any(|position| position.has_var(var));
    let column = (0..stage.shape.len()).rev().find(|&var| has(rhs, var) && !has(lhs, var))?;
    let has_terms = volume(&stage.extents) != Dim::ZERO;
    let has_tile = matches!(plan[view.buffer].dtype, DType::F32 | DType::I8 | DType::U8);
    (has_tile && has_terms && typical(stage.shape[column]) >= MIN_COLUMNS).then_some(column)
}

/// Replaces a contraction by a product or a plain reduction. Stages that it needs first go into `plan`.
pub(super) fn choose(plan: &mut Plan, stage: &mut Stage, options: &Options) {
    let Core::Contraction(operands) = &stage.core else { return };
    let [lhs, rhs] = operands.clone();
    let Some(column) = column_var(plan, stage) else {
        let (stored, mut term) = (plan[lhs.0.buffer].dtype, Formula::default());
        let dtype = if matches!(stored, DType::I8 | DType::U8) { DType::I32 } else { stored };
        let [a, b] = [lhs, rhs].map(|(view, access)| {
            stage.loads.push(view.at(&access.index, access.padded));
            let stored = plan[view.buffer].dtype;
            let factor = term.push(read_or_zero(stage.loads.len() - 1, stored), stored);
            if stored == dtype { factor } else { term.push(Step::Cast(factor), dtype) }
        });
        term.push(Step::Binary(Binary::Mul, a, b), dtype);
        stage.core = Core::Reduce(Reduce::Sum, term);
        return;
    };
    let moving = (0..stage.shape.len()).filter(|&var| var != column && stage.shape[var] != Dim::ONE);
    let (batch, rows): (_, Vec<_>) = moving.partition(|&var| rhs.1.index.iter().any(|position| position.has_var(var)));
    let (view, access) = &lhs;
    let [lhs, rhs] = [&lhs, &rhs].map(|(view, access)| view.at(&access.index, access.padded));
    lay_out_weight(plan, &lhs, &(0..stage.var_extents().len()).collect::<Vec<_>>());
    let taps = count_taps(plan, stage, &lhs);
    // Strassen's algorithm pairs rows along all but the first axis.
    let may_pair = !options.strict_math && !rows.iter().any(|&var| var != 0 && samples::changes_with(plan, &lhs, var));
    let mut product = Product {
        batch,
        rows,
        column,
        taps,
        lhs,
        rhs,
        winograd: None,
        column_squares: None,
        is_direct: false,
        unpacked: None,
        words: None,
    };
    if let Some(matrix) = plan.weight(&product.rhs).and_then(Weight::matrix) {
        let shape = [matrix.columns().div_ceil(PANEL), matrix.panel_bytes()].map(|size| Dim::fixed(size as i64));
        (product.lhs, product.taps) = left_operand(plan, stage, view, access);
        product.column_squares = may_pair.then(|| strassen::of_codes(plan, stage, &product)).flatten();
        let panels = plan.add_buffer(DType::U8, &shape, Place::Workspace);
        plan[panels].set_row_major();
        plan[panels].place = std::mem::replace(&mut plan[product.rhs.buffer].place, Place::Workspace);
        product.rhs = Element { buffer: panels, index: vec![Dim::ZERO; 2], guards: vec![] };
        stage.core = Core::Product(Box::new(product));
        return;
    }
    // Panels would be a second copy of a weight that is read elsewhere, or would be mostly padding.
    let enlarges = plan[product.rhs.buffer].strides.is_some() || typical(stage.shape[column]) < PANEL as i64 * 3 / 4;
    let walk = walk_of_weight(plan, stage, &product).filter(|_| !(options.small && enlarges));
    // A filter over many channels is worth a channels-last copy, which Winograd's transforms need too.
    let wants_copy = taps > 1 && taps == stage.extents.len() && typical(stage.extents[taps - 1]) >= MIN_RUN;
    product.words = Words::of(plan, stage, &product, walk.as_ref(), options);
    let may_be_direct = walk.is_some() && product.words.is_none();
    if !may_be_direct || wants_copy || !direct::suits(plan, stage, &product) {
        (product.lhs, product.taps) = left_operand(plan, stage, view, access);
    }
    product.is_direct = may_be_direct && direct::suits(plan, stage, &product);
    let panels = match walk {
        _ if let Some(words) = product.words => words.pack(plan, stage, &product, walk),
        Some(walk) => {
            product.column_squares = may_pair.then(|| strassen::of_floats(plan, stage, &product, &walk)).flatten();
            pack_weight(plan, stage, &product, walk)
        }
        None => pack_at_run_time(plan, stage, &mut product),
    };
    let position = |&var: &usize| Dim::var(var, stage.shape[var]).floor_div(sharers(stage, &product.rhs, var));
    let mut index: Vec<Dim> = product.batch.iter().map(position).collect();
    index.resize(plan[panels].shape.len(), Dim::ZERO);
    product.rhs = Element { buffer: panels, index, guards: vec![] };
    stage.core = Core::Product(Box::new(product));
}

/// The left operand as the tile will read it, and its number of tap variables.
fn left_operand(plan: &mut Plan, stage: &Stage, view: &View, access: &Access) -> (Element, usize) {
    let element = view.at(&access.index, access.padded);
    let taps = count_taps(plan, stage, &element);
    if volume(&stage.extents[..taps]) == Dim::ONE || typical(volume(&stage.extents[taps..])) >= MIN_RUN {
        return (element, taps);
    }
    // The copy has the padding in it, so that a run can cross it.
    let (mut shape, mut origin) = (view.shape.clone(), vec![Dim::ZERO; view.shape.len()]);
    let mut is_padded = false;
    for (axis, &position) in access.index.iter().enumerate().filter(|_| access.padded) {
        match span(stage, position) {
            _ if position.provably_within(view.shape[axis]) => {}
            Some((first, last)) => (origin[axis], shape[axis]) = (first, (last - first + 1).max(0)),
            None => is_padded = true,
        }
    }
    let copy = plan.add_buffer(plan[view.buffer].dtype, &shape, Place::Workspace);
    plan[copy].set_order(&natural_order(&access.index));
    let shifted: Vec<Dim> = access.index.iter().zip(&origin).map(|(&position, &first)| position - first).collect();
    let copied = View::whole(copy, &shape).at(&shifted, is_padded);
    let copied_taps = count_taps(plan, stage, &copied);
    if copied_taps >= taps {
        plan.buffers.pop();
        return (element, taps);
    }
    let source: Vec<Dim> = axes(&shape).into_iter().zip(origin).map(|(position, first)| position + first).collect();
    plan.stages.push(Stage::copy(plan, &stage.origin, view.at(&source, access.padded), copy));
    (copied, copied_taps)
}

/// The first and last values of `position`, if it is a sum of variables with fixed, positive steps.
fn span(stage: &Stage, position: Dim) -> Option<(Dim, Dim)> {
    let extents = stage.var_extents();
    let first = position.substitute(&vec![Dim::ZERO; extents.len()]);
    let reach = |&var: &u32| {
        let step = position.stride(var as usize)?.as_fixed().filter(|&step| step > 0)?;
        Some((extents[var as usize] - 1) * step)
    };
    Some((first, first + position.vars().iter().map(reach).sum::<Option<Dim>>()?))
}

/// How many summed variables remain once the last ones, which move along memory, are joined into a run.
fn count_taps(plan: &Plan, stage: &Stage, element: &Element) -> usize {
    let (address, mut run) = (plan.address(element), Dim::ONE);
    for (number, &extent) in stage.extents.iter().enumerate().rev() {
        let var = stage.shape.len() + number;
        let is_guarded = element.guards.iter().any(|(position, _)| position.has_var(var));
        if extent != Dim::ONE && (is_guarded || address.stride(var) != Some(run)) {
            return number + 1;
        }
        run = run * extent;
    }
    0
}

/// The shape of the packed right operand, with `terms` as the axes between panels and columns.
pub(super) fn panel_shape(stage: &Stage, product: &Product, terms: &[Dim]) -> Vec<Dim> {
    let batch = product.batch.iter().map(|&var| stage.shape[var]);
    let panels = stage.shape[product.column].ceil_div(PANEL as i64);
    batch.chain([panels]).chain(terms.iter().copied()).chain([Dim::fixed(PANEL as i64)]).collect()
}

/// `elements`, which fill whole cache lines, rounded up to an odd number of lines. Streams that lie a
/// multiple of 4 kB apart compete for the same cache sets, which costs the tile a tenth of its speed.
pub fn odd_lines(elements: Dim) -> Dim {
    (elements.floor_div(2 * PANEL as i64) * 2 + 1) * PANEL as i64
}

/// A buffer of panels, of whose axes the first `batch` select a matrix.
pub(super) fn add_panels(plan: &mut Plan, batch: usize, shape: &[Dim]) -> BufferId {
    let buffer = plan.add_buffer(DType::F32, shape, Place::Workspace);
    plan[buffer].spaced_axis = Some(batch);
    plan[buffer].set_row_major();
    buffer
}

/// How to walk the right operand's data, if it is a weight that fixed strides reach.
fn walk_of_weight(plan: &Plan, stage: &Stage, product: &Product) -> Option<Walk> {
    let (rhs, extents) = (&product.rhs, stage.var_extents());
    if !matches!(plan[rhs.buffer].place, Place::Weight(_)) || !rhs.guards.is_empty() {
        return None;
    }
    let address = wootz_graph::index::flatten(&rhs.index, &plan[rhs.buffer].shape);
    let axis = |var: usize| Some((extents[var].as_fixed()? as usize, address.stride(var)?.as_fixed()? as isize));
    let walk = Walk {
        start: address.substitute(&vec![Dim::ZERO; extents.len()]).as_fixed()? as isize,
        batch: product.batch.iter().copied().map(axis).collect::<Option<_>>()?,
        columns: axis(product.column)?,
        terms: (stage.shape.len()..extents.len()).map(axis).collect::<Option<_>>()?,
    };
    // A broadcast weight stays small in the library, and is expanded when the model runs.
    let moving = walk.batch.iter().chain(&walk.terms).chain([&walk.columns]);
    let elements = moving.fold(1usize, |count, &(extent, _)| count.saturating_mul(extent));
    (Dim::fixed(elements.try_into().ok()?).provably_le(volume(&plan[rhs.buffer].shape))).then_some(walk)
}

fn pack_weight(plan: &mut Plan, stage: &Stage, product: &Product, walk: Walk) -> BufferId {
    let Place::Weight(weight) = &plan[product.rhs.buffer].place else { unreachable!("only weights have a walk") };
    let weight = weight.packed(walk);
    let buffer = add_panels(plan, product.batch.len(), &panel_shape(stage, product, &stage.extents));
    plan[buffer].dtype = weight.stored_type();
    plan[buffer].place = Place::Weight(weight);
    buffer
}

/// How many neighbouring values of the batch variable `var` read the same `rhs`, as grouped heads of attention do.
pub(super) fn sharers(stage: &Stage, rhs: &Element, var: usize) -> i64 {
    let (mut at, extent) = (axes(&stage.var_extents()), stage.shape[var]);
    let positions = || rhs.index.iter().chain(rhs.guards.iter().map(|(position, _)| position));
    let mut atoms = positions().flat_map(|position| position.terms()).flat_map(|term| &term.factors);
    let divisor = atoms.find_map(|atom| match *atom {
        Atom::FloorDiv(dividend, divisor) if dividend == at[var] => divisor.as_fixed(),
        _ => None,
    });
    let Some(count) = divisor.filter(|&count| count > 1 && extent.modulo(count) == Dim::ZERO) else { return 1 };
    let member = at.len();
    at[var] = Dim::var(var, extent.floor_div(count)) * count + Dim::var(member, count.into());
    if positions().any(|position| position.substitute(&at).has_var(member)) { 1 } else { count }
}

/// As [`panel_shape`], with one matrix for all that share it.
pub(super) fn shared_panel_shape(stage: &Stage, product: &Product, terms: &[Dim]) -> Vec<Dim> {
    let mut shape = panel_shape(stage, product, terms);
    for (extent, &var) in shape.iter_mut().zip(&product.batch) {
        *extent = extent.floor_div(sharers(stage, &product.rhs, var));
    }
    shape
}

/// The element of the right operand that panels of `shape` take, when the summed variables are `terms`.
pub(super) fn panel_source(plan: &mut Plan, stage: &Stage, product: &Product, shape: &[Dim], terms: &[Dim]) -> Element {
    let (vars, panel) = (axes(shape), product.batch.len());
    let column = vars[panel] * PANEL as i64 + vars[shape.len() - 1];
    let mut at = vec![Dim::ZERO; stage.shape.len()];
    for (&var, &position) in product.batch.iter().zip(&vars) {
        at[var] = position * sharers(stage, &product.rhs, var);
    }
    at[product.column] = column;
    at.extend(terms);

    let (rhs, columns) = (&product.rhs, stage.shape[product.column]);
    let mut guards: Vec<_> = rhs.guards.iter().map(|&(position, extent)| (position.substitute(&at), extent)).collect();
    guards.extend((!column.provably_within(columns)).then_some((column, columns)));
    let source = Element { buffer: rhs.buffer, index: compose(&rhs.index, &at), guards };
    lay_out_weight(plan, &source, &(0..shape.len()).collect::<Vec<_>>());
    source
}

fn pack_at_run_time(plan: &mut Plan, stage: &Stage, product: &mut Product) -> BufferId {
    let (mut shape, panel) = (shared_panel_shape(stage, product, &stage.extents), product.batch.len());
    let source = panel_source(plan, stage, product, &shape, &axes(&shape)[panel + 1..shape.len() - 1]);
    let sharers = product.batch.iter().map(|&var| sharers(stage, &product.rhs, var)).product();
    product.unpacked = Unpacked::new(plan, stage, product, sharers);
    if let Some(unpacked) = &product.unpacked {
        shape[panel] = shape[panel] * (Dim::ONE - unpacked.is_used);
    }
    let buffer = add_panels(plan, product.batch.len(), &shape);
    plan.stages.push(Stage::copy(plan, &stage.origin, source, buffer));
    buffer
}
