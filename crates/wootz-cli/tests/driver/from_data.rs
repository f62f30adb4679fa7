//! Sizes and loops that depend on data, which behave the same in this process and in a worker.

use std::sync::Arc;

use wootz_runtime::Library;

use crate::*;

static SIFTING: LazyLock<PathBuf> = LazyLock::new(|| compile("sifting", &sifting::sifting()));
static X: [f32; 5] = [0.0, 7.0, 0.0, -2.0, 3.0];

fn in_this_process() -> Execution<'static> {
    Execution::new(Arc::new(Library::load(&*SIFTING).unwrap()))
}

/// Binds `X`, two trips and no outputs.
fn ready(mut execution: Execution<'static>) -> Execution<'static> {
    execution.bind_input("x", Argument::slice(&X).shape(&[5])).unwrap();
    execution.bind_input("trips", Argument::slice(&[2i64])).unwrap();
    (0..3).for_each(|output| execution.bind_output(output, Argument::no_value()).unwrap());
    execution
}

fn in_both(test: impl Fn(Execution<'static>)) {
    test(ready(in_this_process()));
    let driver = load(&SIFTING);
    let worker = the_worker(&driver);
    test(ready(driver.execution()));
    assert_eq!(the_worker(&driver), worker);
}

#[test]
fn a_shape_is_known_once_a_run_has_found_it() {
    in_both(|mut execution| {
        assert_eq!(execution.output_shape("raised").unwrap(), [5]);
        assert!(failure(execution.output_shape("kept"), Status::NOT_YET_KNOWN).contains("\"kept\""));
        let kept = pool_of(&bytes(&[9.0; 4]));
        execution.bind_output("kept", Argument::region(&kept, 0, 0)).unwrap();
        execution.run().unwrap();
        assert_eq!(execution.output_shape("places").unwrap(), [1, 3]);
        assert_eq!(floats(&kept), [7.0, -2.0, 3.0, 9.0]);

        execution.bind_input("x", Argument::slice(&[0f32; 5]).shape(&[5])).unwrap();
        execution.run().unwrap();
        assert_eq!(execution.output_shape("kept").unwrap(), [0]);
    });
}

#[test]
fn one_run_with_small_buffers_finds_every_shape() {
    in_both(|mut execution| {
        let [places, kept] = [(); 2].map(|()| pool_of(&bytes(&[9.0; 6])));
        execution.bind_output("places", Argument::region(&places, 0, 8)).unwrap();
        execution.bind_output("kept", Argument::region(&kept, 0, 8)).unwrap();
        failure(execution.run(), Status::INSUFFICIENT_OUTPUT);
        assert!([&places, &kept].iter().all(|pool| floats(pool)[2..] == [9.0; 4]));
        assert_eq!(execution.output_shape("places").unwrap(), [1, 3]);
        assert_eq!(execution.output_shape("kept").unwrap(), [3]);

        execution.bind_output("places", Argument::region(&places, 0, 24)).unwrap();
        execution.bind_output("kept", Argument::region(&kept, 0, 12)).unwrap();
        execution.run().unwrap();
        assert_eq!(floats(&kept)[..4], [7.0, -2.0, 3.0, 9.0]);
    });
}

#[test]
fn a_given_shape_must_be_the_one_that_the_data_gives() {
    in_both(|mut execution| {
        let kept = pool_of(&bytes(&[9.0; 5]));
        execution.bind_output("kept", Argument::region(&kept, 0, 8).shape(&[2])).unwrap();
        assert!(failure(execution.run(), Status::WRONG_SHAPE).contains("\"kept\""));
        assert_eq!((execution.output_shape("kept").unwrap(), floats(&kept)), (&[3][..], vec![9.0; 5]));
        execution.bind_output("kept", Argument::region(&kept, 0, 20).shape(&[3]).strides(&[-2])).unwrap();
        execution.run().unwrap();
        assert_eq!(floats(&kept), [3.0, 9.0, -2.0, 9.0, 7.0]);
    });
}

#[test]
fn an_endless_loop_is_stopped() {
    in_both(|mut execution| {
        execution.bind_input("trips", Argument::slice(&[i64::MAX])).unwrap();
        execution.set_deadline(Some(Instant::now() + Duration::from_millis(50)));
        failure(execution.run(), Status::DEADLINE_EXCEEDED);
        execution.set_deadline(None);
        let running = execution.start();
        thread::sleep(Duration::from_millis(50));
        assert!(!running.is_done());
        running.cancel();
        let (mut execution, outcome) = running.wait();
        failure(outcome, Status::CANCELLED);

        let raised = Memory::anonymous(20).unwrap();
        execution.bind_input("trips", Argument::slice(&[2i64])).unwrap();
        execution.bind_output("raised", Argument::region(&raised, 0, 0)).unwrap();
        execution.run().unwrap();
        assert_eq!(floats(&raised), [2.0, 9.0, 2.0, 0.0, 5.0]);
    });
}

#[test]
fn a_workspace_that_proves_too_small_is_not_overrun_and_is_measured_again() {
    let (mut execution, ones) = (ready(in_this_process()), pool_of(&bytes(&[1.0; 10_000])));
    execution.bind_input("x", Argument::region(&ones, 0, 0).shape(&[10_000])).unwrap();
    let mut sizes = Vec::new();
    loop {
        let size = execution.workspace_size().unwrap();
        assert!(sizes.last() < Some(&size) && sizes.len() < 8, "{size} after {sizes:?}");
        sizes.push(size);
        let workspace = pool_of(&bytes(&vec![9.0; size as usize / 4 + 16]));
        execution.set_workspace(Argument::region(&workspace, 0, size)).unwrap();
        let outcome = execution.run();
        assert_eq!(floats(&workspace)[size as usize / 4..], [9.0; 16]);
        if outcome.is_ok() {
            break;
        }
        failure(outcome, Status::INSUFFICIENT_WORKSPACE);
    }
    assert!(sizes.len() > 1);
    assert_eq!(execution.output_shape("kept").unwrap(), [10_000]);
}
