//! Compiles a pattern in Go's RE2 syntax, by rewriting the parts that the `regex` crate reads differently.
//!
//! In RE2 a brace that starts no repetition is a literal, `\Q…\E` quotes, `\<` is no word boundary, `\d`, `\s`, `\w`
//! and `\b` know only ASCII, and a class has neither nesting nor set operators.

use regex::{Regex, RegexBuilder};

/// Compiles an RE2 pattern. The error says in one line what is wrong with it.
pub(super) fn compile(pattern: &str) -> Result<Regex, String> {
    let rewritten = Rewriter { rest: pattern, output: String::new() }.pattern();
    RegexBuilder::new(&rewritten).octal(true).build().map_err(|error| {
        // The lines before the last draw the rewritten pattern, which its author never saw.
        error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
}

/// Reads an RE2 pattern from `rest`, and writes the same pattern for the `regex` crate to `output`.
struct Rewriter<'a> {
    rest: &'a str,
    output: String,
}

impl Rewriter<'_> {
    fn pattern(mut self) -> String {
        while let Some(letter) = self.next() {
            match letter {
                '\\' if self.skip("Q") => self.quotation(),
                '\\' => self.escape(),
                '[' => self.class(),
                '{' if self.at_repetition() => {
                    self.output.push('{');
                    self.copy_through("}");
                }
                '{' | '}' => self.literal(letter),
                _ => self.output.push(letter),
            }
        }
        self.output
    }

    /// Rewrites the literal text that follows `\Q`.
    fn quotation(&mut self) {
        let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
        self.output.push_str(&regex::escape(quoted));
        self.rest = rest;
    }

    /// Rewrites what follows a backslash.
    fn escape(&mut self) {
        match self.next() {
            Some('d') => self.output.push_str("[[:digit:]]"),
            Some('D') => self.output.push_str("[[:^digit:]]"),
            Some('w') => self.output.push_str("[[:word:]]"),
            Some('W') => self.output.push_str("[[:^word:]]"),
            Some('s') => self.output.push_str(r"[\t\n\f\r ]"),
            Some('S') => self.output.push_str(r"[^\t\n\f\r ]"),
            Some('b') => self.output.push_str(r"(?-u:\b)"),
            Some('B') => self.output.push_str(r"(?-u:\B)"),
            Some(letter @ ('<' | '>')) => self.literal(letter),
            Some(letter @ ('p' | 'P' | 'x')) if self.skip("{") => {
                let letter = match letter {
                    'p' if self.skip("^") => 'P',
                    'P' if self.skip("^") => 'p',
                    _ => letter,
                };
                self.output.extend(['\\', letter, '{']);
                self.copy_through("}");
            }
            letter => self.output.extend(['\\'].into_iter().chain(letter)),
        }
    }

    /// Rewrites the character class that follows an opening bracket. An unclosed class is left for the compiler to
    /// report.
    fn class(&mut self) {
        let opening = if self.skip("^") { "[^" } else { "[" };
        self.output.push_str(opening);
        // A bracket that comes first is a member, so the end is looked for only after one.
        while !self.rest.is_empty() {
            if self.rest.starts_with("[:") && self.rest.contains(":]") {
                self.copy_through(":]");
            } else {
                let is_set = self.rest.strip_prefix('\\').is_some_and(|rest| rest.starts_with(SET_LETTERS));
                self.member();
                if !is_set && !self.rest.starts_with("-]") && self.skip("-") {
                    self.output.push('-');
                    self.member();
                }
            }
            if self.skip("]") {
                return self.output.push(']');
            }
        }
    }

    fn member(&mut self) {
        match self.next() {
            Some('\\') => self.escape(),
            Some(letter) => self.literal(letter),
            None => {}
        }
    }

    /// Whether `2}`, `2,}` or `2,5}` follows the opening brace that was just read.
    fn at_repetition(&self) -> bool {
        let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        self.rest.split_once('}').is_some_and(|(bounds, _)| {
            let (min, max) = bounds.split_once(',').unwrap_or((bounds, ""));
            !min.is_empty() && digits(min) && digits(max)
        })
    }

    fn literal(&mut self, letter: char) {
        self.output.push_str(&regex::escape(letter.encode_utf8(&mut [0; 4])));
    }

    fn copy_through(&mut self, end: &str) {
        let (copied, rest) = self.rest.split_at(self.rest.find(end).map_or(self.rest.len(), |start| start + end.len()));
        self.output.push_str(copied);
        self.rest = rest;
    }

    fn next(&mut self) -> Option<char> {
        let letter = self.rest.chars().next()?;
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }

    /// Moves past `prefix` if it comes next, and returns whether it did.
    fn skip(&mut self, prefix: &str) -> bool {
        let Some(rest) = self.rest.strip_prefix(prefix) else { return false };
        self.rest = rest;
        true
    }
}

/// Escapes that stand for a set of characters, and so cannot start a range.
const SET_LETTERS: [char; 8] = ['d', 'D', 's', 'S', 'w', 'W', 'p', 'P'];

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_in_go() {
        for (pattern, matching, other) in [
            (r".*t3\.large.*", "eks-t3.large-a", "eks-t3-large-a"),
            (r"^\Qm5.large (a)\E$", "m5.large (a)", "m5xlarge a"),
            (r"\Qa.b", "a.b", "axb"),
            (r"${cluster}|{{name}}", "{{name}}", "name"),
            (r"^a{,2}$", "a{,2}", "aa"),
            (r"^a{2,3}b{2}c{1,}$", "aabbc", "abbc"),
            (r"\<spot\>", "<spot>", "spot"),
            (r"^[\w-.]+$", "a-b.c_1", "a b"),
            (r"^[a-z0-9-_]+$", "a-1_", "A"),
            (r"^[[a]+$", "[a", "b"),
            (r"^[]a-]+$", "]-a", "b"),
            (r"^[^]a]$", "b", "]"),
            (r"^[a&&b~~c]+$", "a&b~c", "d"),
            (r"^[+--]$", ",", "a"),
            (r"^[[:alpha:]\d]+$", "a1", "-"),
            (r"^\d\w\s\S\D\W$", "1a xx-", "١é xx-"),
            (r"\bspot\b", "éspot", "aspot"),
            (r"^\p{^Greek}\p{Lu}\x{41}\101$", "aBAA", "αBAA"),
            (r"(?i)(?P<kind>SPOT)\-\_", "spot-_", "spot"),
        ] {
            let regex = compile(pattern).unwrap_or_else(|cause| panic!("{pattern}: {cause}"));
            assert!(regex.is_match(matching), "{pattern} should match {matching}");
            assert!(!regex.is_match(other), "{pattern} should not match {other}");
        }
    }

    #[test]
    fn what_go_refuses_is_refused() {
        for pattern in ["*spot*", "(a", "[a", "[z-a]", r"a\", "(?!spot)", r"\p{Nothing}", "a{3,1}"] {
            assert!(compile(pattern).is_err(), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn quoted_text_matches_itself(text in r"[\[\]{}()^$*+?.|\\é a-c&~-]{0,12}") {
            let quoted = compile(&format!(r"^\Q{text}\E$")).unwrap();
            prop_assert!(quoted.is_match(&text));
        }

        #[test]
        fn any_text_compiles_or_gets_a_reason_of_one_line(text in r"[\[\]{}()^:,\\épPxQEdw12-]{0,12}") {
            if let Err(cause) = compile(&text) {
                prop_assert_eq!(cause.lines().count(), 1);
            }
        }
    }
}
