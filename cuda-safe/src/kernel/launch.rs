//! Launching a kernel.

use super::args::Bound;
use super::{Function, KernelArgs, LaunchConfig};
use crate::driver::call;
use crate::error::invalid;
use crate::order::{Claim, Mode};
use crate::{Error, Result, Stream};
use cuda_sys::{CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUresult, CUstream};
use smallvec::SmallVec;
use std::ffi::c_void;
use std::ptr;

impl Stream {
    /// Queues a kernel, after any work elsewhere that conflicts with its arguments.
    ///
    /// See [`KernelArg`](crate::KernelArg) for what can be passed. From a 12.4 driver on, the number
    /// and the sizes of the arguments are checked. With a tuple, the call does not use the heap, but
    /// for a few records when streams first meet on a buffer.
    ///
    /// ```
    /// # cuda_safe_sim::install();
    /// // extern "C" __global__ void store(unsigned* out, unsigned value) { out[threadIdx.x] = value; }
    /// const PTX: &str = "
    ///     .version 7.0
    ///     .target sm_52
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
    ///   mutably, and not race with itself. Ordering knows only what the arguments say.
    /// - If it uses its module's globals, other launches that may run at the same time must not race
    ///   with it there.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`], with the index of a wrong argument, for memory out of the kernel's
    /// reach, for a kernel of another context, and for a shape that the GPU cannot run.
    #[doc(alias("cuLaunchKernel", "cuLaunchKernelEx"))]
    #[inline]
    pub unsafe fn launch(
        &self,
        function: &Function,
        config: LaunchConfig,
        args: impl KernelArgs,
    ) -> Result<()> {
        let mut bound = Bound::new();
        args.bind(&mut bound)?;
        bound.claims.push(Claim::whole(&function.module, Mode::Use));
        // SAFETY: the caller's promise is the same.
        unsafe { self.launch_bound(function, &config, &bound) }
    }

    /// # Safety
    /// That of `launch`.
    unsafe fn launch_bound(
        &self,
        function: &Function,
        config: &LaunchConfig,
        bound: &Bound<'_>,
    ) -> Result<()> {
        let queue = self.enter()?;
        if bound
            .claims
            .iter()
            .any(|claim| claim.resource.context != *self.context())
        {
            self.check_reach(function, bound)?;
        }
        let mut values = SmallVec::<[*mut c_void; 16]>::new();
        let mut sizes = function.parameters.as_deref().map(<[usize]>::iter);
        for value in bound.values() {
            if sizes
                .as_mut()
                .is_some_and(|sizes| sizes.next() != Some(&value.len()))
            {
                return Err(mismatch(function, bound));
            }
            // The driver only reads through it.
            values.push(value.as_ptr().cast_mut().cast());
        }
        if sizes.is_some_and(|sizes| sizes.len() > 0) {
            return Err(mismatch(function, bound));
        }

        function.check_block(config.block)?;
        function.allow_shared(config.shared)?;
        if config.grid.contains(&0) {
            return bound
                .claims
                .iter()
                .try_for_each(|claim| queue.check_context_of(claim.resource));
        }
        // SAFETY: the module is alive and the values are ours. The caller vouches for the kernel.
        let launch = || unsafe { launch(function, config, queue.raw(), values.as_mut_ptr()) };
        queue
            .ordered_briefly(&bound.claims, launch)
            .map_err(|error| explain(error, function, config))
    }

    #[inline(never)]
    fn check_reach(&self, function: &Function, bound: &Bound<'_>) -> Result<()> {
        let (name, context) = (&function.name, self.context());
        if function.context() != context {
            function.context().check()?;
            return Err(invalid!(
                "{name} is loaded in {:?} and the stream is in {context:?}; load it there too",
                function.context()
            ));
        }
        let Some(at) = bound
            .claims
            .iter()
            .position(|claim| !context.reaches(claim.resource))
        else {
            return Ok(());
        };
        let (index, owner) = (bound.owner_of(at), &bound.claims[at].resource.context);
        owner.check()?;
        Err(invalid!(
            "argument {index} of {name} is in {owner:?}, out of the kernel's reach; \
             copy it, or for a buffer call Context::enable_peer_access"
        ))
    }
}

/// Says how the arguments differ from the kernel's parameters.
#[cold]
fn mismatch(function: &Function, bound: &Bound<'_>) -> Error {
    let (name, parameters) = (
        &function.name,
        function.parameters.as_deref().unwrap_or_default(),
    );
    let (takes, given) = (parameters.len(), bound.values().len());
    let mut pairs = parameters
        .iter()
        .zip(bound.values().map(<[u8]>::len))
        .enumerate();
    if let Some((index, (wanted, size))) =
        pairs.find(|(_, (wanted, size))| takes == given && *wanted != size)
    {
        return invalid!(
            "argument {index} of {name}, counting from 0, has {size} bytes and the parameter has {wanted}"
        );
    }
    let (index, fault) = if given < takes {
        (given, "missing")
    } else {
        (takes, "one too many")
    };
    invalid!(
        "{name} takes {takes} arguments and got {given}: argument {index}, counting from 0, is {fault}"
    )
}

/// # Safety
/// The function and the stream must be of the current context, and `values` right for the kernel.
#[inline]
unsafe fn launch(
    function: &Function,
    config: &LaunchConfig,
    stream: CUstream,
    values: *mut *mut c_void,
) -> Result<()> {
    let (function, [gx, gy, gz], [bx, by, bz], shared) =
        (function.as_raw(), config.grid, config.block, config.shared);
    let Some([x, y, z]) = config.cluster else {
        // SAFETY: the caller vouches for everything.
        return unsafe {
            match config.cooperative {
                false => call!(cuLaunchKernel(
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
                true => call!(cuLaunchCooperativeKernel(
                    function, gx, gy, gz, bx, by, bz, shared, stream, values
                )),
            }
        };
    };
    let mut attributes = [CUlaunchAttribute::default(); 2];
    attributes[0].id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    (
        attributes[0].value.clusterDim.x,
        attributes[0].value.clusterDim.y,
        attributes[0].value.clusterDim.z,
    ) = (x, y, z);
    attributes[1].id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attributes[1].value.cooperative = 1;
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
        numAttrs: 1 + u32::from(config.cooperative),
    };
    // SAFETY: the caller vouches for the launch, and the attributes outlive the call.
    unsafe { call!(cuLaunchKernelEx(&config, function, values, ptr::null_mut())) }
}

/// Puts the driver's refusal of a launch's shape into the caller's terms.
#[cold]
fn explain(error: Error, function: &Function, config: &LaunchConfig) -> Error {
    let limit = match error {
        Error::Driver { call, code } if call.starts_with("cuLaunch") => match code {
            CUresult::CUDA_ERROR_INVALID_VALUE => {
                "the shape must suit the kernel's launch bounds and attributes, \
                 with at most 2^31 - 1 blocks along x, 65,535 along y and z, and 64 threads along z"
            }
            CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE => {
                "a cluster must divide the grid, and has at most 8 blocks"
            }
            CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => {
                "a cooperative grid has at most Function::max_resident_blocks"
            }
            _ => return error,
        },
        _ => return error,
    };
    invalid!(
        "cannot launch {} with {config:?}: {limit} ({error})",
        function.name
    )
}
