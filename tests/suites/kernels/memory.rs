//! Allocations, and regions of them.

use super::support::{FAST, foreign};
use crate::common::{Gpu, assert_refused};
use cuda_safe::{Error, Pod, Stream};
use cuda_safe_tests::{TestResult, sim, tests};
use cuda_sys::CUpointer_attribute;
use std::fmt::Debug;
use std::ops::Bound;

tests![
    an_empty_buffer_is_allocated_filled_copied_and_dropped,
    a_size_that_overflows_is_an_error,
    more_than_the_gpu_has_is_a_typed_error_and_the_context_goes_on,
    reused_memory_is_zeroed,
    plain_memory_belongs_to_no_pool,
    pinned_memory_is_ordinary_pages_and_so_not_write_combined.sim_only(),
    regions_take_every_kind_of_range,
    a_range_out_of_bounds_gives_the_numbers,
    the_parts_of_a_split_are_written_apart,
    casts_keep_the_bytes_and_check_size_and_alignment,
    fills_take_elements_of_any_size_and_stay_in_their_region,
];

fn an_empty_buffer_is_allocated_filled_copied_and_dropped() -> TestResult {
    let gpu = Gpu::primary()?;
    let (stream, mut pinned) = (&gpu.stream, gpu.context.zeroed_pinned::<u32>(0)?);
    for mut empty in [
        stream.zeroed::<u32>(0)?,
        stream.zeroed_plain(0)?,
        stream.upload(&[])?,
    ] {
        stream.fill(&mut empty, 1)?;
        empty.region_mut(..)?.fill(2)?;
        stream.copy(&mut pinned, &empty)?;
        stream.copy(&mut empty, &pinned)?;
        // SAFETY: the kernel touches no element.
        unsafe { gpu.run(stream, "fill_u32", (&mut empty, 3u32, 0u64, FAST)) }?;
        assert!(empty.is_empty() && stream.download(&empty)?.is_empty());
        empty.close()?;
    }
    assert!(pinned.read()?.is_empty());
    Ok(())
}

fn a_size_that_overflows_is_an_error() -> TestResult {
    let (gpu, len) = (Gpu::primary()?, usize::MAX / 4 + 2);
    let number = [&*len.to_string()];
    assert_refused(gpu.stream.zeroed::<f32>(len), &number);
    assert_refused(gpu.stream.zeroed_plain::<f32>(len), &number);
    assert_refused(gpu.context.zeroed_pinned::<f32>(len), &number);
    // SAFETY: nothing is read.
    assert_refused(unsafe { gpu.stream.uninit::<f32>(len) }, &number);
    Ok(())
}

fn more_than_the_gpu_has_is_a_typed_error_and_the_context_goes_on() -> TestResult {
    let gpu = Gpu::primary()?;
    let too_many = gpu.context.device().total_memory()? + 1;
    for outcome in [
        gpu.stream.zeroed::<u8>(too_many),
        gpu.stream.zeroed_plain(too_many),
    ] {
        assert!(
            matches!(outcome, Err(Error::OutOfMemory { bytes, .. }) if bytes == Some(too_many))
        );
    }
    assert_eq!(gpu.stream.download(&gpu.stream.upload(&[1, 2])?)?, [1, 2]);
    Ok(())
}

fn reused_memory_is_zeroed() -> TestResult {
    let stream = Gpu::primary()?.stream;
    for allocate in [Stream::zeroed::<u32>, Stream::zeroed_plain].repeat(2) {
        let mut buffer = allocate(&stream, 1000)?;
        assert_eq!(stream.download(&buffer)?, [0; 1000]);
        stream.fill(&mut buffer, u32::MAX)?;
    }
    Ok(())
}

fn plain_memory_belongs_to_no_pool() -> TestResult {
    let gpu = Gpu::primary()?;
    let (plain, pooled) = (
        gpu.stream.zeroed_plain::<u8>(64)?,
        gpu.stream.zeroed::<u8>(64)?,
    );
    gpu.stream.synchronize()?;
    let _current = gpu.context.make_current()?;
    let owner = |address| {
        let (mut context, attribute) = (1usize, CUpointer_attribute::CU_POINTER_ATTRIBUTE_CONTEXT);
        // SAFETY: the address is of a live buffer, and this attribute has the size of a pointer.
        unsafe {
            foreign!(cuPointerGetAttribute(
                (&raw mut context).cast(),
                attribute,
                address
            ))
        };
        context
    };
    // Pool memory has no context.
    assert_eq!(
        [plain.as_raw(), pooled.as_raw()].map(owner),
        [gpu.context.as_raw().addr(), 0]
    );
    Ok(())
}

