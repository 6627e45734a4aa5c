//! Escapes untrusted text, such as a tenant's names and a server's messages.
//!
//! Such text may hold characters that control a terminal, begin a forged line or reorder what is around them. They are
//! written as escapes where text leaves the program: standard output, errors, the log, events and pages. The escapes
//! are those of JSON, so a JSON document means the same afterwards.

use std::fmt::Write;

/// Escapes text that must stay on one line.
pub fn printable(text: &str) -> String {
    escape(text, |_| false)
}

/// Escapes a whole output, and keeps its line breaks and tabs.
pub fn printable_lines(text: &str) -> String {
    escape(text, |character| matches!(character, '\n' | '\t'))
}

/// Whether a name can stand in a suggested command as it is. No shell reads anything into it, and no program takes it
/// for a flag. The name of nearly every Kubernetes object is of this form.
pub fn is_plain_word(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

/// Returns the name for a suggested command, or a placeholder if it is no plain word.
pub fn operand(name: &str) -> &str {
    if is_plain_word(name) { name } else { "NAME" }
}

fn escape(text: &str, is_kept: impl Fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            _ if !affects_display(character) || is_kept(character) => escaped.push(character),
            '\n' => escaped.push_str("\\n"),
            '\t' => escaped.push_str("\\t"),
            _ => {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    let _ = write!(escaped, "\\u{unit:04x}");
                }
            }
        }
    }
    escaped
}

fn affects_display(character: char) -> bool {
    let sets_direction =
        matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let breaks_the_line = matches!(character, '\u{2028}' | '\u{2029}');
    let is_invisible = matches!(character, '\u{200b}' | '\u{2060}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}');
    character.is_control() || sets_direction || breaks_the_line || is_invisible
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_affects_a_display_is_escaped_and_all_else_is_kept() {
        assert_eq!(printable("a\u{1b}[2J\r\n\u{9b}\u{202e}b"), r"a\u001b[2J\u000d\n\u009b\u202eb");
        assert_eq!(printable_lines("a\tb\n\u{7}\n"), "a\tb\n\\u0007\n");
        assert_eq!(printable(r#"données 数据 שלום "\d+""#), r#"données 数据 שלום "\d+""#);
    }

    #[test]
    fn json_means_the_same_afterwards() {
        let text = String::from_iter(('\0'..'\u{2100}').chain(['\\', '\u{202e}', '\u{e0041}']));
        let escaped = printable(&serde_json::to_string(&text).unwrap());
        assert!(!escaped.contains(affects_display));
        assert_eq!(serde_json::from_str::<String>(&escaped).unwrap(), text);
    }

    #[test]
    fn only_a_name_that_a_shell_leaves_alone_is_a_plain_word() {
        assert!(is_plain_word("data-db-0.v2"));
        for name in ["", "--all", "a b", "a;b", "$(id)", "a`b`", "a\nb", "~", "a*"] {
            assert!(!is_plain_word(name), "{name:?}");
        }
    }
}
