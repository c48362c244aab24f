//! What the author says about one file of kernels.

use super::names;
use crate::Result;
use crate::error::invalid;
use crate::message::brief;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// A `.cu` file of a [`Build`](super::Build), with what its kernels' signatures cannot say.
///
/// ```
/// use cuda_safe_compile::KernelFile;
///
/// let file = KernelFile::new("kernels/physics.cu")
///     .instantiate("sum<float>")
///     .block("sum_float", [256, 1, 1], 0)
///     .map_struct("Particle", "crate::Particle", ["position", "mass"])
///     .mark_unsafe("tuned_step");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct KernelFile {
    pub(super) path: PathBuf,
    module: Option<String>,
    pub(super) instances: BTreeSet<String>,
    pub(super) structs: Vec<StructMapping>,
    /// The threads and the dynamic shared memory of each method that has declared them.
    pub(super) blocks: BTreeMap<String, ([u32; 3], u32)>,
    pub(super) marked_unsafe: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub(super) struct StructMapping {
    pub(super) cpp: String,
    pub(super) rust: String,
    pub(super) fields: Vec<String>,
}

impl KernelFile {
    /// Takes a path, which in a build script starts from the crate's folder.
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self {
            path: path.as_ref().into(),
            module: None,
            instances: BTreeSet::new(),
            structs: Vec::new(),
            blocks: BTreeMap::new(),
            marked_unsafe: BTreeSet::new(),
        }
    }

    /// Gives the module another name than the file's.
    pub fn module(mut self, name: impl Into<String>) -> Self {
        self.module = Some(name.into());
        self
    }

    /// Compiles a template for some arguments. `image::blur<float, 3>` gets the method `image_blur_float_3`.
    #[doc(alias = "template")]
    pub fn instantiate(mut self, name: impl Into<String>) -> Self {
        self.instances.insert(name.into());
        self
    }

    /// Makes the Rust type `rust` stand for the struct `cpp`, as a parameter or as an element.
    ///
    /// `fields` names all of the struct's fields, and none may be a pointer. The Rust type must be `Pod`, of the same
    /// size, and have each of those fields with the same name, type and offset. If not, your crate does not compile.
    pub fn map_struct(
        mut self,
        cpp: impl Into<String>,
        rust: impl Into<String>,
        fields: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        self.structs.push(StructMapping {
            cpp: cpp.into(),
            rust: rust.into(),
            fields: fields.into_iter().map(Into::into).collect(),
        });
        self
    }

    /// Declares the only block in which a method's kernel runs: its threads along x, y and z, and its bytes of
    /// dynamic shared memory. A kernel with any shared memory needs that to have a safe method.
    pub fn block(
        mut self,
        method: impl Into<String>,
        threads: [u32; 3],
        shared_memory: u32,
    ) -> Self {
        self.blocks.insert(method.into(), (threads, shared_memory));
        self
    }

    /// Makes a method `unsafe`, since its kernel is not right for every argument and grid. That is the usual case for
    /// one that indexes with `unchecked`, or through `data`.
    pub fn mark_unsafe(mut self, method: impl Into<String>) -> Self {
        self.marked_unsafe.insert(method.into());
        self
    }

    pub(super) fn module_name(&self) -> String {
        let stem = self.path.file_stem().unwrap_or_default();
        let name = (self.module.clone()).unwrap_or_else(|| names::joined(&stem.to_string_lossy()));
        // The name of a file cannot be raw.
        match names::escaped(&name, &[]) == name {
            true => name,
            false => name + "_",
        }
    }

    /// Returns all that the output depends on.
    pub(super) fn fingerprint(&self) -> String {
        let name = self.path.file_name();
        let said = (
            &self.instances,
            &self.structs,
            &self.blocks,
            &self.marked_unsafe,
        );
        format!("{name:?} {said:?}")
    }

    /// Refuses any text that could be more than a name, where it goes into C++ or Rust.
    pub(super) fn validate(&self) -> Result<()> {
        let path = self.path.display();
        let require = |is_good: bool, text: &str, what: &str| match is_good {
            true => Ok(()),
            false => Err(invalid!("{path}: {:?} is not {what}", brief(text))),
        };
        let module = self.module_name();
        let what = "a name for a module; give one with KernelFile::module";
        require(names::is_identifier(&module), &module, what)?;
        for name in &self.instances {
            require(names::is_type(name), name, "the name of a kernel")?;
        }
        for StructMapping { cpp, rust, fields } in &self.structs {
            require(names::is_type(cpp), cpp, "the name of a struct")?;
            require(names::is_type(rust), rust, "the name of a Rust type")?;
            require(!fields.is_empty(), cpp, "listed with its fields")?;
            let mut seen = BTreeSet::new();
            for field in fields {
                let is_good = names::is_identifier(field) && seen.insert(field);
                require(is_good, field, "the name of a further field")?;
            }
        }
        for (method, (threads, _)) in &self.blocks {
            let count = threads.iter().copied().fold(1, u32::saturating_mul);
            require(
                (1..=1024).contains(&count),
                method,
                "given a block of 1 to 1,024 threads",
            )?;
        }
        Ok(())
    }
}

impl<P: AsRef<Path>> From<P> for KernelFile {
    fn from(path: P) -> Self {
        Self::new(path)
    }
}
