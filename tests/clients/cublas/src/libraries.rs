//! One call of each of cudarc's other math libraries.

use crate::products::{K, M, N, matrix, product};
use anyhow::{Result, ensure};
use cuda_safe::Context;
use cuda_safe_cudarc::Bridge;
use cudarc::cublaslt::{self, CudaBlasLT, Matmul, MatmulConfig};
use cudarc::cudnn::{self, Cudnn, SoftmaxForward};
use cudarc::cufft::{self, CudaFft};
use cudarc::curand::{self, CudaRng};
use std::fmt;

/// This machine lacks the library.
#[derive(Debug)]
pub struct Missing;

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cudarc cannot load the library")
    }
}

/// Returns a bridge with a new stream, if the library is there.
fn bridge_to(is_present: unsafe fn() -> bool, context: &Context) -> Result<Bridge> {
    // SAFETY: it only tries to open the library, whose initializers have no preconditions.
    ensure!(unsafe { is_present() }, Missing);
    Ok(Bridge::new(&context.new_stream()?)?)
}

pub fn cublaslt(context: &Context) -> Result<()> {
    let bridge = bridge_to(cublaslt::sys::is_culib_present, context)?;
    let (stream, blas) = (
        bridge.stream(),
        CudaBlasLT::new(bridge.cuda_stream().clone())?,
    );
    let (left, right, offsets) = (matrix(M * K, 1), matrix(K * N, 2), matrix(M, 3));
    let (a, b, bias) = (
        stream.upload(&left)?,
        stream.upload(&right)?,
        stream.upload(&offsets)?,
    );
    let config = MatmulConfig {
        transa: false,
        transb: false,
        transc: false,
        m: M as u64,
        n: N as u64,
        k: K as u64,
        alpha: 1.0,
        lda: M as i64,
        ldb: K as i64,
        beta: 0.0,
        ldc: M as i64,
        stride_a: None,
        stride_b: None,
        stride_c: None,
        stride_bias: None,
        batch_size: None,
    };
    let multiply = || {
        let mut c = stream.zeroed::<f32>(M * N)?;
        // SAFETY: the matrices have the sizes in `config`, and the bias an element for each row.
        unsafe {
            bridge.lend((&a, &b, &mut c, Some(&bias)), |(a, b, mut c, bias)| {
                blas.matmul(config, &a, &b, &mut c, bias.as_ref(), None)
            })
        }??;
        anyhow::Ok(c)
    };
    let eager = multiply()?;
    let capture = stream.begin_capture()?;
    let replayed = multiply()?;
    stream.replay(&capture.end()?)?;

    let sums = product(&left, &right)
        .into_iter()
        .zip(offsets.iter().cycle());
    let expected = Vec::from_iter(sums.map(|(sum, offset)| sum + offset));
    ensure!(stream.download(&eager)? == expected, "the product is wrong");
    ensure!(
        stream.download(&replayed)? == expected,
        "the replayed product is wrong"
    );
    Ok(())
}

pub fn cudnn(context: &Context) -> Result<()> {
    use cudnn::sys::{cudnnSoftmaxAlgorithm_t::*, cudnnSoftmaxMode_t::*, cudnnTensorFormat_t::*};

    let bridge = bridge_to(cudnn::sys::is_culib_present, context)?;
    let (stream, handle) = (bridge.stream(), Cudnn::new(bridge.cuda_stream().clone())?);
    let shape = handle.create_4d_tensor::<f32>(CUDNN_TENSOR_NCHW, [1, 4, 1, 1])?;
    let forward = SoftmaxForward {
        softmax: &handle.create_softmax::<f32>(CUDNN_SOFTMAX_MODE_INSTANCE)?,
        x: &shape,
        y: &shape,
    };
    let (x, mut y) = (stream.upload(&[3f32; 4])?, stream.zeroed::<f32>(4)?);
    // SAFETY: both have the four elements of `shape`.
    unsafe {
        bridge.lend((&x, &mut y), |(x, mut y)| {
            forward.launch((1.0, 0.0), CUDNN_SOFTMAX_ACCURATE, &x, &mut y)
        })
    }??;
    let found = stream.download(&y)?;
    ensure!(
        found.iter().all(|it| (it - 0.25).abs() < 1e-5),
        "the softmax is {found:?}"
    );
    Ok(())
}

pub fn cufft(context: &Context) -> Result<()> {
    let bridge = bridge_to(cufft::sys::is_culib_present, context)?;
    let (stream, kind) = (bridge.stream(), cufft::sys::cufftType::CUFFT_R2C);
    let plan = CudaFft::plan_1d(4, kind, 1, bridge.cuda_stream().clone())?;
    let (mut impulse, mut spectrum) = (
        stream.upload(&[2f32, 0.0, 0.0, 0.0])?,
        stream.zeroed::<[f32; 2]>(3)?,
    );
    // cuFFT may use its input as scratch memory, so that is lent as written too.
    // SAFETY: the plan turns four numbers into three pairs, and a buffer is aligned for those.
    unsafe {
        bridge.lend((&mut impulse, &mut spectrum), |(impulse, spectrum)| {
            plan.exec_r2c(&impulse, &mut spectrum.cast())
        })
    }??;
    let found = stream.download(&spectrum)?;
    ensure!(found == [[2.0, 0.0]; 3], "the spectrum is {found:?}");
    Ok(())
}

pub fn curand(context: &Context) -> Result<()> {
    let bridge = bridge_to(curand::sys::is_culib_present, context)?;
    let (stream, rng) = (
        bridge.stream(),
        CudaRng::new(1, bridge.cuda_stream().clone())?,
    );
    let mut numbers = stream.zeroed::<f32>(8)?;
    // SAFETY: cuRAND fills as many elements as the slice has.
    unsafe {
        bridge.lend(numbers.region_mut(4..)?, |mut half| {
            rng.fill_with_uniform(&mut half)
        })
    }??;
    let found = stream.download(&numbers)?;
    let is_drawn = |it: &f32| *it > 0.0 && *it <= 1.0;
    ensure!(
        found[..4] == [0.0; 4] && found[4..].iter().all(is_drawn),
        "the numbers are {found:?}"
    );
    Ok(())
}
