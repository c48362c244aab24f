//! Memory that is allocated during a capture.
//!
//! It is cut from segments, which are ordinary allocations that the graph keeps. Inside the capture a
//! buffer is ordered by its segment's tracker, and so comes after whatever had its place before. It is
//! reserved meanwhile, so that nothing else can use it.
//!
//! Large segments are virtual memory. When no free place fits a buffer, the free mappings of old segments are
//! mapped again as a new one. They stay mapped in the old ones too, for as long as a graph names those.

mod temporary;

use crate::order::Resource;
use crate::sync::{Mutex, lock, lock_unless_forked};
use crate::{Context, Error, Result};
use cuda_safe_plan::graph::free_list::{Fit, FreeList, Miss, PAGE, Piece};
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
pub(in crate::order) use temporary::Temporary;

/// What every buffer is aligned to, like one from the pool.
const ALIGNMENT: usize = 512;

/// The segments of one graph, or of several that share them.
#[derive(Default)]
pub(crate) struct Temporaries {
    state: Mutex<State>,
    is_shared: bool,
}

#[derive(Default)]
struct State {
    arenas: Vec<Arena>,
    /// Whether the capture that took from it last is over.
    user: Option<Arc<AtomicBool>>,
}

/// Segments whose places can stand for each other.
struct Arena {
    context: Context,
    can_remap: bool,
    /// By their numbers in `list`. One is removed once all its mappings have gone to newer segments.
    segments: FxHashMap<usize, Segment>,
    list: FreeList,
    alias_root: AliasRoot,
}

/// Made with an arena's first virtual segment. Every graph with virtual memory from there counts as writing it, since
/// two such graphs may name the same memory by different addresses.
type AliasRoot = Arc<OnceLock<Arc<Resource>>>;

pub(crate) struct Segment {
    /// What its buffers are ordered by. In the pool, that is the allocation itself.
    pub(crate) addresses: Arc<Resource>,
    /// In virtual memory, what keeps those of its mappings that have not gone to a newer segment.
    pub(crate) pages: Option<Arc<Resource>>,
}

/// A buffer that a capture asks for.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) context: &'a Context,
    pub(crate) bytes: usize,
    /// Whether it may be virtual memory.
    pub(crate) can_remap: bool,
    /// Its users could run beside those of the latest buffers, unless it takes one of their places.
    pub(crate) avoids_recent: bool,
    /// How many loops and branches are open.
    pub(crate) depth: usize,
}

/// A new buffer. In virtual memory, it comes with the pages and the alias root, which its graph counts as writing.
pub(in crate::order) type Taken = (Arc<Resource>, Option<[Arc<Resource>; 2]>);

/// What a new segment is to be.
pub(crate) struct SegmentPlan {
    pub(crate) bytes: usize,
    pub(crate) is_virtual: bool,
    /// Mappings of other segments, by their offsets, that it is to begin with.
    pub(crate) reused: Vec<(Arc<Resource>, Range<usize>)>,
    pub(crate) alias_root: AliasRoot,
    arena: usize,
    gathered: Vec<Piece>,
}

impl Segment {
    fn mappings(&self) -> Vec<Range<usize>> {
        (self.pages.as_ref()).map_or_else(Vec::new, |pages| pages.kind.mappings())
    }
}

