//! The driver's functions.
//!
//! To add one, write `pub(super) fn cuName(call: &mut Call, ...) -> Outcome` in any file here, with the C parameters
//! after `call`. The build script exports it from every release, or from the one in a last doc line `Since 12.8.`
//! A null `Out` or reference fails the call before it gets here.
#![allow(non_snake_case, clippy::too_many_arguments)]

mod array;
mod batch;
mod conditional;
mod context;
mod copy;
mod device;
mod entry;
mod event;
mod function;
mod graph;
mod graph_contents;
mod graph_events;
mod graph_update;
mod host;
mod ipc;
mod launch;
mod link;
mod log;
mod mapping;
mod memory;
mod module;
mod operand;
mod partition;
mod pointer;
mod pool;
mod settings;
mod stream;
mod tensor_map;
mod texture;

pub(crate) use entry::{NAMES, SINCE, address};

/// What nearly every file here needs, and every type that a signature names.
mod prelude {
    pub(super) use std::ffi::{c_char, c_void};

    pub(super) use super::ipc::IpcName;
    pub(super) use super::pointer::{List, Out, Text};
    pub(super) use crate::model::failure::{
        INVALID_VALUE, Outcome, ensure, misuse, valid, valid_because,
    };
    pub(super) use crate::model::gap::{not_simulated, simulated};
    pub(super) use crate::model::lock::Call;
    pub(super) use crate::model::table::Handle;
    pub(super) use crate::sys::*;

    pub(super) const NOT_SUPPORTED: CUresult = CUresult::CUDA_ERROR_NOT_SUPPORTED;
    pub(super) const INVALID_HANDLE: CUresult = CUresult::CUDA_ERROR_INVALID_HANDLE;
}
