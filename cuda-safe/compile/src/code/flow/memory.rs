//! What a kernel's own variables hold, and what it does to all other memory.

use super::Access;
use super::outline::Outline;
use super::value::{Place, Roots, Value};
use std::collections::{HashMap, HashSet};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Root<'a> {
    /// The word at an offset of a parameter, or at one that is computed.
    Word(usize, Option<usize>),
    Global(&'a str),
}

/// A variable in local memory, or a parameter, in one call of its function.
#[derive(Default)]
struct Object {
    /// The roots that were stored in it, and those of them that were stored at a computed offset.
    all: Roots,
    anywhere: Roots,
    /// The objects whose addresses were stored in it.
    inner: HashSet<usize>,
    /// What code that we do not follow may do through the addresses that it holds.
    exposure: Access,
    /// It is read at a computed offset, where the addresses of other objects get lost.
    is_searched: bool,
}

pub(super) struct Memory<'a> {
    outline: &'a Outline,
    /// The first objects are the kernel's parameters.
    parameters: usize,
    objects: Vec<Object>,
    words: HashMap<(usize, i64), Value>,
    /// Those past the bits of `Roots` are not followed.
    roots: Vec<Root<'a>>,
    indices: HashMap<Root<'a>, usize>,
    /// The roots that are words at computed offsets.
    indexed: Roots,
    /// For each global that has been read, the addresses that it starts with.
    mentioned: HashMap<u32, Roots>,
    holds_addresses: Roots,
    /// The roots that have had each access.
    accessed: [Roots; 5],
    pub(super) has_changed: bool,
}

fn bits(mut roots: Roots) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let bit = (roots != 0).then(|| roots.trailing_zeros())?;
        roots &= roots - 1;
        Some(bit)
    })
}

impl<'a> Memory<'a> {
    pub(super) fn new(outline: &'a Outline, parameters: usize) -> Self {
        Self {
            outline,
            parameters,
            objects: Vec::from_iter((0..parameters).map(|_| Object::default())),
            words: HashMap::new(),
            roots: Vec::new(),
            indices: HashMap::new(),
            indexed: 0,
            mentioned: HashMap::new(),
            holds_addresses: 0,
            accessed: [0; 5],
            has_changed: false,
        }
    }

    /// Forgets the accesses, which were found with less knowledge than there is now.
    pub(super) fn begin_pass(&mut self) {
        (self.accessed, self.has_changed) = ([0; 5], false);
    }

    pub(super) fn new_object(&mut self) -> usize {
        self.objects.push(Object::default());
        self.objects.len() - 1
    }

    pub(super) fn root(&mut self, root: Root<'a>) -> Roots {
        let index = *self.indices.entry(root).or_insert(self.roots.len());
        let bit = if index < Roots::BITS as usize {
            1 << index
        } else {
            0
        };
        if index == self.roots.len() {
            self.roots.push(root);
            match root {
                Root::Word(_, None) => self.indexed |= bit,
                Root::Global(name) if self.mentions(name).next().is_some() => {
                    self.holds_addresses |= bit
                }
                _ => {}
            }
        }
        bit
    }

    fn mentions(&self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let globals = &self.outline.globals;
        let names = globals
            .get(name)
            .into_iter()
            .flat_map(|global| &global.mentions);
        names
            .map(|name| &**name)
            .filter(|&name| globals.contains_key(name))
    }

    /// Returns the root for a place in one of the kernel's parameters.
    fn root_at(&mut self, Place { object, offset }: Place) -> Option<Roots> {
        let offset = offset.map(|offset| offset as usize & !7);
        (object < self.parameters).then(|| self.root(Root::Word(object, offset)))
    }

    pub(super) fn expose(&mut self, object: usize, to: Access) {
        let exposure = &mut self.objects[object].exposure;
        *exposure = to.max(*exposure);
    }

    /// Stops following a value's place, and returns its roots.
    pub(super) fn lose(&mut self, value: Value) -> Roots {
        if let Some(place) = value.place {
            self.expose(place.object, Access::Unknown);
        }
        value.roots()
    }

    /// Returns what is known of a number that is one of the two.
    pub(super) fn either(&mut self, a: Value, b: Value) -> Value {
        let either = a.or(b);
        if either.place.is_none() {
            self.lose(a);
            self.lose(b);
        }
        either
    }

    /// Returns what a register or a word holds, now that `new` has been put there too.
    pub(super) fn merge(&mut self, old: Option<Value>, new: Value) -> Value {
        let merged = old.map_or(new, |old| self.either(old, new));
        self.has_changed |= old != Some(merged);
        merged
    }

    pub(super) fn holds_any_address(&self, object: usize) -> bool {
        let Object { all, inner, .. } = &self.objects[object];
        object < self.parameters || *all != 0 || !inner.is_empty()
    }

    /// Notes an access to memory that is not the kernel's own.
    fn note(&mut self, address: Value, access: Access) {
        self.accessed[access.min(Access::Unknown) as usize] |= address.roots();
        if access < Access::MayWrite {
            return;
        }
        // One of the terms is the address, and the others are integers.
        let mut terms = address.sometimes & !address.minus;
        if terms.count_ones() > 1 {
            // In `out + end - begin`, nothing tells the first two apart.
            terms &= if address.minus == 0 { !self.indexed } else { 0 };
        }
        self.accessed[Access::MayWrite as usize] |= terms;
        if address.minus == 0 {
            self.accessed[Access::Write as usize] |= terms & address.always;
        }
    }

