//! Edits the `data` of the ConfigMap of controls. An entry that an edit does not name stays as it was written.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use tideline_core::decode::read_controls;
use tideline_core::model::{
    CONTROLS_VERSION, CONTROLS_VERSION_KEY, Control, ControlEntry, MAX_CONTROLS, Name, Request, Reservation, Room,
};
use tideline_core::planner::ControlReport;

/// A key may have 253 characters. This leaves room for a number at its end.
const MAX_KEY_CHARACTERS: usize = 240;

/// The text of each key of the ConfigMap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entries(BTreeMap<String, String>);

/// A valid entry.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: Name,
    pub control: Control,
}

impl Entry {
    /// What the controller says of the entry. A report on an earlier text under the same key does not count.
    pub fn report<'r>(&self, reports: &'r [ControlReport]) -> Option<&'r ControlReport> {
        reports.iter().find(|report| report.entry == self.key && report.control.as_ref() == Some(&self.control))
    }

    pub fn is_over(&self, reports: &[ControlReport]) -> bool {
        self.report(reports).is_some_and(|report| report.state.is_over())
    }
}

impl Entries {
    /// Fails for another version of the format, whose entries this release might spoil.
    pub fn new(data: BTreeMap<String, String>) -> Result<Self> {
        if let Some(version) = data.get(CONTROLS_VERSION_KEY) {
            ensure!(
                version.trim() == CONTROLS_VERSION,
                "it has format version {version:?}, and this release knows only version {CONTROLS_VERSION}; use a \
                 newer `tideline` command"
            );
        }
        Ok(Self(data))
    }

    pub fn into_data(mut self) -> BTreeMap<String, String> {
        self.0.entry(CONTROLS_VERSION_KEY.into()).or_insert_with(|| CONTROLS_VERSION.into());
        self.0
    }

    /// Reads every entry as the controller does. Each is read alone, so that one past the limit can be ended too.
    pub fn all(&self) -> impl Iterator<Item = (Name, ControlEntry)> {
        self.0.iter().flat_map(|(key, text)| read_controls(&[(key.clone(), text.clone())].into()))
    }

    /// The valid entries that nobody has ended, and that the controller does not report as over.
    pub fn open(&self, reports: &[ControlReport]) -> Vec<Entry> {
        self.valid().filter(|entry| entry.control.ended_by.is_none() && !entry.is_over(reports)).collect()
    }

    /// Adds an entry under a key that is not in use.
    pub fn add(&mut self, control: Control) -> Result<Entry> {
        // The controller reads pauses first, so no number of other entries stands in the way of one.
        let count = self.0.keys().filter(|key| *key != CONTROLS_VERSION_KEY).count();
        ensure!(
            count < MAX_CONTROLS || matches!(control.request, Request::Pause { .. }),
            "there are {count} controls already, and Tideline reads only {MAX_CONTROLS}; wait until some are over, or \
             take some back"
        );
        let stem = key_for(&control.request);
        let mut key = stem.clone();
        for number in 2.. {
            if !self.0.contains_key(&key) {
                break;
            }
            key = format!("{stem}-{number}");
        }
        self.set(&key, control)
    }

    /// Replaces the first open entry that the control corrects, and keeps its origin. Without one, it adds an entry.
    pub fn add_or_correct(
        &mut self,
        control: &Control,
        reports: &[ControlReport],
        corrects: fn(&Control, &Control) -> bool,
    ) -> Result<Entry> {
        match self.open(reports).into_iter().find(|earlier| corrects(control, &earlier.control)) {
            Some(earlier) => self.set(&earlier.key, Control { origin: earlier.control.origin, ..control.clone() }),
            None => self.add(control.clone()),
        }
    }

    /// Writes a control under a key, and returns it as the controller will read it.
    pub fn set(&mut self, key: &str, control: Control) -> Result<Entry> {
        let written = BTreeMap::from([(key.to_owned(), serde_saphyr::to_string(&control)?)]);
        let Some((key, ControlEntry::Valid(control))) = read_controls(&written).pop_first() else {
            bail!("{control} cannot be written as an entry; check its names, and use a shorter duration");
        };
        self.0.extend(written);
        Ok(Entry { key, control })
    }

    /// Marks an entry as ended. Unlike deleting it, this tells the controller who did.
    pub fn end(&mut self, entry: &Entry, user: &str) -> Result<Entry> {
        self.set(&entry.key, Control { ended_by: Some(user.into()), ..entry.control.clone() })
    }

