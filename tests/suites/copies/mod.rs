//! The suite `copies`.

cuda_safe_tests::suite![];
