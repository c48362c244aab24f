//! Launches that may start before the kernel ahead of them has ended.

use cuda_safe_tests::{TestResult, driver_is_at_least, skip, tests};
use cuda_sys::*;

use super::support::*;

tests![
    a_kernel_that_waits_sees_all_earlier_work,
    an_update_cannot_change_whether_a_launch_is_dependent,
    a_read_before_the_wait_races_with_earlier_kernels_alone.sim_only(),
    a_dependent_kernel_must_wait.sim_only(),
];

/// Lets the next kernel start, reads `early`, waits if it is told to, and then adds that and one to `sum`.
const ADD: &str = "
    .version 7.8
    .target sm_90
    .address_size 64
    .visible .entry add(.param .u64 sum, .param .u64 early, .param .u32 waits) {
        .reg .pred %p;
        .reg .b32 %r<3>;
        .reg .b64 %a<2>;
        griddepcontrol.launch_dependents;
        ld.param.u64 %a0, [sum];
        ld.param.u64 %a1, [early];
        ld.param.u32 %r0, [waits];
        ld.u32 %r1, [%a1];
        setp.eq.u32 %p, %r0, 0;
        @%p bra WORK;
        griddepcontrol.wait;
    WORK:
        ld.u32 %r2, [%a0];
        add.u32 %r2, %r2, %r1;
        add.u32 %r2, %r2, 1;
        st.u32 [%a0], %r2;
        ret;
    }";

const DEPENDENT: CUlaunchAttributeID =
    CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;

struct Rig {
    gpu: Gpu,
    on: CUstream,
    add: CUfunction,
    zero: CUdeviceptr,
}

impl Rig {
    fn new() -> TestResult<Self> {
        let (gpu, mut major) = (Gpu::new()?, 0);
        let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
        call!(cuDeviceGetAttribute(&mut major, attribute, 0));
        if major < 9 || !driver_is_at_least(12, 3) {
            skip!("capturing a dependent launch needs compute capability 9.0 and CUDA 12.3");
        }
        Ok(Rig {
            gpu,
            on: stream()?,
            add: kernel(ADD, c"add")?,
            zero: upload(&[0])?,
        })
    }

    fn add(&self, sum: CUdeviceptr, early: CUdeviceptr) -> TestResult {
        launch_with(self.add, self.on, &[(DEPENDENT, 1)], &[sum, early, 1])
    }

    fn slow_fill(&self, word: CUdeviceptr, value: u64) -> TestResult {
        self.gpu
            .launch(c"fill_u32", self.on, &[word, value, 1, 2_000_000])
    }

    /// Runs `work` at once or in a replay, and waits for it.
    fn run(&self, is_captured: bool, work: impl FnOnce() -> TestResult) -> TestResult {
        if is_captured {
            call!(cuStreamBeginCapture_v2(self.on, LOCAL));
            work()?;
            replay_once(self.on)?;
        } else {
            work()?;
        }
        call!(cuStreamSynchronize(self.on));
        Ok(())
    }
}

fn a_kernel_that_waits_sees_all_earlier_work() -> TestResult {
    let (rig, fork, words) = (Rig::new()?, stream()?, alloc(2)?);
    for is_captured in [false, true] {
        rig.run(is_captured, || {
            fill(words, 0, 2, rig.on)?;
            rig.add(words, rig.zero)?;
            order(rig.on, fork)?;
            rig.gpu
                .launch(c"fill_u32", fork, &[words + 4, 20, 1, 5_000_000])?;
            rig.slow_fill(words, 10)?;
            rig.add(words, rig.zero)?;
            order(fork, rig.on)?;
            rig.add(words + 4, rig.zero)?;
            // The form without edge data can still tell these.
            assert!(!is_captured || dependencies(rig.on)?.len() == 1);
            rig.add(words, rig.zero)
        })?;
        assert_eq!(read(words, 2, rig.on)?, [12, 21], "captured: {is_captured}");
    }
    Ok(())
}

/// A kernel that does not wait would otherwise inherit an edge that lets it start early.
fn an_update_cannot_change_whether_a_launch_is_dependent() -> TestResult {
    let (rig, word) = (Rig::new()?, upload(&[0])?);
    let graph = |is_dependent| {
        capture(rig.on, || {
            rig.slow_fill(word, 1)?;
            launch_with(
                rig.add,
                rig.on,
                &[(DEPENDENT, is_dependent)],
                &[word, rig.zero, 1],
            )
        })
    };
    let first = graph(1)?;
    let executable = get!(cuGraphInstantiateWithFlags(first, 0));
    call!(cuGraphDestroy(first));
    assert_eq!(update(executable, graph(1)?)?, None);
    assert!(update(executable, graph(0)?)?.is_some());
    call!(cuGraphExecDestroy(executable));
    Ok(())
}

fn a_read_before_the_wait_races_with_earlier_kernels_alone() -> TestResult {
    let (rig, sum, early) = (Rig::new()?, upload(&[0])?, upload(&[0])?);
    for is_captured in [false, true] {
        // A fill, and all before an ordinary launch, have ended.
        rig.run(is_captured, || {
            fill(early, 1, 1, rig.on)?;
            rig.add(sum, early)?;
            rig.slow_fill(early, 2)?;
            rig.slow_fill(sum, 3)?;
            rig.add(sum, early)
        })?;
        expect_no_fault();
        for between in 0..2 {
            rig.run(is_captured, || {
                rig.slow_fill(early, 1)?;
                (0..between).try_for_each(|_| rig.add(sum, rig.zero))?;
                rig.add(sum, early)
            })?;
            expect_fault("race");
        }
    }
    Ok(())
}

fn a_dependent_kernel_must_wait() -> TestResult {
    let (rig, sum, other) = (Rig::new()?, upload(&[0])?, upload(&[0])?);
    rig.run(false, || {
        rig.slow_fill(other, 1)?;
        launch_with(rig.add, rig.on, &[(DEPENDENT, 1)], &[sum, rig.zero, 0])
    })?;
    expect_fault("without waiting");
    Ok(())
}
