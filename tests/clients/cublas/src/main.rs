//! cuda-safe and cudarc in one program, on one context. It fails if any result is wrong.

use anyhow::{Result, ensure};
use cuda_safe::{Context, Device, DeviceBuffer, LaunchConfig, Stream};
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, result::sgemm};
use cudarc::driver::{CudaContext, DevicePtr};
use std::sync::Arc;

/// The product is M by K times K by N, with all three in row order.
const M: usize = 192;
const K: usize = 160;
const N: usize = 224;

fn main() -> Result<()> {
    let ours = Device::get(0)?.primary_context()?;
    let theirs = CudaContext::new(0)?;
    ensure!(
        Context::current()?.as_ref() == Some(&ours),
        "the context that cudarc made current is not our primary context"
    );
    multiply_in_our_buffers(&ours, &theirs)?;
    println!("cuBLAS multiplied matrices in our buffers, ordered against another stream");
    copy_out_of_their_buffer(&ours, &theirs)?;
    println!("a strided copy read a buffer that cudarc owns");
    Ok(theirs.check_err()?)
}

/// Small whole numbers, whose products and sums are exact in `f32` in any order.
fn matrix(len: usize, seed: usize) -> Vec<f32> {
    (0..len)
        .map(|at| ((at * at + seed * at) % 13) as f32 - 6.0)
        .collect()
}

fn product(a: &[f32], b: &[f32]) -> Vec<f32> {
    let element = |at| (0..K).map(|k| a[at / N * K + k] * b[k * N + at % N]).sum();
    (0..M * N).map(element).collect()
}

fn multiply_in_our_buffers(ours: &Context, theirs: &Arc<CudaContext>) -> Result<()> {
    let (compute, transfer) = (ours.new_stream()?, ours.new_stream()?);
    // SAFETY: the stream is of that context and outlives `blas`, whose work is all queued in `lend`.
    let blas = CudaBlas::new(unsafe { theirs.wrap_borrowed_stream(compute.as_raw().cast()) })?;
    let spin = ours
        .load_ptx(include_str!("../../../kernels/common.ptx"))?
        .function("spin")?;
    let (mut a, mut b) = (
        transfer.zeroed::<f32>(M * K)?,
        transfer.zeroed::<f32>(K * N)?,
    );
    let mut c = transfer.zeroed::<f32>(M * N)?;

    // Each stream is held up in turn, so that a missing wait on either gives a wrong product. The
    // first round has cuBLAS load its kernels, which may wait for the whole GPU.
    for (round, slow) in [&compute, &transfer, &compute].into_iter().enumerate() {
        let (left, right) = (matrix(M * K, round + 1), matrix(K * N, round + 5));
        let (next_a, next_b) = (transfer.upload(&left)?, transfer.upload(&right)?);
        // SAFETY: the kernel takes a time in nanoseconds, and touches no memory.
        unsafe { slow.launch(&spin, LaunchConfig::new(1, 1), (30_000_000u64,)) }?;
        transfer.copy(&mut a, &next_a)?;
        transfer.copy(&mut b, &next_b)?;

        compute.lend((&a, &b, &mut c), |(a, b, c)| {
            let (handle, [m, k, n]) = (*blas.handle(), [M, K, N].map(|len| len as i32));
            // cuBLAS reads columns, so it sees each matrix transposed, and takes the factors swapped.
            // SAFETY: the matrices have these sizes, and are lent on the stream of the handle.
            unsafe {
                sgemm(
                    handle,
                    CUBLAS_OP_N,
                    CUBLAS_OP_N,
                    n,
                    m,
                    k,
                    &1.0,
                    b,
                    n,
                    a,
                    k,
                    &0.0,
                    c,
                    n,
                )
            }
        })??;

        transfer.fill(&mut a, f32::NAN)?;
        ensure!(
            transfer.download(&c)? == product(&left, &right),
            "the product of round {round} is wrong"
        );
    }
    Ok(())
}

fn copy_out_of_their_buffer(ours: &Context, theirs: &Arc<CudaContext>) -> Result<()> {
    let (values, their_stream) = (Vec::from_iter(0..(M * N) as u32), theirs.new_stream()?);
    let slice = their_stream.clone_htod(&values)?;
    {
        let (address, _reading) = slice.device_ptr(&their_stream);
        // SAFETY: cudarc's stream outlives this block.
        let stream = unsafe { Stream::from_raw(ours, their_stream.cu_stream().cast()) }?;
        // SAFETY: the slice outlives this block, and its only other use is the upload, which our
        // copy follows on the same stream.
        let borrowed = unsafe { DeviceBuffer::<u32>::from_raw(ours, address, slice.len()) }?;

        let columns = borrowed.view([M, N])?.slice((.., 5..8))?.permute([1, 0])?;
        let packed = stream.upload(columns)?;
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
    Ok(())
}
