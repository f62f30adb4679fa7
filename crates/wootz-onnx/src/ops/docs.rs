//! Writes docs/operators.md from the table, and tests that the page is current.

use std::fmt::Write;

use expect_test::expect_file;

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

wootz imports {count} operators of the `ai.onnx` domain, each from its first listed opset to opset {NEWEST_OPSET}.
It refuses any other operator or opset, and any attribute, input or output that it does not implement.
`wootz inspect MODEL` shows which of a model's operators are missing.

## Tensors

- The element types are {types}.
  There are no strings, 8-bit floats, sub-byte or complex numbers, sparse tensors, sequences or maps.
  An input may be an optional tensor. A bool input then follows it in the signature, to say whether it is present.
- A tensor has {MAX_RANK} axes at most. Its rank is fixed at compile time; any of its dimensions may be dynamic.
- Input dimensions with the same name must be equal. One with no name (or `?`, `-1` or `None`) is independent, and is
  called `INPUT_dimAXIS`. Other shapes are inferred: `value_info` and the outputs' declared types are not used.
- External data must lie in or below the model's folder. Symbolic links are followed.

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
