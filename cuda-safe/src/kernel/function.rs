//! A kernel of a module, and what is known about it.

use super::config::Start;
use super::globals::{Global, Globals};
use super::{LaunchConfig, Module};
use crate::context::Owned;
use crate::driver::{Handle, call, fetch, permit};
use crate::error::{brief, invalid};
use crate::order::{Freedom, Resource};
use crate::sync::lock;
use crate::{Context, Error, Result, Stream};
use cuda_safe_compile::code::{Kernel, Parameter, Pattern, Symbols};
use cuda_safe_trace::record::Activity;
use cuda_sys::{CUdevice_attribute, CUfunc_st, CUfunction, CUfunction_attribute, CUresult};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

/// A kernel, for [`Stream::launch`]. It keeps its module loaded.
#[derive(Clone)]
pub struct Function(pub(super) Arc<Known>);

/// All that is known of a kernel, with what a launch reads first.
#[derive(Clone)]
#[repr(C)]
pub(super) struct Known {
    pub(super) module: Arc<Resource>,
    raw: Handle<CUfunc_st>,
    /// The quick test for each parameter.
    pub(super) patterns: Box<[Pattern]>,
    pub(super) globals: Box<[Global]>,
    pub(super) max_threads: u32,
    max_shared: OnceLock<u32>,
    best_block: OnceLock<u32>,
    cluster: OnceLock<[u32; 3]>,
    required_block: Option<[u32; 3]>,
    /// The caller has set an attribute, so that the answers above may be old.
    is_changed: OnceLock<()>,
    name: Arc<str>,
    pub(super) kernel: Kernel,
    /// It is the kernel of a generated method, for whose claims its author has vouched.
    is_generated: bool,
    pub(super) symbols: Arc<Symbols>,
}

/// The kernels that a module has been asked for.
#[derive(Default)]
pub(super) struct Functions {
    by_name: HashMap<Box<str>, Function>,
    globals: Globals,
}

impl Module {
    /// Returns the kernel with this name, which is one of [`kernel_names`](Self::kernel_names) or a
    /// mangled one. The first call for a name looks at the kernel's code. Later ones only look it up, so you need not
    /// keep the result.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if there is none. It shows the nearest names.
    #[doc(alias = "cuModuleGetFunction")]
    pub fn function(&self, name: &str) -> Result<Function> {
        self.context().check()?;
        let known = lock(&self.functions).by_name.get(name).cloned();
        match known.filter(|known| known.0.is_changed.get().is_none()) {
            Some(known) => Ok(known),
            None => self.new_function(name),
        }
    }

    #[cold]
    fn new_function(&self, name: &str) -> Result<Function> {
        let _current = self.context().enter()?;
        // SAFETY: `find` has checked the context, and the name ends in a NUL.
        let raw = self.find("kernel", name, |name| unsafe {
            fetch!(|out| cuModuleGetFunction(out, self.as_raw(), name.as_ptr()))
        })?;
        let threads = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
        // SAFETY: the function is of our module, whose context is current.
        let max_threads: i32 = unsafe { fetch!(|out| cuFuncGetAttribute(out, threads, raw)) }?;
        // SAFETY: as above.
        let sizes = (cuda_sys::symbol::cuFuncGetParamInfo.is_available())
            .then(|| unsafe { parameter_sizes(raw) });
        let kernel = self.symbols.kernel(name, sizes.transpose()?);
        let parameters = kernel.parameters().unwrap_or_default();
        let patterns = parameters.iter().map(Parameter::pattern).collect();
        let required_block = self.symbols.required_block(name);

        let mut functions = lock(&self.functions);
        let function = Function(Arc::new(Known {
            module: self.resource.clone(),
            raw: Handle(raw),
            patterns,
            globals: functions.globals.of(self.context(), &kernel),
            max_threads: max_threads as u32,
            max_shared: OnceLock::new(),
            best_block: OnceLock::new(),
            cluster: OnceLock::new(),
            required_block,
            is_changed: OnceLock::new(),
            name: name.into(),
            kernel,
            is_generated: false,
            symbols: self.symbols.clone(),
        }));
        functions.by_name.insert(name.into(), function.clone());
        Ok(function)
    }
}

