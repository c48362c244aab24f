use super::*;

#[test]
fn magic_division_is_exact_up_to_63_bits() {
    for len in [
        1,
        2,
        3,
        7,
        510,
        4096,
        (1 << 32) - 1,
        (1 << 32) + 1,
        (1 << 40) + 12345,
    ] {
        let mut axis = Axis {
            len,
            ..Axis::default()
        };
        axis.prepare_division();
        let top = (u64::MAX >> 1) / len * len;
        for n in [0, len - 1, len, 5 * len - 1, 1 << 32, top - 1, top] {
            let high = ((u128::from(n) * u128::from(axis.magic)) >> 64) as u64;
            assert_eq!((high + n) >> axis.shift, n / len, "{n} / {len}");
        }
    }
}
