//! Compiling a file, and asking the compiler about its kernels and structs.
//!
//! A first run names the kernels. The second has probes after the source, and gives the code that is kept.

use super::compiler::{Architecture, Image, Job, Settings, Toolchain};
use super::declarations::Declarations;
use super::file::StructMapping;
use super::record::Record;
use super::{KernelFile, usage};
use crate::code::{Ptx, kernels_in};
use crate::error::invalid;
use crate::signature::{self, Signature, Signatures, Type};
use crate::{Error, Result};
use std::collections::{BTreeMap, BTreeSet, HashSet};

/// How the symbols of the kernels of CUB, Thrust and libcu++ start. Host code brings them in, and they get no method.
const NVIDIAS: [&str; 3] = ["_ZN3cub", "_ZN6thrust", "_ZN4cuda"];

/// All that is known about a file.
pub(super) struct Inspected {
    pub(super) images: Vec<Image>,
    pub(super) logs: BTreeSet<String>,
    pub(super) knows_its_headers: bool,
    pub(super) declarations: Declarations,
    pub(super) interface: Interface,
    /// The symbols of the kernels that use shared memory on any architecture.
    pub(super) use_shared_memory: BTreeSet<String>,
    /// Likewise for textures and surfaces.
    pub(super) use_images: BTreeSet<String>,
    /// Likewise for `threadIdx.y`, `blockIdx.y` and `blockIdx.z`.
    pub(super) use_indices: [BTreeSet<String>; 3],
}

/// What must be the same on every architecture.
#[derive(PartialEq)]
pub(super) struct Interface {
    /// By symbol.
    pub(super) kernels: BTreeMap<String, Option<Signature>>,
    /// One for each of the file's mappings.
    pub(super) structs: Vec<Struct>,
    pub(super) has_our_header: bool,
    pub(super) checks_indices: bool,
}

#[derive(PartialEq)]
pub(super) struct Struct {
    pub(super) itself: Type,
    pub(super) fields: Vec<Field>,
}

#[derive(PartialEq)]
pub(super) struct Field {
    pub(super) offset: usize,
    /// The lengths of an array, the outermost first.
    pub(super) lens: Vec<usize>,
    /// Its type without those.
    pub(super) of: Type,
}

pub(super) fn compile(
    toolchain: &Toolchain,
    file: &KernelFile,
    settings: &Settings,
    architectures: &[Architecture],
    record: &mut Record,
) -> Result<Inspected> {
    let saved = record.read(&file.path)?;
    let (mut declarations, mut seen) = (Declarations::default(), BTreeSet::new());
    declarations.add(&crate::text::decode(&saved));
    let mut run = |architecture: &Architecture, end: &str| {
        let architecture = &architecture.name;
        let image = toolchain.compile(Job {
            file,
            saved: &saved,
            end,
            settings,
            architecture,
        })?;
        for header in image
            .headers
            .iter()
            .flatten()
            .filter(|&header| seen.insert(header.clone()))
        {
            declarations.add(&crate::text::decode(&record.read(header)?));
        }
        Ok(image)
    };

    let (first, others) = (&architectures[0], &architectures[1..]);
    let plain = run(first, "")?;
    // A lambda's type has no name, and finding that out by trial takes several runs.
    let has_lambda = |symbol: &&str| {
        Signatures::default()
            .get(symbol)
            .is_some_and(|it| it.name.contains('{'))
    };
    let symbols = Vec::from_iter(own_kernels(&plain.ptx).filter(|symbol| !has_lambda(symbol)));
    let mut end = probes(file, &symbols);
    let mut images = vec![match run(first, &end) {
        Err(Error::Compile { .. }) => {
            run(first, &probes(file, &[])).map_err(blame_the_mappings)?;
            let compiles = &mut |some: &[&str]| run(first, &probes(file, some)).is_ok();
            end = probes(file, &those_that(compiles, &symbols));
            run(first, &end)?
        }
        image => image?,
    }];
    let interface = interface(&images[0], file)?;
    for architecture in others {
        let image = run(architecture, &end)?;
        if self::interface(&image, file)? != interface {
            return Err(invalid!(
                "{} has other kernels or types for {} than for {}; let only the kernels' bodies depend on __CUDA_ARCH__",
                file.path.display(),
                architecture.name,
                first.name
            ));
        }
        images.push(image);
    }
    let all = |users: fn(&str) -> HashSet<&str>| {
        images
            .iter()
            .flat_map(|image| users(&image.ptx))
            .map(String::from)
            .collect()
    };
    Ok(Inspected {
        logs: images.iter().map(|image| image.log.clone()).collect(),
        knows_its_headers: images.iter().all(|image| image.headers.is_some()),
        declarations,
        interface,
        use_shared_memory: all(usage::of_shared_memory),
        use_images: all(usage::of_images),
        use_indices: [
            all(usage::of_index::<0>),
            all(usage::of_index::<1>),
            all(usage::of_index::<2>),
        ],
        images,
    })
}

