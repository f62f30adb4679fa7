//! The interpreter against the documented arithmetic and against plain loops.

use expect_test::expect;
use wootz_graph::{DType, Tensor, interpret};

use crate::{counting, numbers, parse, tensor};

/// The outputs of a graph without inputs.
fn run(text: &str) -> Vec<Vec<f64>> {
    interpret(&parse(text), &[]).unwrap().iter().map(numbers).collect()
}

#[test]
fn arithmetic_is_as_documented() {
    let cases = [
        ("add(127:i8, 1:i8)", "-128:i8"),
        ("sub(0:u16, 1:u16)", "65535:u16"),
        ("mul(18446744073709551615:u64, 18446744073709551615:u64)", "1:u64"),
        ("div(-7:i32, 2:i32)", "-3:i32"),
        ("div(7:i32, 0:i32)", "0:i32"),
        ("div(-9223372036854775808:i64, -1:i64)", "-9223372036854775808:i64"),
        ("div(255:u8, 2:u8)", "127:u8"),
        ("rem(-7:i32, 2:i32)", "-1:i32"),
        ("rem(7:u8, 0:u8)", "0:u8"),
        ("rem(-7.5:f32, 2:f32)", "-1.5:f32"),
        ("pow(3:i8, 5:i8)", "-13:i8"),
        ("pow(2:i32, -1:i32)", "0:i32"),
        ("pow(-1:i32, -3:i32)", "-1:i32"),
        ("pow(0:i32, 0:i32)", "1:i32"),
        ("pow(NaN:f32, 0:f32)", "1:f32"),
        ("pow(-2:f32, 3:f32)", "-8:f32"),
        ("abs(-128:i8)", "-128:i8"),
        ("neg(1:u8)", "255:u8"),
        ("neg(0:f16)", "-0:f16"),
        ("not(5:u8)", "250:u8"),
        ("not(true:bool)", "false:bool"),
        ("xor(true:bool, true:bool)", "false:bool"),
        ("or(and(12:i8, 10:i8), 1:i8)", "9:i8"),
        ("min(NaN:f32, 1:f32)", "NaN:f32"),
        ("max(1:f32, NaN:f32)", "NaN:f32"),
        ("max(200:u8, 1:u8)", "200:u8"),
        ("min(-1:i8, 1:i8)", "-1:i8"),
        ("equal(NaN:f64, NaN:f64)", "false:bool"),
        ("equal(0:f32, -0:f32)", "true:bool"),
        ("lessorequal(NaN:f32, 1:f32)", "false:bool"),
        ("less(9007199254740992:i64, 9007199254740993:i64)", "true:bool"),
        ("round(2.5:f32)", "2:f32"),
        ("add(floor(-1.5:f32), ceil(0.25:f32))", "-1:f32"),
        ("div(sub(7:f32, 1:f32), 4:f32)", "1.5:f32"),
        ("add(cast(0.5:f16, f32), cast(-3:bf16, f32))", "-2.5:f32"),
        ("add(2048:f16, 1:f16)", "2048:f16"),
        ("add(256:bf16, 3:bf16)", "260:bf16"),
        ("erf(0.5:f32)", "0.5204998778:f32"),
        ("exp(1:f32)", "2.718281828:f32"),
        ("tanh(1:f32)", "0.761594156:f32"),
        ("sin(1:f32)", "0.841470985:f32"),
        ("cos(1:f32)", "0.540302306:f32"),
        ("sqrt(2:f32)", "1.414213562:f32"),
        ("log(0:f32)", "-inf:f32"),
        ("cast(-1.9:f32, i32)", "-1:i32"),
        ("cast(1e30:f32, i64)", "9223372036854775807:i64"),
        ("cast(-3:f32, u8)", "0:u8"),
        ("cast(NaN:f32, i32)", "0:i32"),
        ("cast(NaN:f32, bool)", "true:bool"),
        ("cast(256:i32, bool)", "true:bool"),
        ("cast(-1:i8, u32)", "4294967295:u32"),
        ("cast(1e300:f64, f16)", "inf:f16"),
        ("cast(2049.0000001:f64, f16)", "2050:f16"),
        ("cast(1157425104234217473:i64, bf16)", "1161928703861587968:bf16"),
        ("select(false:bool, 1:i16, 2:i16)", "2:i16"),
    ];
    for (formula, expected) in cases {
        let (value, dtype) = expected.split_once(':').unwrap();
        let text = format!(
            "%a: {dtype}[] = map {{ {formula} }}\n%b: {dtype}[] = constant [{value}]\noutput \"a\" = %a\noutput \"b\" = %b"
        );
        let outputs = interpret(&parse(&text), &[]).unwrap();
        assert_eq!(outputs[0].get(0), outputs[1].get(0), "{formula}");
    }
}

