//! Kernel launches, and the limits on them.

use super::device::{MAX_BLOCK, MAX_GRID, MULTIPROCESSORS};
use super::prelude::*;
use crate::model::kernel::Launch;
use crate::model::module::Function;
use crate::model::queue::Action;
use crate::model::release::is_at_least;

struct Shape {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    cluster: Option<[u32; 3]>,
    cooperative: bool,
    dependent: bool,
    priority: Option<i32>,
}

fn volume(sizes: [u32; 3]) -> u64 {
    sizes
        .iter()
        .fold(1, |product, &size| product.saturating_mul(size.into()))
}

impl Shape {
    fn new(grid: [u32; 3], block: [u32; 3], shared_bytes: u32) -> Self {
        Shape {
            grid,
            block,
            shared_bytes,
            cluster: None,
            cooperative: false,
            dependent: false,
            priority: None,
        }
    }

    /// Checks the shape against the device and the kernel, and returns the cluster.
    fn check(&self, function: &Function, multiprocessors: u32) -> Outcome<[u32; 3]> {
        let within = |sizes: [u32; 3], limits: [u32; 3]| {
            (0..3).all(|axis| (1..=limits[axis]).contains(&sizes[axis]))
        };
        let is_within = within(self.grid, MAX_GRID) && within(self.block, MAX_BLOCK);
        valid_because(
            is_within,
            "the grid or the block has dimensions past the limits",
        )?;
        valid(
            function
                .kernel()
                .required_block()
                .is_none_or(|block| block == self.block),
        )?;
        let resident =
            function.resident_blocks(volume(self.block) as u32, self.shared_bytes as usize);
        valid(resident > 0)?;
        let fits = !self.cooperative || volume(self.grid) <= (resident * multiprocessors).into();
        ensure(fits, CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)?;

        let required = function.required_cluster();
        let cluster = self.cluster.or(required).unwrap_or([1; 3]);
        let is_valid = required.is_none_or(|required| required == cluster)
            && volume(cluster) <= function.max_cluster_blocks()
            // The whole GPU has few multiprocessors only to keep grids small.
            && (multiprocessors == MULTIPROCESSORS || volume(cluster) <= multiprocessors.into())
            && (0..3).all(|axis| self.grid[axis].is_multiple_of(cluster[axis]));
        ensure(is_valid, CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE)?;
        Ok(cluster)
    }
}

/// Copies the arguments, which come either one by one or, through `extra`, already packed.
fn pack(function: &Function, each: &List<List<u8>>, extra: &List<usize>) -> Outcome<Vec<u8>> {
    let kernel = function.kernel();
    if !extra.is_null() {
        valid(each.is_null())?;
        return packed(extra, kernel.param_bytes());
    }
    let mut bytes = vec![0; kernel.param_bytes()];
    for (param, value) in kernel
        .params()
        .iter()
        .zip(each.take(kernel.params().len())?)
    {
        bytes[param.offset..][..param.size].copy_from_slice(value.take(param.size)?);
    }
    Ok(bytes)
}

/// `extra` holds pairs of a key and a pointer, and then a zero.
fn packed(extra: &List<usize>, needed: usize) -> Outcome<Vec<u8>> {
    let (mut buffer, mut size, mut at) = (0, 0, 0);
    while extra.take(at + 1)?[at] != 0 {
        match extra.take(at + 2)?[at..] {
            [1, address] => buffer = address,
            [2, address] => size = List::<usize>::at(address).take(1)?[0],
            _ => return Err(INVALID_VALUE.into()),
        }
        at += 2;
    }
    valid(size >= needed)?;
    Ok(List::<u8>::at(buffer).take(needed)?.to_vec())
}

fn launch(
    call: &mut Call,
    handle: Handle,
    shape: Shape,
    stream: Handle,
    each: List<List<u8>>,
    extra: List<usize>,
) -> Outcome {
    let (current, stream) = (call.current()?, call.target(stream)?);
    call.streams.check_owner(stream.handle, current.context)?;
    call.functions.check_owner(handle, current.context)?;
    let multiprocessors = match stream.partition {
        Some(green) => call.partitions.get(green)?.multiprocessors,
        None => MULTIPROCESSORS,
    };
    // Graphs have had edges for it since 12.3.
    if shape.dependent && stream.capture.is_some() && !is_at_least(12030) {
        call.forbid_capture(stream)?;
    }
    let function = call.function(handle)?;
    let launch = Launch {
        name: function.name,
        module: function.module,
        code: function.code.clone(),
        index: function.index,
        host_kernel: call.host_kernels.get(function.name).copied(),
        grid: shape.grid,
        block: shape.block,
        cluster: shape.check(function, multiprocessors)?,
        cooperative: shape.cooperative,
        dependent: shape.dependent,
        partition: stream.partition,
        priority: shape
            .priority
            .unwrap_or(call.streams.get(stream.handle)?.priority),
        shared_bytes: shape.shared_bytes as usize,
        arguments: pack(function, &each, &extra)?,
    };
    call.submit(stream, Action::Launch(launch))
}

pub(super) fn cuLaunchKernel(
    call: &mut Call,
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    arguments: List<List<u8>>,
    extra: List<usize>,
) -> Outcome {
    let shape = Shape::new(
        [grid_x, grid_y, grid_z],
        [block_x, block_y, block_z],
        shared_bytes,
    );
    launch(call, function, shape, stream, arguments, extra)
}

pub(super) fn cuLaunchCooperativeKernel(
    call: &mut Call,
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_bytes: u32,
    stream: Handle,
    arguments: List<List<u8>>,
) -> Outcome {
    let mut shape = Shape::new(
        [grid_x, grid_y, grid_z],
        [block_x, block_y, block_z],
        shared_bytes,
    );
    shape.cooperative = true;
    launch(call, function, shape, stream, arguments, List::at(0))
}

pub(super) fn cuLaunchKernelEx(
    call: &mut Call,
    config: &CUlaunchConfig,
    function: Handle,
    arguments: List<List<u8>>,
    extra: List<usize>,
) -> Outcome {
    let grid = [config.gridDimX, config.gridDimY, config.gridDimZ];
    let block = [config.blockDimX, config.blockDimY, config.blockDimZ];
    let mut shape = Shape::new(grid, block, config.sharedMemBytes);
    let attributes = List::<CUlaunchAttribute>::at(config.attrs as usize);
    for attribute in attributes.take(config.numAttrs as usize)? {
        match attribute.id {
            CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => {
                // SAFETY: the id says that this is the member in use.
                shape.cooperative = unsafe { attribute.value.cooperative } != 0;
            }
            CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
                // SAFETY: the id says that this is the member in use.
                let cluster = unsafe { attribute.value.clusterDim };
                shape.cluster = Some([cluster.x, cluster.y, cluster.z]);
            }
            CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION => {
                // SAFETY: the id says that this is the member in use.
                shape.dependent =
                    unsafe { attribute.value.programmaticStreamSerializationAllowed } != 0;
            }
            CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY => {
                // SAFETY: the id says that this is the member in use.
                shape.priority = Some(unsafe { attribute.value.priority });
            }
            CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_IGNORE => {}
            id => return Err(not_simulated(&format!("the launch attribute {id:?}"))),
        }
    }
    launch(
        call,
        function,
        shape,
        config.hStream as Handle,
        arguments,
        extra,
    )
}
