//! Replaying graphs, and updating them.

use anyhow::{Result, ensure};
use cuda_safe::sys::CUgraph;
use cuda_safe::{Capture, Stream};

use super::Outcome;
use super::add::{Add, LEN};
use super::calls::{self, Words, words};
use crate::contest::{Contest, wall};
use crate::raw::{self, RawGraph, cu};
use crate::rig::Rig;

/// A graph over many buffers, two of which are written before each replay. Only the replay is timed.
pub fn replay(rig: &Rig, _: &str) -> Result<Outcome> {
    /// Replays between two synchronizations.
    const REPLAYS: u32 = 4;
    let (stream, add) = (rig.context.new_stream()?, Add(rig.module.function("add")?));
    let buffers = (0..rig.size(1000, 6)).map(|_| stream.zeroed(LEN));
    let mut buffers = buffers.collect::<Result<Vec<Words>, _>>()?;
    // Each launch adds two buffers into the next, the last of which is then read by none.
    let (graph, ()) = stream.capture(|_| {
        (2..buffers.len()).step_by(2).try_for_each(|at| {
            let (before, after) = buffers.split_at_mut(at);
            add.ours(&stream, (&mut after[0], &before[at - 2], &before[at - 1]))
        })?;
        let last = buffers.last_mut();
        anyhow::Ok(last.map_or(Ok(()), |last| stream.fill(last, 0))?)
    })?;
    let (stream, last) = (&stream, buffers.len() - 2);
    let (inputs, on) = ([buffers[0].as_raw(), buffers[1].as_raw()], stream.as_raw());

    let mut contest = Contest::new(&mut buffers);
    contest.add("ours", |buffers| {
        let mut time = 0.0;
        for value in 1..=REPLAYS {
            buffers[..2]
                .iter_mut()
                .try_for_each(|input| stream.fill(input, value))?;
            time += wall(1, || Ok(stream.replay(&graph)?))?;
        }
        stream.synchronize()?;
        Ok(time / f64::from(REPLAYS))
    });
    // SAFETY: the graph and its buffers are alive, and only this stream uses them.
    contest.add("driver", |_| unsafe {
        let mut time = 0.0;
        for value in 1..=REPLAYS {
            inputs
                .iter()
                .try_for_each(|&input| cu!(cuMemsetD32Async(input, value, LEN, on)))?;
            time += wall(1, || cu!(cuGraphLaunch(graph.as_raw(), on)))?;
        }
        raw::synchronize(stream)?;
        Ok(time / f64::from(REPLAYS))
    });
    contest.check(
        |buffers| Ok(stream.fill(&mut buffers[last], 0)?),
        |buffers| {
            ensure!(
                stream.download(&buffers[last])? == [2 * REPLAYS; LEN],
                "the result is wrong"
            );
            Ok(())
        },
    )?;
    Ok(contest.run(rig.rounds(2.0, 51))?.into())
}

/// A forward pass: each layer adds its weights to the last one's output, which is a temporary.
struct Forward {
    /// Every layer's kernel.
    add: Add,
    /// Where it is captured and replayed.
    stream: Stream,
    /// One buffer for each layer, and one for the input.
    weights: Vec<Words>,
    /// The two temporaries of a program that has planned its memory by hand.
    planned: [Words; 2],
    /// What all weights add up to.
    expected: Vec<u32>,
}

impl Forward {
    /// Uploads the weights.
    fn new(rig: &Rig) -> Result<Self> {
        let stream = rig.context.new_stream()?;
        let values = Vec::from_iter((0..=rig.size(500, 5)).map(|layer| words(layer, LEN as u32)));
        let total =
            |at: usize| (values.iter()).fold(0u32, |sum, layer| sum.wrapping_add(layer[at]));
        Ok(Self {
            add: Add(rig.module.function("add")?),
            weights: (values.iter().map(|layer| stream.upload(layer))).collect::<Result<_, _>>()?,
            planned: [stream.zeroed(LEN)?, stream.zeroed(LEN)?],
            expected: (0..LEN).map(total).collect(),
            stream,
        })
    }

