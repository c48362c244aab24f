//! Launching a kernel.

use super::check::look_closer;
use super::config::Start;
use super::{Function, LaunchConfig};
use crate::args::{Argument, Described};
use crate::args::{KernelArgs, check_unclaimed};
use crate::context::MemorySide;
use crate::driver::{call, fetch};
use crate::error::{brief, invalid};
use crate::order::{Claim, Mode, OrderFlags, Queue, TrackedClaim};
use crate::sync::seldom;
use crate::{Context, Error, Result, Stream, driver_version};
use cuda_safe_trace::record::Place;
use cuda_sys::{
    CUfunction, CUfunction_attribute, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig,
    CUresult, CUstream, Version,
};
use smallvec::SmallVec;
use std::ffi::c_void;
use std::panic::Location;
use std::ptr;

/// The first driver that can capture a dependent launch.
const DEPENDENT_SINCE: Version = Version::new(12, 3);

impl Stream {
    /// Queues a kernel, after any work elsewhere that conflicts with its arguments.
    ///
    /// See [`KernelArg`](crate::KernelArg) for what can be passed. The arguments are checked against the kernel's
    /// parameters: their number, their sizes, and their types as far as its code tells them. Its PTX also shows what it
    /// writes, so memory that it writes through a shared borrow is ordered as written, and so are its module's globals.
    /// A bare cubin shows neither, and before a 12.4 driver nothing is checked for one.
    ///
    /// With a tuple, the call does not use the heap, but for the records of parts of a buffer and of streams that meet
    /// on one, and for a [described](crate::Describe) argument that has several buffers or more than 160 bytes.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// // extern "C" __global__ void store(unsigned* out, unsigned value) { out[threadIdx.x] = value; }
    /// const PTX: &str = "
    ///     .version 7.0
    ///     .target sm_50
    ///     .address_size 64
    ///     .visible .entry store(.param .u64 out, .param .u32 value) {
    ///         .reg .u32 %r<2>;
    ///         .reg .u64 %a;
    ///         ld.param.u64 %a, [out];
    ///         ld.param.u32 %r0, [value];
    ///         mov.u32 %r1, %tid.x;
    ///         mad.wide.u32 %a, %r1, 4, %a;
    ///         st.u32 [%a], %r0;
    ///         ret;
    ///     }";
    ///
    /// let context = cuda_safe::Device::get(0)?.primary_context()?;
    /// let (stream, store) = (context.new_stream()?, context.load_ptx(PTX)?.function("store")?);
    /// let mut out = stream.zeroed::<u32>(4)?;
    ///
    /// // SAFETY: each of the four threads writes its own element of `out`.
    /// unsafe { stream.launch(&store, cuda_safe::LaunchConfig::new(1, 4), (&mut out, 7u32)) }?;
    /// assert_eq!(stream.download(&out)?, [7; 4]);
    /// # Ok::<(), cuda_safe::Error>(())
    /// ```
    ///
    /// # Safety
    /// - The arguments must match the kernel's parameters in number and type.
    /// - The kernel must stay within its arguments' elements, write only those that are borrowed
    ///   mutably, and not race with itself. Of a [`Partial`](crate::Partial) only the parts count.
    ///   Ordering knows only what the arguments say: an address inside a `Pod` value is not seen.
    /// - If it is of a bare cubin and uses its module's globals, or reaches one through an address that it has loaded,
    ///   other launches that may run at the same time must not race with it there.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`], with the index of a wrong argument, for read-only memory that the kernel
    /// writes, for memory out of its reach, for a kernel of another context, and for a shape that the GPU cannot
    /// run. [`Error::HostGuard`] and [`Error::Lent`] for a conflict with a guard or a loan.
    #[doc(alias("cuLaunchKernel", "cuLaunchKernelEx"))]
    #[inline]
    #[track_caller]
    pub unsafe fn launch(
        &self,
        function: &Function,
        config: LaunchConfig,
        args: impl KernelArgs,
    ) -> Result<()> {
        let place = Location::caller();
        // SAFETY: the caller's promise is the same.
        args.with_described(|all| unsafe { self.launch_described(function, &config, all, place) })
    }

