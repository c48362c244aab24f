//! Finding a false dependency in the halo example.

#[allow(dead_code)]
#[path = "../../../cuda-safe/examples/halo/cpu.rs"]
mod cpu;
#[allow(dead_code)]
#[path = "../../../cuda-safe/examples/halo/gpu.rs"]
mod gpu;

use super::support::{assert_causal, stall, traced};
use crate::common::Gpu;
use cuda_safe::{Result, Stream, View, ViewMut};
use cuda_safe_tests::{TestResult, tests};

tests![the_summary_names_a_false_dependency_with_its_two_operations_and_its_bytes];

const SHAPE: [usize; 3] = [10, 12, 16];

/// Traces a step, after which the face's stream saves the left half's new columns from `first` on. It needs only the face.
fn summary_of_step(first: usize) -> Result<String> {
    let gpu = Gpu::primary()?;
    let streams = gpu::streams(&[gpu.context.clone(), gpu.context.clone()])?;
    let [interior, face, right, _] = &streams;
    let initial = cpu::initial(SHAPE);
    let mut field = gpu::Field::upload(View::from_slice(&initial, SHAPE)?, [interior, right])?;
    let mut saved = face.zeroed::<f64>(10 * 12 * (8 - first))?;
    let mut step = || {
        stall(&gpu, interior)?;
        field.step(streams.each_ref())?;
        let left = &field.0[0];
        face.copy(
            &mut saved,
            left.now.view(left.shape)?.slice((.., .., first..8))?,
        )?;
        streams.iter().try_for_each(Stream::synchronize)
    };
    step()?;
    let trace = traced(step)?;
    assert_causal(&trace);
    let mut cells = initial.clone();
    field.download(ViewMut::from_slice(&mut cells, SHAPE)?, [interior, right])?;
    assert!(cpu::max_error(&cells, &cpu::diffuse(&initial, SHAPE, 2)) <= cpu::TOLERANCE);
    Ok(trace.to_string())
}

fn the_summary_names_a_false_dependency_with_its_two_operations_and_its_bytes() -> TestResult {
    let culprit = |summary: &str| {
        let is_it = |line: &&str| {
            line.starts_with("- `left face` waited") && line.contains("`left interior`")
        };
        summary.lines().find(is_it).map(String::from)
    };
    let (clean, planted) = (summary_of_step(7)?, summary_of_step(6)?);
    assert_eq!(culprit(&clean), None, "{clean}");
    let expected = "for `diffuse` on `left interior`, which wrote `left even[118..124]` x 10 (stride 9) x 8 (stride 108) \
                    (3.8 KiB), before a copy on the GPU could read `left even[6..8]` x 120 (stride 9) (1.9 KiB), at ";
    let expected = format!("{expected}{}:", file!());
    assert!(
        culprit(&planted).is_some_and(|line| line.contains(&expected)),
        "{planted}"
    );
    Ok(())
}
