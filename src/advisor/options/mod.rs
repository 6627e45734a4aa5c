//! Proposes changes, each with what to apply and what to check first. None of this says what a change saves.

pub mod blockers;
mod commands;
pub mod flags;
pub mod groups;
pub mod requests;
pub mod spot;

use serde::Serialize;
use tideline_input::flags::AdviceKind;

use crate::bill::Bill;
use crate::inventory::Inventory;
use crate::what_if::{Edits, Model};

/// What every proposal is made from.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub inventory: &'a Inventory<'a>,
    pub bill: &'a Bill,
    pub model: &'a Model,
}

/// A change that may be worth making.
#[derive(Clone, Serialize)]
pub struct Proposal {
    pub kind: AdviceKind,
    pub title: String,
    pub risk: Risk,
    /// What can go wrong, and what to check first.
    pub checks: Vec<String>,
    pub steps: Vec<Step>,
    pub edits: Edits,
    /// Side effects of the change that save money by themselves. The change is credited only with what it saves beyond
    /// each of them.
    #[serde(skip)]
    pub side_effects: Vec<Edits>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Risk {
    Low,
    Medium,
    High,
}

/// One thing to apply.
#[derive(Clone, Serialize)]
pub struct Step {
    pub title: String,
    pub format: Format,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Format {
    Flags,
    Shell,
    Eksctl,
    /// The same as the eksctl step before it.
    Terraform,
}

impl Risk {
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
        }
    }
}

impl Step {
    fn shell(title: &str, lines: impl IntoIterator<Item = String>) -> Self {
        Self { title: title.into(), format: Format::Shell, text: Vec::from_iter(lines).join("\n") }
    }

    /// Returns no step if there is no flag.
    pub fn flags(flags: &[String]) -> Option<Self> {
        let title = "Give Tideline these flags".into();
        (!flags.is_empty()).then(|| Self { title, format: Format::Flags, text: flags.join(" ") })
    }
}
