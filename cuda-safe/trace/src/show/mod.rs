//! Showing a trace: in words, for Perfetto, and as a picture.

mod chrome;
mod picture;
mod rows;
mod summary;
mod words;

pub(crate) use words::{printable, quoted};

use crate::Trace;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

impl Trace {
    /// Writes it to a file: as a [picture](Self::write_svg) if the name ends in `.svg`, and otherwise
    /// [for Perfetto](Self::write_json).
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let mut file = BufWriter::new(File::create(&path)?);
        match path.as_ref().extension() {
            Some(it) if it.eq_ignore_ascii_case("svg") => self.write_svg(&mut file),
            _ => self.write_json(&mut file),
        }?;
        file.flush()
    }
}
