//! The suite `ordering`.

cuda_safe_tests::suite![];
