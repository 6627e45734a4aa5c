//! A YAML file, and errors that point into it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use encoding_rs_io::DecodeReaderBytes;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{Error, Options, Spanned};

use crate::spelling::suggestion;

pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let mut text = String::new();
        File::open(path)
            .and_then(|file| DecodeReaderBytes::new(file).read_to_string(&mut text))
            .map_err(|error| match error.kind() {
                std::io::ErrorKind::InvalidData => anyhow!("it is neither UTF-8 nor UTF-16; save it as UTF-8"),
                _ => error.into(),
            })
            .with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Self { path: path.to_owned(), text })
    }

    /// A file that this one names.
    pub fn neighbour(&self, name: &str) -> Result<Self> {
        Self::read(&self.beside(name))
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(name)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let documents = serde_saphyr::from_multiple_with_options(&self.text, options());
        documents
            .map_err(|error| self.explain(&error))?
            .pop()
            .with_context(|| format!("{} is empty", self.path.display()))
    }

    /// Without the empty ones.
    pub fn documents(&self) -> Result<Vec<Spanned<Value>>> {
        let documents: Vec<Spanned<Value>> =
            serde_saphyr::from_multiple_with_options(&self.text, options()).map_err(|error| self.explain(&error))?;
        Ok(documents.into_iter().filter(|document| !document.value.is_null()).collect())
    }

    pub fn place<T>(&self, item: &Spanned<T>) -> String {
        format!("{}, line {}", self.path.display(), item.referenced.line())
    }

    fn explain(&self, error: &Error) -> anyhow::Error {
        explain_yaml(self.path.display(), error)
    }
}

pub fn explain_yaml(path: impl std::fmt::Display, error: &Error) -> anyhow::Error {
    let Some(at) = error.location() else { return anyhow!("{path}: {error}") };
    let cause = match error {
        Error::SerdeUnknownField { field, expected, .. } => {
            format!("unknown key {field:?}{}", suggestion(field, expected.iter().copied()))
        }
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            format!("unknown value {variant:?}{}", suggestion(variant, expected.iter().copied()))
        }
        _ => {
            let words = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            words.replace(&format!(" at line {}, column {}", at.line(), at.column()), "")
        }
    };
    anyhow!("{path}, line {}, column {}: {cause}", at.line(), at.column())
}

fn options() -> Options {
    serde_saphyr::options! {
        with_snippet: false,
        // As Kubernetes reads a file mode such as 0644.
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! { max_documents: 100_000, max_nodes: 20_000_000, max_events: 50_000_000 },
    }
}
