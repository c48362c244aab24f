//! What a program includes, and the headers that NVRTC has to be given for it.
//!
//! NVRTC finds files by itself, and does not tell which. A header in memory comes before any file, and
//! is matched by its spelling alone. So we follow the includes first, to learn which of our standard
//! headers would hide a file, which files need converting, and what a cached result depends on.

#![forbid(unsafe_code)]

mod directives;
mod kernels;
mod lexer;
mod standard;
mod walk;

use super::CompileOptions;
use super::arguments::Parsed;
use super::cache::KeyBuilder;
use crate::Result;
use crate::text::{self, TEXT};
use directives::{Doubt, Named};
use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempDir;
use walk::{Include, Origin, PRELUDE, SOURCE, Target, Text, Walk};

/// A program with all that it might include.
pub(super) struct Sources<'a> {
    /// The source, the prelude, and then the rest.
    texts: Vec<Text<'a>>,
    /// Whether NVRTC gets each of those from us, and not from the disk.
    is_supplied: Vec<bool>,
    /// The standard names that also mean something of the user's or of NVIDIA's.
    taken: HashSet<&'static str>,
    /// The text of each header that an option puts first, by its name there.
    pre_included: HashMap<String, usize>,
    /// Whether the user's code includes files that we have not seen.
    is_open_ended: bool,
    /// Names that such an include may have, with the refusals that stand in for their files.
    too_large: Vec<(String, String)>,
}

impl<'a> Sources<'a> {
    pub(super) fn gather(
        source: &'a [u8],
        options: &'a CompileOptions,
        parsed: &Parsed<'_>,
        toolkit: &[PathBuf],
    ) -> Self {
        // A NUL is refused later, and must not pass for padding.
        let in_memory = |name: &Path, text: &'a [u8]| match text.contains(&0) {
            true => Text::new(name, Origin::Memory, text.into()),
            false => Text::new(name, Origin::Memory, text::decode(text)),
        };
        let mut texts = vec![in_memory(options.source_name(), source), prelude(parsed)];
        let mut headers = HashMap::new();
        for (name, text) in &options.headers {
            headers.insert(&**name, texts.len());
            texts.push(in_memory(name.as_ref(), text.as_bytes()));
        }
        let walk = Walk {
            texts,
            headers,
            files: HashMap::new(),
            looks_beside: parsed.looks_beside,
            folders: &parsed.folders,
            toolkit,
        };
        let texts = walk.run();

        let found = texts.iter().flat_map(found_in).map(|(name, _)| name);
        let found = found.chain(options.headers.keys().map(String::as_str));
        let taken = found.filter_map(|name| standard::names().find(|&ours| ours == name));
        let taken = taken.collect();
        let is_open_ended = users(&texts).any(|text| text.scan.doubt == Doubt::Includes);
        let mut sources = Self {
            taken,
            pre_included: (found_in(&texts[PRELUDE]).map(|(name, index)| (name.into(), index)))
                .collect(),
            is_open_ended,
            too_large: match is_open_ended {
                true => too_large_behind_macros(&texts, &parsed.folders),
                false => Vec::new(),
            },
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
        let (mut includers, mut changed) = (vec![Vec::new(); self.texts.len()], Vec::new());
        for (index, text) in self.texts.iter().enumerate() {
            found_in(text).for_each(|(_, included)| includers[included].push(index));
            if (text.includes.iter()).any(|include| self.new_name(include).is_some()) {
                changed.push(index);
            }
        }
        // Under another name than its own, a file has lost its neighbours. They all need one too.
        if !changed.is_empty() {
            changed.extend(
                (0..self.texts.len()).filter(|&index| self.texts[index].spellable_name().is_none()),
            );
        }
        while let Some(index) = changed.pop() {
            if !self.is_supplied[index] && !self.texts[index].is_nvidias() {
                self.is_supplied[index] = true;
                changed.append(&mut includers[index]);
            }
        }
    }

    /// Returns the name under which NVRTC has an included text, if it would not find it as spelled.
    fn new_name<'b>(&'b self, include: &'b Include) -> Option<Cow<'b, str>> {
        let name = &*include.named.name;
        match include.target {
            Target::Text(index) if self.texts[index].origin != Origin::Memory => {
                // A header that an option puts first may be supplied under its name there.
                let is_hidden = self
                    .pre_included
                    .get(name)
                    .is_some_and(|&first| first != index);
                (self.is_supplied[index] || is_hidden).then(|| self.texts[index].supplied_name())
            }
            Target::Standard(ref own) if self.taken.contains(name) && !self.is_open_ended => {
                Some(own.into())
            }
            _ => None,
        }
    }

