//! A control as it is written in its entry, and the checks of its fields against each other.

use serde::{Deserialize, Serialize};

use super::{
    Control, MAX_RESERVED_REPLICAS, MainResource, Name, Origin, PauseScope, Request, Reservation, Room, Scalable, Time,
    Total,
};

/// Longer texts are cut to this many characters.
const MAX_REASON_CHARS: usize = 200;
const MAX_USER_CHARS: usize = 100;
/// The value of `reserve` for totals, in place of a workload.
const CAPACITY: &str = "capacity";
const RESERVABLE_KINDS: [&str; 3] = ["Deployment", "StatefulSet", "Job"];

/// A control as it is written, before its fields have been checked against each other.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ControlFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserve: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub relearn: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<String>,
}

impl ControlFields {
    pub fn origin(&self) -> Origin {
        Origin { by: cut(&self.by, MAX_USER_CHARS), reason: cut(&self.reason, MAX_REASON_CHARS) }
    }

    fn request(&self) -> Result<Request, String> {
        let request = match (&self.pause, &self.drain, &self.retry, &self.reserve) {
            (Some(scope), None, None, None) => Request::Pause {
                scope: PauseScope::from_name(scope)
                    .ok_or_else(|| format!("`pause` must be scale-down, scale-up or all, not {scope:?}"))?,
                group: self.group.clone(),
                until: time("until", &self.until)?,
            },
            (None, Some(node), None, None) => Request::Drain { node: node.clone(), instance: self.instance.clone() },
            (None, None, Some(group), None) => {
                Request::Retry { group: group.clone(), relearn: self.relearn == Some(true) }
            }
            (None, None, None, Some(subject)) => Request::Reserve(self.reservation(subject)?),
            _ => return Err("it must have exactly one of the fields `pause`, `drain`, `retry` and `reserve`".into()),
        };
        self.check_that_each_field_applies()?;
        Ok(request)
    }

    fn check_that_each_field_applies(&self) -> Result<(), String> {
        let (pauses, reserves) = (self.pause.is_some(), self.reserve.is_some());
        let has_totals = self.reserve.as_deref() == Some(CAPACITY);
        let with_totals = ("`reserve: capacity`", has_totals);
        let with_a_workload = ("the `reserve` of a workload", reserves && !has_totals);
        let only_with = [
            ("group", self.group.is_some(), ("`pause` or `reserve: capacity`", pauses || has_totals)),
            ("until", self.until.is_some(), ("`pause` or `reserve`", pauses || reserves)),
            ("instance", self.instance.is_some(), ("`drain`", self.drain.is_some())),
            ("relearn", self.relearn.is_some(), ("`retry`", self.retry.is_some())),
            ("from", self.from.is_some(), ("`reserve`", reserves)),
            ("namespace", self.namespace.is_some(), with_a_workload),
            ("replicas", self.replicas.is_some(), with_a_workload),
            ("cpu", self.cpu.is_some(), with_totals),
            ("memory", self.memory.is_some(), with_totals),
            ("gpu", self.gpu.is_some(), with_totals),
        ];
        match only_with.into_iter().find(|(_, is_given, (_, is_allowed))| *is_given && !is_allowed) {
            Some((field, _, (kind, _))) => Err(format!("`{field}` goes only with {kind}")),
            None => Ok(()),
        }
    }

    /// A reservation costs money, so it must have an end.
    fn reservation(&self, subject: &str) -> Result<Reservation, String> {
        let room = if subject == CAPACITY { self.totals()? } else { self.replicas(subject)? };
        let until = time("until", &self.until)?.ok_or("`reserve` needs `until`")?;
        match time("from", &self.from)? {
            Some(from) if from >= until => Err("`from` must be before `until`".into()),
            from => Ok(Reservation { room, from, until }),
        }
    }

