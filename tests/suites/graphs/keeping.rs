//! What a graph keeps: constants from the host, results from a pool, and its streams' priorities.

use super::support::{numbers, start, values};
use crate::common::{assert_refused, graph_over};
use cuda_safe::{Graph, GraphPool, Result};
use cuda_safe_tests::{TestResult, driver_is_at_least, skip, tests};

tests![
    each_replay_uploads_the_bytes_that_a_host_slice_had,
    a_result_from_a_pool_survives_the_replays_of_other_graphs,
    nodes_have_priorities_only_where_the_streams_differ,
];

fn each_replay_uploads_the_bytes_that_a_host_slice_had() -> TestResult {
    let (stream, kernels) = start()?;
    let mut host = vec![1u32, 2, 3, 4];
    let capture = stream.begin_capture()?;
    capture.refuse_other_work();
    let mut sum = stream.upload(&host)?;
    let columns = stream.upload(cuda_safe::View::from_slice(&host, [2, 2])?.permute([1, 0])?)?;
    kernels.add(&stream, 4, &mut sum, &columns)?;
    assert!(stream.upload::<u32>(&[])?.is_empty());
    assert_refused(
        stream.copy(&mut sum, &host),
        &["Stream::upload for constants"],
    );
    drop(columns);
    let graph = capture.end()?;
    host.fill(0);
    for _ in 0..2 {
        stream.replay(&graph)?;
        assert_eq!(stream.download(&sum)?, [2, 5, 5, 8]);
    }
    Ok(())
}

fn a_result_from_a_pool_survives_the_replays_of_other_graphs() -> TestResult {
    let ((stream, kernels), pool) = (start()?, GraphPool::new());
    let [input] = numbers(&stream, [1]);
    let forward = |bias| {
        let mut result = stream.upload(&[bias])?;
        kernels
            .add(&stream, 1, &mut result, &input)
            .map(|()| result)
    };
    let capture = |bias| {
        stream.capture(|capture| {
            capture.share_temporaries(&pool);
            stream.keep_output(&forward(bias)?)
        })
    };
    let (first, size) = (capture(10)?, pool.size());
    let second = capture(20)?;
    assert_eq!((pool.size(), values(&stream, [&first.1])), (size, [0]));
    stream.replay(&first.0).and(stream.replay(&second.0))?;
    assert_eq!(values(&stream, [&first.1, &second.1]), [11, 21]);
    assert_eq!(stream.download(&stream.keep_output(&input)?)?, [1]);
    Ok(())
}

fn uses_node_priorities(graph: &Graph) -> Result<bool> {
    let (_current, mut flags) = (graph.context().make_current()?, 0);
    // SAFETY: the graph is alive.
    let asked = unsafe { cuda_sys::cuGraphExecGetFlags(graph.as_raw(), &mut flags) };
    let by_node = cuda_sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    cuda_safe::Error::check("cuGraphExecGetFlags", asked)
        .map(|()| flags & u64::from(by_node.0) != 0)
}

fn nodes_have_priorities_only_where_the_streams_differ() -> TestResult {
    if !driver_is_at_least(12, 0) {
        skip!("a graph's flags can be read from CUDA 12.0 on");
    }
    let (main, kernels) = start()?;
    let (context, [one, mut a, mut b]) = (main.context(), numbers(&main, [1, 0, 0]));
    let urgent = context.new_stream_with_priority(*context.stream_priorities()?.start())?;
    let mut graph = graph_over([&urgent], |[urgent]| kernels.add(urgent, 1, &mut a, &one))?;
    assert!(!uses_node_priorities(&graph)?);
    for (side, differs) in [
        (&context.new_stream()?, false),
        (&urgent, true),
        (&main, false),
    ] {
        let capture = main.begin_capture()?;
        capture.add_stream(side)?;
        kernels
            .add(&main, 1, &mut a, &one)
            .and(kernels.add(side, 1, &mut b, &one))?;
        graph.update(capture)?;
        assert_eq!(uses_node_priorities(&graph)?, differs);
        main.replay(&graph)?;
    }
    assert_eq!(values(&main, [&a, &b]), [3, 3]);
    Ok(())
}
