//! The suite `kernels`.

cuda_safe_tests::suite![];
