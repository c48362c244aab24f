//! Laying members out as C does, and collecting the memory that they name.

use super::Describe;
use crate::error::invalid;
use crate::order::{Claim, Mode, Resource};
use crate::view::{Memory, Operand};
use crate::{Result, Source};
use bytemuck::NoUninit;
use cuda_safe_compile::code::Given;
use smallvec::SmallVec;
use std::sync::Arc;
use std::{fmt, mem};

/// The most axes that the struct `DynView` of `cuda_safe.cuh` holds.
pub(crate) const DYN_RANK: usize = 8;

/// The members of a struct, as a [`Describe`] adds them. Each is aligned as in C.
pub struct Fields<'a> {
    pub(crate) bytes: SmallVec<[u8; 256]>,
    /// Where the innermost struct starts, and its alignment so far.
    start: usize,
    align: usize,
    has_indirect: bool,
    /// Only the claims count, and an owner claims all that it has or can grow to.
    pub(super) is_for_opt_out: bool,
    /// What the borrows on the way here allow.
    mode: Mode,
    pub(crate) claims: Vec<Claim<'a>>,
    /// The address of each member that is memory.
    pub(crate) addresses: SmallVec<[u64; 4]>,
    /// For each claim that comes from a shared borrow, the offset of its address and its index.
    shared: SmallVec<[(usize, usize); 4]>,
    /// The type of the latest member.
    pub(super) last: Given,
}

/// Checks memory that is empty, or that has no address on the GPU.
#[cold]
pub(crate) fn check_unclaimed(memory: Memory<'_>) -> Result<()> {
    match memory {
        Memory::Linear(resource) => resource.context.check(),
        Memory::Host => Err(invalid!(
            "the GPU cannot use a view of ordinary host memory; use a PinnedBuffer"
        )),
        Memory::Array(_) => Err(invalid!(
            "a CUDA array has no address; use a Texture or a Surface of it"
        )),
    }
}

