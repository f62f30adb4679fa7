//! Random sequences of bindings, in memory fenced by guard pages.
//!
//! Most regions touch a guard page, so a stray access ends the process. After every run, all the memory is compared
//! with what the accepted bindings imply, which also catches stray reads and writes that stay inside a page.
//!
//! The driver's tests include this file too, so it uses nothing of its neighbours.

use std::{ops::Range, ptr, slice};

use wootz::{Argument, Execution, Memory, RuntimeError, Status};

const PAGE: usize = 4096;
/// Odd pages hold data, and even ones are guards.
const PAGES: usize = 13;
const WORKSPACE: usize = 5;

unsafe extern "C" {
    fn mprotect(start: *mut u8, length: usize, access: i32) -> i32;
}

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn rarely(&mut self) -> bool {
        self.below(12) == 0
    }
}

/// A binding that was accepted. The arguments are numbered: two inputs, three outputs, the workspace.
struct Accepted {
    bytes: Range<usize>,
    strides: [isize; 2],
}

impl Accepted {
    /// Where each element of `[rows, 3]` is.
    fn offsets(&self, rows: usize) -> Vec<usize> {
        let steps = (0..3 * rows as isize).map(|at| at / 3 * self.strides[0] + at % 3 * self.strides[1]);
        let lowest = steps.clone().min().unwrap_or(0);
        let offsets: Vec<_> = steps.map(|step| self.bytes.start + 4 * (step - lowest) as usize).collect();
        assert!(offsets.iter().all(|offset| offset + 4 <= self.bytes.end), "a run needed more than was bound");
        offsets
    }
}

struct World {
    arena: Memory,
    /// What the arena holds before each run.
    pattern: Vec<u8>,
    random: Random,
    execution: Execution<'static>,
    accepted: [Option<Accepted>; 6],
    statuses: Vec<Status>,
}

impl World {
    fn note(&mut self, outcome: Result<(), RuntimeError>) -> bool {
        self.statuses.push(if let Err(RuntimeError::Run { status, .. }) = outcome { status } else { Status::OK });
        outcome.is_ok()
    }

    fn bind(&mut self, number: usize, rows: usize) {
        let random = &mut self.random;
        let rows = if random.rarely() { random.below(6) } else { [rows, rows, rows, 2 * rows, 1, 0][number] };
        let mut shape = [rows, if random.rarely() { random.below(5) } else { 3 }];
        let has_shape = number != WORKSPACE && if number < 2 { !random.rarely() } else { random.below(2) == 0 };
        let has_strides = has_shape && random.below(3) == 0;
        let mut strides = if has_strides { [(); 2].map(|()| random.below(19) as isize - 9) } else { [3, 1] };
        let reach = |axis: usize| shape[axis].saturating_sub(1) * strides[axis].unsigned_abs();
        let mut length = if shape.contains(&0) { 0 } else { 4 * (1 + reach(0) + reach(1)) };
        if number == WORKSPACE {
            length = 64 * (1 + random.below(PAGE / 64));
        } else if random.rarely() {
            length = (length + random.below(17)).saturating_sub(8);
        }
        let page = 1 + 2 * if random.rarely() { random.below(6) } else { [0, 1, 2, 3 * random.below(2), 4, 5][number] };
        let slack = PAGE - length;
        let start = page * PAGE + if random.rarely() { random.below(slack + 1) } else { slack * random.below(2) };
        match random.below(60) {
            0 => shape[0] = usize::MAX >> random.below(64),
            1 if has_strides => strides[0] = isize::MIN >> random.below(50),
            _ => {}
        }

        let mut is_value = true;
        let mut argument = match random.below(40) {
            0 => {
                is_value = false;
                Argument::no_value()
            }
            // SAFETY: a null pointer is never followed.
            1 if length > 0 => unsafe { Argument::pointer(ptr::null_mut(), length as u64) },
            2 if length > 0 => Argument::region(&self.arena, u64::MAX - random.below(64) as u64, length as u64),
            // SAFETY: the bytes are in a data page of the arena, which outlives the bindings' use.
            3..20 => unsafe { Argument::pointer(self.arena.as_ptr().add(start), length as u64) },
            _ => Argument::region(&self.arena, start as u64, length as u64),
        };
        argument = if has_shape { argument.shape(&shape) } else { argument };
        argument = if has_strides { argument.strides(&strides) } else { argument };
        self.execution.allow_padding(random.below(3) == 0);
        let outcome = match number {
            0..2 => self.execution.bind_input(number, argument),
            2..WORKSPACE => self.execution.bind_output(number - 2, argument),
            _ => self.execution.set_workspace(argument),
        };
        if self.note(outcome) {
            self.accepted[number] = is_value.then_some(Accepted { bytes: start..start + length, strides });
        }
    }

