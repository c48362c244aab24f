//! The driver's copies with attributes: single ones from 13.2, and batches from 12.8.

use super::driver;
use crate::Result;
use crate::copy::options::Attributes;
use crate::copy::plan::{Pieces, Pitches};
use crate::copy::transfer::Transfer;
use crate::copy::{Location, SourceOrder};
use crate::driver::call;
use crate::driver::scope::report;
use crate::order::Queue;
use crate::view::Memory;
use cuda_sys::{
    CUDA_MEMCPY3D_BATCH_OP, CUextent3D, CUmemLocation, CUmemLocationType, CUmemcpy3DOperand,
    CUmemcpy3DOperandType, CUmemcpyAttributes, CUmemcpyFlags, CUmemcpySrcAccessOrder, CUoffset3D,
    symbol,
};

/// Returns whether the driver takes attributes: it has both batch calls, in either signature.
pub(in crate::copy) fn available() -> bool {
    (symbol::cuMemcpyBatchAsync_v2.is_available() || symbol::cuMemcpyBatchAsync.is_available())
        && (symbol::cuMemcpy3DBatchAsync_v2.is_available()
            || symbol::cuMemcpy3DBatchAsync.is_available())
}

fn location(hint: Option<Location>) -> CUmemLocation {
    match hint {
        None => CUmemLocation::default(),
        Some(Location::Device(device)) => CUmemLocation::new(
            CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            device.as_raw(),
        ),
        Some(Location::Host) => CUmemLocation::new(CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST, 0),
        Some(Location::HostNuma(node)) => CUmemLocation::new(
            CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA,
            node.into(),
        ),
    }
}

fn raw(attributes: Attributes) -> CUmemcpyAttributes {
    CUmemcpyAttributes {
        srcAccessOrder: match attributes.order {
            SourceOrder::Stream => CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
            SourceOrder::DuringCall => {
                CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL
            }
            SourceOrder::Any => CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_ANY,
        },
        srcLocHint: location(attributes.src_hint),
        dstLocHint: location(attributes.dst_hint),
        flags: if attributes.overlap {
            CUmemcpyFlags::CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE.0
        } else {
            0
        },
    }
}

/// Describes one piece. It counts bytes between pointers, and elements if a side is an array.
fn describe(
    transfer: &Transfer<'_>,
    pieces: &Pieces,
    start: (u64, u64),
    attributes: &CUmemcpyAttributes,
) -> CUDA_MEMCPY3D_BATCH_OP {
    let unit = if driver::is_linear(transfer) {
        1
    } else {
        transfer.element
    };
    let side = |memory: Memory<'_>, address: u64, pitches: Pitches, hint: CUmemLocation| {
        let mut side = CUmemcpy3DOperand::default();
        if let Memory::Array(level) = memory {
            let [x, y, z] = level.origin(address);
            side.type_ = CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_ARRAY;
            side.op.array.array = level.raw.0;
            side.op.array.offset = CUoffset3D { x: x / unit, y, z };
        } else {
            side.type_ = CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_POINTER;
            side.op.ptr.ptr = address;
            side.op.ptr.rowLength = pitches.pitch / unit;
            side.op.ptr.layerHeight = pitches.rows;
            side.op.ptr.locHint = hint;
        }
        side
    };
    CUDA_MEMCPY3D_BATCH_OP {
        dst: side(transfer.dst, start.0, pieces.dst, attributes.dstLocHint),
        src: side(transfer.src, start.1, pieces.src, attributes.srcLocHint),
        extent: CUextent3D {
            width: transfer.geometry.width / unit,
            height: pieces.height,
            depth: pieces.depth,
        },
        srcAccessOrder: attributes.srcAccessOrder,
        flags: attributes.flags,
    }
}

/// Copies for the driver's batch calls, which do not order them among themselves.
#[derive(Default)]
pub(in crate::copy) struct List {
    dsts: Vec<u64>,
    srcs: Vec<u64>,
    sizes: Vec<usize>,
    /// The attributes of the flat copies, and the first copy that each holds for.
    attributes: Vec<CUmemcpyAttributes>,
    firsts: Vec<usize>,
    last: Option<Attributes>,
    boxes: Vec<CUDA_MEMCPY3D_BATCH_OP>,
}

