//! Giving a captured operation only the edges that it needs.
//!
//! Between our calls a stream depends on the ends of all its chains. So whatever is queued without us, or must keep its
//! place, comes after everything. The next operation that may move begins a new *section* behind it.

use crate::Result;
use crate::driver::call;
use crate::layout::Footprint;
use crate::order::{Claim, Mode, Queue, Recording, Resource, Storage, Timeline};
use crate::sync::lock;
use cuda_safe_plan::graph::chains::{Chains, Nodes, Step, Turn};
use cuda_sys::{
    CUgraph, CUgraphNode, CUresult, CUstream, CUstreamCaptureStatus,
    CUstreamUpdateCaptureDependencies_flags as Flags,
};
use smallvec::SmallVec;
use std::ptr::{null, null_mut};
use std::sync::Arc;

/// Work that writes this many bytes takes a good part of the GPU's cache, and of its bandwidth.
const LARGE_WRITE: u64 = 2 << 20;

/// What is known of an operation beyond its claims, which decides whether it may move in a capture.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Freedom {
    /// It keeps its place against everything.
    #[default]
    None,
    /// A copy or a fill.
    Copy,
    /// Only the claims of a generated kernel are known to be complete.
    Launch {
        is_generated: bool,
        threads: u64,
    },
    Loan,
}

/// A node of the graph that is being captured.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Node(pub(crate) CUgraphNode);

// SAFETY: it is only a name, which the driver takes on any thread.
unsafe impl Send for Node {}
// SAFETY: as for `Send`.
unsafe impl Sync for Node {}

#[derive(Default)]
pub(in crate::order) struct Dataflow {
    section: Option<Section>,
    trusts_claims: bool,
    is_off: bool,
}

/// A run of operations on one stream that may all move.
struct Section {
    stream: Arc<Timeline>,
    /// What all of them come after.
    start: Nodes<Node>,
    chains: Chains<Node>,
    /// What the stream depends on between two of them.
    ends: Nodes<Node>,
    /// The one that is being queued, and what the stream depends on for that.
    moving: Option<(Step, Nodes<Node>)>,
}

/// Returns the graph that a stream is captured into, and what its next node will depend on. `None` means that the
/// capture has failed, or that another library has given those edges a meaning of its own.
///
/// # Safety
/// The stream must be alive, and no other thread may queue work on it meanwhile.
pub(crate) unsafe fn dependencies(stream: CUstream) -> Result<Option<(CUgraph, Nodes<Node>)>> {
    let (mut status, mut graph, mut nodes, mut len) = (Default::default(), null_mut(), null(), 0);
    // SAFETY: the caller vouches for the stream, and the pointers that are not null are valid for the call.
    match unsafe {
        call!(cuStreamGetCaptureInfo_v2(
            stream,
            &mut status,
            null_mut(),
            &mut graph,
            &mut nodes,
            &mut len
        ))
    } {
        Err(error) if error.is(CUresult::CUDA_ERROR_LOSSY_QUERY) => return Ok(None),
        other => other?,
    }
    let is_active = status == CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE;
    // SAFETY: the driver's list stays valid until the next call on the stream.
    let node = |index| Node(unsafe { *nodes.add(index) });
    Ok(is_active.then(|| (graph, (0..len).map(node).collect())))
}

impl Section {
    fn depend_on(&self, nodes: &[Node], how: Flags) -> Result<()> {
        let (stream, list) = (self.stream.raw(), nodes.as_ptr().cast_mut().cast());
        // SAFETY: a section ends before its stream's capture, whose nodes these are. The driver only reads the list.
        unsafe {
            call!(cuStreamUpdateCaptureDependencies(
                stream,
                list,
                nodes.len(),
                how.0
            ))
        }
    }

    /// Leaves the stream depending on all its work.
    fn end(self) -> Result<()> {
        match &self.moving {
            Some((_, given)) if *given != self.ends => {
                self.depend_on(&self.ends, Flags::CU_STREAM_ADD_CAPTURE_DEPENDENCIES)
            }
            _ => Ok(()),
        }
    }
}

impl Queue<'_> {
    /// Returns the recording, if there is one and an operation may move in it. Otherwise it ends the section. This comes
    /// before the operation's waits.
    #[inline]
    pub(in crate::order) fn moving<'a>(
        &self,
        freedom: Freedom,
        claims: impl Iterator<Item = &'a Claim<'a>>,
    ) -> Result<Option<&Arc<Recording>>> {
        match self.recording() {
            Some(recording) => Ok(recording
                .may_move(self, freedom, claims)?
                .then_some(recording)),
            None => Ok(None),
        }
    }
}

impl Recording {
    /// Lets plain launches and loans move too.
    pub(crate) fn trust_claims(&self) {
        lock(&self.dataflow).trusts_claims = true;
    }

    /// Makes every operation from now on keep its place.
    pub(crate) fn keep_all_in_place(&self) {
        // A failure has ended the capture, which its next call reports.
        let _ = self.end_section();
        lock(&self.dataflow).is_off = true;
    }

    /// Returns whether the next operation may run beside earlier ones.
    pub(super) fn is_in_section(&self) -> bool {
        lock(&self.dataflow).section.is_some()
    }

    /// Runs `change` unless the capture is over. A failure ends it, since the graph could lack edges.
    fn change_edges(&self, change: impl FnOnce(&mut Option<Section>) -> Result<()>) -> Result<()> {
        let section = &mut lock(&self.dataflow).section;
        (self.check_open().and_then(|()| change(section))).inspect_err(|_| self.end())
    }

