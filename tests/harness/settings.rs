//! The environment variables that scale, seed and time the tests.

use std::env;
use std::time::Duration;

use fastrand::Rng;

use crate::is_simulated;

const COUNT: &str = "CUDA_SAFE_TEST_COUNT";
const SEED: &str = "CUDA_SAFE_TEST_SEED";
const TIMEOUT: &str = "CUDA_SAFE_TEST_TIMEOUT";

/// How many cases, steps or rounds to run on the driver under test.
///
/// `CUDA_SAFE_TEST_COUNT` replaces the number (`1000000`) or scales it (`10%`).
pub fn count(simulated: usize, real: usize) -> usize {
    let usual = if is_simulated() { simulated } else { real };
    read(COUNT, |text| scale(usual, text)).unwrap_or(usual)
}

/// The seed of this run: `CUDA_SAFE_TEST_SEED`, or 1.
pub fn seed() -> u64 {
    read(SEED, |text| text.parse().ok()).unwrap_or(1)
}

/// A generator that starts from [`seed`], whichever tests ran before.
pub fn rng() -> Rng {
    Rng::with_seed(seed())
}

/// The time limit that replaces every test's own, if `CUDA_SAFE_TEST_TIMEOUT` gives one.
pub(crate) fn timeout() -> Option<Duration> {
    read(TIMEOUT, |text| text.parse().ok()).map(Duration::from_secs)
}

/// Reads a setting. A malformed one panics, since ignoring it would pass a run that was not made.
fn read<T>(name: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let text = env::var(name).ok()?;
    Some(parse(&text).unwrap_or_else(|| panic!("{name} must be a whole number, not `{text}`")))
}

/// Applies a number or a percentage. The result is at least 1, so that a test still checks.
fn scale(usual: usize, setting: &str) -> Option<usize> {
    let count = match setting.strip_suffix('%') {
        Some(percent) => usual.checked_mul(percent.parse().ok()?)? / 100,
        None => setting.parse().ok()?,
    };
    Some(count.max(1))
}

#[cfg(test)]
mod tests {
    use super::scale;

    #[test]
    fn a_count_is_replaced_or_scaled_and_never_zero() {
        assert_eq!(scale(2_000, "1000000"), Some(1_000_000));
        assert_eq!(scale(2_000, "10%"), Some(200));
        assert_eq!(scale(5, "1%"), Some(1));
        assert_eq!(scale(5, "many"), None);
    }
}
