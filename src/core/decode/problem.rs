//! Turns JSON decoding errors into messages that help a user to correct a file.

use serde_json::{Deserializer, Error, Value};

/// Returns an error's message without the line and column that `serde_json` appends.
pub fn json_error_cause(error: &Error) -> String {
    let message = error.to_string();
    let position = format!(" at line {} column {}", error.line(), error.column());
    message.strip_suffix(&position).unwrap_or(&message).to_owned()
}

/// Describes an error in one line of JSON, with the path of the field in place of the column.
pub(super) fn describe_with_path(error: &Error, json: &str) -> String {
    if error.line() != 1 {
        return error.to_string();
    }
    format!("{}: {}{}", path_at(json, error.column()), json_error_cause(error), quoting_advice(error))
}

/// Finds the path of the field at a column, by parsing only the text before it. That parse fails inside the same field.
fn path_at(json: &str, column: usize) -> String {
    let end = json.floor_char_boundary(column.saturating_sub(1));
    // What is left of a number or a literal is dropped, so that the field has no complete value.
    let before = json[..end].trim_end_matches(|character: char| character.is_ascii_alphanumeric() || character == '.');
    let parsed = serde_path_to_error::deserialize::<_, Value>(&mut Deserializer::from_str(before));
    let path = parsed.err().map(|error| error.path().to_string()).unwrap_or_default();
    path.trim_end_matches(".?").to_owned()
}

/// Returns the advice to append if text was expected, because YAML reads an unquoted `1` or `true` as another type.
pub fn quoting_advice(error: &Error) -> &'static str {
    // Serde gives the expected type only in the message.
    if json_error_cause(error).ends_with("expected a string") { "; put it in quotes" } else { "" }
}
