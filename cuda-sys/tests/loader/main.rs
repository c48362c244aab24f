//! Runs a client built with `panic = "abort"` against small fake drivers.

#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

static CLIENT: LazyLock<PathBuf> = LazyLock::new(|| {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("loader-client");
    succeed(
        Command::new(env!("CARGO"))
            .args([
                "build",
                "--offline",
                "--no-default-features",
                "--example",
                "loader-client",
            ])
            .args(["--config", "profile.dev.panic='abort'", "--target-dir"])
            .arg(&target)
            .env_remove("CUDA_SYS_HEADER"),
    );
    target.join("debug/examples/loader-client")
});

/// Returns what the command printed on stdout and on stderr.
fn succeed(command: &mut Command) -> [String; 2] {
    let output = command.output().unwrap();
    let printed = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        output.status.success(),
        "{command:?}: {}\n{}",
        output.status,
        printed[1]
    );
    printed
}

/// A folder of the test's own, which the client has as its library path.
struct Machine(tempfile::TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn install(&self, name: &str, defines: &[&str]) -> PathBuf {
        let file = self.file(name);
        succeed(
            Command::new(env::var_os("CC").unwrap_or_else(|| "cc".into()))
                .args(["-shared", "-fPIC", "tests/loader/driver.c", "-o"])
                .arg(&file)
                .args(defines.iter().map(|define| format!("-D{define}"))),
        );
        file
    }

    /// Every run also checks that the client neither aborts nor writes to stderr.
    fn run(&self, named: Option<&Path>) -> Report {
        let mut client = Command::new(&*CLIENT);
        client
            .env("LD_LIBRARY_PATH", self.file(""))
            .env_remove("CUDA_SYS_DRIVER");
        let [stdout, stderr] = succeed(client.envs(named.map(|file| ("CUDA_SYS_DRIVER", file))));
        assert_eq!(stderr, "");
        Report(stdout)
    }

    fn run_on(defines: &[&str]) -> Report {
        let machine = Self::new();
        machine.run(Some(&machine.install("driver.so", defines)))
    }
}

struct Report(String);

impl Report {
    fn get(&self, name: &str) -> &str {
        let value = self
            .0
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no `{name}` in:\n{}", self.0))
    }

    #[track_caller]
    fn assert_loaded(&self, file: &Path) {
        assert_eq!(self.get("load"), format!("11.8 at {}", file.display()));
    }

    #[track_caller]
    fn assert_refused(&self, file: &Path, why: &str) {
        let message = self.get("load");
        assert!(
            message.contains(&format!("tried {} ", file.display())),
            "{message}"
        );
        assert!(
            message.contains(why) && message.contains("CUDA_SYS_DRIVER"),
            "{message}"
        );
        assert_eq!(self.get("init"), format!("cannot call cuInit: {message}"));
        assert_eq!(self.get("init parts"), "cuInit 2.0 None false");
        assert_eq!(self.get("available"), "[false, false]");
    }
}

#[test]
fn no_driver_is_an_error_that_says_what_was_tried() {
    let machine = Machine::new();
    // SAFETY: the system's driver, if there is one, is fit to be loaded.
    if unsafe { libloading::Library::new("libcuda.so.1") }.is_ok() {
        // The search stops at a file that is no library, which hides this machine's driver.
        fs::write(machine.file("libcuda.so.1"), "no library").unwrap();
    }
    machine
        .run(None)
        .assert_refused(Path::new("libcuda.so.1"), "install NVIDIA's driver");
}

#[test]
fn libcuda_so_1_alone_is_enough() {
    let machine = Machine::new();
    let file = machine.install("libcuda.so.1", &[]);
    machine.run(None).assert_loaded(&file);
    machine.run(Some(Path::new(""))).assert_loaded(&file);
}

#[test]
fn a_named_driver_wins_over_the_systems() {
    let machine = Machine::new();
    machine.install("libcuda.so.1", &[]);
    let file = machine.install("other.so", &[]);
    machine.run(Some(&file)).assert_loaded(&file);
}

#[test]
fn a_wrong_named_driver_has_no_fallback() {
    let machine = Machine::new();
    machine.install("libcuda.so.1", &[]);
    let absent = machine.file("absent.so");
    machine
        .run(Some(&absent))
        .assert_refused(&absent, "cannot be opened");
    let relative = Path::new("libcuda.so.1");
    let absolute = env::current_dir().unwrap().join(relative);
    machine
        .run(Some(relative))
        .assert_refused(&absolute, "cannot be opened");
}

#[test]
fn an_empty_library_and_the_stub_are_refused_with_their_path() {
    for (define, why) in [("EMPTY", "is empty"), ("VERSION_RESULT=34", "stub")] {
        let machine = Machine::new();
        let file = machine.install("libcuda.so.1", &[define]);
        machine.run(None).assert_refused(&file, why);
        machine.run(Some(&file)).assert_refused(&file, why);
    }
}

#[test]
fn a_file_of_no_bytes_is_refused_with_its_path() {
    let machine = Machine::new();
    let file = machine.file("libcuda.so.1");
    fs::write(&file, "").unwrap();
    machine.run(Some(&file)).assert_refused(&file, "is empty");
    machine.run(None).assert_refused(&file, "is empty");
}

#[test]
fn a_driver_that_reports_no_release_is_refused_with_its_code() {
    let machine = Machine::new();
    let file = machine.install("driver.so", &["VERSION_RESULT=999"]);
    machine
        .run(Some(&file))
        .assert_refused(&file, "CUDA_ERROR_UNKNOWN (999)");
}

#[test]
fn a_driver_with_an_unresolved_symbol_is_refused_before_it_can_abort() {
    let machine = Machine::new();
    let file = machine.install("driver.so", &["UNRESOLVED"]);
    machine
        .run(Some(&file))
        .assert_refused(&file, "absent_dependency");
}

#[test]
fn an_unknown_code_is_kept_and_printed() {
    assert_eq!(
        Machine::run_on(&["INIT_RESULT=9999"]).get("init"),
        "unknown CUDA error (9999)"
    );
}

#[test]
fn a_missing_function_names_both_releases_and_later_calls_work() {
    let report = Machine::run_on(&[]);
    assert_eq!(report.get("available"), "[true, false]");
    assert_eq!(
        report.get("newer"),
        "cuCtxGetId needs a CUDA 12.0 driver and this one is 11.8; update the driver"
    );
    assert_eq!(
        report.get("newer parts"),
        r#"cuCtxGetId 12.0 Some("11.8") true"#
    );
    assert!(
        report
            .get("absent")
            .ends_with("driver.so does not export it")
    );
    assert_eq!(report.get("init"), "CUDA_SUCCESS (0)");
}

#[test]
fn a_function_calls_the_export_of_its_own_name() {
    assert_eq!(Machine::run_on(&[]).get("pointer"), "0x10000000001");
}

#[test]
fn racing_first_calls_load_the_driver_without_initializing_it() {
    let report = Machine::run_on(&[]);
    assert_eq!(report.get("first calls"), format!("{:?}", [Some(0); 8]));
    assert_eq!(report.get("devices"), "Some(1)");
}