/// # Safety
/// The function must be alive, and its context current.
unsafe fn parameter_sizes(function: CUfunction) -> Result<Vec<usize>> {
    let (_relaxed, mut sizes) = (permit(true)?, Vec::new());
    loop {
        let mut size = 0;
        // SAFETY: the caller vouches for the function, and both pointers are valid for the call.
        match unsafe { cuda_sys::cuFuncGetParamInfo(function, sizes.len(), &mut 0, &mut size) } {
            // That is how the list ends. Making an error of it would read the driver's log.
            Ok(CUresult::CUDA_ERROR_INVALID_VALUE) => return Ok(sizes),
            outcome => Error::check("cuFuncGetParamInfo", outcome)?,
        }
        sizes.push(size);
    }
}

impl Function {
    /// Returns the kernel's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Returns the context that the kernel is loaded in.
    #[inline]
    pub fn context(&self) -> &Context {
        &self.0.module.context
    }

    /// Returns the driver's handle, which stays valid while `self` lives.
    #[inline]
    pub fn as_raw(&self) -> CUfunction {
        self.0.raw.0
    }

    /// Returns any of the driver's attributes, such as the number of registers.
    #[doc(alias = "cuFuncGetAttribute")]
    pub fn attribute(&self, attribute: CUfunction_attribute) -> Result<i32> {
        let _current = self.context().enter()?;
        // SAFETY: the module is alive, and the driver checks the attribute.
        unsafe { fetch!(|out| cuFuncGetAttribute(out, attribute, self.as_raw())) }
    }

    /// Sets one of the driver's attributes, such as the share of the cache that is shared memory.
    #[doc(alias = "cuFuncSetAttribute")]
    pub fn set_attribute(&self, attribute: CUfunction_attribute, value: i32) -> Result<()> {
        self.0.is_changed.get_or_init(|| ());
        self.set(attribute, value)
    }

    fn set(&self, attribute: CUfunction_attribute, value: i32) -> Result<()> {
        let _current = self.context().enter()?;
        // SAFETY: the module is alive, and the driver checks the attribute and the value.
        unsafe { call!(cuFuncSetAttribute(self.as_raw(), attribute, value)) }
    }

