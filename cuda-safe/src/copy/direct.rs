//! The driver's flat, 3D and peer copies.
//!
//! Each function here must be called inside `Queue::ordered` with the transfer's claims, and a host
//! slice must be kept until the stream is done with it.

use super::pieces::{Grid, Pieces, Pitches};
use super::transfer::Transfer;
use crate::driver::call;
use crate::memory::Memory;
use crate::stream::{Queue, drain_stream};
use crate::{Context, Result};
use cuda_sys::{
    CU_STREAM_LEGACY, CUDA_MEMCPY3D, CUDA_MEMCPY3D_PEER, CUarray, CUcontext, CUmemorytype, CUstream,
};
use std::ffi::c_void;
use std::ptr;

#[inline(always)]
pub(super) fn pieces(context: &Context, transfer: &Transfer<'_>) -> Pieces {
    let grid = |memory: Memory<'_>| match memory {
        Memory::Array(level) => Grid::Array {
            pitch: level.pitch,
            plane: level.plane,
        },
        Memory::Host | Memory::Linear(_) => Grid::Linear {
            max_pitch: context.limits().max_pitch,
        },
    };
    Pieces::new(&transfer.geometry, grid(transfer.dst), grid(transfer.src))
}

#[inline]
pub(super) fn is_linear(transfer: &Transfer<'_>) -> bool {
    !matches!(transfer.dst, Memory::Array(_)) && !matches!(transfer.src, Memory::Array(_))
}

#[inline]
fn host_pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// One side of a 3D copy. The origin of linear memory is folded into its address, since an old
/// driver got origins in pool memory wrong.
struct Corner {
    kind: CUmemorytype,
    host: *mut c_void,
    device: u64,
    array: CUarray,
    origin: [usize; 3],
    pitches: Pitches,
}

impl Corner {
    fn new(memory: Memory<'_>, address: u64, pitches: Pitches) -> Self {
        let (host, array) = (ptr::null_mut(), ptr::null_mut());
        let blank = Self {
            kind: CUmemorytype::CU_MEMORYTYPE_HOST,
            host,
            device: 0,
            array,
            origin: [0; 3],
            pitches,
        };
        match memory {
            Memory::Array(level) => Self {
                kind: CUmemorytype::CU_MEMORYTYPE_ARRAY,
                array: level.raw.0,
                origin: level.origin(address),
                ..blank
            },
            _ if memory.gpu_context().is_some() => Self {
                kind: CUmemorytype::CU_MEMORYTYPE_DEVICE,
                device: address,
                ..blank
            },
            _ => Self {
                host: host_pointer(address),
                ..blank
            },
        }
    }
}

/// Describes one piece as either of the driver's two structs, which share these fields.
macro_rules! describe {
    ($type:ident, $transfer:expr, $pieces:expr, $start:expr) => {{
        let dst = Corner::new($transfer.dst, $start.0, $pieces.dst);
        let src = Corner::new($transfer.src, $start.1, $pieces.src);
        $type {
            srcXInBytes: src.origin[0],
            srcY: src.origin[1],
            srcZ: src.origin[2],
            srcMemoryType: src.kind,
            srcHost: src.host,
            srcDevice: src.device,
            srcArray: src.array,
            srcPitch: src.pitches.pitch,
            srcHeight: src.pitches.rows,
            dstXInBytes: dst.origin[0],
            dstY: dst.origin[1],
            dstZ: dst.origin[2],
            dstMemoryType: dst.kind,
            dstHost: dst.host,
            dstDevice: dst.device,
            dstArray: dst.array,
            dstPitch: dst.pitches.pitch,
            dstHeight: dst.pitches.rows,
            WidthInBytes: $transfer.geometry.width,
            Height: $pieces.height,
            Depth: $pieces.depth,
            ..Default::default()
        }
    }};
}

#[inline]
fn plain_row(stream: CUstream, transfer: &Transfer<'_>, (dst, src): (u64, u64)) -> Result<()> {
    let bytes = transfer.geometry.width;
    // SAFETY: the row is part of the transfer, which is claimed and borrowed.
    unsafe {
        match (transfer.dst.gpu_context(), transfer.src.gpu_context()) {
            (Some(_), Some(_)) => call!(cuMemcpyDtoDAsync_v2(dst, src, bytes, stream)),
            (Some(_), None) => call!(cuMemcpyHtoDAsync_v2(dst, host_pointer(src), bytes, stream)),
            (None, Some(_)) => call!(cuMemcpyDtoHAsync_v2(host_pointer(dst), src, bytes, stream)),
            (None, None) => call!(cuMemcpyAsync(dst, src, bytes, stream)),
        }
    }
}

