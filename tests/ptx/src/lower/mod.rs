//! Turns a kernel's statements into [`Code`](crate::code::Code): names, registers and control flow.

mod access;
mod arithmetic;
mod convert;
mod functions;
mod instruction;
mod operands;
mod warp;

use std::collections::HashMap;

use self::instruction::{Instruction, Lowered, Reject};
use crate::code::{Function, Initial, Op, Reg};
use crate::parse::tokens::{Operand, Parsed};
use crate::{Kernel, ParseError};

/// What a name stands for.
#[derive(Clone, Copy, Debug)]
pub enum Symbol {
    Register(Reg),
    /// The index of the operation that it marks.
    Label(usize),
    /// The index of the module's global.
    Global(usize),
    /// Shared memory that the kernel has not used yet. Without a size it is the dynamic part.
    Shared {
        size: Option<usize>,
        align: usize,
    },
    /// An offset in shared memory.
    PlacedShared(usize),
    /// An offset in local memory.
    Local(usize),
    /// An offset in the parameters.
    Param(usize),
    /// A function, or an argument of a call. An instruction that uses it is not implemented.
    Opaque,
}

/// The names of one scope.
pub type Symbols<'a> = HashMap<&'a str, Symbol>;

/// The names between two braces.
#[derive(Default)]
struct Scope<'a> {
    symbols: Symbols<'a>,
    /// `%r<5>` declares `%r0` to `%r4`. Each gets its register when first used.
    families: HashMap<&'a str, u32>,
    /// The branches that still lack a target: the operation, the label and the line.
    branches: Vec<(usize, &'a str, u32)>,
}

/// A kernel in the making.
pub struct Builder<'a> {
    /// The line of the current statement.
    pub line: u32,
    kernel: Kernel,
    /// From the module's scope inwards. The module's is never closed.
    scopes: Vec<Scope<'a>>,
    constants: HashMap<Initial, Reg>,
    dynamic_shared_align: usize,
}

impl<'a> Builder<'a> {
    /// Begins a body, in which the module's names and the parameters are `symbols`.
    pub fn new(kernel: Kernel, symbols: Symbols<'a>) -> Self {
        let scopes = vec![
            Scope {
                symbols,
                ..Scope::default()
            },
            Scope::default(),
        ];
        Self {
            line: 0,
            kernel,
            scopes,
            constants: HashMap::new(),
            dynamic_shared_align: 1,
        }
    }

    pub fn finish(mut self) -> Parsed<Kernel> {
        if let Some(&(_, label, line)) = self.scope().branches.first() {
            return Err(ParseError {
                line,
                message: format!("unknown label '{label}'"),
            });
        }
        self.emit(Op::Exit);
        self.kernel.shared_bytes = self
            .kernel
            .shared_bytes
            .next_multiple_of(self.dynamic_shared_align);
        Ok(self.kernel)
    }

    pub fn open_scope(&mut self) {
        self.scopes.push(Scope::default());
    }

    /// Resolves the branches to this scope's labels, and returns whether the body goes on.
    pub fn close_scope(&mut self) -> bool {
        let closed = self.scopes.pop().unwrap_or_default();
        for branch in closed.branches {
            match closed.symbols.get(branch.1) {
                Some(&Symbol::Label(target)) => self.aim(branch.0, target),
                _ => self.scope().branches.push(branch),
            }
        }
        self.scopes.len() > 1
    }

    pub fn declare(&mut self, name: &'a str, symbol: Symbol) -> Parsed<()> {
        match self.scope().symbols.insert(name, symbol) {
            None => Ok(()),
            Some(_) => Err(ParseError {
                line: self.line,
                message: format!("'{name}' is defined twice"),
            }),
        }
    }

    pub fn declare_register(&mut self, name: &'a str) -> Parsed<()> {
        let register = self.temporary();
        self.declare(name, Symbol::Register(register))
    }

    pub fn declare_registers(&mut self, prefix: &'a str, count: u32) {
        self.scope().families.insert(prefix, count);
    }

    pub fn declare_label(&mut self, name: &'a str) -> Parsed<()> {
        self.declare(name, Symbol::Label(self.here()))
    }

    pub fn allocate_local(&mut self, size: usize, align: usize) -> Symbol {
        Symbol::Local(allocate(&mut self.kernel.local_bytes, size, align))
    }

