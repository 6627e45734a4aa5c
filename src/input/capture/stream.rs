//! Reads files and standard input as a stream of JSON or YAML documents, without holding their whole text.

use std::io::{BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use tideline_core::decode::json_error_cause;

use super::parallel;
use super::yaml_pieces::{Piece, Pieces};
use crate::files::source::{self, SizeLimit, explain_yaml};

/// A dump of 150,000 pods is 1 to 3 GiB.
const MAX_FILE_SIZE: SizeLimit =
    SizeLimit { bytes: 8 << 30, message: "8 GiB; dump fewer kinds, or use `tideline snapshot`" };
/// This much of a file's beginning is buffered, so that the YAML parser can start again if the file is not JSON.
const REPLAY_BUFFER_BYTES: u64 = 32 << 20;
/// The API server takes no object that is nested deeper.
const MAX_YAML_DEPTH: usize = 10_000;
const YAML_PIECE_BYTES: usize = 256 << 10;

/// A document that can be put together from the [`Pieces`] of a long YAML list.
pub(super) trait Append {
    fn append(&mut self, next_part: Self);
}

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
    Yaml: DeserializeOwned + Into<T> + Append + Send,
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
    match parallel::with_large_stack(|| yaml::<Yaml>(start.chain(rest), YAML_PIECE_BYTES, max_text_bytes as usize)) {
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

fn yaml<T: DeserializeOwned + Append + Send>(
    reader: impl Read,
    piece_bytes: usize,
    max_text_bytes: usize,
) -> Result<Vec<T>, String> {
    let mut pieces = Pieces::new(reader, piece_bytes);
    let parse = |Piece { text, line_offset }: Piece<String>| {
        serde_saphyr::from_multiple_with_options(&text, yaml_options(max_text_bytes))
            .map_err(|error| explain_yaml(&error, line_offset))
    };
    let parsed = parallel::map(&mut pieces, parse).map_err(|error| error.to_string())?;
    let mut parsed: Vec<Vec<T>> = parsed.into_iter().collect::<Result<_, _>>()?;

    let Piece { mut text, line_offset } = pieces.into_last();
    let last = serde_saphyr::read_with_options(&mut text, yaml_options(max_text_bytes)).collect::<Result<_, _>>();
    parsed.push(last.map_err(|error| explain_yaml(&error, line_offset))?);

    // Each cut splits one document, so the first document of a piece is the rest of the one before it.
    let mut documents: Vec<T> = Vec::new();
    for mut of_piece in parsed.into_iter().map(Vec::into_iter) {
        if let Some(cut) = documents.last_mut()
            && let Some(next_part) = of_piece.next()
        {
            cut.append(next_part);
        }
        documents.extend(of_piece);
    }
    Ok(documents)
}

fn yaml_options(max_text_bytes: usize) -> serde_saphyr::Options {
    serde_saphyr::options! {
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
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    impl Append for Value {
        fn append(&mut self, next_part: Self) {
            for (key, value) in next_part.as_object().unwrap().clone() {
                match (&mut self[key], value) {
                    (Value::Array(items), Value::Array(more)) => items.extend(more),
                    (field, value) => *field = value,
                }
            }
        }
    }

    /// The entries of a list, some of which look like a place to cut. The last three stop the cuts, or are errors.
    const ENTRIES: [&str; 14] = [
        "- a\n",
        "- name: b\n  items:\n  - nested\n",
        "- |+\n  items:\n  - text\n\n",
        "- \"folded\n  - text\"\n",
        "- [c,\n  d]\n",
        "-\n  late: e\n",
        "- run && wait &> log &\n",
        "# - comment\n",
        "\n",
        "- 0644\n",
        "- é\n",
        "- {shared: &anchor f}\n",
        "- *anchor\n",
        "- g: h: i\n",
    ];

    fn document() -> impl Strategy<Value = String> {
        let entry = prop_oneof![20 => 0..ENTRIES.len() - 3, 1 => ENTRIES.len() - 3..ENTRIES.len()];
        let entries = prop::collection::vec(entry.prop_map(|index| ENTRIES[index]), 0..12);
        let before = prop::sample::select(&["", "apiVersion: v1\n", "first:\n- 1\n- 2\n"][..]);
        let after = prop::sample::select(&["", "kind: List\n", "last:\n- 3\n- 4\n", "...\n---\n- 5\n- 6\n"][..]);
        (before, entries, after)
            .prop_map(|(before, entries, after)| [before, "items:\n", &entries.concat(), after].concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn yaml_reads_the_same_in_pieces_as_whole(
            documents in prop::collection::vec(document(), 1..4),
            line_end in prop::sample::select(&["\n", "\r\n"][..]),
            piece_bytes in 1..60_usize,
        ) {
            let text = documents.join("---\n").replace('\n', line_end);
            let read = |piece_bytes| yaml::<Value>(text.as_bytes(), piece_bytes, usize::MAX);
            prop_assert_eq!(read(piece_bytes), read(usize::MAX));
        }
    }

    #[test]
    fn a_list_is_cut_before_each_entry_until_an_anchor_comes() {
        let text = "apiVersion: v1\nitems:\n- a && b\n- c\n- &d e\n- *d\n";
        let pieces = Pieces::new(text.as_bytes(), 1).map(|piece| piece.unwrap().text);
        assert_eq!(Vec::from_iter(pieces), ["apiVersion: v1\nitems:\n", "items:\n- a && b\n"]);
    }
}
