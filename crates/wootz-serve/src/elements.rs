//! Tensor elements as JSON text.
//!
//! Numbers are read from their digits, so every 64-bit integer is exact. A float is rounded to its type; any other
//! change of a value is refused. NaN and the infinities, which JSON lacks, are the strings `"NaN"`, `"Infinity"`
//! and `"-Infinity"`.

use std::fmt::Write;

use half::{bf16, f16};
use serde::Serialize;
use wootz_runtime::DType;

use crate::{
    body,
    failure::{Failure, Result, refuse},
};

/// The protocol's name for a type.
pub fn datatype(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "BOOL",
        DType::I8 => "INT8",
        DType::I16 => "INT16",
        DType::I32 => "INT32",
        DType::I64 => "INT64",
        DType::U8 => "UINT8",
        DType::U16 => "UINT16",
        DType::U32 => "UINT32",
        DType::U64 => "UINT64",
        DType::F16 => "FP16",
        DType::BF16 => "BF16",
        DType::F32 => "FP32",
        DType::F64 => "FP64",
        _ => dtype.name(),
    }
}

/// Whether the protocol has the type. No model that passes another is served.
pub fn is_served(dtype: DType) -> bool {
    dtype.bits() >= if dtype.is_float() { 16 } else { 8 }
}

/// Reads an array that is flat or nested as `shape` is. `json` is valid JSON, and `count` is the shape's product.
pub fn read(json: &str, dtype: DType, shape: &[usize], count: usize) -> Result<Vec<u8>> {
    let Some(inside) = json.strip_prefix('[') else { refuse!("\"data\" must be an array") };
    let is_nested = inside.trim_ascii_start().starts_with('[');
    let lengths = if is_nested { shape } else { &[count][..] };
    let wrong_nesting = || Failure::bad_request(format!("\"data\" is neither flat nor nested as the shape {shape:?}"));
    // An element takes at least two characters, so a false shape reserves no more than the text could fill.
    let mut bytes = Vec::new();
    body::reserve(&mut bytes, count.min(json.len() / 2) * dtype.size())?;
    // How many items each open array has had.
    let mut open = Vec::<usize>::new();
    let mut rest = json;
    while let Some(&first) = rest.as_bytes().first() {
        let mut taken = 1;
        match first {
            b'[' if open.len() == lengths.len() => return Err(wrong_nesting()),
            b'[' => {
                open.last_mut().into_iter().for_each(|items| *items += 1);
                open.push(0);
            }
            b']' => match open.pop() {
                Some(items) if items == lengths[open.len()] => {}
                Some(items) if !is_nested => refuse!("the shape {shape:?} has {count} elements, but got {items}"),
                _ => return Err(wrong_nesting()),
            },
            b',' | b' ' | b'\t' | b'\n' | b'\r' => {}
            _ if open.len() != lengths.len() => return Err(wrong_nesting()),
            _ => {
                taken = rest.bytes().position(|byte| matches!(byte, b',' | b']')).unwrap_or(rest.len());
                let text = rest[..taken].trim_ascii_end();
                let Some(bits) = read_element(text, dtype) else {
                    let index = bytes.len() / dtype.size();
                    refuse!("element {index} is {text:.60}, which {} cannot hold", datatype(dtype))
                };
                bytes.extend_from_slice(&bits.to_le_bytes()[..dtype.size()]);
                open.last_mut().into_iter().for_each(|items| *items += 1);
            }
        }
        rest = &rest[taken..];
    }
    Ok(bytes)
}