impl Temporaries {
    pub(crate) fn shared() -> Self {
        Self {
            state: Mutex::default(),
            is_shared: true,
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        lock_unless_forked(&self.state).map_or(0, |state| {
            state.arenas.iter().map(|arena| arena.list.total()).sum()
        })
    }

    /// Refuses a second open capture, given as its `is_over`. If one remapped memory that the other had used, nothing
    /// would order the other's work at the old and the new addresses.
    #[inline]
    pub(in crate::order) fn admit(&self, capture: &Arc<AtomicBool>) -> Result<()> {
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

    /// Returns a buffer, or else the segment that it needs, which goes to `add` or to `give_up`. When memory
    /// `is_short`, any free place will do.
    #[inline]
    pub(in crate::order) fn take(
        self: &Arc<Self>,
        request: Request<'_>,
        capture: u64,
        is_short: bool,
    ) -> Result<Taken, SegmentPlan> {
        let Request {
            context,
            bytes,
            can_remap,
            avoids_recent,
            depth,
        } = request;
        let arenas = &mut lock(&self.state).arenas;
        let suits = |arena: &Arena| arena.context == *context && arena.can_remap == can_remap;
        let at = arenas.iter().position(suits).unwrap_or_else(|| {
            arenas.push(Arena {
                context: context.clone(),
                can_remap,
                segments: FxHashMap::default(),
                list: FreeList::default(),
                alias_root: AliasRoot::default(),
            });
            arenas.len() - 1
        });
        let (arena, size) = (&mut arenas[at], bytes.next_multiple_of(ALIGNMENT));
        let fit = match (is_short, can_remap || self.is_shared) {
            (true, _) => Fit::Any,
            (false, true) => Fit::Close,
            (false, false) => Fit::Whole,
        };
        arena.list.wake(size, avoids_recent && !is_short, depth);
        let miss = match arena.list.take(size, fit) {
            Ok(piece) => return Ok(self.cut(arena, at, piece, bytes, capture)),
            Err(miss) => miss,
        };
        let remaps =
            can_remap && !is_short && miss == Miss::NoRoom && arena.list.total() + size > PAGE;
        let Arena { segments, list, .. } = arena;
        let (gathered, room) = match remaps {
            true => list.plan_segment(size, PAGE, |segment| segments[&segment].mappings()),
            false => (Vec::new(), size),
        };
        let old = |piece: &Piece| {
            (
                segments[&piece.segment].addresses.clone(),
                piece.bytes.clone(),
            )
        };
        Err(SegmentPlan {
            bytes: room,
            // A buffer that outlives the graph could not give back the rest of a segment from the pool.
            is_virtual: remaps || (can_remap && size > PAGE),
            reused: gathered.iter().map(old).collect(),
            alias_root: arena.alias_root.clone(),
            arena: at,
            gathered,
        })
    }

    /// The caller must be `Deferring`, since pages may be dropped under the lock.
    pub(in crate::order) fn add(
        self: &Arc<Self>,
        plan: &SegmentPlan,
        segment: Segment,
        bytes: usize,
        capture: u64,
    ) -> Taken {
        let arena = &mut lock(&self.state).arenas[plan.arena];
        for moved in plan.gathered.chunk_by(|a, b| a.segment == b.segment) {
            if let Some(mut old) = arena.segments.remove(&moved[0].segment) {
                let mut rest = old.mappings();
                rest.retain(|mapping| moved.iter().all(|piece| piece.bytes != *mapping));
                old.pages = old.pages.and_then(|pages| pages.kind.part(&rest));
                (arena.segments).extend(old.pages.is_some().then_some((moved[0].segment, old)));
            }
        }
        let reused = plan.gathered.iter().map(|piece| piece.bytes.len()).sum();
        let piece = (arena.list).add(
            bytes.next_multiple_of(ALIGNMENT),
            segment.addresses.bytes,
            reused,
        );
        arena.segments.insert(piece.segment, segment);
        self.cut(arena, plan.arena, piece, bytes, capture)
    }

    pub(in crate::order) fn give_up(&self, plan: &SegmentPlan) {
        let list = &mut lock(&self.state).arenas[plan.arena].list;
        (plan.gathered.iter()).for_each(|piece| list.insert(piece.clone()));
    }

    fn cut(
        self: &Arc<Self>,
        arena: &Arena,
        at: usize,
        piece: Piece,
        bytes: usize,
        capture: u64,
    ) -> Taken {
        let Segment { addresses, pages } = &arena.segments[&piece.segment];
        let depth = arena.list.depth();
        let written = (pages.as_ref().zip(arena.alias_root.get()))
            .map(|(pages, root)| [pages.clone(), root.clone()]);
        (
            Temporary::track(self, at, addresses, piece, depth, bytes, capture),
            written,
        )
    }
}
