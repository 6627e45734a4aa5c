//! The volume controller and a CSI provisioner, which makes each volume in one zone.

use serde_json::{Value, json};
use tideline_core::model::{Claim, Key, Kind, Labels, Name, Uid, keys};

use super::{Kube, items, text};

impl Kube {
    pub(super) fn add_volume(&mut self, key: Key, mut json: Value) {
        json["status"] = json!({"phase": "Available"});
        self.put(Kind::PersistentVolume, key, json);
    }

    /// Creates a claim from a StatefulSet's or a pod's template, unless it exists.
    pub(super) fn create_claim(&mut self, key: Key, spec: &Value, owners: Value) {
        if self.object(Kind::PersistentVolumeClaim, &key).is_none() {
            let metadata = json!({"name": key.name, "namespace": key.namespace, "ownerReferences": owners});
            self.put(Kind::PersistentVolumeClaim, key, json!({"metadata": metadata, "spec": spec}));
        }
    }

    pub(super) fn create_ephemeral_claims(&mut self, pod: &Value) {
        let meta = &pod["metadata"];
        for volume in items(&pod["spec"]["volumes"]).iter().filter(|volume| volume["ephemeral"].is_object()) {
            let key = Key::new(text(&meta["namespace"]), format!("{}-{}", text(&meta["name"]), text(&volume["name"])));
            let owner = json!([{"kind": "Pod", "name": meta["name"], "uid": meta["uid"], "controller": true}]);
            self.create_claim(key, &volume["ephemeral"]["volumeClaimTemplate"]["spec"], owner);
        }
    }

    pub(super) fn delete_ephemeral_claims(&mut self, uid: Uid) {
        for (key, claim) in self.claims_of(uid).into_iter().filter(|(_, claim)| claim.controller == Some(uid)) {
            self.remove(Kind::PersistentVolumeClaim, &key);
            self.remove(Kind::PersistentVolume, &Key::global(&claim.volume));
        }
    }

    /// Gives claims the default class, and binds those that do not wait for a pod.
    pub(super) fn bind_immediate_claims(&mut self) {
        let mut unbound: Vec<_> = self
            .model
            .storage
            .claims
            .iter()
            .filter(|(_, claim)| !claim.bind_completed)
            .map(|(key, _)| key.clone())
            .collect();
        unbound.sort_unstable();
        for key in unbound {
            self.assign_default_class(&key);
            let Some(claim) = self.model.storage.claims.get(&key).cloned() else { continue };
            let class = self.model.storage.classes.get(&Key::global(&claim.class));
            if !claim.volume.is_empty() || class.is_none_or(|class| !class.waits_for_consumer) {
                self.bind_claim(&key, &claim, None);
            }
        }
    }

    pub(super) fn bind_claims(&mut self, pod: Uid, node: &Name) {
        for (key, claim) in self.claims_of(pod).into_iter().filter(|(_, claim)| !claim.bind_completed) {
            let labels = self.model.node(node).map(|node| node.labels.clone());
            self.bind_claim(&key, &claim, labels);
        }
    }

    fn claims_of(&self, uid: Uid) -> Vec<(Key, Claim)> {
        let Some(pod) = self.model.pod(uid) else { return Vec::new() };
        let keys = pod.claims.iter().map(|claim| Key::new(pod.namespace().clone(), claim.name.clone()));
        keys.filter_map(|key| Some((key.clone(), self.model.storage.claims.get(&key)?.clone()))).collect()
    }

    fn assign_default_class(&mut self, key: &Key) {
        let is_default =
            |class: &Value| class["metadata"]["annotations"]["storageclass.kubernetes.io/is-default-class"] == "true";
        let default =
            self.all(Kind::StorageClass).find(|(_, class)| is_default(class)).map(|(key, _)| key.name.clone());
        let claim =
            self.object(Kind::PersistentVolumeClaim, key).filter(|claim| claim["spec"]["storageClassName"].is_null());
        if let Some((mut claim, class)) = claim.cloned().zip(default) {
            claim["spec"]["storageClassName"] = class.as_str().into();
            self.put(Kind::PersistentVolumeClaim, key.clone(), claim);
        }
    }

    /// Binds the claim to an existing or a new volume. `node` has the labels of the node that the volume must be
    /// reachable from, if there is one yet.
    fn bind_claim(&mut self, key: &Key, claim: &Claim, node: Option<Labels>) {
        let existing = self.offered_volume(key, claim, node.as_ref());
        let volume = existing.or_else(|| self.provision(key, claim, node.as_ref()));
        let Some((mut volume, mut json)) = volume.zip(self.object(Kind::PersistentVolumeClaim, key).cloned()) else {
            return;
        };
        json["spec"]["volumeName"] = volume["metadata"]["name"].clone();
        json["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes".into();
        volume["status"] = json!({"phase": "Bound"});
        self.put(Kind::PersistentVolume, Key::new("", text(&volume["metadata"]["name"])), volume);
        self.put(Kind::PersistentVolumeClaim, key.clone(), json);
    }

    /// Finds an existing volume for the claim: the one that it names, one reserved for it, or the smallest that suits
    /// it.
    fn offered_volume(&self, key: &Key, claim: &Claim, node: Option<&Labels>) -> Option<Value> {
        if !claim.volume.is_empty() {
            return self.object(Kind::PersistentVolume, &Key::global(&claim.volume)).cloned();
        }
        let suitable = self.model.storage.volumes.iter().filter_map(|(name, volume)| {
            let offer = volume.offer.as_ref()?;
            let reachable = volume.affinity.as_ref().zip(node).is_none_or(|(needs, node)| needs.matches_labels(node));
            let selected = offer.modes.include(claim.modes) && claim.selector.matches(&offer.labels);
            let meant = offer.reserved_for.as_ref().map_or(selected, |owner| owner == key);
            let suits = offer.class == claim.class && offer.size >= claim.size && offer.block == claim.block;
            (reachable && meant && suits).then_some((offer.reserved_for.is_none(), offer.size, name))
        });
        self.object(Kind::PersistentVolume, suitable.min()?.2).cloned()
    }

    /// Makes a new volume for the claim, in the node's zone or else in that of any node that its class allows.
    fn provision(&self, key: &Key, claim: &Claim, node: Option<&Labels>) -> Option<Value> {
        if !claim.volume.is_empty() {
            return None;
        }
        let class = self.model.storage.classes.get(&Key::global(&claim.class))?;
        let allowed = |labels: &&Labels| class.topologies.as_ref().is_none_or(|allowed| allowed.matches_labels(labels));
        let any_node = || self.nodes.keys().filter_map(|name| Some(&self.model.node(name)?.labels)).find(allowed);
        let driver = class.driver.as_ref()?;
        let zone = node.or_else(any_node)?.get(keys::ZONE)?;
        let name = format!("pvc-{}-{}", key.namespace, key.name);
        let in_zone = json!({"matchExpressions": [{"key": keys::ZONE, "operator": "In", "values": [zone]}]});
        let affinity = (driver == keys::EBS_DRIVER).then(|| json!({"required": {"nodeSelectorTerms": [in_zone]}}));
        Some(json!({
            "metadata": {"name": name},
            "spec": {"csi": {"driver": driver, "volumeHandle": name}, "nodeAffinity": affinity},
        }))
    }
}
