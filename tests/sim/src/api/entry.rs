//! What every call goes through, and the generated C entry points.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::prelude::*;
use crate::model::failure::Failure;
use crate::model::gap;
use crate::model::table::ticket;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));

/// What a call would have given back, had it not been made to fail.
#[derive(Clone, Copy)]
enum GivesBack {
    Nothing,
    Object(u64),
    Retain(i32),
}

fn required<T>(pointer: Option<T>) -> Outcome<T> {
    Ok(pointer.ok_or(INVALID_VALUE)?)
}

fn enter(
    function: usize,
    gives_back: GivesBack,
    body: impl FnOnce(&mut Call) -> Outcome,
) -> CUresult {
    // One copy of the real work serves all the functions.
    let mut body = Some(body);
    run(function, gives_back, &mut |call| {
        required(body.take())?(call)
    })
}

fn run(
    function: usize,
    gives_back: GivesBack,
    body: &mut dyn FnMut(&mut Call) -> Outcome,
) -> CUresult {
    let mut call = Call::new(NAMES[function]);
    // Reading the log belongs to the failure before it, so it is neither counted nor made to fail.
    let reads_log = call.name == "cuLogsDumpToMemory";
    if !call.name.starts_with("cuGetError") && !reads_log {
        gap::set_last(None);
    }
    if let Some(code) = (!reads_log).then(|| call.calls.note(function)).flatten() {
        call.log(&code.into());
        excuse(&mut call, gives_back);
        return code;
    }
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        admit(&call)?;
        let outcome = body(&mut call);
        call.find_gaps().and(outcome)
    }));
    let panicked = |_| {
        Err(misuse(
            CUresult::CUDA_ERROR_UNKNOWN,
            "the simulator panicked".into(),
        ))
    };
    let Err(failure) = outcome.unwrap_or_else(panicked) else {
        return CUresult::CUDA_SUCCESS;
    };
    call.log(&failure);
    let Failure { code, misuse, .. } = failure;
    if let Some(misuse) = misuse {
        call.faults.report(format!("{}: {misuse}", NAMES[function]));
    }
    code
}

fn admit(call: &Call) -> Outcome {
    if matches!(
        call.name,
        "cuDriverGetVersion" | "cuGetErrorName" | "cuGetErrorString"
    ) {
        return Ok(());
    }
    let ready = !call.forked && (!call.devices.is_empty() || call.name == "cuInit");
    ensure(ready, CUresult::CUDA_ERROR_NOT_INITIALIZED)?;
    if call
        .thread()
        .is_some_and(|thread| thread.callback.is_some())
    {
        let line = "CUDA call inside a host callback".into();
        return Err(misuse(CUresult::CUDA_ERROR_NOT_PERMITTED, line));
    }
    Ok(())
}

fn excuse(call: &mut Call, gives_back: GivesBack) {
    let object = match gives_back {
        GivesBack::Nothing => return,
        GivesBack::Object(object) => object,
        GivesBack::Retain(device) => {
            let Some(device) = call.devices.get_mut(device as usize) else {
                return;
            };
            device.excused_retains = device.retains.min(device.excused_retains + 1);
            device.primary
        }
    };
    call.calls.excused.insert(object, ticket());
}
