//! Tells a program that it has asked for something which a GPU does, and the simulator does not.
//!
//! The call returns `NOT_SUPPORTED`, and `cuGetErrorString` then says what it was. The device stays usable.

use std::cell::RefCell;
use std::mem;

use super::State;
use super::failure::{Failure, Outcome};
use super::queue::Point;
use crate::race::{Clock, Stamp};
use crate::sys::CUresult;

thread_local! {
    /// The gap that this thread's last call fell into.
    static LAST: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Sets what [`last`] gives. A thread that is ending has nowhere to keep it.
pub(crate) fn set_last(text: Option<String>) {
    let _ = LAST.try_with(|last| last.replace(text));
}

pub(crate) fn last() -> Option<String> {
    LAST.try_with(|last| last.borrow().clone()).ok()?
}

/// `cuda-safe` knows the text by how it begins.
pub(crate) fn not_simulated(what: &str) -> Failure {
    set_last(Some(format!("not simulated: {what}")));
    CUresult::CUDA_ERROR_NOT_SUPPORTED.into()
}

/// Fails unless the arguments keep clear of `what`.
pub(crate) fn simulated(holds: bool, what: &str) -> Outcome {
    if holds {
        Ok(())
    } else {
        Err(not_simulated(what))
    }
}

/// The kernels that stop at an instruction which is not simulated.
#[derive(Default)]
pub(crate) struct Gaps {
    /// The end of the launches of the current call that may do so.
    pub possible: Option<Point>,
    /// Those that did, and of which the program has not been told.
    pub untold: Vec<(Stamp, String)>,
}

impl State {
    /// Runs the current call's launches at once if they may stop, so that this very call can say so.
    pub fn find_gaps(&mut self) -> Outcome {
        let Some(point) = mem::take(&mut self.gaps.possible) else {
            return Ok(());
        };
        self.advance(&point.clock);
        let outcome = self.tell_gap(&point.clock);
        if outcome.is_err() && self.queue.finished.covers(&point.clock) {
            // The program takes a failed launch for one that did nothing, and will not wait for it.
            self.observe(&point);
        }
        outcome
    }

    /// Fails for the first kernel before `clock` that has stopped.
    pub fn tell_gap(&mut self, clock: &Clock) -> Outcome {
        let is_before = |(stamp, _): &mut (Stamp, String)| stamp.number <= clock.get(stamp.lane);
        let told: Vec<_> = self.gaps.untold.extract_if(.., is_before).collect();
        told.first()
            .map_or(Ok(()), |(_, what)| Err(not_simulated(what)))
    }
}
