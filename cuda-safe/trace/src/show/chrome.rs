//! Chrome's trace format.

use super::rows::Rows;
use crate::{Trace, Waiter};
use miniserde::{Serialize, json};
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

type Object<'a> = BTreeMap<&'static str, &'a dyn Serialize>;

macro_rules! object {
    ($($key:ident: $value:expr),*) => {
        Object::from([$((stringify!($key), &$value as &dyn Serialize)),*])
    };
}

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

/// Writes one event at a time, since all of them as values would take many times the trace's memory.
struct Events<'a, W> {
    out: W,
    rows: &'a Rows,
    separator: &'static str,
}

impl<W: Write> Events<'_, W> {
    fn add(&mut self, row: usize, event: Object<'_>) -> io::Result<()> {
        let process = match &self.rows.all[row].0 {
            Waiter::Stream(stream) => stream.context + 2,
            Waiter::Thread(_) => 1,
        };
        // Perfetto would take a lane with the number of a process for that one's main thread.
        let lane = self.rows.all.len() + 2 + row;
        let mut placed = object! {pid: process, tid: lane};
        placed.extend(event);
        let separator = std::mem::replace(&mut self.separator, ",");
        write!(self.out, "{separator}\n{}", json::to_string(&placed))
    }

    fn add_titles(&mut self) -> io::Result<()> {
        for (row, (lane, number)) in self.rows.all.iter().enumerate() {
            let group = match lane {
                Waiter::Stream(stream) => format!("context {}", stream.context),
                Waiter::Thread(_) => "host".into(),
            };
            let title = match number {
                0 => lane.title(),
                _ => format!("{} ({})", lane.title(), number + 1),
            };
            for (name, args) in [
                ("process_name", object! {name: group}),
                ("thread_name", object! {name: title}),
                ("thread_sort_index", object! {sort_index: row}),
            ] {
                self.add(row, object! {ph: "M", name: name, args: args})?;
            }
        }
        Ok(())
    }
}

impl Trace {
    /// Writes it in Chrome's trace format, which Perfetto opens. Each context is a process there, and each stream a
    /// lane. A wait is a bar, with an arrow from the operation that it waited for.
    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        let about = object! {dropped: self.dropped, untimed: self.untimed, limit: self.limit};
        let about = json::to_string(&about);
        write!(
            out,
            r#"{{"displayTimeUnit":"ns","otherData":{about},"traceEvents":["#
        )?;
        let rows = &Rows::new(&self.operations, &Vec::from_iter(&self.waits));
        let mut events = Events {
            out,
            rows,
            separator: "",
        };
        events.add_titles()?;
        for (it, &row) in self.operations.iter().zip(&rows.of_operations) {
            let (name, thread, place) = (&*it.name, &*it.thread, it.place.map(ToString::to_string));
            let mut args = object! {thread: thread, place: place};
            if it.engine.is_some() {
                args.extend(object! {engine: it.engine, bytes: it.bytes});
            }
            let (kind, ts, dur) = (
                format!("{:?}", it.kind),
                micros(it.start),
                micros(it.duration()),
            );
            events.add(
                row,
                object! {ph: "X", cat: kind, name: name, ts: ts, dur: dur, args: args},
            )?;
        }
        for (id, (wait, &row)) in self.waits.iter().zip(&rows.of_waits).enumerate() {
            let (ts, dur) = (micros(wait.start), micros(wait.duration()));
            if dur > 0.0 || wait.delayed.is_none() {
                let (why, place) = (self.explain(wait), wait.place.map(ToString::to_string));
                let args = object! {why: why, place: place};
                events.add(
                    row,
                    object! {ph: "X", cat: "Wait", name: "wait", ts: ts, dur: dur, args: args},
                )?;
            }
            // Each end of an arrow belongs to the bar around its time.
            let middle = |index: usize| {
                let it = &self.operations[index];
                (
                    rows.of_operations[index],
                    micros(it.start + it.duration() / 2),
                )
            };
            let Some((from, start)) = wait.awaited.map(middle) else {
                continue;
            };
            let (to, end) = (wait.delayed).map_or((row, (ts + dur - 0.001).max(ts)), middle);
            for (phase, row, ts) in [("s", from, start), ("f", to, end.max(start))] {
                events.add(
                    row,
                    object! {ph: phase, bp: "e", cat: "Wait", name: "wait", id: id, ts: ts},
                )?;
            }
        }
        events.out.write_all(b"\n]}\n")
    }
}
