//! The decode loop for one batch size, as a graph that runs until every text has ended.

use crate::cache::Cache;
use crate::engine::Settings;
use crate::model::Model;
use crate::ops::{Ops, Rows};
use crate::tensor::Tensor;
use anyhow::{Result, ensure};
use cuda_safe::{DeviceBuffer, Graph, GraphPool, Stream};

/// Stands where there is no token or no page. A kernel that took it for one would stop at its check of the index.
const NONE: u32 = u32::MAX;

/// What has been added to a prompt.
pub struct Completion {
    /// They include the token that has ended the text, if one has.
    pub tokens: Vec<u32>,
    /// The logits that chose the last of them.
    pub last_logits: Vec<f32>,
    /// How many passes through the model its batch took.
    pub rounds: u32,
}

/// Texts that are decoded together. The cache has all but the last token of each prompt.
pub struct Batch<'a> {
    pub prompts: &'a [Vec<u32>],
    /// The pages of each text.
    pub tables: &'a [Vec<u32>],
    pub new_tokens: usize,
}

/// Where each text of a batch stands. The host sets it before a replay, and each round moves it on.
struct State {
    tokens: DeviceBuffer<u32>,
    positions: DeviceBuffer<u32>,
    /// How many tokens each text may still get.
    left: DeviceBuffer<u32>,
    tables: DeviceBuffer<u32>,
    rounds: DeviceBuffer<u32>,
}

impl State {
    fn new(stream: &Stream, count: usize, max_pages: usize) -> Result<Self> {
        Ok(Self {
            tokens: stream.zeroed(count)?,
            positions: stream.zeroed(count)?,
            left: stream.zeroed(count)?,
            tables: stream.zeroed(count * max_pages)?,
            rounds: stream.zeroed(1)?,
        })
    }

    /// Starts each text at the last token of its prompt.
    fn set(&mut self, stream: &Stream, batch: &Batch) -> Result<()> {
        let last = |prompt: &Vec<u32>| (prompt[prompt.len() - 1], prompt.len() as u32 - 1);
        let (tokens, positions): (Vec<_>, Vec<_>) = batch.prompts.iter().map(last).unzip();
        let mut tables = vec![NONE; self.tables.len()];
        for (row, table) in tables
            .chunks_mut(self.tables.len() / tokens.len())
            .zip(batch.tables)
        {
            row[..table.len()].copy_from_slice(table);
        }
        stream.copy(&mut self.tokens, &tokens)?;
        stream.copy(&mut self.positions, &positions)?;
        stream.copy(&mut self.tables, &tables)?;
        stream.fill(&mut self.rounds, 0)?;
        Ok(stream.fill(&mut self.left, batch.new_tokens as u32)?)
    }

    fn rows(&self) -> Result<Rows<'_>> {
        let count = self.tokens.len();
        Ok(Rows {
            tokens: self.tokens.region(..)?,
            positions: self.positions.region(..)?,
            tables: self.tables.view([count, self.tables.len() / count])?,
        })
    }
}

pub struct Decoder {
    graph: Graph,
    state: State,
    /// For each text and position, the token that was chosen to follow it.
    chosen: DeviceBuffer<u32>,
    last_logits: Tensor,
}

impl Decoder {
    /// Captures the loop for batches of this one's size.
    pub fn capture(
        ops: &Ops,
        model: &Model,
        cache: &Cache,
        pool: &GraphPool,
        settings: &Settings,
        batch: &Batch,
    ) -> Result<Self> {
        let (stream, count, max_len) = (&ops.stream, batch.prompts.len(), settings.max_len);
        let mut state = State::new(stream, count, settings.max_pages())?;
        // cuBLAS loads a kernel at its first use, which must not be in a capture. The first round repeats this step.
        state.set(stream, batch)?;
        model.logits(ops, cache, state.rows()?)?;

        let (graph, (chosen, last_logits)) = stream.capture(|capture| {
            capture.share_temporaries(pool);
            let (mut goes_on, stops) =
                (stream.upload(&[1u32])?, stream.upload(&model.config.stops)?);
            let logits = Tensor::zeros(stream, model.dtype(), &[count, model.config.vocabulary])?;
            let mut chosen = stream.zeroed(count * max_len)?;
            stream.fill(&mut chosen, NONE)?;

            stream.repeat_while(&goes_on, max_len as u32).body(|| {
                logits.copy_from(stream, &model.logits(ops, cache, state.rows()?)?)?;
                let next = ops.argmax(&logits)?;
                stream.fill(&mut goes_on, 0)?;
                ops.kernels.advance(
                    stream,
                    count,
                    chosen.view_mut([count, max_len])?,
                    &mut state.tokens,
                    &mut state.positions,
                    &mut state.left,
                    &mut goes_on,
                    &mut state.rounds,
                    &next,
                    &stops,
                )?;
                anyhow::Ok(())
            })?;
            anyhow::Ok((stream.keep_output(&chosen)?, logits.keep(stream)?))
        })?;
        Ok(Self {
            graph,
            state,
            chosen,
            last_logits,
        })
    }

    /// Decodes a batch of its size, and waits for the result.
    pub fn run(
        &mut self,
        stream: &Stream,
        cache: &Cache,
        batch: &Batch,
    ) -> Result<Vec<Completion>> {
        let tables = batch.tables;
        self.state.set(stream, batch)?;
        // The graph was captured with the whole cache. This leaves the other pages to other streams meanwhile.
        // SAFETY: the kernels reach the cache only through the state's tables, which list just these pages.
        unsafe { stream.replay_partial(&self.graph, &[cache.only(tables)?]) }?;

        let rounds = stream.download(&self.state.rounds)?[0];
        let chosen = stream.download(&self.chosen)?;
        let logits = self.last_logits.to_vec(stream)?;
        ensure!(
            !logits.iter().any(|logit| logit.is_nan()),
            "the model's logits are not numbers; its weights are damaged, or overflow their type"
        );
        let chosen = chosen.chunks(chosen.len() / tables.len());
        let logits = logits.chunks(logits.len() / tables.len());
        let completion = |(chosen, logits): (&[u32], &[f32])| Completion {
            tokens: chosen.iter().copied().filter(|&it| it != NONE).collect(),
            last_logits: logits.to_vec(),
            rounds,
        };
        Ok(chosen.zip(logits).map(completion).collect())
    }
}
