//! The cluster as the watches have delivered it, and whether that is whole and current enough to act on.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::oneshot;
use tracing::{info, warn};

use super::watch::{Standing, Update};
use crate::cluster::Resource;
use crate::model::{Cluster, HashSet, Kind, Stir, Time};

/// A watch that has just resumed has yet to deliver what it missed, or to say that it cannot.
const CATCH_UP: Duration = Duration::from_secs(1);

pub struct View {
    pub cluster: Cluster,
    standings: BTreeMap<Kind, (&'static Resource, Standing)>,
    dormant: Vec<(&'static Resource, oneshot::Sender<()>)>,
    caught_up_at: Time,
    outage_reported: bool,
    undecodable: HashSet<u64>,
}

impl View {
    pub fn new(cluster: Cluster) -> Self {
        let (standings, dormant, caught_up_at, outage_reported, undecodable) = Default::default();
        Self { cluster, standings, dormant, caught_up_at, outage_reported, undecodable }
    }

    /// Returns the signal for its watch to start, which a kind that is read on demand may never get.
    pub fn expect(&mut self, resource: &'static Resource) -> oneshot::Receiver<()> {
        let (start, started) = oneshot::channel();
        self.dormant.push((resource, start));
        self.wake(|resource| !resource.on_demand);
        started
    }

    pub fn apply(&mut self, update: Update, now: Time, mut on_stir: impl FnMut(Stir)) {
        match update {
            Update::Objects(objects) => {
                for object in objects {
                    if let Some(problem) =
                        object.problem.as_ref().filter(|_| self.undecodable.insert(object.key.digest()))
                    {
                        warn!(
                            "cannot decode {:?} {}, so it is treated with caution: {problem}",
                            object.kind, object.key
                        );
                    }
                    self.wake(|resource| object.calls_for(resource.kind));
                    object.apply(&mut self.cluster).into_iter().for_each(&mut on_stir);
                }
            }
            Update::FileOverlays(overlays) => {
                self.cluster.file_overlays = overlays;
                on_stir(Stir::Supply);
            }
            Update::Listed(kind, seen) => self.cluster.sweep(kind, &seen),
            Update::Standing(resource, standing) => self.on_standing(resource, standing, now),
        }
    }

    /// From when it may be acted on. `None` while a watch is down.
    pub fn trusted_from(&self) -> Option<Time> {
        let usable = |(resource, standing): &(&Resource, Standing)| match standing {
            Standing::Current => true,
            Standing::Refused(_) => resource.without_it.is_some(),
            Standing::Listing | Standing::Broken(_) => false,
        };
        self.standings.values().all(usable).then_some(self.caught_up_at)
    }

    /// Whether an error keeps it from being trusted. A listing that only takes long is none.
    pub fn is_failing(&self) -> bool {
        let broken = self.standings.values().any(|(_, standing)| matches!(standing, Standing::Broken(_)));
        broken || self.missing_permissions().is_some()
    }

    /// The required resources that we may not read.
    pub fn missing_permissions(&self) -> Option<String> {
        let refused = |(resource, standing): &&(&Resource, Standing)| {
            resource.without_it.is_none() && matches!(standing, Standing::Refused(_))
        };
        let names: Vec<_> = self.standings.values().filter(refused).map(|(resource, _)| resource.plural).collect();
        (!names.is_empty()).then(|| format!("missing permission to list and watch {}", names.join(", ")))
    }

    fn wake(&mut self, is_called_for: impl Fn(&Resource) -> bool) {
        for (resource, start) in self.dormant.extract_if(.., |(resource, _)| is_called_for(resource)) {
            self.standings.insert(resource.kind, (resource, Standing::Listing));
            let _ = start.send(());
        }
    }

    fn on_standing(&mut self, resource: &'static Resource, standing: Standing, now: Time) {
        let Some((_, known)) = self.standings.get_mut(&resource.kind) else { return };
        let plural = resource.plural;
        match (&std::mem::replace(known, standing.clone()), &standing, resource.without_it) {
            (Standing::Refused(_), Standing::Refused(_), _) => {}
            (_, Standing::Refused(error), Some(loss)) => warn!("cannot read {plural}, so {loss}: {error}"),
            (_, Standing::Refused(error), None) => {
                tracing::error!("nothing is scaled until the role grants list and watch on {plural}: {error}");
            }
            (_, Standing::Broken(error), _) if !std::mem::replace(&mut self.outage_reported, true) => {
                warn!("lost the watch on {plural}; nothing is scaled until it is back: {error}");
            }
            (Standing::Broken(_), Standing::Current, _) => self.caught_up_at = now + CATCH_UP,
            _ => {}
        }
        if self.trusted_from().is_some() && std::mem::take(&mut self.outage_reported) {
            info!("all watches are back");
        }
    }
}
