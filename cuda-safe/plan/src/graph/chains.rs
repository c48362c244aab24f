//! Spreading the operations of one stream over a few chains, by what they conflict with.

use crate::accesses::{Accesses, Mode, NeverRuns};
use crate::layout::Footprint;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// The chains that any operation can go to. The driver queues each apart, so with many a replay takes the host longer
/// than it saves the GPU.
const COMMON: usize = 4;

/// Each `Turn` has one more.
const CHAINS: usize = COMMON + 2;

/// How many small operations a large one is taken to last.
const LARGE: u64 = 16;

/// An operation in each chain, counted from 1.
type Numbers = [usize; CHAINS];

pub type Nodes<N> = SmallVec<[N; CHAINS]>;

/// A kind of operation that has a chain of its own, and so stays in order without a conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// It fills the GPU. Two of those at once only evict each other's data from the cache.
    Large,
    /// A library's handle may have a workspace that no claim names.
    Loan,
}

/// Where an operation goes.
#[derive(Clone, Copy)]
pub struct Step {
    chain: usize,
    /// The last operation of each chain that it comes after, or is.
    after: Numbers,
    /// A rough guess of when it ends, in small operations.
    ends_at: u64,
}

/// `N` names the node in which an operation ends.
pub struct Chains<N> {
    steps: [Vec<(N, Step)>; CHAINS],
    /// What stands for each chain in `accesses`.
    names: [Arc<NeverRuns>; CHAINS],
    accesses: FxHashMap<usize, Accesses<NeverRuns>>,
}

impl<N: Copy> Chains<N> {
    pub fn new() -> Self {
        Self {
            steps: Default::default(),
            names: Default::default(),
            accesses: FxHashMap::default(),
        }
    }

    /// Returns the step of a new operation, and the nodes that it waits for. Each claim has a key for its resource.
    /// `add` must come next.
    pub fn place(
        &mut self,
        claims: &[(usize, Mode, &Footprint)],
        turn: Option<Turn>,
    ) -> (Step, Nodes<N>) {
        let mut needs = [0; CHAINS];
        for &(key, mode, bytes) in claims {
            (self.accesses.entry(key).or_default()).conflicts(
                mode,
                bytes,
                |_| 0,
                |conflict| {
                    let chains = self.names.iter().zip(&mut needs);
                    (chains.filter(|(name, _)| Arc::ptr_eq(name, &conflict.timeline)))
                        .for_each(|(_, need)| *need = (conflict.seq as usize).max(*need));
                },
            );
        }
        let chain = turn.map_or_else(|| self.choose(needs), |turn| COMMON + turn as usize);
        needs[chain] = self.steps[chain].len();
        let (mut after, starts_at) = self.after(needs);
        after[chain] += 1;

        for &(key, mode, bytes) in claims {
            let accesses = self.accesses.entry(key).or_default();
            accesses.record(&self.names[chain], after[chain] as u64, mode, bytes);
        }
        let ends_at = starts_at + if turn == Some(Turn::Large) { LARGE } else { 1 };
        let step = Step {
            chain,
            after,
            ends_at,
        };
        (step, self.latest(needs))
    }

    pub fn add(&mut self, step: Step, node: N) {
        self.steps[step.chain].push((node, step));
    }

    /// Returns the nodes that nothing waits for yet.
    pub fn ends(&self) -> Nodes<N> {
        self.latest(self.steps.each_ref().map(Vec::len))
    }

    /// Prefers a chain whose end the operation comes after anyway, then the first to end, and then one that it needs.
    fn choose(&self, needs: Numbers) -> usize {
        let (after, ready_at) = self.after(needs);
        let cost = |&chain: &usize| {
            let steps = &self.steps[chain];
            let free_at = steps.last().map_or(0, |(_, step)| step.ends_at);
            let adds_an_edge = after[chain] < steps.len();
            (adds_an_edge, free_at.max(ready_at), needs[chain] == 0)
        };
        (0..COMMON).min_by_key(cost).unwrap_or(0)
    }

    fn each(&self, numbers: Numbers) -> impl Iterator<Item = &(N, Step)> {
        (self.steps.iter().zip(numbers)).filter_map(|(steps, number)| steps[..number].last())
    }

    /// Returns all that comes before some operations, and when they have ended.
    fn after(&self, numbers: Numbers) -> (Numbers, u64) {
        (self.each(numbers)).fold(([0; CHAINS], 0), |(all, time), (_, step)| {
            let all = std::array::from_fn(|chain| all[chain].max(step.after[chain]));
            (all, time.max(step.ends_at))
        })
    }

