//! Llama's weights, and one pass through them.

use crate::cache::Cache;
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::ops::{Ops, Rows};
use crate::tensor::{DType, Tensor};
use anyhow::{Result, ensure};
use cuda_safe::{DeviceBuffer, Stream};

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

pub struct Model {
    pub config: Config,
    embedding: Tensor,
    layers: Vec<Layer>,
    norm: Tensor,
    head: Tensor,
    /// A cosine and a sine for each position, and each pair of a head's elements.
    turns: DeviceBuffer<[f32; 2]>,
}

struct Layer {
    attention_norm: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    mlp_norm: Tensor,
    gate: Tensor,
    up: Tensor,
    down: Tensor,
}

impl Model {
    /// Uploads the weights, for texts of up to `max_len` tokens.
    pub fn load(
        stream: &Stream,
        config: Config,
        checkpoint: &Checkpoint,
        max_len: usize,
    ) -> Result<Self> {
        let Config {
            vocabulary,
            width,
            mlp_width,
            ..
        } = config;
        let (dtype, _) = checkpoint.weight(EMBEDDING, &[vocabulary, width])?;
        let upload = |name: &str, shape: &[usize]| {
            let (own, bytes) = checkpoint.weight(name, shape)?;
            ensure!(
                own == dtype,
                "{name} is {own:?} and the embedding is {dtype:?}; save the model in one type"
            );
            Tensor::upload(stream, dtype, shape, bytes)
        };
        let [q_width, kv_width] =
            [config.heads, config.kv_heads].map(|heads| heads * config.head_width);
        let layer = |index: usize| {
            let part = |name, shape: &[usize]| {
                upload(&format!("model.layers.{index}.{name}.weight"), shape)
            };
            Ok(Layer {
                attention_norm: part("input_layernorm", &[width])?,
                query: part("self_attn.q_proj", &[q_width, width])?,
                key: part("self_attn.k_proj", &[kv_width, width])?,
                value: part("self_attn.v_proj", &[kv_width, width])?,
                output: part("self_attn.o_proj", &[width, q_width])?,
                mlp_norm: part("post_attention_layernorm", &[width])?,
                gate: part("mlp.gate_proj", &[mlp_width, width])?,
                up: part("mlp.up_proj", &[mlp_width, width])?,
                down: part("mlp.down_proj", &[width, mlp_width])?,
            })
        };
        let embedding = upload(EMBEDDING, &[vocabulary, width])?;
        Ok(Self {
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
            norm: upload("model.norm.weight", &[width])?,
            head: match config.has_tied_embeddings && !checkpoint.has(HEAD) {
                true => embedding.clone(),
                false => upload(HEAD, &[vocabulary, width])?,
            },
            embedding,
            turns: stream.upload(&turns(&config, max_len))?,
            config,
        })
    }

    pub fn dtype(&self) -> DType {
        self.embedding.dtype()
    }

    /// Adds the rows' keys and values to the cache, and returns what the last layer makes of the rows.
    pub fn forward(&self, ops: &Ops, cache: &Cache, rows: Rows) -> Result<Tensor> {
        let Config {
            heads,
            kv_heads,
            head_width,
            epsilon,
            ..
        } = self.config;
        let (count, pairs) = (rows.tokens.len(), head_width / 2);
        let turns = self.turns.view([self.turns.len() / pairs, pairs])?;
        let x = ops.embed(&self.embedding, rows.tokens)?;
        for (index, layer) in self.layers.iter().enumerate() {
            let normed = ops.rms_norm(&x, &layer.attention_norm, epsilon)?;
            let project = |weight, heads| {
                ops.linear(&normed, weight)?
                    .reshape(&[count, heads, head_width])
            };
            let (queries, keys) = (
                project(&layer.query, heads)?,
                project(&layer.key, kv_heads)?,
            );
            ops.rotate(&queries, turns, rows)?;
            ops.rotate(&keys, turns, rows)?;
            let (all_keys, all_values) = cache.layer(index)?;
            ops.store(&all_keys, &keys, rows)?;
            ops.store(&all_values, &project(&layer.value, kv_heads)?, rows)?;
            let mixed = ops.attend(&queries, &all_keys, &all_values, rows)?;
            ops.add(
                &x,
                &ops.linear(&mixed.reshape(&[count, heads * head_width])?, &layer.output)?,
            )?;

            let normed = ops.rms_norm(&x, &layer.mlp_norm, epsilon)?;
            let gate = ops.linear(&normed, &layer.gate)?;
            ops.swiglu(&gate, &ops.linear(&normed, &layer.up)?)?;
            ops.add(&x, &ops.linear(&gate, &layer.down)?)?;
        }
        Ok(x)
    }

    /// Like [`forward`](Self::forward), and returns each row's logits for its next token.
    pub fn logits(&self, ops: &Ops, cache: &Cache, rows: Rows) -> Result<Tensor> {
        let x = self.forward(ops, cache, rows)?;
        ops.linear(
            &ops.rms_norm(&x, &self.norm, self.config.epsilon)?,
            &self.head,
        )
    }
}

fn turns(config: &Config, max_len: usize) -> Vec<[f32; 2]> {
    let frequencies = Vec::from_iter((0..config.head_width / 2).map(|pair| config.frequency(pair)));
    let angles =
        (0..max_len).flat_map(|position| frequencies.iter().map(move |it| position as f32 * it));
    angles.map(|angle| [angle.cos(), angle.sin()]).collect()
}
