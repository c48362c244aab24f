//! How a call fails, and the list of faults.

use crate::sys::CUresult;

pub(crate) const INVALID_VALUE: CUresult = CUresult::CUDA_ERROR_INVALID_VALUE;

/// A result code, with a description if the caller did something that is undefined on a real driver.
pub(crate) struct Failure {
    pub code: CUresult,
    pub misuse: Option<String>,
    /// What a real driver would explain in its log.
    pub reason: Option<&'static str>,
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl From<CUresult> for Failure {
    fn from(code: CUresult) -> Self {
        Failure {
            code,
            misuse: None,
            reason: None,
        }
    }
}

pub(crate) fn misuse(code: CUresult, description: String) -> Failure {
    let misuse = Some(description);
    Failure {
        misuse,
        ..code.into()
    }
}

pub(crate) fn ensure(holds: bool, otherwise: CUresult) -> Outcome {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// Checks an argument.
pub(crate) fn valid(holds: bool) -> Outcome {
    ensure(holds, INVALID_VALUE)
}

/// Like `valid`, with a reason for the driver's log.
pub(crate) fn valid_because(holds: bool, reason: &'static str) -> Outcome {
    let reason = Some(reason);
    valid(holds).map_err(|failure| Failure { reason, ..failure })
}

/// The races and misuses so far.
#[derive(Default)]
pub(crate) struct Faults(pub Vec<String>);

impl Faults {
    /// A loop that repeats a fault must not fill the memory.
    const LIMIT: usize = 100;

    pub fn report(&mut self, line: String) {
        if self.0.len() < Self::LIMIT && !self.0.contains(&line) {
            self.0.push(line);
        }
    }
}
