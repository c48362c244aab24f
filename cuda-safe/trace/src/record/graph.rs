//! Finding a capture's operations among the nodes of its graph.

use super::{Activity, Lane, Place};
use crate::{Cause, Kind};
use std::sync::Arc;

/// What a capture keeps of an operation.
#[derive(Clone)]
pub struct Note {
    pub activity: Activity,
    pub place: Place,
    pub lane: Arc<Lane>,
}

/// One operation of a graph: a chain of nodes.
pub struct Step {
    pub first: usize,
    pub last: usize,
    /// With its index. Another library's node has none.
    pub note: Option<(usize, Note)>,
    /// The steps that it depends on, and why.
    pub after: Vec<(usize, Cause)>,
}

impl Step {
    pub(crate) fn lane(&self) -> Option<&Arc<Lane>> {
        self.note.as_ref().map(|(_, note)| &note.lane)
    }

    /// Returns how many operations and waits a replay of some steps has.
    pub fn size(steps: &[Self]) -> usize {
        steps.iter().map(|step| 1 + step.after.len()).sum()
    }
}

/// Cuts a graph of `nodes` into steps, in the order of their last nodes. Each of the `notes` comes with the last node
/// of its operation, and no two with the same. `cause` explains an edge between two notes.
pub fn steps(
    nodes: usize,
    edges: &[[usize; 2]],
    notes: &[(usize, &Note)],
    cause: impl Fn(usize, usize) -> Option<Cause>,
) -> Vec<Step> {
    let (mut before, mut followers) = (vec![Vec::new(); nodes], vec![0; nodes]);
    for &[from, to] in edges {
        before[to].push(from);
        followers[from] += 1;
    }
    let mut noted = vec![None; nodes];
    for (index, &(node, note)) in notes.iter().enumerate() {
        noted[node] = Some((index, note.clone()));
    }
    // A launch is one node. Anything else may be several, and only a plain chain is sure to hold no other step.
    let mut firsts = Vec::from_iter((0..nodes).map(Some));
    for &(last, note) in notes
        .iter()
        .filter(|it| it.1.activity.kind() != Kind::Kernel)
    {
        // The kernel that tests a flag is captured last before its node, and waits for all that the node waits for.
        let has_test = matches!(note.activity.kind(), Kind::Loop | Kind::Branch);
        let previous = |node: usize| match before[node][..] {
            [only] => Some(only),
            ref all => all
                .iter()
                .copied()
                .max()
                .filter(|_| has_test && node == last),
        };
        let mut first = last;
        while let Some(only) = previous(first)
            && noted[only].is_none()
            && followers[only] == 1
        {
            (first, firsts[only]) = (only, None);
        }
        firsts[last] = Some(first);
    }
    let (mut steps, mut step_of) = (Vec::new(), vec![0; nodes]);
    for (last, (first, note)) in firsts.into_iter().zip(noted).enumerate() {
        step_of[last] = steps.len();
        steps.extend(first.map(|first| Step {
            first,
            last,
            note,
            after: Vec::new(),
        }));
    }
    for later in 0..steps.len() {
        let index = |step: usize| Some(steps[step].note.as_ref()?.0);
        let explain = |earlier| cause(index(earlier)?, index(later)?);
        let after = before[steps[later].first].iter().map(|&node| step_of[node]);
        let after = after.map(|earlier| (earlier, explain(earlier).unwrap_or(Cause::Edge)));
        steps[later].after = after.collect();
    }
    steps
}
