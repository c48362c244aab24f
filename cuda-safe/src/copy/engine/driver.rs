//! The driver's flat and 3D copies.

use crate::copy::plan::{Grid, Pieces, Pitches};
use crate::copy::transfer::Transfer;
use crate::driver::call;
use crate::view::Memory;
use crate::{Context, Result};
use cuda_sys::{CUDA_MEMCPY3D, CUarray, CUmemorytype, CUpointer_attribute, CUstream};
use std::ffi::c_void;
use std::ptr;

#[inline(always)]
pub(in crate::copy) fn grids(context: &Context, transfer: &Transfer<'_>) -> [Grid; 2] {
    let grid = |memory: Memory<'_>| match memory {
        Memory::Array(level) => Grid::Array {
            pitch: level.pitch,
            plane: level.plane,
        },
        Memory::Host | Memory::Linear(_) => Grid::Linear {
            max_pitch: context.limits().max_pitch,
        },
    };
    [grid(transfer.dst), grid(transfer.src)]
}

#[inline(always)]
pub(super) fn pieces(context: &Context, transfer: &Transfer<'_>) -> Pieces {
    let [dst, src] = grids(context, transfer);
    Pieces::new(&transfer.geometry, dst, src)
}

#[inline]
pub(in crate::copy) fn is_linear(transfer: &Transfer<'_>) -> bool {
    !matches!(transfer.dst, Memory::Array(_)) && !matches!(transfer.src, Memory::Array(_))
}

#[inline]
fn host_pointer(address: u64) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address as usize)
}

/// One side of a 3D copy. The origin of linear memory is folded into its address, since an old
/// driver got origins in pool memory wrong.
pub(super) struct Corner {
    pub(super) kind: CUmemorytype,
    pub(super) host: *mut c_void,
    pub(super) device: u64,
    pub(super) array: CUarray,
    pub(super) origin: [usize; 3],
    pub(super) pitches: Pitches,
}

impl Corner {
    pub(super) fn new(memory: Memory<'_>, address: u64, pitches: Pitches) -> Self {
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
pub(super) use describe;

#[inline]
fn copy_row(stream: CUstream, transfer: &Transfer<'_>, (dst, src): (u64, u64)) -> Result<()> {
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

/// Queues a flat copy within the memory of the stream's own context.
#[inline(always)]
pub(in crate::copy) fn copy_device_row(
    stream: CUstream,
    dst: u64,
    src: u64,
    bytes: usize,
) -> Result<()> {
    // SAFETY: the row is that of a transfer, which is claimed and borrowed.
    unsafe { call!(cuMemcpyDtoDAsync_v2(dst, src, bytes, stream)) }
}

/// Queues the copy on `stream`, whose `context` is current.
#[inline]
pub(in crate::copy) fn copy(
    context: &Context,
    stream: CUstream,
    transfer: &Transfer<'_>,
) -> Result<()> {
    let geometry = &transfer.geometry;
    if geometry.axes.is_empty() && is_linear(transfer) {
        return copy_row(stream, transfer, (geometry.dst, geometry.src));
    }
    copy_pieces(stream, transfer, &pieces(context, transfer))
}

fn copy_pieces(stream: CUstream, transfer: &Transfer<'_>, pieces: &Pieces) -> Result<()> {
    let queue_piece = |start| {
        if pieces.is_one_row() && is_linear(transfer) {
            return copy_row(stream, transfer, start);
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

/// Returns whether a flat upload from `address` went through the driver's own bounce buffer. It
/// reads the memory later instead if that is pinned, or if the GPU can reach any host memory.
pub(super) fn has_copied(context: &Context, address: u64) -> bool {
    let (mut attribute, mut kind) = (
        CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        u32::MAX,
    );
    let mut place = (&raw mut kind).cast();
    // SAFETY: there is one attribute and one place of its size. An unknown address gives 0.
    let mut ask = || unsafe {
        call!(cuPointerGetAttributes(
            1,
            &mut attribute,
            &mut place,
            address
        ))
    };
    !context.limits().reads_pageable && ask().is_ok() && kind == 0
}
