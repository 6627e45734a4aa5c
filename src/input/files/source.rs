//! Opens and parses the files that users name, with size limits and with errors that give the line.

use std::borrow::Cow;
use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytes;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{Error, Localizer, Location, Options, Spanned, UserMessageFormatter};
use tideline_core::text::suggestion;

/// The limit on a file that is held in memory whole, together with the files that it names.
const MAX_IN_MEMORY: SizeLimit = SizeLimit { bytes: 256 << 20, message: "256 MiB; check that it is the right file" };

/// The most that may be read from one file.
#[derive(Clone, Copy)]
pub struct SizeLimit {
    pub bytes: u64,
    /// The end of the error message: the limit in words, and what to do about it.
    pub message: &'static str,
}

impl SizeLimit {
    fn exceeded(self) -> io::Error {
        io::Error::other(format!("it is larger than the limit of {}", self.message))
    }
}

/// Opens a user's file as UTF-8 text. The name `-` stands for standard input.
pub fn open(path: &Path, limit: SizeLimit) -> io::Result<impl Read + Send + use<>> {
    let bytes: Box<dyn Read + Send> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else if path.metadata()?.len() > limit.bytes {
        return Err(limit.exceeded());
    } else {
        Box::new(File::open(path)?)
    };
    Ok(DecodeReaderBytes::new(SizeLimitedReader { bytes, limit, read: 0 }))
}

/// Applies the limit while reading, because the length of a pipe is not known beforehand.
struct SizeLimitedReader {
    bytes: Box<dyn Read + Send>,
    limit: SizeLimit,
    read: u64,
}

impl Read for SizeLimitedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        self.read += count as u64;
        if self.read > self.limit.bytes { Err(self.limit.exceeded()) } else { Ok(count) }
    }
}

/// A file that is held in memory whole.
pub struct Source {
    pub path: PathBuf,
    pub text: String,
    /// The size of this file and of the files read through [`Self::neighbour`]. A file that is named twice counts
    /// twice.
    total_bytes: Cell<usize>,
}

impl Source {
    pub fn new(path: PathBuf, text: String) -> Self {
        Self { total_bytes: text.len().into(), path, text }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = open(path, MAX_IN_MEMORY).and_then(io::read_to_string);
        Ok(Self::new(path.into(), text.with_context(|| format!("cannot read {}", path.display()))?))
    }

    /// Reads a file that this one names.
    pub fn neighbour(&self, name: &str) -> Result<Self> {
        let neighbour = Self::read(&self.beside(name))?;
        self.total_bytes.update(|bytes| bytes + neighbour.text.len());
        ensure!(
            self.total_bytes.get() as u64 <= MAX_IN_MEMORY.bytes,
            "with {name}, the files come to more than the limit of {} MiB in all",
            MAX_IN_MEMORY.bytes >> 20
        );
        Ok(neighbour)
    }

    /// Resolves a path relative to this file's folder.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(name)
    }

    /// Parses the file as YAML, and returns its last document.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let documents = serde_saphyr::from_multiple_with_options(&self.text, options());
        documents
            .map_err(|error| self.explain(&error))?
            .pop()
            .with_context(|| format!("{} is empty", self.path.display()))
    }

    /// Parses the file as YAML, and returns the documents that are not empty.
    pub fn documents(&self) -> Result<Vec<Spanned<Value>>> {
        let documents: Vec<Spanned<Value>> =
            serde_saphyr::from_multiple_with_options(&self.text, options()).map_err(|error| self.explain(&error))?;
        Ok(documents.into_iter().filter(|document| !document.value.is_null()).collect())
    }

    /// Returns the file and line of an item, for an error message.
    pub fn place<T>(&self, item: &Spanned<T>) -> String {
        format!("{}, line {}", self.path.display(), item.referenced.line())
    }

    fn explain(&self, error: &Error) -> anyhow::Error {
        let separator = if error.location().is_some() { "," } else { ":" };
        anyhow!("{}{separator} {}", self.path.display(), explain_yaml(error, 0))
    }
}

/// Describes a YAML error, starting with its line and column if it has them. `line_offset` is added to the line.
pub fn explain_yaml(error: &Error, line_offset: u64) -> String {
    if let Error::IOError { cause } = error {
        let advice = if cause.kind() == io::ErrorKind::InvalidData { "; unpack it, or save it as UTF-8" } else { "" };
        return format!("{cause}{advice}");
    }
    let Some(location) = error.location() else { return error.to_string() };
    let cause = match error {
        Error::SerdeUnknownField { field, expected, .. } => {
            format!("unknown key {field:?}{}", suggestion(field, expected.iter().copied()))
        }
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            format!("unknown value {variant:?}{}", suggestion(variant, expected.iter().copied()))
        }
        _ => error.render_with_formatter(&UserMessageFormatter.with_localizer(&WithoutLocation)),
    };
    format!("line {}, column {}: {cause}", location.line() + line_offset, location.column())
}

/// Keeps the YAML parser from appending the location to its message, because [`explain_yaml`] puts it first.
struct WithoutLocation;

impl Localizer for WithoutLocation {
    fn attach_location<'a>(&self, message: Cow<'a, str>, _: Location) -> Cow<'a, str> {
        message
    }
}

fn options() -> Options {
    serde_saphyr::options! {
        with_snippet: false,
        // Kubernetes reads a file mode such as 0644 as octal.
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! { max_documents: 100_000, max_nodes: 20_000_000, max_events: 50_000_000 },
    }
}
