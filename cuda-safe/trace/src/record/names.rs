//! The names that users give to streams, buffers and graphs.

use crate::Access;
use crate::show::{printable, quoted};
use std::fmt::Write;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

/// A name, and for a buffer the size of an element.
type Label = (Arc<str>, u64);

/// It is small, and quick to make and to read while it is empty, since every buffer has one.
#[derive(Default)]
pub struct Name(OnceLock<Box<Mutex<Label>>>);

impl Clone for Name {
    #[inline]
    fn clone(&self) -> Self {
        let boxed = |label| OnceLock::from(Box::new(Mutex::new(label)));
        Self(self.label().map(boxed).unwrap_or_default())
    }
}

/// Some bytes of a buffer: a run from an offset, which is repeated so many times at each stride.
pub struct Part {
    pub offset: u64,
    pub run: u64,
    pub repeats: Vec<(u64, u64)>,
}

impl Name {
    pub fn set(&self, name: &str, element: usize) {
        let slot = self.0.get_or_init(Box::default);
        *slot.lock().unwrap_or_else(PoisonError::into_inner) = (name.into(), element as u64);
    }

    #[inline]
    fn label(&self) -> Option<Label> {
        let label = (self.0.get()?.lock()).unwrap_or_else(PoisonError::into_inner);
        (!label.0.is_empty()).then(|| label.clone())
    }

    pub fn get(&self) -> Option<Arc<str>> {
        self.label().map(|(name, _)| name)
    }

    /// Returns the name in quotes, for a message, or what stands for it.
    pub fn or(&self, unnamed: impl ToString) -> String {
        (self.get()).map_or_else(|| unnamed.to_string(), |name| quoted(&name))
    }

    /// Returns the name in brackets, to follow a noun in a message, or nothing.
    pub fn aside(&self) -> String {
        (self.get()).map_or_else(String::new, |name| format!(" ({})", quoted(&name)))
    }

    /// Describes an access to the buffer at `base`. `in_bytes` serves where the part cannot be given in elements.
    pub fn access(
        &self,
        base: u64,
        writes: bool,
        bytes: Option<u64>,
        part: Option<Part>,
        in_bytes: impl ToString,
    ) -> Access {
        let whole = match base {
            0 => self.or("an array, a texture or a module"),
            _ => self.or(format_args!("the buffer at {base:#x}")),
        };
        let in_elements = (part.zip(self.label())).and_then(|(part, label)| part.of(&label));
        let part = match bytes {
            None => format!("all of {whole}"),
            Some(_) => in_elements.unwrap_or(format!("{} of {whole}", in_bytes.to_string())),
        };
        Access {
            writes,
            part: part.into(),
            bytes,
        }
    }
}

impl Part {
    fn of(&self, (name, element): &Label) -> Option<String> {
        let count = |bytes: u64| (bytes.checked_rem(*element)? == 0).then(|| bytes / element);
        let (start, len) = (count(self.offset)?, count(self.run)?);
        let mut text = format!("`{}[{start}..{}]`", printable(name), start + len);
        for &(times, stride) in &self.repeats {
            write!(text, " x {times} (stride {})", count(stride)?).ok()?;
        }
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::{Name, Part};

    #[test]
    fn a_part_is_given_in_elements_only_if_it_is_made_of_whole_ones() {
        let name = Name::default();
        let describe = |offset, stride| {
            let (run, repeats) = (16, vec![(3, stride)]);
            let part = Part {
                offset,
                run,
                repeats,
            };
            name.access(0x100, true, Some(48), Some(part), "bytes").part
        };
        assert_eq!(&*describe(8, 64), "bytes of the buffer at 0x100");
        name.set("x", 8);
        assert_eq!(&*describe(8, 64), "`x[1..3]` x 3 (stride 8)");
        assert_eq!(&*describe(4, 64), "bytes of `x`");
        assert_eq!(&*describe(8, 60), "bytes of `x`");
        name.set("empty elements", 0);
        assert_eq!(&*describe(8, 64), "bytes of `empty elements`");
    }
}
