//! Branches, loops, sizes from data and sweeps, through the builder, interpreter, text form, verifier and optimiser.

use expect_test::expect;
use wootz_graph::DType::{Bool, F32, I64, U64};
use wootz_graph::{Builder, Carry, DType, Dim, FAR, Graph, Iteration, Op, Reduce, Result, Tensor, ValueId};
use wootz_graph::{interpret, optimize};

use crate::{counting, fixed, integers, numbers, parse, tensor};

/// The graph that `build` makes of an f32 vector and a scalar of `dtype`.
fn graph(dtype: DType, build: impl FnOnce(&mut Builder, ValueId, ValueId) -> Result<Vec<ValueId>>) -> Result<Graph> {
    let mut b = Builder::default();
    let n = b.symbol("n");
    let (x, k) = (b.input("x", F32, &[n])?, b.input("k", dtype, &[])?);
    build(&mut b, x, k)?.into_iter().for_each(|value| b.output("y", value));
    Ok(b.finish())
}

/// The outputs or the failure, which must survive printing and optimising.
#[track_caller]
fn run(graph: &Graph, x: &[f64], k: f64) -> String {
    let inputs = [tensor(F32, &[x.len()], x.iter().copied()), tensor(graph[graph.inputs[1].value].ty.dtype, &[], [k])];
    let show = |output: &Tensor| format!("{:?}{:?}", output.shape(), numbers(output)).replace(".0", "");
    let outcome = |graph: &Graph| match interpret(graph, &inputs) {
        Ok(outputs) => Vec::from_iter(outputs.iter().map(show)).join(" "),
        Err(error) => error.0,
    };
    let (optimised, plain) = (optimize(graph.clone()).unwrap(), outcome(graph));
    for other in [&optimised, &parse(&graph.to_string()), &parse(&optimised.to_string())] {
        assert_eq!(outcome(other), plain, "in\n{other}");
    }
    plain
}

fn step(next: &[ValueId], collected: &[ValueId]) -> Result<Iteration> {
    Ok(Iteration { proceed: None, next: next.into(), collected: collected.into() })
}

fn count(b: &mut Builder, k: ValueId) -> Option<Dim> {
    Some(b.elements(k, "the count").unwrap()[0])
}

fn carries(graph: &Graph) -> Vec<Carry> {
    let of_loop = |op: &Op| if let Op::Loop(repeat) = op { repeat.carries.clone() } else { vec![] };
    graph.nodes.iter().flat_map(|node| of_loop(&node.op)).collect()
}

#[test]
fn a_branch_binds_the_sizes_that_differ_and_passes_on_what_is_shared() {
    let graph = graph(Bool, |b, x, k| {
        let results = b.branch(k, |b, taken| {
            let y = if taken { b.concat(&[x, x], 0)? } else { b.map([x], |[x]| -x)? };
            Ok(vec![y, b.map([y], |[y]| y + 1.0)?, x, b.dims(&b.shape(x))?])
        })?;
        assert_eq!(b.shape(results[0]), b.shape(results[1]));
        assert!(b.depends_on_data(b.shape(results[0])[0]));
        assert_eq!((results[2], b.as_dims(results[3])), (x, Some(b.shape(x))));
        Ok(results[..2].into())
    });
    let graph = graph.unwrap();
    assert_eq!([1.0, 0.0].map(|k| run(&graph, &[3.0], k)), ["[2][3, 3] [2][4, 4]", "[1][-3] [1][-2]"]);
}

#[test]
fn what_a_block_requires_is_checked_only_in_it_and_again_after_it() {
    let build = |is_repeated: bool| {
        let graph = graph(Bool, |b, x, k| {
            let require = |b: &mut Builder, what| b.require_at_least(b.shape(x)[0], 2.into(), what);
            let y = b.branch(k, |b, taken| {
                taken.then(|| require(b, "inside")).transpose()?;
                Ok(vec![b.map([x], |[x]| -x)?])
            })?;
            is_repeated.then(|| require(b, "after")).transpose().map(|_| y)
        });
        graph.unwrap()
    };
    assert_eq!(run(&build(false), &[1.0], 0.0), "[1][-1]");
    assert!(run(&build(false), &[1.0], 1.0).starts_with("inside: found 1"));
    assert!(run(&build(true), &[1.0], 0.0).starts_with("after: found 1"));
}

