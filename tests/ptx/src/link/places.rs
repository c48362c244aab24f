//! Numbers a routine's operations so that the lanes of a warp meet again where a GPU's do.
//!
//! Lanes with the lowest number run first. So an operation comes after all that lead to it, a loop is not
//! interrupted by anything outside it, and going round again counts as the loop's very end.

use crate::code::{Initial, Op, Routine};

/// Fills in [`Routine::places`], and puts an [`Op::Loop`] at the head of each loop.
pub fn assign(routine: &mut Routine) {
    let successors = successors(routine);
    let order = reverse_postorder(&successors);
    let mut rank = vec![usize::MAX; successors.len()];
    let mut predecessors = vec![Vec::new(); successors.len()];
    for (position, &op) in order.iter().enumerate() {
        rank[op] = position;
        for &next in &successors[op] {
            predecessors[next].push(op);
        }
    }

    // For each operation, the ranks of the heads of the loops around it, from the outermost on.
    let mut loops = vec![Vec::new(); successors.len()];
    let mut heads = Vec::new();
    for &head in &order {
        let mut members = predecessors[head].clone();
        members.retain(|&op| rank[op] >= rank[head]);
        if members.is_empty() {
            continue;
        }
        heads.push(head);
        loops[head].push(rank[head]);
        while let Some(op) = members.pop() {
            if rank[op] > rank[head] && loops[op].last() != Some(&rank[head]) {
                loops[op].push(rank[head]);
                members.extend(&predecessors[op]);
            }
        }
    }

    let key = |op: usize, last: usize| [&loops[op][..], &[last]].concat();
    let starts = order.iter().map(|&op| (key(op, rank[op]), op, false));
    let ends = heads
        .iter()
        .map(|&head| (key(head, usize::MAX), head, true));
    let mut sorted: Vec<_> = starts.chain(ends).collect();
    sorted.sort_unstable();
    let (mut places, mut ends) = (vec![0; rank.len()], vec![None; rank.len()]);
    for (place, (_, op, is_end)) in (1..).zip(sorted) {
        if is_end {
            ends[op] = Some(place);
        } else {
            places[op] = place;
        }
    }
    mark_loops(routine, &places, &ends);
}

/// Inserts an operation before each that has an end, and keeps branches on their targets.
fn mark_loops(routine: &mut Routine, places: &[u32], ends: &[Option<u32>]) {
    let mut moved = Vec::new();
    for (index, op) in std::mem::take(&mut routine.ops).into_iter().enumerate() {
        moved.push(routine.ops.len());
        routine.ops.extend(ends[index].map(|end| Op::Loop { end }));
        routine.ops.push(op);
        routine.places.resize(routine.ops.len(), places[index]);
    }
    for op in &mut routine.ops {
        if let Op::Branch { target, .. } = op {
            *target = moved[*target];
        }
    }
}

fn successors(routine: &Routine) -> Vec<Vec<usize>> {
    let of = |(index, op): (usize, &Op)| match *op {
        Op::Branch {
            predicate, target, ..
        } => match routine.registers[predicate as usize] {
            Initial::Value(1) => vec![target],
            _ => vec![target, index + 1],
        },
        Op::Return | Op::Exit | Op::Trap | Op::Unsupported { .. } => Vec::new(),
        _ => vec![index + 1],
    };
    routine.ops.iter().enumerate().map(of).collect()
}

/// The operations that can run, each before its successors unless that closes a loop.
fn reverse_postorder(successors: &[Vec<usize>]) -> Vec<usize> {
    let (mut order, mut seen) = (Vec::new(), vec![false; successors.len()]);
    let mut path = Vec::from_iter(successors.first().map(|next| (0, next.iter())));
    while let Some((op, rest)) = path.last_mut() {
        seen[*op] = true;
        match rest.find(|&&next| !seen[next]) {
            Some(&next) => path.push((next, successors[next].iter())),
            None => order.extend(path.pop().map(|(op, _)| op)),
        }
    }
    order.reverse();
    order
}
