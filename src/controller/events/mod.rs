//! Kubernetes events, in the core `v1` API, which is the one that Cluster Autoscaler's role may write.
//!
//! They are sent in the background from bounded queues, so a burst of pods delays nothing but its own events.

mod explanations;
mod set_aside;
mod wording;

use std::hash::BuildHasher;
use std::time::Duration;

use http::Method;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use serde::de::IgnoredAny;
use serde_json::json;
use tideline_core::model::{CONTROLS_CONFIG_MAP, HashMap, Key, Kind, Name, PRIORITIES_CONFIG_MAP, Resource, Time, Uid};
use tideline_core::planner::PodRef;
use tideline_input::settings::ControllerSettings;
use tokio::sync::{mpsc, watch};

use crate::client::{Api, ApiError, RequestClass};

const COMPONENT: &str = "cluster-autoscaler";
const QUEUE_CAPACITY: usize = 1000;
/// A repeat of an event within this time is dropped.
const QUIET_TIME: Duration = Duration::from_secs(5 * 60);
/// After this long without a repeat, the same event starts a new count.
const SERIES_GAP: Duration = Duration::from_secs(15 * 60);

/// The object that an event is about.
#[derive(Clone, Hash)]
pub enum Subject {
    Pod(PodRef),
    /// A tenant's object, of any kind.
    Object {
        kind: Kind,
        key: Key,
        uid: Uid,
    },
    Node(Name),
    /// The status ConfigMap.
    Status,
    /// The priority expander's ConfigMap.
    Priorities,
    /// The ConfigMap of the operator's controls.
    Controls(Option<Uid>),
    Lease {
        name: String,
        uid: Option<String>,
    },
}

/// An event's `type` field.
#[derive(Clone, Copy, PartialEq, Hash)]
pub enum EventType {
    Normal,
    Warning,
}

/// An event that waits to be sent.
struct Entry {
    subject: Subject,
    event_type: EventType,
    reason: &'static str,
    message: String,
    digest: u64,
    series: Series,
}

/// The repeats of one event, which update one Event object.
#[derive(Clone, Copy)]
struct Series {
    first: Time,
    last: Time,
    count: i32,
}

/// Queues events from the leader's loop, without ever waiting.
pub struct Recorder {
    /// Events about pods queue apart, so that they cannot crowd out the others.
    pods: mpsc::Sender<Entry>,
    others: mpsc::Sender<Entry>,
    has_status: bool,
    quiet_time: Duration,
    series: HashMap<u64, Series>,
    pruned_at: Time,
    explained: explanations::Explained,
    announced: set_aside::Announced,
}

/// The task that writes the queued events to the API server.
pub struct Sender {
    api: Api,
    namespace: String,
    status_name: String,
    status_uid: watch::Receiver<Option<String>>,
    pods: mpsc::Receiver<Entry>,
    others: mpsc::Receiver<Entry>,
}

/// Makes a recorder, and the sender that drains its queues.
pub fn channel(
    api: Api,
    settings: &ControllerSettings,
    status_uid: watch::Receiver<Option<String>>,
) -> (Recorder, Sender) {
    let (pod_sender, pods) = mpsc::channel(QUEUE_CAPACITY);
    let (other_sender, others) = mpsc::channel(QUEUE_CAPACITY);
    let recorder = Recorder {
        pods: pod_sender,
        others: other_sender,
        has_status: settings.status_config_map.is_some(),
        quiet_time: if settings.record_duplicated_events { Duration::ZERO } else { QUIET_TIME },
        series: HashMap::default(),
        pruned_at: Time::default(),
        explained: explanations::Explained::default(),
        announced: set_aside::Announced::default(),
    };
    let namespace = settings.namespace.clone();
    let status_name = settings.status_config_map.clone().unwrap_or_default();
    (recorder, Sender { api, namespace, status_name, status_uid, pods, others })
}

impl Recorder {
    /// Queues an event, unless it is a recent repeat or its queue is full.
    pub fn record(&mut self, subject: Subject, event_type: EventType, reason: &'static str, message: &str, now: Time) {
        if now - self.pruned_at > QUIET_TIME {
            self.series.retain(|_, series| now - series.last < SERIES_GAP);
            self.series.shrink_to_fit();
            self.pruned_at = now;
        }
        if matches!(subject, Subject::Status) && !self.has_status {
            return;
        }
        let digest = self.series.hasher().hash_one((&subject, reason, message));
        let series = match self.series.get(&digest) {
            Some(series) if now - series.last < self.quiet_time => return,
            Some(series) => Series { last: now, count: series.count.saturating_add(1), ..*series },
            None => Series { first: now, last: now, count: 1 },
        };
        let queue = if matches!(subject, Subject::Pod(_) | Subject::Object { .. }) { &self.pods } else { &self.others };
        if let Ok(place) = queue.try_reserve() {
            place.send(Entry {
                subject,
                event_type,
                reason,
                message: tideline_core::text::printable(message),
                digest,
                series,
            });
            self.series.insert(digest, series);
        }
    }

    fn has_room_for_pods(&self) -> bool {
        self.pods.capacity() > 0
    }
}

impl Sender {
    /// Ends once the recorder is dropped and all but the pods' events are sent.
    pub async fn run(mut self) {
        let mut denied = false;
        loop {
            let entry = tokio::select! {
                biased;
                entry = self.others.recv() => entry,
                entry = self.pods.recv() => entry,
            };
            let Some(entry) = entry else { return };
            match self.send(entry).await {
                Err(error) if error.is(403) && !error.has_cause("NamespaceTerminating") && !denied => {
                    denied = true;
                    tracing::warn!("events are lost; check that the role grants create and patch on them: {error}");
                }
                Err(error) => tracing::debug!("an event was lost: {error}"),
                Ok(_) => {}
            }
        }
    }

