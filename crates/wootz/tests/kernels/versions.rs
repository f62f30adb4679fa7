//! Libraries with code for several CPUs, and the names that choose them.

use std::process::Command;

use wootz_graph::{Builder, DType, Graph, optimize};
use wootz_kernel::{Architecture, Options, Program, Target, Targets, lower, lower_for_all};

use crate::harness::{Random, fixed, load, run};
use crate::products::{SAME, convolve, matmul};

/// A Winograd convolution, and two products whose weights are joined while planning.
fn network(random: &mut Random) -> Graph {
    let mut b = Builder::default();
    let (x, w) = (b.input("x", DType::F32, &fixed([1, 16, 12, 12])).unwrap(), random.weight(&mut b, &[16, 16, 3, 3]));
    let y = convolve(&mut b, x, w, 1, &[SAME; 2]);
    let y = b.reshape(y, &fixed([36, 64])).unwrap();
    let [first, second] = [(); 2].map(|()| random.weight(&mut b, &[64, 32])).map(|w| matmul(&mut b, y, w));
    let z = b.map([first, second], |[first, second]| first * second).unwrap();
    b.output("z", z);
    optimize(b.finish()).unwrap()
}

fn for_all(graph: &Graph) -> Program {
    lower_for_all(graph, &Targets::named("x86-64").unwrap(), &Options::default()).unwrap()
}

fn names(program: &Program) -> Vec<&str> {
    program.versions.iter().map(|version| version.target.name).collect()
}

#[test]
fn versions_share_their_weights_and_the_best_one_runs() {
    let random = &mut Random(1);
    let graph = network(random);
    let (all, native) = (for_all(&graph), lower(&graph, &Target::native(), &Options::default()).unwrap());
    assert_eq!(names(&all), ["x86-64-v1", "x86-64-v2", "x86-64-v3", "x86-64-v4"]);
    let places = |program: &Program| Vec::from_iter(program.weights.iter().map(|w| (w.offset, w.stored_bytes())));
    assert_eq!(places(&all), places(&native));

    // A version without fused multiply-adds would round differently.
    let inputs = random.inputs(&graph, &[]);
    assert_eq!(run(&load(&all), &inputs), run(&load(&native), &inputs));
}

#[test]
fn products_of_bytes_get_versions_with_dot_products() {
    let mut b = Builder::default();
    let (x, w) =
        (b.input("x", DType::U8, &fixed([6, 64])).unwrap(), b.constant(Random(2).tensor(DType::I8, &[64, 64])));
    let y = matmul(&mut b, x, w);
    b.output("y", y);
    let program = for_all(&b.finish());
    assert_eq!(names(&program)[2..], ["x86-64-v3", "x86-64-v3+vnni", "x86-64-v4", "x86-64-v4+vnni"]);
    assert_eq!(program.weights.len(), 1);
}

#[test]
fn a_library_runs_just_where_its_cpu_is() {
    let mut b = Builder::default();
    let x = b.input("x", DType::F32, &fixed([40])).unwrap();
    let y = b.map([x], |[x]| x * 2.0).unwrap();
    b.output("y", y);
    let graph = b.finish();
    let inputs = Random(3).inputs(&graph, &[]);
    for target in Targets::named("x86-64").unwrap().all {
        match run(&load(&lower(&graph, &target, &Options::default()).unwrap()), &inputs) {
            Ok(_) => assert!(target.runs_here(), "{} ran", target.name),
            Err(why) => {
                assert!(!target.runs_here() && why.starts_with("this CPU lacks ") && why.contains(target.name), "{why}")
            }
        }
    }
}

#[test]
fn each_cpu_name_has_the_features_that_its_description_uses() {
    let features = |target: &Target, cpu: &str, added: &str| {
        let triple = if target.architecture == Architecture::X86_64 {
            "x86_64-unknown-linux-gnu"
        } else {
            "aarch64-unknown-linux-gnu"
        };
        let options = [format!("-Ctarget-cpu={cpu}"), format!("-Ctarget-feature={added}")];
        let output = Command::new("rustc").args(["--print=cfg", "--target", triple]).args(options).output().unwrap();
        assert!(!String::from_utf8_lossy(&output.stderr).contains("not a recognized"), "LLVM has no {cpu}");
        let text = String::from_utf8(output.stdout).unwrap();
        Vec::from_iter(text.lines().filter(|line| line.starts_with("target_feature")).map(String::from))
    };
    for target in Target::ALL {
        let used = features(&target, target.cpu, target.features);
        assert!(!used.is_empty());
        for cpu in target.llvm_names() {
            let present = features(&target, cpu, "");
            assert!(used.iter().all(|feature| present.contains(feature)), "{cpu} is no {}", target.name);
            assert_eq!(Target::named(cpu).unwrap(), target);
        }
    }
    assert_eq!(Targets::named("X86_64").unwrap().name, "x86-64");
    assert!(Targets::named("pentium").unwrap_err().to_string().contains("wootz targets"));
}
