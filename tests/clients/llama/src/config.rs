//! A checkpoint's `config.json`, as transformers 4 and 5 write it.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use std::f32::consts::TAU;
use std::num::NonZero;
use std::path::Path;

/// The sizes and the constants of a model.
#[derive(Debug, PartialEq)]
pub struct Config {
    pub vocabulary: usize,
    pub width: usize,
    pub mlp_width: usize,
    pub layers: usize,
    pub heads: usize,
    /// Several heads of queries may share one of keys and values.
    pub kv_heads: usize,
    pub head_width: usize,
    pub max_len: usize,
    pub epsilon: f32,
    pub has_tied_embeddings: bool,
    /// The tokens that end a text.
    pub stops: Vec<u32>,
    theta: f32,
    scaling: Option<Scaling>,
}

/// How Llama 3 slows the slow rotations down further, to reach more positions.
#[derive(Debug, PartialEq)]
struct Scaling {
    factor: f32,
    low: f32,
    high: f32,
    original_len: f32,
}

#[derive(Deserialize)]
struct File {
    vocab_size: NonZero<u32>,
    hidden_size: NonZero<u32>,
    intermediate_size: NonZero<u32>,
    num_hidden_layers: NonZero<u32>,
    num_attention_heads: NonZero<u32>,
    num_key_value_heads: Option<NonZero<u32>>,
    head_dim: Option<NonZero<u32>>,
    max_position_embeddings: Option<NonZero<u32>>,
    rms_norm_eps: Option<f32>,
    tie_word_embeddings: Option<bool>,
    hidden_act: Option<String>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    quantization_config: Option<IgnoredAny>,
    // Version 5 has moved the next three into the last.
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f32>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
}

#[derive(Deserialize)]
struct Kind {
    model_type: String,
}

#[derive(Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    /// What early releases call `rope_type`.
    r#type: Option<String>,
    rope_theta: Option<f32>,
    partial_rotary_factor: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

#[derive(Deserialize)]
struct Generation {
    eos_token_id: Option<Tokens>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "eos_token_id must be a token's number, or a list of those"
)]
enum Tokens {
    One(u32),
    Many(Vec<u32>),
}

/// Reads a file of JSON. An error names the file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let read = || -> Result<T> {
        let text = std::fs::read_to_string(path)?;
        Ok(serde_json::from_str(text.trim_start_matches('\u{feff}'))?)
    };
    read().with_context(|| format!("cannot read the JSON in {}", path.display()))
}

impl Config {
    /// Reads the configuration in a checkpoint's folder, and refuses what the engine would get wrong.
    pub fn load(folder: &Path) -> Result<Self> {
        let (path, generation) = (
            folder.join("config.json"),
            folder.join("generation_config.json"),
        );
        // Another model's file lacks our sizes, and its kind is the better message.
        let Kind { model_type } = read_json(&path)?;
        ensure!(
            model_type == "llama",
            "the model_type is {model_type:?}, and only \"llama\" is supported"
        );
        let Generation { eos_token_id } = read_json(if generation.exists() {
            &generation
        } else {
            &path
        })?;
        let stops = match eos_token_id {
            None => Vec::new(),
            Some(Tokens::One(token)) => vec![token],
            Some(Tokens::Many(tokens)) => tokens,
        };
        Self::new(read_json(&path)?, stops)
            .with_context(|| format!("cannot use {}", path.display()))
    }

    fn new(file: File, stops: Vec<u32>) -> Result<Self> {
        let activation = file.hidden_act.as_deref().unwrap_or("silu");
        ensure!(
            activation == "silu",
            "the hidden_act {activation:?} is not supported"
        );
        ensure!(
            file.attention_bias != Some(true),
            "attention_bias is not supported"
        );
        ensure!(file.mlp_bias != Some(true), "mlp_bias is not supported");
        ensure!(
            file.quantization_config.is_none(),
            "a quantization_config is not supported"
        );
        let rope = file
            .rope_scaling
            .or(file.rope_parameters)
            .unwrap_or_default();
        let rotated = rope.partial_rotary_factor.or(file.partial_rotary_factor);
        ensure!(
            rotated.is_none_or(|share| share == 1.0),
            "a partial_rotary_factor is not supported"
        );

        let size = |value: NonZero<u32>| value.get() as usize;
        let (width, heads) = (size(file.hidden_size), size(file.num_attention_heads));
        let kv_heads = file.num_key_value_heads.map_or(heads, size);
        ensure!(
            heads.is_multiple_of(kv_heads),
            "num_attention_heads ({heads}) is no multiple of num_key_value_heads ({kv_heads})"
        );
        let head_width = file.head_dim.map_or(width / heads, size);
        ensure!(
            head_width > 0 && head_width.is_multiple_of(2),
            "head_dim is {head_width}, and must be even and above 0"
        );
        Ok(Self {
            vocabulary: size(file.vocab_size),
            width,
            mlp_width: size(file.intermediate_size),
            layers: size(file.num_hidden_layers),
            heads,
            kv_heads,
            head_width,
            max_len: file.max_position_embeddings.map_or(2048, size),
            epsilon: positive("rms_norm_eps", file.rms_norm_eps.or(Some(1e-6)))?,
            has_tied_embeddings: file.tie_word_embeddings.unwrap_or(false),
            stops,
            theta: positive(
                "rope_theta",
                rope.rope_theta.or(file.rope_theta).or(Some(1e4)),
            )?,
            scaling: rope.scaling()?,
        })
    }

    /// Returns the angle by which a head's pair of elements turns from one position to the next.
    pub fn frequency(&self, pair: usize) -> f32 {
        let plain = (self.theta.powf(2.0 * pair as f32 / self.head_width as f32)).recip();
        let Some(scaling) = &self.scaling else {
            return plain;
        };
        let turns = scaling.original_len * plain / TAU;
        let unscaled = ((turns - scaling.low) / (scaling.high - scaling.low)).clamp(0.0, 1.0);
        plain * (unscaled + (1.0 - unscaled) / scaling.factor)
    }
}

impl Rope {
    fn scaling(&self) -> Result<Option<Scaling>> {
        match self.rope_type.as_deref().or(self.r#type.as_deref()) {
            None | Some("default") => return Ok(None),
            Some("llama3") => {}
            Some(other) => {
                bail!("the rope_type {other:?} is not supported, only \"default\" and \"llama3\"")
            }
        }
        let scaling = Scaling {
            factor: positive("factor", self.factor)?,
            low: positive("low_freq_factor", self.low_freq_factor)?,
            high: positive("high_freq_factor", self.high_freq_factor)?,
            original_len: positive(
                "original_max_position_embeddings",
                self.original_max_position_embeddings,
            )?,
        };
        ensure!(
            scaling.low < scaling.high,
            "low_freq_factor must be below high_freq_factor"
        );
        Ok(Some(scaling))
    }
}

fn positive(name: &str, value: Option<f32>) -> Result<f32> {
    let is_good = |value: &f32| value.is_finite() && *value > 0.0;
    value
        .filter(is_good)
        .with_context(|| format!("{name} must be a number above 0"))
}
