//! The shape of a launch, and a kernel's attributes.

use super::support::{FAST, FIXED_BLOCK};
use crate::common::{Gpu, assert_refused};
use cuda_safe::{Error, LaunchConfig, Result};
use cuda_safe_tests::{TestResult, tests};
use cuda_sys::CUfunction_attribute as Attribute;

tests![
    the_shape_for_a_count_has_the_block_that_the_kernel_requires,
    grid_block_and_shared_memory_reach_the_kernel,
    an_empty_grid_launches_nothing,
    a_shape_that_the_gpu_cannot_run_is_refused_with_the_limit,
    shared_memory_past_48_kib_needs_no_set_up,
    the_shape_for_n_elements_covers_them_with_no_spare_block,
    attributes_are_read_and_set_and_bound_the_block,
    clusters_have_the_size_that_was_asked_for,
    a_cooperative_grid_is_limited_to_the_resident_blocks,
    the_blocks_of_a_cooperative_grid_can_wait_for_each_other.real_only(),
    awaiting_a_kernel_that_faults_gives_an_error.faults(),
    sizes_may_be_usize_and_those_that_do_not_fit_are_refused,
];

/// Returns the grid, the block and the dynamic shared memory that a kernel saw.
fn geometry(gpu: &Gpu, config: LaunchConfig) -> Result<Vec<u32>> {
    let mut out = gpu.stream.zeroed::<u32>(7)?;
    // SAFETY: every thread writes the same seven values.
    unsafe {
        gpu.stream
            .launch(&gpu.kernel("geometry")?, config, (&mut out,))
    }?;
    gpu.stream.download(&out)
}

fn grid_block_and_shared_memory_reach_the_kernel() -> TestResult {
    let gpu = Gpu::primary()?;
    let full = LaunchConfig::new([2, 3, 1], [4, 1, 5]).shared_memory(256);
    assert_eq!(geometry(&gpu, full)?, [2, 3, 1, 4, 1, 5, 256]);
    assert_eq!(geometry(&gpu, full.cooperative())?, [2, 3, 1, 4, 1, 5, 256]);
    assert_eq!(
        geometry(&gpu, LaunchConfig::new(3, [2, 4]))?,
        [3, 1, 1, 2, 4, 1, 0]
    );
    Ok(())
}

fn an_empty_grid_launches_nothing() -> TestResult {
    let gpu = Gpu::primary()?;
    for config in [
        LaunchConfig::new([4, 0], 1),
        gpu.kernel("geometry")?.config_for(0)?,
    ] {
        assert_eq!(geometry(&gpu, config)?, [0; 7]);
    }
    Ok(())
}

fn a_shape_that_the_gpu_cannot_run_is_refused_with_the_limit() -> TestResult {
    let gpu = Gpu::primary()?;
    for (config, limit) in [
        (LaunchConfig::new(1, 0), "1 to 1024 threads"),
        (LaunchConfig::new(1, [64, 32]), "1 to 1024 threads"),
        (
            LaunchConfig::new(1, [1 << 16, 1 << 16]),
            "1 to 1024 threads",
        ),
        (LaunchConfig::new(1, [1, 1, 65]), "64 threads along z"),
        (LaunchConfig::new([1, 65_536], 1), "65,535"),
        (
            LaunchConfig::new(1, 1).shared_memory(1 << 20),
            "not 1048576",
        ),
    ] {
        let outcome = geometry(&gpu, config);
        assert!(
            matches!(outcome, Err(Error::InvalidArgument(_))),
            "{config:?}: {outcome:?}"
        );
        assert_refused(outcome, &["geometry", limit]);
    }
    assert_eq!(geometry(&gpu, LaunchConfig::new(1, 1))?[0], 1);
    Ok(())
}

