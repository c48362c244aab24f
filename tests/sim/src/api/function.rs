//! A kernel's parameters, attributes and occupancy.

use super::device::{
    BLOCKS_PER_MULTIPROCESSOR, MULTIPROCESSORS, SHARED_PER_BLOCK, SHARED_PER_BLOCK_OPT_IN,
    SHARED_PER_MULTIPROCESSOR, SHARED_RESERVED, THREADS_PER_BLOCK, THREADS_PER_MULTIPROCESSOR,
};
use super::prelude::*;
use crate::model::module::Function;

const DYNAMIC_SHARED: CUfunction_attribute =
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
const REQUIRED_CLUSTER: [CUfunction_attribute; 3] = [
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    CUfunction_attribute::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
];

impl Function {
    fn set_value(&self, attribute: CUfunction_attribute) -> Option<u32> {
        self.attributes.get(&attribute.0).map(|&value| value as u32)
    }

    pub(super) fn max_threads(&self) -> u32 {
        // As on a GPU, `.reqntid` shows only when a launch fails.
        self.kernel().max_threads().unwrap_or(THREADS_PER_BLOCK)
    }

    pub(super) fn max_dynamic_shared(&self) -> u32 {
        let default = SHARED_PER_BLOCK.saturating_sub(self.kernel().shared_bytes() as u32);
        self.set_value(DYNAMIC_SHARED).unwrap_or(default)
    }

    pub(super) fn required_cluster(&self) -> Option<[u32; 3]> {
        let set = REQUIRED_CLUSTER.map(|axis| self.set_value(axis).unwrap_or(0));
        self.kernel()
            .required_cluster()
            .or((!set.contains(&0)).then_some(set))
    }

    pub(super) fn max_cluster_blocks(&self) -> u64 {
        match self
            .set_value(CUfunction_attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED)
        {
            None | Some(0) => 8,
            Some(_) => 16,
        }
    }

    /// How many blocks of this size one multiprocessor holds.
    pub(super) fn resident_blocks(&self, threads: u32, dynamic_shared: usize) -> u32 {
        if threads > self.max_threads() || dynamic_shared > self.max_dynamic_shared() as usize {
            return 0;
        }
        let shared = (dynamic_shared + self.kernel().shared_bytes()) as u32 + SHARED_RESERVED;
        let by_threads = THREADS_PER_MULTIPROCESSOR / threads.next_multiple_of(32);
        by_threads
            .min(SHARED_PER_MULTIPROCESSOR / shared)
            .min(BLOCKS_PER_MULTIPROCESSOR)
    }
}

/// Since 12.4.
pub(super) fn cuFuncGetParamInfo(
    call: &mut Call,
    function: Handle,
    index: usize,
    offset: Out<usize>,
    size: Option<Out<usize>>,
) -> Outcome {
    let param = call
        .function(function)?
        .kernel()
        .params()
        .get(index)
        .ok_or(INVALID_VALUE)?;
    offset.set(param.offset)?;
    size.map_or(Ok(()), |size| size.set(param.size))
}

pub(super) fn cuFuncGetAttribute(
    call: &mut Call,
    value: Out<u32>,
    attribute: CUfunction_attribute,
    function: Handle,
) -> Outcome {
    use CUfunction_attribute as A;
    let function = call.function(function)?;
    valid(attribute.0 < A::CU_FUNC_ATTRIBUTE_MAX.0)?;
    let set = function.set_value(attribute);
    value.set(match attribute {
        A::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => function.max_threads(),
        A::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => function.kernel().shared_bytes() as u32,
        A::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => function.kernel().local_bytes() as u32,
        // As many as leave the registers no limit on occupancy.
        A::CU_FUNC_ATTRIBUTE_NUM_REGS => 32,
        A::CU_FUNC_ATTRIBUTE_PTX_VERSION => function.code.ptx.target(),
        A::CU_FUNC_ATTRIBUTE_BINARY_VERSION => 90,
        A::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => set.unwrap_or(-1_i32 as u32),
        DYNAMIC_SHARED => function.max_dynamic_shared(),
        _ => match REQUIRED_CLUSTER.iter().position(|&axis| axis == attribute) {
            Some(axis) => set.or(function.required_cluster().map(|cluster| cluster[axis])),
            None => set,
        }
        .unwrap_or(0),
    })
}

pub(super) fn cuFuncSetAttribute(
    call: &mut Call,
    function: Handle,
    attribute: CUfunction_attribute,
    value: i32,
) -> Outcome {
    use CUfunction_attribute as A;
    let kernel = call.function(function)?.kernel();
    let allowed = match attribute {
        DYNAMIC_SHARED => 0..=SHARED_PER_BLOCK_OPT_IN as i32 - kernel.shared_bytes() as i32,
        A::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => -1..=100,
        A::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => 0..=1,
        A::CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => 0..=2,
        _ => {
            valid(REQUIRED_CLUSTER.contains(&attribute))?;
            ensure(
                kernel.required_cluster().is_none(),
                CUresult::CUDA_ERROR_NOT_PERMITTED,
            )?;
            0..=16
        }
    };
    valid(allowed.contains(&value))?;
    call.functions
        .get_mut(function)?
        .attributes
        .insert(attribute.0, value);
    Ok(())
}

pub(super) fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    call: &mut Call,
    blocks: Out<u32>,
    function: Handle,
    threads: i32,
    dynamic_shared: usize,
) -> Outcome {
    call.current()?;
    valid(threads > 0)?;
    blocks.set(
        call.function(function)?
            .resident_blocks(threads as u32, dynamic_shared),
    )
}

pub(super) fn cuOccupancyMaxPotentialBlockSize(
    call: &mut Call,
    grid: Out<u32>,
    block: Out<u32>,
    function: Handle,
    shared_for: CUoccupancyB2DSize,
    dynamic_shared: usize,
    limit: i32,
) -> Outcome {
    call.current()?;
    valid(limit >= 0)?;
    let function = call.function(function)?;
    let most = match limit {
        0 => function.max_threads(),
        _ => function.max_threads().min(limit as u32),
    };
    let candidates = (1..=most.div_ceil(32)).map(|warps| {
        let threads = most.min(32 * warps);
        // SAFETY: the program gave this function to be called with a block size.
        let shared = shared_for.map_or(dynamic_shared, |ask| unsafe { ask(threads as i32) });
        (function.resident_blocks(threads, shared), threads)
    });
    let fitting = candidates.filter(|&(blocks, _)| blocks > 0);
    let (blocks, threads) = fitting
        .max_by_key(|(blocks, threads)| blocks * threads)
        .unwrap_or((0, 0));
    grid.set(blocks * MULTIPROCESSORS)?;
    block.set(threads)
}
