//! Laying members out as C does, and collecting the memory that they name.

use super::Describe;
use super::claims::Claims;
use crate::error::invalid;
use crate::order::{Claim, Mode, Resource};
use crate::view::{Memory, Operand};
use crate::{ContextRegion, DynLayout, Result, Source};
use bytemuck::{NoUninit, Pod};
use cuda_safe_compile::code::Given;
use smallvec::SmallVec;
use std::sync::Arc;
use std::{fmt, mem};

/// The most axes that the struct `DynView` of `cuda_safe.cuh` holds.
pub(crate) const DYN_RANK: usize = 8;

/// The members of a struct, as a [`Describe`] adds them. Each is aligned as in C.
pub struct Fields<'a> {
    pub(crate) bytes: SmallVec<[u8; 160]>,
    /// Where the innermost struct starts, and its alignment so far.
    start: usize,
    align: usize,
    has_indirect: bool,
    /// Only the claims count, and an owner claims all that it has or can grow to.
    pub(super) is_for_opt_out: bool,
    /// What the borrows on the way here allow.
    mode: Mode,
    pub(crate) claims: Claims<'a>,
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

#[inline(always)]
fn in_elements<T>(axes: &[(usize, isize)]) -> impl Iterator<Item = (usize, usize)> {
    (axes.iter()).map(|&(len, stride)| (len, (stride / size_of::<T>() as isize) as usize))
}

impl<'a> Fields<'a> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self {
            bytes: SmallVec::new(),
            start: 0,
            align: 1,
            has_indirect: false,
            is_for_opt_out: false,
            mode: Mode::Write,
            claims: Claims::Many(Vec::new()),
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
    #[inline]
    pub fn member<D: Describe + ?Sized>(&mut self, member: &'a D) -> Result<()> {
        let outer = self.begin_struct();
        let described = member.describe(self);
        self.end_struct(outer);
        described
    }

    /// Adds a plain value, such as a number, a `bool` or any [`Pod`](crate::Pod). It never fails.
    #[inline]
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
    ///
    /// # Errors
    /// Also [`Error::Overlap`](crate::Error::Overlap) if it counts as written and may name an element twice, as a
    /// broadcast does. To only read such a view, put it into a member that is a shared borrow.
    #[inline]
    pub fn view<T>(&mut self, memory: impl Source<T> + 'a) -> Result<()> {
        let operand = memory.into_source();
        self.check_distinct(&operand)?;
        self.last = Given::memory::<T>(8 + 16 * operand.axes(&mut (0, 0)).len());
        self.fixed_view::<T>(&operand, Mode::Write)
    }

    /// Like [`view`](Self::view), as a `DynView<T>`: a tensor that lies in `memory` as `layout` says. It is the quickest way
    /// to describe one, since no view is built.
    ///
    /// # Errors
    /// Also those of [`ContextRegion::dyn_view`], and [`Error::InvalidArgument`](crate::Error::InvalidArgument) for more than 8 axes.
    #[inline(always)]
    pub fn dyn_view<T: Pod>(
        &mut self,
        memory: ContextRegion<'a, T>,
        layout: &DynLayout,
    ) -> Result<()> {
        self.last = Given::memory::<T>(16 + 16 * DYN_RANK);
        let (len, shape) = (layout.packed_len(), layout.shape());
        if len == 0 || len > memory.len() || shape.len() > DYN_RANK {
            return self.unpacked(memory, layout);
        }
        let head = [
            self.memory(&memory.slice(..len)?.operand(), Mode::Write)?,
            shape.len() as u64,
        ];
        self.axes(
            &head,
            shape.iter().copied().zip(layout.strides().iter().copied()),
            DYN_RANK,
        );
        Ok(())
    }

    #[inline(never)]
    fn unpacked<T: Pod>(&mut self, memory: ContextRegion<'a, T>, layout: &DynLayout) -> Result<()> {
        let operand = memory.dyn_view(layout)?.operand();
        self.check_distinct(&operand)?;
        self.any_rank::<T>(&operand, Mode::Write)
    }

