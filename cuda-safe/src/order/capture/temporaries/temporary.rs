//! A buffer that is cut from a segment, during its capture and after it.

use super::Temporaries;
use crate::context::Current;
use crate::layout::Footprint;
use crate::order::resource::tracker::RESERVED;
use crate::order::{Freeing, Kind, Mode, Point, Resource, Storage, Tracked, Uses};
use crate::sync::lock_unless_forked;
use crate::{Context, Error, Result};
use cuda_safe_plan::graph::free_list::Piece;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

pub(crate) struct Temporary {
    segment: Arc<Resource>,
    /// Once it has left its capture, what keeps the virtual memory that it lies in.
    pages: OnceLock<Arc<Resource>>,
    from: Weak<Temporaries>,
    arena: usize,
    piece: Piece,
    depth: usize,
    is_shared: bool,
    /// The capture that it is reserved for, or 0 once it has left that.
    capture: AtomicU64,
}

impl Temporary {
    #[inline]
    pub(super) fn track(
        from: &Arc<Temporaries>,
        arena: usize,
        segment: &Arc<Resource>,
        piece: Piece,
        depth: usize,
        bytes: usize,
        capture: u64,
    ) -> Arc<Resource> {
        let base = segment.base + piece.bytes.start as u64;
        let kind = Self {
            segment: segment.clone(),
            pages: OnceLock::new(),
            from: Arc::downgrade(from),
            arena,
            piece,
            depth,
            is_shared: from.is_shared,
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
    pub(in crate::order) fn segment_in(&self, capture: u64) -> Result<Option<&Arc<Resource>>> {
        let Some(temporary) = self.kind.as_temporary() else {
            return Ok(None);
        };
        match temporary.capture.load(Ordering::Acquire) {
            0 => Ok(None),
            own if own == capture => Ok(Some(&temporary.segment)),
            _ => Err(Error::Capture(RESERVED)),
        }
    }

    /// Returns the segment that it is cut from, unless other graphs share that.
    pub(crate) fn own_segment(&self) -> Option<&Arc<Resource>> {
        Some(
            &self
                .kind
                .as_temporary()
                .filter(|temporary| !temporary.is_shared)?
                .segment,
        )
    }

    /// Makes an ordinary buffer of one whose capture has ended, which keeps `pages` from now on. `zero` queues that for
    /// its bytes, as a part of the segment that it is given.
    pub(crate) fn leave_capture(
        &self,
        pages: Option<Arc<Resource>>,
        zero: impl FnOnce(&Arc<Resource>) -> Result<()>,
    ) -> Result<()> {
        let Some(temporary) = self
            .kind
            .as_temporary()
            .filter(|temporary| !temporary.is_shared)
        else {
            return Err(Error::Capture(
                "a buffer from a GraphPool was still alive at the end of its capture, and other graphs would \
                 overwrite it; drop it before, and keep its contents with Stream::keep_output",
            ));
        };
        let (zeroed, uses) = (zero(&temporary.segment), temporary.segment.last_uses());
        if let Some(pages) = pages {
            temporary.pages.get_or_init(|| pages).inherit(&uses, self);
        }
        zeroed?;
        self.inherit(&uses, self);
        self.tracker.lock().is_reserved = false;
        temporary.capture.store(0, Ordering::Release);
        Ok(())
    }

    /// Records `uses` as writes of the bytes of `part`.
    fn inherit(&self, uses: &[Point], part: &Self) {
        let bytes = Footprint::range(part.base..part.base + part.bytes as u64);
        if let Some(mut state) = self.tracker.lock_unless_forked() {
            for (timeline, seq) in uses {
                state.accesses.record(timeline, *seq, Mode::Write, &bytes);
            }
        }
    }
}

impl Kind for Temporary {
    fn storage(&self) -> Storage {
        self.segment.storage
    }

    fn is_reachable(&self, _: &Tracked, other: &Context) -> bool {
        self.segment.is_reachable_from(other)
    }

    fn freeing(&self) -> Freeing {
        Freeing::WithItsWhole
    }

    fn as_temporary(&self) -> Option<&Temporary> {
        Some(self)
    }

    fn keep(&self, buffer: &Tracked, uses: Uses) {
        if !uses.is_empty() {
            (self.pages.get().unwrap_or(&self.segment)).inherit(&uses, buffer);
        }
        // The place of one that has left its capture is never given out again.
        if self.capture.load(Ordering::Acquire) != 0
            && let Some(from) = self.from.upgrade()
            && let Some(mut state) = lock_unless_forked(&from.state)
        {
            state.arenas[self.arena]
                .list
                .give_back(self.piece.clone(), self.depth);
        }
    }

    unsafe fn free(&self, _: &Tracked, _: Option<&Current>) -> Result<()> {
        Ok(())
    }
}
