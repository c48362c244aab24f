//! Counts of calls, and failures on request.

use std::collections::{BTreeMap, VecDeque};

use crate::sys::CUresult;

const LOG_LIMIT: usize = 1 << 16;

/// A call that a test wants to fail.
pub(crate) struct Request {
    /// The only function that counts.
    pub function: Option<usize>,
    pub countdown: u64,
    pub code: CUresult,
}

/// Functions are numbered as in `api::NAMES`.
#[derive(Default)]
pub(crate) struct Calls {
    pub counts: BTreeMap<usize, u64>,
    pub log: VecDeque<usize>,
    pub blocking: u64,
    pub request: Option<Request>,
    pub failed: Option<usize>,
    /// When a call that would have destroyed each handle or address was made to fail.
    pub excused: BTreeMap<u64, u64>,
}

impl Calls {
    /// Counts a call, and returns the code with which it is to fail.
    pub fn note(&mut self, function: usize) -> Option<CUresult> {
        *self.counts.entry(function).or_insert(0) += 1;
        if self.log.len() == LOG_LIMIT {
            self.log.pop_front();
        }
        self.log.push_back(function);

        let request = self.request.as_mut()?;
        if request.function.is_none_or(|only| only == function) {
            request.countdown -= 1;
        }
        let request = self.request.take_if(|request| request.countdown == 0)?;
        self.failed = Some(function);
        Some(request.code)
    }
}
