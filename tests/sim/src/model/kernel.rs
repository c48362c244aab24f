//! Runs a kernel against the memory that it may reach, and records what it touched.

use std::io::{self, Write};
use std::sync::Arc;

use cuda_safe_ptx::{Fault, Image, Memory};

use super::State;
use super::conditional::Conditions;
use super::failure::{Failure, INVALID_VALUE, Outcome, misuse};
use super::memory::{ALIAS, Block, Kind, dead_address};
use super::module::Code;
use super::queue::Work;
use super::table::Handle;
use crate::control::protocol::{BadAccess, Kernel, Running};
use crate::race::{Access, Ranges};
use crate::sys::{CUlimit, CUresult};

/// Tests make a kernel fault on purpose with an address below this. That is not reported as a misuse.
const WILD_ADDRESSES: u64 = 1 << 32;

pub(crate) struct Launch {
    pub name: &'static str,
    pub module: Handle,
    pub code: Arc<Code>,
    pub index: usize,
    /// Runs in place of the PTX.
    pub host_kernel: Option<Kernel>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: [u32; 3],
    pub cooperative: bool,
    /// Whether it may start before the kernel ahead of it has ended.
    pub dependent: bool,
    pub priority: i32,
    pub partition: Option<Handle>,
    pub shared_bytes: usize,
    pub arguments: Vec<u8>,
}

impl Launch {
    pub fn threads(&self) -> u64 {
        let sizes = self.grid.iter().chain(&self.block);
        sizes.fold(1, |threads, &size| threads.saturating_mul(size.into()))
    }

    /// Whether it has an instruction that is not simulated.
    pub fn may_stop(&self) -> bool {
        self.host_kernel.is_none() && self.kernel().unsupported().next().is_some()
    }

    fn kernel(&self) -> &cuda_safe_ptx::Kernel {
        &self.code.ptx.kernels()[self.index]
    }
}

/// A block that is taken out of the state while the kernel runs, which saves a search for each access.
struct Touched {
    block: Box<Block>,
    /// For reading and for writing.
    allowed: [bool; 2],
    /// The same, by threads that have not waited for the kernel before, and then by the others.
    ranges: [[Ranges; 2]; 2],
}

struct Run<'a> {
    state: &'a mut State,
    launch: &'a Launch,
    work: &'a Work,
    access: Access<'a>,
    conditions: &'a Conditions,
    /// Whether the running thread has waited for the kernel before, and whether any has.
    has_waited: bool,
    any_has_waited: bool,
    touched: Vec<Touched>,
    /// Why an access failed.
    failure: Option<Failure>,
}

impl Run<'_> {
    /// Returns the place of the block at `address` in `touched`.
    fn take(&mut self, address: u64) -> Outcome<usize> {
        let holds = |each: &Touched| address.wrapping_sub(each.block.base) < each.block.capacity;
        if let Some(index) = self.touched.iter().position(holds) {
            return Ok(index);
        }
        let base = self.state.memory.get(address)?.base;
        let block = self.state.memory.blocks.remove(&base);
        let block = block.ok_or_else(|| dead_address(address))?;
        self.touched.push(Touched {
            allowed: [false, true].map(|write| self.state.reaches(self.work.site, &block, write)),
            ranges: Default::default(),
            block,
        });
        Ok(self.touched.len() - 1)
    }

    fn check(&mut self, address: u64, length: u64, write: bool) -> Outcome<(usize, u64)> {
        let (alias, address) = (address & ALIAS, address & !ALIAS);
        let index = self.take(address)?;
        if alias != self.state.alias_bit(&self.touched[index].block) {
            let line =
                format!("a kernel used the host's address {address:#x} of registered memory");
            return Err(misuse(INVALID_VALUE, line));
        }
        let Touched {
            block,
            allowed,
            ranges,
        } = &mut self.touched[index];
        let offset = block.offset(block.running, self.work.ticket, address, length)?;
        if !allowed[usize::from(write)] {
            let remedy = "it needs peer access, pool access or a mapped registration";
            let line = format!("wrong context: no access to the memory at {address:#x}; {remedy}");
            return Err(misuse(INVALID_VALUE, line));
        }
        if length > 0 {
            ranges[usize::from(self.has_waited)][usize::from(write)].add(offset..offset + length);
        }
        Ok((index, offset))
    }

    fn illegal(&mut self, address: u64, failure: Failure) -> Fault {
        self.failure = (address >= WILD_ADDRESSES).then_some(failure);
        Fault::IllegalAddress(address)
    }

    fn use_image(&mut self, handle: Handle) -> Outcome<&super::array::Image> {
        self.state
            .images
            .check_owner(handle, self.work.site.context)?;
        let image = self.state.images.get_as_of(handle, self.work.ticket)?;
        image
            .users
            .raise(self.access.stamp.lane, self.access.stamp.number);
        Ok(image)
    }

    fn texel_address(&mut self, handle: Handle, level: u32, at: [usize; 3]) -> Result<u64, Fault> {
        let address = self.use_image(handle).and_then(|image| {
            let layout = image.levels.get(level as usize).ok_or(INVALID_VALUE)?;
            Ok(layout.address + layout.offset(at.map(|each| each as u64))?)
        });
        address.map_err(|failure| self.illegal(handle, failure))
    }

    fn execute(&mut self) -> Result<(), Fault> {
        let launch = self.launch;
        if let Some(kernel) = launch.host_kernel {
            return kernel(self).map_err(|BadAccess| Fault::IllegalAddress(0));
        }
        let shape = cuda_safe_ptx::Launch {
            grid: launch.grid,
            block: launch.block,
            cluster: launch.cluster,
            dynamic_shared_bytes: launch.shared_bytes,
            params: &launch.arguments,
            globals: &launch.code.globals,
        };
        if launch.cooperative {
            launch.kernel().run_cooperative(&shape, self)
        } else {
            launch.kernel().run(&shape, self)
        }
    }
}

