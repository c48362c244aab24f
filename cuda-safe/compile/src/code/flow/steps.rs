//! The few kinds of step that matter for where an address goes.

use super::Access;
use super::declarations::Formal;

/// What an operand names.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Name<'a> {
    /// Something that is no address of interest, such as a special register or a shared variable.
    #[default]
    Nothing,
    /// The term is just its number.
    Zero,
    Register(usize),
    /// A variable in local memory, or a parameter.
    Variable(usize),
    Global(&'a str),
}

/// An operand: a name plus a number.
#[derive(Clone, Copy, Default)]
pub(super) struct Term<'a>(pub(super) Name<'a>, pub(super) i64);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operation {
    /// Others may jump here.
    Label,
    Copy,
    Add,
    Subtract,
    /// Clears the low bits.
    Align,
    Choose,
    /// Any other arithmetic.
    Mix,
    /// Reads at the first operand. Only a whole word of 64 bits is an address.
    Load {
        is_word: bool,
    },
    /// Writes the second operand at the first.
    Store {
        is_word: bool,
    },
    /// Uses memory in another way.
    Touch(Access),
    /// Makes the call with this index.
    Call(usize),
}

#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    pub(super) operation: Operation,
    pub(super) to: Option<usize>,
    pub(super) from: [Term<'a>; 2],
    pub(super) has_condition: bool,
}

pub(super) struct Call<'a> {
    pub(super) callee: &'a str,
    /// The variables for the results, and then for the arguments.
    pub(super) variables: Vec<usize>,
    pub(super) results: usize,
}

#[derive(Default)]
pub(super) struct Body<'a> {
    pub(super) unit: usize,
    pub(super) steps: Vec<Step<'a>>,
    pub(super) calls: Vec<Call<'a>>,
    pub(super) registers: usize,
    /// How many variables it has. The first are its results, and the next its parameters.
    pub(super) variables: usize,
    pub(super) results: usize,
    pub(super) parameters: Vec<Formal<'a>>,
}

pub(super) const NOTHING: Term<'static> = Term(Name::Nothing, 0);
pub(super) const WORD_LOAD: Operation = Operation::Load { is_word: true };
pub(super) const WORD_STORE: Operation = Operation::Store { is_word: true };

impl Body<'_> {
    /// Gives each value of a register that is set in several places a register of its own, which serves until the next
    /// label. From there on, the old one stands for all its values.
    pub(super) fn split_registers(&mut self) {
        let mut times_set = vec![0usize; self.registers];
        (self.steps.iter().filter_map(|step| step.to)).for_each(|to| times_set[to] += 1);
        let (mut latest, mut labels) = (vec![None; self.registers], 0);
        for mut step in std::mem::take(&mut self.steps) {
            if step.operation == Operation::Label {
                labels += 1;
                continue;
            }
            for Term(name, _) in &mut step.from {
                *name = match *name {
                    Name::Register(it) if times_set[it] == 0 => Name::Nothing,
                    Name::Register(it) => match latest[it] {
                        Some((own, since)) if since == labels => Name::Register(own),
                        _ => *name,
                    },
                    other => other,
                };
            }
            if let Some(to) = step.to.filter(|&to| times_set[to] > 1) {
                let own = self.registers;
                self.registers += 1;
                latest[to] = (!step.has_condition).then_some((own, labels));
                self.steps.push(Step {
                    to: Some(own),
                    ..step
                });
                (step.operation, step.from) =
                    (Operation::Copy, [Term(Name::Register(own), 0), NOTHING]);
            }
            self.steps.push(step);
        }
    }
}