    /// Returns the nodes of those among some operations that no other of them comes after.
    fn latest(&self, numbers: Numbers) -> Nodes<N> {
        let is_passed = |chain: usize| {
            (self.each(numbers))
                .any(|(_, it)| it.chain != chain && it.after[chain] >= numbers[chain])
        };
        let latest = self.each(numbers).filter(|(_, it)| !is_passed(it.chain));
        latest.map(|(node, _)| *node).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{CHAINS, COMMON, Chains, Footprint, Mode, Turn};
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    type Operation = (Vec<(usize, Mode, Footprint)>, Option<Turn>);

    /// Returns all that comes before each operation, and last all that comes before the ends.
    fn ancestors(operations: &[Operation]) -> Vec<BTreeSet<usize>> {
        let (mut chains, mut before) = (Chains::new(), Vec::<BTreeSet<usize>>::new());
        let close = |nodes: &[usize], before: &[BTreeSet<usize>]| {
            let indirect = BTreeSet::from_iter(nodes.iter().flat_map(|&it| before[it].clone()));
            assert!(nodes.iter().all(|node| !indirect.contains(node)));
            indirect.into_iter().chain(nodes.iter().copied()).collect()
        };
        for (index, (claims, turn)) in operations.iter().enumerate() {
            let claims = Vec::from_iter(claims.iter().map(|(key, mode, it)| (*key, *mode, it)));
            let (step, nodes) = chains.place(&claims, *turn);
            chains.add(step, index);
            before.push(close(&nodes, &before));
            assert!(chains.ends().len() <= CHAINS);
        }
        before.push(close(&chains.ends(), &before));
        before
    }

    fn operation() -> impl Strategy<Value = Operation> {
        let mode = prop::sample::select(vec![Mode::Read, Mode::Write, Mode::Use]);
        let bytes = (0..64u64, 1..8usize, 1..4usize)
            .prop_map(|(start, run, rows)| Footprint::new(start, run, [(rows, 16)].into_iter()));
        let turn = prop::option::weighted(0.3, prop::sample::select(vec![Turn::Large, Turn::Loan]));
        (prop::collection::vec((0..4usize, mode, bytes), 0..4), turn)
    }

    proptest! {
        #![proptest_config(crate::properties::seeded(128))]

        #[test]
        fn conflicts_and_turns_keep_their_order_and_the_ends_follow_everything(all in prop::collection::vec(operation(), 0..60)) {
            let before = ancestors(&all);
            for (later, (claims, turn)) in all.iter().enumerate() {
                for (earlier, (theirs, their_turn)) in all[..later].iter().enumerate() {
                    let clash = |a: &(usize, Mode, Footprint)| theirs.iter().any(|b| a.0 == b.0 && a.1.conflicts_with(b.1) && a.2.overlaps(&b.2));
                    if claims.iter().any(clash) || (turn.is_some() && turn == their_turn) {
                        prop_assert!(before[later].contains(&earlier));
                    }
                }
            }
            prop_assert_eq!(before[all.len()].len(), all.len());
        }
    }

    #[test]
    fn a_small_operation_takes_the_chain_that_delays_it_least() {
        let write = |keys: &[usize], turn| {
            let claim = |&key| (key, Mode::Write, Footprint::everything());
            (keys.iter().map(claim).collect(), turn)
        };
        let small = |keys: std::ops::Range<usize>| keys.map(move |key| write(&[key], None));
        let last = |all: Vec<Operation>| Vec::from_iter(ancestors(&all).swap_remove(all.len() - 1));
        let large = [write(&[2, 99], Some(Turn::Large)), write(&[99], None)];

        // One whose end it follows anyway, and else one in which it needs something.
        assert_eq!(last(small(0..4).chain(large.clone()).collect()), [2, 4]);
        assert_eq!(last(small(0..8).chain(small(2..3)).collect()), [2, 6]);
        // Not one that waits for a large operation.
        let before = ancestors(&Vec::from_iter(large.into_iter().chain(small(10..22))));
        assert!(before[2..14].iter().all(|it| !it.contains(&0)));
    }

    #[test]
    fn independent_sequences_are_spread_evenly_however_they_are_interleaved() {
        let write = |key| (vec![(key, Mode::Write, Footprint::everything())], None);
        for key_of in [|at: usize| at / 8, |at: usize| at % 16] {
            let before = ancestors(&Vec::from_iter((0..128).map(key_of).map(write)));
            let longest = before[..128].iter().map(BTreeSet::len).max();
            assert_eq!(longest, Some(128 / COMMON - 1));
        }
    }
}
