//! The template for a stage that updates a cache. In place, it leaves alone the rows that it keeps.

use wootz_graph::Dim;

use super::scope::Scope;
use super::{Share, Site, nest};
use crate::loops::Value;
use crate::plan::Update;

/// The rows in an item.
const PIECE: i64 = 256;

/// Writes the stage, and returns its number of items.
pub fn emit<'f>(scope: &Scope<'f>, site: &Site, share: Share<'f>, update: &Update) -> Dim {
    let (f, stage) = (scope.f, site.stage);
    let mut row = stage.clone();
    update.rows.iter().for_each(|&var| row.shape[var] = Dim::ONE);
    let (&along, outer) = update.rows.split_last().expect("a cache has an axis");
    let (length, runs) = (stage.shape[along], site.volume(outer));
    let pieces = length.ceil_div(PIECE);
    let is_in_place = scope.start(update.past.buffer).equal(scope.start(stage.store.buffer));
    let [begin, end]: [Value; 2] = match share {
        Share::All => [f.int(0), scope.value(runs * pieces)],
        Share::Items(begin, end) => [begin, end],
    };
    f.for_range(begin, end, |item| {
        let item = scope.bind(item, runs * pieces);
        let (site, first) = (site.with_flat(outer, item.floor_div(pieces)), scope.value(item.modulo(pieces)) * PIECE);
        f.for_range(first, (first + PIECE).at_most(scope.value(length)), |position| {
            let site = site.with(along, scope.bind(position, length));
            let is_kept =
                is_in_place & scope.evaluate_steps(&site, &stage.value, None, &|_| None)[update.test.number()];
            let is_kept = scope.guard(update.past, &site.at).map_or(is_kept, |exists| is_kept & exists);
            f.if_then(!is_kept, || _ = nest::emit(scope, &Site { stage: &row, at: site.at.clone() }, Share::All));
        });
    });
    runs * pieces
}
