//! Turns a function's statements into a [`Routine`]: names, registers and control flow.

mod access;
mod arithmetic;
mod asynchronous;
mod barriers;
mod calls;
mod convert;
mod functions;
mod images;
mod instruction;
mod operands;
mod packed;
mod rounding;
mod small;
mod warp;

use std::collections::HashMap;

use self::instruction::{Instruction, Lowered, Reject};
use crate::code::{Extent, Function, Initial, Op, Reg, Routine, Service, ServiceOp, Type};
use crate::link::Linker;
use crate::parse::tokens::{Operand, Parsed};
use crate::{Param, ParseError};

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    Register(Reg),
    /// The index of the operation that it marks.
    Label(usize),
    /// The index of the module's global.
    Global(usize),
    /// The index of the module's shared variable.
    Shared(usize),
    /// The index of the module's routine.
    Routine(usize),
    /// A place in the frame: a local variable, or a parameter of a device function or of a call.
    Local(Param),
    /// An offset in a kernel's parameters.
    Param(usize),
}

/// The names of one scope.
pub type Symbols<'a> = HashMap<&'a str, Symbol>;

/// The names between two braces.
#[derive(Default)]
struct Scope<'a> {
    symbols: Symbols<'a>,
    /// `%r<5>` declares `%r0` to `%r4`. Each gets its register when first used.
    families: HashMap<&'a str, u32>,
    /// The registers and families that hold predicates.
    predicates: Vec<&'a str>,
    /// The branches that still lack a target: the operation, the label and the line.
    branches: Vec<(usize, &'a str, u32)>,
}

/// A routine in the making.
pub struct Builder<'l, 'a> {
    /// The line of the current statement.
    pub line: u32,
    linker: &'l mut Linker<'a>,
    routine: Routine,
    /// The packed parameters, if it is a kernel.
    kernel_params: Option<Extent>,
    /// From the scope of the parameters inwards. That one is never closed.
    scopes: Vec<Scope<'a>>,
    constants: HashMap<Initial, Reg>,
    /// The lists of labels for `brx`.
    targets: HashMap<&'a str, Vec<&'a str>>,
    /// The results that are declared as registers, and where the caller finds them.
    result_registers: Vec<(Reg, Param)>,
    carry: Reg,
}

impl<'l, 'a> Builder<'l, 'a> {
    pub fn new(linker: &'l mut Linker<'a>, line: u32, is_kernel: bool) -> Self {
        let mut builder = Self {
            line,
            linker,
            routine: Routine {
                is_kernel,
                ..Routine::default()
            },
            kernel_params: is_kernel.then(Extent::default),
            scopes: vec![Scope::default()],
            constants: HashMap::new(),
            targets: HashMap::new(),
            result_registers: Vec::new(),
            carry: 0,
        };
        // The first register is `FRAME`.
        builder.temporary();
        builder.carry = builder.temporary();
        builder
    }

