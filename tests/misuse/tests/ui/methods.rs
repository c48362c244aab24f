use cuda_safe::{DeviceBuffer, Partial, Stream};

mod axpy {
    include!("../../../../cuda-safe/examples/kernels/generated/axpy.rs");
}

fn slips(kernels: &axpy::Kernels, stream: &Stream, y: &mut DeviceBuffer<f32>, x: &DeviceBuffer<f32>, wide: &DeviceBuffer<f64>) {
    let _ = kernels.axpy(stream, 1, x, x, 2.0);
    let _ = kernels.axpy(stream, 1, &mut *y, wide, 2.0);
    let _ = kernels.axpy(stream, 1, &mut *y, x, 2);
    let _ = kernels.axpy(stream, 1, &mut *y, Partial::new(x), 2.0);
}

fn main() {}
