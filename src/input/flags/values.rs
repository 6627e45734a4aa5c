//! The value of every flag, given or default, in the type that the table declares.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use clap::ArgMatches;
use clap::parser::ValueSource;
use serde::{Serialize, Serializer};
use tideline_cloudprovider::notation::{format_duration, parse_bool, parse_duration};

use super::error::Error;
use super::formats;
use super::table::{self, Flag, Kind};

/// The parsed value of one flag.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Float(f64),
    Duration(#[serde(serialize_with = "serialize_duration")] Duration),
    Text(String),
    List(Vec<String>),
}

fn serialize_duration<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format_duration(*duration))
}

impl Value {
    /// Reads one use of a flag.
    pub fn parse(kind: Kind, text: &str) -> Result<Self, String> {
        Ok(match kind {
            Kind::Bool => Self::Bool(parse_bool(text).map_err(|error| error.to_string())?),
            Kind::Int => Self::Int(formats::integer(text)?),
            Kind::Float => Self::Float(formats::number(text)?),
            Kind::Duration => Self::Duration(parse_duration(text).map_err(|error| error.to_string())?),
            Kind::Text(_) => Self::Text(text.to_owned()),
            Kind::Repeated(_) => Self::List(vec![text.to_owned()]),
            Kind::Commas(_) => Self::List(formats::comma_separated(text)),
        })
    }

    pub fn default_of(flag: &Flag) -> Self {
        if flag.kind.is_list() {
            return Self::List(Vec::new());
        }
        Self::parse(flag.kind, flag.default).expect("a default in the flag table is of its flag's kind")
    }

    /// Applies a later use of the same flag: a list grows, and any other value is replaced.
    fn followed_by(self, later: &Self) -> Self {
        match (self, later) {
            (Self::List(earlier), Self::List(later)) => Self::List([earlier.as_slice(), later].concat()),
            _ => later.clone(),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => value.fmt(f),
            Self::Duration(value) => format_duration(*value).fmt(f),
            Self::Text(value) => value.fmt(f),
            Self::List(items) => items.join(",").fmt(f),
        }
    }
}

/// The values of all flags, by name.
///
/// Asking for a flag that is not in the table, or for a value of another kind, panics. No input can cause that.
#[derive(Clone, Debug)]
pub struct Values(BTreeMap<&'static str, Entry>);

#[derive(Clone, Debug)]
struct Entry {
    value: Value,
    given: bool,
}

macro_rules! getter {
    ($name:ident -> $type:ty: $pattern:pat => $value:expr) => {
        pub fn $name(&self, name: &str) -> $type {
            let $pattern = self.get(name) else { unreachable!("--{name} is of another kind") };
            $value
        }
    };
}

impl Values {
    pub fn from_matches(matches: &ArgMatches) -> Self {
        let entry = |flag: &Flag| Entry {
            value: matches.get_many(flag.name).into_iter().flatten().fold(Value::default_of(flag), Value::followed_by),
            given: matches.value_source(flag.name) == Some(ValueSource::CommandLine),
        };
        Self(table::all().map(|flag| (flag.name, entry(flag))).collect())
    }

    pub fn get(&self, name: &str) -> &Value {
        &self.0[name].value
    }

    /// Whether the flag was written on the command line, even if with its default value.
    pub fn is_given(&self, name: &str) -> bool {
        self.0[name].given
    }

    /// Overrides a value with one that follows from other flags. This does not change whether the flag counts as given.
    pub fn set(&mut self, name: &'static str, value: Value) {
        let given = self.is_given(name);
        self.0.insert(name, Entry { value, given });
    }

    /// Overrides a value with the flag's default.
    pub fn reset(&mut self, name: &str) {
        if let Some(flag) = table::find(name) {
            self.set(flag.name, Value::default_of(flag));
        }
    }

    getter!(bool -> bool: Value::Bool(value) => *value);
    getter!(int -> i64: Value::Int(value) => *value);
    getter!(float -> f64: Value::Float(value) => *value);
    getter!(duration -> Duration: Value::Duration(value) => *value);
    getter!(text -> &str: Value::Text(value) => value);
    getter!(list -> Vec<String>: Value::List(items) => items.clone());

    /// Reads an integer that counts things. Cluster Autoscaler accepts a negative one, and treats it as zero.
    pub fn count(&self, name: &str) -> u32 {
        self.int(name).clamp(0, u32::MAX.into()) as u32
    }

    /// Reads text for which empty means "not set".
    pub fn optional<'a, T: From<&'a str>>(&'a self, name: &str) -> Option<T> {
        Some(self.text(name)).filter(|text| !text.is_empty()).map(T::from)
    }

    /// Parses a flag's text with `format`, and names the flag in any error.
    pub fn read<T, E: fmt::Display>(&self, name: &str, format: impl Fn(&str) -> Result<T, E>) -> Result<T, Error> {
        format(self.text(name)).map_err(|cause| self.invalid(name, cause))
    }

    /// Like [`Self::read`], for a flag that has no default.
    pub fn read_if_given<T>(&self, name: &str, format: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, Error> {
        self.is_given(name).then(|| self.read(name, format)).transpose()
    }

    /// Parses each item of a list with `format`, and names the flag in any error.
    pub fn read_each<T>(&self, name: &str, format: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, Error> {
        self.list(name).iter().map(|item| format(item).map_err(|cause| Error::bad_value(name, item, cause))).collect()
    }

    /// Returns the choice that the flag's text equals, and fails if there is none.
    pub fn one_of(&self, name: &str, choices: &[&'static str]) -> Result<&'static str, Error> {
        let choice = choices.iter().copied().find(|choice| *choice == self.text(name));
        let (last, others) = choices.split_last().expect("there is a choice");
        let listed = if others.is_empty() { last.to_string() } else { format!("{} and {last}", others.join(", ")) };
        choice.ok_or_else(|| self.invalid(name, format_args!("Tideline supports only {listed}")))
    }

    /// The error for a value that is well formed but cannot be used.
    pub fn invalid(&self, name: &str, cause: impl fmt::Display) -> Error {
        Error::bad_value(name, &self.get(name).to_string(), cause)
    }
}