#[test]
fn a_block_whose_sizes_never_fit_becomes_a_check() {
    let graph = graph(Bool, |b, x, k| {
        b.branch(k, |b, taken| b.require_equal(2.into(), (2 + i64::from(taken)).into(), "never").map(|_| vec![x]))
    });
    let graph = graph.unwrap();
    assert!(graph.nodes.iter().all(|node| node.op.blocks().is_empty()));
    assert_eq!(
        [0.0, 1.0].map(|k| run(&graph, &[5.0], k)),
        ["[1][5]", "never: the sizes must be equal, but they are 2 and 3"]
    );
}

#[test]
fn a_loop_carries_only_what_changes_and_appends_in_place() {
    let graph = graph(I64, |b, x, k| {
        let limit = count(b, k);
        b.repeat(limit, None, &[x, x, x], |b, counter, states| {
            let (sum, place) = (b.map([states[0], states[1]], |[a, b]| a + b)?, b.dims(&[counter])?);
            step(&[sum, states[1], b.concat(&[states[2], sum], 0)?], &[place])
        })
    });
    let graph = graph.unwrap();
    assert_eq!(carries(&graph), [Carry::Replace, Carry::Append, Carry::Append]);
    assert_eq!(run(&graph, &[1.0], 2.0), "[1][3] [1][1] [3][1, 2, 3] [2, 1][0, 1]");
    assert_eq!([0.0, -1.0].map(|k| run(&graph, &[1.0], k)), ["[1][1] [1][1] [1][1] [0, 1][]"; 2]);
}

#[test]
fn states_and_their_sizes_change_all_at_once() {
    let graph = graph(I64, |b, x, k| {
        let (limit, other) = (count(b, k), b.constant(counting(&[2])));
        b.repeat(limit, None, &[x, other, other], |_, _, states| step(&[states[1], states[2], states[0]], &[]))
    });
    let graph = graph.unwrap();
    assert_eq!(run(&graph, &[7.0], 1.0), "[2][0, 1] [2][0, 1] [1][7]");
    assert_eq!(run(&graph, &[7.0], 2.0), "[2][0, 1] [1][7] [2][0, 1]");
}

#[test]
fn a_condition_is_tested_before_each_iteration() {
    let graph = graph(Bool, |b, x, k| {
        b.repeat(None, Some(k), &[x], |b, _, states| {
            let size = b.shape(states[0])[0];
            let rest = b.view(states[0], &[(size - 1).max(0)], |at| vec![at[0] + 1])?;
            let sum = b.reduce(Reduce::Sum, rest, &[0])?;
            let proceed = Some(b.map([sum], |[sum]| !sum.less(5.0))?);
            Ok(Iteration { proceed, next: vec![rest], collected: vec![sum] })
        })
    });
    let graph = graph.unwrap();
    assert_eq!(run(&graph, &[1.0, 2.0, 3.0, 4.0], 1.0), "[1][4] [3, 1][9, 7, 4]");
    assert_eq!(run(&graph, &[1.0], 0.0), "[1][1] [0, 1][]");
}

#[test]
fn stacked_values_must_agree_in_sizes_from_data() {
    let graph = graph(I64, |b, x, k| {
        let limit = count(b, k);
        b.repeat(limit, None, &[x], |b, _, states| {
            let mask = b.map([states[0]], |[x]| x.less(3.0))?;
            step(&[b.map([states[0]], |[x]| x + 1.0)?], &[b.compact(mask)?])
        })
    });
    let graph = graph.unwrap();
    assert_eq!(run(&graph, &[0.0, 5.0, 1.0], 2.0), "[3][2, 7, 3] [2, 2][0, 2, 0, 2]");
    assert!(run(&graph, &[0.0, 5.0, 1.0], 3.0).starts_with("cannot stack the results of two iterations"));
}

#[test]
fn a_stack_of_no_iterations_has_no_negative_size() {
    let graph = graph(I64, |b, x, k| {
        let (limit, size) = (count(b, k), b.shape(x)[0] - 2);
        b.repeat(limit, None, &[], |b, _, _| {
            b.require_at_least(size, Dim::ZERO, "too short")?;
            step(&[], &[b.view(x, &[size], <[Dim]>::to_vec)?])
        })
    });
    assert!(run(&graph.unwrap(), &[1.0], 0.0).starts_with("the body's results would have a negative size"));
}

