//! One binary on every release of the driver, and on none.

mod releases;

cuda_safe_tests::suite![releases];
