//! Holding each launch against what its kernel says of itself.

use super::compiling::compiler;
use crate::common::{assert_refused, graph_of, graph_over};
use cuda_safe::{
    Arg, CompileOptions, Context, DeviceBuffer, DynView, Error, Function, KernelArgs, LaunchConfig,
    Module, Partial, Result, Source, Stream,
};
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};

tests![
    a_wrong_type_is_refused_with_both_types,
    others_ptx_has_its_sizes_and_floats_checked_on_every_driver,
    what_a_kernel_writes_through_a_shared_borrow_is_ordered,
    such_a_write_is_refused_under_a_guard_and_in_read_only_memory,
    what_is_only_read_or_is_left_out_of_a_partial_stays_unordered.sim_only(),
    kernels_are_ordered_by_a_global_also_in_graphs,
    kernels_overlap_unless_one_writes_a_global_of_the_other.sim_only(),
    launches_that_share_a_counter_come_before_its_reader,
    a_kernel_is_looked_up_once_for_each_name.sim_only(),
];

/// Others' PTX, which has no signature, and uses one register for two addresses.
const BY_HAND: &str = ".version 7.0\n.target sm_52\n.address_size 64
    .visible .entry add(.param .u64 out, .param .u64 in, .param .f32 a) {
        .reg .u64 %p;
        .reg .f32 %x, %a;
        ld.param.u64 %p, [in];
        ld.global.f32 %x, [%p];
        ld.param.f32 %a, [a];
        add.f32 %x, %x, %a;
        ld.param.u64 %p, [out];
        st.global.f32 [%p], %x;
        ret;
    }";

struct Site {
    context: Context,
    module: Module,
    streams: [Stream; 2],
    /// A delay in cycles. The simulator needs none to see a missing wait.
    slow: i64,
}

impl Site {
    /// The module is loaded from the compiler's text, which must have all that is needed.
    fn new(option: &str) -> TestResult<Self> {
        let context = compiler()?;
        let options = CompileOptions::new()
            .option(option)
            .option("-arch=compute_75");
        let compiled = context.compile(include_str!("checking.cuh"), &options)?;
        Ok(Self {
            module: context.load_ptx(compiled.ptx())?,
            streams: [context.new_stream()?, context.new_stream()?],
            slow: if is_simulated() { 0 } else { 5_000_000 },
            context,
        })
    }

    fn optimized() -> TestResult<Self> {
        Self::new("-w")
    }

    fn run(&self, stream: usize, name: &str, args: impl KernelArgs) -> Result<()> {
        launch(&self.streams[stream], &self.module.function(name)?, args)
    }

    /// Returns whether the second stream's work so far may start before the first's has ended.
    fn overlap(&self) -> bool {
        let [first, second] = self
            .streams
            .each_ref()
            .map(|stream| sim().mark(stream.as_raw()));
        !first.happens_before(&second)
    }
}

fn launch(stream: &Stream, kernel: &Function, args: impl KernelArgs) -> Result<()> {
    // SAFETY: one thread of each kernel here stays within the elements that it is given. The launch makes up for
    // wrong types and borrows, which is what is tested.
    unsafe { stream.launch(kernel, LaunchConfig::new(1, 1), args) }
}

