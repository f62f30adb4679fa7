//! One pass for an elementwise stage and a reduction of its rows, such as a softmax's exponentials and their sum.

use wootz_graph::index::{axes, compose};
use wootz_graph::{Dim, Step};

use super::Site;
use super::nest::loops;
use super::reduction::Reduction;
use super::schedule::{Axis, step_cost, unroll};
use super::scope::Scope;
use crate::plan::{Core, Stage, typical};

/// Two stages, both whole, of which the second reads each element of the first once.
pub struct Pair<'s> {
    map: &'s Stage,
    reduction: &'s Stage,
    /// The map's variables in terms of the reduction's.
    at: Vec<Dim>,
}

impl<'s> Pair<'s> {
    pub fn new(scope: &Scope, map: &'s Stage, reduction: &'s Stage) -> Option<Pair<'s>> {
        let (Core::None, Core::Reduce(..), &[extent]) = (&map.core, &reduction.core, &reduction.extents[..]) else {
            return None;
        };
        let (rank, plan) = (reduction.shape.len(), scope.plan);
        let axis = (0..rank).find(|&axis| map.shape.get(axis) == Some(&extent) && reduction.shape[axis] == Dim::ONE)?;
        let (mut shape, mut at) = (reduction.shape.clone(), axes(&reduction.shape));
        (shape[axis], at[axis]) = (extent, Dim::var(rank, extent));
        if shape != map.shape || typical(extent) < scope.target.lanes as i64 {
            return None;
        }
        let (stored, mut reads) = (
            compose(&map.store.index, &at),
            reduction.reads().filter(|read| read.buffer == map.store.buffer).peekable(),
        );
        let is_aligned = reads.peek().is_some() && reads.all(|read| read.index == stored);
        let is_dense = |stage: &Stage, var: usize| {
            let is_gather = |(step, _): &(Step, _)| matches!(step, Step::Read(read) if !read.index.is_empty());
            let mut strides = stage.loads.iter().map(|load| plan.address(load).stride(var));
            strides.all(|stride| matches!(stride, Some(Dim::ZERO | Dim::ONE)))
                && !stage.value.steps().iter().any(is_gather)
        };
        let has_vectors =
            plan.address(&map.store).stride(axis) == Some(Dim::ONE) && is_dense(map, axis) && is_dense(reduction, rank);
        (is_aligned && has_vectors).then_some(Pair { map, reduction, at })
    }

    pub fn emit(&self, scope: &Scope) {
        let (shape, reduction) =
            (&self.reduction.shape, Reduction::new(scope, self.reduction).expect("the stage reduces"));
        let rows: Vec<Axis> = shape.iter().enumerate().map(|(var, &extent)| Axis { var, extent }).collect();
        let along = Axis { var: shape.len(), extent: self.reduction.extents[0] };
        let unroll = unroll(self.map.value.steps().iter().map(|(step, _)| step_cost(step)).sum());
        loops(scope, &Site::new(self.reduction), &rows, &|site| {
            let total = reduction.along(site, &[], along, unroll, &|sites, lanes| {
                let mapped = |site: &Site| Site { stage: self.map, at: compose(&self.at, &site.at) };
                scope.finish_elements(&sites.iter().map(mapped).collect::<Vec<_>>(), Some(lanes), |_| None);
            });
            scope.finish_elements(std::slice::from_ref(site), None, |_| Some(reduction.result(reduction.fold(total))));
        });
    }
}
