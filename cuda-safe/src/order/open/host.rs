//! The host's access to a range of pinned memory.

use crate::Result;
use crate::driver::scope;
use crate::layout::Footprint;
use crate::order::resource::accesses::Conflict;
use crate::order::resource::movement::HOST;
use crate::order::resource::tracker::{OpenId, State};
use crate::order::trace::{conflict, host_wait};
use crate::order::{Claim, Mode, Resource, Timeline};
use crate::sync::Signal;
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;

/// Stays in the tracker as an open access until it is dropped. Every operation is checked against it.
pub(crate) struct HostAccess<'a> {
    resource: &'a Resource,
    id: OpenId,
    mode: Mode,
    /// `None` if there is no byte.
    bytes: Option<Footprint>,
}

/// A [`HostAccess`] that may still have to wait. Once it is in the tracker, no new work can come before it.
pub(crate) struct HostRequest<'a> {
    access: HostAccess<'a>,
    /// What it has to wait for, latest first. It is known once no conflicting call is in progress.
    earlier: Option<Vec<Conflict<Timeline>>>,
}

/// What a request is still waiting for.
pub(crate) enum Blocker {
    /// Another thread's loan or blocking copy.
    Call,
    Work(Arc<Timeline>, u64),
}

impl<'a> HostRequest<'a> {
    pub(crate) fn new(resource: &'a Arc<Resource>, mode: Mode, bytes: Range<u64>) -> Result<Self> {
        resource.context.check()?;
        scope::check_may_block()?;
        let (id, bytes) = (
            OpenId::new(OpenId::Guard),
            (!bytes.is_empty()).then(|| Footprint::range(bytes)),
        );
        if let Some(footprint) = bytes.clone() {
            Claim {
                resource,
                mode,
                footprint,
            }
            .check_not_captured()?;
        }
        Ok(Self {
            access: HostAccess {
                resource,
                id,
                mode,
                bytes,
            },
            earlier: None,
        })
    }

    /// Takes its place in the tracker. With `only_if_idle`, it does not if it would have to wait.
    /// Returns the end of a call that is in the way.
    fn enter(&mut self, only_if_idle: bool) -> Result<Option<Arc<Signal>>> {
        let HostAccess {
            resource,
            id,
            mode,
            bytes: Some(ref bytes),
        } = self.access
        else {
            self.earlier = Some(Vec::new());
            return Ok(None);
        };
        let mut state = resource.tracker.lock();
        let ordered = state.orders(resource, bytes);
        let call = state.obstacle(mode, bytes, ordered, HOST)?;
        state.tell_graphs(mode);
        self.earlier = call.is_none().then(|| self.conflicts(&mut state, bytes));
        if ordered {
            state.movement.note(HOST, mode);
        }
        if !only_if_idle || self.is_clear() {
            state.add_open(id, mode, bytes);
        }
        Ok(call)
    }

    fn is_clear(&self) -> bool {
        self.earlier.as_ref().is_some_and(Vec::is_empty)
    }

    fn conflicts(&self, state: &mut State, bytes: &Footprint) -> Vec<Conflict<Timeline>> {
        let mut found = Vec::new();
        if state.orders(self.access.resource, bytes) {
            (state.accesses).conflicts(self.access.mode, bytes, |_| 0, |one| found.push(one));
        }
        found.sort_unstable_by_key(|one| !one.seq);
        found
    }

    /// Returns the end of a call that is still in the way. If there is none, `earlier` is known.
    fn open_call(&mut self) -> Option<Arc<Signal>> {
        let bytes = self
            .access
            .bytes
            .as_ref()
            .filter(|_| self.earlier.is_none())?;
        let mut state = self.access.resource.tracker.lock();
        let call = state.open_call(self.access.mode, bytes);
        self.earlier = call.is_none().then(|| self.conflicts(&mut state, bytes));
        call
    }

    /// Blocks until every earlier access that conflicts has finished.
    #[track_caller]
    pub(crate) fn wait(mut self) -> Result<HostAccess<'a>> {
        let mut call = self.enter(false)?;
        while let Some(ended) = call {
            ended.wait();
            call = self.open_call();
        }
        let HostAccess {
            resource,
            mode,
            ref bytes,
            ..
        } = self.access;
        let unfinished =
            (self.earlier.iter().flatten()).filter(|it| !it.timeline.has_finished(it.seq));
        for (it, bytes) in unfinished.zip(bytes.iter().cycle()) {
            let cause = || conflict(resource, [(it.mode, &it.footprint), (mode, bytes)]);
            let wait = || it.timeline.wait_on_host(it.seq);
            host_wait(
                Location::caller(),
                Some((&it.timeline, it.seq)),
                cause,
                wait,
            )?;
        }
        self.grant()
    }

    /// Like `wait`, or `None` if that would block. It then has never been in anyone's way.
    pub(crate) fn try_now(mut self) -> Result<Option<HostAccess<'a>>> {
        if self.enter(true)?.is_none() && !self.is_clear() && self.blocker()?.is_none() {
            (self.earlier.iter().flatten()).try_for_each(|it| it.timeline.panic.check(it.seq))?;
            self.enter(true)?;
        }
        Ok(self.is_clear().then_some(self.access))
    }

    /// Enters the request, and marks the work that it waits for, so that later work never counts.
    pub(crate) fn begin(mut self) -> Result<Self> {
        self.enter(false)?;
        self.blocker().map(|_| self)
    }

    /// Returns something that it is still waiting for. It never blocks.
    pub(crate) fn blocker(&mut self) -> Result<Option<Blocker>> {
        if self.open_call().is_some() {
            return Ok(Some(Blocker::Call));
        }
        let mut blocker = None;
        for Conflict { timeline, seq, .. } in self.earlier.iter().flatten() {
            if !timeline.is_done(*seq)? {
                blocker.get_or_insert_with(|| Blocker::Work(timeline.clone(), *seq));
            }
        }
        Ok(blocker)
    }

    /// Returns the access of a request that has begun and has no blocker left.
    pub(crate) fn grant(self) -> Result<HostAccess<'a>> {
        // Work also counts as finished after a fault, which is reported once, and perhaps to the thread that woke us.
        for Conflict { timeline, seq, .. } in self.earlier.iter().flatten() {
            timeline.check_fault()?;
            timeline.panic.check(*seq)?;
        }
        self.access.resource.context.keep_limit();
        Ok(self.access)
    }
}

impl Drop for HostAccess<'_> {
    fn drop(&mut self) {
        if let Some(bytes) = &self.bytes
            && let Some(mut state) = self.resource.tracker.lock_unless_forked()
        {
            state.close(self.id, self.mode, bytes);
        }
    }
}
