//! The plan: which loop nests run, what each computes, and how its data is laid out.

mod band;
mod buffer;
mod cache;
mod cheap;
mod codes;
mod decoding;
mod direct;
mod factor;
mod filtering;
mod formulas;
mod fuse;
mod gains;
mod group;
mod inline;
mod layout;
mod magnitudes;
mod memory;
mod product;
mod prologue;
mod rounding;
mod samples;
mod shared;
mod siblings;
mod small;
mod split;
mod stage;
mod strassen;
mod tables;
mod typical;
mod unpacked;
mod window;
mod winograd;
mod words;

pub use buffer::{Buffer, BufferId, Element, Place, View};
pub use cache::Update;
pub use decoding::Streamed;
pub use direct::MAX_TAPS;
pub use filtering::Transform;
pub use group::Kernel;
pub use memory::{assign_slots, keep_greatest};
pub use product::{PANEL, Product, odd_lines};
pub use shared::SharedLoops;
pub use stage::{Core, Stage, Sweep};
pub use typical::{typical, typical_stride};
pub use unpacked::Unpacked;
pub use window::Window;
pub use winograd::{Slide, Winograd};
pub use words::Words;

use formulas::{needed_steps, read_or_zero, rewritten};
use wootz_graph::{Dim, Graph};

use crate::{Options, Target};

/// Plans `graph`, and the blocks inside it.
pub fn make(graph: &Graph, target: &Target, options: &Options) -> Plan {
    make_block(graph, target, options, samples::count(graph), false)
}

fn make_block(graph: &Graph, target: &Target, options: &Options, batch: Option<Dim>, is_nested: bool) -> Plan {
    let mut plan = Plan { is_strict: options.strict_math, ..fuse::fuse(graph) };
    small::read_in_place(&mut plan, options);
    tables::narrow(&mut plan);
    if !is_nested {
        cache::leave_gaps(&mut plan, graph);
    }
    // Blocks often share their weights, and each would get a joined copy of its own.
    if !is_nested && graph.nodes.iter().all(|node| node.op.blocks().is_empty()) {
        siblings::join(&mut plan);
    }
    if !options.strict_math {
        factor::move_factors(&mut plan);
        plan.stages.iter_mut().for_each(factor::invert_divisors);
        gains::fold(&mut plan);
    }
    decoding::read_narrow_caches(&mut plan);
    rounding::shorten(&mut plan);
    if let Some(count) = batch {
        samples::trace(&mut plan, count, is_nested);
    }
    layout::lay_out(&mut plan, options);
    if !options.strict_math && !options.small {
        winograd::choose(&mut plan);
        prologue::absorb(&mut plan);
    }
    words::choose_transforms(&mut plan, target);
    plan.kernels = group::group(&mut plan, target);
    for stage in &mut plan.stages {
        if let Core::Call(node, blocks) = &mut stage.core {
            let make = |block| make_block(block, target, options, batch, true);
            *blocks = graph[*node].op.blocks().iter().map(make).collect();
        }
    }
    plan
}

/// All the stages of a model or a block, in running order.
#[derive(Default)]
pub struct Plan {
    pub buffers: Vec<Buffer>,
    pub stages: Vec<Stage>,
    pub kernels: Vec<Kernel>,
    /// See [`Options::strict_math`].
    pub is_strict: bool,
}