    /// Adds an instruction. A guard is a predicate's name, after the value for which the instruction runs.
    pub fn instruction(
        &mut self,
        guard: Option<(bool, &'a str)>,
        name: &'a str,
        operands: &[Operand<'a>],
    ) -> Parsed<()> {
        let line = self.line;
        match self.guarded(guard, Instruction::new(name, operands)) {
            Ok(()) => Ok(()),
            Err(Reject::Malformed(message)) => Err(ParseError {
                line,
                message: format!("{message} in '{name}'"),
            }),
            Err(Reject::Unsupported) => Err(ParseError {
                line,
                message: format!("bad predicate for '{name}'"),
            }),
        }
    }

    fn guarded(
        &mut self,
        guard: Option<(bool, &'a str)>,
        mut instruction: Instruction<'_, 'a>,
    ) -> Lowered {
        let (when, predicate) = match guard {
            Some((when, name)) => (when, self.register(name)?),
            None => (true, self.constant(1)),
        };
        let branch = self.here();
        if instruction.opcode == "bra" {
            let [Operand::Name(label, 0)] = instruction.operands()? else {
                return Err(Reject::Malformed("expected a label".into()));
            };
            let line = self.line;
            self.scope().branches.push((branch, label, line));
            self.emit(Op::Branch {
                predicate,
                when,
                target: branch,
            });
            return Ok(());
        }
        if guard.is_some() {
            self.emit(Op::Branch {
                predicate,
                when: !when,
                target: branch,
            });
        }
        let start = self.here();
        match self
            .lower(&mut instruction)
            .and_then(|()| instruction.finish())
        {
            Err(Reject::Unsupported) => {
                self.kernel.code.ops.truncate(start);
                self.emit(Op::Unsupported {
                    line: self.line,
                    instruction: instruction.name.into(),
                });
            }
            other => other?,
        }
        if guard.is_some() {
            self.aim(branch, self.here());
        }
        Ok(())
    }

    fn lower(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        match instruction.opcode {
            "ret" | "exit" => {
                instruction.ignore(&["uni"]);
                self.emit(Op::Exit);
            }
            "trap" => self.emit(Op::Trap),
            // One thread runs at a time, and the clocks need no waiting for.
            "membar" | "fence" | "nanosleep" | "prefetch" | "prefetchu" => instruction.ignore_all(),
            "mov" => self.mov(instruction)?,
            "cvt" => self.cvt(instruction)?,
            "cvta" => self.cvta(instruction)?,
            "setp" => self.setp(instruction)?,
            "ld" | "ldu" | "st" => self.load_or_store(instruction)?,
            "atom" | "red" => self.atomic(instruction)?,
            "tex" => self.texture(instruction)?,
            "suld" | "sust" => self.surface(instruction)?,
            "bar" | "barrier" => self.barrier(instruction)?,
            "shfl" => self.shuffle(instruction)?,
            "vote" => self.vote(instruction)?,
            _ if instruction.exists() => self.arithmetic(instruction)?,
            _ => return Err(Reject::Malformed("unknown instruction".into())),
        }
        Ok(())
    }

    fn scope(&mut self) -> &mut Scope<'a> {
        self.scopes
            .last_mut()
            .expect("the module's scope stays open")
    }

    /// The index of the next operation.
    fn here(&self) -> usize {
        self.kernel.code.ops.len()
    }

    fn aim(&mut self, branch: usize, at: usize) {
        if let Op::Branch { target, .. } = &mut self.kernel.code.ops[branch] {
            *target = at;
        }
    }

    fn emit(&mut self, op: Op) {
        self.kernel.code.ops.push(op);
    }

    /// Emits `dst = function(sources)`, for one to three sources.
    fn compute_into(&mut self, dst: Reg, function: Function, sources: &[Reg]) {
        let src = std::array::from_fn(|index| *sources.get(index).unwrap_or(&sources[0]));
        self.emit(Op::Compute { function, dst, src });
    }

    /// Emits `function(sources)` into a new register.
    fn compute(&mut self, function: Function, sources: &[Reg]) -> Reg {
        let dst = self.temporary();
        self.compute_into(dst, function, sources);
        dst
    }

    fn temporary(&mut self) -> Reg {
        self.kernel.code.registers.push(Initial::Value(0));
        (self.kernel.code.registers.len() - 1) as Reg
    }

    /// A register that holds `initial` and is never written.
    fn preset(&mut self, initial: Initial) -> Reg {
        let registers = &mut self.kernel.code.registers;
        *self.constants.entry(initial).or_insert_with(|| {
            registers.push(initial);
            (registers.len() - 1) as Reg
        })
    }

    fn constant(&mut self, value: u64) -> Reg {
        self.preset(Initial::Value(value))
    }
}

/// Makes room at the end of a memory of `used` bytes, and returns the offset.
fn allocate(used: &mut usize, size: usize, align: usize) -> usize {
    let offset = used.next_multiple_of(align);
    *used = offset + size;
    offset
}