#[test]
fn blocks_that_do_not_fit_are_refused_and_leave_nothing_behind() {
    let mut refusals = Vec::new();
    let graph = graph(Bool, |b, x, k| {
        let attempts = [
            b.branch(x, |_, _| Ok(vec![x])),
            b.branch(k, |_, taken| Ok(vec![x; usize::from(taken)])),
            b.branch(k, |b, taken| Ok(vec![if taken { x } else { b.reshape(x, &[])? }])),
            b.repeat(None, Some(k), &[x], |_, _, _| step(&[], &[])),
            b.repeat(None, Some(k), &[x], |_, _, _| step(&[k], &[])),
        ];
        refusals.extend(attempts.map(|attempt| attempt.unwrap_err().0));
        Ok(vec![x])
    });
    expect![[r#"
        a condition must be a bool, but it is f32[n]
        one branch gives 1 values, and the other 0
        the branches give f32[n] and f32[], but a rank and type are fixed; fix it with --const k=FILE
        the body takes 1 values, but gives 0
        the body turns f32[n] into bool[], but a rank and type are fixed"#]]
    .assert_eq(&refusals.join("\n"));
    assert_eq!(numbers(&interpret(&graph.unwrap(), &[counting(&[2]), tensor(Bool, &[], [0])]).unwrap()[0]), [0.0, 1.0]);
}

#[test]
fn measured_integers_keep_their_sign_and_saturate() {
    let measured = |dtype| graph(dtype, |b, _, k| b.elements(k, "k").and_then(|k| Ok(vec![b.dims(&k)?]))).unwrap();
    let far = FAR as f64;
    for (dtype, given, expected) in [(I64, -3.0, -3.0), (I64, 4e18, far), (I64, -4e18, -far), (U64, 1.5e19, far)] {
        let outputs = interpret(&measured(dtype), &[counting(&[0]), tensor(dtype, &[], [given])]).unwrap();
        assert_eq!(numbers(&outputs[0]), [expected]);
    }
}

#[test]
fn a_list_is_measured_only_where_it_is_unknown_and_only_once() {
    let graph = graph(I64, |b, x, k| {
        let (known, unknown) = (b.dims(&b.shape(x))?, b.reshape(k, &fixed(&[1]))?);
        let list = b.concat(&[known, unknown], 0)?;
        let shape = b.sizes(list, "a size")?;
        assert_eq!(shape, [b.shape(x)[0], b.sizes(k, "a size")?[0]]);
        Ok(vec![b.view(x, &shape, |at| vec![at[0]])?])
    });
    let graph = graph.unwrap();
    assert_eq!(run(&graph, &[1.0, 2.0], 2.0), "[2, 2][1, 1, 2, 2]");
    assert!(run(&graph, &[1.0], -1.0).starts_with("a size cannot be negative"));
}

#[test]
fn scans_and_scatters_go_in_order() {
    let graph = graph(I64, |b, x, _| {
        let (base, positions) = (b.constant(counting(&[2])), b.constant(integers(&[4], &[1, -1, 1, 2])));
        let x = b.reshape(x, &fixed(&[4]))?;
        let square = b.reshape(x, &fixed(&[2, 2]))?;
        let scans = [b.scan(Reduce::Max, x, 0)?, b.scan(Reduce::Sum, square, 0)?];
        Ok([scans, [b.scatter(base, 0, positions, x, None)?, b.scatter(base, 0, positions, x, Some(Reduce::Sum))?]]
            .concat())
    });
    let expected = "[4][3, 3, 4, 4] [2, 2][3, 1, 7, 3] [2][0, 4] [2][0, 8]";
    assert_eq!(run(&graph.unwrap(), &[3.0, 1.0, 4.0, 2.0], 0.0), expected);
}

#[test]
fn sorting_is_stable_and_nan_is_the_greatest() {
    let graph = graph(I64, |b, x, k| {
        let count = b.sizes(k, "the count")?[0];
        Ok(vec![b.sort(x, 0, false, b.shape(x)[0])?, b.sort(x, 0, true, count)?])
    });
    let graph = graph.unwrap();
    assert_eq!(run(&graph, &[2.0, f64::NAN, -1.0, 2.0], 3.0), "[4][2, 0, 3, 1] [3][1, 0, 3]");
    assert_eq!(run(&graph, &[], 0.0), "[0][] [0][]");
    assert!(run(&graph, &[1.0], 2.0).starts_with("cannot choose along axis 0"));
}

/// A branch in a loop. Both capture a weight, and the branch a view too.
fn nested() -> Graph {
    let graph = graph(I64, |b, x, k| {
        let (limit, weight, size) = (count(b, k), b.constant(counting(&[2])), b.shape(x)[0]);
        let reversed = b.view(x, &[size], |at| vec![size - 1 - at[0]])?;
        b.repeat(limit, None, &[x], |b, counter, states| {
            let is_later = b.indexed(&[], |_| wootz_graph::Expr::from(counter).cast(Bool))?;
            let part = b.branch(is_later, |_, taken| Ok(vec![if taken { weight } else { reversed }]))?;
            step(&[b.concat(&[states[0], part[0]], 0)?], &[])
        })
    });
    optimize(graph.unwrap()).unwrap()
}

#[test]
fn weights_and_views_move_into_the_blocks_that_use_them() {
    expect![[r##"
        %0: f32[n] = input "x"
        %1: i64[] = input "k"
        %2: bool[0] = measure %1 binding ["#1", "#2"]
        %3: bool[0] = loop %0, %0 binding ["#3", "#4"] carrying [append] limit max(0, "#1" - "#2")
        block %0, %1
          %0: f32["#4"] = input ""
          %1: f32[n] = input ""
          %2: bool[] = indexed { cast(dim("#3"), bool) }
          %3: bool[0] = branch %2, %1 binding ["#5"] giving [f32["#5"]]
          block %1
            %0: f32[2] = constant [0.0, 1.0]
            %1: f32[n] = input ""
            output "" = %0
          end
          block %0
            %0: f32[n] = input ""
            %1: f32[n] = view %0[n - i0 - 1]
            output "" = %1
          end
          %4: f32["#5"] = result %3 number 0
          output "" = %4
        end
        %4: f32["#4"] = result %3 number 0
        output "y" = %4
    "##]]
    .assert_eq(&nested().to_string());
    assert_eq!(parse(&nested().to_string()).to_string(), nested().to_string());
    assert_eq!(run(&nested(), &[5.0, 6.0], 2.0), "[6][5, 6, 6, 5, 0, 1]");
}

#[test]
fn the_verifier_refuses_blocks_and_symbols_that_do_not_fit() {
    fn call(graph: &mut Graph) -> &mut wootz_graph::Node {
        graph.nodes.iter_mut().find(|node| !node.op.blocks().is_empty()).unwrap()
    }
    let of_loop: [fn(&mut wootz_graph::Loop); 9] = [
        |it| it.binds.clear(),
        |it| it.binds.push(0),
        |it| it.limit = Dim::symbol(it.binds[0]),
        |it| it.is_conditional = true,
        |it| it.body.outputs.clear(),
        |it| it.body.inputs.swap(0, 1),
        |it| _ = call(&mut it.body).operands.pop(),
        |it| call(&mut it.body).operands.reverse(),
        |it| {
            let Op::Branch(branch) = &mut call(&mut it.body).op else { unreachable!() };
            branch.binds.clear();
        },
    ];
    let refusal = |damage: fn(&mut wootz_graph::Loop)| {
        let mut graph = nested();
        let Op::Loop(repeat) = &mut call(&mut graph).op else { unreachable!() };
        damage(repeat);
        graph.verify().map_or_else(|error| error.0, |()| "accepted".into())
    };
    expect![[r#"
        invalid graph: %3 (from ""): a loop needs a counter
        invalid graph: %3 cannot bind symbol 0
        invalid graph: %3 uses a symbol before it has a value
        invalid graph: %3 (from ""): the condition must be one bool
        invalid graph: %3 (from ""): the body must give what it carries
        invalid graph: %3 (from ""): the body must give what it carries
        invalid graph: %3 (from ""): %3 (from ""): a block must take the operands
        invalid graph: %3 (from ""): %3 (from ""): the condition must be one bool
        invalid graph: %3 (from ""): %3 (from ""): a block must give the results"#]]
    .assert_eq(&of_loop.map(refusal).join("\n"));
}
