//! Comparing, hashing, cloning and taking apart.

use crate::common::{Gpu, PTX};
use cuda_safe::{Dim3, LaunchConfig, Layout, Stream, TextureOptions};
use cuda_safe_tests::{TestResult, tests};
use std::collections::HashSet;
use std::hash::Hash;

tests![
    handles_to_the_same_thing_are_equal,
    shapes_give_their_parts_back
];

#[track_caller]
fn check<T: Eq + Hash>(one: &T, same: &T, other: &T) {
    assert!(one == same && one != other);
    assert_eq!(HashSet::from([one, same, other]).len(), 2);
}

fn handles_to_the_same_thing_are_equal() -> TestResult {
    let gpu = Gpu::primary()?;
    let (context, stream) = (&gpu.context, &gpu.stream);
    // SAFETY: `stream` outlives it.
    check(
        stream,
        &unsafe { Stream::from_raw(context, stream.as_raw()) }?,
        &context.new_stream()?,
    );
    let event = stream.record_event()?;
    check(&event, &event.clone(), &stream.record_event()?);
    check(&gpu.module, &gpu.module.clone(), &context.load_ptx(PTX)?);
    check(
        &gpu.kernel("spin")?,
        &gpu.kernel("spin")?,
        &gpu.kernel("empty")?,
    );
    let mut array = stream.zeroed_array::<f32, 1>([4])?;
    let (texture, surface) = (array.texture(TextureOptions::new())?, array.surface()?);
    check(
        &texture,
        &texture.clone(),
        &array.texture(TextureOptions::new())?,
    );
    check(&surface, &surface.clone(), &array.surface()?);
    Ok(())
}

fn shapes_give_their_parts_back() -> TestResult {
    let layout = Layout::pitched([2, 3], 8);
    assert_eq!(
        (layout.shape(), layout.strides(), layout.len()),
        ([2, 3], [8, 1], 6)
    );
    assert_eq!(
        cuda_safe::View::from_slice(&[0u8; 16], layout)?.layout(),
        layout
    );
    let size = Dim3::from([4, 5]);
    assert_eq!(
        (size.x(), size.y(), size.z(), size.into()),
        (4, 5, 1, [4, 5, 1])
    );
    let config = LaunchConfig::new(4, 32).shared_memory(64).cluster(2);
    assert_eq!(
        (config.shared_memory_bytes(), config.cluster_size()),
        (64, Some([2, 1, 1]))
    );
    assert!(!config.is_cooperative() && config.cooperative().is_cooperative());
    Ok(())
}
