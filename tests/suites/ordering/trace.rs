//! The line that says why a stream waited.

use super::support::Rig;
use crate::common::Log;
use cuda_safe_tests::{TestResult, tests};

tests![each_wait_is_logged_with_both_streams_and_both_boxes.isolated()];

fn each_wait_is_logged_with_both_streams_and_both_boxes() -> TestResult {
    let rig = Rig::primary()?;
    let [a, b] = rig.streams()?;
    let mut field = a.zeroed::<u32>(64)?;
    a.synchronize()?;
    let log = Log::start(log::LevelFilter::Trace);

    a.lend(field.view_mut([8, 8])?.slice((.., 1..3))?, drop)?;
    b.lend(field.view([8, 8])?.slice((.., ..1))?, drop)?;
    b.lend(field.region(8..16)?, drop)?;
    let expected = format!(
        "TRACE cuda_safe::order::place: stream {} waits for stream {}: its Read of bytes 32..64 conflicts \
         with a Write of bytes 4..12 x 8 (stride 32) in the allocation at {:#x}",
        b.id(),
        a.id(),
        field.as_raw()
    );
    assert_eq!(log.take(), [expected]);
    Ok(())
}