    fn renamed<'b>(&'b self, text: &'b Text<'_>) -> Cow<'b, [u8]> {
        let (mut bytes, mut copied) = (Vec::new(), 0);
        for include @ Include { named, .. } in &text.includes {
            if let Some(name) = self.new_name(include) {
                bytes.extend(&text.bytes[copied..named.place.start]);
                // The `__has_include` of NVRTC 11.8 does not see headers in memory.
                bytes.extend(
                    if named.is_test {
                        "(1".into()
                    } else {
                        spelled(&name)
                    }
                    .bytes(),
                );
                let lines = memchr::memchr_iter(b'\n', &text.bytes[named.place.clone()]);
                bytes.extend(b"\\\n".repeat(lines.count()));
                copied = named.place.end;
            }
        }
        match copied {
            0 => Cow::Borrowed(&text.bytes),
            _ => [&bytes, &text.bytes[copied..]].concat().into(),
        }
    }

    /// Adds all that the compiler might read, or says why that is not known.
    pub(super) fn add_to(
        &self,
        key: &mut KeyBuilder,
        parsed: &Parsed<'_>,
        toolkit: &[PathBuf],
    ) -> Result<(), String> {
        if let Some(text) = users(&self.texts).find(|text| text.scan.doubt != Doubt::None) {
            let name = text.name.display();
            return Err(format!("only the compiler can tell what {name} depends on"));
        }
        let pieces = users(&self.texts).flat_map(|text| &text.scan.pieces);
        if directives::can_paste_a_test(&pieces.map(Vec::as_slice).collect()) {
            return Err("macros may paste a __has_include together".into());
        }
        let mut listed = BTreeSet::new();
        for text in &self.texts {
            // Thrust has macros choose among its own files.
            if let (Doubt::Includes, Origin::Toolkit(index)) = (text.scan.doubt, text.origin) {
                listed.insert(&toolkit[index]);
            }
            key.add(text.name.as_os_str().as_encoded_bytes());
            key.add(&text.bytes);
            let targets = Vec::from_iter(text.includes.iter().map(|include| &include.target));
            key.add(format!("{targets:?}"));
        }
        for (name, text) in self.headers() {
            key.add(name);
            key.add(text);
        }
        for folder in listed {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            for name in BTreeSet::from_iter(entries.map(|entry| entry.file_name())) {
                // The user's folders may have files of the same names, and come first.
                for folder in parsed.folders.iter().chain([folder]) {
                    key.add_listing(&folder.join(&name));
                }
            }
        }
        Ok(())
    }

    /// Returns the `extern "C"` kernels that the user's code seems to have.
    pub(super) fn kernels(&self) -> impl Iterator<Item = &str> {
        users(&self.texts).flat_map(|text| text.scan.kernels.iter().map(String::as_str))
    }

    /// Returns the user's files, unless there may be others.
    pub(super) fn files(&self) -> Option<Vec<PathBuf>> {
        let files = users(&self.texts).filter(|text| text.origin != Origin::Memory);
        (!self.is_open_ended).then(|| files.map(|text| text.name.clone()).collect())
    }

    /// Returns the source for NVRTC.
    pub(super) fn source(&self) -> Cow<'_, [u8]> {
        self.renamed(&self.texts[SOURCE])
    }

    /// Returns the name and the text of each header that NVRTC gets in memory.
    pub(super) fn headers(&self) -> Vec<(String, Cow<'_, [u8]>)> {
        let supplied = self.texts.iter().zip(&self.is_supplied).skip(PRELUDE + 1);
        let supplied = supplied.filter(|(_, is_supplied)| **is_supplied);
        let supplied = supplied.map(|(text, _)| (text.supplied_name().into(), self.renamed(text)));

        let is_libcudacxx = |text: &Text<'_>| text.folder().ends_with("cuda/std");
        let mut made = Vec::from_iter(standard::texts(self.texts.iter().any(is_libcudacxx)));
        for include @ Include { named, .. } in &self.texts[PRELUDE].includes {
            let own = self
                .new_name(include)
                .filter(|own| *own != named.name && !named.is_test);
            made.extend(own.map(|own| (named.name.clone(), directive_for(&own))));
        }
        if !self.is_open_ended {
            made.extend(standard::aliases().filter(|(name, _)| !self.taken.contains(&**name)));
        }
        made.extend(self.runtime_header());
        made.extend_from_slice(&self.too_large);
        let made = made
            .into_iter()
            .map(|(name, text)| (name, text.into_bytes().into()));
        supplied.chain(made).collect()
    }

    /// Returns a folder with the standard headers, if in memory they could hide a file that we have not seen.
    pub(super) fn standard_folder(&self) -> Result<Option<TempDir>> {
        self.is_open_ended.then(standard::write_aliases).transpose()
    }

    /// With nvcc, NVIDIA's `cuda_runtime.h` brings the C library's headers along. Returns a header that
    /// stands in for it and does the same, if the user's code includes it and has none of that name.
    fn runtime_header(&self) -> Option<(String, String)> {
        const NAME: &str = "cuda_runtime.h";
        let is_it = |&(name, _): &(&str, usize)| name == NAME;
        let (_, index) = users(&self.texts).flat_map(found_in).find(is_it)?;
        let (file, mut all) = (
            &self.texts[index],
            self.texts.iter().flat_map(found_in).filter(is_it),
        );
        let is_nvidias = !self.is_supplied[index] && file.folder().join("cuda_fp16.h").is_file();
        let path = (file.spellable_name())
            .filter(|_| is_nvidias && all.all(|(_, other)| other == index))?;
        let ours = standard::with_the_runtime(&self.taken).map(|own| directive_for(&own));
        Some((NAME.into(), directive_for(path) + &String::from_iter(ours)))
    }
}

