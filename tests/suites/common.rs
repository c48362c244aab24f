//! What the suites of the library share.

// Each suite can be built alone, and none uses all of this.
#![allow(dead_code)]

use cuda_safe::{
    Context, CopyOptions, Device, Function, Graph, LaunchConfig, Module, Result, SourceOrder,
    Stream,
};
use cuda_safe_tests::{is_simulated, sim};
use std::ops::{Deref, DerefMut};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::task::{self, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// The kernels of `tests/kernels/common.cu`.
pub const PTX: &str = include_str!("../kernels/common.ptx");

/// A context, a stream in it, and the shared kernels.
pub struct Gpu {
    pub context: Context,
    pub stream: Stream,
    pub module: Module,
}

impl Gpu {
    pub fn new(context: Context) -> Result<Self> {
        Ok(Self {
            stream: context.new_stream()?,
            module: context.load_ptx(PTX)?,
            context,
        })
    }

    /// In the primary context of the first GPU.
    pub fn primary() -> Result<Self> {
        static KEPT: OnceLock<Context> = OnceLock::new();
        let context = Device::get(0)?.primary_context()?;
        if !is_simulated() {
            // Starting a real context takes a third of a second, so a process keeps its own.
            KEPT.get_or_init(|| context.clone());
        }
        Self::new(context)
    }

    /// In a created context on the first GPU. On a real driver, a process's tests share it.
    pub fn second() -> Result<Self> {
        static KEPT: OnceLock<Context> = OnceLock::new();
        if let Some(context) = KEPT.get() {
            return Self::new(context.clone());
        }
        let context = Device::get(0)?.create_context()?;
        if !is_simulated() {
            KEPT.get_or_init(|| context.clone());
        }
        Self::new(context)
    }

    pub fn kernel(&self, name: &str) -> Result<Function> {
        self.module.function(name)
    }

    /// Keeps `stream` busy for a while. On the simulator that takes no time.
    pub fn spin(&self, stream: &Stream, time: Duration) -> Result<()> {
        let (spin, nanos) = (self.kernel("spin")?, time.as_nanos() as u64);
        // SAFETY: the kernel takes a time, and touches no memory.
        unsafe { stream.launch(&spin, LaunchConfig::new(1, 1), (nanos,)) }
    }
}

/// Captures what `record` queues on `stream`, and refuses all other work of this thread meanwhile.
pub fn graph_of(stream: &Stream, record: impl FnOnce(&Stream) -> Result<()>) -> Result<Graph> {
    graph_over([stream], |[stream]| record(stream))
}

/// Like [`graph_of`], for several streams.
pub fn graph_over<const N: usize>(
    streams: [&Stream; N],
    record: impl FnOnce([&Stream; N]) -> Result<()>,
) -> Result<Graph> {
    let capture = streams[0].begin_capture()?;
    capture.refuse_other_work();
    (streams.iter()).try_for_each(|stream| capture.add_stream(stream))?;
    record(streams).and_then(|()| capture.end())
}

/// Returns the edges of a graph without loops, between its nodes as they are counted in the order of the capture.
pub fn edges(graph: &Graph) -> Vec<[usize; 2]> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let name = (std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
    let path = std::env::temp_dir().join(format!("cuda-safe-edges-{name:?}.dot"));
    graph.write_dot(&path).unwrap();
    let text = std::fs::read_to_string(&path).unwrap();
    std::fs::remove_file(path).unwrap();
    let number = |side: &str| side.split_once("_node_")?.1.split('"').next()?.parse().ok();
    let sides = text.lines().filter_map(|line| line.split_once(" -> "));
    let mut edges =
        Vec::from_iter(sides.map(|(from, to)| [from, to].map(|it| number(it).unwrap())));
    edges.sort_unstable();
    edges
}

/// Returns the message of the error that a call must have failed with.
#[track_caller]
pub fn refusal<T>(outcome: Result<T>) -> String {
    match outcome {
        Ok(_) => panic!("the call should have been refused"),
        Err(error) => error.to_string(),
    }
}

/// Checks that a call failed with a message that has each of `parts`.
#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, parts: &[&str]) {
    let message = refusal(outcome);
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}