    /// One loop serves all arguments: the driver's call evicts our code from the processor's caches, so
    /// a launch costs by the length of the code that it runs. The benchmark `launch` rests on that, and on what is
    /// inlined here.
    ///
    /// # Safety
    /// That of `launch`.
    #[inline(never)]
    pub(super) unsafe fn launch_described(
        &self,
        function: &Function,
        config: &LaunchConfig,
        arguments: &[Argument<'_>],
        place: Place,
    ) -> Result<()> {
        let queue = self.enter_from(place)?;
        let context = queue.context();
        if function.context() != context {
            return Err(loaded_elsewhere(context, function));
        }
        let (patterns, mut difference) = (&*function.0.patterns, 0);
        let added;
        let module = Claim::whole(&function.0.module, Mode::Use);
        let mut claims = SmallVec::<[TrackedClaim<'_>; 33]>::new();
        let mut values = SmallVec::<[*mut c_void; 16]>::new();
        claims.push(TrackedClaim::new(&module));
        for argument in arguments {
            let (index, bytes) = (values.len(), argument.bytes());
            if let Some(described) = argument.as_described() {
                seldom();
                add_claims(&queue, function, index, described, &mut claims)?;
                if bytes.is_empty() {
                    continue;
                }
            }
            if let Some(pattern) = patterns.get(index) {
                difference |= pattern.difference(argument.given);
            }
            // The driver only reads through it.
            values.push(bytes.as_ptr().cast_mut().cast());
            if let Some(claim) = &argument.claim {
                if claim.resource.context != *context {
                    check_reach(function, index, claim)?;
                }
                claims.push(TrackedClaim::new(claim));
            } else if let Some(memory) = argument.memory {
                check_unclaimed(memory)?;
            }
            if let Some(object) = argument.object.as_ref().filter(|it| queue.counts_claim(it)) {
                seldom();
                queue.check_context_of(object.resource)?;
                claims.push(TrackedClaim::new(object));
            }
        }
        let are_usual = difference == 0 && patterns.len() == values.len();
        if !are_usual || !function.0.globals.is_empty() {
            seldom();
            added = look_closer(&queue, function, arguments, are_usual)?;
            claims.extend(added.iter().map(TrackedClaim::new));
        }
        if !function.is_ordinary(config) && !prepare(function, config)? {
            return Ok(());
        }
        let launched = queue.order_inline(
            &mut claims,
            OrderFlags::CHECKED,
            || (function.freedom(config), function.activity()),
            #[inline(always)]
            |_| {
                // SAFETY: the module is alive and of this context. The caller vouches for the kernel.
                unsafe { launch(function, config, queue.raw(), values.as_mut_ptr()) }
                    .map_err(|error| explain(error, self, function, config))
            },
        );
        if let Err(Error::OutOfMemory { .. }) = launched {
            // SAFETY: as above.
            return unsafe { launch_with_room(&queue, &mut claims, function, config, &mut values) };
        }
        // Their locks have been released, so there is nothing to drop one by one.
        if !claims.spilled() {
            std::mem::forget(claims);
        }
        launched
    }
}

/// Repeats a launch that ran out of memory, which the driver takes to load a kernel and to enlarge the stacks.
///
/// # Safety
/// That of [`launch`].
#[cold]
unsafe fn launch_with_room(
    queue: &Queue<'_>,
    claims: &mut [TrackedClaim<'_>],
    function: &Function,
    config: &LaunchConfig,
    values: &mut [*mut c_void],
) -> Result<()> {
    // SAFETY: the caller's promise is the same.
    let work = &mut |_| unsafe { launch(function, config, queue.raw(), values.as_mut_ptr()) };
    let again = &mut || queue.order(claims, OrderFlags::CHECKED, &|| function.activity(), work);
    queue.context().retry(MemorySide::Gpu, None, again)
}

#[inline(never)]
fn add_claims<'a>(
    queue: &Queue<'_>,
    function: &Function,
    index: usize,
    described: &'a Described<'a>,
    claims: &mut SmallVec<[TrackedClaim<'a>; 33]>,
) -> Result<()> {
    if let Some(error) = described.failure.take() {
        return Err(*error);
    }
    for claim in described
        .fields
        .claims
        .iter()
        .filter(|it| queue.counts_claim(it))
    {
        if claim.resource.context != *function.context() {
            check_reach(function, index, claim)?;
        }
        claims.push(TrackedClaim::new(claim));
    }
    Ok(())
}

#[cold]
fn check_reach(function: &Function, index: usize, claim: &Claim<'_>) -> Result<()> {
    let (name, owner) = (function.name(), &claim.resource.context);
    owner.check()?;
    if claim.resource.is_reachable_from(function.context()) {
        return Ok(());
    }
    let (name, buffer) = (brief(name), claim.resource.name.aside());
    Err(invalid!(
        "argument {index} of {name}{buffer} is in {owner:?}, out of the kernel's reach; copy it, or for a buffer \
         call Context::enable_peer_access, and have a borrowed buffer's pool opened by its owner"
    ))
}

/// Checks and sets up an unusual shape, and returns whether it has any block.
#[cold]
fn prepare(function: &Function, config: &LaunchConfig) -> Result<bool> {
    if config
        .grid
        .iter()
        .chain(&config.block)
        .any(|&size| size > i32::MAX as u32)
    {
        return Err(invalid!(
            "cannot launch {} with {config:?}: a size is negative, or more than 2^31 - 1",
            brief(function.name())
        ));
    }
    function.check_block(config.block)?;
    function.allow_shared(config.shared)?;
    Ok(!config.grid.contains(&0))
}

#[cold]
fn loaded_elsewhere(context: &Context, function: &Function) -> Error {
    let (name, home) = (brief(function.name()), function.context());
    let misplaced = || {
        invalid!("{name} is loaded in {home:?} and the stream is in {context:?}; load it there too")
    };
    home.check().err().unwrap_or_else(misplaced)
}

/// # Safety
/// The function and the stream must be of the current context, and `values` right for the kernel.
#[inline(always)]
unsafe fn launch(
    function: &Function,
    config: &LaunchConfig,
    stream: CUstream,
    values: *mut *mut c_void,
) -> Result<()> {
    let (function, [gx, gy, gz], [bx, by, bz], shared) =
        (function.as_raw(), config.grid, config.block, config.shared);
    // SAFETY: the caller vouches for everything.
    unsafe {
        match (config.cluster, config.start) {
            (None, Start::Ordinary) => call!(cuLaunchKernel(
                function,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                shared,
                stream,
                values,
                ptr::null_mut()
            )),
            (None, Start::Cooperative) => call!(cuLaunchCooperativeKernel(
                function, gx, gy, gz, bx, by, bz, shared, stream, values
            )),
            _ => launch_with_attributes(function, config, stream, values),
        }
    }
}

/// # Safety
/// As for `launch`.
#[cold]
#[inline(never)]
unsafe fn launch_with_attributes(
    function: CUfunction,
    config: &LaunchConfig,
    stream: CUstream,
    values: *mut *mut c_void,
) -> Result<()> {
    let ([gx, gy, gz], [bx, by, bz], shared) = (config.grid, config.block, config.shared);
    // The driver ignores those that stay zero.
    let mut attributes = [CUlaunchAttribute::default(); 2];
    if let Some([x, y, z]) = config.cluster {
        attributes[0].id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        (
            attributes[0].value.clusterDim.x,
            attributes[0].value.clusterDim.y,
            attributes[0].value.clusterDim.z,
        ) = (x, y, z);
    }
    // Code for an older architecture has no wait in it, whatever GPU it runs on.
    let architecture = CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION;
    // SAFETY: the caller vouches for the function.
    let architecture = || unsafe { fetch!(|out| cuFuncGetAttribute(out, architecture, function)) };
    if config.is_cooperative() {
        attributes[1].id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
        attributes[1].value.cooperative = 1;
    } else if config.start == Start::Dependent
        && driver_version()? >= DEPENDENT_SINCE
        && architecture()? >= 90
    {
        attributes[1].id =
            CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        attributes[1].value.programmaticStreamSerializationAllowed = 1;
    }
    let config = CUlaunchConfig {
        gridDimX: gx,
        gridDimY: gy,
        gridDimZ: gz,
        blockDimX: bx,
        blockDimY: by,
        blockDimZ: bz,
        sharedMemBytes: shared,
        hStream: stream,
        attrs: attributes.as_mut_ptr(),
        numAttrs: 2,
    };
    // SAFETY: the caller vouches for the launch, and the attributes outlive the call.
    unsafe { call!(cuLaunchKernelEx(&config, function, values, ptr::null_mut())) }
}

/// Puts the driver's refusal of a launch's shape into the caller's terms.
#[cold]
fn explain(error: Error, stream: &Stream, function: &Function, config: &LaunchConfig) -> Error {
    let code = match error {
        Error::Driver { call, code, .. } if call.starts_with("cuLaunch") => code,
        _ => return error,
    };
    let mut limit = String::from(match code {
        CUresult::CUDA_ERROR_INVALID_VALUE => {
            "the shape must suit the kernel's launch bounds and attributes, \
             with at most 2^31 - 1 blocks along x, 65,535 along y and z, and 64 threads along z"
        }
        CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE => {
            "a cluster must divide the grid, and has at most 8 blocks"
        }
        CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => {
            "a cooperative grid has at most Function::max_resident_blocks_on its stream"
        }
        _ => return error,
    });
    let cluster = config.cluster.or_else(|| function.find_cluster().ok());
    let suits_the_gpu = cluster.is_some_and(|cluster| {
        (2..=8).contains(&cluster.into_iter().fold(1, u32::saturating_mul))
            && (0..3).all(|axis| config.grid[axis].is_multiple_of(cluster[axis]))
    });
    if let (Some(multiprocessors), true) = (stream.timeline().partition, suits_the_gpu) {
        let advice = format!(
            "the stream's partition of {multiprocessors} multiprocessors may have no group that is large enough \
             for a cluster, as is usual for the rest of a split; use smaller clusters, or another partition"
        );
        limit = match code {
            CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE => advice,
            _ => format!("{limit}; also, {advice}"),
        };
    }
    invalid!(
        "cannot launch {} with {config:?}: {limit} ({error})",
        brief(function.name())
    )
}
