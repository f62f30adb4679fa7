//! Index maps: where each element of one shape is found in another.
//!
//! In a map, variable `k` stands for the position along axis `k` of the result.

use crate::Dim;

/// One variable for each axis of `shape`: the identity map.
pub fn axes(shape: &[Dim]) -> Vec<Dim> {
    shape.iter().enumerate().map(|(axis, &size)| Dim::var(axis, size)).collect()
}

/// The number of elements in `shape`.
pub fn volume(shape: &[Dim]) -> Dim {
    shape.iter().copied().product()
}

/// The volume of `shape[axis..]` for each axis, and then 1.
fn tail_volumes(shape: &[Dim]) -> Vec<Dim> {
    let mut volumes = vec![Dim::ONE; shape.len() + 1];
    (0..shape.len()).rev().for_each(|axis| volumes[axis] = volumes[axis + 1] * shape[axis]);
    volumes
}

/// The row-major position of `index` within `shape`.
pub fn flatten(index: &[Dim], shape: &[Dim]) -> Dim {
    index.iter().zip(shape).fold(Dim::ZERO, |flat, (&position, &size)| flat * size + position)
}

/// The index within `shape` of the row-major position `flat`.
pub fn unflatten(flat: Dim, shape: &[Dim]) -> Vec<Dim> {
    // Each index is a difference of quotients, so flattening again cancels them all.
    let (volumes, mut outer) = (tail_volumes(shape), Dim::ZERO);
    let position = |(axis, &size): (usize, &Dim)| {
        if size == Dim::ONE {
            return Dim::ZERO;
        }
        let quotient = flat.floor_div(volumes[axis + 1]);
        quotient - std::mem::replace(&mut outer, quotient) * size
    };
    shape.iter().enumerate().map(position).collect()
}

/// The map that reads `source` as `result`, both row-major and of equal volume.
pub fn reshape(source: &[Dim], result: &[Dim]) -> Vec<Dim> {
    let (positions, mut index) = (axes(result), vec![Dim::ZERO; source.len()]);
    if volume(source) == Dim::ZERO || volume(result) == Dim::ZERO {
        return index;
    }
    // Runs of axes with equal volume are mapped apart, so that each division involves few variables.
    let (mut source_end, mut result_end) = (source.len(), result.len());
    while source_end > 0 {
        let (source_volumes, result_volumes) =
            (tail_volumes(&source[..source_end]), tail_volumes(&result[..result_end]));
        let start_in_result =
            |from: usize| (1..=result_end).rev().find(|&to| result_volumes[to] == source_volumes[from]);
        let (from, to) = (1..source_end).rev().find_map(|from| Some((from, start_in_result(from)?))).unwrap_or((0, 0));
        let flat = flatten(&positions[to..result_end], &result[to..result_end]);
        index[from..source_end].copy_from_slice(&unflatten(flat, &source[from..source_end]));
        (source_end, result_end) = (from, to);
    }
    index
}

/// The map that reads `source` as the shape it broadcasts to, aligned at the last axis.
pub fn broadcast(source: &[Dim], result: &[Dim]) -> Vec<Dim> {
    let skipped = result.len() - source.len();
    let position = |(axis, &size): (usize, &Dim)| {
        let full = result[skipped + axis];
        let moves = if size == full || size.is_capped_form_of(full) { Dim::ONE } else { (size - 1).max(0).min(1) };
        Dim::var(skipped + axis, full) * moves
    };
    source.iter().enumerate().map(position).collect()
}

/// The map `index`, applied at the position `at`.
pub fn compose(index: &[Dim], at: &[Dim]) -> Vec<Dim> {
    index.iter().map(|position| position.substitute(at)).collect()
}
