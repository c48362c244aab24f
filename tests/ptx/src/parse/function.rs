//! Reads a kernel or a device function: its parameters, its attributes and its statements.

use super::skip_annotation;
use super::tokens::{Parsed, Tokens};
use super::variable::Variable;
use crate::Kernel;
use crate::link::{Kind, Linkage, Linker};
use crate::lower::{Builder, Symbol};

/// Reads a declaration or a definition from after `.entry` or `.func`.
pub fn read<'a>(
    tokens: &mut Tokens<'a>,
    linker: &mut Linker<'a>,
    is_kernel: bool,
    linkage: Linkage,
) -> Parsed<()> {
    let line = tokens.line();
    if tokens.eat(".attribute") {
        tokens.skip_past(")")?;
        while tokens.eat(")") {}
    }
    let results = parameters(tokens)?;
    let name = tokens.name()?;
    let arguments = parameters(tokens)?;
    let Symbol::Routine(entry) = linker.declare(name, Kind::Routine, linkage, line)? else {
        return tokens.error(format!("'{name}' is not a function"));
    };
    let mut kernel = Kernel {
        name: name.to_owned(),
        entry,
        ..Kernel::default()
    };
    let has_body = attributes(tokens, &mut kernel)?;

    let mut builder = Builder::new(linker, line, is_kernel);
    for (in_register, Variable { name, extent, .. }) in arguments {
        builder.declare_argument(name, extent, in_register)?;
    }
    for (in_register, Variable { name, extent, .. }) in results {
        builder.declare_result(name, extent, in_register)?;
    }
    if !has_body {
        if builder.runtime_function(name) {
            let routine = builder.finish()?;
            if linker.routines[entry].ops.is_empty() {
                linker.routines[entry] = routine;
            }
        }
        return Ok(());
    }
    builder.open_scope();
    while statement(tokens, &mut builder)? {}
    let routine = builder.finish()?;
    if linker.define(name, linkage, line)? {
        if is_kernel {
            kernel.params = routine.signature.arguments.clone();
            linker.module.kernels.retain(|weak| weak.entry != entry);
            linker.module.kernels.push(kernel);
        }
        linker.routines[entry] = routine;
    }
    Ok(())
}

/// Reads a list in parentheses, if there is one. Each parameter comes with whether it is a register.
fn parameters<'a>(tokens: &mut Tokens<'a>) -> Parsed<Vec<(bool, Variable<'a>)>> {
    if !tokens.eat("(") {
        return Ok(Vec::new());
    }
    tokens.list(")", |tokens| {
        let in_register = tokens.eat(".reg");
        if !in_register {
            tokens.expect(".param")?;
        }
        Ok((in_register, Variable::read(tokens)?))
    })
}

/// Reads up to and with the `{` or the `;`, and returns whether a body follows.
fn attributes(tokens: &mut Tokens<'_>, kernel: &mut Kernel) -> Parsed<bool> {
    while !tokens.eat("{") {
        if tokens.eat(";") {
            return Ok(false);
        } else if tokens.eat(".maxntid") {
            kernel.max_threads = Some(dimensions(tokens)?.into_iter().fold(1, u32::saturating_mul));
        } else if tokens.eat(".reqntid") {
            kernel.required_block = Some(dimensions(tokens)?);
        } else if tokens.eat(".reqnctapercluster") {
            kernel.required_cluster = Some(dimensions(tokens)?);
        } else if [".minnctapersm", ".maxnreg", ".maxclusterrank"]
            .iter()
            .any(|hint| tokens.eat(hint))
        {
            tokens.count()?;
        } else if !(tokens.eat(".explicitcluster")
            || tokens.eat(".noreturn")
            || skip_annotation(tokens)?)
        {
            return tokens.unexpected("'{'");
        }
    }
    Ok(true)
}

fn dimensions(tokens: &mut Tokens<'_>) -> Parsed<[u32; 3]> {
    let mut dimensions = [tokens.count()?, 1, 1];
    for dimension in &mut dimensions[1..] {
        if tokens.eat(",") {
            *dimension = tokens.count()?;
        }
    }
    Ok(dimensions)
}

/// Reads one statement of a body, and returns whether the body goes on.
fn statement<'a>(tokens: &mut Tokens<'a>, builder: &mut Builder<'_, 'a>) -> Parsed<bool> {
    builder.line = tokens.line();
    if tokens.eat("}") {
        return Ok(builder.close_scope());
    } else if tokens.eat("{") {
        builder.open_scope();
    } else if tokens.eat(".reg") {
        let is_predicate = tokens.peek() == ".pred";
        let mut name = Variable::read(tokens)?.name;
        loop {
            if is_predicate {
                builder.declare_predicate(name);
            }
            if tokens.eat("<") {
                builder.declare_registers(name, tokens.count()?);
                tokens.expect(">")?;
            } else {
                builder.declare_register(name)?;
            }
            if !tokens.eat(",") {
                break tokens.expect(";")?;
            }
            name = tokens.name()?;
        }
    } else if let space @ (".shared" | ".local" | ".param") = tokens.peek() {
        tokens.take();
        let Variable { name, extent, .. } = Variable::read(tokens)?;
        if space == ".shared" {
            builder.declare_shared(name, extent)?;
        } else {
            builder.declare_local(name, extent)?;
        }
        tokens.expect(";")?;
    } else if !skip_annotation(tokens)? {
        let guard = if tokens.eat("@") {
            Some((!tokens.eat("!"), tokens.name()?))
        } else {
            None
        };
        let name = tokens
            .name()
            .or_else(|_| tokens.unexpected("an instruction or '}'"))?;
        if guard.is_none() && tokens.eat(":") {
            if tokens.eat(".branchtargets") {
                builder.declare_targets(name, tokens.list(";", Tokens::name)?);
            } else {
                builder.declare_label(name)?;
            }
        } else {
            builder.instruction(guard, name, &tokens.list(";", Tokens::operand)?)?;
        }
    }
    Ok(true)
}