    /// Makes what comes next keep its place against all that has come so far.
    pub(crate) fn end_section(&self) -> Result<()> {
        self.change_edges(|section| section.take().map_or(Ok(()), Section::end))
    }

    fn may_move<'a>(
        &self,
        queue: &Queue<'_>,
        freedom: Freedom,
        mut claims: impl Iterator<Item = &'a Claim<'a>>,
    ) -> Result<bool> {
        let dataflow = lock(&self.dataflow);
        let is_complete = match freedom {
            _ if dataflow.is_off => false,
            Freedom::None => false,
            Freedom::Copy => true,
            Freedom::Launch { is_generated, .. } => is_generated || dataflow.trusts_claims,
            Freedom::Loan => dataflow.trusts_claims,
        };
        let (is_in_section, is_loan_moving) = (dataflow.section.as_ref())
            .map_or((false, false), |section| (true, section.moving.is_some()));
        drop(dataflow);
        let is_known = |claim: &Claim<'_>| {
            !claim.resource.kind.is_foreign()
                && (claim.resource.tracker.lock()).orders(claim.resource, &claim.footprint)
        };
        let may_move = is_complete && !queue.timeline().has_loans() && claims.all(is_known);
        if is_in_section && (is_loan_moving || !may_move) {
            self.end_section()?;
        }
        Ok(may_move)
    }

    /// Makes the stream depend on just what an operation needs, once its waits for other streams are in place.
    /// `end_move` follows its work.
    pub(in crate::order) fn begin_move<'a>(
        &self,
        queue: &Queue<'_>,
        freedom: Freedom,
        claims: impl Iterator<Item = &'a Claim<'a>> + Clone,
    ) -> Result<()> {
        let turn = turn(queue, freedom, claims.clone());
        let keyed = |claim: &'a Claim<'a>| -> Result<(usize, Mode, &'a Footprint)> {
            let whole: &Arc<Resource> =
                (claim.resource.segment_in(self.id)?).unwrap_or(claim.resource);
            Ok((Arc::as_ptr(whole).addr(), claim.mode, &claim.footprint))
        };
        let claims = claims.map(keyed).collect::<Result<SmallVec<[_; 8]>>>()?;
        self.change_edges(|section| {
            // SAFETY: the queue's stream is alive, and nothing moves in a capture that other threads may feed.
            let now = unsafe { dependencies(queue.raw()) }?.map(|(_, nodes)| nodes);
            let goes_on = |it: &Section| {
                Arc::ptr_eq(&it.stream, queue.timeline()) && Some(&it.ends) == now.as_ref()
            };
            section.take_if(|it| !goes_on(it));
            let Some(now) = now else {
                return Ok(());
            };
            let section = section.get_or_insert_with(|| Section {
                stream: queue.timeline().clone(),
                start: now.clone(),
                chains: Chains::new(),
                ends: now,
                moving: None,
            });
            let (step, mut needs) = section.chains.place(&claims, turn);
            if needs.is_empty() {
                needs.clone_from(&section.start);
            }
            if needs != section.ends {
                section.depend_on(&needs, Flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES)?;
            }
            section.moving = Some((step, needs));
            Ok(())
        })
    }

    /// Makes the stream depend on the ends of all chains again, if an operation on it has been moved.
    pub(in crate::order) fn end_move(&self, stream: &Timeline) -> Result<()> {
        self.change_edges(|open| {
            let Some(section) = open.as_mut().filter(|it| it.stream.id() == stream.id()) else {
                return Ok(());
            };
            let Some((step, given)) = &section.moving else {
                return Ok(());
            };
            // SAFETY: as in `begin_move`.
            let now = unsafe { dependencies(stream.raw()) }?;
            match now.as_ref().map(|(_, nodes)| &nodes[..]) {
                Some(&[node]) if !given.contains(&node) => section.chains.add(*step, node),
                // It has queued nothing, or ends in several nodes.
                _ => return open.take().map_or(Ok(()), Section::end),
            }
            (section.moving, section.ends) = (None, section.chains.ends());
            match section.ends.len() {
                1 => Ok(()),
                _ => section.depend_on(&section.ends, Flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES),
            }
        })
    }
}

fn turn<'a>(
    queue: &Queue<'_>,
    freedom: Freedom,
    mut claims: impl Iterator<Item = &'a Claim<'a>> + Clone,
) -> Option<Turn> {
    let writes = (claims.clone()).filter(|it| it.mode == Mode::Write && !it.is_growth());
    let writes_much =
        || writes.fold(0, |sum, it| it.footprint.bytes().saturating_add(sum)) >= LARGE_WRITE;
    let is_large = match freedom {
        Freedom::Loan => return Some(Turn::Loan),
        Freedom::Launch { threads, .. } => {
            let limits = queue.context().limits();
            let multiprocessors = queue.timeline().partition.unwrap_or(limits.multiprocessors);
            let room = u64::from(multiprocessors) * u64::from(limits.threads_per_multiprocessor);
            // A smaller grid may loop over much memory.
            threads >= room || (threads >= room / 8 && writes_much())
        }
        // A copy over the bus leaves the GPU free.
        _ => {
            writes_much() && !claims.any(|it| matches!(it.resource.storage, Storage::Pinned { .. }))
        }
    };
    is_large.then_some(Turn::Large)
}