    /// Captures it through the library.
    fn capture(&self, result: &mut Words) -> Result<Capture> {
        let (stream, capture) = (&self.stream, self.stream.begin_capture()?);
        let (first, last, mut input) = (&self.weights[0], self.weights.len() - 1, None);
        for weights in &self.weights[1..last] {
            // SAFETY: the launch writes every element.
            let mut output: Words = unsafe { stream.uninit(LEN) }?;
            (self.add).ours(
                stream,
                (&mut output, input.as_ref().unwrap_or(first), weights),
            )?;
            input = Some(output);
        }
        let args = (result, input.as_ref().unwrap_or(first), &self.weights[last]);
        self.add.ours(stream, args).map(|()| capture)
    }

    /// Captures it through the driver, with allocation nodes or with the planned temporaries.
    fn capture_raw(&self, result: &Words, has_nodes: bool) -> Result<CUgraph> {
        let (on, last) = (self.stream.as_raw(), self.weights.len() - 1);
        let (mut input, planned) = (
            self.weights[0].as_raw(),
            self.planned.each_ref().map(Words::as_raw),
        );
        // SAFETY: only this stream uses the buffers, and each allocation is freed once, after its last use.
        raw::capture(&self.stream, || unsafe {
            for layer in 1..=last {
                let mut output = if layer == last {
                    result.as_raw()
                } else {
                    planned[layer % 2]
                };
                if has_nodes && layer < last {
                    cu!(cuMemAllocAsync(&mut output, size_of::<[u32; LEN]>(), on))?;
                }
                (self.add).raw(&self.stream, [output, input, self.weights[layer].as_raw()])?;
                if has_nodes && layer > 1 {
                    cu!(cuMemFreeAsync(input, on))?;
                }
                input = output;
            }
            Ok(())
        })
    }

    /// Checks each contender, and runs the contest.
    fn judge(&self, rig: &Rig, mut contest: Contest<'_, Words>) -> Result<Outcome> {
        contest.check(
            |result| {
                self.stream.fill(result, 0)?;
                Ok(self.stream.synchronize()?)
            },
            |result| calls::verify(&self.stream, &*result, &self.expected),
        )?;
        Ok(contest.run(rig.rounds(2.0, 51))?.into())
    }
}

/// Replays a forward pass to its end.
pub fn forward(rig: &Rig, _: &str) -> Result<Outcome> {
    let pass = Forward::new(rig)?;
    let (stream, mut result) = (&pass.stream, pass.stream.zeroed(LEN)?);
    let ours = pass.capture(&mut result)?.end()?;
    // SAFETY: the graph is new, and is dropped before its memory.
    let theirs = unsafe { RawGraph::new(pass.capture_raw(&result, false)?) }?;
    let mut contest = Contest::new(&mut result);
    contest.add("ours", |_| {
        wall(1, || {
            Ok(stream.replay(&ours).and_then(|()| stream.synchronize())?)
        })
    });
    contest.add("driver", |_| wall(1, || theirs.run(stream)));
    pass.judge(rig, contest)
}

/// Captures a forward pass again, and updates its graph. A replay follows, which is not timed.
pub fn update(rig: &Rig, _: &str) -> Result<Outcome> {
    let pass = &Forward::new(rig)?;
    let (stream, mut result) = (&pass.stream, pass.stream.zeroed(LEN)?);
    let mut ours = pass.capture(&mut result)?.end()?;
    let mut theirs = Vec::new();
    // The simulator has no allocation nodes.
    for (name, has_nodes) in [("driver", false), ("driver_nodes", true)]
        .into_iter()
        .take(rig.size(2, 1))
    {
        // SAFETY: the graph is new, and is dropped before its memory.
        theirs.push((name, has_nodes, unsafe {
            RawGraph::new(pass.capture_raw(&result, has_nodes)?)
        }?));
    }
    let mut contest = Contest::new(&mut result);
    contest.add("ours", |result| {
        let time = wall(1, || Ok(ours.update(pass.capture(result)?)?))?;
        stream.replay(&ours)?;
        stream.synchronize()?;
        Ok(time)
    });
    for (name, has_nodes, graph) in &theirs {
        contest.add(name, move |result| {
            // SAFETY: as above.
            let time = wall(1, || unsafe {
                graph.update(pass.capture_raw(result, *has_nodes)?)
            })?;
            graph.run(stream).map(|()| time)
        });
    }
    pass.judge(rig, contest)
}