/// Queues the copy on `stream`, whose `context` is current.
#[inline]
pub(super) fn plain(context: &Context, stream: CUstream, transfer: &Transfer<'_>) -> Result<()> {
    let geometry = &transfer.geometry;
    if geometry.axes.is_empty() && is_linear(transfer) {
        return plain_row(stream, transfer, (geometry.dst, geometry.src));
    }
    plain_pieces(stream, transfer, &pieces(context, transfer))
}

fn plain_pieces(stream: CUstream, transfer: &Transfer<'_>, pieces: &Pieces) -> Result<()> {
    let queue_piece = |start| {
        if pieces.is_one_row() && is_linear(transfer) {
            return plain_row(stream, transfer, start);
        }
        let piece = describe!(CUDA_MEMCPY3D, transfer, pieces, start);
        // SAFETY: the piece is part of the transfer, which is claimed and borrowed.
        unsafe { call!(cuMemcpy3DAsync_v2(&piece, stream)) }
    };
    match &pieces.outer[..] {
        [] => queue_piece((transfer.geometry.dst, transfer.geometry.src)),
        outer => transfer.geometry.starts(outer).try_for_each(queue_piece),
    }
}

/// Runs the peer calls: on `stream`, or the blocking ones.
fn peer_pieces(context: &Context, stream: Option<CUstream>, transfer: &Transfer<'_>) -> Result<()> {
    let (pieces, max_pitch) = (pieces(context, transfer), context.limits().max_pitch);
    let (dst, src) = (transfer.dst.gpu_context(), transfer.src.gpu_context());
    let flat = pieces.is_one_row() && is_linear(transfer);
    let [to, from]: [CUcontext; 2] = [dst, src].map(|owner| owner.unwrap_or(context).as_raw());
    let bytes = transfer.geometry.width;
    transfer
        .geometry
        .starts(&pieces.outer)
        .try_for_each(|start| {
            if flat && dst.is_some() && src.is_some() {
                // SAFETY: the row is part of the transfer, whose claims have checked both contexts.
                return unsafe {
                    match stream {
                        Some(stream) => {
                            call!(cuMemcpyPeerAsync(start.0, to, start.1, from, bytes, stream))
                        }
                        None => call!(cuMemcpyPeer(start.0, to, start.1, from, bytes)),
                    }
                };
            }
            // Only the 3D call takes a host side, and for it a long row would be too long a pitch.
            let step = if flat { max_pitch } else { bytes };
            (0..bytes).step_by(step).try_for_each(|offset| {
                let start = (start.0 + offset as u64, start.1 + offset as u64);
                let mut piece = describe!(CUDA_MEMCPY3D_PEER, transfer, pieces, start);
                (piece.dstContext, piece.srcContext) = (to, from);
                if flat {
                    piece.WidthInBytes = step.min(bytes - offset);
                    (piece.dstPitch, piece.srcPitch) = (piece.WidthInBytes, piece.WidthInBytes);
                }
                // SAFETY: the piece is part of the transfer, whose claims have checked both contexts.
                unsafe {
                    match stream {
                        Some(stream) => call!(cuMemcpy3DPeerAsync(&piece, stream)),
                        None => call!(cuMemcpy3DPeer(&piece)),
                    }
                }
            })
        })
}

pub(super) fn peer(queue: &Queue<'_>, transfer: &Transfer<'_>) -> Result<()> {
    peer_pieces(queue.stream().context(), Some(queue.raw()), transfer)
}

/// The blocking calls know nothing of the stream's waits, and may return before the copy is done.
pub(super) fn peer_blocking(queue: &Queue<'_>, transfer: &Transfer<'_>) -> Result<()> {
    queue.drain()?;
    let queued = peer_pieces(queue.stream().context(), None, transfer);
    // SAFETY: every context has a legacy stream, and the calls ran on it.
    queued.and(unsafe { drain_stream(CU_STREAM_LEGACY, queue.current()) })
}
