//! Input that is very large, or that changes while it is read.

use super::support::Scratch;
use crate::allocations::{live_bytes, peak_bytes};
use crate::common::{Gpu, assert_refused, refusal};
use cuda_safe::Error;
use cuda_safe_tests::{TestResult, is_simulated, sim, tests};
use std::cell::Cell;
use std::error::Error as _;
use std::fs::File;

tests![
    a_file_above_the_limit_is_refused_unread,
    loading_ptx_takes_little_more_than_one_copy_of_it,
    an_error_does_not_echo_a_long_name,
    an_image_is_asked_for_its_bytes_once,
    a_fill_with_a_large_element_takes_few_calls,
    an_error_of_the_system_is_the_source,
];

fn a_file_above_the_limit_is_refused_unread() -> TestResult {
    let (gpu, scratch) = (Gpu::primary()?, Scratch::new()?);
    let path = scratch.0.join("zeros");
    File::create(&path)?.set_len(600_000_000)?;
    let (outcome, peak) = peak_bytes(|| gpu.context.load_ptx_file(&path));
    assert_refused(outcome, &["600000000 bytes", "256 MiB"]);
    assert!(peak < 1 << 20, "{peak}");
    Ok(())
}

fn loading_ptx_takes_little_more_than_one_copy_of_it() -> TestResult {
    let gpu = Gpu::primary()?;
    let padding = "// Nothing but a comment, with the line ending of Windows.\r\n".repeat(1 << 15);
    let text = format!(".version 7.0\r\n.target sm_52\r\n.address_size 64\r\n{padding}");
    let before = live_bytes();
    let (module, peak) = peak_bytes(|| gpu.context.load_ptx(&text));
    module?.close()?;
    assert!(peak < text.len() * 5 / 4, "{peak} for {}", text.len());
    assert!(live_bytes() - before < 1 << 16);
    Ok(())
}

fn an_error_does_not_echo_a_long_name() -> TestResult {
    let (gpu, name) = (Gpu::primary()?, "k".repeat(10 << 20));
    for message in [
        refusal(gpu.module.function(&name)),
        refusal(gpu.module.global::<u32>(&name)),
        refusal(gpu.module.function(&format!("{name}\0"))),
        refusal(gpu.context.load_ptx_file(&name)),
    ] {
        assert!(
            message.len() < 1000 && message.contains("kkk"),
            "{} bytes",
            message.len()
        );
    }
    Ok(())
}

fn an_image_is_asked_for_its_bytes_once() -> TestResult {
    struct Counted<'a>(&'a Cell<u32>);
    impl AsRef<[u8]> for Counted<'_> {
        fn as_ref(&self) -> &[u8] {
            self.0.set(self.0.get() + 1);
            // The header of a fatbin with nothing in it, which passes our checks.
            &[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0, 0, 0, 0, 0, 0, 0, 0, 0]
        }
    }
    let (gpu, asked) = (Gpu::primary()?, Cell::new(0));
    // SAFETY: the image is well formed.
    let loaded = unsafe { gpu.context.load_image(Counted(&asked)) };
    assert!(matches!(loaded, Err(Error::Compile { .. })), "{loaded:?}");
    assert_eq!(asked.get(), 1);
    Ok(())
}

fn a_fill_with_a_large_element_takes_few_calls() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let value: [u8; 4097] = std::array::from_fn(|at| (at % 251) as u8);
    let mut buffer = stream.zeroed::<[u8; 4097]>(5)?;
    let launches = || {
        if is_simulated() {
            sim().count("cuLaunchKernel")
        } else {
            0
        }
    };
    let before = launches();
    stream.fill(buffer.view_mut([5])?.slice(1..)?, value)?;
    assert!(launches() - before <= 2);
    assert!(stream.download(&buffer)? == [[0; 4097], value, value, value, value]);
    Ok(())
}

fn an_error_of_the_system_is_the_source() -> TestResult {
    let error = Gpu::primary()?
        .context
        .load_ptx_file("/absent/kernel.ptx")
        .unwrap_err();
    let source = error
        .source()
        .and_then(|source| source.downcast_ref::<std::io::Error>());
    assert_eq!(
        source.map(std::io::Error::kind),
        Some(std::io::ErrorKind::NotFound)
    );
    Ok(())
}
