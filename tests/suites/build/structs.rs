//! Structs as parameters and as elements. `tests/misuse` has the layouts that must not compile.

use crate::common::Gpu;
use bytemuck::{Pod, Zeroable};
use cuda_safe::LaunchConfig;
use cuda_safe_tests::{TestResult, tests};

tests![a_struct_arrives_by_value_and_as_an_element];

mod particles {
    include!("generated/particles.rs");
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
struct Step {
    time: f64,
    r#type: i32,
    padding: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
struct Particle {
    position: [f32; 3],
    mass: f32,
    last: Step,
}

// SAFETY: it has only numbers, and no gap between them.
unsafe impl Zeroable for Step {}
// SAFETY: as above.
unsafe impl Pod for Step {}
// SAFETY: as above.
unsafe impl Zeroable for Particle {}
// SAFETY: as above.
unsafe impl Pod for Particle {}

fn a_struct_arrives_by_value_and_as_an_element() -> TestResult {
    let Gpu {
        context, stream, ..
    } = Gpu::primary()?;
    // SAFETY: the kernel indexes only its span.
    let kernels = unsafe { particles::Kernels::load(&context) }?;
    let particle = |mass| Particle {
        position: [1.0; 3],
        mass,
        last: Step::zeroed(),
    };
    let mut all = stream.upload(&[2.0, 3.0].map(particle))?;
    let step = Step {
        time: 0.5,
        r#type: 7,
        padding: 0,
    };
    kernels.advance(&stream, LaunchConfig::new(1, 2), &mut all, step)?;
    let moved = stream.download(&all)?[1];
    assert_eq!(
        (moved.position, moved.last.time, moved.last.r#type),
        ([1.0, 1.0, 2.5], 0.5, 7)
    );
    Ok(())
}
