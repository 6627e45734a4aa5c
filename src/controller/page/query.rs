//! What a reader asks of the status page: which view, which names, and which page of a list.

use serde::Deserialize;
use tideline_core::model::GroupNames;

pub const PAGE_SIZE: usize = 50;
/// The overview has the first few entries of a list, and a link to the rest.
const OVERVIEW_SIZE: usize = 8;

/// The page's query string.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Query {
    /// Only entries whose names contain this are listed.
    pub q: String,
    /// Which page of every list is shown, counted from 1.
    pub page: u32,
    pub view: View,
    pub refresh: Option<bool>,
    /// The JSON has every list, whatever the view.
    #[serde(skip)]
    pub is_json: bool,
}

/// The overview, or one list in full.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    #[default]
    Overview,
    Pods,
    Groups,
    Nodes,
    History,
    Log,
}

impl View {
    pub const ALL: [Self; 6] = [Self::Overview, Self::Pods, Self::Groups, Self::Nodes, Self::History, Self::Log];

    pub fn title(self) -> &'static str {
        match self {
            Self::Overview => "Overview",
            Self::Pods => "Pods",
            Self::Groups => "Groups",
            Self::Nodes => "Nodes",
            Self::History => "History",
            Self::Log => "Log",
        }
    }

    /// The value of the parameter `view`.
    pub fn name(self) -> String {
        self.title().to_lowercase()
    }
}

impl Query {
    pub fn matches(&self, name: &str) -> bool {
        name.contains(self.q.trim())
    }

    pub fn matches_group(&self, full_name: &str, names: &GroupNames) -> bool {
        self.matches(full_name) || self.matches(names.short(full_name))
    }

    /// A list holds still unless asked otherwise, because a reload would clear what is being typed into its filter.
    pub fn refreshes(&self) -> bool {
        self.refresh.unwrap_or(self.view == View::Overview)
    }

    /// Which entries of a list are wanted: how many to skip, and how many to take. `list` is the view that shows it,
    /// or `None` if only the JSON has it.
    pub fn window(&self, list: Option<View>) -> (usize, usize) {
        match list {
            _ if self.is_json || list == Some(self.view) => {
                (self.page.saturating_sub(1) as usize * PAGE_SIZE, PAGE_SIZE)
            }
            Some(list) if self.view == View::Overview && list != View::Pods => (0, OVERVIEW_SIZE),
            _ => (0, 0),
        }
    }
}