fn a_wrong_type_is_refused_with_both_types() -> TestResult {
    let site = Site::optimized()?;
    let stream = &site.streams[0];
    let (mut y, mut wide) = (stream.upload(&[1.0f32, 2.0])?, stream.upload(&[1.0, 2.0])?);
    let refused = |outcome, index: usize, types: &str| {
        assert_refused(outcome, &[&format!("argument {index} of"), types])
    };

    refused(
        site.run(0, "scale", (&mut y, 3, 2)),
        1,
        "is i32 and the parameter is float",
    );
    refused(
        site.run(0, "scale", (&mut y, 2.0, 2)),
        1,
        "is f64 and the parameter is float",
    );
    refused(
        site.run(0, "scale", (&mut y, 3f32, 2f32)),
        2,
        "is f32 and the parameter is int",
    );
    refused(
        site.run(0, "widen", (&wide, &wide)),
        1,
        "is a buffer of f64 and the parameter is double",
    );
    let doubles = "is a buffer of f64 and the parameter is float*";
    refused(site.run(0, "scale", (&mut wide, 3f32, 2)), 0, doubles);
    refused(
        site.run(0, "scale", (Partial::new(&mut wide), 3f32, 2)),
        0,
        doubles,
    );
    refused(
        site.run(0, "scale", ((&wide).as_source(), 3f32, 2)),
        0,
        doubles,
    );
    refused(
        site.run(0, "flagged", (Arg(Some(&wide)), Arg(true))),
        0,
        "f64 and the parameter is const float*",
    );
    refused(
        site.run(0, "first", (wide.view_mut([2])?,)),
        0,
        "f64 with rank 1 and the parameter is View<float, 1>",
    );
    refused(
        site.run(0, "first", (y.view_mut([1, 2])?,)),
        0,
        "wrong rank: it is a view of f32 with rank 2",
    );
    refused(
        site.run(0, "put_in_dyn_view", (DynView::from(y.view([2])?), 0i64)),
        0,
        "DynView<int>",
    );
    assert_eq!(stream.download(&y)?, [1.0, 2.0]);

    site.run(0, "flagged", (Arg(None::<&DeviceBuffer<f32>>), Arg(true)))?;
    site.run(0, "scale", (y.region_mut(..)?.cast::<u8>()?, 3f32, 2u32))?;
    site.run(0, "scale", (y.as_raw(), 2f32, 2))?;
    assert_eq!(stream.download(&y)?, [6.0, 2.0]);
    Ok(())
}

fn others_ptx_has_its_sizes_and_floats_checked_on_every_driver() -> TestResult {
    let context = crate::common::Gpu::primary()?.context;
    let (add, stream) = (
        context.load_ptx(BY_HAND)?.function("add")?,
        context.new_stream()?,
    );
    let (out, x) = (stream.zeroed::<f32>(1)?, stream.upload(&[1f32])?);
    assert_refused(
        launch(&stream, &add, (&out, &x, 2.0)),
        &["argument 2", "is f64 and the parameter is float"],
    );
    assert_refused(
        launch(&stream, &add, (&out, &x, 2)),
        &["argument 2", "is i32 and the parameter is float"],
    );
    assert_refused(
        launch(&stream, &add, (&out, 2.0, 2f32)),
        &["argument 1", "is f64 and the parameter is a pointer"],
    );
    assert_refused(
        launch(&stream, &add, (&out, &x)),
        &["takes 3 arguments and got 2"],
    );

    let reader = context.new_stream()?;
    reader.download(&out)?;
    launch(&stream, &add, (&out, &x, 2f32))?;
    assert_eq!(reader.download(&out)?, [3.0]);
    Ok(())
}

