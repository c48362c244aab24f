//! Running a kernel's steps, and those of the functions that it calls, until nothing changes.
//!
//! The order of the steps does not count: a register or a word stands for all that is ever put there. The time is
//! linear in the size of the code, since the passes and the copies of functions are both limited.

use super::memory::{Memory, Root};
use super::outline::{Outline, Start};
use super::steps::{Body, Call, Name, Operation, Step, Term};
use super::value::Value;
use super::{Access, Trace, Traced};
use crate::code::Ptx;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

/// Compiled code needs two to five. After these, nothing is known for sure.
const MAX_PASSES: usize = 24;
/// How many times the size of the code may go into frames for single calls, and the most steps that those may have.
const COPIES: usize = 12;
const MAX_COPIED: usize = 1 << 20;
/// How deep calls are followed on our own stack.
const MAX_DEPTH: usize = 48;

/// A function's registers and variables. A call that passes an address gets its own, so that `set(out)` and
/// `get(in)` stay apart though both call `at`. All other calls of a function share one.
struct Frame<'a> {
    body: Rc<Body<'a>>,
    registers: Vec<Option<Value>>,
    objects: Vec<usize>,
    /// The frame of each call that has its own.
    callees: Vec<Option<usize>>,
    last_pass: usize,
}

struct Tracer<'a> {
    units: &'a [Ptx],
    outline: &'a Outline,
    memory: Memory<'a>,
    bodies: HashMap<Start, Rc<Body<'a>>>,
    frames: Vec<Frame<'a>>,
    shared_frames: HashMap<Start, usize>,
    /// The frames that each pass starts from.
    outermost: Vec<usize>,
    /// The functions that are being run.
    stack: Vec<Start>,
    pass: usize,
    /// The size of the functions that have been read, and of the frames for single calls.
    read: usize,
    copied: usize,
    calls_unknown_code: bool,
    /// It calls a function that has no body here, other than the one that reports a failed `assert`.
    calls_out: bool,
}

/// Returns what the PTX says of the kernel with this symbol, if it has that kernel.
pub(in crate::code) fn trace(units: &[Ptx], outline: &Outline, symbol: &str) -> Option<Trace> {
    let start = *outline.kernels.get(symbol)?;
    let body = Rc::new(Body::read(outline, &units[start.unit].text, start));
    let mut parameters = Vec::from_iter(body.parameters.iter().map(|formal| Traced {
        size: formal.size,
        class: formal.class,
        ..Traced::default()
    }));
    let mut tracer = Tracer::new(units, outline, parameters.len());
    tracer.read = size(&body);
    let kernel = tracer.new_frame(body, (0..parameters.len()).collect());
    tracer.outermost.push(kernel);
    let at_least = tracer.settle();

    let mut globals = BTreeMap::new();
    if tracer.calls_unknown_code {
        globals.clone_from(
            outline
                .of_any_function
                .get_or_init(|| of_any_function(units, outline)),
        );
    }
    for (root, access) in tracer.memory.finish(at_least) {
        match root {
            Root::Word(index, Some(offset)) => {
                parameters[index].addresses.insert(offset, access);
            }
            Root::Word(index, None) => parameters[index].indexed = access,
            Root::Global(name) => add_global(&mut globals, outline, name, access),
        }
    }
    for parameter in &mut parameters {
        parameter.indexed = parameter.indexed.max(at_least);
    }
    Some(Trace {
        parameters,
        globals,
        has_hidden_effects: tracer.calls_out,
    })
}

fn add_global(
    globals: &mut BTreeMap<Box<str>, Access>,
    outline: &Outline,
    name: &str,
    access: Access,
) {
    // One that is declared inside a function is not in the outline.
    if access > Access::None
        && outline
            .globals
            .get(name)
            .is_none_or(|global| global.is_writable)
    {
        let known = globals.entry(name.into()).or_default();
        *known = access.max(*known);
    }
}

