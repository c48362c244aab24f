//! Plain device memory, fills, and what is known about a pointer.

use super::operand::Operand;
use super::prelude::*;
use crate::model::memory::{Block, Kind, OUT_OF_MEMORY};
use crate::model::queue::Action;
use crate::model::transfer::{Layout, Source, Transfer};

pub(super) fn cuMemGetInfo_v2(call: &mut Call, free: Out<u64>, total: Out<u64>) -> Outcome {
    free.set(call.settings.memory - call.devices[call.current()?.device].used)?;
    total.set(call.settings.memory)
}

pub(super) fn cuMemAlloc_v2(call: &mut Call, address: Out<u64>, size: u64) -> Outcome {
    let site = call.current()?;
    valid(size > 0)?;
    call.forbid_unseen_call()?;
    address.set(call.allocate(site, size, Kind::Plain)?)
}

pub(super) fn cuMemAllocPitch_v2(
    call: &mut Call,
    address: Out<u64>,
    pitch: Out<u64>,
    width: u64,
    height: u64,
    element: u32,
) -> Outcome {
    valid(matches!(element, 4 | 8 | 16))?;
    let padded = width.checked_next_multiple_of(512).ok_or(OUT_OF_MEMORY)?;
    cuMemAlloc_v2(
        call,
        address,
        padded.checked_mul(height).ok_or(OUT_OF_MEMORY)?,
    )?;
    pitch.set(padded)
}

pub(super) fn is_freeable(kind: &Kind) -> bool {
    matches!(kind, Kind::Plain | Kind::Pool(_))
}

pub(super) fn cuMemFree_v2(call: &mut Call, base: u64) -> Outcome {
    let site = call.current()?;
    if base == 0 {
        return Ok(());
    }
    call.forbid_unseen_call()?;
    let block = call.memory.to_free(base, is_freeable)?;
    if let Kind::Pool(pool) = block.kind {
        return call.free_at_once(site, pool, base);
    }
    // The header says only that this may wait, so the host learns nothing from it.
    let owner = block.site;
    let all_work = call.context(owner.context)?.all_work.clone();
    call.calls.blocking += 1;
    call.run_until(&all_work.clock);
    call.healthy(owner.device)?;
    call.memory.to_free(base, is_freeable)?;
    call.release(base, &all_work.clock)
}

pub(super) fn cuMemGetAddressRange_v2(
    call: &mut Call,
    base: Option<Out<u64>>,
    size: Option<Out<u64>>,
    address: u64,
) -> Outcome {
    call.current()?;
    let block = call
        .memory
        .allocation(address)
        .ok_or(CUresult::CUDA_ERROR_NOT_FOUND)?;
    base.map_or(Ok(()), |base| base.set(block.base))?;
    size.map_or(Ok(()), |size| size.set(block.called.size))
}

/// Writes one attribute. An unknown pointer, with no block, has zero for each.
fn describe(
    out: &Out<u8>,
    attribute: CUpointer_attribute,
    address: u64,
    block: Option<&Block>,
) -> Outcome {
    use CUpointer_attribute as A;
    let of = |value: &dyn Fn(&Block) -> u64| block.map_or(0, value);
    let (value, size) = match attribute {
        A::CU_POINTER_ATTRIBUTE_CONTEXT => (of(&|block| block.site.context), 8),
        A::CU_POINTER_ATTRIBUTE_MEMORY_TYPE => {
            (of(&|block| if block.is_host() { 1 } else { 2 }), 4)
        }
        A::CU_POINTER_ATTRIBUTE_DEVICE_POINTER => (of(&|_| address), 8),
        A::CU_POINTER_ATTRIBUTE_HOST_POINTER => {
            (of(&|block| address * u64::from(block.is_host())), 8)
        }
        A::CU_POINTER_ATTRIBUTE_SYNC_MEMOPS | A::CU_POINTER_ATTRIBUTE_IS_MANAGED => (0, 4),
        A::CU_POINTER_ATTRIBUTE_BUFFER_ID => (of(&|block| block.called.born), 8),
        A::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => (of(&|block| block.site.device as u64), 4),
        A::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR => (of(&|block| block.base), 8),
        A::CU_POINTER_ATTRIBUTE_RANGE_SIZE => (of(&|block| block.called.size), 8),
        A::CU_POINTER_ATTRIBUTE_MAPPED => (of(&|_| 1), 4),
        A::CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE => {
            match block.map(|block| &block.kind) {
                Some(Kind::Reserved(all)) => {
                    (all.memory_at(address).map_or(0, |it| it.has_rdma.into()), 4)
                }
                kind => (matches!(kind, Some(Kind::Plain)).into(), 4),
            }
        }
        A::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE => match block.map(|block| &block.kind) {
            Some(&Kind::Pool(pool)) => (pool, 8),
            _ => (0, 8),
        },
        _ => return Err(INVALID_VALUE.into()),
    };
    // SAFETY: `size` is that of the attribute's documented type.
    unsafe { out.set_sized(value, size) };
    Ok(())
}

