//! Takes prompts through the model: each alone into the cache, and then batches of them through the decode loop.

use crate::cache::Cache;
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::decoder::{Batch, Completion, Decoder};
use crate::model::Model;
use crate::ops::{Ops, Rows};
use anyhow::{Result, bail, ensure};
use cuda_safe::{Device, GraphPool, Layout};
use std::collections::btree_map::{BTreeMap, Entry};
use std::path::Path;

/// What an engine has room for. All the numbers are above 0.
#[derive(Clone, Copy)]
pub struct Settings {
    /// The most texts that are decoded together.
    pub max_batch: usize,
    /// The most tokens in a text, with its prompt.
    pub max_len: usize,
    /// How many positions a page of the cache holds.
    pub page_len: usize,
    pub uses_cublas: bool,
}

impl Settings {
    /// Returns the most pages that a text needs.
    pub fn max_pages(&self) -> usize {
        self.max_len.div_ceil(self.page_len)
    }
}

pub struct Engine {
    settings: Settings,
    /// One for each batch size that has come so far.
    decoders: BTreeMap<usize, Decoder>,
    /// They never run at once, so they share their temporaries.
    pool: GraphPool,
    cache: Cache,
    model: Model,
    ops: Ops,
}

impl Engine {
    /// Loads the checkpoint in `folder` onto the first GPU.
    pub fn load(folder: &Path, settings: Settings) -> Result<Self> {
        let (config, checkpoint) = (Config::load(folder)?, Checkpoint::open(folder)?);
        ensure!(
            settings.max_len <= config.max_len,
            "a text may reach {} tokens, and the model's max_position_embeddings is {}",
            settings.max_len,
            config.max_len
        );
        let ops = Ops::new(&Device::get(0)?.primary_context()?, settings.uses_cublas)?;
        let model = Model::load(&ops.stream, config, &checkpoint, settings.max_len)?;
        let pages = settings.max_batch * settings.max_pages();
        Ok(Self {
            settings,
            decoders: BTreeMap::new(),
            pool: GraphPool::new(),
            cache: Cache::new(
                &ops.stream,
                &model.config,
                model.dtype(),
                pages,
                settings.page_len,
            )?,
            model,
            ops,
        })
    }

    /// Adds tokens to each prompt until one ends the text, or until there are `new_tokens`.
    pub fn generate(&mut self, prompts: &[Vec<u32>], new_tokens: usize) -> Result<Vec<Completion>> {
        prompts
            .iter()
            .try_for_each(|prompt| self.check(prompt, new_tokens))?;
        let mut all = Vec::new();
        for prompts in prompts.chunks(self.settings.max_batch) {
            let tables = self
                .cache
                .take(prompts.iter().map(|it| it.len() + new_tokens))?;
            let completions = self.complete(&Batch {
                prompts,
                tables: &tables,
                new_tokens,
            });
            self.cache.give_back(tables);
            all.extend(completions?);
        }
        Ok(all)
    }

    fn check(&self, prompt: &[u32], new_tokens: usize) -> Result<()> {
        let (vocabulary, max_len) = (self.model.config.vocabulary, self.settings.max_len);
        ensure!(
            !prompt.is_empty() && new_tokens > 0,
            "a text needs a prompt and a new token"
        );
        ensure!(
            prompt.len().saturating_add(new_tokens) <= max_len,
            "{} tokens and {new_tokens} new ones are more than the engine's {max_len}",
            prompt.len()
        );
        match prompt.iter().find(|&&token| token as usize >= vocabulary) {
            Some(token) => bail!("there is no token {token} in a vocabulary of {vocabulary}"),
            None => Ok(()),
        }
    }

    fn complete(&mut self, batch: &Batch) -> Result<Vec<Completion>> {
        for (prompt, table) in batch.prompts.iter().zip(batch.tables) {
            self.prefill(&prompt[..prompt.len() - 1], table)?;
        }
        let Self {
            ops,
            model,
            cache,
            pool,
            settings,
            ..
        } = self;
        let decoder = match self.decoders.entry(batch.prompts.len()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                place.insert(Decoder::capture(ops, model, cache, pool, settings, batch)?)
            }
        };
        decoder.run(&ops.stream, cache, batch)
    }

    /// Puts the first tokens of a text into its pages, all in one pass.
    fn prefill(&self, tokens: &[u32], table: &[u32]) -> Result<()> {
        if tokens.is_empty() {
            return Ok(());
        }
        let (stream, count) = (&self.ops.stream, tokens.len());
        let (tokens, table) = (stream.upload(tokens)?, stream.upload(table)?);
        let positions = stream.upload(&Vec::from_iter(0..count as u32))?;
        let rows = Rows {
            tokens: tokens.region(..)?,
            positions: positions.region(..)?,
            // Every row has the same pages.
            tables: table.view(Layout::strided([count, table.len()], [0, 1]))?,
        };
        self.model.forward(&self.ops, &self.cache, rows).map(drop)
    }
}
