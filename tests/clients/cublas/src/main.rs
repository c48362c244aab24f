//! cuda-safe and cudarc in one program, on one context. It fails if any result is wrong.

mod libraries;
mod products;

use anyhow::{Result, ensure};
use cuda_safe::{Context, Device, DeviceBuffer, Error};
use cuda_safe_cudarc::Bridge;
use cudarc::driver::{CudaContext, DevicePtr};
use products::{M, N};

/// What a check shows, and the check.
type Check = (&'static str, fn(&Context) -> Result<()>);

const CHECKS: &[Check] = &[
    (
        "cuBLAS is ordered against another stream",
        products::eagerly,
    ),
    (
        "so is a handle on another stream",
        products::on_another_stream,
    ),
    ("a product is captured and replayed", products::in_a_capture),
    (
        "so is one in the body of a loop, with a workspace",
        products::in_a_loop,
    ),
    (
        "cuBLASLt adds a bias, also in a capture",
        libraries::cublaslt,
    ),
    ("cuFFT transforms an impulse", libraries::cufft),
    ("cuRAND fills a region", libraries::curand),
    (
        "a strided copy reads a buffer that cudarc owns",
        copy_out_of_their_buffer,
    ),
    ("cuDNN takes a softmax", libraries::cudnn),
];

fn main() -> Result<()> {
    let (context, mut failures) = (Device::get(0)?.primary_context()?, 0);
    for (name, check) in CHECKS {
        match check(&context) {
            Ok(()) => println!("ok: {name}"),
            Err(error) if error.is::<libraries::Missing>() => println!("skipped: {name}: {error}"),
            Err(error) if matches!(error.downcast_ref(), Some(Error::Unsupported { .. })) => {
                println!("skipped: {name}: {error}");
            }
            Err(error) => {
                eprintln!("FAILED: {name}: {error:?}");
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} checks failed");
    Ok(())
}

fn copy_out_of_their_buffer(ours: &Context) -> Result<()> {
    let theirs = CudaContext::new(0)?;
    let (values, their_stream) = (Vec::from_iter(0..(M * N) as u32), theirs.new_stream()?);
    let slice = their_stream.clone_htod(&values)?;
    {
        let (address, _reading) = slice.device_ptr(&their_stream);
        // SAFETY: the stream is never cloned.
        let bridge = unsafe { Bridge::from_cudarc(&their_stream) }?;
        // SAFETY: the slice outlives this block, and its only other use is the upload, which our
        // copy follows on the same stream.
        let borrowed = unsafe { DeviceBuffer::<u32>::from_raw(ours, address, slice.len()) }?;

        let columns = borrowed.view([M, N])?.slice((.., 5..8))?.permute([1, 0])?;
        let packed = bridge.stream().upload(columns)?;
        let expected = (5..8).flat_map(|x| (0..M).map(move |y| (y * N + x) as u32));
        ensure!(
            ours.new_stream()?
                .download(&packed)?
                .into_iter()
                .eq(expected),
            "the columns are wrong"
        );
    }
    let after = their_stream.clone_dtoh(&slice)?;
    their_stream.synchronize()?;
    ensure!(after == values, "cudarc's buffer has changed");
    Ok(theirs.check_err()?)
}