    #[inline(always)]
    fn check_distinct(&self, operand: &Operand<'_>) -> Result<()> {
        match self.mode == Mode::Write && !self.is_for_opt_out {
            true => operand.check_distinct(),
            false => Ok(()),
        }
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

    #[inline(always)]
    fn pad(&mut self, align: usize) {
        let gap = self.start.wrapping_sub(self.bytes.len()) & (align - 1);
        if gap > 0 {
            self.bytes.resize(self.bytes.len() + gap, 0);
        }
    }

    /// Adds a member of `len` zero bytes, and returns them. `SmallVec`'s own ways take several times as long.
    #[inline(always)]
    fn zeros(&mut self, len: usize, align: usize) -> &mut [u8] {
        self.pad(align);
        self.align = self.align.max(align);
        let old = self.bytes.len();
        if len > self.bytes.capacity() - old {
            self.bytes.reserve(len);
        }
        // SAFETY: there is room for them, and they are written before anything reads them.
        unsafe {
            self.bytes.set_len(old + len);
            let first = self.bytes.as_mut_ptr().add(old);
            first.write_bytes(0, len);
            std::slice::from_raw_parts_mut(first, len)
        }
    }

    #[inline(always)]
    fn words(&mut self, count: usize) -> &mut [[u8; 8]] {
        self.zeros(8 * count, 8).as_chunks_mut().0
    }

    #[inline(always)]
    pub(crate) fn put(&mut self, bytes: &[u8], align: usize) {
        self.zeros(bytes.len(), align).copy_from_slice(bytes);
    }

    /// Adds a claim, which writes only if every borrow on the way is mutable. Its address comes next.
    #[inline(always)]
    pub(crate) fn claim(&mut self, claim: Claim<'a>) {
        self.claim_with(claim.mode, |mode| Claim { mode, ..claim });
    }

    #[inline(always)]
    fn claim_with(&mut self, mode: Mode, claim: impl FnOnce(Mode) -> Claim<'a>) {
        let mode = if mode == Mode::Write { self.mode } else { mode };
        if mode == Mode::Read {
            let offset = self.start + (self.bytes.len() - self.start).next_multiple_of(8);
            self.shared.push((offset, self.claims.len()));
        }
        self.claims.push(|| claim(mode));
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
    #[inline(always)]
    pub(crate) fn memory(&mut self, operand: &Operand<'a>, mode: Mode) -> Result<u64> {
        match operand.memory {
            Memory::Linear(resource) if !operand.is_empty() => {
                self.claim_with(
                    mode,
                    #[inline(always)]
                    |mode| Claim {
                        resource,
                        mode,
                        footprint: operand.footprint(),
                    },
                );
            }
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
            .map(|address| self.put(&address.to_ne_bytes(), 8))
    }

    #[inline(always)]
    pub(super) fn fixed_view<T>(&mut self, operand: &Operand<'a>, mode: Mode) -> Result<()> {
        let (address, mut place) = (self.memory(operand, mode)?, (0, 0));
        let axes = operand.axes(&mut place);
        self.axes(&[address], in_elements::<T>(axes), axes.len());
        Ok(())
    }

    pub(super) fn any_rank<T>(&mut self, operand: &Operand<'a>, mode: Mode) -> Result<()> {
        let mut place = (0, 0);
        let axes = operand.axes(&mut place);
        if axes.len() > DYN_RANK {
            return Err(invalid!(
                "a kernel's DynView has at most {DYN_RANK} axes, not {}; pass a pointer with Fields::pointer",
                axes.len()
            ));
        }
        let head = [self.memory(operand, mode)?, axes.len() as u64];
        self.axes(&head, in_elements::<T>(axes), DYN_RANK);
        Ok(())
    }

    /// Adds `head`, the lengths and then the strides, each followed by zeros up to `room`.
    #[inline(always)]
    fn axes(&mut self, head: &[u64], axes: impl Iterator<Item = (usize, usize)>, room: usize) {
        let (first, words) = self.words(head.len() + 2 * room).split_at_mut(head.len());
        first.copy_from_slice(bytemuck::cast_slice(head));
        let (lens, strides) = words.split_at_mut(room);
        for (places, (len, stride)) in lens.iter_mut().zip(strides).zip(axes) {
            (*places.0, *places.1) = ((len as u64).to_ne_bytes(), (stride as u64).to_ne_bytes());
        }
    }

    /// Adds a pointer or a view of `words` words that names no memory.
    pub(super) fn null(&mut self, words: usize) {
        self.addresses.push(0);
        self.words(words);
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

    /// Describes all of an argument, and refuses one that would fill no parameter by accident.
    #[inline(always)]
    pub(crate) fn whole(&mut self, argument: &'a dyn Describe) -> Result<()> {
        argument.describe(self)?;
        self.pad(self.align);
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
