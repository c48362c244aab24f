//! A timeline as SVG.

use super::rows::Rows;
use super::summary::bounds;
use super::words::{printable, size, time};
use crate::{Kind, Operation, Trace, Wait, Waiter};
use std::io::{self, Write};
use std::time::Duration;
use svg::node::element::{Line, Marker, Path, Rectangle, Text, Title};
use svg::{Document, Node};

/// More would be narrower than a pixel each.
const MOST_OPERATIONS: usize = 1000;

const WIDTH: f64 = 960.0;
const LEFT: f64 = 150.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 44.0;
const ROW: f64 = 32.0;
const BAR: f64 = 22.0;
/// About the width of a letter.
const LETTER: f64 = 6.8;

const INK: &str = "#1f2328";
const FAINT: &str = "#59636e";
const GRID: &str = "#e4e8ec";

/// The legend's word and the colour. They stay apart for the colour-blind.
type Paint = (&'static str, &'static str);
const WAITING: Paint = ("waiting", "#dde2e7");

fn paint(kind: Kind) -> Paint {
    match kind {
        Kind::Kernel => ("kernel", "#7fb8e6"),
        Kind::Copy | Kind::Fill => ("copy or fill", "#f2b559"),
        Kind::Replay => ("replay", "#d9c2e8"),
        _ => ("other work", "#7fd0b5"),
    }
}

fn text(x: f64, y: f64, anchor: &str, colour: &str, content: &str) -> Text {
    let text = Text::new(content).set("x", x).set("y", y);
    text.set("text-anchor", anchor).set("fill", colour)
}

fn rectangle([x, y, width, height]: [f64; 4], colour: &str) -> Rectangle {
    let placed = Rectangle::new().set("x", x).set("y", y).set("fill", colour);
    placed.set("width", width).set("height", height)
}

/// Shortens a name to a width, or to nothing.
fn fit(name: &str, width: f64) -> String {
    let (name, room) = (printable(name), (width / LETTER) as usize);
    match room {
        _ if name.chars().count() <= room => name,
        0..4 => String::new(),
        _ => name.chars().take(room - 1).chain(['…']).collect(),
    }
}

struct Canvas {
    svg: Document,
    start: Duration,
    span: Duration,
    /// The middle of each row.
    rows: Vec<f64>,
}

impl Canvas {
    fn x(&self, time: Duration) -> f64 {
        let share = time.saturating_sub(self.start).div_duration_f64(self.span);
        ((LEFT + share.min(1.0) * (RIGHT - LEFT)) * 10.0).round() / 10.0
    }

    fn bar(
        &mut self,
        row: usize,
        times: [Duration; 2],
        colour: &str,
        labels: &[&str],
        tip: String,
    ) {
        let ([left, right], y) = (times.map(|it| self.x(it)), self.rows[row]);
        let bar = rectangle([left, y - BAR / 2.0, (right - left).max(1.0), BAR], colour);
        self.svg.append(bar.set("rx", 2).add(Title::new(tip)));
        // The first label that fits, or else a piece of the last.
        let room = right - left - 4.0;
        let whole = labels
            .iter()
            .find(|it| it.chars().count() as f64 * LETTER <= room);
        let label = whole.or(labels.last()).map(|it| fit(it, room));
        if let Some(label) = label.filter(|it| !it.is_empty()) {
            let label = text((left + right) / 2.0, y + 4.0, "middle", INK, &label);
            self.svg.append(label.set("pointer-events", "none"));
        }
    }

    fn operation(&mut self, row: usize, it: &Operation) {
        let (name, took) = (printable(&it.name), time(it.duration()));
        let bytes = it.bytes.map(|bytes| format!(", {}", size(bytes)));
        let place = it
            .place
            .map(|place| format!(", at {}", printable(&place.to_string())));
        let tip = format!(
            "{name}, {took}{}{}",
            bytes.unwrap_or_default(),
            place.unwrap_or_default()
        );
        let short = match it.kind {
            Kind::Copy => "copy",
            _ => &name,
        };
        let labels = [&format!("{name}, {took}"), &name, short];
        self.bar(row, [it.start, it.end], paint(it.kind).1, &labels, tip);
    }

    /// Goes from the end of one bar to the start of another.
    fn arrow(&mut self, [from, to]: [(usize, Duration); 2], is_faint: bool, tip: String) {
        let (y1, y2) = (self.rows[from.0], self.rows[to.0]);
        let edge = (BAR / 2.0).copysign(y2 - y1);
        let line = (Line::new()
            .set("x1", self.x(from.1))
            .set("x2", self.x(to.1)))
        .set("y1", y1 + edge / 2.0)
        .set("y2", y2 - edge)
        .set("stroke", INK)
        .set("opacity", if is_faint { 0.25 } else { 1.0 });
        (self.svg).append(line.set("marker-end", "url(#head)").add(Title::new(tip)));
    }

    /// Draws a line at each round time, with five to twelve of them in all.
    fn axis(&mut self, bottom: f64) {
        let least = (self.span.as_nanos() as u64 / 12).max(100);
        let power = 10u64.pow(least.ilog10());
        let step = [1, 2, 5, 10]
            .map(|it| it * power)
            .into_iter()
            .find(|it| *it >= least);
        let (unit, name) = match self.span.as_micros() {
            2_000_000.. => (1e9, "s"),
            2_000.. => (1e6, "ms"),
            _ => (1e3, "µs"),
        };
        for nanos in (0..=self.span.as_nanos() as u64).step_by(step.unwrap_or(least) as usize) {
            let x = self.x(self.start + Duration::from_nanos(nanos));
            self.svg
                .append(rectangle([x - 0.5, TOP, 1.0, bottom - TOP], GRID));
            let label = format!("{} {name}", nanos as f64 / unit);
            self.svg
                .append(text(x, bottom + 16.0, "middle", FAINT, &label));
        }
    }

