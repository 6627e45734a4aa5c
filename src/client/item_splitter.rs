//! Splits a JSON list into its items without parsing them.

/// Cuts the objects out of a JSON list as it streams in, so that no more than a chunk of it is ever held.
///
/// The items are the objects of the top-level object's only array. All else is kept as the envelope.
#[derive(Default)]
pub(super) struct ItemSplitter {
    envelope: Vec<u8>,
    /// Finished items that the last call returned, and then the start of an unfinished one.
    buffer: Vec<u8>,
    /// How many bytes at the start of the buffer the last call has dealt with.
    returned: usize,
    depth: u32,
    in_array: bool,
    in_string: bool,
    escaped: bool,
}

/// An item is nested in the list object and in its array.
const ITEM_DEPTH: u32 = 3;

impl ItemSplitter {
    /// Takes the next chunk of the list, and returns the items that end in it.
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<&[u8]> {
        self.buffer.drain(..std::mem::take(&mut self.returned));
        let mut finished = Vec::new();
        let mut start = 0;
        let chunk_start = self.buffer.len();
        self.buffer.extend_from_slice(chunk);
        for (offset, byte) in (chunk_start..).zip(chunk) {
            let was_in_item = self.in_array && self.depth >= ITEM_DEPTH;
            if self.in_string {
                self.in_string = self.escaped || *byte != b'"';
                self.escaped = !self.escaped && *byte == b'\\';
            } else {
                match byte {
                    b'"' => self.in_string = true,
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                    _ => {}
                }
            }
            if self.in_array && self.depth >= ITEM_DEPTH {
                continue;
            }
            if was_in_item {
                finished.push(start..offset + 1);
            } else if !self.in_array || self.depth < ITEM_DEPTH - 1 {
                self.envelope.push(*byte);
                self.in_array = !self.in_string && *byte == b'[' && self.depth == ITEM_DEPTH - 1;
            }
            start = offset + 1;
        }
        self.returned = start;
        finished.into_iter().map(|range| &self.buffer[range]).collect()
    }

    /// The list without its items, as far as it has been read.
    pub fn envelope(&self) -> &[u8] {
        &self.envelope
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn items_and_envelope_come_out_whole_wherever_the_chunks_end() {
        let items = json!([{"a": "}]\"{\\", "b": [{"c": []}]}, {}, {"é": "\\\\"}]);
        let list = json!({"apiVersion": "[{", "items": items, "metadata": {"continue": "x", "deep": {"er": [1]}}});
        for text in [list.to_string(), serde_json::to_string_pretty(&list).unwrap()] {
            for size in 1..=text.len() {
                let (mut splitter, mut found) = (ItemSplitter::default(), Vec::<Value>::new());
                for chunk in text.as_bytes().chunks(size) {
                    found.extend(
                        splitter.feed(chunk).into_iter().map(|item| serde_json::from_slice::<Value>(item).unwrap()),
                    );
                }
                let mut envelope: Value = serde_json::from_slice(splitter.envelope()).unwrap();
                assert_eq!(std::mem::replace(&mut envelope["items"], found.into()), json!([]));
                assert_eq!(envelope, list, "in chunks of {size}");
            }
        }
    }
}
