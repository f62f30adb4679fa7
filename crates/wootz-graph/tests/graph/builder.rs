//! What the builder refuses, and what it leaves to checks.

use expect_test::expect;
use wootz_graph::{Builder, DType, Dim, Expr, Reduce, Result, ValueId, interpret};

use crate::{counting, fixed, integers, numbers, tensor};

#[test]
fn refusals_say_where_and_why() {
    let mut b = Builder::default();
    let n = b.symbol("batch");
    let x = b.input("x", DType::F32, &[n, 3.into()]).unwrap();
    let y = b.input("y", DType::F32, &fixed(&[2, 4])).unwrap();
    let flags = b.input("flags", DType::Bool, &fixed(&[3])).unwrap();
    let four = b.constant(integers(&[], &[4]));
    b.set_origin("fc", "node \"fc\"");
    let attempts = [
        b.map([x, y], |[x, y]| x + y),
        b.map([x, flags], |[x, flags]| x + flags),
        b.map([flags], |[flags]| flags.exp()),
        b.map([x], |[x]| x.select(1.0, &x)),
        b.reshape(y, &fixed(&[3, 3])),
        b.reshape(y, &fixed(&[-2, -4])),
        b.reshape(y, &fixed(&[1 << 61, 8, 0])),
        b.transpose(y, &[0, 0]),
        b.transpose(y, &[0, 1, 2]),
        b.concat(&[x, y], 0),
        b.concat(&[x, flags], 0),
        b.concat(&[], 0),
        b.reduce(Reduce::Sum, x, &[2]),
        b.reduce(Reduce::Sum, flags, &[0]),
        b.checked_index(x, n),
        b.checked_index(four, 4.into()),
        b.input("z", DType::F32, &fixed(&[-1])),
        b.input("z", DType::F32, &[n + 1]),
        b.input("z", DType::F32, &fixed(&[1 << 61])),
        b.broadcast(four, &[n, (1 << 40).into(), (1 << 40).into()]),
        b.indexed(&[Dim::fixed(i64::MAX) + 2], |at| at[0].into()),
        b.indexed(&[n], |at| Expr::read(x, [at[0]])),
        b.indexed_reduce(&[], Reduce::Sum, &fixed(&[-2]), |_, over| over[0].into()),
        b.view(y, &fixed(&[2]), |at| vec![at[0], Dim::var(1, 4.into())]),
    ];
    let messages: Vec<String> = attempts.into_iter().map(|attempt| attempt.unwrap_err().0).collect();
    expect![[r#"
        node "fc": cannot broadcast [batch, 3] with [2, 4]: sizes must be equal or 1, but they are 3 and 4
        node "fc": the operands' types must agree: the second must be f32, but it is bool
        node "fc": Exp is not defined for bool
        node "fc": a condition must be bool, but it is f32
        node "fc": cannot reshape f32[2, 4] to [3, 3]: the sizes must be equal, but they are 8 and 9
        node "fc": cannot reshape f32[2, 4] to [-2, -4]: found -2, but at least 0 is needed
        node "fc": cannot reshape f32[2, 4] to [2305843009213693952, 8, 0]: the sizes must be equal, but they are 8 and 0
        node "fc": [0, 0] does not permute the axes of f32[2, 4]
        node "fc": [0, 1, 2] does not permute the axes of f32[2, 4]
        node "fc": cannot join f32[batch, 3] and f32[2, 4] along axis 0: the sizes must be equal, but they are 3 and 4
        node "fc": cannot join f32[batch, 3] and bool[3] along axis 0
        node "fc": there is no axis 0 to join along
        node "fc": cannot take the Sum of f32[batch, 3] along axes [2]
        node "fc": cannot take the Sum of bool[3] along axes [0]
        node "fc": indices must be integers, but they are f32[batch, 3]
        node "fc": index 4 is out of range for an axis of size 4
        node "fc": f32[-1] has a negative size
        node "fc": each size of an input must be a constant or one symbol
        node "fc": a tensor of type f32[2305843009213693952] is too large
        node "fc": a tensor of type i64[batch, 1099511627776, 1099511627776] is too large
        node "fc": a tensor of type i64[max(2, 2) + max(9223372036854775807, 9223372036854775807)] is too large
        node "fc": cannot index f32[batch, 3] with 1 indices
        node "fc": i64[-2] has a negative size
        node "fc": there is no variable i1 of extent 4"#]].assert_eq(&messages.join("\n"));
}

/// Builds on the inputs `x: f32[n]` and `y: f32[m]`, and runs with the given sizes.
fn run(build: fn(&mut Builder, ValueId, ValueId) -> Result<ValueId>, n: usize, m: usize) -> Result<Vec<f64>> {
    let mut b = Builder::default();
    let [x, y] = [("x", "n"), ("y", "m")].map(|(name, size)| {
        let size = b.symbol(size);
        b.input(name, DType::F32, &[size]).unwrap()
    });
    let result = build(&mut b, x, y)?;
    b.output("result", result);
    interpret(&b.finish(), &[counting(&[n]), counting(&[m])]).map(|outputs| numbers(&outputs[0]))
}

#[test]
fn two_names_may_be_equal_or_broadcast() {
    let add = |b: &mut Builder, x, y| b.map([x, y], |[x, y]| (x + 1.0) * 10.0 + y);
    assert_eq!(run(add, 2, 2).unwrap(), [10.0, 21.0]);
    assert_eq!(run(add, 1, 3).unwrap(), [10.0, 11.0, 12.0]);
    assert_eq!(run(add, 2, 1).unwrap(), [10.0, 20.0]);
    assert_eq!(run(add, 1, 0).unwrap(), [0.0; 0]);
    expect![[r#"cannot broadcast [n] with [m]: sizes must be equal or 1, but they are 2 and 3; n is dimension 0 of input "x"; m is dimension 0 of input "y""#]].assert_eq(&run(add, 2, 3).unwrap_err().0);
}

#[test]
fn a_slice_of_a_table_must_cover_the_sequence() {
    let add_positions = |b: &mut Builder, x, _| {
        let table = b.constant(tensor(DType::F32, &[3], [10, 20, 30]));
        let positions = b.view(table, &[b.shape(x)[0].min(3)], <[Dim]>::to_vec)?;
        b.map([x, positions], |[x, positions]| x + positions)
    };
    assert_eq!(run(add_positions, 1, 0).unwrap(), [10.0]);
    assert_eq!(run(add_positions, 3, 0).unwrap(), [10.0, 21.0, 32.0]);
    assert!(run(add_positions, 4, 0).unwrap_err().0.contains("they are 4 and 3"));
}

#[test]
fn a_reshape_checks_its_volume_and_signs() {
    let pairs = |b: &mut Builder, x, _| b.reshape(x, &[b.shape(x)[0].floor_div(2), 2.into()]);
    assert_eq!(run(pairs, 4, 0).unwrap(), [0.0, 1.0, 2.0, 3.0]);
    assert!(run(pairs, 5, 0).unwrap_err().0.contains("they are 5 and 4"));
    let square = |b: &mut Builder, x, y| b.reshape(x, &[b.shape(y)[0] - 2; 2]);
    assert_eq!(run(square, 1, 3).unwrap(), [0.0]);
    assert!(run(square, 1, 1).unwrap_err().0.contains("found -1, but at least 0 is needed"));
}

#[test]
fn joined_parts_must_agree_even_if_one_is_empty() {
    let stack = |b: &mut Builder, x, y| {
        let row = b.reshape(x, &[1.into(), b.shape(x)[0]])?;
        let nothing = b.broadcast(y, &[0.into(), b.shape(y)[0]])?;
        b.concat(&[nothing, row, row], 0)
    };
    assert_eq!(run(stack, 2, 2).unwrap(), [0.0, 1.0, 0.0, 1.0]);
    assert!(run(stack, 2, 3).unwrap_err().0.contains("they are 3 and 2"));
}

#[test]
fn an_index_out_of_range_names_its_input() {
    let lookup = |b: &mut Builder, x, y| {
        let ids = b.map([y], |[y]| y.cast(DType::I32) - 2.0)?;
        let ids = b.checked_index(ids, b.shape(x)[0])?;
        b.indexed(&b.shape(ids), |at| Expr::read(x, [Expr::read(ids, [at[0]])]))
    };
    assert_eq!(run(lookup, 2, 4).unwrap(), [0.0, 1.0, 0.0, 1.0]);
    expect![[r#"index 2, from input "y", is out of range for an axis of size 2"#]]
        .assert_eq(&run(lookup, 2, 5).unwrap_err().0);
    assert!(run(lookup, 1, 1).unwrap_err().0.starts_with("index -2"));
}