    /// Deletes the valid entries that pass a test.
    pub fn delete(&mut self, test: impl Fn(&Entry) -> bool) {
        for entry in Vec::from_iter(self.valid().filter(test)) {
            self.0.remove(entry.key.as_str());
        }
    }

    fn valid(&self) -> impl Iterator<Item = Entry> {
        self.all().filter_map(|(key, entry)| match entry {
            ControlEntry::Valid(control) => Some(Entry { key, control }),
            ControlEntry::Malformed { .. } => None,
        })
    }
}

/// A key that says what the entry is, in the characters that a ConfigMap allows.
fn key_for(request: &Request) -> String {
    let key = match request {
        Request::Pause { scope, group: None, .. } => format!("pause-{}", scope.name()),
        Request::Pause { scope, group: Some(group), .. } => format!("pause-{}.{group}", scope.name()),
        Request::Drain { node, .. } => format!("drain.{node}"),
        Request::Retry { group, .. } => format!("retry.{group}"),
        Request::Reserve(Reservation { room: Room::Replicas { namespace, workload, .. }, .. }) => {
            format!("reserve.{namespace}.{}", workload.name)
        }
        Request::Reserve(Reservation { room: Room::Totals { group: Some(group), .. }, .. }) => {
            format!("reserve.{group}")
        }
        Request::Reserve(_) => "reserve".into(),
    };
    let allowed =
        |character: char| if character.is_ascii_alphanumeric() || "._".contains(character) { character } else { '-' };
    key.chars().map(allowed).take(MAX_KEY_CHARACTERS).collect()
}

#[cfg(test)]
pub(super) mod tests {
    use tideline_core::model::{Origin, Time};
    use tideline_core::planner::ControlState;

    use super::*;

    pub fn entries(texts: &[(&str, &str)]) -> Entries {
        Entries::new(texts.iter().map(|(key, text)| (key.to_string(), text.to_string())).collect()).unwrap()
    }

    fn retry(group: &str) -> Control {
        Control::new(Request::Retry { group: group.into(), relearn: false })
    }

    #[test]
    fn any_reason_is_read_back_as_it_was_given() {
        let long = "word ".repeat(39) + "end";
        for reason in ["null", "~", "no", "1e3", "a: b # c", "x\npause: all", "'\"", "- é\u{1b}[2J", "*a", &long] {
            let origin = Origin { by: Some("007".into()), reason: Some(reason.into()) };
            let control = Control { origin, at: Some(Time::from_millis(1500)), ..retry("true") };
            assert_eq!(Entries::default().add(control.clone()).unwrap().control, control);
        }
    }

    #[test]
    fn a_new_entry_leaves_the_others_as_they_were_written() {
        let written = [("retry.a-b", "# mine\r\nretry:   'a b'"), ("retry.a-b-2", "{{ broken")];
        let mut edited = entries(&written);
        assert_eq!(edited.add(retry("a/b")).unwrap().key, "retry.a-b-3");
        let expected = [&written[..], &[("retry.a-b-3", "retry: a/b\n"), ("version", "1")]].concat();
        assert_eq!(edited.into_data(), entries(&expected).0);
    }

    #[test]
    fn a_report_on_an_earlier_text_does_not_end_an_entry() {
        let mut edited = Entries::default();
        let first = edited.add(retry("a")).unwrap();
        let control = Some(first.control.clone());
        let reports = [ControlReport {
            entry: first.key.clone(),
            state: ControlState::Done,
            control,
            detail: String::new(),
            pods_left: None,
            estimate: None,
        }];
        assert_eq!(edited.open(&reports), []);
        let second = edited.set(&first.key, Control { at: Some(Time::from_seconds(1)), ..retry("a") }).unwrap();
        assert_eq!(edited.open(&reports), [second]);
    }

    #[test]
    fn a_later_version_and_too_many_entries_are_refused() {
        let error = Entries::new([("version".into(), "2".into())].into()).unwrap_err();
        assert!(error.to_string().contains("version \"2\""), "{error}");

        let mut full = Entries::default();
        (0..MAX_CONTROLS).for_each(|_| drop(full.add(retry("a")).unwrap()));
        assert!(full.add(retry("a")).is_err());
        assert!(full.add(serde_saphyr::from_str("pause: all").unwrap()).is_ok());
    }
}
