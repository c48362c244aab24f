//! The suite `contexts`.

cuda_safe_tests::suite![];
