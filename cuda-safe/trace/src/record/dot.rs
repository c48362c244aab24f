//! Putting our names into the driver's drawing of a graph.

use super::{Name, Note};
use crate::show::printable;
use crate::{Access, Kind};
use std::fmt::Write;

/// Returns the driver's `dot` with new labels for some nodes of the outermost graph, which are given by their indices.
pub fn label_dot<'a>(
    dot: &str,
    graph: &Name,
    nodes: impl Iterator<Item = (usize, &'a Note, Vec<Access>)>,
) -> String {
    let escaped = |text: &str| {
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('&', "&amp;")
    };
    // The driver calls its nodes "graph_7_node_0", and the outermost graph comes first.
    let prefix = dot
        .find("_node_")
        .and_then(|end| dot[..end].rsplit('"').next());
    let mut text = dot.trim_end().strip_suffix('}').unwrap_or(dot).to_owned();
    let is_plain =
        |note: &Note| !matches!(note.activity.kind(), Kind::Loop | Kind::Branch | Kind::Loan);
    for (node, note, accesses) in nodes.filter(|(_, note, _)| is_plain(note)) {
        let stream = note.lane.name.or(format_args!("stream {}", note.lane.id));
        let mut lines = vec![
            format!("{node}: {} on {stream}", printable(&note.activity.name())),
            format!("{}:{}", note.place.file(), note.place.line()),
        ];
        let verb = |access: &Access| if access.writes { "writes" } else { "reads" };
        lines.extend((accesses.iter().take(8)).map(|it| format!("{} {}", verb(it), it.part)));
        let label = Vec::from_iter(lines.iter().map(|line| escaped(line))).join("\\n");
        let prefix = prefix.unwrap_or_default();
        let _ = writeln!(
            text,
            "\"{prefix}_node_{node}\"[shape=\"box\" label=\"{label}\"];"
        );
    }
    if let Some(name) = graph.get() {
        let _ = writeln!(text, "label=\"{}\";", escaped(&printable(&name)));
    }
    text + "}\n"
}
