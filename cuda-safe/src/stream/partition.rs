//! Parts of a GPU's multiprocessors, which the driver calls green contexts.

use super::green_contexts::{Key, MULTIPROCESSORS, Partitions, count, find, resource_of};
use crate::driver::{self, Handle, call, fetch};
use crate::error::invalid;
use crate::order::{StreamKind, Timelines};
use crate::sync::lock;
use crate::{Context, Error, Result, Stream};
use cuda_sys::{CUdevResource, CUgreenCtxCreate_flags, CUstream_flags, Version};
use std::fmt;

/// Some of a GPU's multiprocessors. The kernels of its streams run on those alone, so that long work cannot take
/// the whole GPU from urgent work. A clone is cheap.
///
/// Its streams are streams of the context like any other, with the same memory, kernels and ordering. A graph's
/// kernels run where they were captured, on whichever stream it is replayed.
///
/// ```
/// # cuda_safe_sim::install();
/// let context = cuda_safe::Device::get(0)?.primary_context()?;
/// let (small, rest) = context.split(1)?;
/// let (urgent, bulk) = (small.new_stream()?, rest.new_stream()?);
///
/// assert_eq!(urgent.multiprocessors() + bulk.multiprocessors(), context.new_stream()?.multiprocessors());
/// assert_eq!(urgent.download(&bulk.upload(&[1, 2])?)?, [1, 2]);
/// # Ok::<(), cuda_safe::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
#[doc(alias("CUgreenCtx", "green context"))]
pub struct Partition {
    context: Context,
    key: Key,
    multiprocessors: u32,
}

impl Context {
    /// Splits the GPU into at least `multiprocessors`, and the rest. The driver rounds the number up: to a multiple
    /// of 8 on an H100. Ordinary streams go on using the whole GPU.
    ///
    /// The first split of each size waits for all running kernels. Its partitions then last as long as the context.
    /// While they do, other libraries cannot reset the device.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`] for 0, for a number that leaves no rest, and unless this is a primary context.
    /// [`Error::Unsupported`] before 12.5. [`Error::Capture`] for a first split during a capture of ours.
    #[doc(alias("cuGreenCtxCreate", "cuDevSmResourceSplitByCount"))]
    pub fn split(&self, multiprocessors: u32) -> Result<(Partition, Partition)> {
        self.split_within(&Key::new(), multiprocessors)
    }

    fn split_within(&self, whole: &Key, wanted: u32) -> Result<(Partition, Partition)> {
        let (_deferring, _current) = (driver::scope::Deferring::begin(), self.enter()?);
        if !cuda_sys::symbol::cuGreenCtxStreamCreate.is_available() {
            return Err(driver::too_old(
                "a partition of a GPU",
                Version::new(12, 5),
                "use streams with priorities",
            ));
        }
        if !self.is_primary() {
            return Err(invalid!(
                "only a primary context can be split; use Device::primary_context"
            ));
        }
        let (device, Partitions(all, splitting)) = (self.device().as_raw(), self.extension());
        let _splitting = lock(splitting);
        // SAFETY: the driver checks the device, and the list has only live partitions.
        let resource = unsafe {
            match whole.is_empty() {
                true => fetch!(|out| cuDeviceGetDevResource(device, out, MULTIPROCESSORS)),
                false => resource_of(find(&lock(all), whole)?),
            }
        }?;
        let (mut part, mut rest, mut groups, total) = (
            CUdevResource::default(),
            CUdevResource::default(),
            1,
            count(&resource),
        );
        if (1..total).contains(&wanted) {
            // SAFETY: there is room for the one group, and the other pointers are valid for the call.
            unsafe {
                call!(cuDevSmResourceSplitByCount(
                    &mut part,
                    &mut groups,
                    &resource,
                    &mut rest,
                    0,
                    wanted
                ))
            }?;
        }
        let size = count(&part);
        if groups == 0 || size == 0 || count(&rest) == 0 {
            return Err(invalid!(
                "{total} multiprocessors cannot be split into {wanted} and a rest; the GPU rounds the number up, \
                 and each part needs some"
            ));
        }
        let make = |mut resource: CUdevResource, is_rest| {
            let key = [&whole[..], &[(size, is_rest)]].concat();
            if find(&lock(all), &key).is_err() {
                let _no_capture = self.may_synchronize()?;
                let flags = CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM.0;
                // SAFETY: the one resource comes from a split on this device.
                let green = self.with_room(None, || unsafe {
                    let description =
                        fetch!(|out| cuDevResourceGenerateDesc(out, &mut resource, 1))?;
                    fetch!(|out| cuGreenCtxCreate(out, description, device, flags))
                })?;
                lock(all).push((key.clone(), Handle(green)));
            }
            Ok::<_, Error>(Partition {
                context: self.clone(),
                key,
                multiprocessors: count(&resource),
            })
        };
        Ok((make(part, false)?, make(rest, true)?))
    }
}

impl Partition {
    /// Returns the context that it is a part of.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Returns how many multiprocessors it has.
    pub fn multiprocessors(&self) -> u32 {
        self.multiprocessors
    }

    /// Like [`Context::split`], within this partition.
    pub fn split(&self, multiprocessors: u32) -> Result<(Self, Self)> {
        self.context.split_within(&self.key, multiprocessors)
    }

    /// Creates a stream whose kernels run on these multiprocessors.
    #[doc(alias = "cuGreenCtxStreamCreate")]
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(0)
    }

    /// Like [`Context::new_stream_with_priority`], on these multiprocessors.
    pub fn new_stream_with_priority(&self, priority: i32) -> Result<Stream> {
        let (context, _deferring) = (&self.context, driver::scope::Deferring::begin());
        let _current = context.enter()?;
        let all = lock(&context.extension::<Partitions>().0);
        let (green, flags) = (
            find(&all, &self.key)?,
            CUstream_flags::CU_STREAM_NON_BLOCKING.0,
        );
        // SAFETY: the partition is alive, and the driver clamps the priority.
        let create =
            || unsafe { fetch!(|out| cuGreenCtxStreamCreate(out, green, flags, priority)) };
        let raw = self.context.with_room(None, create)?;
        // SAFETY: the stream is new, and only closing its timeline destroys it.
        let timeline = unsafe {
            context.extension::<Timelines>().add(
                context,
                raw,
                StreamKind::Owned,
                Some(self.multiprocessors),
            )
        };
        Ok(Stream::listed(context, timeline))
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition")
            .field("multiprocessors", &self.multiprocessors)
            .field("context", &self.context)
            .finish()
    }
}
