//! Lowers calls, returns and parameters. Arguments and results travel through the frames in local memory.

use super::instruction::{Instruction, Lowered, Reject};
use super::{Builder, Symbol};
use crate::Param;
use crate::code::{Address, Extent, FRAME, Initial, Op, Reg, Service, Signature, Space, Type};
use crate::parse::tokens::{Operand, Parsed};

/// Room for any register.
const REGISTER: Extent = Extent { size: 8, align: 8 };

impl<'a> Builder<'_, 'a> {
    pub fn declare_argument(
        &mut self,
        name: &'a str,
        extent: Extent,
        in_register: bool,
    ) -> Parsed<()> {
        let (place, symbol) = match &mut self.kernel_params {
            Some(params) => {
                let place = params.append(extent);
                (place, Symbol::Param(place.offset))
            }
            None if in_register => {
                let place = self.routine.frame.append(REGISTER);
                (place, Symbol::Register(self.load_from_frame(place)))
            }
            None => {
                let place = self.routine.frame.append(extent);
                (place, Symbol::Local(place))
            }
        };
        self.routine.signature.arguments.push(place);
        self.declare(name, symbol)
    }

    pub fn declare_result(
        &mut self,
        name: &'a str,
        extent: Extent,
        in_register: bool,
    ) -> Parsed<()> {
        let place = self
            .routine
            .frame
            .append(if in_register { REGISTER } else { extent });
        self.routine.signature.results.push(place);
        if !in_register {
            return self.declare(name, Symbol::Local(place));
        }
        let register = self.temporary();
        self.result_registers.push((register, place));
        self.declare(name, Symbol::Register(register))
    }

    /// Emits the body of a function that the driver supplies, and returns whether `name` is one.
    pub fn runtime_function(&mut self, name: &str) -> bool {
        let Signature { arguments, results } = self.routine.signature.clone();
        let service = match (name, arguments.len()) {
            ("vprintf", 2) => Service::Print,
            ("__assertfail", 5) => Service::Assert,
            ("malloc", 1) => Service::Malloc,
            ("free", 1) => Service::Free,
            ("cudaGraphSetConditional", 2) => Service::SetConditional,
            _ if name.trim_start_matches('_').starts_with("cuda") => {
                let (line, instruction) = (self.line, format!("call {name}").into());
                self.emit(Op::Unsupported { line, instruction });
                return true;
            }
            _ => return false,
        };
        let operands: Vec<_> = arguments
            .into_iter()
            .map(|place| self.load_from_frame(place))
            .collect();
        let result = self.service(service, &operands, name);
        self.result_registers = Vec::from_iter(results.first().map(|&place| (result, place)));
        true
    }

    pub(super) fn leave(&mut self) {
        for (register, place) in self.result_registers.clone() {
            self.store_in_frame(place, register);
        }
        self.emit(if self.kernel_params.is_some() {
            Op::Exit
        } else {
            Op::Return
        });
    }

    pub(super) fn call(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        instruction.ignore(&["uni"]);
        let (results, rest) = match instruction.operands {
            [Operand::Vector(results), rest @ ..] => (&results[..], rest),
            rest => (&[][..], rest),
        };
        let (name, arguments) = match rest {
            [Operand::Name(name, 0), Operand::Vector(arguments), ..] => (*name, &arguments[..]),
            [Operand::Name(name, 0), ..] => (*name, &[][..]),
            _ => return Err(Reject::Malformed("expected a function".into())),
        };
        let target = match self.symbol(name) {
            Some(Symbol::Routine(index)) => self.preset(Initial::Routine(index)),
            _ => self.register(name)?,
        };
        let (mut signature, mut in_registers) = (Box::<Signature>::default(), Vec::new());
        for argument in arguments {
            let (place, is_variable) = self.place_of(argument);
            if !is_variable {
                let value = self.source(argument, Type::U64)?;
                self.store_in_frame(place, value);
            }
            signature.arguments.push(place);
        }
        for result in results {
            let (place, is_variable) = self.place_of(result);
            if !is_variable {
                in_registers.push((self.destination(result)?, place));
            }
            signature.results.push(place);
        }
        self.emit(Op::Call { target, signature });
        for (dst, place) in in_registers {
            let src = self.load_from_frame(place);
            self.emit(Op::Move { dst, src });
        }
        Ok(())
    }

    /// The place of a `.param` variable, with `true`, or a new one for any other operand.
    fn place_of(&mut self, operand: &Operand<'a>) -> (Param, bool) {
        if let Operand::Name(name, 0) = operand
            && let Some(Symbol::Local(place)) = self.symbol(name)
        {
            return (place, true);
        }
        (self.routine.frame.append(REGISTER), false)
    }

    pub(super) fn indexed_branch(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        instruction.ignore(&["idx", "uni"]);
        let [index, Operand::Name(list, 0)] = instruction.operands()? else {
            return Err(Reject::Malformed("expected a list of labels".into()));
        };
        let index = self.source(index, Type::U32)?;
        let labels = self.targets.get(list).cloned().ok_or(Reject::Unsupported)?;
        for (number, label) in (0..).zip(labels) {
            let number = self.constant(number);
            let taken = self.compute(|a, b, _| (a as u32 == b as u32).into(), &[index, number]);
            self.branch(taken, true, label);
        }
        self.emit(Op::Trap);
        Ok(())
    }

    pub(super) fn alloca(&mut self, instruction: &mut Instruction<'_, 'a>) -> Lowered {
        instruction.ignore(&["local"]);
        let ty = instruction.ty()?;
        let [dst, sources @ ..] = instruction.operands else {
            return Err(instruction.wrong_count(2));
        };
        let (dst, mut sources) = (self.destination(dst)?, self.sources(sources, ty)?);
        sources.resize(2, self.constant(8));
        let src = self.service(Service::Alloca, &sources, instruction.name);
        self.emit(Op::Move { dst, src });
        Ok(())
    }

    fn load_from_frame(&mut self, place: Param) -> Reg {
        let ((at, ty), register) = (in_frame(place), self.temporary());
        self.emit(Op::Load {
            at,
            ty,
            dst: [register].into(),
        });
        register
    }

    fn store_in_frame(&mut self, place: Param, register: Reg) {
        let (at, ty) = in_frame(place);
        self.emit(Op::Store {
            at,
            ty,
            src: [register].into(),
        });
    }
}

fn in_frame(place: Param) -> (Address, Type) {
    let at = Address {
        space: Space::Local,
        base: FRAME,
        offset: place.offset as i32,
    };
    (at, if place.size < 8 { Type::U32 } else { Type::U64 })
}