/// Splits C++ into words, literals and single other bytes, without its comments.
pub(crate) fn for_each_token(text: &[u8], each: impl FnMut(&[u8])) {
    let spliced = lexer::Spliced::new(text);
    let mut lexer = lexer::Lexer::new(&spliced);
    std::iter::from_fn(|| lexer.token()).for_each(each);
}

fn prelude(parsed: &Parsed<'_>) -> Text<'static> {
    let define = |definition: &&str| format!("#define {}\n", definition.replacen('=', " ", 1));
    let macros = String::from_iter(parsed.macros.iter().map(define));
    let mut prelude = Text::new("an option", Origin::Memory, macros.into_bytes().into());
    prelude
        .scan
        .named
        .extend(parsed.pre_includes.iter().map(|&name| Named {
            name: name.into(),
            is_quoted: true,
            is_test: false,
            place: 0..0,
        }));
    prelude
}

/// Returns each string of a macro that names a file above the limit, with the refusal for that.
fn too_large_behind_macros(texts: &[Text<'_>], folders: &[PathBuf]) -> Vec<(String, String)> {
    let includers = users(texts).filter(|text| text.scan.doubt == Doubt::Includes);
    let beside = BTreeSet::from_iter(includers.map(Text::folder));
    let names = BTreeSet::from_iter(users(texts).flat_map(|text| &text.scan.macro_strings));
    let refuse = |name: &String| {
        let mut searched = (beside.iter().copied()).chain(folders.iter().map(PathBuf::as_path));
        let file = searched.find_map(|folder| folder.join(name).metadata().ok())?;
        Some((name.clone(), walk::refusal(&TEXT.check(file.len()).err()?)))
    };
    names.into_iter().filter_map(refuse).collect()
}

/// Returns the texts that are not NVIDIA's.
fn users<'a, 'b>(texts: &'b [Text<'a>]) -> impl Iterator<Item = &'b Text<'a>> {
    texts.iter().filter(|text| !text.is_nvidias())
}

/// Returns each name in a text that leads to another, with the index of that.
fn found_in<'a>(text: &'a Text<'_>) -> impl Iterator<Item = (&'a str, usize)> {
    text.includes
        .iter()
        .filter_map(|include| match include.target {
            Target::Text(index) => Some((&*include.named.name, index)),
            _ => None,
        })
}

/// A header's name has no escapes, so it must not contain what closes it.
fn spelled(name: &str) -> String {
    match name.contains('"') {
        true => format!("<{name}>"),
        false => format!("\"{name}\""),
    }
}

fn directive_for(name: &str) -> String {
    format!("#include {}\n", spelled(name))
}
