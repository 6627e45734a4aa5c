//! The `priorities` key of the priority ConfigMap: a YAML map from a number to patterns for group names.

mod re2;

use std::collections::BTreeMap;
use std::fmt;

use regex::Regex;
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};
use serde_saphyr::DuplicateKeyPolicy;

/// Patterns for group names, each with its priority.
#[derive(Clone, Debug)]
pub struct Priorities {
    highest_first: Vec<(i64, Regex)>,
}

/// Why the priority ConfigMap cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PrioritiesError {
    /// The ConfigMap lacks the `priorities` key.
    #[error("the ConfigMap has no priorities key")]
    MissingKey,
    /// The value holds no YAML document.
    #[error("the priorities key is empty")]
    Empty,
    /// The value is not YAML of the expected form. The text is the parser's message.
    #[error("priorities must map whole numbers to lists of patterns, as in `10: [\".*\"]`: {0}")]
    Yaml(String),
    /// A pattern is not a valid regular expression.
    #[error("{pattern:?} under priority {priority} is not a regular expression: {cause}")]
    Pattern {
        /// The priority under which the pattern is listed.
        priority: i64,
        /// The pattern as it was written.
        pattern: String,
        /// What is wrong with the pattern, in one line.
        cause: String,
    },
}

/// The parsed YAML. A priority may have no list, and an item of a list may have no text.
type Document = BTreeMap<Rank, Option<Vec<Option<String>>>>;

impl Priorities {
    /// Reads the value of the `priorities` key; `None` stands for a ConfigMap without that key.
    pub fn parse(text: Option<&str>) -> Result<Self, PrioritiesError> {
        // These options match Go's YAML reader: the last of two equal keys counts, and 010 is octal. Like Go, the code
        // below uses only the first document.
        let options = serde_saphyr::options! {
            duplicate_keys: DuplicateKeyPolicy::PassThrough,
            legacy_octal_numbers: true,
            with_snippet: false,
        };
        let documents: Vec<Option<Document>> =
            serde_saphyr::from_multiple_with_options(text.ok_or(PrioritiesError::MissingKey)?, options)
                .map_err(|error| PrioritiesError::Yaml(error.to_string()))?;
        let document = documents.into_iter().flatten().next().ok_or(PrioritiesError::Empty)?;

        let mut highest_first = Vec::new();
        for (Rank(priority), patterns) in document.into_iter().rev() {
            for pattern in patterns.into_iter().flatten().map(Option::unwrap_or_default) {
                match re2::compile(&pattern) {
                    Ok(regex) => highest_first.push((priority, regex)),
                    Err(cause) => return Err(PrioritiesError::Pattern { priority, pattern, cause }),
                }
            }
        }
        Ok(Self { highest_first })
    }

    /// Returns the highest priority that has a pattern which matches anywhere in the group's name.
    pub fn of(&self, group: &str) -> Option<i64> {
        self.highest_first.iter().find(|(_, pattern)| pattern.is_match(group)).map(|(priority, _)| *priority)
    }
}

/// A whole number as a map key. Helm, Terraform and JSON write such keys in quotes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank(i64);

impl<'de> Deserialize<'de> for Rank {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RankVisitor)
    }
}

struct RankVisitor;

impl Visitor<'_> for RankVisitor {
    type Value = Rank;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number")
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Rank, E> {
        Ok(Rank(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Rank, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Rank, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Rank, E> {
        text.trim().parse().map(Rank).map_err(|_| E::custom(format_args!("{text:?} is not a whole number")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks(text: &str) -> [Option<i64>; 2] {
        let priorities = Priorities::parse(Some(text)).unwrap_or_else(|error| panic!("{text:?}: {error}"));
        ["web-spot-2024", "batch"].map(|group| priorities.of(group))
    }

    #[test]
    fn a_group_takes_its_highest_match_anywhere_in_its_name() {
        assert_eq!(ranks("5: ['.*']\n80: [-spot-]\n90: ['^spot']"), [Some(80), Some(5)]);
    }

    #[test]
    fn the_ways_in_which_tools_write_the_map_all_read_alike() {
        for text in [
            "50:\n  - spot\n-10:\n  - .*\n",
            "\"50\":\n- spot\n'-10':\n- .*",
            r#"{"50": ["spot"], "-10": [".*"]}"#,
            "\u{feff}50:\r\n  - spot # cheap\r\n-10:\r\n  - .*\r\n",
            "---\n50: [spot]\n-10: ['.*']\n---\n",
            "50: [2024]\n-10: [batch]\n70:\n80: []",
            "0x32: &cheap [spot]\n1: *cheap\n-012: [batch]",
            "50.0: [spot]\n-10:\n  -\n",
        ] {
            assert_eq!(ranks(text), [Some(50), Some(-10)], "{text:?}");
        }
    }

    #[test]
    fn the_last_of_two_equal_keys_counts() {
        assert_eq!(ranks("10: [spot]\n10: [batch]"), [None, Some(10)]);
        assert_eq!(ranks("10: [spot]\n'10': [batch]"), [None, Some(10)]);
    }

    #[test]
    fn a_missing_or_empty_key_is_an_error() {
        assert_eq!(Priorities::parse(None).unwrap_err(), PrioritiesError::MissingKey);
        for text in ["", " \n", "# none yet\n"] {
            assert_eq!(Priorities::parse(Some(text)).unwrap_err(), PrioritiesError::Empty, "{text:?}");
        }
    }

    #[test]
    fn an_error_is_one_line_that_points_at_the_mistake() {
        for (text, clue) in [
            ("high: [a]", "\"high\" is not a whole number"),
            ("1.5: [a]", "\"1.5\" is not a whole number"),
            ("10: [a]\n20: b", "line 2"),
            ("10:\n  - *spot*", "line 2"),
            ("- a", "lists of patterns"),
            ("10: [a, '(b']", "\"(b\" under priority 10 is not a regular expression: unclosed group"),
        ] {
            let message = Priorities::parse(Some(text)).unwrap_err().to_string();
            assert!(message.contains(clue) && !message.contains('\n'), "{text:?}: {message}");
        }
    }
}
