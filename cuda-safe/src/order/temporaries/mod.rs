//! Memory that is allocated during a capture.
//!
//! It is cut from segments, which are ordinary allocations that the graph keeps. Inside the capture a
//! buffer is ordered by its segment's tracker, and so comes after whatever had its place before. It is
//! reserved meanwhile, so that nothing else can use it.
//!
//! Large segments are virtual memory. When no free place fits a buffer, the free mappings of old segments are
//! mapped again as a new one. They stay mapped in the old ones too, for the operations that name those.

mod free_list;

use super::tracker::RESERVED;
use super::{Freeing, Kind, Mode, Resource, Storage, Timeline, Tracked, Uses};
use crate::context::Current;
use crate::layout::Footprint;
use crate::sync::{Mutex, lock, lock_unless_forked};
use crate::{Context, Error, Result};
pub(super) use free_list::Fit;
use free_list::{FreeList, Miss, Piece};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};

/// What every buffer is aligned to, like one from the pool.
const ALIGNMENT: usize = 512;

/// The GPU's unit of virtual memory. So much comes from the pool, before it is worth taking one.
const PAGE: usize = 2 << 20;

/// The segments of one graph, or of several that share them.
#[derive(Default)]
pub(crate) struct Temporaries {
    state: Mutex<State>,
    is_shared: bool,
}

#[derive(Default)]
struct State {
    segments: Vec<Arc<Resource>>,
    list: FreeList,
    /// Whether the capture that took from it last is over.
    user: Option<Arc<AtomicBool>>,
}

/// What a new segment is to be.
pub(crate) struct Wanted {
    pub(crate) bytes: usize,
    pub(crate) is_virtual: bool,
    /// Mappings of other segments, by their offsets, that it is to begin with.
    pub(crate) reused: Vec<(Arc<Resource>, Range<usize>)>,
    /// The first virtual segment in its context, if there is one.
    pub(crate) first: Option<Arc<Resource>>,
    gathered: Vec<Piece>,
}

/// The kind of a buffer that is cut from a segment.
pub(crate) struct Cut {
    segment: Arc<Resource>,
    piece: Piece,
    from: Weak<Temporaries>,
    is_shared: bool,
    /// The capture that it is reserved for, or 0 once it has left that.
    capture: AtomicU64,
}

