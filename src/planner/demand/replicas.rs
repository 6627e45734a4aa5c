//! Proactive scale-up: room for the replicas that a controller has yet to create.

use std::collections::BTreeMap;
use std::time::Duration;

use super::crews::muster;
use super::phantoms::Origin;
use super::{Reach, Wishes};
use crate::cluster::Resource;
use crate::model::{Cluster, Key, Kind, Placement, Time, Uid};
use crate::planner::Purpose;
use crate::settings::DemandSettings;

/// A controller that has made no pod for this long is held up by something that a node would not mend.
const STALLED: Duration = Duration::from_mins(2);

#[derive(Default)]
pub(super) struct Replicas {
    /// For each controller that lacks pods: how many it has and wants, and since when that has been so.
    progress: BTreeMap<(Kind, Key), ((u32, u32), Time)>,
}

impl Replicas {
    /// Returns how many pods were imagined, and how many more would have been without the limit.
    pub fn wish(
        &mut self,
        cluster: &Cluster,
        (settings, pending): (&DemandSettings, usize),
        wishes: &mut Wishes,
        now: Time,
    ) -> Option<(u32, u32)> {
        let room = settings.pod_injection_limit?.saturating_sub(pending as u32);
        let mut growing = Vec::from_iter(cluster.owners().filter(|(.., owner)| owner.growing_to > 0));
        growing.sort_unstable_by_key(|(kind, key, _)| (*kind, *key));
        let controllers = growing.iter().map(|(kind, key, _)| (&*key.namespace, Resource::of(*kind).name, &*key.name));
        let crews = muster(cluster, controllers.clone());
        let (before, mut imagined, mut skipped) = (std::mem::take(&mut self.progress), 0, 0u32);
        for ((kind, key, owner), controller) in growing.iter().zip(controllers) {
            let Some(crew) = crews.get(&controller) else { continue };
            let (id, state, model) = ((*kind, Key::clone(key)), (crew.pods, owner.growing_to), crew.newest);
            let since = before.get(&id).filter(|(known, _)| *known == state).map_or(now, |(_, since)| *since);
            self.progress.insert(id, (state, since));
            let would_ask = settings.allows(&model.traits.scheduler)
                && settings.new_pod_delay.max(model.traits.scale_up_delay).is_zero()
                && model.placement != Placement::Held
                && model.gang().is_none()
                && !cluster.is_expendable(model);
            let missing = owner.growing_to.saturating_sub(crew.pods - crew.untried);
            if !would_ask || now >= since + STALLED || missing == 0 {
                continue;
            }
            let count = missing.min(room - imagined);
            (imagined, skipped) = (imagined + count, skipped.saturating_add(missing - count));
            let (uid, purpose) = (Uid::new(&format!("{kind:?}/{key}")), Purpose::Replicas);
            wishes.add(Origin { key, uid, created: model.created, purpose }, &[(model, count)], Reach::New, false);
        }
        Some((imagined, skipped))
    }
}
