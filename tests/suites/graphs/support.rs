//! What the tests of edges, loops and updates share.

use crate::common::Gpu;
use cuda_safe::{DeviceBuffer, Graph, Result, Stream};
use std::sync::atomic::{AtomicUsize, Ordering};

pub(super) mod steps {
    include!("generated/steps.rs");
}

/// Returns a stream of the primary context, and the kernels of `steps.cu`.
pub(super) fn start() -> Result<(Stream, steps::Kernels)> {
    let gpu = Gpu::primary()?;
    // SAFETY: they index only their spans.
    Ok((gpu.stream, unsafe { steps::Kernels::load(&gpu.context) }?))
}

/// Returns buffers of one element each.
pub(super) fn numbers<const N: usize>(stream: &Stream, values: [u32; N]) -> [DeviceBuffer<u32>; N] {
    values.map(|value| stream.upload(&[value]).unwrap())
}

pub(super) fn values<const N: usize>(stream: &Stream, all: [&DeviceBuffer<u32>; N]) -> [u32; N] {
    all.map(|buffer| stream.download(buffer).unwrap()[0])
}

/// Returns the edges of a graph without loops, between its nodes as they are counted in the order of the capture.
pub(super) fn edges(graph: &Graph) -> Vec<[usize; 2]> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let name = (std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
    let path = std::env::temp_dir().join(format!("cuda-safe-edges-{name:?}.dot"));
    graph.write_dot(&path).unwrap();
    let text = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    let number = |side: &str| side.split_once("_node_")?.1.split('"').next()?.parse().ok();
    let sides = text.lines().filter_map(|line| line.split_once(" -> "));
    let mut edges =
        Vec::from_iter(sides.map(|(from, to)| [from, to].map(|it| number(it).unwrap())));
    edges.sort_unstable();
    edges
}

/// Returns the nodes that a node comes after.
pub(super) fn ancestors(edges: &[[usize; 2]], node: usize) -> Vec<usize> {
    let mut found = vec![node];
    for &[from, to] in edges.iter().rev() {
        if found.contains(&to) && !found.contains(&from) {
            found.push(from);
        }
    }
    found.sort_unstable();
    found.pop();
    found
}
