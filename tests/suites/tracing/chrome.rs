//! Reading a file in Chrome's trace format.
#![allow(non_snake_case)]

use miniserde::Deserialize;
use std::path::Path;

#[derive(Deserialize)]
pub(super) struct File {
    pub(super) otherData: Losses,
    traceEvents: Vec<Event>,
}

#[derive(Deserialize)]
pub(super) struct Losses {
    pub(super) dropped: usize,
    pub(super) untimed: usize,
}

#[derive(Debug, Deserialize)]
pub(super) struct Event {
    pub(super) ph: String,
    pub(super) name: String,
    pub(super) cat: Option<String>,
    pub(super) tid: u64,
    pub(super) id: Option<u64>,
    pub(super) ts: Option<f64>,
    pub(super) dur: Option<f64>,
    pub(super) args: Option<Args>,
}

#[derive(Debug, Deserialize)]
pub(super) struct Args {
    pub(super) name: Option<String>,
    pub(super) bytes: Option<u64>,
}

impl File {
    pub(super) fn read(path: &Path) -> anyhow::Result<Self> {
        Ok(miniserde::json::from_str(&std::fs::read_to_string(path)?)?)
    }

    /// Returns the events that have this phase, name or category.
    pub(super) fn all(&self, what: &'static str) -> impl Iterator<Item = &Event> {
        let is_it =
            move |it: &&Event| it.ph == what || it.name == what || it.cat.as_deref() == Some(what);
        self.traceEvents.iter().filter(is_it)
    }

    pub(super) fn lane_of(&self, event: &Event) -> Option<&str> {
        let title = self.all("thread_name").find(|it| it.tid == event.tid)?;
        title.args.as_ref()?.name.as_deref()
    }
}
