//! Reads a module's directives, declarations and statements.

pub mod tokens;

use self::tokens::{Parsed, Tokens};
use crate::code::Type;
use crate::lower::{Builder, Symbol, Symbols};
use crate::{Global, Kernel, Module, Param, ParseError};

/// Parses a whole module.
pub fn module(text: &str) -> Parsed<Module> {
    let tokens = &mut Tokens::new(text)?;
    let mut module = header(tokens)?;
    let mut symbols = Symbols::new();
    while !tokens.peek().is_empty() {
        if skip_annotation(tokens)? {
            continue;
        }
        let external = tokens.eat(".extern");
        let _ = tokens.eat(".visible") || tokens.eat(".weak") || tokens.eat(".common");
        let line = tokens.line();
        let (name, symbol) = if tokens.eat(".entry") {
            let name = tokens.name()?;
            module.kernels.extend(function(tokens, name, &symbols)?);
            (name, Symbol::Opaque)
        } else if tokens.eat(".func") {
            // Calls are not implemented, so a function is only checked for its syntax.
            let mut visible = symbols.clone();
            if tokens.eat("(") {
                visible.extend(
                    tokens
                        .list(")", parameter)?
                        .iter()
                        .map(|result| (result.name, Symbol::Opaque)),
                );
            }
            let name = tokens.name()?;
            visible.insert(name, Symbol::Opaque);
            function(tokens, name, &visible)?;
            symbols.insert(name, Symbol::Opaque);
            continue;
        } else if tokens.eat(".shared") {
            let shared = variable(tokens)?;
            tokens.expect(";")?;
            (
                shared.name,
                Symbol::Shared {
                    size: (!external).then_some(shared.size),
                    align: shared.align,
                },
            )
        } else if tokens.eat(".global") || tokens.eat(".const") {
            let declared = variable(tokens)?;
            if external {
                return tokens.error(format!("unresolved external variable '{}'", declared.name));
            }
            module.globals.push(global(tokens, &declared)?);
            (declared.name, Symbol::Global(module.globals.len() - 1))
        } else {
            return tokens.unexpected("a kernel, a function or a variable");
        };
        if symbols.insert(name, symbol).is_some() {
            return Err(ParseError {
                line,
                message: format!("'{name}' is defined twice"),
            });
        }
    }
    Ok(module)
}

fn header(tokens: &mut Tokens<'_>) -> Parsed<Module> {
    tokens.expect(".version")?;
    let version = tokens.read("a version such as 7.8", |token| {
        let (major, minor) = token.split_once('.')?;
        Some((major.parse().ok()?, minor.parse().ok()?))
    })?;
    tokens.expect(".target")?;
    let target = tokens.read("a target such as sm_52", |token| {
        let number = token
            .strip_prefix("sm_")
            .or(token.strip_prefix("compute_"))?;
        number.trim_end_matches(['a', 'f']).parse().ok()
    })?;
    while tokens.eat(",") {
        tokens.name()?;
    }
    if tokens.eat(".address_size") {
        tokens.expect("64")?;
    }
    Ok(Module {
        version,
        target,
        ..Module::default()
    })
}

/// Skips debug information or a hint to the compiler, and returns whether there was one.
fn skip_annotation(tokens: &mut Tokens<'_>) -> Parsed<bool> {
    match tokens.peek() {
        ".file" | ".loc" => tokens.skip_line(),
        ".pragma" | ".callprototype" | ".branchtargets" | ".calltargets" => {
            tokens.skip_past(";")?
        }
        ".section" => tokens.skip_past("}")?,
        _ => return Ok(false),
    }
    Ok(true)
}

/// A declaration, without its state space.
struct Variable<'a> {
    name: &'a str,
    /// `None` for a type that can be declared but not computed with.
    ty: Option<Type>,
    element: usize,
    /// Zero for an array without a length.
    size: usize,
    align: usize,
}