    fn totals(&self) -> Result<Room, String> {
        let mut totals = Vec::new();
        for (resource, text) in MainResource::ALL.into_iter().zip([&self.cpu, &self.memory, &self.gpu]) {
            let Some(text) = text else { continue };
            let wrong = |expected| format!("`{}` must be {expected}, not {text:?}", resource.name());
            totals.push(Total::parse(resource, text).map_err(wrong)?);
        }
        if totals.is_empty() {
            return Err("`reserve: capacity` needs `cpu`, `memory` or `gpu`".into());
        }
        Ok(Room::Totals { group: self.group.clone(), totals })
    }

    fn replicas(&self, subject: &str) -> Result<Room, String> {
        let workload = subject.split_once('/').and_then(|(kind, name)| {
            let kind = RESERVABLE_KINDS.into_iter().find(|known| known.eq_ignore_ascii_case(kind))?;
            is_a_name(name).then(|| Scalable { kind: kind.into(), name: name.into() })
        });
        let workload = workload.ok_or_else(|| {
            format!("`reserve` must be deployment/NAME, statefulset/NAME, job/NAME or {CAPACITY}, not {subject:?}")
        })?;
        let namespace = self.namespace.clone().filter(|namespace| is_a_name(namespace));
        let replicas = self.replicas.filter(|replicas| (1..=MAX_RESERVED_REPLICAS).contains(replicas));
        Ok(Room::Replicas {
            workload,
            namespace: namespace.ok_or("`reserve` needs `namespace`, with the name of the workload's")?,
            replicas: replicas
                .ok_or_else(|| format!("`reserve` needs `replicas`, from 1 to {MAX_RESERVED_REPLICAS}"))?,
        })
    }

    fn with_room(self, room: Room) -> Self {
        match room {
            Room::Replicas { namespace, workload: Scalable { kind, name }, replicas } => Self {
                reserve: Some(format!("{}/{name}", kind.to_lowercase()).into()),
                namespace: Some(namespace),
                replicas: Some(replicas),
                ..self
            },
            Room::Totals { group, totals } => {
                let quantity = |resource| totals.iter().find(|it| it.resource == resource).map(|it| it.quantity());
                let [cpu, memory, gpu] = MainResource::ALL.map(quantity);
                Self { reserve: Some(CAPACITY.into()), group, cpu, memory, gpu, ..self }
            }
        }
    }
}

impl TryFrom<ControlFields> for Control {
    type Error = String;

    fn try_from(fields: ControlFields) -> Result<Self, String> {
        Ok(Self {
            request: fields.request()?,
            origin: fields.origin(),
            at: time("at", &fields.at)?,
            ended_by: cut(&fields.ended_by, MAX_USER_CHARS),
        })
    }
}

impl From<Control> for ControlFields {
    fn from(Control { request, origin: Origin { by, reason }, at, ended_by }: Control) -> Self {
        let text = |time: Time| time.timestamp().to_string();
        let common = Self { by, reason, at: at.map(text), ended_by, ..Self::default() };
        match request {
            Request::Pause { scope, group, until } => {
                Self { pause: Some(scope.name().into()), group, until: until.map(text), ..common }
            }
            Request::Drain { node, instance } => Self { drain: Some(node), instance, ..common },
            Request::Retry { group, relearn } => {
                Self { retry: Some(group), relearn: relearn.then_some(true), ..common }
            }
            Request::Reserve(Reservation { room, from, until }) => {
                Self { from: from.map(text), until: Some(text(until)), ..common }.with_room(room)
            }
        }
    }
}

/// Such a name can be part of a request's path.
fn is_a_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
}

fn time(field: &str, text: &Option<String>) -> Result<Option<Time>, String> {
    let Some(text) = text else { return Ok(None) };
    match text.parse::<jiff::Timestamp>() {
        Ok(timestamp) => Ok(Some(timestamp.into())),
        Err(_) => Err(format!("`{field}` must be a time with its zone, such as 2027-01-31T18:00:00Z, not {text:?}")),
    }
}

fn cut(text: &Option<String>, max_chars: usize) -> Option<String> {
    Some(text.as_ref()?.trim().chars().take(max_chars).collect::<String>().trim_end().to_owned())
}