#[test]
fn reductions_accumulate_widely_and_start_from_their_identity() {
    let outputs = run(r#"
        %x: f32[3] = constant [1e8, 1, -1e8]
        %sum: f32[1] = reduce sum %x along [0]
        %none: i8[2, 0] = constant []
        %max: i8[2, 1] = reduce max %none along [1]
        %y: u8[2, 2] = constant [16, 17, 2, 3]
        %product: u8[2, 1] = reduce product %y along [1]
        %min: u8[1, 2] = reduce min %y along [0]
        %dot: i32[] = contraction over [2] %y[0, i0], %y[0, i0]
        output "sum" = %sum
        output "max" = %max
        output "product" = %product
        output "min" = %min
        output "dot" = %dot"#);
    assert_eq!(outputs, [vec![1.0], vec![-128.0; 2], vec![16.0, 6.0], vec![2.0, 3.0], vec![545.0]]);
}

#[test]
fn primitives_match_plain_loops_whichever_axis_is_long() {
    let graph = parse(
        r#"
        %x: f32[n, m] = input "x"
        %w: f32[3] = constant [1, 2, 4]
        %conv: f32[n, floordiv(m + 1, 2)] = contraction over [3] %x[i0, 2*i1 + i2 - 1] padded, %w[i2]
        %t: f32[m, n] = view %x[n - 1 - i1, i0]
        %flat: f32[m*n] = view %t[floordiv(i0, n), i0 - n*floordiv(i0, n)]
        %rows: f32[n, 1] = reduce sum %x along [1]
        %joined: f32[n, m + 1] = concat %rows, %x along 1
        %pool: f32[m] = indexed max over [n] %x { add(%x[i1, @dim(i0 + 1)] else -5, cast(dim(i0), f32)) }
        %double: f32[n, m] = map %x { add(%x, %x) }
        output "conv" = %conv
        output "flat" = %flat
        output "joined" = %joined
        output "pool" = %pool
        output "double" = %double"#,
    );
    for (n, m) in [(0, 3), (3, 0), (1, 1), (2, 1100), (1100, 3), (33, 35)] {
        let x = |row: i64, column: i64| (0..m).contains(&column).then(|| (row * m + column) as f64);
        let grid = |rows: i64, columns: i64, element: &dyn Fn(i64, i64) -> f64| -> Vec<f64> {
            (0..rows * columns).map(|at| element(at / columns, at % columns)).collect()
        };
        let expected = [
            grid(n, (m + 1) / 2, &|r, c| (0..3).map(|k| x(r, 2 * c + k - 1).unwrap_or(0.0) * f64::from(1 << k)).sum()),
            grid(m, n, &|c, r| x(n - 1 - r, c).unwrap()),
            grid(n, m + 1, &|r, c| x(r, c - 1).unwrap_or_else(|| (0..m).filter_map(|c| x(r, c)).sum())),
            grid(1, m, &|_, c| (0..n).map(|r| x(r, c + 1).unwrap_or(-5.0) + c as f64).fold(-f64::INFINITY, f64::max)),
            grid(n, m, &|r, c| 2.0 * x(r, c).unwrap()),
        ];
        let outputs = interpret(&graph, &[counting(&[n as usize, m as usize])]).unwrap();
        assert!(outputs.iter().map(numbers).eq(expected), "{n} by {m}");
    }
}

#[test]
fn moving_data_keeps_its_bits_and_a_reshape_shares_them() {
    let graph = parse(
        r#"
        %x: f32[2, 2] = input "x"
        %flat: f32[4] = view %x[floordiv(i0, 2), i0 - 2*floordiv(i0, 2)]
        %picked: f32[] = indexed %x { %x[1, 0] }
        output "flat" = %flat
        output "picked" = %picked"#,
    );
    let signalling_nan = 0x7f80_0001u32;
    let x = Tensor::new(DType::F32, vec![2, 2], signalling_nan.to_le_bytes().repeat(4)).unwrap();
    let outputs = interpret(&graph, std::slice::from_ref(&x)).unwrap();
    assert_eq!(outputs[0].bytes().as_ptr(), x.bytes().as_ptr());
    assert_eq!(outputs[1].get(0).bits(), signalling_nan.into());
}

#[test]
fn any_nonzero_byte_is_true() {
    let graph = parse("%x: bool[2] = input \"x\"\n%y: bool[2] = map %x { and(%x, true:bool) }\noutput \"y\" = %y");
    let outputs = interpret(&graph, &[Tensor::new(DType::Bool, vec![2], vec![2, 0]).unwrap()]).unwrap();
    assert_eq!(outputs[0].bytes()[..], [1, 0]);
}

#[test]
fn bad_inputs_and_broken_promises_are_errors() {
    let error = |node: &str, inputs: &[Tensor]| {
        let text = format!("%x: f32[n, n, 2] = input \"x\"\n%y: {node} from \"y\"\noutput \"y\" = %y");
        interpret(&parse(&text), inputs).unwrap_err().0
    };
    let (good, valid) = ([counting(&[2, 2, 2])], "f32[] = view %x[0, 0, 0]");
    let messages = [
        error(valid, &[]),
        error(valid, &[tensor(DType::F64, &[1, 1, 2], [0, 0])]),
        error(valid, &[counting(&[2, 2])]),
        error(valid, &[counting(&[2, 2, 3])]),
        error(valid, &[counting(&[2, 3, 2])]),
        error("f32[3] = view %x[0, 0, i0]", &good),
        error("f32[] = indexed %x { %x[1, @-1:i64, 0] }", &good),
        error("f32[n - 3] = view %x[0, 0, 0]", &good),
        error("f32[n, 1152921504606846976] = view %x[0, 0, 0]", &good),
        error("f32[n, 72057594037927936] = view %x[0, 0, 0]", &good),
    ];
    expect![[r#"
        the model takes 1 inputs, but 0 were given
        input "x" must be f32[n, n, 2], but it is f64[1, 1, 2]
        input "x" must be f32[n, n, 2], but it is f32[2, 2]
        input "x" must be f32[n, n, 2], but it is f32[2, 2, 3]
        input "x" must be f32[n, n, 2], but it is f32[2, 3, 2]; n is 2 in input "x"
        cannot compute "y": position 2 lies outside axis 2, of size 2
        cannot compute "y": position -1 lies outside axis 1, of size 2
        cannot compute "y": a size of -1 is negative
        cannot compute "y": a tensor of type f32[2, 1152921504606846976] is too large
        cannot compute "y": its result does not fit in memory"#]]
    .assert_eq(&messages.join("\n"));
}
