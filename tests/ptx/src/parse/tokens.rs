//! Splits the text into tokens, and reads literals and operands from them.

use crate::ParseError;
use crate::code::Type;

/// The result of parsing.
pub type Parsed<T> = Result<T, ParseError>;

/// A number as it was written.
#[derive(Clone, Copy, Debug)]
pub enum Literal {
    Integer(u64),
    /// The exact bits of an `f32`.
    Single(u32),
    Double(f64),
}

/// An operand as it was written.
#[derive(Clone, Debug)]
pub enum Operand<'a> {
    Literal(Literal),
    /// `name` or `name+4`
    Name(&'a str, i64),
    /// `!p`
    Not(&'a str),
    /// `d|p`
    Pair(&'a str, &'a str),
    /// `{a, b}`, or the `(a, b)` of a call
    Vector(Vec<Operand<'a>>),
    /// `[a+4]` or `[texture, {x, y}]`
    Brackets(Vec<Operand<'a>>),
}

/// A cursor over the tokens, each with its line. Past the end it gives empty tokens.
pub struct Tokens<'a> {
    tokens: Vec<(&'a str, u32)>,
    position: usize,
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a str) -> Parsed<Self> {
        let (mut tokens, mut line, mut rest) = (Vec::new(), 1, text);
        while let Some(first) = rest.chars().next() {
            let unclosed = |what| ParseError {
                line,
                message: format!("unterminated {what}"),
            };
            let (length, keep) = if first.is_whitespace() {
                (first.len_utf8(), false)
            } else if rest.starts_with("//") {
                (rest.find('\n').unwrap_or(rest.len()), false)
            } else if let Some(comment) = rest.strip_prefix("/*") {
                (
                    comment.find("*/").ok_or_else(|| unclosed("comment"))? + 4,
                    false,
                )
            } else if first == '"' {
                (
                    rest[1..].find('"').ok_or_else(|| unclosed("string"))? + 2,
                    true,
                )
            } else {
                (word_length(rest.as_bytes()).max(first.len_utf8()), true)
            };
            let token;
            (token, rest) = rest.split_at(length);
            if keep {
                tokens.push((token, line));
            }
            line += token.bytes().filter(|&byte| byte == b'\n').count() as u32;
        }
        Ok(Self {
            tokens,
            position: 0,
        })
    }

    pub fn peek(&self) -> &'a str {
        self.tokens.get(self.position).map_or("", |token| token.0)
    }

    pub fn take(&mut self) -> &'a str {
        let token = self.peek();
        self.position += 1;
        token
    }

    /// The line of the next token.
    pub fn line(&self) -> u32 {
        self.tokens
            .get(self.position)
            .or(self.tokens.last())
            .map_or(1, |token| token.1)
    }

    pub fn error<T>(&self, message: String) -> Parsed<T> {
        Err(ParseError {
            line: self.line(),
            message,
        })
    }

    /// Fails because the next token is not `wanted`.
    pub fn unexpected<T>(&self, wanted: &str) -> Parsed<T> {
        self.error(match self.peek() {
            "" => format!("syntax error at the end of the input: expected {wanted}"),
            found => format!("syntax error near '{found}': expected {wanted}"),
        })
    }

    /// Takes the next token if it is `token`.
    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.position += usize::from(found);
        found
    }

    pub fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) {
            Ok(())
        } else {
            self.unexpected(&format!("'{token}'"))
        }
    }

    /// Takes the next token if `read` accepts it.
    pub fn read<T>(&mut self, wanted: &str, read: impl FnOnce(&'a str) -> Option<T>) -> Parsed<T> {
        let value = read(self.peek()).map_or_else(|| self.unexpected(wanted), Ok)?;
        self.position += 1;
        Ok(value)
    }

    pub fn skip_line(&mut self) {
        let line = self.line();
        while self.line() == line && !self.take().is_empty() {}
    }

    pub fn skip_past(&mut self, token: &str) -> Parsed<()> {
        while self.peek() != token && !self.take().is_empty() {}
        self.expect(token)
    }

    pub fn name(&mut self) -> Parsed<&'a str> {
        self.read("a name", |token| is_name(token).then_some(token))
    }

    /// Reads a size or a count.
    pub fn count(&mut self) -> Parsed<u32> {
        self.read("a count", |token| match literal(token)? {
            Literal::Integer(value) => value.try_into().ok(),
            _ => None,
        })
    }

    pub fn literal(&mut self) -> Parsed<Literal> {
        let negative = self.eat("-");
        Ok(match self.read("a number", literal)? {
            value if !negative => value,
            Literal::Integer(value) => Literal::Integer(value.wrapping_neg()),
            Literal::Single(bits) => Literal::Single(bits ^ (1 << 31)),
            Literal::Double(value) => Literal::Double(-value),
        })
    }

    /// Reads items separated by commas, and then `close`.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return self.unexpected(&format!("',' or '{close}'"));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn operand(&mut self) -> Parsed<Operand<'a>> {
        if self.eat("[") {
            return self.list("]", Self::vector).map(Operand::Brackets);
        }
        self.vector()
    }

    fn vector(&mut self) -> Parsed<Operand<'a>> {
        for (open, close) in [("{", "}"), ("(", ")")] {
            if self.eat(open) {
                return self.list(close, Self::scalar).map(Operand::Vector);
            }
        }
        self.scalar()
    }

    pub fn scalar(&mut self) -> Parsed<Operand<'a>> {
        if self.eat("!") {
            return self.name().map(Operand::Not);
        }
        if !is_name(self.peek()) {
            return self.literal().map(Operand::Literal);
        }
        let name = self.take();
        if self.eat("|") {
            return Ok(Operand::Pair(name, self.name()?));
        }
        self.offset_from(name)
    }

    /// Reads the `+4` that may follow a name.
    pub fn offset_from(&mut self, name: &'a str) -> Parsed<Operand<'a>> {
        if self.eat("+") || self.peek() == "-" {
            match self.literal()? {
                Literal::Integer(offset) => Ok(Operand::Name(name, offset as i64)),
                _ => self.error(format!("the offset from '{name}' is not an integer")),
            }
        } else {
            Ok(Operand::Name(name, 0))
        }
    }
}

fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_ascii_alphabetic() || "_$%".contains(c))
}

/// The length of the name, directive or number that `text` starts with.
fn word_length(text: &[u8]) -> usize {
    let mut length = 0;
    loop {
        length += match text[length..] {
            // An instruction keeps its modifiers, but `.reg.b32` is two directives.
            [b'.', ..] if length > 0 && text[0] == b'.' => return length,
            [b':', b':', ..] => 2,
            [b'e' | b'E', b'+' | b'-', ..] if text[0].is_ascii_digit() => 2,
            [c, ..] if c.is_ascii_alphanumeric() || b"_$%.".contains(&c) => 1,
            _ => return length,
        };
    }
}

fn literal(token: &str) -> Option<Literal> {
    if !token.starts_with(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let token = token.strip_suffix('U').unwrap_or(token);
    let integer = |digits, radix| u64::from_str_radix(digits, radix).ok();
    Some(match token.split_at_checked(2) {
        Some(("0f" | "0F", digits)) => Literal::Single(integer(digits, 16)?.try_into().ok()?),
        Some(("0d" | "0D", digits)) => Literal::Double(f64::from_bits(integer(digits, 16)?)),
        Some(("0x" | "0X", digits)) => Literal::Integer(integer(digits, 16)?),
        Some(("0b" | "0B", digits)) => Literal::Integer(integer(digits, 2)?),
        _ if token.contains(['.', 'e', 'E']) => Literal::Double(token.parse().ok()?),
        _ => Literal::Integer(integer(token, if token.starts_with('0') { 8 } else { 10 })?),
    })
}

impl Literal {
    /// The bits of this number as an operand of type `ty`.
    pub fn bits(self, ty: Option<Type>) -> u64 {
        match (self, ty) {
            (Self::Integer(value), Some(Type::Pred)) => u64::from(value != 0),
            (Self::Integer(value), _) => value,
            (Self::Single(bits), Some(Type::F64)) => f64::from(f32::from_bits(bits)).to_bits(),
            (Self::Single(bits), _) => bits.into(),
            (Self::Double(value), Some(Type::F32)) => (value as f32).to_bits().into(),
            (Self::Double(value), _) => value.to_bits(),
        }
    }
}
