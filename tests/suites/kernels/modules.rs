//! Loading PTX, and a module's globals.

use super::support::{FAST, SLOW, Scratch};
use crate::common::{Gpu, assert_refused};
use cuda_safe::{Error, LaunchConfig};
use cuda_safe_tests::{TestResult, driver_version, sim, tests};

tests![
    ptx_loads_the_same_however_it_was_saved,
    bad_ptx_gives_the_compilers_log,
    ptx_that_is_too_new_gives_both_versions_and_the_remedy,
    what_is_not_code_is_refused_with_the_cause,
    a_missing_name_is_reported_with_that_name,
    a_function_keeps_its_module_and_a_running_kernel_outlives_both,
    globals_are_regions_with_their_initial_values,
    copies_of_globals_are_ordered_against_launches_on_other_streams,
    two_handles_to_one_global_are_ordered,
    each_load_has_its_own_globals,
    launches_of_one_module_do_not_wait_for_each_other.sim_only(),
];

const ANSWER: &str = ".version 7.0\n.target sm_52\n.address_size 64\n\
    // Größe\n.visible .global .align 4 .u32 answer = 42;\n";

fn ptx_loads_the_same_however_it_was_saved() -> TestResult {
    let (gpu, scratch) = (Gpu::primary()?, Scratch::new()?);
    let windows = format!("\u{feff}{}", ANSWER.replace('\n', "\r\n"));
    let saved: [Vec<u8>; 6] = [
        ANSWER.into(),
        ANSWER.trim_end().into(),
        ANSWER.replace('\n', "\r\n").into(),
        format!("\u{feff}{ANSWER}").into(),
        format!("{ANSWER}\0").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for bytes in saved {
        let file = scratch.write("answer.ptx", &bytes)?;
        for module in [
            gpu.context.load_ptx(bytes)?,
            gpu.context.load_ptx_file(file)?,
        ] {
            assert_eq!(gpu.stream.download(&module.global::<u32>("answer")?)?, [42]);
        }
    }
    Ok(())
}

fn bad_ptx_gives_the_compilers_log() -> TestResult {
    let gpu = Gpu::primary()?;
    let bad = format!("{ANSWER}.visible .entry broken() {{\n  frobnicate.u32;\n}}\n");
    match gpu.context.load_ptx(bad) {
        Err(Error::Compile { log, .. }) => assert!(log.contains("line 7"), "{log}"),
        other => panic!("{other:?}"),
    }
    assert_refused(
        gpu.context.load_ptx("__global__ void f() {}"),
        &["did not compile"],
    );
    Ok(gpu.context.load_ptx(ANSWER)?.close()?)
}

fn ptx_that_is_too_new_gives_both_versions_and_the_remedy() -> TestResult {
    let loaded = Gpu::primary()?
        .context
        .load_ptx(ANSWER.replace("7.0", "9.9"));
    let driver = format!("CUDA {} driver", driver_version());
    assert_refused(loaded, &["PTX version 9.9", &driver, "update the driver"]);
    Ok(())
}

fn what_is_not_code_is_refused_with_the_cause() -> TestResult {
    let (context, scratch) = (Gpu::primary()?.context, Scratch::new()?);
    assert_refused(context.load_ptx(""), &["empty"]);
    assert_refused(
        context.load_ptx(ANSWER.replace("42", "\0")),
        &["line 5", "NUL"],
    );
    assert_refused(context.load_ptx(b"\x7fELF\x02\x01"), &["load_image"]);
    let absent = scratch.0.join("absent.ptx");
    assert_refused(
        context.load_ptx_file(&absent),
        &["cannot read", "absent.ptx"],
    );
    // SAFETY: each is refused before the driver sees it.
    unsafe {
        assert_refused(context.load_image(ANSWER), &["load_ptx"]);
        assert_refused(
            context.load_image(b"\x7fELF\x02\x01"),
            &["truncated", "6 bytes"],
        );
        assert_refused(
            context.load_image_file(&absent),
            &["cannot read", "absent.ptx"],
        );
    }
    Ok(())
}

fn a_missing_name_is_reported_with_that_name() -> TestResult {
    let module = Gpu::primary()?.module;
    assert_refused(
        module.function("absent"),
        &["no kernel", "absent", "extern \"C\""],
    );
    assert_refused(module.function("spin\0"), &["no kernel"]);
    assert_refused(module.global::<u32>("absent"), &["no global", "absent"]);
    assert_refused(module.global::<u64>("counter"), &["4 bytes", "8-byte"]);
    Ok(())
}

fn a_function_keeps_its_module_and_a_running_kernel_outlives_both() -> TestResult {
    let Gpu { stream, module, .. } = Gpu::primary()?;
    let read = module.function("read_table")?;
    module.close()?;
    let mut out = stream.zeroed::<u32>(4)?;
    // SAFETY: the kernel writes four elements.
    unsafe { stream.launch(&read, LaunchConfig::new(1, 4), (&mut out, SLOW)) }?;
    read.close()?;
    assert_eq!(stream.download(&out)?, [30, 60, 90, 120]);
    Ok(())
}

fn globals_are_regions_with_their_initial_values() -> TestResult {
    let gpu = Gpu::primary()?;
    let table = gpu.module.global::<u32>("table")?;
    assert_eq!((table.len(), table.context()), (4, &gpu.context));
    assert_eq!(gpu.stream.download(&table)?, [10, 20, 30, 40]);
    table.slice(1..3)?.copy_from(&[1, 2])?;
    gpu.module.global::<u32>("scale")?.fill(5)?;

    let mut out = gpu.stream.zeroed::<u32>(4)?;
    // SAFETY: the kernel writes four elements.
    unsafe { gpu.run(&gpu.stream, "read_table", (&mut out, FAST)) }?;
    assert_eq!(gpu.stream.download(&out)?, [50, 5, 10, 200]);
    Ok(())
}

fn copies_of_globals_are_ordered_against_launches_on_other_streams() -> TestResult {
    let gpu = Gpu::primary()?;
    let (copies, kernels) = (&gpu.stream, &gpu.context.new_stream()?);
    let mut out = copies.zeroed::<u32>(4)?;

    gpu.spin(copies, std::time::Duration::from_nanos(SLOW))?;
    copies.fill(gpu.module.global::<u32>("table")?, 1)?;
    // SAFETY: the kernel writes four elements.
    unsafe { gpu.run(kernels, "read_table", (&mut out, SLOW)) }?;
    copies.fill(gpu.module.global::<u32>("table")?, 2)?;
    // SAFETY: no other launch uses the counter.
    unsafe { gpu.run(kernels, "count", (100u64, SLOW)) }?;
    assert_eq!(
        copies.download(&gpu.module.global::<u32>("counter")?)?,
        [100]
    );
    assert_eq!(copies.download(&out)?, [3; 4]);
    Ok(())
}

fn two_handles_to_one_global_are_ordered() -> TestResult {
    let gpu = Gpu::primary()?;
    let (first, second) = (
        gpu.module.global::<u32>("table")?,
        gpu.module.global::<u32>("table")?,
    );
    // SAFETY: the global has four elements.
    unsafe { gpu.run(&gpu.stream, "fill_u32", (first, 8u32, 4u64, SLOW)) }?;
    assert_eq!(gpu.context.new_stream()?.download(&second)?, [8; 4]);
    assert_refused(
        gpu.module.global::<u32>("table")?.copy_from(&second),
        &["overlap"],
    );
    Ok(())
}

fn each_load_has_its_own_globals() -> TestResult {
    let (changed, untouched) = (Gpu::primary()?, Gpu::primary()?);
    changed.module.global::<u32>("counter")?.fill(7)?;
    assert_eq!(
        changed
            .stream
            .download(&untouched.module.global::<u32>("counter")?)?,
        [0]
    );
    Ok(())
}

fn launches_of_one_module_do_not_wait_for_each_other() -> TestResult {
    let gpu = Gpu::primary()?;
    let other = gpu.context.new_stream()?;
    gpu.module.global::<u32>("scale")?.fill(2)?;
    let [first, second] = [&gpu.stream, &other].map(|stream| {
        let launched = gpu.spin(stream, std::time::Duration::from_nanos(SLOW));
        launched.map(|()| sim().mark(stream.as_raw()))
    });
    assert!(!first?.happens_before(&second?));
    Ok(())
}
