//! Compiles loose programs against the libraries of the workspace's build.
//!
//! Cargo would build those again for a crate outside the workspace, whose features differ.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

/// The libraries of a build, by the names of their crates.
#[derive(Default)]
pub struct Libraries(BTreeMap<String, PathBuf>);

impl Libraries {
    /// Collects those that cargo's messages announce.
    pub fn announced(messages: &[Value]) -> Self {
        let library = |message: &Value| {
            let mut files = message["filenames"]
                .as_array()?
                .iter()
                .flat_map(Value::as_str);
            let file = files.find(|file| file.ends_with(".rlib"))?;
            Some((message["target"]["name"].as_str()?.to_owned(), file.into()))
        };
        Self(messages.iter().filter_map(library).collect())
    }

    /// The `tool`, `rustc` or `rustdoc`, set up for a program that names `crates`.
    pub fn command(&self, tool: &str, crates: &[&str]) -> Result<Command> {
        let mut command = Command::new(env::var_os(tool.to_uppercase()).unwrap_or(tool.into()));
        command.arg("--edition=2024");
        for name in crates {
            let file = (self.0.get(*name)).with_context(|| format!("`{name}` was not built"))?;
            command.arg(format!("--extern={name}={}", file.display()));
            // Cargo announces a library of the workspace by a copy, one folder above those that it needs.
            for folder in [file.with_file_name(""), file.with_file_name("deps")] {
                command.arg(format!("-Ldependency={}", folder.display()));
            }
        }
        Ok(command)
    }
}
