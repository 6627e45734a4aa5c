//! The history as it is stored: a line with the format's version, and then JSON, compressed with zlib.
//!
//! The JSON has one list for each field of the entries, as similar values compress best side by side. What recurs is
//! written once, and entries refer to it by its index. A later release may add fields without changing the version.

use std::hash::Hash;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tideline_core::model::{HashMap, Name, Time};

use super::History;
use super::entry::{Entry, Facts, Owner, PodName};
use super::series::Series;
use crate::client::compressed::{compress, decompress};

const HEADER: &str = "tideline-history ";
const VERSION: u32 = 1;
/// The limit before compression. It bounds the memory that text which compresses well could take.
const MAX_JSON_BYTES: usize = 512 * 1024;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Columns {
    since: Time,
    series: Series,
    all_facts: Vec<Arc<Facts>>,
    all_owners: Vec<Arc<Owner>>,
    /// The seconds since the entry before. Those of the first entry count from the Unix epoch.
    seconds: Vec<i64>,
    facts: Vec<u32>,
    nodes: Vec<Name>,
    instances: Vec<Name>,
    sizes: Vec<Option<(u32, u32)>>,
    utilizations: Vec<Option<u16>>,
    pod_counts: Vec<u32>,
    /// How many items of `pod_owners` and `pod_names` are the entry's.
    pods_named: Vec<u32>,
    pod_owners: Vec<u32>,
    pod_names: Vec<Name>,
}

/// Returns `None` if there is too much to compress.
pub(super) fn encode(history: &History) -> Option<Vec<u8>> {
    let json = serde_json::to_vec(&Columns::of(history)).ok().filter(|json| json.len() <= MAX_JSON_BYTES)?;
    Some([format!("{HEADER}{VERSION}\n").as_bytes(), &compress(&json)].concat())
}

/// The error's text is written to follow "cannot read the history:".
pub(super) fn decode(stored: &[u8]) -> Result<History> {
    let (version, compressed) = split_header(stored).context("it is damaged")?;
    if version != VERSION {
        bail!("it has format version {version}, and this release reads version {VERSION}");
    }
    let columns: Columns = serde_json::from_slice(&decompress(compressed, MAX_JSON_BYTES)?).context("it is damaged")?;
    columns.into_history().context("it is damaged")
}

fn split_header(stored: &[u8]) -> Option<(u32, &[u8])> {
    let mut parts = stored.strip_prefix(HEADER.as_bytes())?.splitn(2, |byte| *byte == b'\n');
    Some((str::from_utf8(parts.next()?).ok()?.parse().ok()?, parts.next()?))
}

impl Columns {
    fn of(history: &History) -> Self {
        let mut columns = Self { since: history.since, series: history.series.clone(), ..Self::default() };
        let mut facts = HashMap::default();
        let mut owners = HashMap::default();
        let mut previous = 0;
        for entry in &history.entries {
            columns.seconds.push(entry.at.seconds() - std::mem::replace(&mut previous, entry.at.seconds()));
            columns.facts.push(index_of(&entry.facts, &mut columns.all_facts, &mut facts));
            columns.nodes.push(entry.node.clone());
            columns.instances.push(entry.instance.clone());
            columns.sizes.push(entry.sizes);
            columns.utilizations.push(entry.utilization);
            columns.pod_counts.push(entry.pod_count);
            columns.pods_named.push(entry.pods.len() as u32);
            for pod in &entry.pods {
                columns.pod_owners.push(index_of(&pod.owner, &mut columns.all_owners, &mut owners));
                columns.pod_names.push(pod.rest.clone());
            }
        }
        columns
    }

    fn into_history(self) -> Result<History> {
        const SHORT: &str = "a list is too short";
        let mut pods = self.pod_owners.iter().zip(&self.pod_names);
        let mut entries = Vec::with_capacity(self.seconds.len());
        let mut seconds = 0_i64;
        for (index, later) in self.seconds.iter().enumerate() {
            ensure!(*later >= 0, "its entries are out of order");
            seconds = seconds.saturating_add(*later);
            let next_pod = |_| {
                let (owner, rest) = pods.next()?;
                Some(PodName { owner: Arc::clone(self.all_owners.get(*owner as usize)?), rest: rest.clone() })
            };
            entries.push(self.entry(index, Time::from_seconds(seconds), next_pod).context(SHORT)?);
        }
        let mut series = Series::default();
        for point in self.series.points() {
            series.add(*point);
        }
        Ok(History { entries, series, ..History::new(self.since) })
    }

    fn entry(&self, index: usize, at: Time, next_pod: impl FnMut(u32) -> Option<PodName>) -> Option<Entry> {
        Some(Entry {
            at,
            facts: Arc::clone(self.all_facts.get(*self.facts.get(index)? as usize)?),
            node: self.nodes.get(index)?.clone(),
            instance: self.instances.get(index)?.clone(),
            sizes: *self.sizes.get(index)?,
            utilization: *self.utilizations.get(index)?,
            pod_count: *self.pod_counts.get(index)?,
            pods: (0..*self.pods_named.get(index)?).map(next_pod).collect::<Option<_>>()?,
        })
    }
}

/// Returns the index of a value in `all`, and adds it there if it is new.
fn index_of<'a, T: Eq + Hash>(value: &'a Arc<T>, all: &mut Vec<Arc<T>>, indexes: &mut HashMap<&'a T, u32>) -> u32 {
    *indexes.entry(value).or_insert_with(|| {
        all.push(Arc::clone(value));
        all.len() as u32 - 1
    })
}
