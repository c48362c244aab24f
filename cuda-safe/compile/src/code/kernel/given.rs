//! What a launch is given for a parameter, in one word.

use crate::signature::Scalar;
use std::fmt;

/// The numbers that are told apart, by their names in Rust. The last stands for any other type.
const NUMBERS: [(&str, Option<Scalar>); 16] = [
    ("f32", Some(Scalar::F32)),
    ("f64", Some(Scalar::F64)),
    ("f16", Some(Scalar::F16)),
    ("bf16", Some(Scalar::Bf16)),
    ("i8", Some(Scalar::I8)),
    ("u8", Some(Scalar::U8)),
    ("i16", Some(Scalar::I16)),
    ("u16", Some(Scalar::U16)),
    ("i32", Some(Scalar::I32)),
    ("u32", Some(Scalar::U32)),
    ("i64", Some(Scalar::I64)),
    ("u64", Some(Scalar::U64)),
    ("isize", Some(Scalar::I64)),
    ("usize", Some(Scalar::U64)),
    ("bool", Some(Scalar::Bool)),
    ("", None),
];
const OTHER: u32 = 15;

// The fields of the word. A *class* is one bit: for a value of each number, for memory of each, for a texture and
// for a surface. So a mask can stand for any set of them.
const SIZE: u64 = 0xffff;
const ELEMENT_SHIFT: u32 = 16;
const MAX_ELEMENT: usize = 0x7f;
const CLASS_SHIFT: u32 = 23;
const MEMORY: u32 = 16;
const TEXTURE: u32 = 32;
const SURFACE: u32 = 33;
const CLASSES: u32 = 34;
const SHARED_SHIFT: u32 = CLASS_SHIFT + CLASSES;
/// Offsets share these bits, which at worst costs a closer look.
const SHARED_BITS: usize = 7;

/// The type of an argument, and where it has addresses of memory that is borrowed shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Given(u64);

/// The form in which an argument arrives.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Value,
    Pointer,
    View(usize),
    DynView,
    Texture,
    Surface,
}

/// The size of the header's `DynView`.
const DYN_VIEW: usize = 144;

impl Form {
    /// Returns the form of memory that takes so many bytes.
    pub(super) fn of_memory(size: usize) -> Option<Self> {
        match size {
            8 => Some(Self::Pointer),
            DYN_VIEW => Some(Self::DynView),
            _ => (size % 16 == 8).then_some(Self::View(size / 16)),
        }
    }
}

/// Returns the index of a number, or of that in an array. The compiler folds this to a constant.
// `TypeId` would need `T: 'static`, and cannot look into arrays. A name that is not recognized only checks less.
#[inline(always)]
fn number_of<T>() -> u32 {
    let name = std::any::type_name::<T>().as_bytes();
    let ([b'[', b'[', name @ ..] | [b'[', name @ ..] | name) = name;
    let is = |number: &[u8]| {
        name.starts_with(number) && matches!(name.get(number.len()), None | Some(b';'))
    };
    macro_rules! first_of {
        ($($index:literal)*) => { $(if is(NUMBERS[$index].0.as_bytes()) { return $index; })* };
    }
    first_of!(0 1 4 5 6 7 8 9 10 11 12 13 14);
    match () {
        () if is(b"half::binary16::f16") => 2,
        () if is(b"half::bfloat::bf16") => 3,
        () => OTHER,
    }
}

impl Given {
    /// A texture.
    pub const TEXTURE: Self = Self::new(TEXTURE, 8, 0);
    /// A surface.
    pub const SURFACE: Self = Self::new(SURFACE, 8, 0);

    #[inline(always)]
    const fn new(class: u32, size: usize, element: usize) -> Self {
        let size = if size > SIZE as usize {
            SIZE
        } else {
            size as u64
        };
        let element = if element > MAX_ELEMENT {
            MAX_ELEMENT
        } else {
            element
        };
        Self(size | (element as u64) << ELEMENT_SHIFT | 1 << (CLASS_SHIFT + class))
    }

    /// A `T` by value.
    #[inline(always)]
    pub fn value<T>() -> Self {
        Self::new(number_of::<T>(), size_of::<T>(), 0)
    }

    /// A struct of this size.
    #[inline(always)]
    pub const fn bytes(size: usize) -> Self {
        Self::new(OTHER, size, 0)
    }

