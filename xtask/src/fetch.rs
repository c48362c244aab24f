//! Fetches headers and tools into the build folder, once each, without root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::workspace::{output, target_dir};

/// The wheel version that stands for each CUDA release that the tests use.
const PINNED_HEADERS: [(&str, &str); 6] = [
    ("11.8", "11.8.89"),
    ("12.0", "12.0.146"),
    ("12.8", "12.8.90"),
    ("13.0", "13.0.96"),
    ("13.2", "13.2.86"),
    ("13.5", "13.5.76"),
];

const LIBCLANG_VERSION: &str = "18.1.1";

const NVCC_VERSION: &str = "13.0.88";

/// The wheels that make a whole nvcc, with Thrust and CUB. It also needs the host's C++ compiler.
const NVCC_WHEELS: [(&str, &str); 5] = [
    ("nvidia-cuda-nvcc", NVCC_VERSION),
    ("nvidia-nvvm", NVCC_VERSION),
    ("nvidia-cuda-crt", NVCC_VERSION),
    ("nvidia-cuda-runtime", "13.0.96"),
    ("nvidia-cuda-cccl", "13.0.85"),
];

/// Prints the path of a release's cuda.h, of libclang's folder or of nvcc, and fetches it if need be.
#[derive(clap::Args)]
pub struct Args {
    /// A CUDA release such as 13.2, `libclang` or `nvcc`.
    what: String,
}

/// Runs the task.
pub fn run(args: &Args) -> Result<()> {
    let path = match args.what.as_str() {
        "libclang" => libclang()?,
        "nvcc" => nvcc()?,
        release => headers(release)?,
    };
    println!("{}", path.display());
    Ok(())
}

/// Returns the folder `name` of the cache, and has `fill` make its contents if it is not there.
///
/// The folder appears in one rename, so an interrupted or concurrent run never leaves half of it.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = target_dir().join("fetched");
    let dir = cache.join(name);
    if !dir.is_dir() {
        fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
        let staging = tempfile::tempdir_in(&cache)?;
        fill(staging.path())?;
        if let Err(error) = fs::rename(staging.path(), &dir)
            && !dir.is_dir()
        {
            return Err(error).with_context(|| format!("cannot create {}", dir.display()));
        }
    }
    Ok(dir)
}

/// Returns the folder of an unpacked Python wheel. `version` may end in `.*`.
pub fn wheel(package: &str, version: &str) -> Result<PathBuf> {
    let name = format!("{package}-{}", version.replace('*', "x"));
    cached(&name, |dir| unpack_wheel(package, version, dir))
}

/// Fetches a Python wheel, and unpacks it among whatever `dir` has.
pub fn unpack_wheel(package: &str, version: &str, dir: &Path) -> Result<()> {
    eprintln!("fetching the wheel {package} {version} with pip");
    let download = tempfile::tempdir()?;
    output(
        python()
            .args(["-m", "pip", "download", "--quiet", "--no-deps"])
            .args(["--only-binary=:all:", "--disable-pip-version-check"])
            .arg("--dest")
            .arg(download.path())
            .arg(format!("{package}=={version}")),
    )
    .with_context(|| format!("cannot fetch {package} {version}, which takes Python's pip"))?;
    let file = fs::read_dir(download.path())?
        .next()
        .context("pip downloaded nothing")??;
    output(python().args(["-c", UNZIP]).arg(file.path()).arg(dir))?;
    Ok(())
}

/// Unpacks a wheel and restores its file modes, which `zipfile` drops and programs need.
const UNZIP: &str = "
import os, sys, zipfile
with zipfile.ZipFile(sys.argv[1]) as wheel:
    for entry in wheel.infolist():
        path = wheel.extract(entry, sys.argv[2])
        if entry.external_attr >> 16 & 0o100:
            os.chmod(path, 0o755)
";

/// Returns the path of `cuda.h` of a release such as `13.2`, with `cudaTypedefs.h` beside it.
pub fn headers(release: &str) -> Result<PathBuf> {
    let (package, version) = header_wheel(release)?;
    let dir = wheel(&package, &version)?;
    find(&dir, &|name| name == "cuda.h")
        .with_context(|| format!("the wheel {package} {version} has no cuda.h"))
}