    /// Patches the count of a repeated event, or else creates the Event.
    async fn send(&self, entry: Entry) -> Result<IgnoredAny, ApiError> {
        let object = self.reference(entry.subject);
        let Series { first, last, count } = entry.series;
        let about = object.name.as_deref().unwrap_or_default();
        let stem = about[..about.floor_char_boundary(200)].trim_end_matches(['-', '.']);
        let name = format!("{stem}.{:x}", entry.digest ^ first.seconds() as u64);
        let collection = format!("/api/v1/namespaces/{}/events", object.namespace.as_deref().unwrap_or("default"));
        if count > 1 {
            let patch = json!({"count": count, "lastTimestamp": last.to_string()});
            match self.api.write(RequestClass::Background, Method::PATCH, &format!("{collection}/{name}"), &patch).await
            {
                Err(error) if error.is(404) => {}
                patched => return patched,
            }
        }
        let event = Event {
            metadata: meta::ObjectMeta { name: Some(name), ..meta::ObjectMeta::default() },
            involved_object: object,
            type_: Some(if entry.event_type == EventType::Normal { "Normal" } else { "Warning" }.into()),
            reason: Some(entry.reason.into()),
            message: Some(entry.message),
            count: Some(count),
            first_timestamp: Some(meta::Time(first.timestamp())),
            last_timestamp: Some(meta::Time(last.timestamp())),
            source: Some(EventSource { component: Some(COMPONENT.into()), host: None }),
            reporting_component: Some(COMPONENT.into()),
            ..Event::default()
        };
        self.api.write(RequestClass::Background, Method::POST, &collection, &event).await
    }

    fn reference(&self, subject: Subject) -> ObjectReference {
        let own_namespace = Some(self.namespace.clone());
        let api_version = match subject {
            Subject::Lease { .. } => "coordination.k8s.io/v1",
            Subject::Object { kind, .. } => self.api.served(kind).api_version,
            _ => "v1",
        };
        let (kind, namespace, name, uid) = match subject {
            Subject::Object { kind, key, uid } => {
                (Resource::of(kind).name, Some(key.namespace.into()), key.name.into(), Some(uid.to_string()))
            }
            Subject::Pod(pod) => {
                ("Pod", Some(pod.key.namespace.into()), pod.key.name.into(), Some(pod.uid.to_string()))
            }
            // The kubelet gives a node's name as its UID too, and `kubectl describe node` looks for that.
            Subject::Node(name) => ("Node", None, name.to_string(), Some(name.into())),
            Subject::Status => ("ConfigMap", own_namespace, self.status_name.clone(), self.status_uid.borrow().clone()),
            Subject::Priorities => ("ConfigMap", own_namespace, PRIORITIES_CONFIG_MAP.into(), None),
            Subject::Controls(uid) => {
                ("ConfigMap", own_namespace, CONTROLS_CONFIG_MAP.into(), uid.map(|uid| uid.to_string()))
            }
            Subject::Lease { name, uid } => ("Lease", own_namespace, name, uid),
        };
        ObjectReference {
            api_version: Some(api_version.into()),
            kind: Some(kind.into()),
            namespace,
            name: Some(name),
            uid,
            ..ObjectReference::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recorder(pods: mpsc::Sender<Entry>, others: mpsc::Sender<Entry>) -> Recorder {
        let (series, pruned_at, explained, announced) = Default::default();
        Recorder { pods, others, has_status: true, quiet_time: QUIET_TIME, series, pruned_at, explained, announced }
    }

    #[test]
    fn an_object_that_is_set_aside_gets_a_warning_that_names_it_and_the_limit() {
        use tideline_core::decode::fixtures::{cluster_of, manifest};
        let ((pods, mut queue), (others, _)) = (mpsc::channel(QUEUE_CAPACITY), mpsc::channel(QUEUE_CAPACITY));
        let mut recorder = recorder(pods, others);
        let spec = json!({"tolerations": vec![json!({"key": "k"}); 1001]});
        let cluster = cluster_of([&manifest("DaemonSet", "odd", json!({"spec": {"template": {"spec": spec}}}))]);
        for (is_dry_run, events) in [(true, 0), (false, 1), (false, 1)] {
            recorder.announce_set_aside(&cluster, &Default::default(), is_dry_run);
            assert_eq!(queue.len(), events);
        }
        let Entry { subject, event_type, message, .. } = queue.try_recv().unwrap();
        assert!(matches!((subject, event_type), (Subject::Object { kind: Kind::DaemonSet, .. }, EventType::Warning)));
        assert!(message.starts_with("DaemonSet shop/odd is set aside, as it has 1007 tolerations"), "{message}");
    }

    #[test]
    fn only_a_repeat_of_the_same_message_is_held_back() {
        let ((pods, _), (others, mut queue)) = (mpsc::channel(QUEUE_CAPACITY), mpsc::channel(QUEUE_CAPACITY));
        let mut recorder = recorder(pods, others);
        for (second, message) in [(0, "a"), (1, "b"), (2, "a"), (301, "a")] {
            recorder.record(Subject::Status, EventType::Normal, "ScaledUpGroup", message, Time::from_seconds(second));
        }
        let sent = std::iter::from_fn(|| queue.try_recv().ok()).map(|entry| (entry.message, entry.series.count));
        assert_eq!(Vec::from_iter(sent), [("a".into(), 1), ("b".into(), 1), ("a".into(), 2)]);
    }
}
