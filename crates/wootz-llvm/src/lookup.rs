//! The look-up of weights by name, which compiled models and linked parameters share.
//!
//! Invariant: a name only ever becomes bytes of a constant, never a symbol, a comment or code.

use std::collections::{HashMap, HashSet};
use wootz_abi::{DLDataType, descriptor::WeightInfo};

/// What the look-up exports.
pub const EXPORTS: &[&str] = &[
    "wootz_weight_at",
    "wootz_weight_named",
    "__tvm_ffi_weight",
    "__tvm_ffi_weight_count",
    "__tvm_ffi_weight_is_packed",
    "__tvm_ffi_weight_name",
];

const CODE: &str = include_str!("lookup.ll");
const ENTRY_BYTES: usize = 7 * size_of::<u64>();

/// The look-up as LLVM IR, for weights with distinct names. The caller defines or declares `@wootz_weights`.
pub fn module(weights: &[WeightInfo]) -> String {
    format!("{CODE}\n@wootz_weight_table = internal constant {}, align 8\n", byte_array(&table(weights)))
}

/// The half of [`module`] that is the same for all models.
pub fn code_module() -> String {
    format!("{CODE}\n@wootz_weight_table = external hidden constant i8\n@wootz_weights = external hidden constant i8\n")
}

/// The other half.
pub fn table_module(weights: &[WeightInfo]) -> String {
    format!("@wootz_weight_table = hidden constant {}, align 8\n", byte_array(&table(weights)))
}

/// The bytes that `lookup.ll` describes. They hold no addresses, so loading a library does not touch them.
fn table(weights: &[WeightInfo]) -> Vec<u8> {
    let mut sorted: Vec<_> = weights.iter().collect();
    sorted.sort_by_key(|weight| &weight.name);
    let mut entries = Vec::from((weights.len() as u64).to_le_bytes());
    let (rest_start, mut rest) = (entries.len() + weights.len() * ENTRY_BYTES, Vec::new());
    for weight in sorted {
        // Packed bytes are shown as one axis, since the model's shape would misread them.
        let flat = [weight.length / weight.dtype.size() as u64];
        let shape = if weight.packed { &flat[..] } else { &weight.shape };
        let mut strides = vec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].max(1);
        }
        let shape_place = (rest_start + rest.len()) as u64;
        rest.extend(shape.iter().chain(&strides).flat_map(|size| size.to_le_bytes()));
        let name_place = (rest_start + rest.len()) as u64;
        rest.extend(weight.name.as_bytes());
        rest.resize((rest.len() + 1).next_multiple_of(size_of::<u64>()), 0);

        let words =
            [name_place, weight.name.len() as u64, weight.length, weight.packed.into(), weight.offset, shape_place];
        entries.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        let DLDataType { code, bits, lanes } = weight.dtype.into();
        entries.extend((shape.len() as u32).to_le_bytes().into_iter().chain([code, bits]).chain(lanes.to_le_bytes()));
    }
    [entries, rest].concat()
}

/// A constant's type and value.
pub fn byte_array(bytes: &[u8]) -> String {
    format!("[{} x i8] c\"{}\"", bytes.len(), str::from_utf8(escaped(bytes).as_flattened()).expect("ASCII"))
}

/// Bytes as a string constant spells them.
pub fn escaped(bytes: &[u8]) -> Vec<[u8; 3]> {
    let digit = |nibble: u8| nibble + if nibble < 10 { b'0' } else { b'A' - 10 };
    bytes.iter().map(|&byte| [b'\\', digit(byte >> 4), digit(byte & 15)]).collect()
}

/// Makes the names distinct. Of those that share one, the first plain weight keeps it, or else the first packed one.
/// The others gain `#2`, `#3` and so on, skipping names that the model uses itself.
pub fn distinguish(mut weights: Vec<WeightInfo>) -> Vec<WeightInfo> {
    let taken: HashSet<String> = weights.iter().map(|weight| weight.name.clone()).collect();
    let mut plain_first: Vec<_> = weights.iter_mut().collect();
    plain_first.sort_by_key(|weight| weight.packed);
    let mut counts = HashMap::<String, usize>::new();
    for weight in plain_first {
        let name = weight.name.clone();
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        if *count > 1 {
            while taken.contains(&format!("{name}#{count}")) {
                *count += 1;
            }
            weight.name = format!("{name}#{count}");
        }
    }
    weights
}

#[cfg(test)]
mod tests {
    use super::*;
    use wootz_abi::DType;

    #[test]
    fn a_shared_name_goes_to_the_plain_weight_and_no_other_name_is_taken() {
        let weight = |(name, packed): (&str, bool)| {
            let mut weight = WeightInfo::new(name, DType::F32, vec![], 0, 4);
            weight.packed = packed;
            weight
        };
        let given = [("w", true), ("w", false), ("w#2", true), ("w", false), ("v", true), ("v", true)];
        let names: Vec<_> = distinguish(given.map(weight).into()).into_iter().map(|weight| weight.name).collect();
        assert_eq!(names, ["w#4", "w", "w#2", "w#3", "v", "v#2"]);
    }
}
