//! The NVTX ranges that NVIDIA's profilers show.

use super::support::{Bench, LEN};
use cuda_safe_tests::{TestResult, child, tests};
use std::process::Command;

tests![
    a_profiler_gets_a_range_for_each_operation
        .sim_only()
        .any_release(),
    works.scenario(),
];

/// Prints the ranges. NVTX gives a profiler its table of core functions, in which 9 pushes a range and 11 pops one.
const PROFILER: &str = r#"
#include <stdio.h>
struct Callbacks { size_t size; int (*table_of)(int module, void ****table, unsigned *len); };
static int push(const char *name) { return printf("[%s", name); }
static int pop(void) { return puts("]"); }
int InitializeInjectionNvtx2(const struct Callbacks *(*exported)(unsigned)) {
    void ***table;
    unsigned len;
    if (!exported(1)->table_of(1, &table, &len)) return 0;
    *table[9] = push;
    *table[11] = pop;
    return 1;
}
"#;

fn works() -> TestResult {
    let mut bench = Bench::new()?;
    bench.halo.set_name("100%s\0\n");
    bench.halo.fill(&mut bench.ghost, 1)?;
    let (field, ghost) = (&mut bench.field, &bench.ghost);
    Ok(bench.kernels.add(&bench.compute, LEN, field, ghost)?)
}

fn a_profiler_gets_a_range_for_each_operation() -> TestResult {
    let folder = tempfile::tempdir()?;
    let [source, profiler] = ["profiler.c", "profiler.so"].map(|it| folder.path().join(it));
    std::fs::write(&source, PROFILER)?;
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-o"]).arg(&profiler);
    assert!(cc.arg(source).status()?.success());

    let output = (child(works).env("NVTX_INJECTION64_PATH", profiler)).output()?;
    let printed = String::from_utf8(output.stdout)?;
    assert!(output.status.success(), "{printed}");
    let last = "[fill on 100%s\\u{0}\\n]\n[add on compute]\n";
    assert!(printed.ends_with(last), "{printed}");
    Ok(())
}