fn own_kernels(ptx: &str) -> impl Iterator<Item = &str> {
    kernels_in(ptx).filter(|symbol| !NVIDIAS.iter().any(|start| symbol.starts_with(start)))
}

/// Leaves out the kernels whose probes do not compile, as that of a template over a local type does not.
fn those_that<'a>(compile: &mut impl FnMut(&[&str]) -> bool, symbols: &[&'a str]) -> Vec<&'a str> {
    if symbols.len() < 2 {
        return Vec::new();
    }
    let halves = <[_; 2]>::from(symbols.split_at(symbols.len() / 2));
    let good = halves.map(|half| {
        if compile(half) {
            half.to_vec()
        } else {
            those_that(compile, half)
        }
    });
    good.concat()
}

fn blame_the_mappings(error: Error) -> Error {
    match error {
        Error::Compile { reason, log } => Error::Compile {
            reason: format!(
                "{reason}; it must be C++17 or later, and each map_struct must name a plain struct with all its fields"
            ),
            log,
        },
        other => other,
    }
}

/// Returns C++ that puts the signatures of some kernels into the PTX. What else we ask is spelled as the parameters
/// of functions that are only declared.
fn probes(file: &KernelFile, symbols: &[&str]) -> String {
    let mut text = format!(
        "\n\n#line 1 \"KernelFile::map_struct\"\n{}",
        include_str!("probe.cuh")
    );
    let mut asked = vec!["cuda_safe_header".to_owned()];
    for (index, StructMapping { cpp, fields, .. }) in file.structs.iter().enumerate() {
        let name = format!("cuda_safe_struct_{index}");
        text += &format!("using {name} = {cpp};\n");
        let (mut parameters, mut uses) = (String::new(), String::new());
        for (at, field) in fields.iter().enumerate() {
            text += &format!(
                "constexpr int {name}_at_{at} = offsetof({name}, {field});\n\
                 using {name}_{at} = cuda_safe_field<decltype({name}::{field}), {name}_at_{at}>;\n"
            );
            parameters += &format!(", {name}_{at}::place*, {name}_{at}::of*");
            uses += &format!(" (void) {field};");
        }
        // The binding compiles only if it names as many fields as there are, so none can hide.
        text += &format!(
            "static_assert(__is_trivially_copyable({name}), \"it must be trivially copyable\");\n\
             inline __device__ void {name}_count({name}& {name}_) {{ auto& [{}] = {name}_;{uses} }}\n\
             __device__ void {name}_fields({name}*{parameters});\n",
            fields.join(", ")
        );
        asked.push(format!("{name}_fields"));
    }
    text + &signature::probes(
        asked
            .iter()
            .map(String::as_str)
            .chain(symbols.iter().copied()),
    )
}

fn interface(image: &Image, file: &KernelFile) -> Result<Interface> {
    let signatures = Signatures::of_ptx(&Ptx::new(&image.ptx)?);
    let elements = |function: &str| -> Option<Vec<Type>> {
        let parameters = signatures.get(function)?.parameters;
        parameters
            .iter()
            .map(|pointer| pointer.element().cloned())
            .collect()
    };
    let read_struct = |(index, mapping): (usize, &StructMapping)| {
        let found = elements(&format!("cuda_safe_struct_{index}_fields")).and_then(|all| {
            let (itself, fields) = all.split_first()?;
            let fields = fields
                .as_chunks()
                .0
                .iter()
                .map(field)
                .collect::<Option<Vec<_>>>()?;
            let is_whole = itself.layout.is_some() && fields.len() == mapping.fields.len();
            is_whole.then(|| Struct {
                itself: itself.clone(),
                fields,
            })
        });
        found.ok_or_else(|| {
            invalid!(
                "{}: the compiler did not tell the layout of {}",
                file.path.display(),
                mapping.cpp
            )
        })
    };
    let markers = elements("cuda_safe_header").unwrap_or_default();
    let is_defined = |index: usize| {
        markers
            .get(index)
            .is_some_and(|marker| marker.layout.is_some())
    };
    Ok(Interface {
        kernels: own_kernels(&image.ptx)
            .map(|symbol| (symbol.into(), signatures.get(symbol)))
            .collect(),
        structs: file
            .structs
            .iter()
            .enumerate()
            .map(read_struct)
            .collect::<Result<_>>()?,
        has_our_header: is_defined(0),
        checks_indices: is_defined(1),
    })
}

/// Reads the two types that `cuda_safe_field` of `probe.cuh` gives.
fn field([place, of]: &[Type; 2]) -> Option<Field> {
    let numbers = place.name.split(|it: char| !it.is_ascii_digit());
    let mut numbers = numbers.filter_map(|number| number.parse().ok());
    Some(Field {
        offset: numbers.next()?,
        lens: numbers.filter(|&len| len > 0).collect(),
        of: of.clone(),
    })
}
