//! The suite `loading`.

cuda_safe_tests::suite![];
