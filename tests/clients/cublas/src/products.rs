//! cuBLAS on our buffers.

use anyhow::{Context as _, Result, ensure};
use cuda_safe::{Context, DeviceBuffer, LaunchConfig, Stream};
use cuda_safe_cudarc::Bridge;
use cudarc::cublas::sys::cublasOperation_t::CUBLAS_OP_N;
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::CudaContext;

/// The product is M by K times K by N, with all three in column order.
pub const M: usize = 192;
pub const K: usize = 160;
pub const N: usize = 224;

const CONFIG: GemmConfig<f32> = GemmConfig {
    transa: CUBLAS_OP_N,
    transb: CUBLAS_OP_N,
    m: M as i32,
    n: N as i32,
    k: K as i32,
    alpha: 1.0,
    lda: M as i32,
    ldb: K as i32,
    beta: 0.0,
    ldc: M as i32,
};

/// Small whole numbers, whose products and sums are exact in `f32` in any order.
pub fn matrix(len: usize, seed: usize) -> Vec<f32> {
    (0..len)
        .map(|at| ((at * at + seed * at) % 13) as f32 - 6.0)
        .collect()
}

pub fn product(a: &[f32], b: &[f32]) -> Vec<f32> {
    let element = |at| (0..K).map(|k| a[k * M + at % M] * b[at / M * K + k]).sum();
    (0..M * N).map(element).collect()
}

/// The factors and their product.
struct Matrices {
    a: DeviceBuffer<f32>,
    b: DeviceBuffer<f32>,
    c: DeviceBuffer<f32>,
}

impl Matrices {
    fn new(stream: &Stream) -> Result<Self> {
        Ok(Self {
            a: stream.zeroed(M * K)?,
            b: stream.zeroed(K * N)?,
            c: stream.zeroed(M * N)?,
        })
    }

    fn multiply(&mut self, bridge: &Bridge, blas: &CudaBlas) -> Result<()> {
        // SAFETY: the matrices have the sizes in `CONFIG`.
        unsafe {
            bridge.lend((&self.a, &self.b, &mut self.c), |(a, b, mut c)| {
                blas.gemm(CONFIG, &a, &b, &mut c)
            })
        }??;
        Ok(())
    }

    /// Has `multiply` work on `compute`, between writes and a read on another stream.
    ///
    /// Each stream is held up in turn, so that a missing wait on either gives a wrong product. The first round has
    /// cuBLAS load its kernels, which may wait for the whole GPU.
    fn check(
        &mut self,
        compute: &Stream,
        multiply: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (context, ptx) = (
            compute.context(),
            include_str!("../../../kernels/common.ptx"),
        );
        let (transfer, spin) = (
            context.new_stream()?,
            context.load_ptx(ptx)?.function("spin")?,
        );
        for (round, slow) in [compute, &transfer, compute].into_iter().enumerate() {
            let (left, right) = (matrix(M * K, round + 1), matrix(K * N, round + 5));
            let (next_a, next_b) = (transfer.upload(&left)?, transfer.upload(&right)?);
            // SAFETY: the kernel takes a time in nanoseconds, and touches no memory.
            unsafe { slow.launch(&spin, LaunchConfig::new(1, 1), (30_000_000u64,)) }?;
            transfer.copy(&mut self.a, &next_a)?;
            transfer.copy(&mut self.b, &next_b)?;
            multiply(self)?;
            transfer.fill(&mut self.a, f32::NAN)?;
            ensure!(
                transfer.download(&self.c)? == product(&left, &right),
                "the product of round {round} is wrong"
            );
        }
        Ok(())
    }
}

pub fn eagerly(context: &Context) -> Result<()> {
    let stream = context.new_stream()?;
    let bridge = Bridge::new(&stream)?;
    let blas = bridge.new_cublas()?;
    let mut all = Matrices::new(&stream)?;
    all.check(&stream, |all| all.multiply(&bridge, &blas))?;
    all.check(&stream, |all| {
        // SAFETY: the matrices have the sizes in `CONFIG`.
        unsafe {
            let mut loan = bridge.ordered_loan((&all.a, &all.b, &mut all.c))?;
            let (a, b, mut c) = loan.slices();
            Ok(blas.gemm(CONFIG, &a, &b, &mut c)?)
        }
    })
}

pub fn on_another_stream(context: &Context) -> Result<()> {
    let bridge = Bridge::new(&context.new_stream()?)?;
    let blas = CudaBlas::new(CudaContext::new(0)?.new_stream()?)?;
    let mut all = Matrices::new(bridge.stream())?;
    all.check(bridge.stream(), |all| all.multiply(&bridge, &blas))
}

pub fn in_a_capture(context: &Context) -> Result<()> {
    let (stream, other) = (context.new_stream()?, context.new_stream()?);
    let bridge = Bridge::new(&stream)?;
    let (blas, mut all) = (bridge.new_cublas()?, Matrices::new(&stream)?);
    // cuBLAS loads a kernel at its first use.
    all.multiply(&bridge, &blas)?;
    let capture = stream.begin_capture()?;
    all.multiply(&bridge, &blas)?;
    let graph = capture.end()?;
    all.check(&other, |_| Ok(other.replay(&graph)?))?;

    // Here the product runs beside one fill, and after another.
    let (mut unrelated, capture) = (stream.zeroed::<u8>(1)?, stream.begin_capture()?);
    // SAFETY: cuBLAS touches only what is lent, and the workspace.
    unsafe { capture.trust_claims() };
    stream.fill(&mut all.c, f32::NAN)?;
    stream.fill(&mut unrelated, 1)?;
    all.multiply(&bridge, &blas)?;
    stream.fill(&mut all.b, f32::NAN)?;
    let graph = capture.end()?;
    all.check(&other, |_| Ok(other.replay(&graph)?))
        .context("with trusted claims")
}

/// Adds up a product for a few rounds. Its sums are long, so that cuBLAS splits them and needs its workspace.
pub fn in_a_loop(context: &Context) -> Result<()> {
    const ROUNDS: u32 = 5;
    let (side, depth) = (16, 1 << 15);
    let config = GemmConfig {
        m: side,
        n: side,
        k: depth,
        lda: side,
        ldb: depth,
        beta: 1.0,
        ldc: side,
        ..CONFIG
    };
    let stream = context.new_stream()?;
    let bridge = Bridge::new(&stream)?;
    let (blas, goes_on) = (bridge.new_cublas()?, stream.upload(&[1u32])?);
    let ones = stream.upload(&vec![1f32; (side * depth) as usize])?;
    let mut sums = stream.zeroed::<f32>((side * side) as usize)?;
    // SAFETY: the matrices have the sizes in `config`.
    let mut add = || unsafe {
        let memory = (&ones, &mut sums);
        anyhow::Ok(bridge.lend(memory, |(ones, mut sums)| {
            blas.gemm(config, &ones, &ones, &mut sums)
        })??)
    };
    add()?;
    let capture = stream.begin_capture()?;
    stream.repeat_while(&goes_on, ROUNDS).body(add)?;
    let graph = capture.end()?;
    context.new_stream()?.replay(&graph)?;
    let (found, expected) = (stream.download(&sums)?, (1 + ROUNDS) as f32 * depth as f32);
    ensure!(
        found.iter().all(|&sum| sum == expected),
        "the sums are {found:?}, and not {expected}"
    );
    Ok(())
}
