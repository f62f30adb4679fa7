//! Chooses the loops of an elementwise or reducing stage: their order, and which one runs in vectors.
//! A schedule changes speed and the order of a reduction's terms, and nothing else.

use std::cmp::Reverse;

use wootz_graph::{Atom, Dim, Step};

use super::Site;
use crate::plan::{Core, Plan, typical, typical_stride};

/// Beyond this many terms, it matters little how the lanes of a total are joined.
const SHORT_TERMS: f64 = 256.0;

/// One loop. It may stand for several variables that count through memory together: `var` is the last.
#[derive(Clone, Copy)]
pub struct Axis {
    pub var: usize,
    pub extent: Dim,
}

/// The loops of a stage. Lists go from the outside in.
pub struct Schedule {
    /// Scalar loops over the result.
    pub outer: Vec<Axis>,
    /// The next loop over the result, if that is in vectors.
    pub across: Option<Axis>,
    /// Scalar loops over the terms.
    pub reduced: Vec<Axis>,
    /// The last loop over the terms, if that is in vectors.
    pub along: Option<Axis>,
    /// Vectors in each step, which hide one another's latency.
    pub unroll: usize,
}

impl Schedule {
    pub fn new(plan: &Plan, site: &Site, lanes: usize) -> Schedule {
        let (stage, extents) = (site.stage, site.stage.var_extents());
        let term = if let Core::Reduce(_, term) = &stage.core { Some(term) } else { None };
        let steps = || term.into_iter().chain([&stage.value]).flat_map(|formula| formula.steps()).map(|(step, _)| step);
        let addresses: Vec<Dim> =
            stage.loads.iter().chain([&stage.store]).map(|element| plan.address(element)).collect();
        let guards = stage.loads.iter().flat_map(|load| &load.guards).map(|&(position, _)| position);
        let values = steps().filter_map(|step| if let Step::Dim(dim) = step { Some(*dim) } else { None });
        let uses: Vec<Dim> = addresses.iter().copied().chain(guards).chain(values).collect();

        let loops = |vars: std::ops::Range<usize>, leader: Dim| {
            let mut vars: Vec<usize> = vars.filter(|var| extents[*var] != Dim::ONE).collect();
            vars.sort_by_key(|&var| Reverse(typical_stride(leader, var)));
            join(vars.into_iter().map(|var| Axis { var, extent: extents[var] }), &uses)
        };
        let mut outer = loops(0..stage.shape.len(), addresses[addresses.len() - 1]);
        let mut reduced = loops(stage.shape.len()..extents.len(), addresses[0]);

        let terms = reduced.iter().map(|axis| typical(axis.extent).max(1) as f64).product::<f64>();
        let (store, loads) = addresses.split_last().expect("a stage stores");
        let work = steps().map(step_cost).sum::<f64>();
        // The cost of one term, as a share of a vector's.
        let cost = |axis: &Axis, is_reduced: bool| {
            let access = |address: &Dim| access_cost(*address, axis.var, &extents, lanes);
            let extent = typical(axis.extent).max(1) as f64;
            let filled = extent / (extent / lanes as f64).ceil();
            let each_term = (work + loads.iter().map(access).sum::<f64>()) / filled;
            each_term + if is_reduced { 12.0 } else { access(store) / filled } / terms
        };
        let candidates = outer.iter().map(|axis| (cost(axis, false), axis.var));
        let candidates = candidates.chain(reduced.iter().map(|axis| (cost(axis, true), axis.var)));
        let best = candidates.rev().min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, var)| var);
        let take = |axes: &mut Vec<Axis>| axes.iter().position(|axis| Some(axis.var) == best).map(|at| axes.remove(at));
        let (mut across, along) = (take(&mut outer), take(&mut reduced));
        // Joining the lanes takes much of a short reduction's time, and is quicker for many results at once.
        if along.is_some() && terms <= SHORT_TERMS && term.is_some_and(|term| term.dtype(term.result()).size() >= 4) {
            across = outer.pop_if(|axis| {
                let is_dense = |(step, _): &(Step, _)| match step {
                    Step::Read(read) => access_cost(loads[read.operand], axis.var, &extents, lanes) == 1.0,
                    _ => true,
                };
                let is_long = typical(axis.extent) >= lanes as i64 / 2;
                is_long && store.stride(axis.var) == Some(Dim::ONE) && stage.value.steps().iter().all(is_dense)
            });
        }
        Schedule { outer, across, reduced, along, unroll: unroll(work) }
    }
}

