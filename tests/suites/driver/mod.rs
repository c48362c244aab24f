//! The suite `driver`.

cuda_safe_tests::suite![];