/// The element's bits, at the low end.
fn read_element(text: &str, dtype: DType) -> Option<u64> {
    if dtype == DType::Bool {
        return text.parse::<bool>().ok().map(u64::from);
    }
    if dtype.is_integer() {
        let whole = match text.split_once('.') {
            Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
            _ => text,
        };
        let values = 1i128 << (8 * dtype.size());
        let lowest = if dtype.is_signed() { -values / 2 } else { 0 };
        return whole.parse().ok().filter(|value| (lowest..lowest + values).contains(value)).map(|value| value as u64);
    }
    let is_named = matches!(text, "\"NaN\"" | "\"Infinity\"" | "\"-Infinity\"");
    let text = if is_named { text.trim_matches('"') } else { text };
    let (bits, is_finite) = match dtype {
        DType::F64 => text.parse::<f64>().map(|x| (x.to_bits(), x.is_finite())),
        DType::F32 => text.parse::<f32>().map(|x| (x.to_bits().into(), x.is_finite())),
        DType::F16 => text.parse().map(round_to_odd).map(f16::from_f32).map(|x| (x.to_bits().into(), x.is_finite())),
        _ => text.parse().map(round_to_odd).map(bf16::from_f32).map(|x| (x.to_bits().into(), x.is_finite())),
    }
    .ok()?;
    (is_finite || is_named).then_some(bits)
}

/// Narrows so that a second rounding, to fewer bits, gives what a single one would have.
fn round_to_odd(wide: f64) -> f32 {
    let nearest = wide as f32;
    if !nearest.is_finite() || f64::from(nearest) == wide {
        return nearest;
    }
    let truncated = nearest.to_bits() - u32::from(f64::from(nearest).abs() > wide.abs());
    f32::from_bits(truncated | 1)
}

/// Appends a flat array. Each float has the fewest digits that identify it as an f32 or an f64.
pub fn write(json: &mut Vec<u8>, dtype: DType, bytes: &[u8]) {
    json.push(b'[');
    for (index, element) in bytes.chunks_exact(dtype.size()).enumerate() {
        if index > 0 {
            json.push(b',');
        }
        let mut bits = [0; 8];
        bits[..element.len()].copy_from_slice(element);
        let (bits, unused) = (u64::from_le_bytes(bits), 64 - 8 * element.len());
        match dtype {
            DType::Bool => append(json, bits != 0),
            DType::F16 => write_float(json, f16::from_bits(bits as u16).to_f32()),
            DType::BF16 => write_float(json, bf16::from_bits(bits as u16).to_f32()),
            DType::F32 => write_float(json, f32::from_bits(bits as u32)),
            DType::F64 => write_float(json, f64::from_bits(bits)),
            _ if dtype.is_signed() => append(json, (bits << unused) as i64 >> unused),
            _ => append(json, bits),
        }
    }
    json.push(b']');
}

fn write_float(json: &mut Vec<u8>, value: impl Into<f64> + Serialize + Copy) {
    match value.into() {
        f64::INFINITY => append(json, "Infinity"),
        f64::NEG_INFINITY => append(json, "-Infinity"),
        wide if wide.is_nan() => append(json, "NaN"),
        _ => append(json, value),
    }
}

pub fn append(json: &mut Vec<u8>, value: impl Serialize) {
    serde_json::to_writer(json, &value).expect("plain values can be written to memory");
}

