//! The loops around the stages of a kernel that has several. An item is one block.

use wootz_graph::Dim;
use wootz_graph::index::{unflatten, volume};

use super::pair::Pair;
use super::scope::Scope;
use super::{Share, Site, stage};
use crate::loops::Value;
use crate::plan::{SharedLoops, Stage};

/// Writes `stages` for the items `begin..end`, and returns the number of items.
pub fn emit<'f>(scope: &Scope<'f>, stages: &[Stage], loops: &SharedLoops, [begin, end]: [Value<'f>; 2]) -> Dim {
    let (&extent, outer) = loops.extents.split_last().expect("there is a shared loop");
    let units = extent.ceil_div(loops.unit);
    let blocks = if loops.room == Dim::ONE {
        extent
    } else {
        let wanted =
            (scope.threads * loops.blocks_per_thread() * (scope.threads - 1).min(1)).ceil_div(volume(outer).max(1));
        extent.ceil_div(loops.room).max(wanted.min(units))
    };
    let extents = [outer, &[blocks]].concat();
    let items = volume(&extents);
    scope.f.for_range(begin, end, |item| {
        let positions = unflatten(scope.bind(item, items), &extents);
        let mut positions: Vec<Value> = positions.into_iter().map(|position| scope.value(position)).collect();
        if loops.room != Dim::ONE {
            // Blocks are as equal as they can be.
            let (block, units, blocks) = (positions[outer.len()], scope.value(units), scope.value(blocks));
            let (each, larger) = (units.over(blocks), units - units.over(blocks) * blocks);
            let [start, end] = [block, block + 1].map(|block| (block * each + block.at_most(larger)) * loops.unit);
            positions[outer.len()] = start;
            scope.set_symbol(SharedLoops::COUNT, end.at_most(scope.value(extent)) - start);
        }
        for (number, position) in positions.into_iter().enumerate() {
            scope.set_symbol(SharedLoops::position(number), position);
        }
        let parts: Vec<Stage> =
            (0..stages.len()).map(|number| loops.block_of(scope.plan, &stages[number], number)).collect();
        let mut rest = &parts[..];
        while let Some(first) = rest.split_off_first() {
            match rest.first().and_then(|second| Pair::new(scope, first, second)) {
                Some(pair) => {
                    pair.emit(scope);
                    rest = &rest[1..];
                }
                None => _ = stage(scope, &Site::new(first), Share::All),
            }
        }
    });
    items
}
