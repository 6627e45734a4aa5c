//! Decodes the ConfigMap of controls. People edit it by hand, so each entry is read alone, and a mistake in one does
//! not affect the others.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::wire::{Document, Meta, OrDefault};
use crate::model::{
    CONTROLS_VERSION, CONTROLS_VERSION_KEY, Control, ControlEntry, ControlFields, Controls, Kind, MAX_CONTROLS, Name,
    Object, PauseScope, Request,
};
use crate::text::suggestion;

const MAX_ENTRY_BYTES: usize = 4096;
/// Neither a node nor a group has a longer name.
const MAX_NAME_BYTES: usize = 255;
const MAX_PROBLEM_CHARS: usize = 300;
const FIELDS: [&str; 18] = [
    "pause",
    "drain",
    "retry",
    "reserve",
    "namespace",
    "replicas",
    "cpu",
    "memory",
    "gpu",
    "group",
    "from",
    "until",
    "instance",
    "relearn",
    "by",
    "reason",
    "at",
    "endedBy",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ConfigMap {
    metadata: Meta,
    data: OrDefault<BTreeMap<String, String>>,
}

impl Document for ConfigMap {
    fn reduce(self, _: Kind) -> (Meta, Option<Object>) {
        let controls = read_controls(&self.data);
        (self.metadata, Some(Object::Controls(controls)))
    }
}

/// Reads the ConfigMap's `data`. One without a version is taken to be of version 1.
pub fn read_controls(data: &BTreeMap<String, String>) -> Controls {
    let unknown_version = data.get(CONTROLS_VERSION_KEY).filter(|version| version.trim() != CONTROLS_VERSION);
    let mut entries = Vec::from_iter(data.iter().filter(|(key, _)| *key != CONTROLS_VERSION_KEY));
    // Pauses come first, so that other entries cannot push one past the limit.
    entries.sort_by_key(|(key, text)| !looks_like_a_pause(key, text));
    let count = entries.len();
    let read = |index: usize, text: &str, fields: &mut ControlFields| {
        if index == MAX_CONTROLS {
            return Err(format!("only {MAX_CONTROLS} of the {count} entries are read; delete those that are over"));
        }
        let read_fields = read_fields(text, fields);
        if let Some(version) = unknown_version {
            return Err(format!("the ConfigMap has version {version:?}, and this release reads {CONTROLS_VERSION:?}"));
        }
        read_fields.and_then(|()| Control::try_from(fields.clone()))
    };
    let entries = entries.into_iter().take(MAX_CONTROLS + 1).enumerate().map(|(index, (key, text))| {
        let mut fields = ControlFields::default();
        let entry = match read(index, text, &mut fields) {
            Ok(control) => ControlEntry::Valid(control),
            Err(problem) => ControlEntry::Malformed {
                problem: problem.chars().take(MAX_PROBLEM_CHARS).collect(),
                likely_pause: likely_pause(key, text, &fields),
            },
        };
        (Name::new(key), entry)
    });
    entries.collect()
}

/// Fills in every field that can be read, and returns the first mistake.
fn read_fields(text: &str, fields: &mut ControlFields) -> Result<(), String> {
    if text.len() > MAX_ENTRY_BYTES {
        return Err(format!("it is longer than {MAX_ENTRY_BYTES} bytes"));
    }
    let options = serde_saphyr::options! { with_snippet: false };
    let written: BTreeMap<String, Option<String>> = serde_saphyr::from_str_with_options(text, options)
        .map_err(|error| format!("it must be YAML with one field on each line, such as `pause: all`: {error}"))?;
    let mut result = Ok(());
    for (field, value) in written {
        result = result.and(read_field(&field, value.filter(|value| !value.trim().is_empty()), fields));
    }
    result
}

fn read_field(field: &str, value: Option<String>, fields: &mut ControlFields) -> Result<(), String> {
    // An empty `group` or `until`, such as a template leaves, would otherwise widen a pause without a word.
    let required = || value.clone().ok_or_else(|| format!("`{field}` is empty"));
    let name = || match required()? {
        name if name.len() > MAX_NAME_BYTES => Err(format!("`{field}` is longer than {MAX_NAME_BYTES} bytes")),
        name => Ok(Some(Name::new(name.trim()))),
    };
    match field {
        "pause" => fields.pause = name()?,
        "drain" => fields.drain = name()?,
        "retry" => fields.retry = name()?,
        "reserve" => fields.reserve = name()?,
        "namespace" => fields.namespace = name()?,
        "replicas" => {
            fields.replicas = Some(required()?.trim().parse().map_err(|_| "`replicas` must be a whole number")?)
        }
        "cpu" => fields.cpu = Some(required()?),
        "memory" => fields.memory = Some(required()?),
        "gpu" => fields.gpu = Some(required()?),
        "from" => fields.from = Some(required()?),
        "group" => fields.group = name()?,
        "instance" => fields.instance = name()?,
        "until" => fields.until = Some(required()?),
        "relearn" => {
            let relearn = required()?.to_lowercase().parse().map_err(|_| "`relearn` must be true or false")?;
            fields.relearn = Some(relearn);
        }
        "at" => fields.at = value,
        "by" => fields.by = value,
        "reason" => fields.reason = value,
        "endedBy" => fields.ended_by = value,
        _ => return Err(format!("unknown field {field:?}{}", suggestion(field, FIELDS.into_iter()))),
    }
    Ok(())
}

fn looks_like_a_pause(key: &str, text: &str) -> bool {
    let begins_with_pause = |line: &str| line.trim_start_matches([' ', '\t', '{', '"', '-']).starts_with("pause");
    begins_with_pause(key) || text.to_lowercase().lines().any(begins_with_pause)
}

/// Removing nodes against an operator's wish does harm that cannot be undone, so a doubt pauses scale-down. It never
/// pauses scale-up, which would leave pods pending because of a typing mistake.
fn likely_pause(key: &str, text: &str, fields: &ControlFields) -> Option<Control> {
    let is_only_for_scale_up = fields.pause.as_deref() == Some(PauseScope::ScaleUp.name());
    let request = Request::Pause { scope: PauseScope::ScaleDown, group: fields.group.clone(), until: None };
    (looks_like_a_pause(key, text) && !is_only_for_scale_up)
        .then(|| Control { origin: fields.origin(), ..Control::new(request) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Origin, Time};

    fn read(entries: &[(&str, &str)]) -> Controls {
        read_controls(&entries.iter().map(|(key, text)| (key.to_string(), text.to_string())).collect())
    }

    fn problem_and_pause(key: &str, text: &str) -> (String, Option<String>) {
        match read(&[(key, text)]).remove(key).unwrap() {
            ControlEntry::Malformed { problem, likely_pause } => (problem, likely_pause.map(|pause| pause.to_string())),
            valid => panic!("{text:?} was read as {valid:?}"),
        }
    }

    #[test]
    fn an_entry_reads_the_same_however_it_was_saved() {
        let expected = Control {
            origin: Origin { by: Some("007".into()), reason: Some("sale: day 1".into()) },
            ..Control::new(Request::Pause {
                scope: PauseScope::All,
                group: Some("1e3".into()),
                until: Some(Time::from_seconds(7200)),
            })
        };
        let plain = "pause: all\ngroup: 1e3\nuntil: 1970-01-01T02:00:00Z\nby: 007\nreason: 'sale: day 1'\n";
        let texts = [
            plain.to_owned(),
            format!("\u{feff}---\r\n# a comment\r\n{}", plain.replace('\n', "  \r\n")),
            plain.replace("1970-01-01T02:00:00Z", "1970-01-01 03:00:00+01:00"),
            serde_json::to_string(&expected).unwrap(),
        ];
        for text in texts {
            assert_eq!(read(&[("version", "1\n"), ("a", &text)])["a"], ControlEntry::Valid(expected.clone()), "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named_and_pauses_scale_down_only_if_the_entry_may_be_such_a_pause() {
        let everywhere = Some("the pause of scale-down");
        let cases = [
            ("a", "pause: all\nuntill: x", r#"unknown field "untill"; did you mean "until"?"#, everywhere),
            ("a", "pause: scaledown\ngroup: g", "`pause` must be", Some("the pause of scale-down in group g")),
            ("a", "pause: all\nuntil: 2027-01-01 10:00", "`until` must be a time with its zone", everywhere),
            ("a", "pause: all\ngroup:", "`group` is empty", everywhere),
            ("a", "pause: all\n reason: a: b", "it must be YAML", everywhere),
            ("a", "pause: all\npause: all", "it must be YAML", everywhere),
            ("pause-it", "yes", "it must be YAML", everywhere),
            ("a", "pause: scale-up\ngruop: g", "unknown field", None),
            ("a", "drain: n\nretry: g", "exactly one", None),
            ("a", "drain: n\ngroup: g", "`group` goes only with `pause`", None),
            ("a", "reserve: deployment/web\nnamespace: a\nreplicas: 3", "`reserve` needs `until`", None),
            ("a", "reserve: deployment/web\nnamespace: ../a\nreplicas: 3", "needs `namespace`", None),
            ("a", "reserve: deployment/web\nnamespace: a\nreplicas: 0", "from 1 to 50000", None),
            ("a", "reserve: web", "must be deployment/NAME", None),
            ("a", "reserve: capacity\nmemory: 800", "with its unit", None),
            ("a", "reserve: capacity\ncpu: 8\nreplicas: 2\nuntil: 2030-01-01T00:00Z", "`replicas` goes only", None),
            (
                "a",
                "reserve: capacity\ncpu: 8\nfrom: 2031-01-01T00:00Z\nuntil: 2030-01-01T00:00Z",
                "before `until`",
                None,
            ),
            ("a", "retry: g\nrelearn: maybe", "true or false", None),
            ("a", &"#".repeat(5000), "longer than 4096 bytes", None),
        ];
        for (key, text, expected, pause) in cases {
            let (problem, likely_pause) = problem_and_pause(key, text);
            assert!(problem.contains(expected), "{text:?}: {problem}");
            assert_eq!(likely_pause.as_deref(), pause, "{text:?}");
        }
    }

    #[test]
    fn no_entry_of_another_version_is_valid() {
        let ControlEntry::Malformed { problem, likely_pause } = &read(&[("version", "2"), ("a", "pause: all")])["a"]
        else {
            panic!("the entry was read");
        };
        assert!(problem.contains("version \"2\"") && likely_pause.is_some(), "{problem}");
    }

    #[test]
    fn too_many_entries_are_reported_once_and_do_not_push_out_a_pause() {
        let keys = Vec::from_iter((0..300).map(|n| format!("drain-{n:03}")));
        let mut entries = Vec::from_iter(keys.iter().map(|key| (key.as_str(), "drain: n")));
        entries.push(("z", "pause: all"));
        let controls = read(&entries);
        let malformed = controls.values().filter(|entry| matches!(entry, ControlEntry::Malformed { .. }));
        assert_eq!((controls.len(), malformed.count()), (MAX_CONTROLS + 1, 1));
        assert!(matches!(controls["z"], ControlEntry::Valid(_)));
    }
}