/// Returns a folder that holds libclang, as a value for `LIBCLANG_PATH`.
pub fn libclang() -> Result<PathBuf> {
    let dir = wheel("libclang", LIBCLANG_VERSION)?;
    let mut library = find(&dir, &|name| name.starts_with("libclang."))
        .context("the wheel libclang has no library")?;
    library.pop();
    Ok(library)
}

/// Returns the program nvcc, among its tools and headers.
pub fn nvcc() -> Result<PathBuf> {
    let dir = cached(&format!("nvcc-{NVCC_VERSION}"), |dir| {
        let mut wheels = NVCC_WHEELS.into_iter();
        wheels.try_for_each(|(package, version)| unpack_wheel(package, version, dir))
    })?;
    find(&dir, &|name| name == "nvcc" || name == "nvcc.exe")
        .with_context(|| format!("no nvcc in {}", dir.display()))
}

/// Returns a file below `dir` whose name is `wanted`.
pub fn find(dir: &Path, wanted: &dyn Fn(&str) -> bool) -> Option<PathBuf> {
    fs::read_dir(dir).ok()?.flatten().find_map(|entry| {
        let path = entry.path();
        if entry.file_type().ok()?.is_dir() {
            find(&path, wanted)
        } else {
            wanted(entry.file_name().to_str()?).then_some(path)
        }
    })
}

/// Installs a conda-forge package as the new environment `prefix`.
pub fn conda(prefix: &Path, package: &str) -> Result<()> {
    let tool = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find(|tool| Command::new(tool).arg("--version").output().is_ok())
        .with_context(|| format!("fetching {package} takes micromamba, mamba or conda on PATH"))?;
    eprintln!("fetching {package} from conda-forge with {tool}");
    let mut create = Command::new(tool);
    create.args(["create", "--yes", "--quiet", "--override-channels"]);
    create.args(["--channel", "conda-forge", package, "--prefix"]);
    output(create.arg(prefix)).map(drop)
}

/// The major number of a release such as `13.2`. Anything else is an error.
pub fn major(release: &str) -> Result<u32> {
    match release
        .split_once('.')
        .map(|(major, minor)| (major.parse(), minor.parse::<u32>()))
    {
        Some((Ok(major), Ok(_))) => Ok(major),
        _ => bail!("`{release}` is not a CUDA release; write it like 13.2"),
    }
}

/// The package and version that hold the headers of `release`.
fn header_wheel(release: &str) -> Result<(String, String)> {
    let major = major(release)?;
    // NVIDIA dropped the suffix from its package names with CUDA 13.
    let package = match major {
        ..13 => format!("nvidia-cuda-runtime-cu{major}"),
        _ => "nvidia-cuda-runtime".to_owned(),
    };
    let version = match PINNED_HEADERS.iter().find(|(known, _)| *known == release) {
        Some((_, version)) => (*version).to_owned(),
        None => format!("{release}.*"),
    };
    Ok((package, version))
}

/// The Python interpreter.
fn python() -> Command {
    Command::new(if cfg!(windows) { "python" } else { "python3" })
}

#[cfg(test)]
mod tests {
    use super::header_wheel;

    #[test]
    fn known_releases_are_pinned_and_others_take_their_newest_wheel() {
        let wheel = |release| header_wheel(release).map(|(name, version)| name + " " + &version);
        assert_eq!(wheel("11.8").unwrap(), "nvidia-cuda-runtime-cu11 11.8.89");
        assert_eq!(wheel("12.4").unwrap(), "nvidia-cuda-runtime-cu12 12.4.*");
        assert_eq!(wheel("14.0").unwrap(), "nvidia-cuda-runtime 14.0.*");
    }

    #[test]
    fn a_malformed_release_is_refused() {
        for release in ["13", "13.2.1", "../13.2", ""] {
            assert!(header_wheel(release).is_err(), "{release}");
        }
    }
}
