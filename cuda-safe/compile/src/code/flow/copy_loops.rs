//! Recognizing the loop with which `-G` copies a struct of 128 bytes or more, such as a `DynView`.
//!
//! Its own steps only say that the addresses in the struct end up somewhere. The steps that are added say where.

use super::body::Reader;
use super::steps::{NOTHING, Name, Operation, Step, Term, WORD_LOAD, WORD_STORE};

/// Each word takes up a root, so only the start of a struct is followed.
const MAX_BYTES: i64 = 192;

/// The instructions since a label, up to the first branch.
#[derive(Default)]
pub(super) struct Block<'a> {
    pub(super) label: &'a str,
    pub(super) first_step: usize,
    pub(super) bytes_stored: usize,
    /// The number that it last compared with.
    pub(super) bound: Option<i64>,
}

impl<'a> Reader<'a> {
    pub(super) fn branch_to(&mut self, target: &str) {
        let block = std::mem::take(&mut self.block);
        let (Some(rounds), true) = (block.bound, block.label == target) else {
            return;
        };
        let Some([to, from]) = copied(&self.body.steps[block.first_step..]) else {
            return;
        };
        let bytes = rounds.saturating_mul(block.bytes_stored as i64);
        for offset in (0..bytes.min(MAX_BYTES) / 8).map(|word| 8 * word) {
            let word = self.compute(WORD_LOAD, [Term(from, offset), NOTHING]);
            self.push(WORD_STORE, Name::Nothing, [Term(to, offset), word]);
        }
    }
}

/// Returns the two starts, if the steps store what they load, each at a start plus an index.
fn copied<'a>(steps: &[Step<'a>]) -> Option<[Name<'a>; 2]> {
    let setting = |name| {
        steps
            .iter()
            .find(|step| step.to.map(Name::Register) == Some(name))
    };
    let store = (steps.iter()).find(|step| matches!(step.operation, Operation::Store { .. }))?;
    let load =
        setting(store.from[1].0).filter(|step| matches!(step.operation, Operation::Load { .. }))?;
    let start = |access: &Step<'a>| {
        let sum = setting(access.from[0].0).filter(|step| step.operation == Operation::Add)?;
        Some(sum.from[0].0).filter(|&start| setting(start).is_none())
    };
    (store.from[0].1 == load.from[0].1).then_some([start(store)?, start(load)?])
}
