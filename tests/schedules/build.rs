//! Makes the library's `sync` module take its locks from shuttle.

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rustc-cfg=shuttle");
    println!(r#"cargo:rustc-check-cfg=cfg(feature, values("dlpack", "half", "ndarray", "nvrtc"))"#);
}
