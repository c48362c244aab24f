//! The program that the loader's tests run, since a process loads its driver only once.
//!
//! It prints `name: value` for each thing that it tries.

use cuda_sys::{CUresult, Unavailable, symbol};
use std::sync::Barrier;
use std::{ptr, thread};

fn show(name: &str, result: Result<CUresult, Unavailable>) {
    match result {
        Ok(code) => println!("{name}: {code}"),
        Err(error) => {
            let (function, needs) = (error.function(), error.needs());
            let found = error.found().map(|version| version.to_string());
            let has_driver = error.load_error().is_none();
            println!("{name}: {error}");
            println!("{name} parts: {function} {needs} {found:?} {has_driver}");
        }
    }
}

fn count_devices() -> Option<i32> {
    let mut count = -1;
    // SAFETY: the call writes one integer.
    unsafe { cuda_sys::cuDeviceGetCount(&mut count) }
        .ok()
        .map(|_| count)
}

fn main() {
    let start = Barrier::new(8);
    let first_calls = thread::scope(|scope| {
        let race = || {
            start.wait();
            count_devices()
        };
        [(); 8]
            .map(|()| scope.spawn(race))
            .map(|thread| thread.join().ok().flatten())
    });
    println!("first calls: {first_calls:?}");

    match cuda_sys::load() {
        Ok(driver) => println!("load: {} at {}", driver.version(), driver.path().display()),
        Err(error) => println!("load: {error}"),
    }
    let available = [&symbol::cuInit, &symbol::cuCtxGetId].map(|symbol| symbol.is_available());
    println!("available: {available:?}");

    let (mut id, mut pointer) = (0, 0);
    // SAFETY: the pointers are to locals of the right type, and a null context is the current one.
    unsafe {
        show("newer", cuda_sys::cuCtxGetId(ptr::null_mut(), &mut id));
        show("absent", cuda_sys::cuCtxSynchronize());
        show("init", cuda_sys::cuInit(0));
        show("alloc", cuda_sys::cuMemAlloc_v2(&mut pointer, 1 << 40));
    }
    println!("pointer: {pointer:#x}");
    println!("devices: {:?}", count_devices());
}
