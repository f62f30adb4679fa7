//! Writes docs/operators.md from the table, and tests that the page is current.

use std::fmt::Write;

use expect_test::expect_file;

use super::coded::MAX_TERMS;
use super::{NEWEST_OPSET, Operator, table};
use crate::file::STANDARD_DOMAIN;
use crate::tensor::{MAX_RANK, SUPPORTED};

fn rows() -> Vec<&'static Operator> {
    let mut rows: Vec<_> = table::operators().collect();
    rows.sort_by_key(|row| (row.domain, row.name));
    rows
}

fn page() -> String {
    let mut types = SUPPORTED.map(|(_, dtype)| dtype);
    types.sort();
    let (types, count) = (types.map(|dtype| format!("`{dtype}`")).join(", "), rows().len());
    let mut page = format!(
        "# ONNX operators

<!-- Generated from crates/wootz-onnx/src/ops/table by `UPDATE_EXPECT=1 cargo test -p wootz-onnx`. -->

wootz imports {count} operators, each from its first listed opset to opset {NEWEST_OPSET}, or at version 1 of another domain.
It refuses any other operator or opset, and any attribute, input or output that it does not implement.
`wootz inspect MODEL` lists what keeps a model from compiling.

These are out of scope, and are refused by name: text, maps, sequences as a model's inputs or outputs, training,
image decoding and the `ai.onnx.ml` domain.

## Tensors

- The element types are {types}.
  Those of fewer than 8 bits cannot be a model's inputs or outputs. There are no complex numbers.
- A tensor has {MAX_RANK} axes at most. Its rank is fixed at compile time. Any of its dimensions may be dynamic, and may
  depend on data. A size or position from data saturates at 2^56.
- Input dimensions with the same name must be equal. One with no name (or `?`, `-1` or `None`) is independent, and is
  called `INPUT_dimAXIS`. Other shapes are inferred: `value_info` and the outputs' declared shapes are not used.
- An input may be an optional tensor. A bool input then follows it in the signature, to say whether it is present.

## Files

- Nodes may come in any order. Those that no output needs are ignored.
- An input that has an initializer is a constant, unless `--overridable` names it.
- External data must lie in or below the model's folder. Symbolic links are followed.
- Sparse tensors are made dense, and a model's own functions are expanded where they are called, both within
  [limits](limits.md).

## Control flow and sequences

- If, Loop and Scan run as native code. Sizes may differ between branches, and a carried value's sizes may change.
  Its rank and element type may not.
- If a condition is known at compile time, the other branch is ignored. A branch whose sizes can never fit fails the
  runs that take it.
- Branches may differ in rank, as they do where torch squeezes a dynamic axis, if later nodes of the same graph make the
  ranks agree. If later nodes can take only one rank, a run that gives the other fails. If the difference reaches an
  output, the refusal names the `--dim` or `--const` that decides it, unless only an empty tensor gives the other rank:
  then that run fails.
- A sequence costs nothing at run time while its length and the positions used are known at compile time. Otherwise
  its items must have one rank. A loop appends to a sequence in place, unless it does so inside a branch.

## Quantised models

Products of bytes are summed exactly, with no saturation, in all three of ONNX's forms: QLinear operators, dynamic
quantisation with MatMulInteger or ConvInteger, and QDQ, where layers are written in floats between DequantizeLinear and
QuantizeLinear. Codes may be `i8` or `u8`, with any zero point.

In QDQ form, a Conv, MatMul or Gemm multiplies bytes if all of these hold, and otherwise computes in f32:

- Both operands are bytes that the same graph dequantises to f32, and the second is a weight. They may be reshaped or
  transposed in between.
- No scale or zero point changes along the sum. A convolution's input has one of each.
- A sum has at most {MAX_TERMS} terms, so that it cannot overflow.

Unless `--strict-math` is given, a scale that follows such a product is folded into the product's own. A number that is
all but halfway between two codes may then take the other.

## Operators

\"Elements\" are those of the first input. An input marked \"known\" must follow from constants and from the shapes of
tensors. If it depends on the values of a model's input, fix that input with `--const INPUT=FILE`.
In convolution and pooling, `auto_pad` never gives a negative pad, however long the stride.

| Operator | From opset | Elements | Notes |
| --- | --- | --- | --- |
"
    );
    for row in rows() {
        let domain = if row.domain == STANDARD_DOMAIN { String::new() } else { format!("{}.", row.domain) };
        writeln!(page, "| {domain}{} | {} | {} | {} |", row.name, row.since, row.types.name(), row.note).unwrap();
    }
    page + "
## Adding an operator

Write one function over the builder's primitives in `crates/wootz-onnx/src/ops/`, and add its row in `table/`.
Its shape rule and its kernel follow from the primitives. Test it in `crates/wootz-onnx/tests/importer/`,
then refresh this page with `UPDATE_EXPECT=1 cargo test -p wootz-onnx`.
"
}

#[test]
fn the_page_is_current() {
    expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md")].assert_eq(&page());
}

#[test]
fn the_table_has_no_repeats() {
    assert!(rows().is_sorted_by(|a, b| (a.domain, a.name) < (b.domain, b.name)));
}
