//! Plain memory and events that other simulated processes open by a handle.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::prelude::*;
use crate::model::memory::Kind;
use crate::model::queue::Action;
use crate::model::shared::{Name, SharedFile};
use crate::model::stream::{Event, Target};

/// A handle, as it is passed by value.
#[repr(C)]
pub(super) struct IpcName(Name);

const PAUSE: Duration = Duration::from_millis(1);

pub(super) fn cuIpcGetMemHandle(call: &mut Call, name: Out<IpcName>, address: u64) -> Outcome {
    call.current()?;
    let block = call.memory.get_mut(address)?;
    valid(matches!(block.kind, Kind::Plain))?;
    name.set(IpcName(
        block
            .storage
            .share(0, block.capacity)?
            .name(block.called.size),
    ))
}

pub(super) fn cuIpcOpenMemHandle_v2(
    call: &mut Call,
    address: Out<u64>,
    name: IpcName,
    flags: u32,
) -> Outcome {
    let site = call.current()?;
    valid(flags == 1)?;
    call.forbid_unseen_call()?;
    let (file, size) = SharedFile::named(name.0)?;
    let number = file.number();
    for block in call.memory.blocks.values_mut() {
        if let Kind::Opened(known, count) = &mut block.kind
            && *known == number
        {
            ensure(
                block.site.context == site.context,
                CUresult::CUDA_ERROR_ALREADY_MAPPED,
            )?;
            *count += 1;
            return address.set(block.base);
        }
    }
    let base = call.allocate(site, size, Kind::Opened(number, 1))?;
    call.memory
        .get_mut(base)?
        .storage
        .back(0, size, Some(&file));
    address.set(base)
}

/// A real driver waits here, and the header does not promise it. So work that still needs the memory is reported.
pub(super) fn cuIpcCloseMemHandle(call: &mut Call, base: u64) -> Outcome {
    call.current()?;
    call.forbid_unseen_call()?;
    call.memory
        .to_free(base, |kind| matches!(kind, Kind::Opened(..)))?;
    if let Kind::Opened(_, count @ 2..) = &mut call.memory.get_mut(base)?.kind {
        *count -= 1;
        return Ok(());
    }
    call.calls.blocking += 1;
    call.release(base, &Default::default())
}

pub(super) fn cuIpcGetEventHandle(call: &mut Call, name: Out<IpcName>, event: Handle) -> Outcome {
    let shared = call.events.get(event)?.shared.as_ref();
    name.set(IpcName(shared.ok_or(INVALID_HANDLE)?.name(0)))
}

pub(super) fn cuIpcOpenEventHandle(call: &mut Call, event: Out<Handle>, name: IpcName) -> Outcome {
    let context = call.current()?.context;
    let opened = Event {
        shared: Some(SharedFile::named(name.0)?.0),
        ..Event::default()
    };
    event.set(call.events.insert(context, opened))
}

/// Returns what says whether the latest record, by any process, is complete.
pub(super) fn latest(event: Arc<SharedFile>) -> impl Fn() -> bool + Send + Sync {
    let record = event.counters()[0].load(SeqCst);
    move || event.counters()[1].load(SeqCst) >= record
}

/// It completes in a host function, which runs without this process asking.
pub(super) fn record(call: &mut Call, event: Arc<SharedFile>, stream: Target) -> Outcome {
    call.forbid_capture(stream)?;
    let record = event.counters()[0].fetch_add(1, SeqCst) + 1;
    let complete = move |_| {
        event.counters()[1].fetch_max(record, SeqCst);
    };
    call.submit(stream, Action::Callback(Box::new(complete)))
}

pub(super) fn wait(call: &mut Call, event: Arc<SharedFile>, stream: Target) -> Outcome {
    call.forbid_capture(stream)?;
    let is_complete = latest(event);
    let wait = move |_| {
        while !is_complete() {
            std::thread::sleep(PAUSE);
        }
    };
    call.submit(stream, Action::Callback(Box::new(wait)))
}

pub(super) fn synchronize(call: &mut Call, event: Arc<SharedFile>) {
    let is_complete = latest(event);
    while !is_complete() {
        call.sleep(PAUSE);
    }
}
