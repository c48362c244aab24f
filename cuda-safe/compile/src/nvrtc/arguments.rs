//! NVRTC's command line, and what the user's options on it mean for the search. Pure.

#![forbid(unsafe_code)]

use super::{CompileOptions, Target};
use crate::error::invalid;
use crate::{Error, Result};
use std::path::{Path, PathBuf};

/// The options that take a value and name no file.
const WITH_VALUE: &str = "arch gpu-architecture std rdc relocatable-device-code dopt Ofc Ofast-compile \
    maxrregcount ftz prec-sqrt prec-div fmad modify-stack-limit jtd jump-table-density frandom-seed \
    device-stack-protector builtin-move-forward builtin-initializer-list Werror warning-as-error \
    fmax-errors opt-info optimization-info diag-error diag-suppress diag-warn brief-diag brief-diagnostics \
    split-compile Xptxas ptxas-options U undefine-macro D define-macro";
/// The options that take a value and change the search.
const WITH_PATH: &str = "I include-path include pre-include";
/// The options that take no value.
const FLAGS: &str = "dc device-c dw device-w ewp extensible-whole-program G device-debug lineinfo \
    generate-line-info fno-signed-zeros ffinite-math-only use_fast_math extra-device-vectorization no-cache \
    w disable-warnings Wreorder Wconversion restrict default-device device-as-default-execution-space \
    device-int128 device-float128 err-no display-error-number no-err-no no-display-error-number minimal \
    no-source-include";

fn is_in(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

/// The user's options, as NVRTC reads them.
pub(super) struct Parsed<'a> {
    options: &'a CompileOptions,
    /// Each one's name, without its dashes.
    names: Vec<&'a str>,
    /// The include folders, in the order in which they are searched.
    pub(super) folders: Vec<PathBuf>,
    /// The headers that go before the source.
    pub(super) pre_includes: Vec<&'a str>,
    pub(super) macros: Vec<&'a str>,
    /// Whether a name in quotes is first looked for beside the text that has it.
    pub(super) looks_beside: bool,
    /// One that may make NVRTC read files that we do not know of.
    pub(super) unknown: Option<&'a str>,
}

impl<'a> Parsed<'a> {
    pub(super) fn new(options: &'a CompileOptions) -> Result<Self> {
        let mut parsed = Self {
            options,
            names: Vec::new(),
            folders: Vec::new(),
            pre_includes: Vec::new(),
            macros: Vec::new(),
            looks_beside: true,
            unknown: None,
        };
        let mut all = options
            .options
            .iter()
            .map(|option| option.trim_matches(' '));
        while let Some(option) = all.next() {
            let bare = option.trim_start_matches('-');
            let (name, rest) = bare.split_at(match bare.starts_with(['D', 'U', 'I']) {
                true => 1,
                false => bare.find(['=', ' ']).unwrap_or(bare.len()),
            });
            let takes_value = is_in(WITH_VALUE, name) || is_in(WITH_PATH, name);
            let value = match rest {
                // It would take one of ours.
                "" if takes_value => all
                    .next()
                    .ok_or_else(|| invalid!("the option {option} lacks its value"))?,
                _ => rest
                    .strip_prefix('=')
                    .unwrap_or(rest.trim_start_matches(' ')),
            };
            match name {
                "I" | "include-path" => parsed.folders.push(value.into()),
                "include" | "pre-include" => parsed.pre_includes.push(value),
                "D" | "define-macro" => parsed.macros.push(value),
                "no-source-include" => parsed.looks_beside = false,
                _ => {}
            }
            let is_odd_path =
                is_in(WITH_PATH, name) && (value.trim() != value || value.starts_with('='));
            let has_options_file = value.contains("-optf") || value.contains("-options-file");
            if !(takes_value || is_in(FLAGS, name)) || is_odd_path || has_options_file {
                parsed.unknown = Some(option);
            }
            parsed.names.push(name);
        }
        parsed.folders.extend(options.include_dirs.iter().cloned());
        Ok(parsed)
    }

