//! What is known of a number: which addresses it was made from.

/// A set of *roots*, a bit for each. A root is a word of a parameter, or the address of a global.
pub(super) type Roots = u128;

/// An address in a variable of the kernel's own, or in a parameter.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Place {
    pub(super) object: usize,
    /// It is `None` if it is computed.
    pub(super) offset: Option<i64>,
}

/// A sum of roots and of other numbers. The default has no root.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Value {
    /// The roots that are in the sum on every path, and on some path.
    pub(super) always: Roots,
    pub(super) sometimes: Roots,
    /// The roots that are subtracted on every path, and on some path.
    pub(super) always_minus: Roots,
    pub(super) minus: Roots,
    /// The roots that went into it in any other way, as when an address is shifted or cut in two.
    pub(super) mixed: Roots,
    pub(super) place: Option<Place>,
    /// It is spelled out in the code.
    pub(super) is_literal: bool,
}

impl Value {
    pub(super) fn of(root: Roots) -> Self {
        Self {
            always: root,
            sometimes: root,
            ..Self::default()
        }
    }

    pub(super) fn mixed(mixed: Roots) -> Self {
        Self {
            mixed,
            ..Self::default()
        }
    }

    pub(super) fn literal() -> Self {
        Self {
            is_literal: true,
            ..Self::default()
        }
    }

    pub(super) fn at(object: usize) -> Self {
        Self {
            place: Some(Place {
                object,
                offset: Some(0),
            }),
            ..Self::default()
        }
    }

    pub(super) fn roots(&self) -> Roots {
        self.sometimes | self.minus | self.mixed
    }

    /// Adds a number that is no address, and that is known or not.
    pub(super) fn moved(mut self, by: Option<i64>) -> Self {
        if let Some(Place { offset, .. }) = &mut self.place {
            *offset = offset.zip(by).map(|(offset, by)| offset.wrapping_add(by));
        }
        self
    }

    /// The result has no place.
    pub(super) fn negated(self) -> Self {
        Self {
            always: self.always_minus,
            sometimes: self.minus,
            always_minus: self.always,
            minus: self.sometimes,
            ..Self::mixed(self.mixed)
        }
    }

    /// A root cancels, so that `out + (p - in)` is `out` in whichever order it is computed. The result has no place.
    pub(super) fn plus(self, other: Self) -> Self {
        let gone = |a: &Self, b: &Self| a.always & b.always_minus & !b.sometimes;
        let gone = gone(&self, &other) | gone(&other, &self);
        Self {
            always: (self.always | other.always) & !gone,
            sometimes: (self.sometimes | other.sometimes) & !gone,
            always_minus: (self.always_minus | other.always_minus) & !gone,
            minus: (self.minus | other.minus) & !gone,
            ..Self::mixed(self.mixed | other.mixed)
        }
    }

    /// Returns what is known of a number that is one of the two. It has a place only if both are in one object.
    pub(super) fn or(self, other: Self) -> Self {
        let places = self
            .place
            .zip(other.place)
            .filter(|(a, b)| a.object == b.object);
        Self {
            always: self.always & other.always,
            sometimes: self.sometimes | other.sometimes,
            always_minus: self.always_minus & other.always_minus,
            minus: self.minus | other.minus,
            is_literal: self.is_literal && other.is_literal,
            mixed: self.mixed | other.mixed,
            place: places.map(|(a, b)| Place {
                offset: a.offset.filter(|_| a == b),
                ..a
            }),
        }
    }
}
