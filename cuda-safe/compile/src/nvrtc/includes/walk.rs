//! Following a program's includes, by the rules that NVRTC has for them.

use super::directives::{self, Directive};
use super::{encoding, standard};
use crate::text::{self, TEXT};
use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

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
    pub(super) place: Range<usize>,
    pub(super) name: String,
    pub(super) target: Target,
}

pub(super) struct Text<'a> {
    /// Its folder is the first place to look for a name in quotes.
    pub(super) name: PathBuf,
    pub(super) origin: Origin,
    pub(super) bytes: Cow<'a, [u8]>,
    pub(super) includes: Vec<Include>,
    /// Whether it may include a file that is not among those.
    pub(super) is_open_ended: bool,
}

impl<'a> Text<'a> {
    pub(super) fn new(name: impl Into<PathBuf>, origin: Origin, bytes: Cow<'a, [u8]>) -> Self {
        Self {
            name: name.into(),
            origin,
            bytes,
            includes: Vec::new(),
            is_open_ended: false,
        }
    }

    pub(super) fn folder(&self) -> &Path {
        self.name.parent().unwrap_or(Path::new(""))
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
            for directive in directives::find(&self.texts[index].bytes) {
                // NVIDIA's headers wrap the test in a macro, and ask only about the host's headers.
                if directive == Directive::ComputedTest && self.texts[index].is_nvidias() {
                    continue;
                }
                match self.follow(index, directive) {
                    Some(include) => self.texts[index].includes.push(include),
                    None => self.texts[index].is_open_ended = true,
                }
            }
            index += 1;
        }
        self.texts
    }

    /// Gives nothing where only the compiler can tell what is included.
    fn follow(&mut self, from: usize, directive: Directive) -> Option<Include> {
        let Directive::Named(place) = directive else {
            return None;
        };
        let spelled = str::from_utf8(&self.texts[from].bytes[place.clone()]).ok()?;
        let (name, is_quoted) = (
            spelled[1..spelled.len() - 1].to_owned(),
            spelled.starts_with('"'),
        );
        let target = self.resolve(from, &name, is_quoted)?;
        Some(Include {
            place,
            name,
            target,
        })
    }

    fn resolve(&mut self, from: usize, name: &str, is_quoted: bool) -> Option<Target> {
        if let Some(&index) = self.headers.get(name) {
            return Some(Target::Text(index));
        }
        let from = &self.texts[from];
        let origin = if from.is_nvidias() {
            from.origin
        } else {
            Origin::File
        };
        let beside = ((is_quoted && self.looks_beside) || Path::new(name).is_absolute())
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
        let mut bytes = text::read(&path, TEXT).ok()?;
        if origin == Origin::File
            && let Some(converted) = encoding::convert(&bytes)
        {
            (bytes, origin) = (converted, Origin::Converted);
        }
        self.files.insert(identity, self.texts.len());
        self.texts.push(Text::new(path, origin, bytes.into()));
        Some(self.texts.len() - 1)
    }
}

pub(super) fn is_includable(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_dir())
}