fn of_any_function(units: &[Ptx], outline: &Outline) -> BTreeMap<Box<str>, Access> {
    let mut tracer = Tracer::new(units, outline, 0);
    for &start in BTreeSet::from_iter(outline.functions.values().flat_map(HashMap::values)) {
        let index = tracer.shared_frame(start);
        let Frame { body, objects, .. } = &tracer.frames[index];
        for &result in &objects[..body.results] {
            tracer.memory.expose(result, Access::Unknown);
        }
    }
    let (at_least, mut globals) = (tracer.settle(), BTreeMap::new());
    for (root, access) in tracer.memory.finish(at_least) {
        if let Root::Global(name) = root {
            add_global(&mut globals, outline, name, access);
        }
    }
    globals
}

fn size(body: &Body<'_>) -> usize {
    let passed = body.calls.iter().map(|call| call.variables.len());
    body.steps.len() + body.registers + body.variables + passed.sum::<usize>()
}

impl<'a> Tracer<'a> {
    fn new(units: &'a [Ptx], outline: &'a Outline, parameters: usize) -> Self {
        Self {
            units,
            outline,
            memory: Memory::new(outline, parameters),
            bodies: HashMap::new(),
            frames: Vec::new(),
            shared_frames: HashMap::new(),
            outermost: Vec::new(),
            stack: Vec::new(),
            pass: 0,
            read: 0,
            copied: 0,
            calls_unknown_code: false,
            calls_out: false,
        }
    }

    /// Makes passes, and returns the least access that can be claimed for any address.
    fn settle(&mut self) -> Access {
        for pass in 1..=MAX_PASSES {
            self.pass = pass;
            self.memory.begin_pass();
            let mut next = 0;
            while let Some(&frame) = self.outermost.get(next) {
                self.run(frame);
                next += 1;
            }
            if !self.memory.has_changed && !self.fill_unset() {
                return Access::None;
            }
        }
        self.memory.begin_pass();
        Access::Unknown
    }

    /// Makes a plain number of each register that only depends on itself, and returns whether there was one. Its first
    /// value is from an instruction that was left out.
    fn fill_unset(&mut self) -> bool {
        let mut was_any = false;
        for Frame {
            body, registers, ..
        } in &mut self.frames
        {
            for to in body.steps.iter().filter_map(|step| step.to) {
                was_any |= registers[to].is_none();
                registers[to].get_or_insert_default();
            }
        }
        was_any
    }

