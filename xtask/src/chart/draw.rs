//! The parts of a chart whose axis is our time over another's.

use std::fmt::Write;

use anyhow::Result;

/// Colours that show on white and on black.
pub const COLOURS: [&str; 3] = ["#3987e5", "#1baf7a", "#d97a28"];

/// The colour of text and lines, which has the same contrast with white as with a dark page.
const INK: &str = "#767d86";

/// The width of a chart.
const WIDTH: f64 = 900.0;

/// Where the plot starts, below the title and the legend.
pub const TOP: f64 = 84.0;

/// The height of a bar with its gap.
pub const BAR: f64 = 15.0;

/// A logarithmic axis.
pub struct Axis {
    /// Where it starts. The labels of the rows end before that.
    pub left: f64,
    /// The ratios at its ends.
    pub range: (f64, f64),
}

impl Axis {
    /// Returns the place of a ratio.
    pub fn x(&self, ratio: f64) -> f64 {
        let (low, high) = self.range;
        self.left + (WIDTH - 20.0 - self.left) * (ratio / low).ln() / (high / low).ln()
    }

    /// Returns the whole chart: a title and its second line, the labels of the [`COLOURS`], and a `plot` that ends at `bottom`.
    pub fn chart(
        &self,
        titles: [&str; 2],
        legend: &[&str],
        plot: &str,
        bottom: f64,
    ) -> Result<String> {
        let height = bottom + 26.0;
        let mut svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" fill="{INK}">"#
        ) + "\n";
        text(&mut svg, (10.0, 22.0), "start", 16, titles[0])?;
        text(&mut svg, (10.0, 42.0), "start", 12, titles[1])?;
        for (index, (label, colour)) in legend.iter().zip(COLOURS).enumerate() {
            let at = 10.0 + 220.0 * index as f64;
            rect(&mut svg, (at, 58.0), 12.0, colour)?;
            text(&mut svg, (at + 18.0, 68.0), "start", 12, label)?;
        }
        for tick in [0.01, 0.03, 0.1, 0.3, 1.0, 2.0, 5.0, 10.0, 30.0, 100.0] {
            if (self.range.0..=self.range.1).contains(&tick) {
                rule(
                    &mut svg,
                    self.x(tick),
                    (TOP, bottom),
                    tick == 1.0,
                    &tick.to_string(),
                )?;
            }
        }
        Ok(svg + plot + "</svg>\n")
    }
}

/// Adds an upright line, with a label below it.
fn rule(
    svg: &mut String,
    x: f64,
    (top, bottom): (f64, f64),
    is_strong: bool,
    label: &str,
) -> Result<()> {
    let opacity = if is_strong { 1.0 } else { 0.25 };
    writeln!(
        svg,
        r#"<line x1="{x:.1}" y1="{top}" x2="{x:.1}" y2="{bottom}" stroke="{INK}" stroke-opacity="{opacity}"/>"#
    )?;
    text(svg, (x, bottom + 16.0), "middle", 12, label)
}

/// Adds a label.
pub fn text(
    svg: &mut String,
    (x, y): (f64, f64),
    anchor: &str,
    size: u32,
    words: &str,
) -> Result<()> {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    Ok(writeln!(
        svg,
        r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" font-size="{size}">{words}</text>"#
    )?)
}

/// Adds a bar.
pub fn rect(svg: &mut String, (x, y): (f64, f64), width: f64, colour: &str) -> Result<()> {
    let height = BAR - 2.0;
    Ok(writeln!(
        svg,
        r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height}" fill="{colour}"/>"#
    )?)
}
