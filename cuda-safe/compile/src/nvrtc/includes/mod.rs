//! What a program includes, and the headers that NVRTC has to be given for it.
//!
//! NVRTC finds files by itself, and does not tell which. A header in memory comes before any file, and
//! is matched by its spelling alone. So we follow the includes first, to learn which of our standard
//! headers would hide a file, which files need converting, and what a cached result depends on.

#![forbid(unsafe_code)]

mod directives;
mod encoding;
mod missing;
mod standard;
mod walk;

pub(super) use encoding::convert;
pub(super) use missing::advice;

use super::CompileOptions;
use super::cache::KeyBuilder;
use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use walk::{Include, Origin, Target, Text, Walk, is_includable};

/// A program with all that it might include.
pub(super) struct Sources<'a> {
    /// The source, then a text that includes the headers which options put before it, then the rest.
    texts: Vec<Text<'a>>,
    /// Whether NVRTC gets each of those from us, and not from the disk.
    is_supplied: Vec<bool>,
    /// The standard names that also mean something of the user's or of NVIDIA's.
    taken: HashSet<&'static str>,
}

const SOURCE: usize = 0;
const PRELUDE: usize = 1;

impl<'a> Sources<'a> {
    pub(super) fn gather(
        source: &'a [u8],
        options: &'a CompileOptions,
        toolkit: &[PathBuf],
    ) -> Self {
        let in_memory = |name: &Path, text: &'a [u8]| {
            // Editors on Windows start a file with a byte-order mark.
            let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
            Text::new(name, Origin::Memory, text.into())
        };
        let first = options
            .pre_includes()
            .map(|name| format!("#include \"{name}\"\n"));
        let prelude = Text::new(
            "",
            Origin::Memory,
            String::from_iter(first).into_bytes().into(),
        );
        let (mut texts, mut headers) = (
            vec![in_memory(options.source_name(), source), prelude],
            HashMap::new(),
        );
        for (name, text) in options.headers() {
            headers.insert(name, texts.len());
            texts.push(in_memory(name.as_ref(), text.as_bytes()));
        }
        let folders = &options.folders();
        let walk = Walk {
            texts,
            headers,
            files: HashMap::new(),
            looks_beside: options.looks_beside_the_source(),
            folders,
            toolkit,
        };
        let texts = walk.run();