/// Puts quotes around each bare `NaN`, `Infinity` and `-Infinity`, which Python's JSON writers produce.
pub fn quote_non_finite(json: &str) -> String {
    let mut quoted = String::with_capacity(json.len());
    let (mut rest, mut in_string, mut escaped) = (json, false, false);
    while let Some(first) = rest.chars().next() {
        if !in_string && let Some(word) = ["NaN", "Infinity", "-Infinity"].iter().find(|word| rest.starts_with(*word)) {
            write!(quoted, "\"{word}\"").expect("a string can be written to");
            rest = &rest[word.len()..];
            continue;
        }
        in_string ^= first == '"' && !escaped;
        escaped = in_string && first == '\\' && !escaped;
        quoted.push(first);
        rest = &rest[first.len_utf8()..];
    }
    quoted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through(json: &str, dtype: DType, shape: &[usize]) -> String {
        let mut written = Vec::new();
        match read(json, dtype, shape, shape.iter().product()) {
            Ok(bytes) => write(&mut written, dtype, &bytes),
            Err(failure) => return failure.message,
        }
        String::from_utf8(written).unwrap()
    }

    #[test]
    fn integers_keep_their_limits_and_go_no_further() {
        for &dtype in DType::PASSABLE.iter().filter(|dtype| dtype.is_integer()) {
            let bits = 8 * dtype.size() - usize::from(dtype.is_signed());
            let (lowest, highest) = (if dtype.is_signed() { -(1i128 << bits) } else { 0 }, (1i128 << bits) - 1);
            let limits = format!("[{lowest},{},{highest}]", highest - 1);
            assert_eq!(through(&limits, dtype, &[3]), limits);
            for beyond in [lowest - 1, highest + 1] {
                let expected = format!("element 1 is {beyond}, which {} cannot hold", datatype(dtype));
                assert_eq!(through(&format!("[0,{beyond}]"), dtype, &[2]), expected);
            }
        }
        assert_eq!(through("[9007199254740993.0]", DType::I64, &[1]), "[9007199254740993]");
    }

    #[test]
    fn a_value_that_would_change_is_refused() {
        use DType::*;
        let cases = [(I32, "2.5"), (I32, "1.0e1"), (I64, "\"1\""), (I8, "true"), (I8, "\"NaN\""), (Bool, "1")];
        let floats = [(F16, "65520"), (BF16, "3.4e38"), (F32, "1e39"), (F64, "1e309"), (F32, "null"), (F32, "\"é\"")];
        for (dtype, text) in cases.into_iter().chain(floats) {
            let expected = format!("element 0 is {text}, which {} cannot hold", datatype(dtype));
            assert_eq!(through(&format!("[{text}]"), dtype, &[1]), expected);
        }
    }

    #[test]
    fn every_short_float_survives_the_round_trip() {
        for dtype in [DType::F16, DType::BF16] {
            let is_nan =
                |bits| if dtype == DType::F16 { f16::from_bits(bits).is_nan() } else { bf16::from_bits(bits).is_nan() };
            let bytes: Vec<u8> = (0..=u16::MAX).filter(|&bits| !is_nan(bits)).flat_map(u16::to_le_bytes).collect();
            let (mut json, count) = (Vec::new(), bytes.len() / 2);
            write(&mut json, dtype, &bytes);
            assert!(read(str::from_utf8(&json).unwrap(), dtype, &[count], count).unwrap() == bytes);
        }
    }

    #[test]
    fn a_short_float_is_rounded_once() {
        // Just above, at and just below halfway between 2048 and 2050.
        assert_eq!(through("[2049.00000001, 2049, 2048.99999999]", DType::F16, &[3]), "[2050.0,2048.0,2048.0]");
    }

    #[test]
    fn nesting_must_match_the_shape() {
        assert_eq!(through("[ [1, 2 ,3] ,\n[4,5,6]]", DType::U8, &[2, 3]), "[1,2,3,4,5,6]");
        assert_eq!(through("[[],[]]", DType::U8, &[2, 0]), "[]");
        assert_eq!(through("[7]", DType::U8, &[]), "[7]");
        assert_eq!(through("[1,2,3]", DType::U8, &[2, 3]), "the shape [2, 3] has 6 elements, but got 3");
        for json in ["[[1,2],[3,4],[5,6]]", "[[1,2,3],4,5,6]", "[1,2,3,[4,5,6]]", "[[[1,2,3]],[[4,5,6]]]", "[[1,2,3]]"]
        {
            assert_eq!(through(json, DType::U8, &[2, 3]), "\"data\" is neither flat nor nested as the shape [2, 3]");
        }
    }

    #[test]
    fn only_bare_words_are_quoted() {
        let quoted = quote_non_finite(r#"{"a \" NaN \\": [NaN, -Infinity, -1, Infinity, "NaN"]}"#);
        assert_eq!(quoted, r#"{"a \" NaN \\": ["NaN", "-Infinity", -1, "Infinity", "NaN"]}"#);
    }
}
