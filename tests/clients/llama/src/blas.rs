//! The products, through cudarc's cuBLAS.

use crate::tensor::{DType, Tensor};
use anyhow::{Context, Result, bail, ensure};
use cuda_safe::Stream;
use cuda_safe_cudarc::Bridge;
use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::sys::{cublasComputeType_t, cublasGemmAlgo_t, cudaDataType};
use cudarc::cublas::{CudaBlas, GemmConfig, result::gemm_ex};
use cudarc::driver::{DevicePtr, DevicePtrMut};
use std::ptr;

pub struct Blas {
    // The handle must be dropped before its bridge.
    handle: CudaBlas,
    bridge: Bridge,
}

impl Blas {
    pub fn new(stream: &Stream) -> Result<Self> {
        // SAFETY: it only opens NVIDIA's library.
        let is_present = unsafe { cudarc::cublas::sys::is_culib_present() };
        ensure!(
            is_present,
            "cannot find cuBLAS; add its folder to the library path, or pass --plain"
        );
        let bridge = Bridge::new(stream)?;
        let handle = bridge.new_cublas()?;
        Ok(Self { handle, bridge })
    }

    /// Sets `out` to `x` times the transpose of `weight`. The sums are of `f32`, whatever the tensors' type.
    pub fn linear(&self, out: &Tensor, x: &Tensor, weight: &Tensor) -> Result<()> {
        let sizes = match (out.shape(), x.shape(), weight.shape()) {
            (result, &[rows, inputs], &[outputs, same])
                if inputs == same && result == [rows, outputs] =>
            {
                [rows, inputs, outputs]
            }
            shapes => bail!("the shapes {shapes:?} are not those of a product"),
        };
        x.check_type(out.dtype())?;
        weight.check_type(out.dtype())?;
        let kind = match out.dtype() {
            DType::F32 => cudaDataType::CUDA_R_32F,
            DType::Bf16 => cudaDataType::CUDA_R_16BF,
        };
        let (it, a, b) = in_columns(sizes, x.bytes()?, weight.bytes()?)?;
        let stream = self.bridge.cuda_stream();
        // SAFETY: the three are contiguous, with the sizes and the type that cuBLAS is given.
        unsafe {
            self.bridge.lend((a, b, out.bytes_mut()?), |(a, b, mut c)| {
                let (a, b, c) = (
                    a.device_ptr(stream),
                    b.device_ptr(stream),
                    c.device_ptr_mut(stream),
                );
                gemm_ex(
                    *self.handle.handle(),
                    it.transa,
                    it.transb,
                    it.m,
                    it.n,
                    it.k,
                    ptr::from_ref(&it.alpha).cast(),
                    a.0 as _,
                    kind,
                    it.lda,
                    b.0 as _,
                    kind,
                    it.ldb,
                    ptr::from_ref(&it.beta).cast(),
                    c.0 as _,
                    kind,
                    it.ldc,
                    cublasComputeType_t::CUBLAS_COMPUTE_32F,
                    cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
                )
            })
        }?
        .with_context(|| format!("cuBLAS refuses {it:?} for {kind:?}"))
    }
}

/// Returns the call for `linear`, with its factors A and B.
///
/// cuBLAS reads columns, so it sees each of our matrices transposed. The transposed result is `weight` times the transposed `x`.
fn in_columns<M>(
    [rows, inputs, outputs]: [usize; 3],
    x: M,
    weight: M,
) -> Result<(GemmConfig<f32>, M, M)> {
    let (m, n, k) = (outputs.try_into()?, rows.try_into()?, inputs.try_into()?);
    let config = GemmConfig {
        transa: CUBLAS_OP_T,
        transb: CUBLAS_OP_N,
        m,
        n,
        k,
        alpha: 1.0,
        lda: k,
        ldb: k,
        beta: 0.0,
        ldc: m,
    };
    Ok((config, weight, x))
}

#[cfg(test)]
mod tests {
    use super::{CUBLAS_OP_T, GemmConfig, in_columns};

    /// The `gemm` of BLAS, in which element (i, j) of a matrix is at `i + j * ld`.
    fn gemm(it: GemmConfig<f32>, a: &[f32], b: &[f32], c: &mut [f32]) {
        let element = |matrix: &[f32], operation, ld: i32, i: i32, j: i32| {
            let (i, j) = if operation == CUBLAS_OP_T {
                (j, i)
            } else {
                (i, j)
            };
            assert!(i < ld);
            matrix[(i + j * ld) as usize]
        };
        for (i, j) in (0..it.m).flat_map(|i| (0..it.n).map(move |j| (i, j))) {
            let term =
                |at| element(a, it.transa, it.lda, i, at) * element(b, it.transb, it.ldb, at, j);
            let place = &mut c[(i + j * it.ldc) as usize];
            *place = it.alpha * (0..it.k).map(term).sum::<f32>() + it.beta * *place;
        }
    }

    #[test]
    fn a_product_in_columns_is_ours_in_rows() {
        let x = [[1., 2., 3.], [4., 5., 6.]];
        let weight = [[1., 0., 0.], [0., 0., 1.], [1., 1., 1.], [0., 10., -1.]];
        let (config, a, b) =
            in_columns([2, 3, 4], x.as_flattened(), weight.as_flattened()).unwrap();
        let mut out = [99.; 8];
        gemm(config, a, b, &mut out);
        assert_eq!(out, [1., 3., 6., 17., 4., 6., 15., 44.]);
    }
}
