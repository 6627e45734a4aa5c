//! An autoscaler's watches: its view of the cluster, and the changes that are on their way to it.

use std::collections::BTreeMap;

use tideline_core::decode::Decoded;
use tideline_core::model::{Cluster, HashSet, Kind, ScanTrigger, Time};
use tideline_core::planner::settings::PlannerSettings;

use crate::agenda::Agenda;
use crate::kube::Kube;

pub struct Watches {
    /// The cluster as the watches have shown it so far.
    pub view: Cluster,
    in_transit: Agenda<Decoded>,
    /// When the latest change of each kind arrives.
    last_arrivals: BTreeMap<Kind, Time>,
}

impl Watches {
    /// Starts from a fresh listing.
    pub fn start(kube: &Kube, settings: &PlannerSettings) -> Self {
        let mut view = Cluster::new(settings.cluster_options());
        view.file_overlays = kube.model.file_overlays.clone();
        view.profile = kube.model.profile.clone();
        for object in kube.list().filter(|object| settings.watches(object.kind)) {
            object.apply(&mut view);
        }
        Self { view, in_transit: Agenda::default(), last_arrivals: BTreeMap::new() }
    }

    /// Lists the controls afresh, as a process does when it begins to lead.
    pub fn list_controls(&mut self, kube: &Kube) {
        self.in_transit.retain(|change| change.kind != Kind::Controls);
        self.view.sweep(Kind::Controls, &HashSet::default());
        for object in kube.list_kind(Kind::Controls) {
            object.apply(&mut self.view);
        }
    }

    /// Sends a change on its way. It arrives no sooner than the changes of its kind before it.
    pub fn send(&mut self, change: Decoded, arrival: Time) {
        let last_arrival = self.last_arrivals.entry(change.kind).or_default();
        *last_arrival = arrival.max(*last_arrival);
        self.in_transit.add(*last_arrival, change);
    }

    pub fn next_arrival(&self) -> Option<Time> {
        self.in_transit.next()
    }

    /// Applies the changes that have arrived, and calls `on_trigger` for each that should bring a scan forward.
    pub fn receive(&mut self, now: Time, mut on_trigger: impl FnMut(ScanTrigger)) {
        while let Some(change) = self.in_transit.take_due(now) {
            change.apply(&mut self.view).into_iter().for_each(&mut on_trigger);
        }
    }
}
