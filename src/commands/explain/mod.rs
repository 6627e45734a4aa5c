//! `tideline explain`: finds the object that the user names, and shows its explanation.
//!
//! The text leads with a verdict and the nearest fix, and leaves the rest to `--all`. The JSON is always complete.

mod group;
mod layout;
mod lookup;
mod node;
mod pod;
mod replicas;
mod workload;

use std::fmt::{self, Formatter};

use anyhow::Result;
use serde::Serialize;
use tideline_core::text::counted;
use tideline_input::capture::{Capture, Review};
use tideline_input::flags::{Invocation, Output};
use tideline_output::Printout;

pub use self::group::group;
pub use self::lookup::Wanted;
pub use self::node::node;
pub use self::pod::pod;
pub use self::workload::workload;
use super::answer::{self, Answer};

/// An answer whose text has a short form and a full one.
pub trait Explanation: Serialize {
    fn write_text(&self, f: &mut Formatter<'_>, shows_all: bool) -> fmt::Result;
}

#[derive(Serialize)]
struct Shown<'a, T> {
    #[serde(flatten)]
    explanation: &'a T,
    #[serde(skip)]
    shows_all: bool,
}

impl<T: Explanation> Answer for Shown<'_, T> {
    fn write_text(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.explanation.write_text(f, self.shows_all)
    }
}

/// Renders an explanation with its notes. The short text only counts the warnings about the cluster as a whole, since
/// a dozen of those would push the answer off the screen.
pub fn render(
    explanation: &impl Explanation,
    capture: &Capture,
    review: &Review,
    invocation: &Invocation,
) -> Result<Printout> {
    let shows_all = invocation.shows_all();
    let mut notes = capture.notes.clone();
    match review.notes_on_inputs.len() {
        count if count > 0 && !shows_all && invocation.output == Output::Text => {
            notes.push(format!("--all also shows {} about groups and objects", counted(count, "warning")));
        }
        _ => notes.extend_from_slice(&review.notes_on_inputs),
    }
    notes.extend_from_slice(&review.notes);
    answer::render(&Shown { explanation, shows_all }, notes, invocation.output)
}
