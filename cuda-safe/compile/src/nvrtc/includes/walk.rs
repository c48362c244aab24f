//! Following a program's includes, by the rules that NVRTC has for them.

use super::directives::{self, Doubt, Named, Scan};
use super::standard;
use crate::Error;
use crate::text::{self, TEXT};
use std::borrow::Cow;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// The index of the source.
pub(super) const SOURCE: usize = 0;
/// The index of a text that stands for the options: their macros, and the headers that they put first.
pub(super) const PRELUDE: usize = 1;

/// Where a text is from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// The source, or a header of the options.
    Memory,
    /// A file of the user's.
    File,
    /// One that is in a form that NVRTC cannot read.
    Converted,
    /// A file of NVIDIA's, in the toolkit's folder with this index.
    Toolkit(usize),
}

/// What a name leads to.
#[derive(Debug)]
pub(super) enum Target {
    /// The text with this index.
    Text(usize),
    /// One of our standard headers, by its own name.
    Standard(String),
    Missing,
}

pub(super) struct Include {
    pub(super) named: Named,
    pub(super) target: Target,
}

pub(super) struct Text<'a> {
    /// Its folder is the first place to look for a name in quotes.
    pub(super) name: PathBuf,
    pub(super) origin: Origin,
    pub(super) bytes: Cow<'a, [u8]>,
    pub(super) includes: Vec<Include>,
    /// Its names move into `includes` as they are followed.
    pub(super) scan: Scan,
}

impl<'a> Text<'a> {
    pub(super) fn new(name: impl Into<PathBuf>, origin: Origin, bytes: Cow<'a, [u8]>) -> Self {
        Self {
            name: name.into(),
            origin,
            scan: directives::scan(&bytes),
            bytes,
            includes: Vec::new(),
        }
    }

    pub(super) fn folder(&self) -> &Path {
        self.name.parent().unwrap_or(Path::new(""))
    }

    /// Returns the name under which NVRTC gets it from us: its own, if an `#include` can spell that.
    pub(super) fn supplied_name(&self) -> Cow<'_, str> {
        match (self.origin, self.spellable_name()) {
            (_, Some(name)) => name.into(),
            (Origin::Memory, _) => self.name.to_string_lossy(),
            _ => {
                let escaped = self.name.as_os_str().as_encoded_bytes().escape_ascii();
                escaped.to_string().replace('"', "x22").into()
            }
        }
    }

    pub(super) fn spellable_name(&self) -> Option<&str> {
        let has_both_ends = |name: &str| name.contains('"') && name.contains('>');
        (self.name.to_str()).filter(|name| !has_both_ends(name) && !name.contains(['\n', '\r']))
    }

    pub(super) fn is_nvidias(&self) -> bool {
        matches!(self.origin, Origin::Toolkit(_))
    }
}

pub(super) struct Walk<'a, 'b> {
    pub(super) texts: Vec<Text<'a>>,
    /// The texts that are headers in memory, by name.
    pub(super) headers: HashMap<&'a str, usize>,
    /// The texts that are files, by their real folder and their name.
    pub(super) files: HashMap<PathBuf, usize>,
    /// Whether a name in quotes is first looked for beside the text that has it.
    pub(super) looks_beside: bool,
    pub(super) folders: &'b [PathBuf],
    pub(super) toolkit: &'b [PathBuf],
}

impl<'a> Walk<'a, '_> {
    /// Returns the texts, followed by every file that they might include.
    pub(super) fn run(mut self) -> Vec<Text<'a>> {
        let mut index = 0;
        while index < self.texts.len() {
            for named in std::mem::take(&mut self.texts[index].scan.named) {
                match self.resolve(index, &named.name, named.is_quoted) {
                    Some(target) => self.texts[index].includes.push(Include { named, target }),
                    None => self.texts[index].scan.doubt = Doubt::Includes,
                }
            }
            index += 1;
        }
        self.texts
    }

    /// Gives nothing where only the compiler can tell what is included.
    fn resolve(&mut self, from: usize, name: &str, is_quoted: bool) -> Option<Target> {
        if let Some(&index) = self.headers.get(name) {
            return Some(Target::Text(index));
        }
        // An option's header is always looked for in the current folder.
        let looks_beside = self.looks_beside || from == PRELUDE;
        let from = &self.texts[from];
        let origin = if from.is_nvidias() {
            from.origin
        } else {
            Origin::File
        };
        let beside = ((is_quoted && looks_beside) || Path::new(name).is_absolute())
            .then(|| (from.folder(), origin));
        let users = self.folders.iter().map(|folder| (&**folder, Origin::File));
        let toolkit = self.toolkit.iter().enumerate();
        // A system's include folder may have both NVIDIA's headers and the host's C library.
        let ours = standard::own_name_of(name);
        let toolkit = (toolkit.filter(|_| ours.is_none()))
            .map(|(index, folder)| (&**folder, Origin::Toolkit(index)));
        let found = (beside.into_iter().chain(users).chain(toolkit))
            .map(|(folder, origin)| (folder.join(name), origin))
            .find(|(path, _)| is_includable(path));
        match found {
            Some((path, origin)) => self.read(&path, origin).map(Target::Text),
            None => Some(ours.map_or(Target::Missing, Target::Standard)),
        }
    }

    /// A file that cannot be read is the compiler's to report: it may never be included.
    fn read(&mut self, path: &Path, mut origin: Origin) -> Option<usize> {
        let path = std::path::absolute(path)
            .ok()
            .filter(|path| path.is_file())?;
        let identity = path.parent()?.canonicalize().ok()?.join(path.file_name()?);
        if let Some(&index) = self.files.get(&identity) {
            return Some(index);
        }
        let mut bytes = match text::read(&path, TEXT) {
            Err(too_large @ Error::InvalidArgument(_)) => {
                origin = Origin::Converted;
                refusal(&too_large).into()
            }
            read => read.ok()?,
        };
        if origin == Origin::File
            && let Cow::Owned(converted) = text::decode(&bytes)
        {
            (bytes, origin) = (converted, Origin::Converted);
        }
        self.files.insert(identity, self.texts.len());
        self.texts.push(Text::new(path, origin, bytes.into()));
        Some(self.texts.len() - 1)
    }
}

/// Returns what stands in for a file that is too large. NVRTC would read all of that, and this fails at
/// once, and only if it is reached.
pub(super) fn refusal(too_large: &Error) -> String {
    format!("#error {too_large}\n")
}

fn is_includable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_dir())
}