fn shared_memory_past_48_kib_needs_no_set_up() -> TestResult {
    let gpu = Gpu::primary()?;
    let (count, reverse) = (15 << 10, gpu.kernel("reverse_shared")?);
    let (source, mut out) = (
        gpu.stream.upload(&Vec::from_iter(0..count))?,
        gpu.stream.zeroed::<u32>(count as usize)?,
    );
    let config = LaunchConfig::new(1, 64).shared_memory(4 * count);
    // SAFETY: both buffers and the shared memory have `count` elements.
    unsafe {
        gpu.stream
            .launch(&reverse, config, (&mut out, &source, count))
    }?;
    assert!(gpu.stream.download(&out)?.into_iter().eq((0..count).rev()));
    Ok(())
}

fn the_shape_for_n_elements_covers_them_with_no_spare_block() -> TestResult {
    let gpu = Gpu::primary()?;
    let fill = gpu.kernel("fill_u32")?;
    for count in [1, 1023, 1024, 1025, 1 << 33] {
        let config = fill.config_for(count)?;
        let (grid, block) = (config.grid()[0] as usize, config.block()[0] as usize);
        assert!(
            block % 32 == 0 && grid == count.div_ceil(block),
            "{config:?}"
        );
    }
    assert_refused(fill.config_for(usize::MAX), &["loop in the kernel"]);

    let mut out = gpu.stream.zeroed::<u32>(3000)?;
    // SAFETY: the kernel stays within the length.
    unsafe {
        gpu.stream.launch(
            &fill,
            fill.config_for(3000)?,
            (&mut out, 6u32, 3000u64, FAST),
        )
    }?;
    assert_eq!(gpu.stream.download(&out)?, [6; 3000]);
    Ok(())
}

fn attributes_are_read_and_set_and_bound_the_block() -> TestResult {
    let gpu = Gpu::primary()?;
    let (bounded, mut out) = (gpu.own_kernel("bounded")?, gpu.stream.zeroed::<u32>(64)?);
    assert_eq!(
        (bounded.name(), bounded.context()),
        ("bounded", &gpu.context)
    );
    assert_eq!(
        bounded.attribute(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
        1024
    );
    let carveout = Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
    bounded.set_attribute(carveout, 50)?;
    assert_eq!(bounded.attribute(carveout)?, 50);
    assert_refused(
        bounded.set_attribute(Attribute::CU_FUNC_ATTRIBUTE_NUM_REGS, 1),
        &["cuFuncSetAttribute"],
    );

    assert!(bounded.config_for(1000)?.block()[0] <= 64);
    // SAFETY: the first launch is refused, and the second has a thread for each element.
    unsafe {
        assert_refused(
            gpu.stream
                .launch(&bounded, LaunchConfig::new(1, 65), (&mut out,)),
            &["1 to 64 threads"],
        );
        gpu.stream.launch(
            &bounded,
            LaunchConfig::new(1, 64).shared_memory(50 << 10),
            (&mut out,),
        )?;
    }
    assert!(gpu.stream.download(&out)?.into_iter().eq((0..64).rev()));
    Ok(())
}

fn clusters_have_the_size_that_was_asked_for() -> TestResult {
    let gpu = Gpu::primary()?;
    let (kernel, mut out) = (
        gpu.own_kernel("cluster_size")?,
        gpu.stream.zeroed::<u32>(3)?,
    );
    let mut size = |config| {
        // SAFETY: every thread writes the same three values.
        unsafe { gpu.stream.launch(&kernel, config, (&mut out,)) }?;
        gpu.stream.download(&out)
    };
    let grid = LaunchConfig::new([16, 2], 1);
    assert_eq!(size(grid.cluster([4, 2]))?, [4, 2, 1]);
    assert_eq!(size(grid.cluster(2).cooperative())?, [2, 1, 1]);
    assert_refused(size(grid.cluster(3)), &["must divide the grid"]);
    assert_refused(size(grid.cluster([16, 2])), &["at most 8 blocks"]);
    Ok(())
}

fn a_cooperative_grid_is_limited_to_the_resident_blocks() -> TestResult {
    let gpu = Gpu::primary()?;
    let kernel = gpu.kernel("geometry")?;
    let most = kernel.max_resident_blocks_on(&gpu.stream, 32, 60 << 10)?;
    assert!(0 < most && most < kernel.max_resident_blocks_on(&gpu.stream, 32, 0)?);
    let config = |blocks| {
        LaunchConfig::new(blocks, 32)
            .shared_memory(60 << 10)
            .cooperative()
    };
    assert_eq!(geometry(&gpu, config(most))?[0], most);
    assert_refused(geometry(&gpu, config(most + 1)), &["max_resident_blocks"]);
    Ok(())
}

fn the_blocks_of_a_cooperative_grid_can_wait_for_each_other() -> TestResult {
    let gpu = Gpu::primary()?;
    let (meet, mut arrived) = (gpu.own_kernel("meet")?, gpu.stream.zeroed::<u32>(1)?);
    let blocks = meet.max_resident_blocks_on(&gpu.stream, 256, 0)?;
    // SAFETY: the kernel touches the one element, atomically.
    unsafe {
        gpu.stream.launch(
            &meet,
            LaunchConfig::new(blocks, 256).cooperative(),
            (&mut arrived,),
        )
    }?;
    assert_eq!(gpu.stream.download(&arrived)?, [blocks]);
    Ok(())
}

fn awaiting_a_kernel_that_faults_gives_an_error() -> TestResult {
    use std::sync::Arc;
    use std::task::{Context, Poll, Wake};
    use std::thread::{self, Thread};

    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    let gpu = Gpu::primary()?;
    let fault = gpu.kernel("fault")?;
    gpu.spin(&gpu.stream, std::time::Duration::from_millis(20))?;
    // SAFETY: the kernel's store reaches no memory, and the test has the process to itself.
    unsafe { gpu.stream.launch(&fault, LaunchConfig::new(1, 1), ()) }?;
    let mut finished = std::pin::pin!(gpu.stream.completion());
    let waker = Arc::new(Unpark(thread::current())).into();
    let outcome = loop {
        match finished.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(outcome) => break outcome,
            Poll::Pending => thread::park(),
        }
    };
    assert!(matches!(outcome, Err(Error::Fault { .. })), "{outcome:?}");
    Ok(())
}