/// How many vectors to compute side by side when each costs `work`.
pub fn unroll(work: f64) -> usize {
    match work {
        ..=16.0 => 4,
        ..=64.0 => 2,
        _ => 1,
    }
}

/// Roughly the vector instructions that `step` takes.
pub fn step_cost(step: &Step) -> f64 {
    use wootz_graph::{Binary, Unary};
    match step {
        Step::Const(_) | Step::Operand(_) => 0.0,
        Step::Unary(Unary::Sin | Unary::Cos | Unary::Tan, _) | Step::Binary(Binary::Pow | Binary::Rem, ..) => 80.0,
        Step::Unary(Unary::Exp | Unary::Log | Unary::Tanh | Unary::Erf, _) => 18.0,
        Step::Unary(Unary::Expm1 | Unary::Log1p, _) => 24.0,
        Step::Unary(Unary::Asin | Unary::Acos | Unary::Atan, _) => 24.0,
        Step::Unary(Unary::Sinh | Unary::Cosh | Unary::Asinh | Unary::Acosh | Unary::Atanh, _) => 40.0,
        _ => 1.0,
    }
}

/// The cost of a vector access along `var`. Variables that have no `extents` come from data.
fn access_cost(address: Dim, var: usize, extents: &[Dim], lanes: usize) -> f64 {
    match with_uniform_quotients(address, Dim::var(var, extents[var]), Dim::ZERO, lanes).stride(var) {
        Some(Dim::ONE) => 1.0,
        Some(stride) if is_zero_or_one(stride) => 2.0,
        // An index from data often differs along the axes that the address itself ignores.
        Some(Dim::ZERO) if address.vars().iter().all(|&other| (other as usize) < extents.len()) => 1.0,
        // Several CPUs take a few cycles for each lane of a gather.
        Some(_) => 3.0 * lanes as f64,
        None => 5.0 * lanes as f64,
    }
}

/// Whether `stride` is 0 for some sizes, and 1 for the others.
pub fn is_zero_or_one(stride: Dim) -> bool {
    stride.as_fixed().is_none() && stride.vars().is_empty() && stride.provably_within(2.into())
}

/// `address`, with `first` for `var` in each quotient that is the same throughout an aligned vector of `lanes`,
/// as the number of a head is when heads are joined.
pub fn with_uniform_quotients(address: Dim, var: Dim, first: Dim, lanes: usize) -> Dim {
    let is_aligned = |dim: Dim| dim.modulo(lanes as i64) == Dim::ZERO;
    let Some(&id) = var.vars().first() else { return address };
    let factor = |&atom: &Atom| match atom {
        Atom::FloorDiv(a, b)
            if !(a - var).has_var(id as usize) && is_aligned(a - var) && b.as_fixed().is_some() && is_aligned(b) =>
        {
            (a - var + first).floor_div(b)
        }
        _ => atom.into(),
    };
    let is_divided = address.stride(id as usize).is_none();
    let terms = address.terms().iter().map(|term| term.factors.iter().map(factor).product::<Dim>() * term.coefficient);
    if is_divided { terms.sum::<Dim>() + address.constant_term() } else { address }
}

/// Joins neighbouring loops that every one of `uses` sees as a single count.
pub fn join(axes: impl Iterator<Item = Axis>, uses: &[Dim]) -> Vec<Axis> {
    let mut joined: Vec<Axis> = Vec::new();
    for inner in axes {
        let continues = |outer: &Axis| {
            let strides = |dim: &Dim| Some((dim.stride(outer.var)?, dim.stride(inner.var)?));
            let is_plain = |stride: Dim| !stride.has_var(outer.var) && !stride.has_var(inner.var);
            uses.iter().all(|dim| strides(dim).is_some_and(|(far, near)| is_plain(near) && far == near * inner.extent))
        };
        match joined.last_mut() {
            Some(outer) if continues(outer) => *outer = Axis { var: inner.var, extent: outer.extent * inner.extent },
            _ => joined.push(inner),
        }
    }
    joined
}
