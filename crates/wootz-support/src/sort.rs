//! Sorting for generated code. The linker drops it from a library that does not sort.

/// Puts the `count` least of `length` pairs first, in ascending order. A pair is a key, then a position, so the order
/// is total and the result does not depend on the algorithm. It takes O(length + count log count) time.
#[cfg_attr(wootz_library, unsafe(no_mangle))]
unsafe extern "C" fn wootz_sort(pairs: *mut [u64; 2], length: i64, count: i64) {
    if length < 2 || count < 1 {
        return;
    }
    // SAFETY: generated code passes that many pairs, which no other thread uses.
    let mut pairs = unsafe { core::slice::from_raw_parts_mut(pairs, length as usize) };
    // One wide comparison has no branch.
    let rank = |&[key, position]: &[u64; 2]| u128::from(key) << 64 | u128::from(position);
    if (count as usize) < pairs.len() {
        (pairs, _, _) = pairs.select_nth_unstable_by_key(count as usize - 1, rank);
    }
    pairs.sort_unstable_by_key(rank);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_pairs_come_first_in_order() {
        for length in [0, 1, 2, 7, 100, 1000] {
            // Seventeen keys over the whole range, so that many are equal.
            let given: Vec<_> = (0..length).rev().map(|at: u64| [at * at % 17 * (u64::MAX / 16), at]).collect();
            let mut expected = given.clone();
            expected.sort();
            for count in [0, 1, length / 3, length.saturating_sub(1), length].map(|count| count.min(length) as usize) {
                let mut pairs = given.clone();
                // SAFETY: the vector has that length.
                unsafe { wootz_sort(pairs.as_mut_ptr(), length as i64, count as i64) };
                assert_eq!(pairs[..count], expected[..count]);
                pairs.sort();
                assert_eq!(pairs, expected);
            }
        }
    }
}