    /// Notes an access that is neither a load nor a store. One in a parameter goes through a tensor map.
    pub(super) fn touch(&mut self, address: Value, access: Access) {
        match address.place.and_then(|place| self.root_at(place)) {
            Some(map) => self.note(Value::of(map), access),
            None => {
                self.lose(address);
                self.note(address, access);
            }
        }
    }

    pub(super) fn load(&mut self, address: Value, is_word: bool) -> Value {
        let Some(place) = address.place else {
            self.note(address, Access::Read);
            let holders = bits(address.roots() & self.holds_addresses);
            return Value::mixed(holders.fold(0, |all, holder| all | self.mentioned_by(holder)));
        };
        let Object { all, anywhere, .. } = self.objects[place.object];
        let mut value = match (self.root_at(place), place.offset) {
            (Some(given), _) => Value::of(given),
            (None, Some(offset)) => {
                (self.words.get(&(place.object, offset & !7)).copied()).unwrap_or_default()
            }
            (None, None) => {
                self.objects[place.object].is_searched = true;
                Value {
                    mixed: all,
                    ..Value::of(self.any_word_of(all))
                }
            }
        };
        value.mixed |= anywhere;
        if is_word {
            value
        } else {
            Value::mixed(self.lose(value))
        }
    }

    /// Returns the root for any word of a parameter, if `all` are several of its words. To index an array in a
    /// parameter, compilers copy it to local memory.
    fn any_word_of(&mut self, all: Roots) -> Roots {
        let mut owners = bits(all).map(|bit| match self.roots[bit as usize] {
            Root::Word(parameter, _) => Some(parameter),
            Root::Global(_) => None,
        });
        match owners.next() {
            Some(Some(first)) if all.count_ones() > 1 && owners.all(|it| it == Some(first)) => {
                self.root(Root::Word(first, None))
            }
            _ => 0,
        }
    }

    fn mentioned_by(&mut self, holder: u32) -> Roots {
        if let (None, Root::Global(name)) =
            (self.mentioned.get(&holder), self.roots[holder as usize])
        {
            let roots = self
                .mentions(name)
                .fold(0, |all, name| all | self.root(Root::Global(name)));
            self.mentioned.insert(holder, roots);
        }
        self.mentioned.get(&holder).copied().unwrap_or(0)
    }

    pub(super) fn store(&mut self, address: Value, mut value: Value, is_word: bool) {
        let Some(Place { object, offset }) = address.place else {
            self.accessed[Access::Unknown as usize] |= self.lose(value);
            return self.note(address, Access::Write);
        };
        // A struct is often zeroed before it gets its addresses.
        if value.is_literal {
            return;
        }
        let offset = offset.filter(|_| object >= self.parameters);
        if !is_word || offset.is_none() {
            value = Value::mixed(self.lose(value));
        }
        if let Some(offset) = offset {
            let word = (object, offset & !7);
            let merged = self.merge(self.words.get(&word).copied(), value);
            self.words.insert(word, merged);
        }
        let object = &mut self.objects[object];
        object.all |= value.roots();
        object.inner.extend(value.place.map(|place| place.object));
        if offset.is_none() {
            self.has_changed |= value.mixed & !object.anywhere != 0;
            object.anywhere |= value.mixed;
        }
    }

    /// Copies an object, and forgets what was where.
    pub(super) fn copy_roughly(&mut self, to: usize, from: usize) {
        let value = self.load(Value::at(from).moved(None), false);
        self.store(Value::at(to).moved(None), value, false);
    }

    /// Returns the access through each root, which is no less than `at_least`.
    pub(super) fn finish(mut self, at_least: Access) -> Vec<(Root<'a>, Access)> {
        let mut pending = Vec::new();
        for (index, object) in self.objects.iter_mut().enumerate() {
            pending.push((index, std::mem::take(&mut object.exposure)));
            if object.is_searched {
                pending.extend(object.inner.iter().map(|&inner| (inner, Access::Unknown)));
            }
        }
        while let Some((index, access)) = pending.pop() {
            if access > self.objects[index].exposure {
                let given = self.root_at(Place {
                    object: index,
                    offset: None,
                });
                let object = &mut self.objects[index];
                object.exposure = access;
                self.accessed[access as usize] |= object.all | given.unwrap_or(0);
                pending.extend(object.inner.iter().map(|&inner| (inner, access)));
            }
        }
        let mut all = Vec::from_iter(self.roots.iter().enumerate().map(|(index, &root)| {
            let has = |&access: &Access| self.accessed[access as usize] >> index & 1 == 1;
            let access = match index < Roots::BITS as usize {
                true => [
                    Access::Write,
                    Access::MayWrite,
                    Access::Unknown,
                    Access::Read,
                ]
                .into_iter()
                .find(has),
                false => Some(Access::Unknown),
            };
            (root, access.unwrap_or_default().max(at_least))
        }));
        // Whoever gets the address of a global also gets those that it holds.
        let (mut seen, mut next) = (HashSet::new(), 0);
        while let Some(&(root, access)) = all.get(next) {
            if let (Root::Global(name), Access::Unknown) = (root, access)
                && seen.insert(name)
            {
                all.extend(self.mentions(name).map(|name| (Root::Global(name), access)));
            }
            next += 1;
        }
        all
    }
}