/// As Triton's kernels do.
fn the_shape_for_a_count_has_the_block_that_the_kernel_requires() -> TestResult {
    let gpu = Gpu::primary()?;
    let fixed = gpu.context.load_ptx(FIXED_BLOCK)?.function("fixed")?;
    let config = fixed.config_for(1 << 20)?;
    assert_eq!(config, LaunchConfig::new(1 << 13, 128));
    // SAFETY: the kernel does nothing.
    unsafe { gpu.stream.launch(&fixed, fixed.config_for(1000)?, ()) }?;
    Ok(gpu.stream.synchronize()?)
}

fn sizes_may_be_usize_and_those_that_do_not_fit_are_refused() -> TestResult {
    let gpu = Gpu::primary()?;
    let (len, threads) = (3usize, 32u32);
    let expected = LaunchConfig::new([3, 2], 32);
    assert_eq!(LaunchConfig::new([len, 2], threads), expected);
    assert_eq!(LaunchConfig::new([3, 2, 1], [threads, 1]), expected);
    assert_eq!(geometry(&gpu, LaunchConfig::new(len, len))?[0], 3);
    // Cutting these to 32 bits would give sizes that work.
    let beyond = (1usize << 32) + 1;
    for config in [
        LaunchConfig::new(beyond, 1),
        LaunchConfig::new([1, beyond - 1], 1),
        LaunchConfig::new(1, [1, 1, beyond]),
        LaunchConfig::new(-1, 1),
    ] {
        assert_refused(geometry(&gpu, config), &["negative, or more than 2^31 - 1"]);
    }
    assert_refused(
        geometry(&gpu, LaunchConfig::new(1, 1).cluster(beyond)),
        &["cannot launch"],
    );
    Ok(())
}
