//! Writes a plan as functions of the loop IR.
//!
//! Each kernel is `fn(arguments, begin, end, scratch, previous)`, and computes the items `begin..end`. `previous` is
//! the last item of the launch that used the same scratch memory, or -1. Its
//! arguments are a pointer to the symbols, a pointer for each buffer, and the gap of each buffer that is a cache's.
//! Nothing else tells kernels apart, so the equal layers of a model share one.
//!
//! Invariant: the order in which an element's terms are combined depends on neither the number of
//! threads nor the way that items are dealt out.

mod arithmetic;
mod calls;
mod codes;
mod direct;
mod division;
mod dot;
mod entry;
mod excess;
mod fence;
mod half;
mod integers;
mod joined;
mod linear;
mod math;
mod nest;
mod offsets;
mod pair;
mod patch;
mod product;
mod program;
mod reduction;
mod rows;
mod schedule;
mod scope;
mod shared;
mod strassen;
mod streamed;
mod sweep;
mod tile;
mod transpose;
mod update;
mod window;
mod winograd;
mod words;

pub use program::program;

use std::collections::BTreeSet;

use wootz_graph::Dim;
use wootz_graph::index::{unflatten, volume};

use crate::Target;
use crate::loops::{Builder, Function, Kind, Value};
use crate::plan::{BufferId, Core, Kernel, Place, Plan, Stage, Update, Window};
use scope::Scope;

/// A kernel's function, and what its caller must know.
struct Launch {
    function: Function,
    /// Its position in the program's schedule.
    number: usize,
    /// The buffers to pass, in order.
    buffers: Vec<BufferId>,
    items: Dim,
    scratch_bytes: Dim,
    /// The register tiles that it calls.
    tiles: BTreeSet<tile::Variant>,
}

/// How much of a stage a template is to compute.
#[derive(Clone, Copy)]
enum Share<'f> {
    /// All that the bound variables leave.
    All,
    /// These of the items into which the template divides the stage.
    Items(Value<'f>, Value<'f>),
}

/// A stage, some of whose variables are bound by outer loops.
#[derive(Clone)]
struct Site<'a> {
    stage: &'a Stage,
    /// Each variable of the stage in terms of loop variables, or 0 until it is bound.
    at: Vec<Dim>,
}

impl<'a> Site<'a> {
    fn new(stage: &'a Stage) -> Self {
        Site { stage, at: vec![Dim::ZERO; stage.shape.len() + stage.extents.len()] }
    }

    /// The site with `vars` bound so that together they count `flat`, the last moving fastest.
    fn with_flat(&self, vars: &[usize], flat: Dim) -> Self {
        let (mut site, extents) = (self.clone(), self.stage.var_extents());
        let positions = unflatten(flat, &vars.iter().map(|&var| extents[var]).collect::<Vec<_>>());
        for (&var, position) in vars.iter().zip(positions) {
            site.at[var] = position;
        }
        site
    }

    fn with(&self, var: usize, position: Dim) -> Self {
        let mut site = self.clone();
        site.at[var] = position;
        site
    }

    fn volume(&self, vars: &[usize]) -> Dim {
        let extents = self.stage.var_extents();
        vars.iter().map(|&var| extents[var]).product()
    }
}

/// Writes `kernel`. Symbol number `symbols`, one past the model's own, is the number of threads.
fn launch(plan: &Plan, kernel: &Kernel, target: &Target, symbols: usize, is_fenced: bool) -> Launch {
    let f = Builder::new(&[Kind::Ptr, Kind::I64, Kind::I64, Kind::Ptr, Kind::I64]);
    let [arguments, begin, end, scratch] = f.parameters();
    let (buffers, private): (Vec<_>, Vec<_>) =
        kernel.buffers(plan).into_iter().partition(|&buffer| !matches!(plan[buffer].place, Place::Scratch));
    let stages = &plan.stages[kernel.stages.clone()];
    let returns_status = matches!(stages[0].core, Core::CheckIndex { .. });
    // The scratch memory of a kernel that returns a status is its caller's report.
    let mut scope = Scope::new(plan, target, arguments, symbols, &buffers, scratch, is_fenced && !returns_status);
    private.into_iter().for_each(|buffer| scope.place_in_scratch(buffer));

    let items = match &kernel.shared {
        Some(loops) => shared::emit(&scope, stages, loops, [begin, end]),
        None => stage(&scope, &Site::new(&stages[0]), Share::Items(begin, end)),
    };
    // An empty tensor may have huge axes, which must not be walked.
    let has_work = stages.iter().map(|stage| volume(&stage.shape).min(1)).fold(Dim::ZERO, Dim::max);
    let (scratch_bytes, tiles) = scope.finish();
    let [items, scratch_bytes] = [items * has_work, scratch_bytes].map(|size| size * kernel.is_used);
    Launch { function: f.finish("", returns_status), number: 0, buffers, items, scratch_bytes, tiles }
}

/// Writes one stage, and returns the number of items that it divides into.
fn stage<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>) -> Dim {
    match &site.stage.core {
        Core::None if let Some(update) = Update::of(scope.plan, site.stage) => {
            update::emit(scope, site, share, &update)
        }
        Core::Streamed(product) => streamed::emit(scope, site, share, product),
        Core::None | Core::Reduce(..) => Window::of(scope.plan, site.stage)
            .and_then(|window| window.emit(scope, site, share))
            .unwrap_or_else(|| nest::emit(scope, site, share)),
        Core::Product(product) if product.is_direct => direct::emit(scope, site, share, product),
        Core::CheckIndex { extent, .. } => nest::check_indices(scope, site, *extent),
        Core::Product(product) if let Some(unpacked) = &product.unpacked => {
            let (plain, mut items) = (unpacked.reduction(scope.plan, site.stage, product), [Dim::ZERO; 2]);
            let [many, few] = &mut items;
            scope.f.if_else(
                scope.value(unpacked.is_used).equal(0),
                || *many = product::emit(scope, site, share, product),
                || *few = nest::emit(scope, &Site { stage: &plain, at: site.at.clone() }, share),
            );
            *many * (Dim::ONE - unpacked.is_used) + *few * unpacked.is_used
        }
        Core::Product(product) => match (&product.winograd, product.words) {
            (Some(winograd), _) => winograd::emit(scope, site, share, product, winograd),
            (None, Some(words)) => words::emit(scope, site, share, product, words),
            (None, None) => product::emit(scope, site, share, product),
        },
        Core::Sweep(axis, kind) => sweep::emit(scope, site, share, *axis, kind),
        Core::Call(..) => unreachable!("the entry function makes calls itself"),
        Core::Contraction(_) => unreachable!("the layout replaces every contraction"),
    }
}
