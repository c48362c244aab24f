//! What the bridge to cudarc adds to a call of cuBLAS.

use anyhow::{Result, ensure};
use cuda_safe::DeviceBuffer;
use cuda_safe_cudarc::Bridge;
use cudarc::cublas::sys::{cublasOperation_t::CUBLAS_OP_N, is_culib_present};
use cudarc::cublas::{Gemm, GemmConfig, result::sgemm};

use super::Outcome;
use super::calls::burst;
use crate::contest::Contest;
use crate::rig::{Rig, mix};

/// The rows and the columns of each matrix.
const SIDE: usize = 32;

/// The host's time for a small product, while a second stream exists. All contenders use one handle, with its workspace.
pub fn run(rig: &Rig, _: &str) -> Result<Outcome> {
    // SAFETY: this only tries to open the library, whose initializers have no preconditions.
    if rig.context.device().name()?.contains("Simulated") || !unsafe { is_culib_present() } {
        println!("  skipped: it needs cuBLAS and a GPU");
        return Ok(Outcome::default());
    }
    let (stream, _second) = (&rig.stream, rig.context.new_stream()?);
    let bridge = Bridge::new(stream)?;
    let blas = bridge.new_cublas()?;

    // Sums of small whole numbers are exact in any order.
    let matrix =
        |seed| Vec::from_iter((0..SIDE * SIDE).map(|at| (mix((seed + at) as u64) % 8) as f32));
    let (left, right) = (matrix(0), matrix(SIDE * SIDE));
    let term = |at: usize, k| left[k * SIDE + at % SIDE] * right[at / SIDE * SIDE + k];
    let expected =
        Vec::from_iter((0..SIDE * SIDE).map(|at| (0..SIDE).map(|k| term(at, k)).sum::<f32>()));
    let (a, b) = (stream.upload(&left)?, stream.upload(&right)?);
    let mut c = stream.zeroed::<f32>(SIDE * SIDE)?;
    let [raw_a, raw_b, raw_c] = [&a, &b, &c].map(|it| it.as_raw() as *mut f32);
    let (n, op) = (SIDE as i32, CUBLAS_OP_N);
    #[rustfmt::skip]
    let config = GemmConfig { transa: op, transb: op, m: n, n, k: n, alpha: 1.0, lda: n, ldb: n, beta: 0.0, ldc: n };

    let mut contest = Contest::new(&mut c);
    contest.add("ours", |c: &mut DeviceBuffer<f32>| {
        // SAFETY: the matrices have the sizes in `config`.
        burst(stream, || unsafe {
            Ok(bridge.lend((&a, &b, &mut *c), |(a, b, mut c)| {
                blas.gemm(config, &a, &b, &mut c)
            })??)
        })
    });
    contest.add("ours_guard", |c| {
        // SAFETY: the same.
        burst(stream, || unsafe {
            let mut loan = bridge.ordered_loan((&a, &b, &mut *c))?;
            let (a, b, mut c) = loan.slices();
            Ok(blas.gemm(config, &a, &b, &mut c)?)
        })
    });
    contest.add("driver", |_| {
        let handle = *blas.handle();
        // SAFETY: the same, and only this stream uses the buffers.
        #[rustfmt::skip]
        let call = || unsafe { sgemm(handle, op, op, n, n, n, &1.0, raw_a, n, raw_b, n, &0.0, raw_c, n) };
        burst(stream, || Ok(call()?))
    });
    contest.check(
        |c| Ok(stream.fill(c, f32::NAN)?),
        |c| {
            ensure!(stream.download(&*c)? == expected, "the result is wrong");
            Ok(())
        },
    )?;
    Ok(contest.run(rig.rounds(2.0, 101))?.into())
}
