//! What the property tests share.

use proptest::test_runner::{Config, RngSeed};

/// Returns settings for `cases` cases that are the same on every run, and write no file.
pub(crate) fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
