//! What the library makes of a driver that is missing, old, or newer than it knows.

use cuda_safe::{CopyBatch, Device, Error};
use cuda_safe_tests::{TestResult, child, driver_version, is_simulated, sim, tests};
use cuda_sys::Version;

use crate::common::{Gpu, assert_refused, attribute_calls};

tests![
    no_driver_is_an_error_that_names_the_file_and_prints_nothing,
    runs_without_a_driver.scenario(),
    the_drivers_release_is_reported,
    a_missing_function_names_both_releases_and_later_calls_work
        .sim_only()
        .env("CUDA_SIM_HIDE", "cuDeviceGetUuid_v2"),
    an_unknown_code_is_kept_and_printed.sim_only(),
    a_context_is_created_on_every_release,
    a_batch_is_copied_with_the_call_that_the_release_has,
];

const NO_SUCH_FILE: &str = "/nonexistent/libcuda.so.1";

fn no_driver_is_an_error_that_names_the_file_and_prints_nothing() -> TestResult {
    let output = child(runs_without_a_driver)
        .env("CUDA_SYS_DRIVER", NO_SUCH_FILE)
        .output()?;
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
    Ok(())
}

fn runs_without_a_driver() -> TestResult {
    let current = cuda_safe::Context::current();
    for error in [
        cuda_safe::driver_version().err(),
        Device::get(0).err(),
        Device::all().err(),
        current.err(),
    ] {
        assert!(matches!(error, Some(Error::NoDriver(_))), "{error:?}");
        assert_refused(error.map_or(Ok(()), Err), &[NO_SUCH_FILE]);
    }
    Ok(())
}

fn the_drivers_release_is_reported() -> TestResult {
    let version = cuda_safe::driver_version()?;
    assert!(version >= Version::new(11, 8));
    if is_simulated() {
        assert_eq!((version.major(), version.minor()), sim().release());
    }
    Ok(())
}

fn a_missing_function_names_both_releases_and_later_calls_work() -> TestResult {
    let device = Device::get(0)?;
    let found = format!("this one is {}", driver_version());
    assert_refused(
        device.uuid(),
        &["cuDeviceGetUuid_v2", "needs a CUDA 11.4 driver", &found],
    );
    assert!(matches!(device.uuid(), Err(Error::Unsupported { .. })));
    a_context_is_created_on_every_release()
}

fn an_unknown_code_is_kept_and_printed() -> TestResult {
    let gpu = Gpu::primary()?;
    sim().fail_nth_of("cuStreamSynchronize", 1, 9999);
    gpu.spin(&gpu.stream, std::time::Duration::ZERO)?;
    let outcome = gpu.stream.synchronize();
    assert!(matches!(outcome, Err(Error::Driver { code, .. }) if code.0 == 9999));
    assert_refused(outcome, &["cuStreamSynchronize", "9999"]);
    Ok(gpu.stream.synchronize()?)
}

fn a_context_is_created_on_every_release() -> TestResult {
    let stream = Device::get(0)?.create_context()?.new_stream()?;
    assert_eq!(stream.download(&stream.upload(&[1, 2, 3])?)?, [1, 2, 3]);
    Ok(())
}

fn a_batch_is_copied_with_the_call_that_the_release_has() -> TestResult {
    let stream = Gpu::primary()?.stream;
    let (src, mut dst) = (stream.upload(&[1, 2, 3, 4])?, stream.zeroed::<i32>(4)?);
    let (head, tail) = dst.region_mut(..)?.split_at(1)?;
    let mut batch = CopyBatch::with_options(attribute_calls());
    batch.push(head, src.region(3..)?)?;
    batch.push(tail, src.region(..3)?)?;
    stream.copy_batch(&batch)?;
    assert_eq!(stream.download(&dst)?, [4, 1, 2, 3]);
    if is_simulated() {
        let expected = match sim().release() {
            release if release < (12, 8) => [0, 0],
            (12, _) => [1, 0],
            _ => [0, 1],
        };
        assert_eq!(
            ["cuMemcpyBatchAsync", "cuMemcpyBatchAsync_v2"].map(|call| sim().count(call)),
            expected
        );
    }
    Ok(())
}
