//! The driver's log of failures.

use super::prelude::*;
use crate::model::failure::Failure;

/// As many lines as a real driver keeps.
const LINES: usize = 100;

impl Call {
    /// Logs a failure of this call.
    pub(super) fn log(&mut self, failure: &Failure) {
        if failure.code == CUresult::CUDA_ERROR_NOT_READY {
            return;
        }
        // SAFETY: it has no preconditions.
        let thread = unsafe { libc::pthread_self() };
        let (code, name) = (failure.code, self.name);
        let returned = format!("Returning {} ({code:?}) from {name}", code.0);
        for message in failure.reason.into_iter().chain([&*returned]) {
            if self.log.len() == LINES {
                self.log.pop_front();
            }
            (self.log).push_back(format!("[00:00:00.000][{thread}][CUDA][E] {message}\n"));
        }
    }
}

/// Since 12.9.
pub(super) fn cuLogsDumpToMemory(
    call: &mut Call,
    iterator: List<u32>,
    mut buffer: List<u8>,
    size: &mut usize,
    flags: u32,
) -> Outcome {
    simulated(iterator.is_null(), "reading the log from an iterator")?;
    valid(flags == 0 && *size > 0)?;
    let text = String::from_iter(call.log.iter().map(String::as_str));
    if text.len() >= *size {
        let line = "the buffer is too small for the log, and a real driver writes past its end";
        return Err(misuse(INVALID_VALUE, line.into()));
    }
    buffer.put_text(&text, *size)?;
    *size = text.len();
    Ok(())
}
