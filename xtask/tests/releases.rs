//! The simulator keeps up with the bindings.

#[test]
fn the_newest_simulator_plays_the_release_of_the_snapshot() {
    let [.., newest] = include!("../../tests/sim/src/releases.in");
    let snapshot = include_str!("../../cuda-sys/snapshot/bindings.rs");
    let banner = snapshot.lines().next().unwrap();
    assert!(
        banner.contains(&format!(" from CUDA {newest}. ")),
        "the simulator's releases end at {newest}, but the snapshot says: {banner}"
    );
}