    /// Elements of `T`, as the pointer or the view that has this size.
    #[inline(always)]
    pub fn memory<T>(size: usize) -> Self {
        Self::new(MEMORY + number_of::<T>(), size, size_of::<T>())
    }

    /// Makes a span of a pointer.
    #[inline(always)]
    #[must_use]
    pub const fn with_len(self) -> Self {
        Self(self.0 & !SIZE | 16)
    }

    /// Adds that the address at `offset` is of memory that is borrowed shared.
    #[inline(always)]
    #[must_use]
    pub const fn shared_at(self, offset: usize) -> Self {
        Self(self.0 | 1 << (SHARED_SHIFT + (offset / 8 % SHARED_BITS) as u32))
    }

    /// Returns its size in bytes, up to 65,535, which is more than any parameter has.
    #[inline(always)]
    pub const fn size(self) -> usize {
        (self.0 & SIZE) as usize
    }

    fn class(self) -> u32 {
        (self.0 >> CLASS_SHIFT).trailing_zeros()
    }

    pub(super) fn form(self) -> Form {
        match self.class() {
            ..MEMORY => Form::Value,
            TEXTURE => Form::Texture,
            SURFACE => Form::Surface,
            _ => Form::of_memory(self.size()).unwrap_or(Form::Value),
        }
    }

    fn named_number(self) -> (&'static str, Option<Scalar>) {
        NUMBERS[if self.class() < TEXTURE {
            self.class() % MEMORY
        } else {
            OTHER
        } as usize]
    }

    /// Returns the number that a value or an element is, or is an array of.
    pub(super) fn number(self) -> Option<Scalar> {
        self.named_number().1
    }

    /// Returns the size of a value, or of an element.
    pub(super) fn unit(self) -> usize {
        match self.form() {
            Form::Value => self.size(),
            _ => (self.0 >> ELEMENT_SHIFT) as usize & MAX_ELEMENT,
        }
    }

    pub(super) fn has_elements_of(self, size: usize) -> bool {
        self.unit() == size.min(MAX_ELEMENT)
    }
}

impl fmt::Display for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, is_large) = (
            self.unit(),
            self.form() != Form::Value && self.unit() == MAX_ELEMENT,
        );
        let of = match self.named_number() {
            _ if is_large => "large elements".into(),
            (name, Some(number)) if number.size() == unit => name.into(),
            (name, Some(number)) => format!("[{name}; {}]", unit / number.size()),
            (_, None) if self.form() == Form::Value => "a struct".into(),
            (_, None) => format!("elements of {unit} bytes"),
        };
        match self.form() {
            Form::Value => write!(f, "{of}"),
            Form::Pointer => write!(f, "a buffer of {of}"),
            Form::View(rank) => write!(f, "a view of {of} with rank {rank}"),
            Form::DynView => write!(f, "a DynView of {of}"),
            Form::Texture => write!(f, "a texture"),
            Form::Surface => write!(f, "a surface"),
        }
    }
}

/// Tells with one comparison that an argument suits a parameter, and that its borrow allows all that the kernel does.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    expected: u64,
    mask: u64,
}

impl Pattern {
    /// `element` is the size that elements must have. `written` has the offsets of the addresses that are written through.
    pub(super) fn new(
        size: usize,
        element: Option<usize>,
        accepts: impl Fn(Given) -> bool,
        written: impl Iterator<Item = usize>,
    ) -> Self {
        let like = |class| Given::new(class, size, element.unwrap_or(0));
        let refused = (0..CLASSES).filter(|&class| !accepts(like(class)));
        let mut mask = refused.fold(SIZE, |mask, class| mask | 1 << (CLASS_SHIFT + class));
        if element.is_some() {
            mask |= (MAX_ELEMENT as u64) << ELEMENT_SHIFT;
        }
        Self {
            expected: like(0).0 & ((1 << CLASS_SHIFT) - 1),
            mask: written.fold(Given(mask), Given::shared_at).0,
        }
    }

    /// Returns 0 if all is well. Otherwise the argument needs a closer look, and may still be right.
    #[inline(always)]
    pub fn difference(self, given: Given) -> u64 {
        (given.0 ^ self.expected) & self.mask
    }
}
