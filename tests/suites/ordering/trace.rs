//! The line that says why a stream waited.

use super::support::Rig;
use cuda_safe_tests::{TestResult, tests};
use std::sync::Mutex;

tests![each_wait_is_logged_with_both_streams_and_both_boxes.isolated()];

struct Lines(Mutex<Vec<String>>);

impl log::Log for Lines {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let line = format!("{} {}: {}", record.level(), record.target(), record.args());
        self.0.lock().unwrap().push(line);
    }

    fn flush(&self) {}
}

fn each_wait_is_logged_with_both_streams_and_both_boxes() -> TestResult {
    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    let rig = Rig::primary()?;
    let [a, b] = rig.streams()?;
    let mut field = a.zeroed::<u32>(64)?;
    a.synchronize()?;
    log::set_logger(&LINES).map_err(anyhow::Error::msg)?;
    log::set_max_level(log::LevelFilter::Trace);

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
    assert_eq!(*LINES.0.lock().unwrap(), [expected]);
    Ok(())
}