impl Temporaries {
    pub(crate) fn shared() -> Self {
        Self {
            state: Mutex::default(),
            is_shared: true,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        lock_unless_forked(&self.state).map_or(0, |state| state.list.total())
    }

    /// Refuses a second open capture, given as its `is_over`. Only the one that remaps memory orders its users at
    /// both addresses.
    #[inline]
    pub(super) fn admit(&self, capture: &Arc<AtomicBool>) -> Result<()> {
        if self.is_shared {
            match &mut lock(&self.state).user {
                Some(user) if Arc::ptr_eq(user, capture) => {}
                Some(user) if !user.load(Ordering::Acquire) => {
                    return Err(Error::Capture(
                        "another open capture has allocated from this GraphPool; end that one first, or give each a pool",
                    ));
                }
                user => *user = Some(capture.clone()),
            }
        }
        Ok(())
    }

    /// Returns a buffer, or else the segment that it needs, which goes to `add` or to `give_up`.
    #[inline]
    pub(super) fn take(
        self: &Arc<Self>,
        context: &Context,
        bytes: usize,
        capture: u64,
        fit: Fit,
    ) -> Result<Arc<Resource>, Wanted> {
        let State { segments, list, .. } = &mut *lock(&self.state);
        let size = bytes.next_multiple_of(ALIGNMENT);
        // Another GPU may have got access since an earlier capture.
        let is_pool_only = self.is_shared && !context.can_remap();
        let suits = |at: usize| {
            segments[at].context == *context
                && (!is_pool_only || segments[at].kind.mappings().is_empty())
        };
        let miss = match list.take(size, fit, suits) {
            Ok(piece) => {
                return Ok(self.cut(&segments[piece.segment], piece, bytes, capture));
            }
            Err(miss) => miss,
        };
        let is_virtual = fit == Fit::Close
            && miss == Miss::NoRoom
            && list.total() + size > PAGE
            && context.can_remap();
        let mappings = |segment| {
            if suits(segment) {
                segments[segment].kind.mappings()
            } else {
                Vec::new()
            }
        };
        let (gathered, room) = match is_virtual {
            true => list.plan_segment(size, PAGE, mappings),
            false => (Vec::new(), size),
        };
        Err(Wanted {
            bytes: room,
            is_virtual,
            reused: (gathered
                .iter()
                .map(|piece| (segments[piece.segment].clone(), piece.bytes.clone())))
            .collect(),
            first: (0..segments.len())
                .find(|&at| is_virtual && !mappings(at).is_empty())
                .map(|at| segments[at].clone()),
            gathered,
        })
    }

    pub(super) fn add(
        self: &Arc<Self>,
        wanted: &Wanted,
        segment: Arc<Resource>,
        bytes: usize,
        capture: u64,
    ) -> Arc<Resource> {
        let mut state = lock(&self.state);
        state.segments.push(segment.clone());
        let reused = wanted.gathered.iter().map(|piece| piece.bytes.len()).sum();
        let piece = (state.list).add(bytes.next_multiple_of(ALIGNMENT), segment.bytes, reused);
        self.cut(&segment, piece, bytes, capture)
    }

    pub(super) fn give_up(&self, wanted: &Wanted) {
        let mut state = lock(&self.state);
        wanted
            .gathered
            .iter()
            .for_each(|piece| state.list.insert(piece.clone()));
    }

    fn cut(
        self: &Arc<Self>,
        segment: &Arc<Resource>,
        piece: Piece,
        bytes: usize,
        capture: u64,
    ) -> Arc<Resource> {
        let base = segment.base + piece.bytes.start as u64;
        let kind = Cut {
            segment: segment.clone(),
            piece,
            from: Arc::downgrade(self),
            is_shared: self.is_shared,
            capture: AtomicU64::new(capture),
        };
        let mut buffer = Resource::unshared(&segment.context, kind, base, bytes);
        buffer.tracker.get_mut().is_reserved = true;
        Arc::new(buffer)
    }
}

impl Tracked {
    /// Returns the segment of a buffer that is reserved for `capture`, and refuses one of any other.
    #[inline]
    pub(super) fn segment_in(&self, capture: u64) -> Result<Option<&Arc<Resource>>> {
        let Some(cut) = self.kind.as_cut() else {
            return Ok(None);
        };
        match cut.capture.load(Ordering::Acquire) {
            0 => Ok(None),
            own if own == capture => Ok(Some(&cut.segment)),
            _ => Err(Error::Capture(RESERVED)),
        }
    }

    /// Makes an ordinary buffer of one whose capture has ended. `zero` queues that for its bytes, as a
    /// part of the segment that it is given.
    pub(crate) fn leave_capture(
        &self,
        zero: impl FnOnce(&Arc<Resource>) -> Result<()>,
    ) -> Result<()> {
        let Some(cut) = self.kind.as_cut().filter(|cut| !cut.is_shared) else {
            return Err(Error::Capture(
                "a buffer from a GraphPool was still alive at the end of its capture, and other graphs would \
                 overwrite it; drop it before, or allocate it with Stream::zeroed_output",
            ));
        };
        zero(&cut.segment)?;
        self.inherit(&cut.segment.last_uses(), self);
        self.tracker.lock().is_reserved = false;
        cut.capture.store(0, Ordering::Release);
        Ok(())
    }

    /// Records `uses` as writes of the bytes of `part`.
    fn inherit(&self, uses: &[(Arc<Timeline>, u64)], part: &Self) {
        let bytes = Footprint::range(part.base..part.base + part.bytes as u64);
        if let Some(mut state) = self.tracker.lock_unless_forked() {
            for (timeline, seq) in uses {
                state.accesses.record(timeline, *seq, Mode::Write, &bytes);
            }
        }
    }
}

impl Kind for Cut {
    fn storage(&self) -> Storage {
        self.segment.storage
    }

    fn is_reachable(&self, _: &Tracked, other: &Context) -> bool {
        self.segment.is_reachable_from(other)
    }

    fn freeing(&self) -> Freeing {
        Freeing::WithItsWhole
    }

    fn as_cut(&self) -> Option<&Cut> {
        Some(self)
    }

    fn keep(&self, buffer: &Tracked, uses: Uses) {
        if !uses.is_empty() {
            self.segment.inherit(&uses, buffer);
        }
        // The place of one that has left its capture is never given out again.
        if self.capture.load(Ordering::Acquire) != 0
            && let Some(from) = self.from.upgrade()
            && let Some(mut state) = lock_unless_forked(&from.state)
        {
            state.list.give_back(self.piece.clone());
        }
    }

    unsafe fn free(&self, _: &Tracked, _: Option<&Current>) -> Result<()> {
        Ok(())
    }
}
