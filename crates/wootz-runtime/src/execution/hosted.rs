//! What a worker process needs of the execution to which it binds its caller's requests.

use super::{Engine, Execution, Goal, State, Stop};
use crate::Error;
use std::sync::atomic::AtomicU32;

impl Execution<'_> {
    /// Meets `goal`, watching a cancel flag that the caller shares. The caller holds the claims and the deadline.
    pub(crate) fn serve(&mut self, goal: Goal, cancel: &AtomicU32) -> Result<(), Error> {
        self.state.shapes.forget();
        self.state.check()?;
        let State { request, engine: Engine::Local(local), shapes, stop, .. } = &mut *self.state else {
            unreachable!("a worker's execution is local")
        };
        if goal == Goal::Shapes {
            return local.measure(request, goal, shapes).map(drop);
        }
        request.check_pools()?;
        let outcome = local.run(request, Stop { deadline: None, flag: cancel }, stop, shapes);
        // A cut within a page raises no signal: the rest of the page just reads as zeros.
        request.check_pools().and(outcome)
    }

    /// Each output's shape, if the last request found it.
    pub(crate) fn known_shapes(&self) -> impl Iterator<Item = Option<&[usize]>> {
        (0..self.outputs().len()).map(|output| self.state.shapes.get(output))
    }
}