pub(super) fn cuPointerGetAttribute(
    call: &mut Call,
    out: Out<u8>,
    attribute: CUpointer_attribute,
    address: u64,
) -> Outcome {
    let block = call.memory.allocation(address).ok_or(INVALID_VALUE)?;
    valid(block.is_host() || attribute != CUpointer_attribute::CU_POINTER_ATTRIBUTE_HOST_POINTER)?;
    describe(&out, attribute, address, Some(block))
}

pub(super) fn cuPointerGetAttributes(
    call: &mut Call,
    count: u32,
    attributes: List<CUpointer_attribute>,
    outs: List<Option<Out<u8>>>,
    address: u64,
) -> Outcome {
    let block = call.memory.allocation(address);
    let (attributes, outs) = (attributes.take(count as usize)?, outs.take(count as usize)?);
    for (&attribute, out) in attributes.iter().zip(outs) {
        describe(
            out.as_ref().ok_or(INVALID_VALUE)?,
            attribute,
            address,
            block,
        )?;
    }
    Ok(())
}

/// Fills rows of `width` elements of `size` bytes each.
fn fill(
    call: &mut Call,
    address: u64,
    pitch: u64,
    value: u32,
    size: u64,
    [width, height]: [u64; 2],
    stream: Handle,
) -> Outcome {
    let stream = call.work_target(stream)?;
    let extent = [width.checked_mul(size).ok_or(INVALID_VALUE)?, height, 1];
    if extent.contains(&0) {
        return Ok(());
    }
    valid(address.is_multiple_of(size))?;
    valid(height == 1 || (pitch >= extent[0] && pitch.is_multiple_of(size)))?;
    let layout = Layout {
        address,
        pitch,
        slice: 0,
    };
    let to = Operand::device(call, stream.site, layout, extent)?.side;
    valid(call.reaches(stream.site, call.memory.get(address)?, true))?;
    let from = Source::Pattern(match size {
        1 => value * 0x0101_0101,
        2 => value * 0x0001_0001,
        _ => value,
    });
    call.submit(
        stream,
        Action::Transfer(vec![Transfer { to, from, extent }]),
    )
}

pub(super) fn cuMemsetD8_v2(call: &mut Call, address: u64, value: u8, count: u64) -> Outcome {
    call.forbid_unseen_call()?;
    cuMemsetD8Async(call, address, value, count, 0)?;
    if call.memory.find(address).is_some_and(Block::is_host) {
        let legacy = call.target(0)?;
        call.synchronize_stream(legacy)?;
    }
    Ok(())
}

pub(super) fn cuMemsetD8Async(
    call: &mut Call,
    address: u64,
    value: u8,
    count: u64,
    stream: Handle,
) -> Outcome {
    fill(call, address, 0, value.into(), 1, [count, 1], stream)
}

pub(super) fn cuMemsetD16Async(
    call: &mut Call,
    address: u64,
    value: u16,
    count: u64,
    stream: Handle,
) -> Outcome {
    fill(call, address, 0, value.into(), 2, [count, 1], stream)
}

pub(super) fn cuMemsetD32Async(
    call: &mut Call,
    address: u64,
    value: u32,
    count: u64,
    stream: Handle,
) -> Outcome {
    fill(call, address, 0, value, 4, [count, 1], stream)
}

pub(super) fn cuMemsetD2D8Async(
    call: &mut Call,
    address: u64,
    pitch: u64,
    value: u8,
    width: u64,
    height: u64,
    stream: Handle,
) -> Outcome {
    fill(
        call,
        address,
        pitch,
        value.into(),
        1,
        [width, height],
        stream,
    )
}

pub(super) fn cuMemsetD2D16Async(
    call: &mut Call,
    address: u64,
    pitch: u64,
    value: u16,
    width: u64,
    height: u64,
    stream: Handle,
) -> Outcome {
    fill(
        call,
        address,
        pitch,
        value.into(),
        2,
        [width, height],
        stream,
    )
}

pub(super) fn cuMemsetD2D32Async(
    call: &mut Call,
    address: u64,
    pitch: u64,
    value: u32,
    width: u64,
    height: u64,
    stream: Handle,
) -> Outcome {
    fill(call, address, pitch, value, 4, [width, height], stream)
}