impl<'a> Fields<'a> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            bytes: SmallVec::new(),
            start: 0,
            align: 1,
            has_indirect: false,
            is_for_opt_out: false,
            mode: Mode::Write,
            claims: Vec::new(),
            addresses: SmallVec::new(),
            shared: SmallVec::new(),
            last: Given::bytes(0),
        }
    }

    /// Adds a member that describes itself: a buffer, a view, a number, an array or another struct.
    ///
    /// # Errors
    /// The member's own. [`Error::InvalidArgument`](crate::Error::InvalidArgument) for a view of
    /// ordinary host memory.
    pub fn member<D: Describe + ?Sized>(&mut self, member: &'a D) -> Result<()> {
        let outer = self.begin_struct();
        let described = member.describe(self);
        self.end_struct(outer);
        described
    }

    /// Adds a plain value, such as a number, a `bool` or any [`Pod`](crate::Pod). It never fails.
    pub fn value<V: NoUninit>(&mut self, value: V) -> Result<()> {
        self.put(bytemuck::bytes_of(&value), align_of::<V>());
        self.last = Given::value::<V>();
        Ok(())
    }

    /// Adds a pointer to the first element of a region or a view that is made on the spot. Its elements
    /// count like a buffer that the struct owns: as written if the struct is passed as `&mut`.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) for ordinary host memory or an array.
    pub fn pointer<T>(&mut self, memory: impl Source<T> + 'a) -> Result<()> {
        self.last = Given::memory::<T>(8);
        self.flat(&memory.into_source(), Mode::Write)
    }

    /// Like [`pointer`](Self::pointer), as a `View<T, N>` with as many axes as `memory` has.
    pub fn view<T>(&mut self, memory: impl Source<T> + 'a) -> Result<()> {
        let operand = memory.into_source();
        self.last = Given::memory::<T>(8 + 16 * operand.axes(&mut (0, 0)).len());
        self.fixed_view(&operand, Mode::Write)
    }

    #[inline]
    fn begin_struct(&mut self) -> (usize, usize) {
        let start = mem::replace(&mut self.start, self.bytes.len());
        (start, mem::replace(&mut self.align, 1))
    }

    /// Pads the struct, and moves it to its alignment, which is known only now.
    #[inline]
    fn end_struct(&mut self, (outer_start, outer_align): (usize, usize)) {
        self.pad(self.align);
        let gap = outer_start.wrapping_sub(self.start) & (self.align - 1);
        if gap > 0 {
            self.bytes
                .insert_many(self.start, std::iter::repeat_n(0, gap));
            let moved =
                (self.shared.iter_mut().rev()).take_while(|(offset, _)| *offset >= self.start);
            moved.for_each(|(offset, _)| *offset += gap);
        }
        (self.start, self.align) = (outer_start, outer_align.max(self.align));
    }

    #[inline]
    fn pad(&mut self, align: usize) {
        let gap = self.start.wrapping_sub(self.bytes.len()) & (align - 1);
        (0..gap).for_each(|_| self.bytes.push(0));
    }

    #[inline]
    pub(crate) fn put(&mut self, bytes: &[u8], align: usize) {
        self.pad(align);
        self.align = self.align.max(align);
        self.bytes.extend_from_slice(bytes);
    }

    #[inline]
    pub(super) fn words(&mut self, words: &[u64]) {
        self.put(bytemuck::cast_slice(words), size_of::<u64>());
    }

    /// Adds a claim, which writes only if every borrow on the way is mutable. Its address comes next.
    #[inline]
    pub(crate) fn claim(&mut self, mut claim: Claim<'a>) {
        if claim.mode == Mode::Write {
            claim.mode = self.mode;
        }
        if claim.mode == Mode::Read {
            let offset = self.start + (self.bytes.len() - self.start).next_multiple_of(8);
            self.shared.push((offset, self.claims.len()));
        }
        self.claims.push(claim);
    }

    /// Adds claims that stay as the caller has made them, whatever the kernel seems to write.
    pub(super) fn on_trust<R>(&mut self, add: impl FnOnce(&mut Self) -> R) -> R {
        let before = self.shared.len();
        let added = add(self);
        self.shared.truncate(before);
        added
    }

    /// Returns each claim that comes from a shared borrow, with the offset of its address.
    pub(crate) fn shared(&self) -> impl Iterator<Item = (usize, &Claim<'a>)> {
        (self.shared.iter()).map(|&(offset, index)| (offset, &self.claims[index]))
    }

    /// Returns the type of the whole, which is that of its member if it has only one.
    #[inline]
    pub(crate) fn given(&self) -> Given {
        let size = self.bytes.len();
        let whole = if self.last.size() == size {
            self.last
        } else {
            Given::bytes(size)
        };
        (self.shared.iter()).fold(whole, |whole, &(offset, _)| whole.shared_at(offset))
    }

    /// Adds memory that has one owner. A launch or a loan gets it from `add`.
    #[inline]
    pub(crate) fn owned(
        &mut self,
        resource: Option<&'a Arc<Resource>>,
        add: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        match resource.filter(|_| self.is_for_opt_out) {
            Some(resource) => self.claim(Claim::whole(resource, Mode::Write)),
            None => add(self)?,
        }
        Ok(())
    }

    /// Claims the elements, and returns the address of the first.
    #[inline]
    pub(crate) fn memory(&mut self, operand: &Operand<'a>, mode: Mode) -> Result<u64> {
        match operand.claim(mode) {
            Some(claim) if matches!(operand.memory, Memory::Linear(_)) => self.claim(claim),
            _ => check_unclaimed(operand.memory)?,
        }
        if let Some(growth) = operand.growth(mode) {
            self.claim(growth);
        }
        self.addresses.push(operand.for_kernel());
        Ok(operand.for_kernel())
    }

    #[inline]
    pub(super) fn flat(&mut self, operand: &Operand<'a>, mode: Mode) -> Result<()> {
        self.memory(operand, mode)
            .map(|address| self.words(&[address]))
    }

    pub(super) fn fixed_view(&mut self, operand: &Operand<'a>, mode: Mode) -> Result<()> {
        self.flat(operand, mode).map(|()| self.axes(operand, None))
    }

    pub(super) fn dyn_view(&mut self, operand: &Operand<'a>, mode: Mode) -> Result<()> {
        let rank = operand.axes(&mut (0, 0)).len();
        if rank > DYN_RANK {
            return Err(invalid!(
                "a kernel's DynView has at most {DYN_RANK} axes, not {rank}; pass a pointer with Fields::pointer"
            ));
        }
        self.flat(operand, mode)?;
        self.words(&[rank as u64]);
        self.axes(operand, Some(DYN_RANK));
        Ok(())
    }

    /// Adds the lengths and then the strides, each followed by zeros up to `room`.
    fn axes(&mut self, operand: &Operand<'_>, room: Option<usize>) {
        let mut place = (0, 0);
        let axes = operand.axes(&mut place);
        let room = room.unwrap_or(axes.len());
        let mut words = SmallVec::<[u64; 2 * DYN_RANK]>::from_elem(0, 2 * room);
        for (axis, &(len, stride)) in axes.iter().enumerate() {
            (words[axis], words[room + axis]) =
                (len as u64, (stride / operand.element as isize) as u64);
        }
        self.words(&words);
    }

    /// Adds a pointer or a view of `words` words that names no memory.
    pub(super) fn null(&mut self, words: usize) {
        self.addresses.push(0);
        (0..words).for_each(|_| self.words(&[0]));
    }

    pub(super) fn read_only<D: Describe + ?Sized>(&mut self, member: &'a D) -> Result<()> {
        let outer = mem::replace(&mut self.mode, Mode::Read);
        let described = member.describe(self);
        self.mode = outer;
        described
    }

    pub(crate) fn without_bytes(&mut self, member: &'a impl Describe) -> Result<()> {
        let (len, align, last) = (self.bytes.len(), self.align, self.last);
        let described = member.describe(self);
        self.bytes.truncate(len);
        (self.align, self.last, self.has_indirect) = (align, last, true);
        described
    }

    /// Refuses an argument that would fill no parameter by accident.
    pub(crate) fn check_not_empty(&self) -> Result<()> {
        match self.bytes.is_empty() && !self.has_indirect {
            true => Err(invalid!(
                "an argument has no member; only an Indirect may fill no parameter"
            )),
            false => Ok(()),
        }
    }
}

impl fmt::Debug for Fields<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fields")
            .field("bytes", &self.bytes.len())
            .finish_non_exhaustive()
    }
}