/// Tells the simulator's race detector that the host reads `data`, and returns it.
pub fn host_read(data: &[u32]) -> &[u32] {
    if is_simulated() {
        sim().host_read(data);
    }
    data
}

/// Tells the simulator's race detector that the host writes `data`, and returns it.
pub fn host_write(data: &mut [u32]) -> &mut [u32] {
    if is_simulated() {
        sim().host_write(data);
    }
    data
}

/// Waits for something that another thread is about to do.
#[track_caller]
pub fn eventually(mut happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(
            start.elapsed() < Duration::from_secs(30),
            "it never happened"
        );
        thread::sleep(Duration::from_millis(1));
    }
}

/// Holds a stream up until it is dropped.
pub struct Gate(mpsc::Sender<()>);

impl Gate {
    pub fn on(stream: &Stream) -> Result<Self> {
        let (gate, opened) = mpsc::channel();
        stream.call_on_host(move || opened.iter().for_each(drop))?;
        Ok(Self(gate))
    }
}

/// The logger of a test that has a process of its own.
pub struct Log {
    /// Each line's level and target, and its message.
    lines: Mutex<Vec<(String, String)>>,
    hook: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Log {
    pub fn start(level: log::LevelFilter) -> &'static Self {
        static LOG: Log = Log {
            lines: Mutex::new(Vec::new()),
            hook: OnceLock::new(),
        };
        log::set_logger(&LOG).expect("there is no other logger");
        log::set_max_level(level);
        &LOG
    }

    pub fn after_each(&self, hook: impl Fn() + Send + Sync + 'static) {
        self.hook.get_or_init(|| Box::new(hook));
    }

    /// Returns the lines since the last call.
    pub fn take(&self) -> Vec<String> {
        let mut lines = self.lines.lock().unwrap();
        Vec::from_iter(
            lines
                .drain(..)
                .map(|(origin, message)| format!("{origin}: {message}")),
        )
    }

    /// Like `take`, for just the messages that contain `part`.
    pub fn take_messages(&self, part: &str) -> Vec<String> {
        let mut lines = self.lines.lock().unwrap();
        let messages = lines.drain(..).map(|(_, message)| message);
        messages.filter(|it| it.contains(part)).collect()
    }
}

impl log::Log for Log {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let line = (
            format!("{} {}", record.level(), record.target()),
            record.args().to_string(),
        );
        self.lines.lock().unwrap().push(line);
        self.hook.get().inspect(|hook| hook());
    }

    fn flush(&self) {}
}

/// Counts the threads of this process whose name starts so. The system keeps 15 bytes of it.
pub fn threads_named(start: &str) -> usize {
    let tasks = std::fs::read_dir("/proc/self/task").expect("this is Linux");
    let names =
        tasks.filter_map(|task| std::fs::read_to_string(task.ok()?.path().join("comm")).ok());
    names.filter(|found| found.starts_with(start)).count()
}

/// Returns whether the threads that carry out drops have ended. They hold the context a moment longer.
pub fn drops_are_over() -> bool {
    let is_one_of_them = thread::current().name() == Some("cuda-safe-drop");
    // In this order, since the first starts the second.
    is_one_of_them || threads_named("cuda-safe-watch") == 0 && threads_named("cuda-safe-drop") == 0
}

pub fn block_on<F: Future>(future: F) -> F::Output {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Arc::new(Unpark(thread::current())).into());
    loop {
        match future.as_mut().poll(&mut task::Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// Polls a future once, with a waker that does nothing.
pub fn poll_once<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut task::Context::from_waker(Waker::noop()))
}

/// Elements, and something that is dropped with them.
pub struct Watched<W>(pub Vec<u32>, pub W);

impl<W> Deref for Watched<W> {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.0
    }
}

impl<W> DerefMut for Watched<W> {
    fn deref_mut(&mut self) -> &mut [u32] {
        &mut self.0
    }
}

/// Options for the driver's calls with attributes, where it has them.
pub fn attribute_calls() -> CopyOptions {
    CopyOptions::driver_only().source_order(SourceOrder::Stream)
}
