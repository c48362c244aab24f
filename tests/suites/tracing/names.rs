//! Names in errors, the log and DOT files, and the driver's explanations.

use super::support::{Bench, LEN, traced};
use crate::common::{Gpu, Log, assert_refused, graph_of, refusal};
use cuda_safe::LaunchConfig;
use cuda_safe_tests::{TestResult, driver_is_at_least, sim, tests};

tests![
    errors_and_the_log_use_names.isolated(),
    a_dot_file_has_the_names_and_none_of_a_traces_events,
    a_failure_has_the_drivers_explanation_from_12_9_on,
    a_failure_does_not_get_the_explanation_of_an_earlier_one.sim_only(),
];

fn errors_and_the_log_use_names() -> TestResult {
    let Bench {
        compute,
        halo,
        mut field,
        mut ghost,
        ..
    } = Bench::new()?;
    let graph = graph_of(&compute, |on| on.fill(&mut ghost, 1))?;
    graph.set_name("step");
    assert_refused(
        Gpu::second()?.stream.replay(&graph),
        &["a graph (`step`) of"],
    );
    let log = Log::start(log::LevelFilter::Trace);
    compute.fill(&mut field, 1)?;
    halo.fill(&mut field, 2)?;
    let lines = log.take().concat();
    assert!(
        lines.contains("stream `halo` waits for stream `compute`") && lines.ends_with("(`field`)"),
        "{lines}"
    );
    let shared = field.into_shared();
    assert_refused(
        halo.copy(&mut shared.clone(), &shared),
        &["overlaps", "in one buffer (`field`)"],
    );
    assert!(format!("{ghost:?} {halo:?}").contains("name: \"ghost\""));
    Ok(())
}

fn a_dot_file_has_the_names_and_none_of_a_traces_events() -> TestResult {
    let Bench {
        compute,
        mut field,
        mut ghost,
        kernels,
        ..
    } = Bench::new()?;
    let graph = graph_of(&compute, |on| {
        on.fill(&mut ghost, 1)
            .and(kernels.add(on, LEN, &mut field, &ghost))
    })?;
    graph.set_name("a \"step\"\\");
    traced(|| compute.replay(&graph))?;
    let file = tempfile::NamedTempFile::new()?;
    graph.write_dot(file.path())?;
    let text = std::fs::read_to_string(file.path())?;
    let parts = [
        "1: add on `compute`",
        file!(),
        "writes `field[0..256]`\\nreads `ghost[0..256]`",
        r#"label="a \"step\"\\";"#,
    ];
    assert!(
        parts.iter().all(|it| text.contains(it)) && text.ends_with("}\n"),
        "{text}"
    );
    assert_eq!(text.matches("->").count(), 1, "{text}");
    Ok(())
}

fn too_deep(gpu: &Gpu) -> cuda_safe::Result<()> {
    // SAFETY: the kernel touches no memory.
    unsafe {
        gpu.stream.launch(
            &gpu.kernel("spin")?,
            LaunchConfig::new(1, [1, 1, 65]),
            (0u64,),
        )
    }
}

fn a_failure_has_the_drivers_explanation_from_12_9_on() -> TestResult {
    let gpu = Gpu::primary()?;
    // Until the driver's log has rolled over.
    for _ in 0..60 {
        let message = refusal(too_deep(&gpu));
        let said = message.split_once("; the driver says: ").map(|it| it.1);
        let is_explained = said.is_some_and(|it| it.contains("dimensions"));
        assert_eq!(
            is_explained,
            driver_is_at_least(12, 9),
            "{message}\n{}",
            drivers_log()
        );
    }
    Ok(())
}

fn drivers_log() -> String {
    let (mut buffer, mut len) = (vec![0u8; 32 << 10], 32 << 10);
    let (all, start) = (std::ptr::null_mut(), buffer.as_mut_ptr().cast());
    // SAFETY: the buffer has `len` bytes, more than the whole log.
    let outcome = unsafe { cuda_safe::sys::cuLogsDumpToMemory(all, start, &mut len, 0) };
    format!(
        "{outcome:?}: {}",
        String::from_utf8_lossy(&buffer[..len.min(1000)])
    )
}

fn a_failure_does_not_get_the_explanation_of_an_earlier_one() -> TestResult {
    let gpu = Gpu::primary()?;
    refusal(too_deep(&gpu));
    sim().fail_nth_of(
        "cuLaunchKernel",
        1,
        cuda_safe::sys::CUresult::CUDA_ERROR_INVALID_VALUE.0,
    );
    assert!(!refusal(too_deep(&gpu)).contains("the driver says"));
    Ok(())
}
