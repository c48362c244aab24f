//! Checks the engine against the CPU. An engine of your own needs nothing in this folder.

#[cfg(test)]
mod files;
mod reference;
mod tiny;

use crate::decoder::Completion;
use crate::engine::{Engine, Settings};
use anyhow::{Context, Result, bail, ensure};
use reference::Reference;
use safetensors::Dtype;
use tiny::Tiny;

const NEW_TOKENS: usize = 3;

pub fn run(plain: bool) -> Result<()> {
    let settings = Settings {
        max_batch: 2,
        max_len: 7,
        page_len: 2,
        uses_cublas: !plain,
    };
    // The first graph is replayed with other texts in used pages, and the last prompt gets a graph of its own.
    let prompts = [vec![5, 36, 0, 9], vec![1], vec![7], vec![20, 3], vec![11]];
    for (dtype, is_tied, shards, prompts, bound) in [
        (Dtype::F32, false, 1, &prompts[..], 1e-4),
        (Dtype::BF16, true, 3, &prompts[..2], 0.1),
    ] {
        let (model, folder) = (Tiny::new(is_tied), tempfile::tempdir()?);
        // The first text ends early, while its neighbour goes on.
        let stop = likeliest(&after(&model, &prompts[0]).1);
        model.save(folder.path(), &[stop], dtype, shards)?;
        let mut engine = Engine::load(folder.path(), settings)?;
        refuses_bad_prompts(&mut engine)?;
        let completions = engine.generate(prompts, NEW_TOKENS)?;
        let lens = Vec::from_iter(completions.iter().map(|it| it.tokens.len()));
        ensure!(
            lens.len() == prompts.len() && lens[..2] == [1, NEW_TOKENS],
            "in {dtype}, the texts got {lens:?} tokens"
        );
        for (batch, lens) in
            (completions.chunks(settings.max_batch)).zip(lens.chunks(settings.max_batch))
        {
            let rounds = batch[0].rounds as usize;
            ensure!(
                Some(&rounds) == lens.iter().max(),
                "in {dtype}, the loop took {rounds} rounds for {lens:?} tokens"
            );
        }
        for (prompt, completion) in prompts.iter().zip(&completions) {
            compare(&model, prompt, completion, stop, bound).with_context(|| {
                format!(
                    "in {dtype}, {prompt:?} went on with {:?}",
                    completion.tokens
                )
            })?;
        }
        println!("{dtype}: texts of {lens:?} tokens are the CPU's, with logits within {bound}");
    }
    Ok(())
}

/// Returns the text of a prompt, and the logits for its next token.
fn after<'a>(model: &'a Tiny, prompt: &[u32]) -> (Reference<'a>, Vec<f64>) {
    let mut text = Reference::new(model);
    let logits = prompt.iter().fold(Vec::new(), |_, &token| text.read(token));
    (text, logits)
}

fn likeliest(logits: &[f64]) -> u32 {
    let best = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b]));
    best.unwrap_or(0) as u32
}

/// Of two tokens whose logits are within the bound, rounding may favour either.
fn compare(model: &Tiny, prompt: &[u32], found: &Completion, stop: u32, bound: f64) -> Result<()> {
    let (mut text, mut logits) = after(model, prompt);
    for (count, &token) in (1..).zip(&found.tokens) {
        let best = likeliest(&logits);
        ensure!(
            logits[best as usize] - logits[token as usize] <= bound,
            "token {count} should be {best}"
        );
        let is_last = token == stop || count == NEW_TOKENS;
        ensure!(
            is_last == (count == found.tokens.len()),
            "it ends at the wrong token"
        );
        if !is_last {
            logits = text.read(token);
        }
    }
    let is_near = |(ours, theirs): (&f32, &f64)| (f64::from(*ours) - theirs).abs() <= bound;
    ensure!(
        found.last_logits.len() == logits.len()
            && found.last_logits.iter().zip(&logits).all(is_near),
        "the last logits are {:.4?}, and should be {logits:.4?}",
        found.last_logits
    );
    Ok(())
}

fn refuses_bad_prompts(engine: &mut Engine) -> Result<()> {
    for (prompt, new_tokens, why) in [
        (vec![], 1, "needs a prompt"),
        (vec![1], 0, "a new token"),
        (vec![1; 5], 3, "more than the engine's 7"),
        (vec![1, 37], 1, "no token 37"),
    ] {
        match engine.generate(&[prompt], new_tokens) {
            Err(error) if error.to_string().contains(why) => {}
            other => bail!("there is no error that says {why:?}, but {:?}", other.err()),
        }
    }
    Ok(())
}
