//! Files and standard input as a stream of JSON or YAML documents, however large.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

use crate::source::explain_yaml;

/// Of one file. A dump of 150,000 pods is 1 to 3 GiB.
const LARGEST_GIB: u64 = 8;
const DEEPEST: usize = 128;
/// A file up to this size is held whole, so that it can be tried as JSON and then as YAML.
const SMALL: u64 = 32 << 20;

pub(super) fn name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

/// A folder stands for its `.json`, `.yaml` and `.yml` files.
pub(super) fn unfold(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", path.display()))?;
    files.retain(|file| file.extension().is_some_and(|ending| ["json", "yaml", "yml"].iter().any(|it| ending == *it)));
    files.sort();
    ensure!(!files.is_empty(), "{} has no .json, .yaml or .yml file", path.display());
    Ok(files)
}

pub(super) fn documents<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let name = name(path);
    let mut rest = open(path).with_context(|| format!("cannot read {name}"))?;
    let mut start = Vec::new();
    rest.by_ref().take(SMALL).read_to_end(&mut start).with_context(|| format!("cannot read {name}"))?;
    let is_text =
        |bytes: &[u8]| !bytes.contains(&0) && str::from_utf8(bytes).err().is_none_or(|it| it.error_len().is_none());
    ensure!(
        is_text(&start),
        "{name} is neither UTF-8 nor UTF-16 with a byte order mark; unpack it, or save it as UTF-8"
    );
    let Some(first) = start.trim_ascii_start().first() else { bail!("{name} is empty") };
    let (is_json, is_whole) = (b"{[".contains(first), (start.len() as u64) < SMALL);
    match (is_json, is_whole) {
        (true, true) => json(&mut &start[..], &name).or_else(|error| yaml(&mut &start[..], &name).map_err(|_| error)),
        (true, false) => json(&mut Cursor::new(start).chain(rest), &name),
        (false, _) => yaml(&mut Cursor::new(start).chain(rest), &name),
    }
}

fn open(path: &Path) -> Result<impl Read + use<>> {
    let raw: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        let file = File::open(path)?;
        ensure!(file.metadata()?.len() <= LARGEST_GIB << 30, too_large());
        Box::new(file)
    };
    let limited = Limited { inner: raw, left: LARGEST_GIB << 30 };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(limited))
}

fn too_large() -> String {
    format!("it is larger than the limit of {LARGEST_GIB} GiB; dump fewer kinds, or use `tideline snapshot`")
}

struct Limited {
    inner: Box<dyn Read>,
    left: u64,
}

impl Read for Limited {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        self.left = self.left.checked_sub(read as u64).ok_or_else(|| io::Error::other(too_large()))?;
        Ok(read)
    }
}

fn json<T: DeserializeOwned>(reader: &mut dyn Read, name: &str) -> Result<Vec<T>> {
    let documents = serde_json::Deserializer::from_reader(BufReader::new(reader)).into_iter();
    documents.collect::<Result<_, _>>().map_err(|error| {
        let (line, column, words) = (error.line(), error.column(), error.to_string());
        let cause = match words.split(" at line ").next().unwrap_or_default() {
            _ if error.is_eof() => "it ends too soon; save it again".into(),
            "recursion limit exceeded" => format!("it is nested deeper than the limit of {DEEPEST} levels"),
            cause => cause.to_owned(),
        };
        anyhow!("{name}, line {line}, column {column}: {cause}")
    })
}

fn yaml<T: DeserializeOwned>(mut reader: &mut dyn Read, name: &str) -> Result<Vec<T>> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        // As Kubernetes reads a file mode such as 0644.
        legacy_octal_numbers: true,
        // The limit on the file bounds these. What aliases may expand to stays limited.
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None, max_depth: DEEPEST, max_documents: usize::MAX, max_nodes: usize::MAX,
            max_events: usize::MAX, max_total_scalar_bytes: (LARGEST_GIB << 30) as usize,
        },
    };
    let documents = serde_saphyr::read_with_options(&mut reader, options);
    documents.collect::<Result<_, _>>().map_err(|error| explain_yaml(name, &error))
}
