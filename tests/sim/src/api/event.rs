//! Events, and waits for them.

use super::ipc;
use super::prelude::*;
use crate::model::context::Site;
use crate::model::queue::{Action, Point};
use crate::model::shared::SharedFile;
use crate::model::stream::{Event, Record, Role};

const CAPTURED_EVENT: CUresult = CUresult::CUDA_ERROR_CAPTURED_EVENT;

fn site_of(call: &Call, event: Handle) -> Outcome<Site> {
    call.site(call.events.slot(event)?.owner)
}

/// The point at which an event was recorded, if it was.
fn recorded(call: &mut Call, event: Handle) -> Outcome<Option<Point>> {
    match call.events.get(event)?.record.clone() {
        Some(Record::Captured(place)) => {
            call.spoil(&[place.capture], CAPTURED_EVENT).map(|()| None)
        }
        Some(Record::Queued(point)) => Ok(Some(point)),
        None => Ok(None),
    }
}

fn poll(call: &mut Call, event: Handle, point: &Point) -> Outcome {
    let site = site_of(call, event)?;
    let asked = &mut call.events.get_mut(event)?.asked;
    *asked = asked.saturating_add(1);
    let asked = *asked;
    call.query(site, point, asked)
}

pub(super) fn cuEventCreate(call: &mut Call, event: Out<Handle>, flags: u32) -> Outcome {
    let context = call.current()?.context;
    let has = |flag: CUevent_flags| flags & flag.0 != 0;
    let (timed, is_shared) = (
        !has(CUevent_flags::CU_EVENT_DISABLE_TIMING),
        has(CUevent_flags::CU_EVENT_INTERPROCESS),
    );
    valid(flags < 8 && !(timed && is_shared))?;
    let created = Event {
        timed,
        shared: is_shared.then(|| SharedFile::create(16)).transpose()?,
        ..Event::default()
    };
    event.set(call.events.insert(context, created))
}

pub(super) fn cuEventDestroy_v2(call: &mut Call, event: Handle) -> Outcome {
    site_of(call, event)?;
    call.events.remove(event).map(drop)
}

pub(super) fn cuEventRecord(call: &mut Call, event: Handle, stream: Handle) -> Outcome {
    let stream = call.target(stream)?;
    ensure(
        site_of(call, event)?.context == stream.site.context,
        INVALID_HANDLE,
    )?;
    if let Some(shared) = call.events.get(event)?.shared.clone() {
        ipc::record(call, shared, stream)?;
    }
    let record = match stream.capture {
        Some(_) => Record::Captured(call.branch(stream)?.0.end.clone()),
        None => Record::Queued(call.end_of(stream)?),
    };
    let mut threads = call
        .contexts
        .get(stream.site.context)?
        .default_streams
        .keys();
    let follows_per_thread = stream.role != Role::NonBlocking && threads.any(|&thread| thread != 0);
    let event = call.events.get_mut(event)?;
    (event.record, event.asked) = (Some(record), 0);
    event.follows_per_thread = follows_per_thread;
    Ok(())
}

pub(super) fn cuEventRecordWithFlags(
    call: &mut Call,
    event: Handle,
    stream: Handle,
    flags: u32,
) -> Outcome {
    valid(flags <= CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL.0)?;
    if flags == 0 {
        return cuEventRecord(call, event, stream);
    }
    let stream = call.target(stream)?;
    ensure(stream.capture.is_some(), CUresult::CUDA_ERROR_ILLEGAL_STATE)?;
    ensure(
        site_of(call, event)?.context == stream.site.context,
        INVALID_HANDLE,
    )?;
    call.submit(stream, Action::Record(event))
}

pub(super) fn cuEventQuery(call: &mut Call, event: Handle) -> Outcome {
    let point = recorded(call, event)?.unwrap_or_default();
    call.forbid_unseen_call()?;
    let shared = call.events.get(event)?.shared.clone();
    poll(call, event, &point)?;
    ensure(
        shared.is_none_or(|shared| ipc::latest(shared)()),
        CUresult::CUDA_ERROR_NOT_READY,
    )
}

pub(super) fn cuEventSynchronize(call: &mut Call, event: Handle) -> Outcome {
    let site = site_of(call, event)?;
    let point = recorded(call, event)?.unwrap_or_default();
    call.forbid_unseen_call()?;
    let shared = call.events.get(event)?.shared.clone();
    call.synchronize(&point);
    shared
        .into_iter()
        .for_each(|shared| ipc::synchronize(call, shared));
    call.tell_gap(&point.clock)?;
    call.healthy(site.device)
}

pub(super) fn cuEventElapsedTime(
    call: &mut Call,
    milliseconds: Out<f32>,
    start: Handle,
    end: Handle,
) -> Outcome {
    ensure(
        site_of(call, start)?.context == site_of(call, end)?.context,
        INVALID_HANDLE,
    )?;
    ensure(
        call.events.get(start)?.timed && call.events.get(end)?.timed,
        INVALID_HANDLE,
    )?;
    let from = recorded(call, start)?.ok_or(INVALID_HANDLE)?;
    let to = recorded(call, end)?.ok_or(INVALID_HANDLE)?;
    poll(call, start, &from)?;
    poll(call, end, &to)?;
    milliseconds.set(((to.time as f64 - from.time as f64) / 1e6) as f32)
}

/// Since 12.8.
pub(super) fn cuEventElapsedTime_v2(
    call: &mut Call,
    milliseconds: Out<f32>,
    start: Handle,
    end: Handle,
) -> Outcome {
    cuEventElapsedTime(call, milliseconds, start, end)
}

pub(super) fn cuStreamWaitEvent(
    call: &mut Call,
    stream: Handle,
    event: Handle,
    flags: u32,
) -> Outcome {
    let stream = call.target(stream)?;
    if site_of(call, event)?.context != stream.site.context
        && call.events.get(event)?.follows_per_thread
    {
        return Err(misuse(
            CUresult::CUDA_ERROR_UNKNOWN,
            "waiting for another context's per-thread stream crashes driver 13.0 at times"
                .to_owned(),
        ));
    }
    simulated(flags == 0, "waiting for an event with flags")?;
    let ignored = call.ignore_waits;
    if let Some(shared) = call.events.get(event)?.shared.clone().filter(|_| !ignored) {
        ipc::wait(call, shared, stream)?;
    }
    match (call.events.get(event)?.record.clone(), stream.capture) {
        (None, _) => Ok(()),
        (Some(Record::Queued(_)), None) if ignored => Ok(()),
        (Some(Record::Queued(point)), None) => call.wait_for(stream, &point),
        (Some(Record::Queued(_)), Some(own)) => {
            call.spoil(&[own], CUresult::CUDA_ERROR_STREAM_CAPTURE_ISOLATION)
        }
        (Some(Record::Captured(place)), _) if !call.captures.contains_key(&place.capture) => {
            call.spoil(stream.capture.as_slice(), INVALID_VALUE)?;
            Err(CAPTURED_EVENT.into())
        }
        (Some(Record::Captured(place)), None) if stream.role == Role::Legacy => call.spoil(
            &[place.capture],
            CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
        ),
        (Some(Record::Captured(place)), None) => call.join_capture(stream, place),
        (Some(Record::Captured(place)), Some(own)) if place.capture != own => call.spoil(
            &[own, place.capture],
            CUresult::CUDA_ERROR_STREAM_CAPTURE_MERGE,
        ),
        (Some(Record::Captured(place)), Some(_)) => {
            let (branch, _) = call.branch(stream)?;
            if !ignored {
                branch.end.add(&place.nodes);
            }
            Ok(())
        }
    }
}
