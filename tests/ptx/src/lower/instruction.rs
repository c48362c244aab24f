//! One instruction, whose modifiers are used up as they are understood.

use crate::code::Type;
use crate::parse::tokens::Operand;

/// Every opcode that has no lowering of its own, to tell a misspelling from a gap in the interpreter.
const OPCODES: &str = "abs add addc and bfe bfi bfind bmsk brev clusterlaunchcontrol clz cnot copysign cos div \
    ex2 fma fns istypep ldmatrix lg2 lop3 mad mad24 madc max min mma movmatrix mul mul24 \
    multimem neg not or popc prmt rcp rem rsqrt sad selp shf shl shr sin slct sqrt \
    stackrestore stacksave stmatrix sub subc suq sured szext tanh tcgen05 tensormap testp tld4 \
    txq vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin \
    vmin2 vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4 wgmma wmma xor";

/// Why an instruction has no operations.
pub enum Reject {
    /// It may be good PTX, so it fails only if it runs.
    Unsupported,
    /// No compiler would accept it.
    Malformed(String),
}

/// The result of lowering.
pub type Lowered<T = ()> = Result<T, Reject>;

/// An instruction as it was written.
pub struct Instruction<'i, 'a> {
    /// The opcode with its modifiers.
    pub name: &'a str,
    pub opcode: &'a str,
    pub operands: &'i [Operand<'a>],
    modifiers: Vec<&'a str>,
}

impl<'i, 'a> Instruction<'i, 'a> {
    pub fn new(name: &'a str, operands: &'i [Operand<'a>]) -> Self {
        let mut parts = name.split('.');
        Self {
            name,
            opcode: parts.next().unwrap_or(name),
            operands,
            modifiers: parts.collect(),
        }
    }

    /// Whether the opcode is one of [`OPCODES`].
    pub fn exists(&self) -> bool {
        OPCODES.split(' ').any(|opcode| opcode == self.opcode)
    }

    /// The operands, of which there must be `N`.
    pub fn operands<const N: usize>(&self) -> Lowered<&'i [Operand<'a>; N]> {
        self.operands.try_into().map_err(|_| self.wrong_count(N))
    }

    pub fn wrong_count(&self, wanted: usize) -> Reject {
        Reject::Malformed(format!(
            "{} operands instead of {wanted}",
            self.operands.len()
        ))
    }

    /// Uses up the first modifier that `read` accepts.
    pub fn find<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, value) = self
            .modifiers
            .iter()
            .enumerate()
            .find_map(|(i, name)| Some((i, read(name)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    pub fn one_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.find(|name| names.contains(&name).then_some(name))
    }

    pub fn has(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    /// Uses up the first type.
    pub fn ty(&mut self) -> Lowered<Type> {
        self.find(Type::named).ok_or(Reject::Unsupported)
    }

    /// Uses up modifiers that make no difference here. `L1` also stands for `L1::evict_last`.
    pub fn ignore(&mut self, names: &[&str]) {
        self.modifiers
            .retain(|name| !names.contains(&name.split("::").next().unwrap_or(name)));
    }

    /// Uses up a cache hint, and the last operand, which is its policy.
    pub fn drop_cache_policy(&mut self) {
        if let (true, [operands @ .., _]) = (self.has("L2::cache_hint"), self.operands) {
            self.operands = operands;
        }
    }

    pub fn ignore_all(&mut self) {
        self.modifiers.clear();
    }

    /// A modifier that nothing used up may change the meaning, so it rejects the instruction.
    pub fn finish(&self) -> Lowered {
        if self.modifiers.is_empty() {
            Ok(())
        } else {
            Err(Reject::Unsupported)
        }
    }
}
