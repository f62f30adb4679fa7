//! The loops that the stages of one kernel share. The innermost takes a *block* of iterations at a time.
//!
//! Templates know nothing of these loops: they are given each stage cut down to one block, as an ordinary stage
//! in which some symbols are the kernel's own. No result depends on the size of a block.

use wootz_graph::Dim;
use wootz_graph::index::volume;

use super::band::{self, Halo};
use super::{Buffer, Place, Plan, Stage};
use crate::Target;

/// The work in a block without products, which then stays in the first-level cache.
const BLOCK_CYCLES: i64 = 4096;
/// The least and the most tiles in a product's block. Fewer would fetch the right operand too often.
const BLOCK_TILES: [i64; 2] = [4, 22];
/// Thinner bands would compute too much twice.
const MIN_BAND: i64 = 4;

/// See the module.
pub struct SharedLoops {
    /// Outermost first.
    pub extents: Vec<Dim>,
    /// The most iterations in a block.
    pub room: Dim,
    /// Blocks are best made of multiples of this many iterations, as `room` is.
    pub unit: i64,
    /// For each stage, the variable that each loop binds.
    pub(super) vars: Vec<Vec<usize>>,
    has_product: bool,
    /// With one, the first stage computes the lines that a block of the second reads.
    halo: Option<Halo>,
}

impl SharedLoops {
    /// The symbol for the number of iterations in the current block.
    pub const COUNT: u32 = u32::MAX;

    /// The symbol for the position of loop `number`, which for the innermost is that of the block's start.
    pub fn position(number: usize) -> u32 {
        Self::COUNT - 1 - number as u32
    }

    /// Shares as few of `vars` as leave a block small enough.
    pub(super) fn new(
        plan: &Plan,
        stages: &[Stage],
        mut vars: Vec<Vec<usize>>,
        halo: Option<Halo>,
        target: &Target,
    ) -> SharedLoops {
        let has_product = stages.iter().any(|stage| stage.product().is_some());
        let budget = Dim::fixed(if has_product { target.l2_bytes as i64 / 4 } else { BLOCK_CYCLES });
        // Bytes stored in one iteration, or else its cycles.
        let cost = |depth: usize| -> Dim {
            let each = |(stage, vars): (&Stage, &Vec<usize>)| {
                let shape = inner_shape(stage, &vars[..depth]);
                match has_product {
                    true => volume(&shape) * plan[stage.store.buffer].dtype.size() as i64,
                    false => Stage { shape, ..stage.clone() }.cycles(target.lanes),
                }
            };
            let extra = halo.map_or(Dim::ZERO, |halo| each((&stages[0], &vars[0])) * (halo.step() - 1));
            stages.iter().zip(&vars).map(each).sum::<Dim>() + extra
        };
        let is_banded = stages.iter().any(|stage| band::vars(plan, stage, target).is_some());
        let budget = if is_banded && has_product { budget * 2 } else { budget };
        let depth =
            (1..vars[0].len()).find(|&depth| !is_banded && cost(depth).provably_le(budget)).unwrap_or(vars[0].len());
        let mut room = budget.floor_div(cost(depth).max(1)).max(1);
        vars.iter_mut().for_each(|vars| vars.truncate(depth));

        let mut unit = 1;
        let rows = stages.iter().zip(&vars).find_map(|(stage, vars)| {
            let (product, shape) = (stage.product()?, inner_shape(stage, vars));
            product.rows.contains(&vars[depth - 1]).then(|| product.rows.iter().map(|&var| shape[var]).product::<Dim>())
        });
        if let Some(rows) = rows.filter(|_| !is_banded) {
            let [least, most] =
                BLOCK_TILES.map(|tiles| Dim::fixed(tiles * target.tile_rows as i64).ceil_div(rows.max(1)));
            unit = if rows == Dim::ONE { target.tile_rows as i64 } else { 1 };
            room = (room.floor_div(unit) * unit).max(least).min(most).max(1);
        }
        let room = if halo.is_some() { room.max(MIN_BAND) } else { room };
        let extents = vars[1].iter().map(|&var| stages[1].shape[var]).collect();
        SharedLoops { extents, room, unit, vars, has_product, halo }
    }

    /// Blocks for each thread, so that one which is held up delays the rest only a little.
    pub fn blocks_per_thread(&self) -> i64 {
        if self.halo.is_some() { 2 } else { 4 }
    }

    fn halo_of(&self, number: usize) -> Option<Halo> {
        self.halo.filter(|_| number == 0)
    }

    /// Leaves `buffer`, which stage `number` writes, room for one block, in scratch memory. The loops run along its `axes`.
    pub(super) fn shrink(&self, buffer: &mut Buffer, axes: &[usize], number: usize) {
        let (&blocked, whole) = axes.split_last().expect("there is a shared loop");
        // The other axes keep their order, which products have relied on.
        let mut order = buffer.order.clone();
        order.retain(|axis| !whole.contains(axis));
        let is_row = order.iter().skip_while(|&&axis| axis != blocked).any(|&axis| buffer.shape[axis] != Dim::ONE);
        buffer.spaced_axis = (self.has_product && is_row).then_some(blocked);
        let (start, halo) = (Dim::symbol(Self::position(whole.len())), self.halo_of(number));
        buffer.shape[blocked] = halo.map_or(buffer.shape[blocked].min(self.room), |halo| halo.lines(self.room));
        buffer.set_order(&order);
        (buffer.place, buffer.blocked_axis) =
            (Place::Scratch, Some((blocked, halo.map_or(start, |halo| halo.start(start)))));
    }

    /// The part of `stage`, the kernel's number `number`, that one block computes.
    pub fn block_of(&self, plan: &Plan, stage: &Stage, number: usize) -> Stage {
        let (vars, mut part) = (&self.vars[number], stage.clone());
        let last = vars.len() - 1;
        part.shape = inner_shape(stage, vars);
        if self.room != Dim::ONE {
            part.shape[vars[last]] = Dim::symbol(Self::COUNT).min(self.room.min(self.extents[last]));
        }
        let mut starts: Vec<Dim> = (0..vars.len()).map(|number| Dim::symbol(Self::position(number))).collect();
        if let Some(halo) = self.halo_of(number) {
            let start = halo.start(starts[last]);
            let end = (start + halo.lines(part.shape[vars[last]])).min(stage.shape[vars[last]]);
            (starts[last], part.shape[vars[last]]) = (start.max(0), (end - start.max(0)).max(0));
        }
        let mut at = wootz_graph::index::axes(&part.var_extents());
        vars.iter().zip(starts).for_each(|(&var, start)| at[var] = at[var] + start);
        part.substitute(&at, 0);
        for element in part.elements_mut() {
            if let Some((axis, start)) = plan[element.buffer].blocked_axis {
                element.index[axis] = element.index[axis] - start;
            }
        }
        part
    }
}

/// The shape of `stage` within one iteration of loops over `vars`.
fn inner_shape(stage: &Stage, vars: &[usize]) -> Vec<Dim> {
    let extent = |(var, &extent): (usize, &Dim)| if vars.contains(&var) { Dim::ONE } else { extent };
    stage.shape.iter().enumerate().map(extent).collect()
}
