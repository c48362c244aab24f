//! What each instruction does to addresses.

use super::body::Reader;
use super::declarations::type_of;
use super::steps::{NOTHING, Name, Operation, Term, WORD_STORE};
use super::tokens::{integer, is_name};
use super::{Access, Class};

/// One operand of an instruction, with all that is in its braces or brackets.
#[derive(Default)]
struct Operand<'a> {
    terms: Vec<Term<'a>>,
    is_address: bool,
}

impl<'a> Reader<'a> {
    fn operands(&mut self) -> Vec<Operand<'a>> {
        let (mut all, mut operand) = (Vec::new(), Operand::default());
        let (mut term, mut sign, mut depth) = (NOTHING, 1, 0usize);
        loop {
            let token = self.tokens.next().unwrap_or(";");
            match token {
                "[" | "{" | "(" => {
                    // `table[2]` is an address too, but its number counts elements.
                    operand.is_address |= token == "[";
                    depth += 1;
                }
                "]" | "}" | ")" => depth = depth.saturating_sub(1),
                "-" => sign = -1,
                "," | "|" | ";" => {
                    operand.terms.push(term);
                    (term, sign) = (NOTHING, 1);
                    if token == ";" || (token == "," && depth == 0) {
                        all.push(std::mem::take(&mut operand));
                    }
                    if token == ";" {
                        return all;
                    }
                }
                "generic" if self.tokens.clone().eat("(") => {}
                word if is_name(word) => term.0 = self.name(word),
                other => {
                    if let Some(number) = integer(other) {
                        term.1 = term.1.wrapping_add(number.wrapping_mul(sign));
                        if term.0 == Name::Nothing {
                            term.0 = Name::Zero;
                        }
                    }
                }
            }
        }
    }

    pub(super) fn instruction(&mut self, opcode: &str) {
        let mut modifiers = Vec::new();
        while let Some(modifier) = self.tokens.next_if(|token| token.starts_with('.')) {
            modifiers.push(modifier);
        }
        let types = || modifiers.iter().filter_map(|it| type_of(it));
        let is_float = types()
            .next()
            .is_some_and(|(_, class)| class == Class::Float);
        let is_idle = matches!(
            opcode,
            "brx" | "bar" | "barrier" | "nanosleep" | "mma" | "fma"
        );
        if is_idle
            || (is_float
                && matches!(
                    opcode,
                    "add" | "sub" | "mul" | "div" | "min" | "max" | "cvt"
                ))
        {
            return self.tokens.skip_past(";");
        }
        let is_word = types().all(|(size, _)| size == 8);
        let operands = self.operands();
        match operands.iter().position(|operand| operand.is_address) {
            Some(address) if opcode != "mov" && opcode != "cvta" => {
                self.access(opcode, &modifiers, &operands, address)
            }
            _ => self.arithmetic(opcode, is_word, &operands),
        }
    }

    fn arithmetic(&mut self, opcode: &str, is_word: bool, operands: &[Operand<'a>]) {
        let Some((to, sources)) = operands.split_first() else {
            return;
        };
        let all = Vec::from_iter(sources.iter().flat_map(|operand| &operand.terms).copied());
        let is_whole = is_word && to.terms.len() == 1 && all.len() == sources.len();
        let (operation, from) = match (if is_whole { opcode } else { "" }, &*all) {
            ("mov" | "cvta" | "cvt", &[a]) if !sources[0].is_address => {
                (Operation::Copy, [a, NOTHING])
            }
            ("mov" | "cvta", &[a]) => (Operation::Align, [a, NOTHING]),
            ("add", &[a, b]) | ("or", &[a, b @ Term(Name::Zero, 1..)]) => (Operation::Add, [a, b]),
            ("sub", &[a, b]) => (Operation::Subtract, [a, b]),
            ("neg" | "not", &[a]) => (Operation::Subtract, [NOTHING, a]),
            ("and", &[a, Term(Name::Zero, ..0)]) => (Operation::Align, [a, NOTHING]),
            ("selp" | "slct" | "min" | "max", &[a, b, ..]) => (Operation::Choose, [a, b]),
            // Its type is that of the factors, which may be narrower than the sum.
            (_, &[a, b, c]) if opcode == "mad" => {
                (Operation::Add, [self.compute(Operation::Mix, [a, b]), c])
            }
            (_, []) => return,
            (_, &[a]) => (Operation::Mix, [a, NOTHING]),
            (_, &[a, b, ref more @ ..]) => {
                let b = more
                    .iter()
                    .fold(b, |b, &c| self.compute(Operation::Mix, [b, c]));
                (Operation::Mix, [a, b])
            }
        };
        for term in &to.terms {
            self.push(operation, term.0, from);
        }
    }

    /// Reads an instruction whose first address is the operand with the index `first`.
    fn access(&mut self, opcode: &str, modifiers: &[&str], operands: &[Operand<'a>], first: usize) {
        let has = |wanted: &str| modifiers.iter().any(|it| it.starts_with(wanted));
        let terms = |operands: &[Operand<'a>]| {
            Vec::from_iter(operands.iter().flat_map(|it| &it.terms).copied())
        };
        let (results, mut address) = (terms(&operands[..first]), operands[first].terms[0]);
        let (size, class) = modifiers
            .iter()
            .rev()
            .find_map(|it| type_of(it))
            .unwrap_or_default();
        let is_plain = matches!(opcode, "ld" | "ldu" | "st");
        if is_plain && has(".shared") {
            address = NOTHING;
        } else if results.len() > 1 {
            // One of the results may replace it.
            address = self.compute(Operation::Copy, [address, NOTHING]);
        }
        let at = |index: usize| Term(address.0, address.1.wrapping_add((index * size) as i64));
        // A vector may be in one register.
        let is_word = |terms: usize| {
            is_plain
                && size == 8
                && class != Class::Float
                && (terms > 1 || !has(".v2") && !has(".v4"))
        };
        if let "st" | "atom" | "red" = opcode {
            let values = operands.get(first + 1..).unwrap_or_default();
            let values = terms(&values[..values.len().min(if is_plain { 1 } else { 2 })]);
            let is_word = is_word(values.len());
            self.block.bytes_stored += size * values.len();
            for (index, value) in values.into_iter().enumerate() {
                self.push(
                    Operation::Store { is_word },
                    Name::Nothing,
                    [at(index), value],
                );
            }
        }
        if is_plain || matches!(opcode, "atom" | "red") {
            let is_word = is_word(results.len());
            for (index, to) in results.into_iter().enumerate() {
                self.push(Operation::Load { is_word }, to.0, [at(index), NOTHING]);
            }
            return;
        }
        let mut access = match opcode {
            "tex" | "tld4" | "txq" | "suld" | "suq" | "ldmatrix" | "prefetch" | "prefetchu" => {
                Access::Read
            }
            "fence" | "applypriority" | "createpolicy" => Access::Read,
            _ if has(".prefetch") || has(".load") || has(".ld_reduce") => Access::Read,
            "cp" | "sust" | "sured" | "wmma" | "multimem" | "tensormap" | "mbarrier"
            | "discard" => Access::Write,
            _ => Access::Unknown,
        };
        let stores_values = opcode != "cp" && access != Access::Read;
        for operand in &operands[first..] {
            if operand.is_address {
                self.push(
                    Operation::Touch(access),
                    Name::Nothing,
                    [operand.terms[0], NOTHING],
                );
                // Only a copy has two addresses, and the second is its source.
                access = if access == Access::Write {
                    Access::Read
                } else {
                    access
                };
            } else if stores_values {
                for &value in &operand.terms {
                    self.push(WORD_STORE, Name::Nothing, [NOTHING, value]);
                }
            }
        }
        for to in results {
            self.push(Operation::Copy, to.0, [NOTHING; 2]);
        }
    }
}
