//! Runs cudarc's cuBLAS, cuBLASLt, cuDNN, cuFFT, cuRAND and NCCL on the memory of the crate `cuda-safe`. Each call is ordered like
//! a launch: against other streams, against the memory's drop, and in a captured graph.
//!
//! ```rust,no_run
//! # #[cfg(feature = "cublas")] {
//! use cuda_safe_cudarc::Bridge;
//! use cudarc::cublas::{Gemm, GemmConfig, sys::cublasOperation_t::CUBLAS_OP_N};
//!
//! let stream = cuda_safe::Device::get(0)?.primary_context()?.new_stream()?;
//! let (a, b, mut c) = (stream.upload(&[1f32; 4])?, stream.upload(&[2f32; 4])?, stream.zeroed::<f32>(4)?);
//! let (transa, transb) = (CUBLAS_OP_N, CUBLAS_OP_N);
//! let config = GemmConfig { transa, transb, m: 2, n: 2, k: 2, alpha: 1.0, lda: 2, ldb: 2, beta: 0.0, ldc: 2 };
//!
//! let bridge = Bridge::new(&stream)?;
//! let blas = bridge.new_cublas()?; // with the feature `cublas`
//! // SAFETY: the matrices have the sizes in `config`.
//! unsafe { bridge.lend((&a, &b, &mut c), |(a, b, mut c)| blas.gemm(config, &a, &b, &mut c)) }??;
//! assert_eq!(stream.download(&c)?, [4.0; 4]);
//! # }
//! # anyhow::Ok(())
//! ```
//!
//! Make the other libraries' handles from `bridge.cuda_stream()`. Your own dependency on cudarc 0.19 chooses the libraries, the CUDA
//! release and the way of linking.

mod bridge;
mod link;
mod loan;
mod memory;
mod slice;

pub use bridge::Bridge;
pub use loan::Loan;
pub use memory::Memory;
pub use slice::{Slice, SliceMut};
