//! Cuts a long YAML list, as kubectl prints it, into pieces that can be parsed at the same time.
//!
//! A cut falls just before an entry of a top-level `items`, and the next piece gets an `items:` line of its own. Only
//! such an entry can begin a line with `- ` there, because everything inside an entry is indented.

use std::io::{self, BufRead, BufReader, Cursor, Read};

const ITEMS_LINE: &[u8] = b"items:\n";
/// If so much text has no place for a cut, it is not such a list.
const MAX_PIECE_BYTES: usize = 32 << 20;

/// A part of the text that is YAML by itself.
pub(super) struct Piece<Text> {
    pub text: Text,
    /// Adding this to the number of a line in the piece gives its number in the whole text.
    pub line_offset: u64,
}

/// Yields pieces for as long as it can cut. [`Self::into_last`] then has what is left.
pub(super) struct Pieces<R> {
    reader: BufReader<R>,
    min_bytes: usize,
    /// What has been read since the last cut.
    current: Piece<Vec<u8>>,
    lines_read: u64,
    is_in_items: bool,
}

impl<R: Read> Pieces<R> {
    pub fn new(reader: R, min_bytes: usize) -> Self {
        let current = Piece { text: Vec::new(), line_offset: 0 };
        Self { reader: BufReader::new(reader), min_bytes, current, lines_read: 0, is_in_items: false }
    }

    pub fn into_last(self) -> Piece<impl Read> {
        Piece { text: Cursor::new(self.current.text).chain(self.reader), line_offset: self.current.line_offset }
    }

    fn next_piece(&mut self) -> io::Result<Option<Piece<String>>> {
        while self.current.text.len() < MAX_PIECE_BYTES {
            let start = self.current.text.len();
            self.reader.by_ref().take(MAX_PIECE_BYTES as u64).read_until(b'\n', &mut self.current.text)?;
            let line = &self.current.text[start..];
            // An alias must be in the same piece as its anchor.
            if !line.ends_with(b"\n") || may_define_an_anchor(line) {
                break;
            }
            self.lines_read += 1;
            match line {
                [b'-', b' ', ..] if self.is_in_items && start >= self.min_bytes => return Ok(self.cut_at(start)),
                [b'-', b' ', ..] | [b' ' | b'#' | b'\r' | b'\n', ..] => {}
                _ => self.is_in_items = line.trim_ascii_end() == ITEMS_LINE.trim_ascii_end(),
            }
        }
        Ok(None)
    }

    /// Cuts before the last line, which begins at `start`. Text that is not UTF-8 is left for the parser to report.
    fn cut_at(&mut self, start: usize) -> Option<Piece<String>> {
        let (before, entry) = self.current.text.split_at(start);
        let piece = Piece { text: str::from_utf8(before).ok()?.into(), line_offset: self.current.line_offset };
        self.current = Piece { text: [ITEMS_LINE, entry].concat(), line_offset: self.lines_read - 2 };
        Some(piece)
    }
}

impl<R: Read> Iterator for Pieces<R> {
    type Item = io::Result<Piece<String>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_piece().transpose()
    }
}

/// Whether a word begins with `&`, other than as in a shell's `&`, `&&` and `&>`.
fn may_define_an_anchor(line: &[u8]) -> bool {
    let is_anchor = |word: &[u8]| matches!(word, [b'&', next, ..] if !b"&>".contains(next));
    line.contains(&b'&') && line.split(|byte| byte.is_ascii_whitespace() || b"[{,".contains(byte)).any(is_anchor)
}
