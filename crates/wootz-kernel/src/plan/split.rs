//! Splits a variable in two where a reshape has left a division of it in an address.
//!
//! A group normalisation sums over channels and pixels as one axis, though the image is stored channels-last. With a
//! variable for the quotient and one for the remainder, the address is linear again, and vectors need no division.

use wootz_graph::{Atom, Dim};

use super::{Core, PANEL, Plan, Stage, typical};

/// Each split can only reveal simpler divisions, but a bound keeps the number of loops small.
const MAX_SPLITS: usize = 4;

/// Splits the variables of an elementwise or reducing stage, all of whose buffers are laid out.
pub(super) fn linearise(plan: &Plan, stage: &mut Stage) {
    for _ in 0..MAX_SPLITS {
        let Some((var, divisor)) = division(plan, stage) else { return };
        split(stage, var, divisor);
    }
}

/// A variable that is worth splitting, and the extent of its remainder.
fn division(plan: &Plan, stage: &Stage) -> Option<(usize, Dim)> {
    let (Core::None | Core::Reduce(..), extents) = (&stage.core, stage.var_extents()) else { return None };
    let is_large = |address: &Dim| (0..extents.len()).all(|var| extents[var] == Dim::ONE || address.has_var(var));
    let addresses = stage.loads.iter().chain([&stage.store]).map(|element| plan.address(element)).filter(is_large);
    addresses.flat_map(|address| address.terms().iter().flat_map(|term| &term.factors)).find_map(|&atom| {
        let Atom::FloorDiv(dividend, divisor) = atom else { return None };
        let splits = |&var: &usize| {
            // A short remainder of a result's variable would break up the runs that are stored.
            let is_worthwhile = var >= stage.shape.len() || typical(divisor) >= PANEL as i64;
            let divides = divisor.vars().is_empty() && extents[var].modulo(divisor) == Dim::ZERO;
            let is_split = |rest: Dim| rest.modulo(divisor) == Dim::ZERO;
            is_worthwhile
                && divides
                && Dim::ZERO.provably_le(divisor)
                && is_split(dividend - Dim::var(var, extents[var]))
        };
        Some((
            dividend.vars().iter().map(|&var| var as usize).filter(|&var| var < extents.len()).find(splits)?,
            divisor,
        ))
    })
}

fn split(stage: &mut Stage, var: usize, divisor: Dim) {
    let (mut extents, rank) = (stage.var_extents(), stage.shape.len());
    extents.splice(var..=var, [extents[var].floor_div(divisor), divisor]);
    let mut at = wootz_graph::index::axes(&extents);
    at.splice(var..=var + 1, [at[var] * divisor + at[var + 1]]);
    stage.substitute(&at, 1);
    stage.extents = extents.split_off(rank + usize::from(var < rank));
    stage.shape = extents;
}
