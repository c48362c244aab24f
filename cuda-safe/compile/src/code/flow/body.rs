//! Boiling a function down to the steps that move addresses.

use super::copy_loops::Block;
use super::declarations;
use super::outline::{Outline, Start};
use super::steps::{Body, Call, NOTHING, Name, Operation, Step, Term, WORD_LOAD, WORD_STORE};
use super::tokens::{Tokens, integer, is_name};
use std::collections::HashMap;

pub(super) struct Reader<'a> {
    outline: &'a Outline,
    pub(super) tokens: Tokens<'a>,
    pub(super) body: Body<'a>,
    pub(super) block: Block<'a>,
    names: HashMap<&'a str, Name<'a>>,
    /// For each open brace, the names that are declared in it, with what they meant before.
    scopes: Vec<Vec<(&'a str, Option<Name<'a>>)>>,
    has_condition: bool,
}

impl<'a> Body<'a> {
    pub(super) fn read(outline: &'a Outline, text: &'a str, start: Start) -> Self {
        let mut reader = Reader {
            outline,
            tokens: Tokens::new(text, start.at),
            body: Body::default(),
            block: Block::default(),
            names: HashMap::new(),
            scopes: vec![Vec::new()],
            has_condition: false,
        };
        let header = declarations::header(&mut reader.tokens);
        // A function that takes or returns registers is read as if it used variables.
        let mut returned = Vec::new();
        for (index, formal) in header.results.iter().chain(&header.parameters).enumerate() {
            let variable = reader.variable();
            let name = if formal.is_register {
                reader.register()
            } else {
                variable
            };
            reader.declare(formal.name, name);
            match (formal.is_register, index < header.results.len()) {
                (true, true) => returned.push([Term(variable, 0), Term(name, 0)]),
                (true, false) => reader.push(WORD_LOAD, name, [Term(variable, 0), NOTHING]),
                (false, _) => {}
            }
        }
        while !reader.scopes.is_empty() && reader.statement().is_some() {}
        reader.push(Operation::Label, Name::Nothing, [NOTHING; 2]);
        for from in returned {
            reader.push(WORD_STORE, Name::Nothing, from);
        }
        let mut body = reader.body;
        (body.unit, body.results, body.parameters) =
            (start.unit, header.results.len(), header.parameters);
        body.split_registers();
        body
    }
}

impl<'a> Reader<'a> {
    fn register(&mut self) -> Name<'a> {
        self.body.registers += 1;
        Name::Register(self.body.registers - 1)
    }

    fn variable(&mut self) -> Name<'a> {
        self.body.variables += 1;
        Name::Variable(self.body.variables - 1)
    }

    fn declare(&mut self, word: &'a str, name: Name<'a>) {
        let before = self.names.insert(word, name);
        if let Some(scope) = self.scopes.last_mut() {
            scope.push((word, before));
        }
    }

    /// Registers are declared by the hundred, as in `%r<200>`, so any unknown word is taken for one.
    pub(super) fn name(&mut self, word: &'a str) -> Name<'a> {
        if let Some(&known) = self.names.get(word) {
            return known;
        }
        let name = match self.outline.globals.contains_key(word) {
            true => Name::Global(word),
            false if word == "_" => Name::Nothing,
            false => self.register(),
        };
        self.names.insert(word, name);
        name
    }

    pub(super) fn push(&mut self, operation: Operation, to: Name<'a>, from: [Term<'a>; 2]) {
        let to = if let Name::Register(to) = to {
            Some(to)
        } else {
            None
        };
        let has_condition = self.has_condition;
        self.body.steps.push(Step {
            operation,
            to,
            from,
            has_condition,
        });
    }

    /// Returns a new register with the result of an operation.
    pub(super) fn compute(&mut self, operation: Operation, from: [Term<'a>; 2]) -> Term<'a> {
        let result = self.register();
        self.push(operation, result, from);
        Term(result, 0)
    }

    fn statement(&mut self) -> Option<()> {
        self.has_condition = self.tokens.eat("@");
        if self.has_condition {
            self.tokens.eat("!");
            self.tokens.next();
        }
        match self.tokens.next()? {
            "{" => self.scopes.push(Vec::new()),
            "}" => {
                for (word, before) in self.scopes.pop()?.into_iter().rev() {
                    match before {
                        Some(name) => self.names.insert(word, name),
                        None => self.names.remove(word),
                    };
                }
            }
            // These have no semicolon. What is left of them is skipped token by token.
            ".loc" | ".file" | "inlined_at" => {}
            "function_name" => drop(self.tokens.next()),
            space @ (".reg" | ".param" | ".local" | ".shared" | ".const" | ".global") => {
                for (word, _) in declarations::variables(&mut self.tokens) {
                    let name = match space {
                        ".reg" => self.register(),
                        ".param" | ".local" => self.variable(),
                        ".global" => Name::Global(word),
                        _ => Name::Nothing,
                    };
                    self.declare(word, name);
                }
            }
            directive if directive.starts_with('.') => self.tokens.skip_past(";"),
            word if !is_name(word) => {}
            label if self.tokens.eat(":") => {
                self.push(Operation::Label, Name::Nothing, [NOTHING; 2]);
                // `-G` has labels of its own for lines.
                if !label.contains("tmp") {
                    let first_step = self.body.steps.len();
                    self.block = Block {
                        label,
                        first_step,
                        ..Block::default()
                    };
                }
            }
            "setp" => self.block.bound = self.last_token().and_then(integer),
            "bra" => {
                let target = self.last_token()?;
                self.branch_to(target);
            }
            "call" => self.call(),
            opcode => self.instruction(opcode),
        }
        Some(())
    }

    /// Skips an instruction, and returns how it ends.
    fn last_token(&mut self) -> Option<&'a str> {
        (self.tokens.by_ref().take_while(|&token| token != ";")).last()
    }

    fn call(&mut self) {
        self.tokens.eat(".uni");
        let results = self.call_list();
        self.tokens.eat(",");
        let callee = self.tokens.next().unwrap_or_default();
        self.tokens.eat(",");
        let arguments = self.call_list();
        self.tokens.skip_past(";");

        let (mut variables, mut loads) = (Vec::new(), Vec::new());
        for (index, &name) in results.iter().chain(&arguments).enumerate() {
            if let Name::Variable(variable) = name {
                variables.push(variable);
                continue;
            }
            variables.push(self.body.variables);
            let place = Term(self.variable(), 0);
            match index < results.len() {
                true => loads.push((name, place)),
                false => self.push(WORD_STORE, Name::Nothing, [place, Term(name, 0)]),
            }
        }
        self.push(
            Operation::Call(self.body.calls.len()),
            Name::Nothing,
            [NOTHING; 2],
        );
        let results = results.len();
        self.body.calls.push(Call {
            callee,
            variables,
            results,
        });
        for (to, place) in loads {
            self.push(WORD_LOAD, to, [place, NOTHING]);
        }
    }

    fn call_list(&mut self) -> Vec<Name<'a>> {
        let mut names = Vec::new();
        if self.tokens.eat("(") {
            while let Some(token) = self.tokens.next().filter(|&token| token != ")") {
                match token {
                    "," | "-" => {}
                    word if is_name(word) => names.push(self.name(word)),
                    number => names.extend((!number.starts_with('.')).then_some(Name::Nothing)),
                }
            }
        }
        names
    }
}
