// The guide, whose text is in the folder `guide`, and the manual's reference pages.
//
// Each file ends with the targets that its links have in the repository. Markdown takes the first
// definition of a link, so `rustdoc-links.md` goes in front and replaces them here. Tests go without
// it, so that a failure names the chapter's own file and line.
#![cfg_attr(not(doctest), doc = include_str!("../guide/rustdoc-links.md"))]
#![doc = include_str!("../guide/README.md")]

macro_rules! chapters {
    ($($(#[$condition:meta])? $module:ident $file:literal)*) => {$(
        $(#[$condition])?
        #[cfg_attr(not(doctest), doc = include_str!("../guide/rustdoc-links.md"))]
        #[doc = include_str!(concat!("../guide/", $file))]
        pub mod $module {}
    )*};
}

// A chapter that needs a feature is always shown, and is tested only with it.
chapters! {
    _01_first_kernel "01-first-kernel.md"
    #[cfg(any(feature = "nvrtc", not(doctest)))]
    _02_compiling "02-compiling.md"
    _03_copies "03-copies.md"
    _04_arguments "04-arguments.md"
    _05_streams "05-streams.md"
    _06_graphs "06-graphs.md"
    _07_async "07-async.md"
    _08_memory "08-memory.md"
    _09_libraries "09-libraries.md"
    #[cfg(any(feature = "dlpack", not(doctest)))]
    _10_tensors "10-tensors.md"
    _11_testing "11-testing.md"
    _12_recipes "12-recipes.md"
}

// Most of their blocks are fragments. The repository's tests run the whole ones.
#[cfg(not(doctest))]
chapters! {
    bindings "../docs/bindings.md"
    building "../docs/building.md"
    compiling "../docs/compiling.md"
    copies "../docs/copies.md"
    devices "../docs/devices.md"
    from_cudarc "../docs/from-cudarc.md"
    graphs "../docs/graphs.md"
    interop "../docs/interop.md"
    kernels "../docs/kernels.md"
    memory "../docs/memory.md"
    ordering "../docs/ordering.md"
    safety "../docs/safety.md"
    sharing "../docs/sharing.md"
    tracing "../docs/tracing.md"
}