    fn body(&mut self, start: Start) -> Rc<Body<'a>> {
        let read = || {
            let body = Body::read(self.outline, &self.units[start.unit].text, start);
            self.read += size(&body) + 1;
            Rc::new(body)
        };
        self.bodies.entry(start).or_insert_with(read).clone()
    }

    /// `objects` has the first of its variables.
    fn new_frame(&mut self, body: Rc<Body<'a>>, mut objects: Vec<usize>) -> usize {
        objects.resize_with(body.variables, || self.memory.new_object());
        self.frames.push(Frame {
            registers: vec![None; body.registers],
            callees: vec![None; body.calls.len()],
            objects,
            body,
            last_pass: 0,
        });
        self.frames.len() - 1
    }

    fn shared_frame(&mut self, start: Start) -> usize {
        if let Some(&known) = self.shared_frames.get(&start) {
            return known;
        }
        let body = self.body(start);
        let frame = self.new_frame(body, Vec::new());
        self.shared_frames.insert(start, frame);
        self.outermost.push(frame);
        frame
    }

    fn run(&mut self, frame: usize) {
        if std::mem::replace(&mut self.frames[frame].last_pass, self.pass) == self.pass {
            return;
        }
        let body = self.frames[frame].body.clone();
        for step in &body.steps {
            if let Operation::Call(index) = step.operation {
                self.call(frame, index, &body);
            } else if let (Some(value), Some(to)) = (self.step(frame, step), step.to) {
                let register = &mut self.frames[frame].registers[to];
                *register = Some(self.memory.merge(*register, value));
            }
        }
    }

    /// There is none for a register that no step has set yet.
    fn value(&mut self, frame: usize, Term(name, offset): Term<'a>) -> Option<Value> {
        let value = match name {
            Name::Nothing => Value::default(),
            Name::Zero => Value::literal(),
            Name::Register(index) => self.frames[frame].registers[index]?,
            Name::Variable(index) => Value::at(self.frames[frame].objects[index]),
            Name::Global(name) => Value::of(self.memory.root(Root::Global(name))),
        };
        Some(value.moved(Some(offset)))
    }

    fn step(&mut self, frame: usize, step: &Step<'a>) -> Option<Value> {
        let (a, b) = match (
            step.operation,
            step.from.map(|term| self.value(frame, term)),
        ) {
            (_, [Some(a), Some(b)]) => (a, b),
            (Operation::Choose, [a, b]) => return a.or(b),
            _ => return None,
        };
        let [first, second] =
            (step.from).map(|Term(name, number)| (name == Name::Zero).then_some(number));
        let memory = &mut self.memory;
        let sum = |a: Value, b: Value, by| Value {
            place: a.moved(by).place,
            ..a.plus(b)
        };
        Some(match (step.operation, a.place, b.place) {
            (Operation::Copy, ..) => a,
            (Operation::Add, _, None) => sum(a, b, second),
            (Operation::Add, None, _) => sum(b, a, first),
            (Operation::Subtract, _, None) => sum(a, b.negated(), second.map(i64::wrapping_neg)),
            (Operation::Subtract, Some(a), Some(b)) if a.object == b.object => Value::default(),
            (Operation::Align, ..) => a.moved(None),
            (Operation::Choose, ..) => memory.either(a, b),
            (Operation::Load { is_word }, ..) => memory.load(a, is_word),
            (Operation::Store { is_word }, ..) => {
                memory.store(a, b, is_word);
                return None;
            }
            (Operation::Touch(access), ..) => {
                memory.touch(a, access);
                return None;
            }
            _ => Value::mixed(memory.lose(a) | memory.lose(b)),
        })
    }

    fn call(&mut self, frame: usize, index: usize, caller: &Body<'a>) {
        let Call {
            callee,
            variables,
            results,
        } = &caller.calls[index];
        let objects = Vec::from_iter(variables.iter().map(|&it| self.frames[frame].objects[it]));
        let fits = |body: &Body<'_>| {
            (body.results, body.results + body.parameters.len()) == (*results, objects.len())
        };
        let start = self.outline.function(caller.unit, callee);
        let Some((start, body)) = start
            .map(|it| (it, self.body(it)))
            .filter(|(_, body)| fits(body))
        else {
            let only_reads = matches!(*callee, "vprintf" | "__assertfail" | "malloc");
            self.calls_unknown_code |= !only_reads && *callee != "free";
            self.calls_out |= *callee != "__assertfail";
            let access = if only_reads {
                Access::Read
            } else {
                Access::Unknown
            };
            return objects
                .into_iter()
                .for_each(|object| self.memory.expose(object, access));
        };
        let has_room = self.stack.len() < MAX_DEPTH;
        let copied = self.copied + size(&body) + 1;
        if self.frames[frame].callees[index].is_none()
            && objects[*results..]
                .iter()
                .any(|&it| self.memory.holds_any_address(it))
            && has_room
            && !self.stack.contains(&start)
            && copied <= (COPIES * self.read).min(MAX_COPIED)
        {
            self.copied = copied;
            self.frames[frame].callees[index] = Some(self.new_frame(body, objects.clone()));
        }
        let own = self.frames[frame].callees[index];
        let callee = own.unwrap_or_else(|| self.shared_frame(start));
        let pairs = objects.into_iter().zip(&self.frames[callee].objects);
        let pairs = Vec::from_iter(
            pairs
                .filter(|_| own.is_none())
                .map(|(outer, &inner)| (outer, inner)),
        );
        for &(outer, inner) in pairs.iter().skip(*results) {
            self.memory.copy_roughly(inner, outer);
        }
        // A shared frame that is left out here is run later in the pass.
        if has_room || own.is_some() {
            self.stack.push(start);
            self.run(callee);
            self.stack.pop();
        }
        for &(outer, inner) in pairs.iter().take(*results) {
            self.memory.copy_roughly(outer, inner);
        }
    }
}
