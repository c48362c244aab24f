//! Finding the explanation of a failure in the driver's own log.

/// Returns what the driver has logged on `thread` for its last failure there, if that was of `call` with `code`.
///
/// A line is `[time][thread][CUDA][E] message`. Each failure ends with one that says what was returned, and from where.
pub fn driver_explanation(log: &str, thread: usize, call: &str, code: u32) -> Option<String> {
    let own = format!("][{thread}][");
    let message = |line| Some(str::split_once(line, &own)?.1.split_once("] ")?.1.trim());
    let mut messages = log.lines().rev().filter_map(message);
    let returned = messages
        .next()?
        .strip_prefix(&format!("Returning {code} "))?;
    // The log may add or leave out the version of a function.
    let unversioned = |name| str::split(name, '_').next();
    if unversioned(returned.rsplit(' ').next()?) != unversioned(call) {
        return None;
    }
    let mut lines = Vec::from_iter(
        messages
            .take_while(|it| !it.starts_with("Returning "))
            .take(3),
    );
    lines.reverse();
    (!lines.is_empty()).then(|| lines.join("; "))
}

#[cfg(test)]
mod tests {
    use super::driver_explanation;

    const LOG: &str = "Some messages are missing
[10:00:00.001][7][CUDA][E] an old reason
[10:00:00.001][7][CUDA][E] Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuMemAlloc_v2
[10:00:00.002][77][CUDA][E] a reason [of two] lines
[10:00:00.002][8][CUDA][E] another thread's
[10:00:00.002][77][CUDA][W] its end
[10:00:00.002][77][CUDA][E] Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuMemAlloc_v2
[10:00:00.003][7][CUDA][E] Returning 1 (CUDA_ERROR_INVALID_VALUE) from cuMemAlloc_v2
";

    #[test]
    fn only_the_lines_of_this_threads_last_failure_explain_it() {
        let explain = |thread, call, code| driver_explanation(LOG, thread, call, code);
        let expected = "a reason [of two] lines; its end";
        assert_eq!(explain(77, "cuMemAlloc_v2", 1).as_deref(), Some(expected));
        assert_eq!(explain(77, "cuMemAllocHost_v2", 1), None);
        assert_eq!(explain(77, "cuMemAlloc_v2", 2), None);
        assert_eq!(explain(7, "cuMemAlloc_v2", 1), None);
        assert_eq!(explain(8, "cuMemAlloc_v2", 1), None);
    }
}
