//! Dependent launches give the results of ordinary ones, and overlap where they can.

use super::support::{Rig, SLOW};
use cuda_safe::{DeviceBuffer, Function, LaunchConfig, Result, Stream};
use cuda_safe_tests::{TestResult, driver_is_at_least, sim, skip, tests};

tests![
    a_chain_gives_the_results_of_ordinary_launches,
    a_kernel_that_was_compiled_without_the_wait_is_launched_as_usual,
    a_chain_crosses_contexts,
    a_kernel_that_does_not_wait_races.sim_only(),
    an_older_gpu_launches_as_usual
        .sim_only()
        .env("CUDA_SIM_CAPABILITY", "8.0"),
    clusters_and_cooperative_grids_can_be_dependent,
];

const WITH_WAIT: &str = include_str!("generated/mix.compute_90.ptx");
const WITHOUT_WAIT: &str = include_str!("generated/mix.compute_50.ptx");
const SHAPE: [usize; 3] = [1, 2, 32];

fn dependent(config: LaunchConfig) -> LaunchConfig {
    // SAFETY: `mix` begins with the wait. The test that takes it out runs on the simulator alone.
    unsafe { config.dependent() }
}

fn load(rig: &Rig, ptx: &str) -> TestResult<Function> {
    if ptx != WITHOUT_WAIT && rig.context().device().compute_capability()? < (9, 0) {
        skip!("the wait needs compute capability 9.0");
    }
    Ok(rig.context().load_ptx(ptx)?.function("mix")?)
}

/// Queues `sum += src + 1`.
fn add(
    stream: &Stream,
    mix: &Function,
    config: LaunchConfig,
    sum: &mut DeviceBuffer<u32>,
    src: &DeviceBuffer<u32>,
) -> Result<()> {
    let arguments = (
        sum.view_mut(SHAPE)?,
        src.view(SHAPE)?,
        1u32,
        1u32,
        SLOW.as_nanos() as u32 / 5,
    );
    // SAFETY: the kernel takes these, and checks its indices.
    unsafe { stream.launch(mix, config, arguments) }
}

/// Doubles a buffer and adds two, four times, on the streams in turn: at once, and then in a replay.
fn check_chain(config: LaunchConfig, places: &[(&Stream, &Function)]) -> TestResult {
    let first = places[0].0;
    let mut total = first.zeroed::<u32>(64)?;
    let mut chain = || {
        let mut last = first.upload(&total)?;
        for &(stream, mix) in places.iter().cycle().take(4) {
            // It can get the place of the buffer that the launch before reads. With two streams, the launch
            // that reads it follows a kernel of the other.
            let mut next = stream.zeroed(64)?;
            add(stream, mix, config, &mut next, &last)?;
            add(stream, mix, config, &mut last, &next)?;
        }
        first.copy(&mut total, &last)
    };
    chain()?;
    let (graph, ()) = first.capture(|capture| {
        (places[1..].iter()).try_for_each(|(stream, _)| capture.add_stream(stream))?;
        chain()
    })?;
    first.replay(&graph)?;
    assert_eq!(first.download(&total)?, [2 * (2u32.pow(8) - 1); 64]);
    Ok(())
}

fn check_on_one_stream(ptx: &str, config: LaunchConfig) -> TestResult {
    let rig = Rig::primary()?;
    check_chain(config, &[(&rig.gpu.stream, &load(&rig, ptx)?)])
}

fn a_chain_gives_the_results_of_ordinary_launches() -> TestResult {
    check_on_one_stream(WITH_WAIT, dependent(LaunchConfig::new(2, 32)))
}

fn a_kernel_that_was_compiled_without_the_wait_is_launched_as_usual() -> TestResult {
    check_on_one_stream(WITHOUT_WAIT, dependent(LaunchConfig::new(2, 32)))
}

fn an_older_gpu_launches_as_usual() -> TestResult {
    a_kernel_that_was_compiled_without_the_wait_is_launched_as_usual()
}

fn a_chain_crosses_contexts() -> TestResult {
    let (a, b) = (Rig::primary()?, Rig::second()?);
    let places = [
        (&a.gpu.stream, &load(&a, WITH_WAIT)?),
        (&b.gpu.stream, &load(&b, WITH_WAIT)?),
    ];
    check_chain(dependent(LaunchConfig::new(2, 32)), &places)
}

fn clusters_and_cooperative_grids_can_be_dependent() -> TestResult {
    let config = LaunchConfig::new(2, 32);
    assert!(dependent(config.cooperative()).is_cooperative());
    check_on_one_stream(WITH_WAIT, dependent(config).cluster(2))?;
    check_on_one_stream(WITH_WAIT, dependent(config).cooperative())
}

fn a_kernel_that_does_not_wait_races() -> TestResult {
    let (rig, config) = (Rig::primary()?, LaunchConfig::new(2, 32));
    let (stream, mix) = (
        &rig.gpu.stream,
        load(&rig, &WITH_WAIT.replace("griddepcontrol.wait;", ""))?,
    );
    let (mut sum, src) = (stream.zeroed(64)?, stream.zeroed(64)?);
    for (config, is_dependent) in [
        (config, false),
        (dependent(config), true),
        (dependent(config).cluster(2), true),
    ] {
        let mut twice = || (0..2).try_for_each(|_| add(stream, &mix, config, &mut sum, &src));
        let (graph, ()) = stream.capture(|_| twice())?;
        for is_replay in [false, true] {
            if is_replay {
                stream.replay(&graph)
            } else {
                twice()
            }?;
            stream.synchronize()?;
            let has_raced = sim()
                .take_faults()
                .iter()
                .any(|fault| fault.contains("race on"));
            assert_eq!(
                has_raced,
                is_dependent && driver_is_at_least(12, 3),
                "{config:?}, {is_replay}"
            );
        }
    }
    Ok(())
}
