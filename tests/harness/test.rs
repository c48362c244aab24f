//! A test, and the marks that say where and how it runs.

use std::any::type_name;
use std::fmt;
use std::time::Duration;

/// What a test or one of its helpers returns. Any error converts with `?`.
pub type TestResult<T = ()> = anyhow::Result<T>;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// How much of the machine a test needs to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Isolation {
    Shared,
    Process,
    Gpu,
}

/// An entry of [`tests!`](crate::tests).
pub struct Test {
    pub(crate) name: &'static str,
    pub(crate) body: Box<dyn Fn() -> TestResult + Send + Sync>,
    pub(crate) isolation: Isolation,
    pub(crate) needs_simulator: Option<bool>,
    pub(crate) why_not_sanitized: Option<&'static str>,
    pub(crate) env: Vec<(&'static str, &'static str)>,
    pub(crate) timeout: Duration,
    pub(crate) is_for_any_release: bool,
    pub(crate) may_leak: bool,
    pub(crate) is_scenario: bool,
}

impl Test {
    /// Makes a test of a function, named by the function's path.
    pub fn new<F: Fn() -> TestResult + Send + Sync + 'static>(body: F) -> Self {
        Self {
            name: name_of::<F>(),
            body: Box::new(body),
            isolation: Isolation::Shared,
            needs_simulator: None,
            why_not_sanitized: None,
            env: Vec::new(),
            timeout: DEFAULT_TIMEOUT,
            is_for_any_release: false,
            may_leak: false,
            is_scenario: false,
        }
    }

    /// Gives the test its own process on a real driver too: for resets and forks.
    pub fn isolated(mut self) -> Self {
        self.isolation = self.isolation.max(Isolation::Process);
        self
    }

    /// Runs the test in its own process while no other runs on the GPU: for checks of free memory
    /// or of overlap, which other processes would disturb.
    pub fn exclusive(mut self) -> Self {
        self.isolation = Isolation::Gpu;
        self
    }

    /// Skips the test on a real driver.
    pub fn sim_only(mut self) -> Self {
        self.needs_simulator = Some(true);
        self
    }

    /// Skips the test on the simulator.
    pub fn real_only(mut self) -> Self {
        self.needs_simulator = Some(false);
        self
    }

    /// Skips the test under compute-sanitizer, with this reason.
    pub fn not_sanitized(mut self, reason: &'static str) -> Self {
        self.why_not_sanitized = Some(reason);
        self
    }

    /// Says that the test faults a kernel. That ends the use of CUDA in its process, and compute-sanitizer would report it.
    pub fn faults(self) -> Self {
        (self.isolated()).not_sanitized("it faults a kernel on purpose")
    }

    /// Runs the test on one simulator of several: for a slow one whose subject is the same on every release,
    /// though it makes calls that are not.
    pub fn any_release(mut self) -> Self {
        self.is_for_any_release = true;
        self
    }

    /// Sets an environment variable, such as the simulator's topology. This isolates the test.
    pub fn env(mut self, name: &'static str, value: &'static str) -> Self {
        self.env.push((name, value));
        self.isolated()
    }

    /// Replaces the two minutes after which the test counts as hung.
    pub fn timeout(mut self, seconds: u64) -> Self {
        self.timeout = Duration::from_secs(seconds);
        self
    }

    /// Lets the test end with resources alive, as one that forgets a handle on purpose does.
    pub fn may_leak(mut self) -> Self {
        self.may_leak = true;
        self
    }

    /// Makes this no test, but the `main` of a process that a test starts with
    /// [`child`](crate::child).
    pub fn scenario(mut self) -> Self {
        self.is_scenario = true;
        self
    }
}

/// The path of the function `F`, without its crate.
pub(crate) fn name_of<F>() -> &'static str {
    let path = type_name::<F>();
    path.split_once("::").map_or(path, |(_, name)| name)
}

/// The error with which [`skip!`](crate::skip) ends a test. It holds the reason.
#[derive(Debug)]
pub struct Skip(pub String);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "skipped: {}", self.0)
    }
}

impl std::error::Error for Skip {}

/// Ends the test as skipped, with a reason written as for `format!`.
///
/// It works in any function that returns a [`TestResult`].
#[macro_export]
macro_rules! skip {
    ($($reason:tt)+) => {
        return Err($crate::Skip(format!($($reason)+)).into())
    };
}

/// Lists the tests of a file, each followed by its marks: the methods of [`Test`].
#[macro_export]
macro_rules! tests {
    ($($function:ident $(.$mark:ident($($argument:expr),* $(,)?))*),* $(,)?) => {
        pub(crate) fn listed_tests() -> Vec<$crate::Test> {
            vec![$($crate::Test::new($function)$(.$mark($($argument),*))*),*]
        }
    };
}

/// Gathers the tests of the named modules, each of which has a [`tests!`] or a `suite!`. A module's marks go to all its tests.
#[macro_export]
macro_rules! suite {
    ($($(#[$condition:meta])* $module:ident $(.$mark:ident($($argument:expr),*))*),* $(,)?) => {
        pub(crate) fn listed_tests() -> Vec<$crate::Test> {
            let modules: &[fn() -> Vec<$crate::Test>] = &[$($(#[$condition])* || {
                let tests = $module::listed_tests();
                $(let tests = tests.into_iter().map(|test| test.$mark($($argument),*)).collect::<Vec<_>>();)*
                tests
            }),*];
            modules.iter().flat_map(|tests| tests()).collect()
        }
    };
}
