//! Has the GPU's texture unit interpolate between the pixels of an image.

use cuda_safe::{Device, Result, TextureOptions};

mod between {
    include!("kernels/generated/between.rs");
}

/// Runs the example.
pub fn main() -> Result<()> {
    let context = Device::get(0)?.primary_context()?;
    let stream = context.new_stream()?;
    // SAFETY: the kernel only samples its texture and indexes its view, which checks each index.
    let kernels = unsafe { between::Kernels::load(&context) }?;

    // An array is memory in the GPU's own layout. It is copied to like any other.
    let mut image = stream.zeroed_array::<f32, 2>([2, 3])?;
    stream.copy(&mut image, &[0.0, 2.0, 8.0, 10.0, 20.0, 40.0])?;
    let texture = image.texture(TextureOptions::new().linear_filter())?;

    let mut out = stream.zeroed::<f32>(2 * 2)?;
    kernels.between(&stream, [2, 2], out.view_mut([2, 2])?, &texture)?;

    let halfway = stream.download(&out)?;
    assert_eq!(halfway, [1.0, 5.0, 15.0, 30.0]);
    println!("halfway between the pixels: {halfway:?}");
    Ok(())
}