fn what_a_kernel_writes_through_a_shared_borrow_is_ordered() -> TestResult {
    type Case = fn(&Site, &DeviceBuffer<i32>, &DeviceBuffer<i32>) -> Result<()>;
    let cases: [Case; 8] = [
        |site, y, _| site.run(0, "put", (y, site.slow)),
        |site, y, _| site.run(0, "put", (Arg(Some(y)), site.slow)),
        |site, y, _| site.run(0, "put_despite_const", (y.region(..1)?, site.slow)),
        |site, y, _| site.run(0, "put_in_view", (y.view([1])?, site.slow)),
        |site, y, _| {
            site.run(
                0,
                "put_in_dyn_view",
                (DynView::from(y.view([1])?), site.slow),
            )
        },
        |site, y, zero| site.run(0, "put_in_job", (Arg((1u8, (zero, y))), site.slow)),
        |site, y, zero| site.run(0, "put_in_either", (zero, y, site.slow)),
        |site, y, zero| site.run(0, "put_by_index", (Arg([y, zero]), site.slow)),
    ];
    // With `-G`, other values may lie beside an array in local memory, so that an index could reach any of them.
    for (option, cases) in [("-w", &cases[..]), ("-G", &cases[..7])] {
        let site = Site::new(option)?;
        let [writer, reader] = &site.streams;
        let mut array = reader.zeroed_array::<i32, 2>([1, 1])?;
        let surface = array.surface()?;
        site.run(0, "put_in_surface", (&surface, site.slow))?;
        assert_eq!(reader.download(&array)?, [7]);
        for (index, case) in cases.iter().enumerate() {
            let (mut y, zero) = (reader.zeroed::<i32>(1)?, reader.zeroed(1)?);
            case(&site, &y, &zero)?;
            assert_eq!(reader.download(&y)?, [7], "case {index} with {option}");

            let graph = graph_of(writer, |_| case(&site, &y, &zero))?;
            reader.fill(&mut y, 0)?;
            writer.replay(&graph)?;
            assert_eq!(
                reader.download(&y)?,
                [7],
                "the graph of case {index} with {option}"
            );
        }
    }
    Ok(())
}

fn such_a_write_is_refused_under_a_guard_and_in_read_only_memory() -> TestResult {
    let site = Site::optimized()?;
    let (pinned, mut out) = (
        site.context.zeroed_pinned::<i32>(1)?,
        site.streams[0].zeroed::<i32>(1)?,
    );
    let guard = pinned.read()?;
    assert!(matches!(
        site.run(0, "put", (&pinned, 0i64)),
        Err(Error::HostGuard)
    ));
    site.run(0, "put_in_job", (Arg((0u8, &pinned, &mut out)), 0i64))?;
    drop(guard);
    site.run(0, "put", (&pinned, site.slow))?;
    assert_eq!(*pinned.read()?, [7]);

    // SAFETY: it owns its bytes.
    let source = unsafe {
        site.context
            .pin_read_only(memmap2::MmapMut::map_anon(4096)?.make_read_only()?)
    }?;
    assert_refused(
        site.run(0, "put", (&source, 0i64)),
        &["argument 0 of put", "read-only"],
    );
    assert_refused(
        site.run(0, "put", (source.region(4..8)?, 0i64)),
        &["read-only"],
    );
    assert_refused(
        site.run(0, "put_in_job", (Arg((0u8, &out, &source)), 0i64)),
        &["read-only"],
    );
    site.run(0, "copy_bytes", (&mut out, &source, 4))?;
    assert_eq!(site.streams[0].download(&out)?, [0]);
    Ok(())
}

fn what_is_only_read_or_is_left_out_of_a_partial_stays_unordered() -> TestResult {
    for option in ["-w", "-G"] {
        let site = Site::new(option)?;
        let mut input = site.streams[0].zeroed::<i32>(2)?;
        site.streams[0].synchronize()?;
        for (index, stream) in site.streams.iter().enumerate() {
            let (mut out, mut table) = (stream.zeroed::<i32>(2)?, stream.zeroed::<u64>(1)?);
            site.run(index, "copy_bytes", (&mut out, &input, 8))?;
            site.run(index, "put_in_job", (Arg((0u8, &input, &mut out)), 0i64))?;
            site.run(index, "keep_address", (&mut table, &input))?;
            assert!(index == 0 || site.overlap(), "with {option}");
            site.run(
                index,
                "put",
                (Partial::new(&mut out).writes(Some(0..1))?, 0i64),
            )?;
        }
        site.context.synchronize()?;
        let parts = Partial::new(&mut input)
            .writes(Some(0..1))?
            .reads(Some(1..2))?;
        site.run(0, "put", (parts, 0i64))?;
        let mut copy = site.streams[1].zeroed::<i32>(1)?;
        site.streams[1].copy(&mut copy, input.region(1..)?)?;
        assert!(site.overlap(), "with {option}");
    }
    Ok(())
}