impl Memory for Run<'_> {
    fn load(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        let checked = self.check(address, bytes.len() as u64, false);
        let (index, offset) = checked.map_err(|failure| self.illegal(address, failure))?;
        self.touched[index].block.storage.read(offset, bytes);
        Ok(())
    }

    fn store(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        let checked = self.check(address, bytes.len() as u64, true);
        let (index, offset) = checked.map_err(|failure| self.illegal(address, failure))?;
        let block = &mut self.touched[index].block;
        if !self.state.loses_write(self.work.site, block) {
            block.storage.write(offset, bytes);
        }
        Ok(())
    }

    fn set_has_waited(&mut self, has_waited: bool) {
        self.has_waited = has_waited;
        self.any_has_waited |= has_waited;
    }

    fn set_conditional(&mut self, handle: u64, value: u32) -> Result<(), Fault> {
        let context = self.work.site.context;
        let set = self
            .conditions
            .access(handle, Some(value), context, self.access);
        self.failure = set.err();
        self.failure
            .as_ref()
            .map_or(Ok(()), |_| Err(Fault::IllegalAddress(handle)))
    }

    fn print(&mut self, text: &str) {
        let mut out = io::stdout();
        // A GPU does not fail for a closed output either.
        let _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    }

    fn allocate(&mut self, size: usize) -> Option<u64> {
        let (site, size) = (self.work.site, (size as u64).max(1));
        let context = self.state.contexts.get(site.context).ok()?;
        let limit = context.preferences.limits[CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE.0 as usize];
        let used = context
            .heap
            .1
            .checked_add(size)
            .filter(|&used| used <= limit)?;
        let base = self.state.allocate(site, size, Kind::Internal).ok()?;
        // Work that is already queued may use it.
        self.state.memory.get_mut(base).ok()?.running.born = 0;
        let heap = &mut self.state.contexts.get_mut(site.context).ok()?.heap;
        heap.0.insert(base);
        heap.1 = used;
        Some(base)
    }

    fn free(&mut self, address: u64) -> Result<(), Fault> {
        let freed = self.take(address).and_then(|index| {
            let heap = &mut self.state.contexts.get_mut(self.work.site.context)?.heap;
            if !heap.0.remove(&address) {
                let line = format!("a kernel freed {address:#x}, which `malloc` did not give");
                return Err(misuse(INVALID_VALUE, line));
            }
            let block = self.touched.swap_remove(index).block;
            heap.1 -= block.running.size;
            self.state.memory.blocks.insert(address, block);
            self.state.unmap(address);
            Ok(())
        });
        freed.map_err(|failure| self.illegal(address, failure))
    }

    fn image(&mut self, handle: u64) -> Result<Image, Fault> {
        let description = self.use_image(handle).map(|image| image.description);
        description.map_err(|failure| self.illegal(handle, failure))
    }

    fn load_image(
        &mut self,
        handle: u64,
        level: u32,
        at: [usize; 3],
        bytes: &mut [u8],
    ) -> Result<(), Fault> {
        let address = self.texel_address(handle, level, at)?;
        self.load(address, bytes)
    }

    fn store_image(&mut self, handle: u64, at: [usize; 3], bytes: &[u8]) -> Result<(), Fault> {
        let address = self.texel_address(handle, 0, at)?;
        self.store(address, bytes)
    }
}

