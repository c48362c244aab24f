//! Compiles a kernel when the program runs, and passes it a part of an image. Needs the feature `nvrtc`.

use cuda_safe::{CompileOptions, Device, Error, LaunchConfig, Result};

/// Runs the example.
pub fn main() -> Result<()> {
    let context = Device::get(0)?.primary_context()?;
    let options = CompileOptions::new().name("invert.cu");
    let module = match context.compile(include_str!("kernels/invert.cu"), &options) {
        Ok(compiled) => context.load_compiled(&compiled)?,
        Err(Error::NoCompiler(why)) => {
            println!("using the PTX that was compiled ahead of time: {why}");
            context.load_ptx(include_str!("kernels/invert.ptx"))?
        }
        Err(error) => return Err(error),
    };
    let invert = module.function("invert")?;

    let stream = context.new_stream()?;
    let mut image = stream.zeroed::<u8>(32 * 48)?;
    let window = image.view_mut([32, 48])?.slice((4..14, 20..))?;
    let config = LaunchConfig::covering(window.shape(), [8, 32])?;
    // SAFETY: the kernel takes a view of bytes with two axes, and stays within its shape.
    unsafe { stream.launch(&invert, config, (window,)) }?;

    for (index, pixel) in stream.download(&image)?.into_iter().enumerate() {
        let is_inside = (4..14).contains(&(index / 48)) && index % 48 >= 20;
        assert_eq!(pixel, if is_inside { 255 } else { 0 });
    }
    println!("inverted a window of 10 by 28 pixels, and nothing around it");
    Ok(())
}
