//! Checkpoints as they come: in each version's form, unsupported, or damaged.

use super::tiny::Tiny;
use crate::checkpoint::Checkpoint;
use crate::config::Config;
use crate::engine::{Engine, Settings};
use anyhow::Result;
use safetensors::Dtype;
use serde_json::{Value, json};
use std::fs;
use tempfile::TempDir;

cuda_safe_sim::simulate!();

/// Returns a checkpoint of the tiny model, with some other entries in its `config.json`.
fn saved(changes: Value, dtype: Dtype, shards: usize) -> TempDir {
    let (model, folder) = (Tiny::new(true), tempfile::tempdir().unwrap());
    model.save(folder.path(), &[], dtype, shards).unwrap();
    let mut config = model.config(&[2]);
    (config.as_object_mut().unwrap()).extend(changes.as_object().unwrap().clone());
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

fn config(changes: Value) -> Config {
    Config::load(saved(changes, Dtype::F32, 1).path()).unwrap()
}

fn load(folder: &TempDir) -> Result<Engine> {
    let settings = Settings {
        max_batch: 1,
        max_len: 8,
        page_len: 4,
        uses_cublas: false,
    };
    Engine::load(folder.path(), settings)
}

#[track_caller]
fn assert_names<T>(result: Result<T>, cause: &str) {
    let message = format!("{:#}", result.err().expect(cause));
    assert!(message.contains(cause), "{message:?} lacks {cause:?}");
}

fn llama3() -> Value {
    json!({
        "rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0,
        "original_max_position_embeddings": 64,
    })
}

#[test]
fn both_versions_of_transformers_give_one_configuration() {
    let mut parameters = llama3();
    parameters["rope_theta"] = json!(1e4);
    let four = config(json!({ "head_dim": 8, "rope_theta": 1e4, "rope_scaling": llama3() }));
    let five = config(json!({ "head_dim": 8, "rope_parameters": parameters }));
    assert_eq!(four, five);
    // These are what transformers computes: one unscaled, one in between, and two scaled.
    for (pair, expected) in [1.0, 0.013_042_256, 0.001_25, 0.000_125]
        .into_iter()
        .enumerate()
    {
        assert!(
            (five.frequency(pair) / expected - 1.0).abs() < 1e-5,
            "{pair}"
        );
    }
}

#[test]
fn what_is_left_out_has_the_default_of_transformers() {
    let found = config(json!({
        "head_dim": null, "num_key_value_heads": null, "hidden_size": 24, "rope_theta": null, "rms_norm_eps": null,
    }));
    assert_eq!(
        (found.head_width, found.kv_heads, found.epsilon),
        (6, 4, 1e-6)
    );
    assert!((found.frequency(1) - 0.046_415_9).abs() < 1e-6);
}

#[test]
fn the_generation_config_says_what_ends_a_text() {
    let folder = saved(json!({ "eos_token_id": 2 }), Dtype::F32, 1);
    assert_eq!(Config::load(folder.path()).unwrap().stops, [2]);
    let with_mark = "\u{feff}{\"eos_token_id\": [2, 9]}\r\n";
    fs::write(folder.path().join("generation_config.json"), with_mark).unwrap();
    assert_eq!(Config::load(folder.path()).unwrap().stops, [2, 9]);
}

#[test]
fn a_configuration_that_cannot_be_served_is_refused_by_name() {
    let mut flat = llama3();
    flat["high_freq_factor"] = json!(1.0);
    for (changes, cause) in [
        (
            json!({ "model_type": "gpt2", "hidden_size": null }),
            "\"gpt2\"",
        ),
        (json!({ "hidden_act": "gelu" }), "\"gelu\""),
        (json!({ "attention_bias": true }), "attention_bias"),
        (json!({ "mlp_bias": true }), "mlp_bias"),
        (json!({ "quantization_config": {} }), "quantization_config"),
        (
            json!({ "partial_rotary_factor": 0.5 }),
            "partial_rotary_factor",
        ),
        (
            json!({ "rope_scaling": { "type": "linear" } }),
            "\"linear\"",
        ),
        (
            json!({ "rope_parameters": { "rope_type": "yarn" } }),
            "\"yarn\"",
        ),
        (
            json!({ "rope_scaling": { "rope_type": "llama3" } }),
            "factor must be",
        ),
        (json!({ "rope_scaling": flat }), "below high_freq_factor"),
        (json!({ "rope_theta": 0 }), "rope_theta"),
        (
            json!({ "num_key_value_heads": 3 }),
            "num_key_value_heads (3)",
        ),
        (json!({ "head_dim": 7 }), "head_dim is 7"),
        (json!({ "vocab_size": 0 }), "nonzero"),
        (json!({ "eos_token_id": "</s>" }), "eos_token_id"),
        (
            json!({ "max_position_embeddings": 7 }),
            "max_position_embeddings is 7",
        ),
        (
            json!({ "intermediate_size": 13 }),
            "[12, 10], and config.json needs [13, 10]",
        ),
        (
            json!({ "num_hidden_layers": u32::MAX }),
            "no model.layers.2.",
        ),
        (json!({ "tie_word_embeddings": false }), "no lm_head.weight"),
    ] {
        assert_names(load(&saved(changes, Dtype::F32, 1)), cause);
    }
}

#[test]
fn weights_of_another_type_or_of_two_are_refused() {
    assert_names(load(&saved(json!({}), Dtype::F16, 1)), "is F16");
    let [ours, other] = [Dtype::F32, Dtype::BF16].map(|dtype| saved(json!({}), dtype, 2));
    let shard = "model-00002-of-00002.safetensors";
    fs::copy(other.path().join(shard), ours.path().join(shard)).unwrap();
    assert_names(load(&ours), "in one type");
}

#[test]
fn a_missing_or_damaged_file_is_named() {
    let folder = saved(json!({}), Dtype::F32, 2);
    let (open, file) = (
        || Checkpoint::open(folder.path()),
        |name| folder.path().join(name),
    );
    let shard = file("model-00002-of-00002.safetensors");
    let whole = fs::read(&shard).unwrap();
    for bytes in [&[], &whole[..20], &whole[..whole.len() - 1], &whole[8..]] {
        fs::write(&shard, bytes).unwrap();
        assert_names(
            open(),
            "00002-of-00002.safetensors: it is damaged or cut short",
        );
    }
    fs::remove_file(shard).unwrap();
    assert_names(open(), "00002-of-00002.safetensors");
    fs::write(file("model.safetensors.index.json"), "{}").unwrap();
    assert_names(open(), "index.json: missing field `weight_map`");
    fs::remove_file(file("model.safetensors.index.json")).unwrap();
    assert_names(open(), "has neither");
    fs::write(file("config.json"), "{\"model_type\": \"lla").unwrap();
    assert_names(load(&folder), "config.json: EOF");
}

#[test]
fn weights_that_are_not_numbers_give_no_text() {
    let (mut model, folder) = (Tiny::new(true), tempfile::tempdir().unwrap());
    model.0.get_mut("model.norm.weight").unwrap().1[0] = f32::NAN;
    model.save(folder.path(), &[2], Dtype::F32, 1).unwrap();
    let generated = load(&folder).unwrap().generate(&[vec![1]], 2);
    assert_names(generated, "not numbers");
}
