//! A tiny random model, and its checkpoint.

use anyhow::Result;
use half::bf16;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

// No two sizes are the same, and a head takes more than one warp.
pub const VOCABULARY: usize = 37;
pub const WIDTH: usize = 10;
pub const LAYERS: usize = 2;
pub const HEADS: usize = 4;
pub const KV_HEADS: usize = 2;
pub const HEAD_WIDTH: usize = 34;
const MLP_WIDTH: usize = 12;
pub const THETA: f64 = 50.0;
pub const EPSILON: f64 = 0.01;

/// Each weight's shape and elements, which a `bf16` holds exactly.
pub struct Tiny(pub BTreeMap<String, (Vec<usize>, Vec<f32>)>);

impl Tiny {
    pub fn new(is_tied: bool) -> Self {
        let (mut rng, mut all) = (fastrand::Rng::with_seed(1), BTreeMap::new());
        let mut add = |name: String, shape: &[usize]| {
            // Each product and each norm keeps its elements near 1.
            let (middle, spread) = match *shape {
                [_, inputs] => (0.0, 4.0 / (inputs as f32).sqrt()),
                _ => (1.0, 1.0),
            };
            let element = |_| bf16::from_f32(middle + spread * (rng.f32() - 0.5)).to_f32();
            let elements = (0..shape.iter().product()).map(element).collect();
            all.insert(format!("{name}.weight"), (shape.to_vec(), elements));
        };
        add("model.embed_tokens".into(), &[VOCABULARY, WIDTH]);
        add("model.norm".into(), &[WIDTH]);
        for layer in 0..LAYERS {
            for (name, shape) in [
                ("input_layernorm", &[WIDTH][..]),
                ("self_attn.q_proj", &[HEADS * HEAD_WIDTH, WIDTH]),
                ("self_attn.k_proj", &[KV_HEADS * HEAD_WIDTH, WIDTH]),
                ("self_attn.v_proj", &[KV_HEADS * HEAD_WIDTH, WIDTH]),
                ("self_attn.o_proj", &[WIDTH, HEADS * HEAD_WIDTH]),
                ("post_attention_layernorm", &[WIDTH]),
                ("mlp.gate_proj", &[MLP_WIDTH, WIDTH]),
                ("mlp.up_proj", &[MLP_WIDTH, WIDTH]),
                ("mlp.down_proj", &[WIDTH, MLP_WIDTH]),
            ] {
                add(format!("model.layers.{layer}.{name}"), shape);
            }
        }
        if !is_tied {
            add("lm_head".into(), &[VOCABULARY, WIDTH]);
        }
        Self(all)
    }

    /// Returns its `config.json`, as transformers 4 has it.
    pub fn config(&self, stops: &[u32]) -> Value {
        json!({
            "model_type": "llama", "vocab_size": VOCABULARY, "hidden_size": WIDTH, "intermediate_size": MLP_WIDTH,
            "num_hidden_layers": LAYERS, "num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS,
            "head_dim": HEAD_WIDTH, "rms_norm_eps": EPSILON, "rope_theta": THETA, "rope_scaling": null,
            "tie_word_embeddings": !self.0.contains_key("lm_head.weight"), "eos_token_id": stops,
        })
    }

    /// Writes a checkpoint in a type of 4 or 2 bytes. Several shards get an index.
    pub fn save(&self, folder: &Path, stops: &[u32], dtype: Dtype, shards: usize) -> Result<()> {
        fs::write(folder.join("config.json"), self.config(stops).to_string())?;
        // A `bf16` is the upper half of an `f32`.
        let bytes = |value: &f32| {
            value
                .to_le_bytes()
                .into_iter()
                .skip(4 - dtype.bitsize() / 8)
        };
        let mut index = BTreeMap::new();
        for shard in 0..shards {
            let file = match shards {
                1 => "model.safetensors".into(),
                _ => format!("model-{:05}-of-{shards:05}.safetensors", shard + 1),
            };
            let own = self.0.iter().skip(shard).step_by(shards);
            let data = Vec::from_iter(
                own.clone()
                    .map(|(_, (_, all))| Vec::from_iter(all.iter().flat_map(bytes))),
            );
            let mut views = Vec::new();
            for ((name, (shape, _)), data) in own.zip(&data) {
                views.push((name, TensorView::new(dtype, shape.clone(), data)?));
                index.insert(name, file.clone());
            }
            fs::write(folder.join(file), safetensors::serialize(views, None)?)?;
        }
        if shards > 1 {
            let index = json!({ "weight_map": index }).to_string();
            fs::write(folder.join("model.safetensors.index.json"), index)?;
        }
        Ok(())
    }
}
