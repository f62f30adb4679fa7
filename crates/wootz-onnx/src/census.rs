//! Measures a model's file without decoding it, since decoding takes up to a hundred times its size in memory.
//!
//! Invariant: the walk stops early only at bytes that the decoder refuses too, so nothing is decoded uncounted.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use wootz_graph::Result;

use crate::limits::{MAX_NESTING, MAX_NODES, MAX_RECORDS, too_deep, too_large, too_many_records};

/// The messages that are large once decoded, however short they are in the file.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    Sparse,
    /// Any that holds none of these.
    Other,
}

#[derive(Default)]
struct Counts {
    nodes: usize,
    records: usize,
}

/// Refuses a model with too many nodes or other records, or with graphs nested too deeply.
pub fn check(file: &[u8]) -> Result<()> {
    walk(file, Kind::Model, 0, &mut Counts::default())
}

/// How many bytes are missing at least, if `file` starts as a model does and ends within one of its fields.
pub fn missing_bytes(mut file: &[u8]) -> Option<u64> {
    const IR_VERSION_KEY: u8 = 8;
    file.first().filter(|&&key| key == IR_VERSION_KEY)?;
    loop {
        if let (_, Some(length)) = next_field(&mut file)? {
            let rest = file.len() as u64;
            if length > rest {
                return Some(length - rest);
            }
            file = &file[length as usize..];
        }
    }
}

/// Takes the start of a field. Returns its number, and the length of its content if that still follows.
fn next_field(bytes: &mut &[u8]) -> Option<(u32, Option<u64>)> {
    match decode_key(bytes).ok()? {
        (number, WireType::LengthDelimited) => Some((number, Some(decode_varint(bytes).ok()?))),
        (number, other) => skip_field(other, number, bytes, DecodeContext::default()).ok().map(|()| (number, None)),
    }
}

fn walk(mut message: &[u8], kind: Kind, depth: usize, counts: &mut Counts) -> Result<()> {
    *(if kind == Kind::Node { &mut counts.nodes } else { &mut counts.records }) += 1;
    if depth > MAX_NESTING {
        return Err(too_deep());
    }
    if counts.nodes > MAX_NODES {
        return Err(too_large());
    }
    if counts.records > MAX_RECORDS {
        return Err(too_many_records());
    }
    while !message.is_empty()
        && let Some((number, length)) = next_field(&mut message)
        && let Some(content) = message.split_off(..length.unwrap_or(0) as usize)
    {
        // The numbers are those of `proto.rs`.
        let inner = match (kind, number) {
            (Kind::Model, 7) | (Kind::Attribute, 6) => Kind::Graph,
            (Kind::Model, 25) => Kind::Function,
            (Kind::Graph, 1) | (Kind::Function, 7) => Kind::Node,
            (Kind::Node, 5) | (Kind::Function, 11) => Kind::Attribute,
            (Kind::Graph | Kind::Attribute, 5) | (Kind::Sparse, 1 | 2) => Kind::Tensor,
            (Kind::Graph, 15) | (Kind::Attribute, 22) => Kind::Sparse,
            (Kind::Model, 8) | (Kind::Function, 9) | (Kind::Graph, 11 | 12) | (Kind::Tensor, 13) => Kind::Other,
            _ => continue,
        };
        walk(content, inner, depth + usize::from((kind, inner) == (Kind::Attribute, Kind::Graph)), counts)?;
    }
    Ok(())
}
