//! `cargo xtask doctor`: what this machine has, and a remedy for what it lacks.

use std::process::ExitCode;

use anyhow::Result;
use cuda_safe_runner::DoctorArgs;

use crate::bindgen::survey;
use crate::compile::probe_site;

/// Runs the task. The probe prints the rest of the report, in the same columns.
pub fn run(args: &DoctorArgs) -> Result<ExitCode> {
    let survey = survey();
    match (&survey.header, &survey.verdict) {
        (Some(header), Ok(release)) => {
            println!("header       {} (CUDA {release})", header.display())
        }
        (header, verdict) => {
            let header = header.as_deref().unwrap_or("none".as_ref()).display();
            let why = verdict.as_ref().err().map(|why| format!(": {why:#}"));
            println!("header       {header}{}", why.unwrap_or_default());
            println!(
                "             the snapshot stands in; to generate bindings, set CUDA_PATH, or"
            );
            println!("             CUDA_SYS_HEADER to what `cargo xtask fetch 13.2` prints");
        }
    }
    match &survey.libclang {
        Ok(library) => println!("libclang     {}", library.display()),
        Err(_) => {
            println!("libclang     none; only generating bindings needs it: install it, or set");
            println!("             LIBCLANG_PATH to what `cargo xtask fetch libclang` prints");
        }
    }
    args.run(&probe_site()?)
}
