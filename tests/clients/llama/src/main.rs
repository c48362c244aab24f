//! Continues prompts with a Llama checkpoint, always choosing the likeliest token. The README says where to start reading.

mod blas;
mod cache;
mod check;
mod checkpoint;
mod config;
mod decoder;
mod engine;
#[path = "generated/kernels.rs"]
mod kernels;
mod model;
mod ops;
mod tensor;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use engine::{Engine, Settings};
use serde_json::json;
use std::io::{Write, stdout};
use std::num::NonZero;
use std::path::PathBuf;

#[derive(Parser)]
#[command(about)]
struct Args {
    #[command(subcommand)]
    task: Task,
    /// Multiplies with a plain kernel, in place of cuBLAS
    #[arg(long, global = true)]
    plain: bool,
}

#[derive(Subcommand)]
enum Task {
    /// Prints a line of JSON with the new tokens of each prompt
    Generate(Generate),
    /// Compares the engine with the CPU, on a tiny random model
    Check,
}

#[derive(clap::Args)]
struct Generate {
    /// A folder as transformers saves it
    folder: PathBuf,
    /// Each is a list of token numbers, such as 1,450,7483
    #[arg(required = true)]
    prompts: Vec<String>,
    /// The most tokens to add to a prompt
    #[arg(long, default_value = "32")]
    new_tokens: NonZero<u32>,
    /// The most prompts to decode together
    #[arg(long, default_value = "8")]
    batch: NonZero<usize>,
    /// Also prints the logits that chose the last token
    #[arg(long)]
    logits: bool,
}

fn main() -> Result<()> {
    let Args { task, plain } = Args::parse();
    match task {
        Task::Generate(args) => generate(&args, plain),
        Task::Check => check::run(plain),
    }
}

fn generate(args: &Generate, plain: bool) -> Result<()> {
    let parse = |text: &String| {
        let tokens: Result<Vec<u32>, _> = text.split(',').map(|it| it.trim().parse()).collect();
        tokens.context("a prompt is a list of token numbers, such as 1,450,7483")
    };
    let prompts = args.prompts.iter().map(parse).collect::<Result<Vec<_>>>()?;
    let new_tokens = args.new_tokens.get() as usize;
    let settings = Settings {
        max_batch: args.batch.get().min(prompts.len()),
        max_len: prompts.iter().map(Vec::len).max().unwrap_or(0) + new_tokens,
        page_len: 16,
        uses_cublas: !plain,
    };
    for completion in Engine::load(&args.folder, settings)?.generate(&prompts, new_tokens)? {
        let mut line = json!({ "tokens": completion.tokens });
        if args.logits {
            line["logits"] = json!(completion.last_logits);
        }
        writeln!(stdout(), "{line}")?;
    }
    Ok(())
}
