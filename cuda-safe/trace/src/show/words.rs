//! Names, numbers and waits as text.

use crate::{Access, Cause, Kind, Operation, Trace, Wait, Waiter};
use std::time::Duration;

/// Returns a name that is safe in a line of a terminal and in XML, and not much longer than one.
pub(crate) fn printable(name: &str) -> String {
    const LONGEST: usize = 80;
    let mut text = String::new();
    for (count, letter) in name.chars().enumerate() {
        match letter {
            _ if count == LONGEST => return text + "…",
            '\u{fffe}' | '\u{ffff}' => text.extend(letter.escape_default()),
            _ if letter.is_control() => text.extend(letter.escape_default()),
            _ => text.push(letter),
        }
    }
    text
}

pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", printable(name))
}

/// Gives two or three digits.
pub(super) fn time(time: Duration) -> String {
    let (value, unit) = match time.as_secs_f64() {
        seconds @ 0.9995.. => (seconds, "s"),
        seconds @ 0.000_999_5.. => (seconds * 1e3, "ms"),
        seconds => (seconds * 1e6, "µs"),
    };
    format!("{value:.*} {unit}", usize::from(value < 9.95))
}

pub(super) fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Operation {
    /// Returns what a sentence calls it.
    fn called(&self) -> String {
        match self.kind {
            Kind::Replay if &*self.name == "replay" => "a replay".into(),
            Kind::Replay => format!("a replay of {}", quoted(&self.name)),
            Kind::Kernel => quoted(&self.name),
            Kind::Other => "another node".into(),
            _ => format!("a {}", self.name),
        }
    }
}

impl Access {
    fn described(&self, [read, write]: [&str; 2]) -> String {
        let bytes = self.bytes.map(|it| format!(" ({})", size(it)));
        let verb = if self.writes { write } else { read };
        format!("{verb} {}{}", self.part, bytes.unwrap_or_default())
    }
}

impl Trace {
    /// Puts one of its waits into a sentence, such as "`halo` waited 41 µs for `smooth` on `compute`, which wrote
    /// `field[8..96]` (704 B), before `pack` could read `field[0..16]` (128 B)".
    pub fn explain(&self, wait: &Wait) -> String {
        let [who, why] = self.sides(wait);
        format!("{who} waited {} {why}", time(wait.duration()))
    }

    /// Returns what stands before and after the time.
    pub(super) fn sides(&self, wait: &Wait) -> [String; 2] {
        let called = |index: Option<usize>| Some(self.operations.get(index?)?.called());
        let (who, next) = match &wait.waiter {
            Waiter::Stream(stream) => (stream.to_string(), "its next work"),
            Waiter::Thread(name) => (format!("thread {}", quoted(name)), "it"),
        };
        let awaited = called(wait.awaited).unwrap_or("earlier work".into());
        let mut why = match (&wait.on, &wait.cause) {
            (Some(on), _) => format!("for {awaited} on {on}"),
            (None, Cause::Event) => "for another library or process".into(),
            (None, _) => "for a whole context".into(),
        };
        why += &match &wait.cause {
            Cause::Conflict { earlier, later } => format!(
                ", which {}, before {} could {}",
                earlier.described(["read", "wrote"]),
                called(wait.delayed).as_deref().unwrap_or(next),
                match earlier.part == later.part {
                    true => ["read that", "write that"][usize::from(later.writes)].into(),
                    false => later.described(["read", "write"]),
                }
            ),
            Cause::Event => ", through an event".into(),
            Cause::EarlierReplay => ", since a graph's replays take turns".into(),
            Cause::Edge => ", which comes before it in the graph".into(),
            Cause::Synchronize => String::new(),
        };
        if let Some(until) = called(wait.until) {
            why += &format!("; the wait also covered later work there, up to {until}");
        }
        [who, why]
    }
}
