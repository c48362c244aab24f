//! What a graph keeps: constants from the host, results from a pool, and its streams' priorities.

use super::support::{numbers, start, values};
use crate::common::assert_refused;
use cuda_safe::{GraphPool, Result};
use cuda_safe_tests::{TestResult, sim, tests};

tests![
    each_replay_uploads_the_bytes_that_a_host_slice_had,
    a_result_from_a_pool_survives_the_replays_of_other_graphs,
    many_outputs_take_one_stream_to_be_zeroed.sim_only(),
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

fn many_outputs_take_one_stream_to_be_zeroed() -> TestResult {
    let (stream, _) = start()?;
    let outputs = |_: &_| {
        (0..50)
            .map(|_| stream.zeroed::<u32>(1))
            .collect::<Result<Vec<_>>>()
    };
    sim().reset_calls();
    let (_graph, outputs) = stream.capture(outputs)?;
    assert_eq!(sim().count("cuStreamCreateWithPriority"), 1);
    assert_eq!(values(&stream, [&outputs[0], &outputs[49]]), [0; 2]);
    Ok(())
}

/// The driver does not report how a graph was instantiated. But it refuses to change a priority that the graph goes by.
fn nodes_have_priorities_only_where_the_streams_differ() -> TestResult {
    let (main, kernels) = start()?;
    let (context, [one, mut a, mut b]) = (main.context(), numbers(&main, [1, 0, 0]));
    let urgent = *context.stream_priorities()?.start();
    let mut record = |priorities: [i32; 2]| -> Result<_> {
        let [first, second] = priorities.map(|it| context.new_stream_with_priority(it).unwrap());
        let capture = first.begin_capture()?;
        capture.add_stream(&second)?;
        kernels.add(&first, 1, &mut a, &one)?;
        kernels.add(&second, 1, &mut b, &one)?;
        Ok((capture, [first, second]))
    };
    let (capture, _streams) = record([0, 0])?;
    let mut graph = capture.end()?;
    for (priorities, is_in_place) in [
        ([urgent, urgent], true),
        ([0, urgent], false),
        ([0, urgent], true),
        ([urgent, 0], false),
        ([0, 0], false),
    ] {
        let (raw, (capture, _streams)) = (graph.as_raw(), record(priorities)?);
        graph.update(capture)?;
        assert_eq!(graph.as_raw() == raw, is_in_place, "{priorities:?}");
        main.replay(&graph)?;
    }
    assert_eq!(values(&main, [&a, &b]), [5, 5]);
    Ok(())
}