        let includes = texts.iter().flat_map(|text| &text.includes);
        let found = includes.filter(|include| matches!(include.target, Target::Text(_)));
        let found = found
            .map(|include| &*include.name)
            .chain(options.headers().map(|(name, _)| name));
        let found = HashSet::<&str>::from_iter(found);
        let open_ended = texts
            .iter()
            .filter(|text| text.is_open_ended && !text.is_nvidias());
        let searched = open_ended
            .map(Text::folder)
            .chain(folders.iter().map(PathBuf::as_path));
        let is_taken = |name: &&str| {
            found.contains(name)
                || searched
                    .clone()
                    .any(|folder| is_includable(&folder.join(name)))
        };
        let mut sources = Self {
            taken: standard::names().filter(is_taken).collect(),
            is_supplied: (texts.iter())
                .map(|text| matches!(text.origin, Origin::Memory | Origin::Converted))
                .collect(),
            texts,
        };
        sources.supply_the_includers();
        sources
    }

    /// A file in which a name has to change cannot come from the disk, so its own name changes too.
    fn supply_the_includers(&mut self) {
        let has_to_change = |this: &Self, index: usize| {
            let text = &this.texts[index];
            !this.is_supplied[index]
                && !text.is_nvidias()
                && text
                    .includes
                    .iter()
                    .any(|include| this.new_name(include).is_some())
        };
        while let Some(index) = (0..self.texts.len()).rfind(|&index| has_to_change(self, index)) {
            self.is_supplied[index] = true;
        }
    }

    /// Returns the name under which NVRTC has an included text, if it would not find it as spelled.
    fn new_name<'b>(&'b self, include: &'b Include) -> Option<&'b [u8]> {
        match include.target {
            Target::Text(index)
                if (self.is_supplied[index] || self.is_hidden(&include.name))
                    && self.texts[index].origin != Origin::Memory =>
            {
                Some(self.texts[index].name.as_os_str().as_encoded_bytes())
            }
            Target::Standard(ref own) if self.taken.contains(&*include.name) => {
                Some(own.as_bytes())
            }
            _ => None,
        }
    }

    /// Returns whether a file that an option includes is supplied under `name`, and so hides its namesakes.
    fn is_hidden(&self, name: &str) -> bool {
        self.texts[PRELUDE].includes.iter().any(|first| {
            first.name == name
                && matches!(first.target, Target::Text(index) if self.is_supplied[index])
        })
    }

    fn renamed<'b>(&'b self, text: &'b Text<'_>) -> Cow<'b, [u8]> {
        let mut bytes = Cow::Borrowed(&*text.bytes);
        for include in text.includes.iter().rev() {
            if let Some(name) = self.new_name(include) {
                bytes
                    .to_mut()
                    .splice(include.place.clone(), [b"\"", name, b"\""].concat());
            }
        }
        bytes
    }

    /// Adds all that the compiler might read, or says why that is not known.
    pub(super) fn add_to(&self, key: &mut KeyBuilder, toolkit: &[PathBuf]) -> Result<(), String> {
        let mut listed = BTreeSet::new();
        for text in &self.texts {
            match (text.is_open_ended, text.origin) {
                (false, _) => {}
                // Thrust has macros choose among its own files.
                (true, Origin::Toolkit(index)) => drop(listed.insert(&toolkit[index])),
                (true, _) => {
                    let name = text.name.display();
                    return Err(format!(
                        "{name} has an include that only the compiler can follow, or one that cannot be read"
                    ));
                }
            }
            key.add(text.name.as_os_str().as_encoded_bytes());
            key.add(&text.bytes);
            key.add(format!(
                "{:?}",
                Vec::from_iter(text.includes.iter().map(|include| &include.target))
            ));
        }
        for (name, text) in self.headers() {
            key.add(name);
            key.add(text);
        }
        listed
            .into_iter()
            .for_each(|folder| key.add_listing(folder));
        Ok(())
    }

    /// Returns the source for NVRTC.
    pub(super) fn source(&self) -> Cow<'_, [u8]> {
        self.renamed(&self.texts[SOURCE])
    }

    /// Returns the name and the text of each header that NVRTC gets in memory.
    pub(super) fn headers(&self) -> Vec<(Vec<u8>, Cow<'_, [u8]>)> {
        let alias =
            |name: &str, own: &[u8]| (name.into(), [b"#include \"", own, b"\"\n"].concat().into());
        let mut headers: Vec<(Vec<u8>, _)> = Vec::new();
        for (text, _) in
            (self.texts.iter().zip(&self.is_supplied).skip(PRELUDE + 1)).filter(|(_, is)| **is)
        {
            headers.push((
                text.name.as_os_str().as_encoded_bytes().into(),
                self.renamed(text),
            ));
        }
        for include in &self.texts[PRELUDE].includes {
            let own = self
                .new_name(include)
                .filter(|own| *own != include.name.as_bytes());
            headers.extend(own.map(|own| alias(&include.name, own)));
        }
        for name in standard::names().filter(|name| !self.taken.contains(name)) {
            headers.extend(standard::own_name_of(name).map(|own| alias(name, own.as_bytes())));
        }
        let is_libcudacxx = |text: &Text<'_>| text.folder().ends_with("cuda/std");
        let ours = standard::texts(self.texts.iter().any(is_libcudacxx));
        headers.extend(ours.map(|(name, text)| (name.into(), text.into_bytes().into())));
        headers
    }
}