fn kernels_are_ordered_by_a_global_also_in_graphs() -> TestResult {
    for option in ["-w", "-G"] {
        let site = Site::new(option)?;
        let [first, second] = &site.streams;
        let mut out = second.zeroed::<i32>(1)?;
        let set = || site.run(0, "set_total", (site.slow,));
        let get = |out: &mut DeviceBuffer<i32>| site.run(1, "get_total", (out, 0i64));
        let take = |out: &mut DeviceBuffer<i32>| {
            let found = second.download(&*out)?[0];
            second.fill(out, -1)?;
            site.module.global::<i32>("total")?.fill(0).map(|()| found)
        };
        set().and_then(|()| get(&mut out))?;
        assert_eq!(take(&mut out)?, 7);

        site.run(1, "get_total", (&mut out, site.slow))?;
        site.run(0, "set_total", (0i64,))?;
        assert_eq!(take(&mut out)?, 0);

        let both = graph_over([first, second], |_| set().and_then(|()| get(&mut out)))?;
        first.replay(&both)?;
        assert_eq!(take(&mut out)?, 7);

        let (setter, getter) = (
            graph_of(first, |_| set())?,
            graph_of(second, |_| get(&mut out))?,
        );
        first
            .replay(&setter)
            .and_then(|()| second.replay(&getter))?;
        assert_eq!(take(&mut out)?, 7);
        first.replay(&setter).and_then(|()| get(&mut out))?;
        assert_eq!(take(&mut out)?, 7);
    }
    Ok(())
}

fn kernels_overlap_unless_one_writes_a_global_of_the_other() -> TestResult {
    for option in ["-w", "-G"] {
        let site = Site::new(option)?;
        let mut outs = [
            site.streams[0].zeroed::<i32>(1)?,
            site.streams[1].zeroed(1)?,
        ];
        for (index, out) in outs.iter_mut().enumerate() {
            site.run(index, "get_total", (&mut *out, 0i64))?;
            site.run(index, "look_up", (out,))?;
        }
        site.run(1, "set_other", ())?;
        assert!(site.overlap(), "with {option}");
        site.run(0, "get_total", (&mut outs[0], 0i64))?;
        site.run(1, "count", (0i64,))?;
        assert!(!site.overlap(), "with {option}");
    }
    Ok(())
}

fn launches_that_share_a_counter_come_before_its_reader() -> TestResult {
    let site = Site::optimized()?;
    let count = site.module.function("count")?;
    // SAFETY: the kernel adds to it atomically.
    let sharing = |name| unsafe { count.sharing_global(name) };
    assert_refused(sharing("totl"), &["count", "\"totl\"", "[total]"]);

    let (reader, shared) = (site.context.new_stream()?, sharing("total")?);
    let mut out = reader.zeroed::<i32>(1)?;
    for stream in &site.streams {
        launch(stream, &shared, (site.slow,))?;
    }
    assert!(!is_simulated() || site.overlap());
    launch(
        &reader,
        &site.module.function("get_total")?,
        (&mut out, 0i64),
    )?;
    assert_eq!(reader.download(&out)?, [2]);
    if is_simulated() {
        // To it, atomics are plain writes.
        let races = format!("{:?}", sim().take_faults());
        assert!(
            races.contains("count") && !races.contains("get_total"),
            "{races}"
        );
    }
    Ok(())
}

fn a_kernel_is_looked_up_once_for_each_name() -> TestResult {
    let module = crate::common::Gpu::primary()?.context.load_ptx(BY_HAND)?;
    let first = module.function("add")?;
    sim().reset_calls();
    assert_eq!(module.clone().function("add")?, first);
    assert_eq!(
        sim().count("cuModuleGetFunction") + sim().count("cuFuncGetAttribute"),
        0
    );
    Ok(())
}
