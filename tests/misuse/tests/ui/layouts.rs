#[derive(Clone, Copy)]
#[repr(C)]
struct Step {
    r#type: i32,
    padding: u32,
    time: f64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Particle {
    position: [f32; 3],
    mass: u32,
    last: Step,
}

unsafe impl bytemuck::Zeroable for Step {}
unsafe impl bytemuck::Pod for Step {}

mod particles {
    include!("../../../suites/build/generated/particles.rs");
}

fn main() {}
