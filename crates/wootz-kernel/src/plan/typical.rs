//! Guesses at sizes that are known only at run time.

use wootz_graph::Dim;

/// A typical value of `dim`, for choices that affect speed alone.
pub fn typical(dim: Dim) -> i64 {
    let dim = dim.substitute(&vec![Dim::ZERO; var_count(dim)]);
    let guess = dim.substitute_symbols(&|_| Dim::fixed(64)).constant_term();
    // A size such as `n / 64` is small at this guess, but need not be in use.
    if dim.as_fixed().is_none() && guess.unsigned_abs() < 16 { 16 } else { guess }
}

/// How far `address` typically moves when variable `var` does, or 0 if it never moves.
pub fn typical_stride(address: Dim, var: usize) -> u64 {
    if !address.has_var(var) {
        return 0;
    }
    let mut at = vec![Dim::ZERO; var_count(address)];
    let origin = address.substitute(&at);
    at[var] = Dim::ONE;
    typical(address.substitute(&at) - origin).unsigned_abs().max(1)
}

fn var_count(dim: Dim) -> usize {
    dim.vars().last().map_or(0, |&last| last as usize + 1)
}
