//! The driver's copies between contexts.
//!
//! Its blocking ones are never used: they run on the legacy stream, which ends another library's
//! capture of any stream that the legacy one waits for.

use super::driver::{Corner, describe, is_linear, pieces};
use crate::Result;
use crate::copy::transfer::Transfer;
use crate::driver::call;
use crate::order::Queue;
use cuda_sys::{CUDA_MEMCPY3D_PEER, CUcontext};

pub(super) fn copy(queue: &Queue<'_>, transfer: &Transfer<'_>) -> Result<()> {
    let (context, stream) = (queue.context(), queue.raw());
    let (pieces, max_pitch) = (pieces(context, transfer), context.limits().max_pitch);
    let (dst, src) = (transfer.dst.gpu_context(), transfer.src.gpu_context());
    let flat = pieces.is_one_row() && is_linear(transfer);
    let [to, from]: [CUcontext; 2] = [dst, src].map(|owner| owner.unwrap_or(context).as_raw());
    let bytes = transfer.geometry.width;
    for start in transfer.geometry.starts(&pieces.outer) {
        if flat && dst.is_some() && src.is_some() {
            // SAFETY: the row is part of the transfer, whose claims have checked both contexts.
            unsafe { call!(cuMemcpyPeerAsync(start.0, to, start.1, from, bytes, stream)) }?;
            continue;
        }
        // Only the 3D call takes a host side, and for it a long row would be too long a pitch.
        let step = if flat { max_pitch } else { bytes };
        for offset in (0..bytes).step_by(step) {
            let start = (start.0 + offset as u64, start.1 + offset as u64);
            let mut piece = describe!(CUDA_MEMCPY3D_PEER, transfer, pieces, start);
            (piece.dstContext, piece.srcContext) = (to, from);
            if flat {
                piece.WidthInBytes = step.min(bytes - offset);
                (piece.dstPitch, piece.srcPitch) = (piece.WidthInBytes, piece.WidthInBytes);
            }
            // SAFETY: the piece is part of the transfer, whose claims have checked both contexts.
            unsafe { call!(cuMemcpy3DPeerAsync(&piece, stream)) }?;
        }
    }
    Ok(())
}
