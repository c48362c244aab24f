//! The suite `driver`: what the real driver does, through `cuda-sys` alone, and what the simulator adds to it.

/// Calls a driver function and gives its result.
macro_rules! status {
    ($function:ident($($argument:expr),* $(,)?)) => {
        // SAFETY: the tests pass live handles and valid pointers. Those that do not run on the simulator alone,
        // which checks them, or rest on a measured behaviour of the real driver.
        unsafe { cuda_sys::$function($($argument),*) }?
    };
}

/// Calls a driver function that must succeed, or must give the named result.
macro_rules! call {
    ($function:ident $arguments:tt) => {
        call!($function $arguments => CUDA_SUCCESS)
    };
    ($function:ident $arguments:tt => $expected:ident) => {
        assert_eq!(status!($function $arguments), cuda_sys::CUresult::$expected, stringify!($function))
    };
}

/// Calls a driver function whose first parameter is where its result goes, and gives that result.
macro_rules! get {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        let mut result = Default::default();
        call!($function(&mut result $(, $argument)*));
        result
    }};
}

mod attributes;
mod capture;
mod conditionals;
mod contexts;
mod control;
mod copies;
mod dependent;
mod devices;
mod edges;
mod kernels;
mod misuse;
mod queries;
mod races;
mod streams;
mod support;
mod updates;

cuda_safe_tests::suite![
    attributes,
    capture,
    conditionals,
    contexts,
    control,
    copies,
    dependent,
    devices,
    edges,
    kernels,
    misuse,
    queries,
    races,
    streams,
    updates
];
