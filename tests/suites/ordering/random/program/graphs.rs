//! The steps of a random program that capture, update and replay.

use super::super::choose::Limits;
use super::super::op::{Memories, Op};
use super::super::part::{Memory, Part, VOLUME};
use super::{Kind, Program, rig_of};
use crate::rig::Rig;
use anyhow::{Context as _, Result};
use cuda_safe::{Capture, Graph, Stream};

const GRAPHS: usize = 3;

pub struct Captured {
    graph: Graph,
    /// Each with the index of its stream.
    ops: Vec<(Op, usize)>,
    /// The ids of the streams.
    streams: Vec<u64>,
    shares_temporaries: bool,
}

fn queue(
    rigs: &[Rig],
    ops: &[(Op, usize)],
    streams: &[&Stream],
    memories: &mut Memories,
) -> cuda_safe::Result<()> {
    ops.iter().try_for_each(|(op, index)| {
        op.queue(
            rig_of(rigs, streams[*index].context()),
            streams[*index],
            memories,
        )
    })
}

impl Program<'_> {
    fn begin(&self, streams: &[&Stream], shares_temporaries: bool) -> Result<Capture> {
        let capture = streams[0].begin_capture()?;
        streams[1..]
            .iter()
            .try_for_each(|stream| capture.add_stream(stream))?;
        if shares_temporaries {
            capture.share_temporaries(&self.pool);
        }
        Ok(capture)
    }

    pub(super) fn capture(&mut self) -> Result<()> {
        // The streams to capture move to the front.
        let mut taken = 0;
        for index in 0..self.streams.len() {
            let can = matches!(self.kinds[index], Kind::Owned | Kind::Borrowed { .. });
            if can && (taken == 0 || self.rng.bool()) {
                self.streams.swap(taken, index);
                self.kinds.swap(taken, index);
                taken += 1;
            }
        }
        if taken == 0 {
            return Ok(());
        }
        let op = |_| (self.choose().op(Limits::Capture), self.rng.usize(..taken));
        let mut ops = Vec::from_iter((0..12).map(op));
        ops.truncate(self.rng.usize(1..12));
        let (form, source) = (self.rng.u8(..3), self.choose().memory(false, None));
        let (has_output, shares_temporaries) = (self.rng.bool(), form == 2);
        let (rigs, mut output) = (self.rigs, None);
        let mut record = |streams: &[&Stream], memories: &mut Memories| {
            queue(rigs, &ops, streams, memories)?;
            if has_output {
                let allocate = if shares_temporaries {
                    Stream::zeroed_output
                } else {
                    Stream::zeroed
                };
                let output = output.insert(allocate(streams[taken - 1], VOLUME)?);
                streams[0].copy(output, memories[&source].view(&Part::whole(source))?)?;
            }
            Ok(())
        };
        let streams = Vec::from_iter(&self.streams[..taken]);
        let capture = self.begin(&streams, shares_temporaries)?;
        if form == 0 {
            capture.refuse_other_work();
            capture.allow_other_threads();
        }
        let graph = record(&streams, &mut self.memories).and_then(|()| capture.end());
        let graph = graph.with_context(|| format!("a capture of {ops:?}"))?;

        let mut streams = Vec::from_iter(self.streams[..taken].iter().map(Stream::id));
        if let Some(output) = output {
            // It takes the place of its source among the program's memories. Its graph is not updated.
            let id = self.model.0.len();
            self.model.0.push(vec![0; VOLUME]);
            self.memories.remove(&source);
            self.memories.insert(id, Memory::Device(output));
            ops.push((Op::Copy(Part::whole(id), Part::whole(source), None), 0));
            streams.clear();
        }
        if self.graphs.len() == GRAPHS {
            self.graphs.remove(0);
        }
        self.graphs.push(Captured {
            graph,
            ops,
            streams,
            shares_temporaries,
        });
        Ok(())
    }

    /// Gives a graph's kernels other factors, if its streams and its memory are still there.
    pub(super) fn update(&mut self) -> Result<()> {
        let index = self.rng.usize(..self.graphs.len());
        let Captured {
            ops,
            streams,
            shares_temporaries,
            ..
        } = &self.graphs[index];
        let find = |id: &u64| self.streams.iter().find(|stream| stream.id() == *id);
        let streams: Option<Vec<_>> = streams.iter().map(find).collect();
        let is_possible = ops.iter().all(|(op, _)| op.is_possible(&self.memories));
        let Some(streams) = streams.filter(|streams| is_possible && !streams.is_empty()) else {
            return Ok(());
        };
        let (capture, mut ops) = (self.begin(&streams, *shares_temporaries)?, ops.clone());
        for (op, _) in &mut ops {
            if let Op::Affine(_, _, factors, ..) | Op::FromZeros(_, factors, _) = op {
                *factors = [self.rng.u32(..) | 1, self.rng.u32(..)];
            }
        }
        queue(self.rigs, &ops, &streams, &mut self.memories)?;
        (self.graphs[index].graph.update(capture))
            .with_context(|| format!("an update to {ops:?}"))?;
        self.graphs[index].ops = ops;
        Ok(())
    }

    /// Replays a graph once, or on several threads at once.
    pub(super) fn replay(&mut self) -> Result<()> {
        let Captured { graph, ops, .. } = &self.graphs[self.rng.usize(..self.graphs.len())];
        let fit = Vec::from_iter(
            self.streams
                .iter()
                .filter(|stream| stream.context() == graph.context()),
        );
        let times = [1, 1, 1, 3][self.rng.usize(..4)];
        let chosen = Vec::from_iter((0..times).filter_map(|_| self.rng.choice(&fit)));
        let replayed = std::thread::scope(|scope| {
            let others = Vec::from_iter(
                chosen
                    .iter()
                    .skip(1)
                    .map(|stream| scope.spawn(|| stream.replay(graph))),
            );
            let first = chosen.first().map_or(Ok(()), |stream| stream.replay(graph));
            others
                .into_iter()
                .map(|other| other.join().expect("it does not panic"))
                .fold(first, cuda_safe::Result::and)
        });
        replayed.with_context(|| format!("a replay of {ops:?} on {chosen:?}"))?;
        (0..chosen.len()).for_each(|_| ops.iter().for_each(|(op, _)| self.model.apply(op)));
        Ok(())
    }
}
