//! Reads files and standard input as a stream of JSON or YAML documents, without holding their whole text.

use std::io::{BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use tideline_core::decode::json_error_cause;

use crate::files::source::{self, SizeLimit, explain_yaml};

/// A dump of 150,000 pods is 1 to 3 GiB.
const MAX_FILE_SIZE: SizeLimit =
    SizeLimit { bytes: 8 << 30, message: "8 GiB; dump fewer kinds, or use `tideline snapshot`" };
/// This much of a file's beginning is buffered, so that the YAML parser can start again if the file is not JSON.
const REPLAY_BUFFER_BYTES: u64 = 32 << 20;
/// The API server takes no object that is nested deeper.
const MAX_YAML_DEPTH: usize = 10_000;
/// The YAML parser recurses even through what it skips. Only the part of the stack that is used takes memory.
const YAML_STACK_BYTES: usize = 256 << 20;

/// What messages call the file.
pub(super) fn name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".into() } else { path.display().to_string() }
}

/// Returns the `.json`, `.yaml` and `.yml` files of a folder, in order. Any other path is returned as it is.
pub(super) fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let entries = path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", path.display()))?;
    files.retain(|file| {
        file.extension().is_some_and(|extension| extension == "json" || extension == "yaml" || extension == "yml")
    });
    files.sort();
    ensure!(!files.is_empty(), "{} has no .json, .yaml or .yml file", path.display());
    Ok(files)
}

/// Parses a file's documents as the type `Json`, and as the type `Yaml` if that fails.
///
/// Both parsers are needed: YAML does not let JSON values follow one another, as `cat` and `jq` print them, and its
/// parser is too slow for a large dump.
pub(super) fn documents<Json, Yaml, T>(path: &Path) -> Result<Vec<T>>
where
    Json: DeserializeOwned + Into<T>,
    Yaml: DeserializeOwned + Into<T> + Send,
{
    let name = name(path);
    let mut rest = source::open(path, MAX_FILE_SIZE).with_context(|| format!("cannot read {name}"))?;
    let mut start = Cursor::new(Vec::new());
    let buffered = rest
        .by_ref()
        .take(REPLAY_BUFFER_BYTES)
        .read_to_end(start.get_mut())
        .with_context(|| format!("cannot read {name}"))?;
    let json_error = match json::<Json>(start.by_ref().chain(&mut rest)) {
        Ok(documents) => return Ok(documents.into_iter().map(Into::into).collect()),
        Err(error) if start.position() == REPLAY_BUFFER_BYTES => bail!("{name}, {error}"),
        Err(error) => error,
    };
    // Aliases can make a small file stand for any amount of text.
    let max_text_bytes =
        if (buffered as u64) < REPLAY_BUFFER_BYTES { 8 * REPLAY_BUFFER_BYTES } else { MAX_FILE_SIZE.bytes };
    start.set_position(0);
    let as_yaml = std::thread::scope(|scope| {
        let parse = || yaml::<Yaml>(start.chain(rest), max_text_bytes as usize);
        let parser = std::thread::Builder::new().stack_size(YAML_STACK_BYTES).spawn_scoped(scope, parse);
        parser.map(|parser| parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    match as_yaml.context("cannot start the YAML parser")? {
        Ok(documents) => Ok(documents.into_iter().map(Into::into).collect()),
        Err(yaml_error) => bail!("cannot read {name} as JSON ({json_error}) or as YAML ({yaml_error})"),
    }
}

fn json<T: DeserializeOwned>(reader: impl Read) -> Result<Vec<T>, String> {
    let documents = serde_json::Deserializer::from_reader(BufReader::new(reader)).into_iter();
    documents.collect::<Result<_, _>>().map_err(|error| {
        let cause = if error.is_eof() { "it ends too soon; save it again".into() } else { json_error_cause(&error) };
        format!("line {}, column {}: {cause}", error.line(), error.column())
    })
}

fn yaml<T: DeserializeOwned>(mut reader: impl Read, max_text_bytes: usize) -> Result<Vec<T>, String> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        emit_comments: false,
        // Kubernetes reads a file mode such as 0644 as octal.
        legacy_octal_numbers: true,
        // The limit on the file's size bounds these counts. What aliases may expand to stays limited.
        budget: serde_saphyr::budget! {
            max_reader_input_bytes: None, max_depth: MAX_YAML_DEPTH, flow_nesting_limit: MAX_YAML_DEPTH,
            max_documents: usize::MAX, max_nodes: usize::MAX, max_events: usize::MAX,
            max_total_scalar_bytes: max_text_bytes,
        },
    };
    let documents = serde_saphyr::read_with_options(&mut reader, options);
    documents.collect::<Result<_, _>>().map_err(|error| explain_yaml(&error))
}
