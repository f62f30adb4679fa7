//! The checking mode notices planted faults, and only those.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use wootz_checking::{Checked, Fence};
use wootz_graph::{Builder, DType, Expr, Reduce, Scalar, Tensor};
use wootz_kernel::loops::{Callee, Inst, Stmt};
use wootz_kernel::{Options, Program, Target, lower};

const LENGTH: usize = 37;
const SIGSEGV: i32 = 11;
const FAULT: &str = "WOOTZ_PLANTED_FAULT";

fn fenced(b: Builder) -> Program {
    lower(&b.finish(), &Target::native(), &Options { fenced: true, ..Options::default() }).unwrap()
}

/// Reads the input, or its running totals, `shift` places further on than the graph has promised to.
fn shifted(reads_input: bool, shift: i64) -> Program {
    let mut b = Builder::default();
    let shape = [b.symbol("n")];
    let x = b.input("x", DType::F32, &shape).unwrap();
    let source = if reads_input { x } else { b.scan(Reduce::Sum, x, 0).unwrap() };
    let y = b.indexed(&shape, |at| Expr::read(source, [at[0] + shift]) * 2.0).unwrap();
    b.output("y", y);
    fenced(b)
}

/// Writes four bytes for each element of an output that is said to have bytes.
fn overflowing() -> Program {
    let mut program = shifted(true, 0);
    program.signature.outputs[0].ty.dtype = DType::U8;
    program
}

/// A sort, which works in scratch memory. With `is_stinted`, it asks for none.
fn sort(is_stinted: bool) -> Program {
    fn stint(body: &mut [Stmt]) {
        for statement in body {
            match statement {
                Stmt::Let(_, Inst::Call(Callee::External("wootz_fence"), arguments)) => arguments[2] = arguments[3],
                Stmt::For { body, .. } | Stmt::If { then: body, .. } => stint(body),
                _ => {}
            }
        }
    }
    let mut b = Builder::default();
    let length = b.symbol("n");
    let x = b.input("x", DType::F32, &[length]).unwrap();
    let order = b.sort(x, 0, false, length).unwrap();
    b.output("order", order);
    let mut program = fenced(b);
    let (_entry, kernels) = program.versions[0].functions.split_last_mut().unwrap();
    kernels.iter_mut().filter(|_| is_stinted).for_each(|kernel| stint(&mut kernel.body));
    program
}

fn run_on_ones(program: &Program, fence: Option<Fence>) -> Vec<f64> {
    let ones = Tensor::from_scalars(DType::F32, vec![LENGTH], [Scalar::from_f64(DType::F32, 1.0); LENGTH]).unwrap();
    Checked::new(program).unwrap().run(&[ones], 1, fence).unwrap()[0].iter().map(Scalar::to_f64).collect()
}

#[test]
fn a_stray_access_ends_the_process() {
    let faults = [
        (shifted(true, 1), Fence::After),
        (shifted(true, -1), Fence::Before),
        (shifted(false, 1), Fence::After),
        (shifted(false, -1), Fence::Before),
        (overflowing(), Fence::After),
        (sort(true), Fence::After),
    ];
    if let Ok(number) = std::env::var(FAULT) {
        let (program, fence) = &faults[number.parse::<usize>().unwrap()];
        run_on_ones(program, Some(*fence));
        return;
    }
    for number in 0..faults.len() {
        let (mut child, folder) = (Command::new(std::env::current_exe().unwrap()), tempfile::tempdir().unwrap());
        // A core file goes with the folder.
        child.current_dir(&folder).arg("a_stray_access").env(FAULT, number.to_string());
        assert_eq!(child.output().unwrap().status.signal(), Some(SIGSEGV), "fault {number}");
    }
}

#[test]
fn memory_that_was_never_written_holds_garbage() {
    assert!(run_on_ones(&shifted(false, -1), Some(Fence::After))[0].is_nan());
    assert!(run_on_ones(&shifted(false, 1), Some(Fence::Before))[LENGTH - 1] > 1e30);
}

#[test]
fn sound_programs_give_their_results() {
    for fence in [None, Some(Fence::Before), Some(Fence::After)] {
        assert!(run_on_ones(&shifted(false, 0), fence).into_iter().eq((1..=LENGTH).map(|count| 2.0 * count as f64)));
        assert!(run_on_ones(&sort(false), fence).into_iter().eq((0..LENGTH).map(|position| position as f64)));
    }
}
