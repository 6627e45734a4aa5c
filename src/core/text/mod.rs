//! Small helpers for the text that people read.

mod counts;
mod escape;
mod spelling;

pub use counts::{counted, dollars, first_of, some_of};
pub use escape::{is_plain_word, operand, printable, printable_lines};
pub use spelling::{nearest, suggestion};
