//! The flag table. Parsing, `--help`, `--print-config` and the reference in the docs all derive from it.

mod ignored;
mod supported;

/// Flags that belong together in help and in the docs.
pub struct Topic {
    pub title: &'static str,
    pub effect: Effect,
    pub flags: &'static [Flag],
}

/// One row of the table.
pub struct Flag {
    pub name: &'static str,
    pub short: Option<char>,
    pub kind: Kind,
    /// The default as it would be written on the command line, or empty if there is none.
    pub default: &'static str,
    pub help: &'static str,
}

/// The type of a flag's value. The text in a variant is the value's placeholder in the help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Int,
    Float,
    Duration,
    Text(&'static str),
    /// A list, with one item each time the flag is given.
    Repeated(&'static str),
    /// A list, to which each use of the flag adds items separated by commas.
    Commas(&'static str),
}

/// What giving a flag does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The flag chooses what the program does, and is not a setting.
    Command,
    /// The flag sets a field of the settings.
    Setting,
    /// In Cluster Autoscaler, the flag turns on something that Tideline always does.
    AlwaysOn,
    /// The flag is accepted and ignored.
    None(NoEffectReason),
}

/// Why a flag of Cluster Autoscaler has no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum NoEffectReason {
    #[serde(rename = "inert")]
    NotApplicable,
    Removed,
}

impl NoEffectReason {
    pub const ALL: [Self; 2] = [Self::NotApplicable, Self::Removed];

    pub fn phrase(self) -> &'static str {
        match self {
            Self::NotApplicable => "not applicable to Tideline",
            Self::Removed => "removed from Cluster Autoscaler",
        }
    }
}

pub fn topics() -> impl Iterator<Item = &'static Topic> {
    supported::TOPICS.iter().chain(ignored::TOPICS)
}

pub fn all() -> impl Iterator<Item = &'static Flag> {
    topics().flat_map(|topic| topic.flags)
}

pub fn with_effect(effect: Effect) -> impl Iterator<Item = &'static Flag> {
    topics().filter(move |topic| topic.effect == effect).flat_map(|topic| topic.flags)
}

pub fn find(name: &str) -> Option<&'static Flag> {
    all().find(|flag| flag.name == name)
}

const fn flag(name: &'static str, kind: Kind, default: &'static str, help: &'static str) -> Flag {
    Flag { name, short: None, kind, default, help }
}

impl Flag {
    const fn short(self, letter: char) -> Self {
        Self { short: Some(letter), ..self }
    }

    /// The help text, which for a list also says that the flag can be repeated.
    pub fn description(&self) -> String {
        let suffix = if self.kind.is_list() { ". Repeatable" } else { "" };
        format!("{}{suffix}", self.help)
    }
}

impl Kind {
    pub fn placeholder(self) -> &'static str {
        match self {
            Self::Bool => "BOOL",
            Self::Int => "INT",
            Self::Float => "NUMBER",
            Self::Duration => "DURATION",
            Self::Text(placeholder) | Self::Repeated(placeholder) | Self::Commas(placeholder) => placeholder,
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self, Self::Repeated(_) | Self::Commas(_))
    }
}
