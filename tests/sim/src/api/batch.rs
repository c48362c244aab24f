//! Copies with attributes, single and in batches.

use std::slice;

use super::device::MAX_PITCH;
use super::operand::{Operand, Residence};
use super::prelude::*;
use crate::model::capture::UNSUPPORTED;
use crate::model::queue::Action;
use crate::model::stream::{Role, Target};
use crate::model::transfer::{Extent, Layout, Source, Transfer};

/// From this width on, the real driver reads a pageable source late on a busy stream, whatever it promised.
const LATE_ROW: u64 = 1 << 20;

struct Member {
    to: Operand,
    from: Operand,
    extent: Extent,
    order: CUmemcpySrcAccessOrder,
    flags: u32,
}

/// Checks `count` members, then queues them as one operation. The index of a bad one goes to `failed`.
fn run(
    call: &mut Call,
    stream: Handle,
    count: usize,
    failed: Option<Out<usize>>,
    member: &dyn Fn(&Call, Target, usize) -> Outcome<Member>,
) -> Outcome {
    use CUmemcpySrcAccessOrder as Order;
    let blame = |index| failed.as_ref().map_or(Ok(()), |failed| failed.set(index));
    blame(usize::MAX)?;
    let stream = call.work_target(stream)?;
    valid(count > 0 && stream.role != Role::Legacy)?;
    ensure(stream.capture.is_none(), UNSUPPORTED)?;

    let mut members = Vec::new();
    for index in 0..count {
        blame(index)?;
        let member = member(call, stream, index)?;
        valid((1..=3).contains(&member.order.0) && member.flags <= 1)?;
        member.to.check_pool_access(call, stream.site, true)?;
        member.from.check_pool_access(call, stream.site, false)?;
        for Operand { side, .. } in [member.to, member.from] {
            let block = call.memory.find(side.layout.address);
            if block.is_some_and(|block| call.alias_bit(block) != 0) {
                let line = "the batch calls cannot take registered memory on this machine".into();
                return Err(misuse(INVALID_VALUE, line));
            }
        }
        members.push(member);
    }
    blame(usize::MAX)?;

    let end = call.end_of(stream)?;
    let (name, is_busy) = (call.name, !call.queue.finished.covers(&end.clock));
    let (mut transfers, mut blocks) = (Vec::new(), false);
    for Member {
        to,
        from,
        extent,
        order,
        ..
    } in members
    {
        let is_pageable = from.residence == Residence::Pageable;
        let from = match order {
            Order::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM => Source::Memory(from.side),
            Order::CU_MEMCPY_SRC_ACCESS_ORDER_ANY => {
                Source::Ahead(from.side, call.queue.host().clock.clone())
            }
            _ if is_pageable && is_busy && extent[0] >= LATE_ROW => Source::Memory(from.side),
            _ => {
                blocks |= !is_pageable;
                call.read_now(name, from.side, extent)?
            }
        };
        transfers.push(Transfer {
            to: to.side,
            from,
            extent,
        });
    }
    call.submit(stream, Action::Transfer(transfers))?;
    if blocks {
        call.synchronize_stream(stream)
    } else {
        Ok(())
    }
}

fn flat(
    call: &Call,
    stream: Target,
    [to, from, size]: [u64; 3],
    attributes: &CUmemcpyAttributes,
) -> Outcome<Member> {
    valid(size > 0)?;
    let extent = [size, 1, 1];
    let operand =
        |address| Operand::unified(call, stream.site, Layout::dense(address, extent), extent);
    Ok(Member {
        to: operand(to)?,
        from: operand(from)?,
        extent,
        order: attributes.srcAccessOrder,
        flags: attributes.flags,
    })
}

/// The array that an operand names, with the origin in it.
fn array_of(operand: &CUmemcpy3DOperand) -> Option<(Handle, Extent)> {
    (operand.type_ == CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_ARRAY).then(|| {
        // SAFETY: the type says that this is the member in use.
        let (array, CUoffset3D { x, y, z }) =
            unsafe { (operand.op.array.array, operand.op.array.offset) };
        (array as Handle, [x, y, z].map(|each| each as u64))
    })
}