    /// Returns the command line for `target`, given the architectures that NVRTC knows. `last_folders` are
    /// searched after the user's.
    pub(super) fn arguments<'b>(
        &'b self,
        target: Target<'_>,
        known: &[u32],
        last_folders: impl IntoIterator<Item = &'b Path>,
    ) -> Result<Vec<Vec<u8>>> {
        let has = |name| self.names.contains(&name);
        let mut arguments = Vec::from_iter(self.options.options.iter().cloned().map(Vec::from));
        // The default from CUDA 12 on, and before that too old for our header.
        if !has("std") {
            arguments.push("--std=c++17".into());
        }
        if !has("arch") && !has("gpu-architecture") {
            arguments.push(format!("--gpu-architecture={}", architecture(target, known)?).into());
        }
        // It would lift the limit of the whole process, and of the programs that start meanwhile.
        if cfg!(target_os = "linux") && !has("modify-stack-limit") {
            arguments.push("--modify-stack-limit=false".into());
        }
        let folders = self.options.include_dirs.iter().map(PathBuf::as_path);
        arguments.extend(folders.chain(last_folders).map(|folder| {
            let folder = folder.as_os_str().as_encoded_bytes();
            // NVRTC trims an option, and takes an empty one for none.
            let end: &[u8] = match folder {
                [] => b".",
                [.., b' '] => b"/",
                _ => b"",
            };
            [b"--include-path=", folder, end].concat()
        }));
        Ok(arguments)
    }
}

fn architecture(target: Target<'_>, known: &[u32]) -> Result<String> {
    let gpu = match target {
        Target::Named(name) => return Ok(name.into()),
        Target::Gpu { major, minor } => major.saturating_mul(10).saturating_add(minor),
    };
    match known.iter().filter(|&&known| known <= gpu).max() {
        Some(&same) if same == gpu => Ok(format!("sm_{gpu}")),
        Some(older) => Ok(format!("compute_{older}")),
        None => Err(Error::NoCompiler(format!(
            "this NVRTC no longer supports the GPU's sm_{gpu}; set {} to an older one",
            super::search::VARIABLE
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::{CompileOptions, Parsed, Target};

    fn line(options: &CompileOptions, gpu: u32) -> String {
        let (major, minor) = (gpu / 10, gpu % 10);
        match Parsed::new(options).unwrap().arguments(
            Target::Gpu { major, minor },
            &[75, 80, 90],
            [],
        ) {
            Ok(arguments) => String::from_utf8(arguments.join(&b' '))
                .unwrap()
                .replace(" --modify-stack-limit=false", ""),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_target_is_the_gpu_or_the_newest_ptx_that_it_runs() {
        let options = CompileOptions::new();
        assert_eq!(line(&options, 80), "--std=c++17 --gpu-architecture=sm_80");
        assert_eq!(
            line(&options, 89),
            "--std=c++17 --gpu-architecture=compute_80"
        );
        assert_eq!(
            line(&options, 120),
            "--std=c++17 --gpu-architecture=compute_90"
        );
        assert!(line(&options, 70).contains("no longer supports the GPU's sm_70"));
    }

    #[test]
    fn a_named_architecture_and_dialect_replace_the_defaults() {
        for named in [
            "-arch=sm_90a",
            "--gpu-architecture=compute_75",
            "-arch sm_80",
        ] {
            let options = CompileOptions::new().option(named).option("-std=c++20");
            assert_eq!(line(&options, 70), format!("{named} -std=c++20"));
        }
    }

    fn with(all: &[&str]) -> CompileOptions {
        all.iter()
            .fold(CompileOptions::new(), |options, &one| options.option(one))
    }

    #[test]
    fn an_option_is_read_in_each_of_its_forms() {
        let options = with(&[
            "-Ia",
            " -I b ",
            "-I",
            "c",
            "--include-path=d",
            "-D",
            "-Ie",
            "-include=f",
            "-G",
        ]);
        let parsed = Parsed::new(&options).unwrap();
        assert_eq!(
            parsed.folders,
            ["a", "b", "c", "d"].map(std::path::PathBuf::from)
        );
        assert_eq!(
            (parsed.macros, parsed.pre_includes, parsed.unknown),
            (vec!["-Ie"], vec!["f"], None)
        );
        assert!(Parsed::new(&with(&["-I"])).is_err());
    }

    #[test]
    fn an_option_that_may_read_other_files_is_unknown() {
        for option in [
            "--use-bundled-headers=a",
            "-pch",
            "--use-pch=a",
            "-Xptxas=-optf=a",
            "-I= a",
            "--new",
        ] {
            assert_eq!(Parsed::new(&with(&[option])).unwrap().unknown, Some(option));
        }
    }
}
