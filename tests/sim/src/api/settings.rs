//! A context's limits and preferences. They are kept, and only the heap's size has an effect.

use super::prelude::*;
use crate::model::context::Preferences;

fn preferences(call: &mut Call) -> Outcome<&mut Preferences> {
    let context = call.current()?.context;
    Ok(&mut call.contexts.get_mut(context)?.preferences)
}

fn limit_of(call: &mut Call, limit: u32) -> Outcome<&mut u64> {
    let found = preferences(call)?.limits.get_mut(limit as usize);
    Ok(found.ok_or(CUresult::CUDA_ERROR_UNSUPPORTED_LIMIT)?)
}

pub(super) fn cuCtxGetLimit(call: &mut Call, value: Out<u64>, limit: u32) -> Outcome {
    value.set(*limit_of(call, limit)?)
}

pub(super) fn cuCtxSetLimit(call: &mut Call, limit: u32, value: u64) -> Outcome {
    valid(limit != CUlimit::CU_LIMIT_STACK_SIZE.0 || value <= 512 << 10)?;
    call.forbid_unseen_call()?;
    call.calls.blocking += 1;
    limit_of(call, limit).map(|limit| *limit = value)
}

pub(super) fn cuCtxGetCacheConfig(call: &mut Call, preference: Out<u32>) -> Outcome {
    preference.set(preferences(call)?.cache)
}

pub(super) fn cuCtxSetCacheConfig(call: &mut Call, preference: u32) -> Outcome {
    valid(preference < 4)?;
    preferences(call).map(|all| all.cache = preference)
}

pub(super) fn cuCtxGetFlags(call: &mut Call, flags: Out<u32>) -> Outcome {
    flags.set(preferences(call)?.flags | CUctx_flags::CU_CTX_MAP_HOST.0)
}

/// Since 12.1.
pub(super) fn cuCtxSetFlags(call: &mut Call, flags: u32) -> Outcome {
    valid(flags <= 0xff && (flags & CUctx_flags::CU_CTX_SCHED_MASK.0).count_ones() <= 1)?;
    preferences(call).map(|all| all.flags = flags)
}
