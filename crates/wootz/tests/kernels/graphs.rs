//! Random graphs of views, maps, reductions and products, which exercise fusion, layout and memory.

use wootz_graph::{Builder, DType, Dim, Expr, Position, Reduce, Scalar, Tensor, ValueId, index};
use wootz_kernel::{Options, Target, lower};

use crate::harness::{Random, check, load, run};
use crate::products::{Slide, convolve, matmul};

/// Applies one random operation to `x`. `earlier` offers second operands. All keep values near 1.
fn grow(b: &mut Builder, x: ValueId, earlier: &[ValueId], random: &mut Random) -> ValueId {
    let (mut shape, axis) = (b.shape(x), random.below(b.rank(x)));
    let (size, rank) = (shape[axis], shape.len());
    let is_small = index::volume(&shape).evaluate(&[3, 19], &[]) < 8000;
    let replaced = |at: &[Dim], position: Dim| [&at[..axis], &[position], &at[axis + 1..]].concat();
    let alike: Vec<ValueId> = earlier.iter().copied().filter(|&other| b.shape(other) == shape).collect();
    let other = random.pick(&alike);
    match (random.below(14), size.as_fixed()) {
        (0, _) => {
            let mut order: Vec<usize> = (0..rank).collect();
            order.swap(axis, random.below(rank));
            b.transpose(x, &order)
        }
        (1, _) if axis > 0 => {
            b.reshape(x, &[&shape[..axis - 1], &[shape[axis - 1] * size], &shape[axis + 1..]].concat())
        }
        (2, Some(size)) if size % 2 == 0 && rank < 5 => {
            b.reshape(x, &[&shape[..axis], &[2.into(), (size / 2).into()], &shape[axis + 1..]].concat())
        }
        (3, _) => b.view(x, &replaced(&shape, size.ceil_div(2)), |at| replaced(at, size - 1 - at[axis] * 2)),
        (4, _) => {
            let mut axes = vec![axis];
            axes.extend((random.below(3) == 0).then(|| random.below(rank)));
            let bounded = b.map([x], |[x]| x * 0.125).unwrap();
            let total = b
                .reduce(random.pick(&[Reduce::Sum, Reduce::Max, Reduce::Min, Reduce::Product]), bounded, &axes)
                .unwrap();
            let total = b.map([total], |[total]| total.min(1.0).max(-1.0)).unwrap();
            if random.below(3) == 0 { Ok(total) } else { b.map([x, total], |[x, total]| (x - total) * 0.5) }
        }
        (5, _) if is_small => b.concat(&[x, other], axis),
        (6, _) if is_small => {
            let fill = Scalar::from_f64(DType::F32, 0.25);
            b.indexed(&replaced(&shape, size + 3), |at| Expr::read_or(x, replaced(at, at[axis] - 1), fill))
        }
        (7, _) => b.indexed_reduce(&replaced(&shape, size.ceil_div(2)), Reduce::Max, &[3.into()], |at, tap| {
            Expr::read_or(x, replaced(at, at[axis] * 2 + tap[0] - 1), Scalar::from_f64(DType::F32, -1.0))
        }),
        (8, _) if is_small => {
            // Positions from -4 to 4, of which some lie outside.
            let count = random.pick(&[1, 5, 18]);
            let positions = b.constant(random.tensor(DType::I64, &[count]));
            b.indexed(&replaced(&shape, (count as i64).into()), |at| {
                let mut index: Vec<Position> = at.iter().map(|&position| position.into()).collect();
                index[axis] = Expr::read(positions, [at[axis]]).into();
                Expr::read_or(x, index, Scalar::from_f64(DType::F32, 0.5))
            })
        }
        (9 | 10, _) if is_small && rank > 1 && shape[rank - 1].as_fixed().is_some() => {
            let columns = random.pick(&[1, 6, 16, 20]);
            let w = random.weight(b, &[shape[rank - 1].constant_term(), columns]);
            let y = matmul(b, x, w);
            b.map([y], |[y]| (y * 0.25).tanh())
        }
        (11, _) if is_small && rank > 2 && shape[1].as_fixed().is_some() => {
            let filter = [&[random.pick(&[4, 16]), shape[1].constant_term()], &vec![2; rank - 2][..]].concat();
            let (w, slide) = (random.weight(b, &filter), Slide { stride: 1, dilation: 1, pads: [1, 0] });
            let y = convolve(b, x, w, 1, &vec![slide; rank - 2]);
            b.map([y], |[y]| (y * 0.125).erf())
        }
        (12, Some(size)) => {
            shape = vec![Dim::ONE; rank - axis];
            shape[0] = size.into();
            let scale = random.weight(b, &shape.iter().map(|size| size.constant_term()).collect::<Vec<_>>());
            b.map([x, scale], |[x, scale]| x * scale)
        }
        _ => b.map([x, other], |[x, y]| (&x * &y + x - y) * 0.5),
    }
    .unwrap()
}