    pub fn finish(mut self) -> Parsed<Routine> {
        if let Some(&(_, label, line)) = self.scope().branches.first() {
            return Err(ParseError {
                line,
                message: format!("unknown label '{label}'"),
            });
        }
        self.leave();
        Ok(self.routine)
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

    fn declare(&mut self, name: &'a str, symbol: Symbol) -> Parsed<()> {
        match self.scope().symbols.insert(name, symbol) {
            None => Ok(()),
            Some(_) => Err(ParseError::defined_twice(name, self.line)),
        }
    }

    pub fn declare_register(&mut self, name: &'a str) -> Parsed<()> {
        let register = self.temporary();
        self.declare(name, Symbol::Register(register))
    }

    pub fn declare_registers(&mut self, prefix: &'a str, count: u32) {
        self.scope().families.insert(prefix, count);
    }

    /// Notes that a register, or a family of them, holds predicates.
    pub fn declare_predicate(&mut self, name: &'a str) {
        self.scope().predicates.push(name);
    }

    pub fn declare_label(&mut self, name: &'a str) -> Parsed<()> {
        self.declare(name, Symbol::Label(self.here()))
    }

    pub fn declare_targets(&mut self, name: &'a str, labels: Vec<&'a str>) {
        self.targets.insert(name, labels);
    }

    pub fn declare_local(&mut self, name: &'a str, extent: Extent) -> Parsed<()> {
        let place = self.routine.frame.append(extent);
        self.declare(name, Symbol::Local(place))
    }

    pub fn declare_shared(&mut self, name: &'a str, extent: Extent) -> Parsed<()> {
        self.linker.shared.push(extent);
        self.declare(name, Symbol::Shared(self.linker.shared.len() - 1))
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
            self.branch(predicate, when, label);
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
                self.routine.ops.truncate(start);
                self.scope().branches.retain(|branch| branch.0 < start);
                let text = match instruction.operands {
                    [_, Operand::Name(name, _)] if operands::is_other_special(name) => {
                        format!("{} {name}", instruction.name)
                    }
                    _ => instruction.name.into(),
                };
                self.emit(Op::Unsupported {
                    line: self.line,
                    instruction: text.into(),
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
            "ret" => {
                instruction.ignore(&["uni"]);
                self.leave();
            }
            "exit" => self.emit(Op::Exit),
            "trap" | "brkpt" => self.emit(Op::Trap),
            // `cuda_safe.cuh` computes this sum just before it stops a kernel.
            "add"
                if matches!(
                    instruction.operands,
                    [Operand::Name("cuda_safe_bad_index", 0), _, _]
                ) =>
            {
                instruction.ignore_all();
                let operands = self.sources(&instruction.operands[1..], Type::U64)?;
                self.service(Service::BadIndex, &operands, "add");
            }
            "call" => self.call(instruction)?,
            "brx" => self.indexed_branch(instruction)?,
            "alloca" => self.alloca(instruction)?,
            // A dependent kernel counts as starting at once, whenever this one lets it.
            "griddepcontrol" => {
                if instruction.one_of(&["wait", "launch_dependents"]) == Some("wait") {
                    self.service(Service::AwaitPreviousKernel, &[], "griddepcontrol");
                }
            }
            // One thread runs at a time, and there are no caches.
            "membar" | "fence" | "prefetch" | "prefetchu" | "applypriority" | "discard"
            | "createpolicy" | "setmaxnreg" | "pmevent" => instruction.ignore_all(),
            "nanosleep" => {
                instruction.ignore_all();
                self.emit(Op::Poll);
            }
            "mov" => self.mov(instruction)?,
            "cvt" => self.cvt(instruction)?,
            "cvta" => self.cvta(instruction)?,
            "isspacep" => self.isspacep(instruction)?,
            "mapa" => self.mapa(instruction)?,
            "getctarank" => self.getctarank(instruction)?,
            "setp" | "set" => self.compare(instruction)?,
            "ld" | "ldu" | "st" => self.load_or_store(instruction)?,
            "atom" | "red" => self.atomic(instruction)?,
            "cp" => self.copy_async(instruction)?,
            "tex" => self.texture(instruction)?,
            "suld" | "sust" => self.surface(instruction)?,
            "bar" | "barrier" => self.barrier(instruction)?,
            "mbarrier" => self.mbarrier(instruction)?,
            "shfl" => self.shuffle(instruction)?,
            "vote" => self.vote(instruction)?,
            "match" => self.match_lanes(instruction)?,
            "redux" => self.reduce(instruction)?,
            "elect" => self.elect(instruction)?,
            "activemask" => self.active_mask(instruction)?,
            "dp4a" | "dp2a" => self.dot_product(instruction)?,
            opcode if opcode.starts_with('v') && instruction.exists() => self.video(instruction)?,
            _ if instruction.exists() => self.arithmetic(instruction)?,
            _ => return Err(Reject::Malformed("unknown instruction".into())),
        }
        Ok(())
    }

    fn branch(&mut self, predicate: Reg, when: bool, label: &'a str) {
        let (target, line) = (self.here(), self.line);
        self.scope().branches.push((target, label, line));
        self.emit(Op::Branch {
            predicate,
            when,
            target,
        });
    }

    /// Emits a service, and returns the register of its result.
    fn service(&mut self, service: Service, operands: &[Reg], instruction: &str) -> Reg {
        let dst = self.temporary();
        self.emit(Op::Service(Box::new(ServiceOp {
            service,
            dst,
            operands: operands.to_vec(),
            line: self.line,
            instruction: instruction.into(),
        })));
        dst
    }

    fn scope(&mut self) -> &mut Scope<'a> {
        self.scopes
            .last_mut()
            .expect("the scope of the parameters stays open")
    }

    /// The index of the next operation.
    fn here(&self) -> usize {
        self.routine.ops.len()
    }

    fn aim(&mut self, branch: usize, at: usize) {
        if let Op::Branch { target, .. } = &mut self.routine.ops[branch] {
            *target = at;
        }
    }

    fn emit(&mut self, op: Op) {
        self.routine.ops.push(op);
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
        self.routine.registers.push(Initial::Value(0));
        (self.routine.registers.len() - 1) as Reg
    }

    /// A register that holds `initial` and is never written.
    fn preset(&mut self, initial: Initial) -> Reg {
        let registers = &mut self.routine.registers;
        *self.constants.entry(initial).or_insert_with(|| {
            registers.push(initial);
            (registers.len() - 1) as Reg
        })
    }

    fn constant(&mut self, value: u64) -> Reg {
        self.preset(Initial::Value(value))
    }
}
