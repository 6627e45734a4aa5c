//! Fits running text to the terminal.
//!
//! A line breaks only at a space, and never within backticks, so that a name or a suggested command can always be
//! copied and searched for. A word that is longer than the line sticks out, and nothing is cut off.

use std::sync::LazyLock;

use terminal_size::{Width, terminal_size_of};
use textwrap::core::{Word, display_width};
use textwrap::{Options, WordSeparator, WordSplitter};
use tideline_core::text::printable;
use tideline_input::flags::Program;

/// The width of output that goes to a file or a pipe.
const PIPED_WIDTH: usize = 120;
/// Anything narrower is laid out as if it were this wide.
const MIN_WIDTH: usize = 40;

/// How many columns standard output has.
pub fn width() -> usize {
    static WIDTH: LazyLock<usize> = LazyLock::new(|| width_given(terminal_size_of(std::io::stdout())));
    *WIDTH
}

/// How many columns standard error has.
pub(super) fn width_of_stderr() -> usize {
    width_given(terminal_size_of(std::io::stderr()))
}

fn width_given<Height>(terminal: Option<(Width, Height)>) -> usize {
    choose_width(std::env::var("COLUMNS").ok().as_deref(), terminal.map(|(Width(columns), _)| columns.into()))
}

/// `COLUMNS` prevails over the terminal's width, as POSIX has it, and `COLUMNS=0` turns wrapping off.
fn choose_width(variable: Option<&str>, terminal: Option<usize>) -> usize {
    match variable.and_then(|columns| columns.trim().parse().ok()).or(terminal) {
        Some(0) => usize::MAX,
        Some(columns) => columns.max(MIN_WIDTH),
        None => PIPED_WIDTH,
    }
}

/// Escapes text and wraps it to standard output's width. The result does not end in a line break.
pub fn paragraph(text: &str) -> String {
    hanging("", text)
}

/// Like [`paragraph`], with `label` before the first line and as many spaces before the others.
pub fn hanging(label: &str, text: &str) -> String {
    hanging_within(width(), label, text)
}

pub(super) fn hanging_within(width: usize, label: &str, text: &str) -> String {
    let indent = display_width(label);
    let lines = lines(&as_shown(text), width.saturating_sub(indent));
    let place = |(index, line): (usize, &String)| match index {
        0 => format!("{label}{line}"),
        _ => indented(line, indent, width),
    };
    Vec::from_iter(lines.iter().enumerate().map(place)).join("\n")
}

/// Indents a line, by less than `indent` if one long word would otherwise not fit.
pub(super) fn indented(line: &str, indent: usize, width: usize) -> String {
    " ".repeat(indent.min(width.saturating_sub(display_width(line)))) + line
}

/// Returns text as the user will see it, which is the form that must be measured.
pub(super) fn as_shown(text: &str) -> String {
    static PROGRAM: LazyLock<Program> =
        LazyLock::new(|| Program::started_as(&std::env::args_os().next().unwrap_or_default()));
    PROGRAM.reword(&printable(text))
}

/// Breaks text that has no line breaks of its own. Empty text gives one empty line.
pub(super) fn lines(text: &str, width: usize) -> Vec<String> {
    let options = Options::new(width)
        .word_separator(WordSeparator::Custom(words))
        .word_splitter(WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::wrap(text, options).into_iter().map(String::from).collect()
}

/// The width of the longest part of the text that cannot be broken.
pub(super) fn longest_word(text: &str) -> usize {
    words(text).map(|word| display_width(&word)).max().unwrap_or(0)
}

/// Splits text after each space that is not between a pair of backticks.
fn words(text: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let mut backticks_left = text.matches('`').count();
    let mut is_quoted = false;
    let ends_a_word = move |character: char| {
        if character == '`' {
            backticks_left -= 1;
            is_quoted = !is_quoted && backticks_left > 0;
        }
        character == ' ' && !is_quoted
    };
    Box::new(text.split_inclusive(ends_a_word).map(Word::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_prevails_over_the_terminal_and_a_pipe_has_a_fixed_width() {
        assert_eq!(choose_width(Some("90"), Some(200)), 90);
        assert_eq!(choose_width(Some("wide"), Some(200)), 200);
        assert_eq!(choose_width(None, None), PIPED_WIDTH);
        assert_eq!(choose_width(Some("3"), None), MIN_WIDTH);
        assert_eq!(choose_width(Some("0"), Some(80)), usize::MAX);
    }

    #[test]
    fn names_and_commands_are_never_broken() {
        let text = "group eks-general-purpose-1a2b is full, so run `tideline retry group/spot --relearn` now";
        assert_eq!(
            lines(text, 16),
            ["group", "eks-general-purpose-1a2b", "is full, so run", "`tideline retry group/spot --relearn`", "now"]
        );
        assert_eq!(lines("a lone ` holds nothing", 8), ["a lone `", "holds", "nothing"]);
        assert_eq!(lines(text, usize::MAX), [text]);
    }

    #[test]
    fn later_lines_hang_under_the_first_unless_they_would_not_fit() {
        assert_eq!(
            hanging_within(14, "Fix: ", "raise the bound twelve-chars"),
            "Fix: raise the\n     bound\n  twelve-chars"
        );
        assert_eq!(hanging_within(80, "", "a\nb"), "a\\nb");
    }
}