/// Set `WOOTZ_TEST_GRAPHS` to try more.
#[test]
fn random_graphs_agree_with_the_interpreter() {
    let count = std::env::var("WOOTZ_TEST_GRAPHS").map_or(40, |count| count.parse().unwrap());
    for seed in 0..count {
        println!("seed {seed}");
        let (random, mut b) = (&mut Random(seed), Builder::default());
        let mut shape =
            vec![b.symbol("n"), Dim::fixed(random.pick(&[1, 4, 6, 32])), Dim::fixed(random.pick(&[3, 16, 70]))];
        shape.insert(1 + random.below(3), b.symbol("m"));
        let mut values = ["x", "y"].map(|name| b.input(name, DType::F32, &shape).unwrap()).to_vec();
        for _ in 0..12 {
            let x = values[values.len() - 1 - random.pick(&[0, 0, 0, 1])];
            values.push(grow(&mut b, x, &values, random));
        }
        let outputs = [values[values.len() - 1], values[values.len() - 2], random.pick(&values)];
        check(b, &outputs, &[&[0, 3], &[2, 0], &[1, 1], &[2, 5], &[3, 19]], random);
    }
}

#[test]
fn sizes_with_different_names_may_be_equal_or_broadcast() {
    let mut b = Builder::default();
    let [a, c, d, e] = ["a", "c", "d", "e"].map(|name| b.symbol(name));
    let (x, y) = (b.input("x", DType::F32, &[a, c]).unwrap(), b.input("y", DType::F32, &[d, e]).unwrap());
    let sum = b.map([x, y], |[x, y]| x + y).unwrap();
    let total = b.reduce(Reduce::Sum, sum, &[1]).unwrap();
    check(
        b,
        &[sum, total],
        &[&[3, 21, 3, 21], &[1, 21, 3, 1], &[3, 1, 1, 70], &[0, 1, 1, 1], &[1, 1, 1, 0]],
        &mut Random(9),
    );
}

#[test]
fn a_normalisation_is_one_kernel_however_it_is_spelled() {
    let mut b = Builder::default();
    let rows = b.symbol("rows");
    let x = b.input("x", DType::F32, &[rows, 100.into()]).unwrap();
    let total = b.reduce(Reduce::Sum, x, &[1]).unwrap();
    let centred = b.map([x, total], |[x, total]| x - total / 100.0).unwrap();
    let squares = b.map([centred], |[x]| &x * &x).unwrap();
    let spread = b.reduce(Reduce::Sum, squares, &[1]).unwrap();
    let spread = b.map([spread], |[spread]| (spread / 100.0 + 1e-5).sqrt()).unwrap();
    let y = b.map([centred, spread], |[x, spread]| x / spread).unwrap();
    assert_eq!(check(b, &[y], &[&[0], &[1], &[300]], &mut Random(10)), ["reduce"]);
}

#[test]
fn indices_out_of_range_are_refused_in_every_integer_type() {
    for dtype in [DType::I8, DType::I32, DType::I64, DType::U64] {
        let mut b = Builder::default();
        let (count, table) = (b.symbol("count"), Random(11).weight(&mut b, &[5]));
        let ids = b.input("ids", dtype, &[count]).unwrap();
        let checked = b.checked_index(ids, 5.into()).unwrap();
        let y = b.indexed(&[count], |at| Expr::read(table, [Expr::read(checked, [at[0]])])).unwrap();
        b.output("y", y);
        let graph = b.finish();
        let library = load(&lower(&graph, &Target::native(), &Options::default()).unwrap());
        for id in [0, 4, -1, -5, 5, -6, 127, -128] {
            let ids = [Tensor::from_scalars(dtype, vec![2], [1, id].map(|id| Scalar::from_i128(dtype, id))).unwrap()];
            match run(&library, &ids) {
                Ok(outputs) => assert_eq!(outputs, wootz_graph::interpret(&graph, &ids).unwrap()),
                Err(error) => {
                    assert!(wootz_graph::interpret(&graph, &ids).is_err());
                    assert!(error.ends_with(", from input \"ids\", is out of range for an axis of size 5"), "{error}");
                }
            }
        }
    }
}

#[test]
fn sizes_that_overflow_are_refused_and_empty_tensors_are_not_walked() {
    let mut b = Builder::default();
    let [rows, columns] = ["rows", "columns"].map(|name| b.symbol(name));
    let x = b.input("x", DType::F32, &[rows, columns]).unwrap();
    let turned = b.transpose(x, &[1, 0]).unwrap();
    let gram = matmul(&mut b, x, turned);
    let y = b.reduce(Reduce::Sum, gram, &[0, 1]).unwrap();
    b.output("y", y);
    let library = load(&lower(&b.finish(), &Target::native(), &Options::default()).unwrap());
    let empty = |shape: [usize; 2]| [Tensor::new(DType::F32, shape.into(), vec![]).unwrap()];
    assert_eq!(
        run(&library, &empty([1 << 40, 0])).unwrap_err(),
        "the inputs' dimensions are too large: a size overflows"
    );
    assert_eq!(run(&library, &empty([0, 1 << 40])).unwrap()[0].get(0).to_f64(), 0.0);
}