    /// Returns a launch with at least `threads` threads along x, in blocks of the size that keeps the
    /// most of them on the GPU at once. The kernel must leave out those past the end.
    ///
    /// A kernel that requires a size of block (`.reqntid`) or of cluster gets that. The size of block is
    /// not known for one that a fatbin holds only in compressed form.
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error::InvalidArgument) if no grid is that large.
    #[doc(alias("cuOccupancyMaxPotentialBlockSize", "for_num_elems"))]
    pub fn config_for(&self, threads: usize) -> Result<LaunchConfig> {
        let block = match self.0.required_block {
            Some(required) => required,
            None => [once(&self.0.best_block, || self.find_best_block())?, 1, 1],
        };
        let [cluster, rows, layers] = once(&self.0.cluster, || self.find_cluster())?;
        let blocks = threads
            .div_ceil(block[0].max(1) as usize)
            .checked_next_multiple_of(cluster as usize);
        match blocks.and_then(|blocks| i32::try_from(blocks).ok()) {
            Some(grid) => Ok(LaunchConfig::new([grid as u32, rows, layers], block)),
            None => Err(invalid!(
                "{threads} threads need more than {} blocks of {}; loop in the kernel",
                i32::MAX,
                block[0]
            )),
        }
    }

    fn find_best_block(&self) -> Result<u32> {
        let _current = self.context().enter()?;
        // SAFETY: the module is alive, and both pointers are valid for the call.
        let best: i32 = unsafe {
            fetch!(|out| cuOccupancyMaxPotentialBlockSize(&mut 0, out, self.as_raw(), None, 0, 0))
        }?;
        Ok(best.max(1) as u32)
    }

    /// Returns the blocks in the kernel's cluster along each axis, which are 1 if it has none.
    pub(super) fn find_cluster(&self) -> Result<[u32; 3]> {
        use CUfunction_attribute as A;
        if self.context().device().compute_capability()? < (9, 0) {
            return Ok([1; 3]);
        }
        let size = |attribute| self.attribute(attribute).map(|blocks| blocks.max(1) as u32);
        Ok([
            size(A::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH)?,
            size(A::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT)?,
            size(A::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH)?,
        ])
    }

    /// Returns how many blocks of `threads` threads and `shared_memory` dynamic bytes run at once on the
    /// [multiprocessors](Stream::multiprocessors) of `stream`. That is the largest cooperative grid there.
    #[doc(alias = "cuOccupancyMaxActiveBlocksPerMultiprocessor")]
    pub fn max_resident_blocks_on(
        &self,
        stream: &Stream,
        threads: u32,
        shared_memory: u32,
    ) -> Result<u32> {
        self.check_block([threads, 1, 1])?;
        self.allow_shared(shared_memory)?;
        let _current = self.context().enter()?;
        let (raw, threads, shared) = (self.as_raw(), threads as i32, shared_memory as usize);
        // SAFETY: the module is alive, and the driver checks the numbers.
        let each: i32 = unsafe {
            fetch!(|out| cuOccupancyMaxActiveBlocksPerMultiprocessor(out, raw, threads, shared))
        }?;
        Ok(each as u32 * stream.multiprocessors())
    }

    /// Drops this handle, and returns any failure that a drop would only log.
    pub fn close(self) -> Result<()> {
        let module = Arc::into_inner(self.0).map(|known| known.module);
        module.map_or(Ok(()), Owned::close_shared)
    }

    pub(super) fn for_generated_method(&self) -> Self {
        Self(Arc::new(Known {
            is_generated: true,
            ..(*self.0).clone()
        }))
    }

    /// Returns how far a launch may move in a capture.
    #[inline(never)]
    pub(super) fn freedom(&self, config: &LaunchConfig) -> Freedom {
        if config.start != Start::Ordinary || self.0.kernel.has_hidden_effects() {
            return Freedom::None;
        }
        let sizes = config.grid.into_iter().chain(config.block).map(u64::from);
        Freedom::Launch {
            is_generated: self.0.is_generated,
            threads: sizes.fold(1, u64::saturating_mul),
        }
    }

    /// Returns whether `config` needs no check or set-up beyond this one. The benchmark `launch` rests on it.
    #[inline(always)]
    pub(super) fn is_ordinary(&self, config: &LaunchConfig) -> bool {
        let ([x, y, z], [gx, gy, gz]) = (
            config.block.map(u128::from),
            config.grid.map(u32::cast_signed),
        );
        (1..=self.0.max_threads.into()).contains(&(x * y * z))
            && gx.min(gy).min(gz) > 0
            && (config.shared == 0
                || self
                    .0
                    .max_shared
                    .get()
                    .is_some_and(|&most| config.shared <= most))
    }

    pub(super) fn check_block(&self, block: [u32; 3]) -> Result<()> {
        match block.into_iter().fold(1, u32::saturating_mul) {
            threads if (1..=self.0.max_threads).contains(&threads) => Ok(()),
            _ => Err(invalid!(
                "a block of {} has 1 to {} threads, not {block:?}",
                brief(&self.0.name),
                self.0.max_threads
            )),
        }
    }

    /// Raises the kernel's limit on dynamic shared memory. It goes straight to the most that the GPU
    /// has, so that handles on different threads cannot lower it for each other.
    pub(super) fn allow_shared(&self, bytes: u32) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        let most = once(&self.0.max_shared, || {
            let device = self.context().device();
            let most = device.attribute(
                CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )? - self
                .attribute(CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
            self.set(
                CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                most,
            )?;
            Ok(most as u32)
        })?;
        match bytes <= most {
            true => Ok(()),
            false => Err(invalid!(
                "{} can have {most} bytes of dynamic shared memory on this GPU, not {bytes}",
                brief(&self.0.name)
            )),
        }
    }
}

fn once<T: Copy>(cell: &OnceLock<T>, find: impl FnOnce() -> Result<T>) -> Result<T> {
    match cell.get() {
        Some(&known) => Ok(known),
        None => find().map(|found| *cell.get_or_init(|| found)),
    }
}

crate::identity::by_key!(Function, |this| (
    Arc::as_ptr(&this.0.module),
    this.as_raw()
));

impl Function {
    pub(super) fn activity(&self) -> Option<Activity> {
        Some(Activity::Kernel(self.0.name.clone()))
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes =
            (self.0.kernel.parameters()).map(|all| Vec::from_iter(all.iter().map(Parameter::size)));
        f.debug_struct("Function")
            .field("name", &self.0.name)
            .field("parameter_sizes", &sizes)
            .finish()
    }
}