fn variable<'a>(tokens: &mut Tokens<'a>) -> Parsed<Variable<'a>> {
    if tokens.eat(".attribute") {
        tokens.skip_past(")")?;
    }
    let align = alignment(tokens)?;
    let lanes = [(".v2", 2), (".v4", 4)]
        .into_iter()
        .find(|v| tokens.eat(v.0))
        .map_or(1, |v| v.1);
    let (ty, element) = tokens.read("a type", |token| match token.strip_prefix('.')? {
        "f16" | "bf16" => Some((None, 2)),
        "f16x2" | "bf16x2" => Some((None, 4)),
        "b128" => Some((None, 16)),
        name => Type::named(name).map(|ty| (Some(ty), ty.bytes())),
    })?;
    if tokens.eat(".ptr") {
        // These describe what the pointer points to.
        let _ = [".global", ".shared", ".const", ".local"]
            .iter()
            .any(|space| tokens.eat(space));
        alignment(tokens)?;
    }
    let name = tokens.name()?;
    let mut size = (element * lanes) as u32;
    while tokens.eat("[") {
        let length = if tokens.peek() == "]" {
            0
        } else {
            tokens.count()?
        };
        size = size
            .checked_mul(length)
            .map_or_else(|| tokens.error(format!("'{name}' is too large")), Ok)?;
        tokens.expect("]")?;
    }
    Ok(Variable {
        name,
        ty,
        element,
        size: size as usize,
        align: align.unwrap_or(element * lanes),
    })
}

fn alignment(tokens: &mut Tokens<'_>) -> Parsed<Option<usize>> {
    if !tokens.eat(".align") {
        return Ok(None);
    }
    let power = |token: &str| {
        token
            .parse::<u16>()
            .ok()
            .filter(|align| align.is_power_of_two())
    };
    Ok(Some(tokens.read("a power of two", power)?.into()))
}

/// Reads the rest of a global's declaration.
fn global(tokens: &mut Tokens<'_>, declared: &Variable<'_>) -> Parsed<Global> {
    let mut initial = Vec::new();
    if tokens.eat("=") {
        let mut depth = 0_usize;
        loop {
            while tokens.eat("{") {
                depth += 1;
            }
            let bits = u128::from(tokens.literal()?.bits(declared.ty));
            initial.extend(&bits.to_le_bytes()[..declared.element]);
            while depth > 0 && tokens.eat("}") {
                depth -= 1;
            }
            if depth == 0 {
                break;
            }
            tokens.expect(",")?;
        }
    }
    let size = if declared.size == 0 {
        initial.len()
    } else {
        declared.size
    };
    if initial.len() > size {
        return tokens.error(format!("too many initial values for '{}'", declared.name));
    }
    tokens.expect(";")?;
    Ok(Global {
        name: declared.name.to_owned(),
        size,
        align: declared.align,
        initial,
    })
}

fn parameter<'a>(tokens: &mut Tokens<'a>) -> Parsed<Variable<'a>> {
    if !tokens.eat(".reg") {
        tokens.expect(".param")?;
    }
    variable(tokens)
}

/// Reads a function from after its name. One that is only declared gives `None`.
fn function<'a>(
    tokens: &mut Tokens<'a>,
    name: &str,
    symbols: &Symbols<'a>,
) -> Parsed<Option<Kernel>> {
    let mut kernel = Kernel {
        name: name.to_owned(),
        ..Kernel::default()
    };
    let mut symbols = symbols.clone();
    if tokens.eat("(") {
        for declared in tokens.list(")", parameter)? {
            let offset = kernel.param_bytes().next_multiple_of(declared.align);
            kernel.params.push(Param {
                offset,
                size: declared.size,
            });
            symbols.insert(declared.name, Symbol::Param(offset));
        }
    }
    while !tokens.eat("{") {
        if tokens.eat(";") {
            return Ok(None);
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
    let mut builder = Builder::new(kernel, symbols);
    while statement(tokens, &mut builder)? {}
    builder.finish().map(Some)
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
fn statement<'a>(tokens: &mut Tokens<'a>, builder: &mut Builder<'a>) -> Parsed<bool> {
    builder.line = tokens.line();
    if tokens.eat("}") {
        return Ok(builder.close_scope());
    } else if tokens.eat("{") {
        builder.open_scope();
    } else if tokens.eat(".reg") {
        let mut name = variable(tokens)?.name;
        loop {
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
        let Variable {
            name, size, align, ..
        } = variable(tokens)?;
        let symbol = match space {
            ".shared" => Symbol::Shared {
                size: Some(size),
                align,
            },
            ".local" => builder.allocate_local(size, align),
            _ => Symbol::Opaque,
        };
        builder.declare(name, symbol)?;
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
            builder.declare_label(name)?;
        } else {
            builder.instruction(guard, name, &tokens.list(";", Tokens::operand)?)?;
        }
    }
    Ok(true)
}
