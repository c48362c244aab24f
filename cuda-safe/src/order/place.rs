//! The thin part: locking trackers around an operation, and placing its waits.

use super::biased::{Biased, Guard};
use super::{Mode, Recording, Resource};

use crate::layout::Footprint;
use crate::stream::{Kind, Queue};
use crate::{Error, Result};
use smallvec::SmallVec;
use std::sync::Arc;

/// One operation's access to one resource.
pub(crate) struct Claim<'a> {
    pub(crate) resource: &'a Arc<Resource>,
    pub(crate) mode: Mode,
    pub(crate) footprint: Footprint,
}

impl<'a> Claim<'a> {
    #[inline]
    pub(crate) fn whole(resource: &'a Arc<Resource>, mode: Mode) -> Self {
        Self {
            resource,
            mode,
            footprint: Footprint::everything(),
        }
    }

    #[inline]
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(self.resource).addr()
    }
}

/// What an operation needs beyond its waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Plain,
    /// It could take the short way next time.
    Repeatable,
    /// It gives new memory its first contents. An event follows, so that the first use elsewhere
    /// does not wait for later work too.
    Initialize,
    /// It would like to read ahead of the stream, and is told whether anything it reads has an
    /// unfinished writer.
    ReadAhead,
    /// It holds no borrows, so it must look out for the host's guards.
    Replay,
}

/// Enough for a launch with the largest tuple of arguments, and its module.
const INLINE: usize = 34;

struct Locked<'a> {
    claims: &'a [&'a Claim<'a>],
    tracker: Guard<'a>,
    ordered: bool,
}

/// Records the accesses when it is dropped: work that fails or panics may have been queued in part.
struct Record<'a, 'l> {
    queue: &'a Queue<'a>,
    locked: &'a mut [Locked<'l>],
    mark: bool,
    repeatable: bool,
}

impl Drop for Record<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        let lane = self.queue.stream().timeline();
        for Locked {
            claims,
            tracker,
            ordered,
        } in self.locked.iter_mut()
        {
            if claims.iter().any(|claim| claim.mode != Mode::Use) {
                self.mark |= tracker.visit(lane) && *ordered;
            }
        }
        let seq = self.queue.queued(self.mark);
        for Locked {
            claims,
            tracker,
            ordered,
        } in self.locked.iter_mut()
        {
            for claim in *claims {
                tracker.record(lane, seq, claim.mode, &claim.footprint, *ordered);
            }
            let is_local = claims[0].resource.context == *self.queue.stream().context();
            if self.repeatable && is_local && tracker.mark_repeatable(lane) {
                tracker.grant_to(lane);
            }
        }
    }
}

impl Queue<'_> {
    /// Queues `work` after everything that conflicts with `claims`, and before everything that will.
    ///
    /// `work` is told whether it may read ahead of the stream. It runs with the trackers locked.
    #[inline(never)]
    pub(crate) fn ordered<R>(
        &self,
        claims: &[Claim<'_>],
        purpose: Purpose,
        work: impl FnOnce(bool) -> Result<R>,
    ) -> Result<R> {
        // One order for all threads, or two operations could each hold a lock that the other wants.
        let mut sorted = SmallVec::<[&Claim<'_>; INLINE]>::new();
        for claim in claims {
            self.check_context_of(claim.resource)?;
            sorted.push(claim);
        }
        sorted.sort_unstable_by_key(|claim| claim.address());
        let groups = || sorted.chunk_by(|a, b| a.address() == b.address());

        // A capture orders its operations among themselves, and leaves the rest to each replay.
        let shadows = match Recording::of(self.stream()) {
            Some(recording) => groups()
                .map(|claims| recording.shadow(claims[0].resource))
                .collect(),
            None => Vec::new(),
        };
        let mut locked = SmallVec::<[Locked<'_>; INLINE]>::new();
        for (index, claims) in groups().enumerate() {
            let resource = claims[0].resource;
            let tracker: &Biased = shadows
                .get(index)
                .map_or(&resource.tracker, |shadow| shadow);
            locked.push(Locked {
                claims,
                tracker: tracker.lock(),
                ordered: resource.is_ordered(),
            });
        }

        let may_read_ahead = self.place_waits(&locked, purpose)?;
        // Events cost a replay nothing, and keep a graph's edges exact.
        let mark = purpose == Purpose::Initialize || self.is_capturing();
        let _record = Record {
            queue: self,
            locked: &mut locked,
            mark,
            repeatable: purpose == Purpose::Repeatable
                && self.stream().timeline().kind() == Kind::Owned,
        };
        work(may_read_ahead)
    }

    #[inline]
    pub(crate) fn check_context_of(&self, resource: &Resource) -> Result<()> {
        if resource.context == *self.stream().context() {
            Ok(())
        } else {
            resource.context.check()
        }
    }

    #[inline]
    fn place_waits(&self, locked: &[Locked<'_>], purpose: Purpose) -> Result<bool> {
        let each = || {
            locked
                .iter()
                .flat_map(|held| held.claims.iter().map(move |&claim| (held, claim)))
        };
        if purpose == Purpose::Replay
            && each().any(|(_, claim)| claim.resource.host_conflicts_with(claim.mode))
        {
            return Err(Error::HostGuard);
        }
        let lane = self.stream().timeline();
        let any_conflict = locked.iter().any(|held| {
            let conflicts = |claim: &&Claim<'_>| {
                held.tracker
                    .conflicts(Some(lane), claim.mode, &claim.footprint)
                    .next()
                    .is_some()
            };
            held.ordered && held.claims.iter().any(conflicts)
        });
        if any_conflict {
            self.wait_for_conflicts(locked)?;
        }
        let has_writer = |(held, claim): (&Locked<'_>, &Claim<'_>)| {
            claim.mode == Mode::Read
                && held
                    .tracker
                    .conflicts(None, Mode::Read, &claim.footprint)
                    .next()
                    .is_some()
        };
        Ok(purpose == Purpose::ReadAhead && !each().any(has_writer))
    }

    fn wait_for_conflicts(&self, locked: &[Locked<'_>]) -> Result<()> {
        let lane = self.stream().timeline();
        // The latest conflict on each stream covers its earlier ones.
        let mut latest = SmallVec::<[(&super::tracker::Access<_>, &Claim<'_>); 16]>::new();
        for held in locked.iter().filter(|held| held.ordered) {
            for &claim in held.claims {
                for access in held
                    .tracker
                    .conflicts(Some(lane), claim.mode, &claim.footprint)
                {
                    match latest
                        .iter_mut()
                        .find(|(known, _)| Arc::ptr_eq(&known.lane, &access.lane))
                    {
                        Some(known) if known.0.seq < access.seq => *known = (access, claim),
                        Some(_) => {}
                        None => latest.push((access, claim)),
                    }
                }
            }
        }
        for (access, claim) in latest {
            if lane.wait_for(&access.lane, access.seq, self.current())? {
                let base = claim.resource.base;
                log::trace!(
                    "stream {} waits for stream {}: its {:?} of {} conflicts with a {:?} of {} in the allocation at {base:#x}",
                    lane.id(),
                    access.lane.id(),
                    claim.mode,
                    claim.footprint.from(base),
                    access.mode,
                    access.footprint.from(base),
                );
            }
        }
        Ok(())
    }
}