/// `extent` is in bytes, and the operand's own numbers are in elements of `element` bytes.
fn boxed_operand(
    call: &Call,
    stream: Target,
    operand: &CUmemcpy3DOperand,
    element: u64,
    extent: Extent,
) -> Outcome<Operand> {
    if let Some((array, [x, y, z])) = array_of(operand) {
        valid(call.arrays.get(array)?.texel.bytes() == element)?;
        return Operand::array(call, array, [x.saturating_mul(element), y, z], extent);
    }
    valid(operand.type_ == CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_POINTER)?;
    // SAFETY: the type says that this is the member in use.
    let pointer = unsafe { operand.op.ptr };
    let or_dense = |given: u64, dense| if given == 0 { dense } else { given };
    let pitch = or_dense(
        (pointer.rowLength as u64).saturating_mul(element),
        extent[0],
    );
    let height = or_dense(pointer.layerHeight as u64, extent[1]);
    valid(pitch >= extent[0] && height >= extent[1])?;
    valid(pitch <= MAX_PITCH || extent[1..] == [1, 1])?;
    let layout = Layout {
        address: pointer.ptr,
        pitch,
        slice: pitch.saturating_mul(height),
    };
    Operand::unified(call, stream.site, layout, extent)
}

fn run_boxes(
    call: &mut Call,
    copies: &[CUDA_MEMCPY3D_BATCH_OP],
    failed: Option<Out<usize>>,
    flags: u64,
    stream: Handle,
) -> Outcome {
    valid(flags == 0)?;
    run(
        call,
        stream,
        copies.len(),
        failed,
        &|call, stream, index| {
            let copy = &copies[index];
            let element = match array_of(&copy.src).or(array_of(&copy.dst)) {
                Some((array, _)) => call.arrays.get(array)?.texel.bytes(),
                None => 1,
            };
            let CUextent3D {
                width,
                height,
                depth,
            } = copy.extent;
            let extent = [
                (width as u64).saturating_mul(element),
                height as u64,
                depth as u64,
            ];
            valid(!extent.contains(&0))?;
            Ok(Member {
                to: boxed_operand(call, stream, &copy.dst, element, extent)?,
                from: boxed_operand(call, stream, &copy.src, element, extent)?,
                extent,
                order: copy.srcAccessOrder,
                flags: copy.flags,
            })
        },
    )
}

/// Since 12.8.
pub(super) fn cuMemcpyBatchAsync(
    call: &mut Call,
    to: List<u64>,
    from: List<u64>,
    sizes: List<u64>,
    count: usize,
    attributes: List<CUmemcpyAttributes>,
    firsts: List<usize>,
    groups: usize,
    failed: Option<Out<usize>>,
    stream: Handle,
) -> Outcome {
    let lists = [to.take(count)?, from.take(count)?, sizes.take(count)?];
    let (attributes, firsts) = (attributes.take(groups)?, firsts.take(groups)?);
    valid(
        firsts.first() == Some(&0)
            && firsts.is_sorted_by(|a, b| a < b)
            && firsts[groups - 1] < count,
    )?;
    run(call, stream, count, failed, &|call, stream, index| {
        let group = firsts.partition_point(|&first| first <= index) - 1;
        flat(
            call,
            stream,
            lists.map(|list| list[index]),
            &attributes[group],
        )
    })
}

/// Since 13.0.
pub(super) fn cuMemcpyBatchAsync_v2(
    call: &mut Call,
    to: List<u64>,
    from: List<u64>,
    sizes: List<u64>,
    count: usize,
    attributes: List<CUmemcpyAttributes>,
    firsts: List<usize>,
    groups: usize,
    stream: Handle,
) -> Outcome {
    cuMemcpyBatchAsync(
        call, to, from, sizes, count, attributes, firsts, groups, None, stream,
    )
}

/// Since 12.8.
pub(super) fn cuMemcpy3DBatchAsync(
    call: &mut Call,
    count: usize,
    copies: List<CUDA_MEMCPY3D_BATCH_OP>,
    failed: Option<Out<usize>>,
    flags: u64,
    stream: Handle,
) -> Outcome {
    run_boxes(call, copies.take(count)?, failed, flags, stream)
}

/// Since 13.0.
pub(super) fn cuMemcpy3DBatchAsync_v2(
    call: &mut Call,
    count: usize,
    copies: List<CUDA_MEMCPY3D_BATCH_OP>,
    flags: u64,
    stream: Handle,
) -> Outcome {
    run_boxes(call, copies.take(count)?, None, flags, stream)
}

/// Since 13.2.
pub(super) fn cuMemcpyWithAttributesAsync(
    call: &mut Call,
    to: u64,
    from: u64,
    size: u64,
    attributes: &CUmemcpyAttributes,
    stream: Handle,
) -> Outcome {
    run(call, stream, 1, None, &|call, stream, _| {
        flat(call, stream, [to, from, size], attributes)
    })
}

/// Since 13.2.
pub(super) fn cuMemcpy3DWithAttributesAsync(
    call: &mut Call,
    copy: &CUDA_MEMCPY3D_BATCH_OP,
    flags: u64,
    stream: Handle,
) -> Outcome {
    run_boxes(call, slice::from_ref(copy), None, flags, stream)
}
