//! Reads the declaration of a variable, and its initial value.

use super::tokens::{Literal, Operand, Parsed, Tokens};
use crate::code::{Extent, Type, routine_address};
use crate::link::Linker;
use crate::lower::Symbol;
use crate::module::Pointer;

/// A declaration, without its state space.
pub struct Variable<'a> {
    pub name: &'a str,
    /// `None` for a type that can be declared but not computed with.
    ty: Option<Type>,
    element: usize,
    /// Of no size for an array without a length.
    pub extent: Extent,
}

impl<'a> Variable<'a> {
    pub fn read(tokens: &mut Tokens<'a>) -> Parsed<Self> {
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
        Ok(Self {
            name,
            ty,
            element,
            extent: Extent {
                size: size as usize,
                align: align.unwrap_or(element * lanes),
            },
        })
    }

    /// Reads the initial value, if there is one, of the global with the index `holder`.
    pub fn initializer(
        &self,
        tokens: &mut Tokens<'a>,
        linker: &mut Linker<'a>,
        holder: usize,
    ) -> Parsed<(Vec<u8>, Vec<Pointer>)> {
        let (mut initial, mut pointers) = (Vec::new(), Vec::new());
        let mut depth = 0_usize;
        let mut more = tokens.eat("=");
        while more {
            while tokens.eat("{") {
                depth += 1;
            }
            let (value, first) = self.value(tokens)?;
            let bytes = first..(first + self.element).min(8);
            let bits = match value {
                Operand::Name(name, addend) => match linker.names.get(name) {
                    Some(&Symbol::Global(target)) => {
                        let offset = initial.len();
                        pointers.push(Pointer {
                            holder,
                            offset,
                            target,
                            addend,
                            bytes,
                        });
                        0
                    }
                    Some(&Symbol::Routine(index)) => {
                        linker.pointed_to.insert(index);
                        routine_address(index)
                    }
                    _ => return tokens.error(format!("'{name}' is no global or function")),
                },
                Operand::Literal(literal) => literal.bits(self.ty),
                _ => return tokens.unexpected("a number or an address"),
            };
            initial.extend(&u128::from(bits >> (8 * first)).to_le_bytes()[..self.element]);
            while depth > 0 && tokens.eat("}") {
                depth -= 1;
            }
            more = depth > 0;
            if more {
                tokens.expect(",")?;
            }
        }
        if (1..initial.len()).contains(&self.extent.size) {
            return tokens.error(format!("too many initial values for '{}'", self.name));
        }
        Ok((initial, pointers))
    }

    /// Reads one element, and which of its bytes comes first: `0xff00(name)` is the second byte of an address.
    fn value(&self, tokens: &mut Tokens<'a>) -> Parsed<(Operand<'a>, usize)> {
        let value = address_or_number(tokens)?;
        match value {
            Operand::Literal(Literal::Integer(mask @ 1..)) if tokens.eat("(") => {
                let value = address_or_number(tokens)?;
                tokens.expect(")")?;
                Ok((value, mask.trailing_zeros() as usize / 8))
            }
            _ => Ok((value, 0)),
        }
    }
}

fn address_or_number<'a>(tokens: &mut Tokens<'a>) -> Parsed<Operand<'a>> {
    if !tokens.eat("generic") {
        return tokens.scalar();
    }
    tokens.expect("(")?;
    let name = tokens.name()?;
    tokens.expect(")")?;
    tokens.offset_from(name)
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