fn pinned_memory_is_ordinary_pages_and_so_not_write_combined() -> TestResult {
    let context = Gpu::primary()?.context;
    let _pinned = context.zeroed_pinned::<u8>(64)?;
    assert_eq!(
        (
            sim().count("cuMemHostRegister_v2"),
            sim().count("cuMemHostAlloc")
        ),
        (1, 0)
    );
    Ok(())
}

fn regions_take_every_kind_of_range() -> TestResult {
    use Bound::{Excluded, Included, Unbounded};
    let (stream, host) = (Gpu::primary()?.stream, [10u16, 11, 12, 13, 14]);
    let buffer = stream.upload(&host)?;
    for start in [Unbounded, Included(1), Excluded(1), Included(3)] {
        for end in [Unbounded, Included(4), Excluded(3)] {
            let (region, expected) = (buffer.region((start, end))?, &host[(start, end)]);
            assert_eq!(
                (region.len(), region.context()),
                (expected.len(), stream.context())
            );
            assert_eq!(stream.download(region)?, expected);
        }
    }
    assert_eq!(stream.download(buffer.region(1..)?.slice(2..3)?)?, [13]);
    assert_eq!(buffer.region(2..)?.as_raw(), buffer.as_raw() + 4);
    Ok(())
}

fn a_range_out_of_bounds_gives_the_numbers() -> TestResult {
    let mut buffer = Gpu::primary()?.stream.zeroed::<u8>(5)?;
    let (three, four) = (3, 4);
    assert!(matches!(buffer.region(6..), Err(Error::OutOfBounds(_))));
    assert_refused(buffer.region(2..7), &["7", "5"]);
    assert_refused(buffer.region(four..three), &["4", "3"]);
    assert_refused(buffer.region_mut(..=usize::MAX), &["5"]);
    assert_refused(buffer.region(1..4)?.slice(..4), &["4", "3"]);
    assert_refused(buffer.region_mut(..)?.split_at(6), &["6", "5"]);
    assert!(buffer.region(5..)?.is_empty());
    Ok(())
}

fn the_parts_of_a_split_are_written_apart() -> TestResult {
    let gpu = Gpu::primary()?;
    let (other, mut buffer) = (gpu.context.new_stream()?, gpu.stream.zeroed::<u32>(6)?);
    let (mut head, rest) = buffer.region_mut(..)?.split_at(2)?;
    let (mut middle, mut tail) = rest.split_at(2)?;
    gpu.stream.fill(head.reborrow().slice(1..)?, 1)?;
    other.fill(&mut tail, 3)?;
    middle.copy_from(&head)?;
    assert_eq!(other.download(&buffer)?, [0, 1, 0, 1, 3, 3]);
    Ok(())
}

fn casts_keep_the_bytes_and_check_size_and_alignment() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let mut bytes = stream.zeroed::<u8>(12)?;
    bytes.region_mut(4..)?.cast::<f32>()?.fill(1.0)?;
    let one = 1f32.to_bits();
    assert_eq!(
        stream.download(bytes.region(..)?.cast::<[u32; 3]>()?)?,
        [[0, one, one]]
    );
    assert_refused(bytes.region(..)?.cast::<u64>(), &["12 bytes", "8-byte"]);
    assert_refused(bytes.region(2..6)?.cast::<u32>(), &["not aligned to 4"]);
    Ok(())
}

fn fills_take_elements_of_any_size_and_stay_in_their_region() -> TestResult {
    fn check<T: Pod + PartialEq + Debug>(stream: &Stream, value: T) -> TestResult {
        for len in [1, 2, 7, 1000] {
            let mut expected = vec![T::zeroed(); len + 2];
            expected[1..=len].fill(value);
            let (mut device, mut pinned) = (
                stream.zeroed(len + 2)?,
                stream.context().zeroed_pinned(len + 2)?,
            );
            stream.fill(device.region_mut(1..=len)?, value)?;
            pinned.region_mut(1..=len)?.fill(value)?;
            assert_eq!(stream.download(&device)?, expected);
            assert_eq!(*pinned.read()?, expected);
        }
        Ok(())
    }
    let stream = Gpu::primary()?.stream;
    check(&stream, 7u8)?;
    check(&stream, 0x0102u16)?;
    check(&stream, [1u8, 2, 3])?;
    check(&stream, [1u8, 2, 3, 4])?;
    check(&stream, -1.5f32)?;
    check(&stream, std::f64::consts::PI)?;
    check(&stream, u64::MAX)?;
    check(&stream, [1u32, 2, 3, 4, 5])
}
