//! The suite `memory`: memory that grows or is shared with others, and what a context sets aside.

mod adopted;
mod dlpack;
mod growable;
mod ipc;
mod partitions;
mod pinning;
mod raw;
mod settings;

cuda_safe_tests::suite![
    adopted, dlpack, growable, ipc, partitions, pinning, raw, settings
];

/// Calls a closure when it is dropped.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Waits for the thread that drops owners, which holds the context a moment longer.
fn settle() {
    crate::common::eventually(crate::common::drops_are_over);
}

#[track_caller]
fn succeeds(status: Result<cuda_sys::CUresult, cuda_sys::Unavailable>) {
    assert_eq!(status, Ok(cuda_sys::CUresult::CUDA_SUCCESS));
}

/// Returns the value of a call that must have been refused with a message that has `part`.
#[track_caller]
fn handed_back<T, V>(outcome: Result<T, cuda_safe::Refused<V>>, part: &str) -> V {
    let (error, value) = outcome.err().expect("it is refused").into_parts();
    assert!(
        error.to_string().contains(part),
        "{part:?} is not in {error:?}"
    );
    value
}

const SLOW: std::time::Duration = std::time::Duration::from_millis(30);
