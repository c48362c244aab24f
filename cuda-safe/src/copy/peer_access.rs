//! Turning peer access on, and checking that it works.

use super::engine::{driver, kernel};
use super::submit::{Blocks, Stage, submit};
use super::transfer::Transfer;
use crate::driver::{call, retry_once, scope};
use crate::error::invalid;
use crate::order::OrderFlags;
use crate::{Context, Error, Result};
use cuda_sys::CUresult;

const LOSES_WRITES: &str = "this driver loses writes to another GPU's pool once that has been opened to a peer, so peer \
    access stays off; copies work without it, or update the driver";

/// The ways in which one GPU writes to another's memory.
#[derive(Clone, Copy)]
enum WriteMethod {
    PeerCall,
    PlainCall,
    Kernel,
}

/// Writes a few bytes from `context` into the pool of `peer`, and returns whether `peer` sees them.
fn write_arrives(context: &Context, peer: &Context, way: WriteMethod) -> Result<bool> {
    const SAMPLE: [u64; 2] = [0x0123_4567_89ab_cdef, !0];
    let (here, there) = (context.spare_stream()?, peer.spare_stream()?);
    let (src, mut dst) = (here.upload(&SAMPLE)?, there.zeroed::<u64>(SAMPLE.len())?);
    if matches!(way, WriteMethod::PeerCall) {
        here.copy(&mut dst, &src)?;
    } else {
        let (queue, transfer) = (here.enter()?, Transfer::new(dst.operand(), src.operand())?);
        let by_kernel = matches!(way, WriteMethod::Kernel)
            && kernel::load(context, kernel::needed(&transfer)).is_some();
        let write = |_| match by_kernel {
            true => kernel::copy(&queue, &transfer).map(|()| Stage::Queued),
            false => driver::copy(context, queue.raw(), &transfer).map(|()| Stage::Queued),
        };
        transfer.with_claims(|claims| {
            submit(
                &queue,
                claims,
                OrderFlags::default(),
                Blocks::Never,
                &|| None,
                write,
            )
        })?;
    }
    Ok(there.download(&dst)? == SAMPLE)
}

impl Context {
    /// Lets this context's kernels use the memory of `peer`, plain and pooled, and lets copies go
    /// straight between the two GPUs. It holds in this direction only.
    ///
    /// Copies work without it, and never turn it on. Contexts on one GPU always reach each other, so
    /// for them this does nothing. Between two GPUs it blocks while it checks that a few bytes arrive.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] unless [`Device::can_access_peer`](crate::Device::can_access_peer).
    /// [`Error::DriverDefect`] if the bytes are lost. Peer access then stays off.
    #[doc(alias("cuCtxEnablePeerAccess", "cuMemPoolSetAccess"))]
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        let _current = self.enter()?;
        peer.check()?;
        if self.has_peer_access(peer) {
            return Ok(());
        }
        let (from, to) = (self.device(), peer.device());
        if !from.can_access_peer(to)? {
            let (from, to) = (from.ordinal(), to.ordinal());
            return Err(invalid!(
                "device {from} cannot have peer access to device {to}; copies work without it"
            ));
        }
        // SAFETY: both contexts have been checked, and 0 is the only flag.
        match unsafe { call!(cuCtxEnablePeerAccess(peer.as_raw(), 0)) } {
            Err(error) if error.is(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => {}
            other => other?,
        }
        if peer.pool().set_access(from, true)? {
            // The check runs on streams of its own, so a capture on this thread has no part in it.
            scope::ignoring_captures(|| self.check_peer_writes(peer))?;
        }
        self.note_peer_access(peer);
        Ok(())
    }

    /// Driver 590.48 is reported to drop such writes, with no error.
    fn check_peer_writes(&self, peer: &Self) -> Result<()> {
        let arrives = |way| retry_once(|| write_arrives(self, peer, way));
        let all_arrive = || {
            Ok(arrives(WriteMethod::PlainCall)?
                && arrives(WriteMethod::Kernel)?
                && arrives(WriteMethod::PeerCall)?)
        };
        let error = match all_arrive() {
            Ok(true) => return Ok(()),
            Ok(false) => Error::DriverDefect(LOSES_WRITES),
            Err(error) => error,
        };
        let closed = retry_once(|| peer.pool().set_access(self.device(), false));
        if !matches!(
            closed.and_then(|_| arrives(WriteMethod::PeerCall)),
            Ok(true)
        ) {
            peer.note_lost_peer_writes();
            return Err(peer.check_peer_writes_arrive().err().unwrap_or(error));
        }
        Err(error)
    }
}