impl Running for Run<'_> {
    fn grid(&self) -> [u32; 3] {
        self.launch.grid
    }

    fn block(&self) -> [u32; 3] {
        self.launch.block
    }

    fn argument(&self, index: usize) -> Option<&[u8]> {
        let param = self.launch.kernel().params().get(index)?;
        self.launch
            .arguments
            .get(param.offset..param.offset + param.size)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), BadAccess> {
        self.load(address, bytes).or(Err(BadAccess))
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), BadAccess> {
        self.store(address, bytes).or(Err(BadAccess))
    }
}

impl State {
    /// `start` is for a launch that overlaps the kernel before it: how its threads are ordered until they wait.
    pub fn run_kernel(
        &mut self,
        launch: &Launch,
        work: &Work,
        access: Access<'_>,
        start: Option<Access<'_>>,
        conditions: &Conditions,
    ) -> Outcome {
        let module = self.modules.get_as_of(launch.module, work.ticket)?;
        module.users.raise(access.stamp.lane, access.stamp.number);

        let mut run = Run {
            state: self,
            launch,
            work,
            access,
            conditions,
            // A closure has no way to wait.
            has_waited: launch.host_kernel.is_some(),
            any_has_waited: launch.host_kernel.is_some(),
            touched: Vec::new(),
            failure: None,
        };
        let ended = run.execute();
        let Run {
            touched,
            mut failure,
            any_has_waited,
            ..
        } = run;
        for Touched {
            mut block, ranges, ..
        } in touched
        {
            for (ranges, access) in ranges.into_iter().zip([start.unwrap_or(access), access]) {
                for (ranges, write) in ranges.into_iter().zip([false, true]) {
                    let ranges = &mut ranges.finish().into_iter();
                    block.record(ranges, write, access, self.queue.epoch, &mut self.faults);
                }
            }
            self.memory.blocks.insert(block.base, block);
        }
        if start.is_some() && !any_has_waited && ended.is_ok() {
            let line = "a dependent launch ended without waiting for the kernel before it";
            failure = Some(misuse(INVALID_VALUE, line.into()));
        }
        if let Err(fault) = ended {
            let is_told = matches!(fault, Fault::Unsupported { .. } | Fault::InvalidLaunch(_));
            if failure.is_none() && !is_told {
                // The code still tells, if stderr is closed.
                let _ = match &fault {
                    Fault::Assert(message) => writeln!(io::stderr(), "{message}"),
                    _ => writeln!(io::stderr(), "simulated kernel `{}`: {fault}", launch.name),
                };
            }
            self.devices[work.site.device].fault = Some(match fault {
                Fault::IllegalAddress(_) | Fault::OutsideShared { .. } => {
                    CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
                }
                Fault::MisalignedAddress(_) => CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
                Fault::Trap => {
                    self.bad_index = None;
                    CUresult::CUDA_ERROR_LAUNCH_FAILED
                }
                Fault::BadIndex { .. } => {
                    self.bad_index = Some(format!("`{}`: {fault}", launch.name));
                    CUresult::CUDA_ERROR_LAUNCH_FAILED
                }
                Fault::Assert(_) => CUresult::CUDA_ERROR_ASSERT,
                Fault::Unsupported { line, instruction } => {
                    let kernel = launch.name;
                    let what = format!(
                        "`{instruction}` in the kernel `{kernel}`, on line {line} of its PTX"
                    );
                    self.gaps.untold.push((access.stamp, what));
                    return Ok(());
                }
                Fault::InvalidLaunch(_) => {
                    failure = Some(misuse(INVALID_VALUE, fault.to_string()));
                    CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION
                }
            });
        }
        failure.map_or(Ok(()), Err)
    }
}