    /// Returns whether the run succeeded.
    fn run(&mut self) -> bool {
        let data_pages = || (1..PAGES).step_by(2).map(|page| page * PAGE..(page + 1) * PAGE);
        data_pages().for_each(|page| self.arena.write(page.start as u64, &self.pattern[page]).unwrap());
        let outcome = self.execution.run();
        let succeeded = self.note(outcome);
        // SAFETY: the ranges are in data pages, which nothing writes until the next run.
        let found =
            |range: Range<usize>| unsafe { slice::from_raw_parts(self.arena.as_ptr().add(range.start), range.len()) };

        let mut expected = self.pattern.clone();
        for free in self.accepted[if succeeded { WORKSPACE } else { 2 }..].iter().flatten() {
            expected[free.bytes.clone()].copy_from_slice(found(free.bytes.clone()));
        }
        if succeeded {
            let rows = self.execution.output_shape("sum").unwrap()[0];
            let read = |offset: usize| f32::from_ne_bytes(self.pattern[offset..offset + 4].try_into().unwrap());
            let input = |number: usize| self.accepted[number].as_ref().unwrap().offsets(rows).into_iter().map(read);
            let [a, b]: [Vec<f32>; 2] = [input(0).collect(), input(1).collect()];
            let dot = |column| (column..a.len()).step_by(3).fold(0.0, |total, at| total + a[at] * b[at]);
            let outputs =
                [a.iter().zip(&b).map(|(a, b)| a + b).collect(), [&a[..], &b].concat(), [0, 1, 2].map(dot).into()];
            for (values, place) in outputs.iter().zip(&self.accepted[2..]) {
                for (offset, value) in place.iter().flat_map(|place| place.offsets(values.len() / 3)).zip(values) {
                    expected[offset..offset + 4].copy_from_slice(&value.to_ne_bytes());
                }
            }
        }
        assert!(data_pages().all(|page| found(page.clone()) == &expected[page]), "{:#?}", self.execution);
        succeeded
    }
}

/// From `a` and `b`, both f32[n, 3], `execution` gives their `sum`, both joined, and each column's dot product.
pub fn bind_and_run_at_random(execution: Execution<'static>, takes_workspace: bool) {
    let (arena, mut random) = (Memory::anonymous((PAGES * PAGE) as u64).unwrap(), Random(4));
    for page in (0..PAGES).step_by(2) {
        // SAFETY: the page is the arena's, and the test never uses it.
        assert_eq!(unsafe { mprotect(arena.as_ptr().add(page * PAGE), PAGE, 0) }, 0);
    }
    // Small whole numbers make every result exact.
    let pattern = (0..PAGES * PAGE / 4).flat_map(|_| (1.0 + random.below(200) as f32).to_ne_bytes()).collect();
    let mut world = World { arena, pattern, random, execution, accepted: Default::default(), statuses: vec![] };
    world.execution.set_threads(std::num::NonZeroUsize::new(1));

    let mut successes = 0;
    for _ in 0..400 {
        world.execution.clear();
        world.accepted = Default::default();
        let mut rows = world.random.below(20);
        for _ in 0..20 {
            if world.random.below(6) == 0 {
                rows = world.random.below(20);
            }
            for number in 0..=WORKSPACE {
                if world.random.below(if number == WORKSPACE { 8 } else { 2 }) == 0 {
                    world.bind(number, rows);
                }
            }
            successes += usize::from(world.run());
        }
    }
    assert!(successes > 500, "only {successes} runs succeeded");
    let refusals = (Status::NULL_MISMATCH.0..=Status::VALUE_REQUIRED.0).map(Status);
    for status in refusals.chain([Status::INSUFFICIENT_OUTPUT]) {
        assert_eq!(world.statuses.contains(&status), status != Status::READ_ONLY, "{status:?}");
    }
    assert_eq!(world.statuses.contains(&Status::INSUFFICIENT_WORKSPACE), takes_workspace);
    assert!(!world.statuses.contains(&Status::WORKER_ERROR));
}