/// A list is sent at this length, so that a layout of millions of pieces takes bounded memory.
const LONGEST: usize = 1 << 16;

impl List {
    /// Adds the pieces of a transfer. With `as_boxes`, rows join the 3D list, which saves a call.
    pub(in crate::copy) fn push(
        &mut self,
        queue: &Queue<'_>,
        transfer: &Transfer<'_>,
        attributes: Attributes,
        as_boxes: bool,
    ) -> Result<()> {
        let context = queue.context();
        let (pieces, width) = (driver::pieces(context, transfer), transfer.geometry.width);
        let flat = pieces.is_one_row()
            && driver::is_linear(transfer)
            && (!as_boxes || width > context.limits().max_pitch);
        for start in transfer.geometry.starts(&pieces.outer) {
            if self.sizes.len() + self.boxes.len() == LONGEST {
                std::mem::take(self).send(queue, false)?;
            }
            if !flat {
                self.boxes
                    .push(describe(transfer, &pieces, start, &raw(attributes)));
                continue;
            }
            if self.last.replace(attributes) != Some(attributes) {
                self.attributes.push(raw(attributes));
                self.firsts.push(self.sizes.len());
            }
            self.dsts.push(start.0);
            self.srcs.push(start.1);
            self.sizes.push(width);
        }
        Ok(())
    }

    /// Queues the copies. With `singly`, the calls for one copy are used where the driver has them.
    pub(in crate::copy) fn send(mut self, queue: &Queue<'_>, singly: bool) -> Result<()> {
        let (stream, rows, kinds, boxes) = (
            queue.raw(),
            self.sizes.len(),
            self.attributes.len(),
            self.boxes.len(),
        );
        let (dsts, srcs, sizes) = (
            self.dsts.as_mut_ptr(),
            self.srcs.as_mut_ptr(),
            self.sizes.as_mut_ptr(),
        );
        let (attributes, firsts, ops) = (
            self.attributes.as_mut_ptr(),
            self.firsts.as_mut_ptr(),
            self.boxes.as_mut_ptr(),
        );
        macro_rules! send {
            ($count:expr, $function:ident $arguments:tt) => {{
                report!(Trace, "queueing {} copies with {}", $count, stringify!($function));
                call!($function $arguments)
            }};
        }
        // SAFETY: each list has the length that is passed with it, and its copies are pieces of
        // claimed and borrowed transfers that do not depend on each other.
        unsafe {
            match rows {
                0 => Ok(()),
                1 if singly && symbol::cuMemcpyWithAttributesAsync.is_available() => {
                    send!(
                        rows,
                        cuMemcpyWithAttributesAsync(*dsts, *srcs, *sizes, attributes, stream)
                    )
                }
                _ if symbol::cuMemcpyBatchAsync_v2.is_available() => {
                    send!(
                        rows,
                        cuMemcpyBatchAsync_v2(
                            dsts, srcs, sizes, rows, attributes, firsts, kinds, stream
                        )
                    )
                }
                _ => send!(
                    rows,
                    cuMemcpyBatchAsync(
                        dsts, srcs, sizes, rows, attributes, firsts, kinds, &mut 0, stream
                    )
                ),
            }?;
            match boxes {
                0 => Ok(()),
                1 if singly && symbol::cuMemcpy3DWithAttributesAsync.is_available() => {
                    send!(boxes, cuMemcpy3DWithAttributesAsync(ops, 0, stream))
                }
                _ if symbol::cuMemcpy3DBatchAsync_v2.is_available() => {
                    send!(boxes, cuMemcpy3DBatchAsync_v2(boxes, ops, 0, stream))
                }
                _ => send!(boxes, cuMemcpy3DBatchAsync(boxes, ops, &mut 0, 0, stream)),
            }
        }
    }
}

pub(in crate::copy) fn copy(
    queue: &Queue<'_>,
    transfer: &Transfer<'_>,
    attributes: Attributes,
) -> Result<()> {
    let mut list = List::default();
    list.push(queue, transfer, attributes, false)?;
    list.send(queue, true)
}