    fn legend(&mut self, y: f64, mut paints: Vec<Paint>) {
        paints.sort_unstable();
        paints.dedup();
        let mut x = 12.0;
        for (word, colour) in paints {
            (self.svg).append(rectangle([x, y - 11.0, 14.0, 14.0], colour).set("rx", 2));
            self.svg.append(text(x + 20.0, y, "start", FAINT, word));
            x += 40.0 + word.len() as f64 * LETTER;
        }
        let note = "arrows lead to what waited; faint ones held nothing up";
        self.svg.append(text(RIGHT, y, "end", FAINT, note));
    }
}

impl Trace {
    /// Writes a timeline of its first 1,000 operations as an SVG picture, with a lane for each stream and an arrow for each
    /// wait. A browser shows more of whatever is pointed at.
    pub fn write_svg(&self, out: impl Write) -> io::Result<()> {
        let operations = &self.operations[..self.operations.len().min(MOST_OPERATIONS)];
        let (start, end) = bounds(operations);
        let is_drawn = |wait: &&Wait| match wait.delayed {
            Some(delayed) => delayed < operations.len(),
            None => wait.start < end && wait.end > start,
        };
        let waits = Vec::from_iter(self.waits.iter().filter(is_drawn).take(4 * MOST_OPERATIONS));
        let rows = Rows::new(operations, &waits);
        let mut notes = self.losses();
        if operations.len() < self.operations.len() {
            notes.push(format!(
                "Only the first {MOST_OPERATIONS} operations are drawn."
            ));
        }
        let bottom = TOP + ROW * rows.all.len() as f64;
        let height = bottom + 58.0 + 18.0 * notes.len() as f64;

        let head = Path::new().set("d", "M0 0L6 3L0 6z").set("fill", INK);
        let head = (Marker::new()
            .set("id", "head")
            .set("orient", "auto")
            .add(head))
        .set("markerWidth", 6)
        .set("markerHeight", 6)
        .set("refX", 6)
        .set("refY", 3);
        let svg = (Document::new().set("viewBox", (0.0, 0.0, WIDTH, height)))
            .set("width", WIDTH)
            .set("height", height)
            .set("font-family", "system-ui, Helvetica, Arial, sans-serif")
            .set("font-size", 12)
            .add(head)
            .add(rectangle([0.0, 0.0, WIDTH, height], "white"))
            .add(text(12.0, 26.0, "start", INK, &self.headline()).set("font-size", 14));
        let mut canvas = Canvas {
            svg,
            start,
            span: (end - start).max(Duration::from_nanos(1)),
            rows: Vec::from_iter((0..rows.all.len()).map(|row| TOP + ROW * (row as f64 + 0.5))),
        };
        canvas.axis(bottom);
        let has_contexts = operations
            .iter()
            .any(|it| it.stream.context != operations[0].stream.context);
        for (row, (lane, _)) in rows.all.iter().enumerate().filter(|it| it.1.1 == 0) {
            let title = match lane {
                Waiter::Stream(it) if has_contexts => format!("{}: {}", it.context, lane.title()),
                _ => lane.title(),
            };
            let (y, title) = (canvas.rows[row], fit(&title, LEFT - 22.0));
            (canvas.svg).append(rectangle([12.0, y - ROW / 2.0, RIGHT - 12.0, 1.0], GRID));
            canvas.svg.append(text(12.0, y + 4.0, "start", INK, &title));
        }
        // A wait for what had finished already held nothing up, so its arrow is faint, and behind the bars.
        let arrows = |canvas: &mut Canvas, faint: bool| {
            for (wait, &row) in waits.iter().zip(&rows.of_waits) {
                let Some(awaited) = wait.awaited.filter(|&it| it < operations.len()) else {
                    continue;
                };
                let from = (rows.of_operations[awaited], operations[awaited].end);
                let to = (wait.delayed).map_or((row, wait.end), |it| {
                    (rows.of_operations[it], operations[it].start)
                });
                if from.0 != to.0 && (from.1 < wait.start) == faint {
                    canvas.arrow([from, to], faint, self.explain(wait));
                }
            }
        };
        arrows(&mut canvas, true);
        for (wait, &row) in waits
            .iter()
            .zip(&rows.of_waits)
            .filter(|it| !it.0.duration().is_zero())
        {
            let (label, times) = (
                format!("waits {}", time(wait.duration())),
                [wait.start, wait.end],
            );
            canvas.bar(row, times, WAITING.1, &[&label, ""], self.explain(wait));
        }
        (operations.iter().zip(&rows.of_operations))
            .for_each(|(it, &row)| canvas.operation(row, it));
        arrows(&mut canvas, false);
        let paints = operations.iter().map(|it| paint(it.kind));
        canvas.legend(bottom + 42.0, paints.chain([WAITING]).collect());
        for (line, note) in notes.iter().enumerate() {
            let y = bottom + 64.0 + 18.0 * line as f64;
            canvas.svg.append(text(LEFT, y, "start", INK, note));
        }
        svg::write(out, &canvas.svg)
    }
}
