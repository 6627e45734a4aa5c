//! Devices on nodes, and claims on them.

use serde_json::{Value, json};

use crate::decode::fixtures::manifest;
use crate::model::dice::Dice;

const DRIVERS: [&str; 2] = ["gpu.example.com", "nic.example.com"];
const CLASSES: [&str; 6] = ["gpu", "gpu", "gpu", "nic", "any", "big-gpu"];

/// None of them fails on any device, as the scheduler would then give no verdict.
const SELECTORS: [&str; 13] = [
    r#"device.attributes[device.driver].model == "a100""#,
    r#"device.attributes[device.driver].model in ["t4", "l4"]"#,
    r#"device.attributes[device.driver].model.upperAscii().matches("^[AL]")"#,
    r#"device.attributes[device.driver].?numa.orValue(7) < 1"#,
    r#"device.attributes[?"bus.example.com"].?root.hasValue()"#,
    r#"has(device.attributes["gpu.example.com"].model)"#,
    r#""root" in device.attributes["bus.example.com"] && device.attributes["bus.example.com"].root == "p0""#,
    r#"!has(device.attributes["nowhere.example.com"].thing)"#,
    r#"cel.bind(it, device.attributes[device.driver], it.fast || it.model.startsWith("t"))"#,
    r#"device.attributes[device.driver].firmware.isGreaterThan(semver("1.9.0"))"#,
    r#"device.attributes[device.driver].firmware.major() == 1 && device.driver.endsWith(".com")"#,
    r#"device.capacity[device.driver].memory.compareTo(quantity("40Gi")) >= 0"#,
    r#"device.capacity[device.driver].memory.isLessThan(quantity("20G"))"#,
];

pub struct Devices<'d> {
    dice: &'d Dice,
    pub objects: Vec<Value>,
    /// Claims that have their devices, by namespace.
    allocated: Vec<(&'static str, String)>,
}

fn selecting(expressions: &[&str]) -> Value {
    expressions.iter().map(|expression| json!({"cel": {"expression": expression}})).collect()
}

impl<'d> Devices<'d> {
    pub fn new(dice: &'d Dice, nodes: &[String]) -> Self {
        let class = |(name, selectors): (&str, &[&str])| {
            manifest("DeviceClass", name, json!({"spec": {"selectors": selecting(selectors)}}))
        };
        let (gpu, nic) = (r#"device.driver == "gpu.example.com""#, r#"device.driver.startsWith("nic.")"#);
        let classes: [(_, &[_]); 4] =
            [("gpu", &[gpu]), ("nic", &[nic]), ("any", &[]), ("big-gpu", &[gpu, SELECTORS[11]])];
        let mut devices = Self { dice, objects: classes.map(class).into(), allocated: Vec::new() };
        for node in nodes {
            dice.subset(usize::from(dice.chance(85))..=2, &DRIVERS)
                .into_iter()
                .for_each(|driver| devices.publish(node, driver));
        }
        devices
    }

    /// Gives the pod claims: of its own, made from a template, or one that is in use already.
    pub fn claim(&mut self, pod: &mut Value) {
        let (dice, metadata) = (self.dice, pod["metadata"].clone());
        let (namespace, owner) = (&metadata["namespace"], metadata["name"].as_str().unwrap());
        let (mut claims, mut statuses) = (Vec::new(), Vec::new());
        for at in 0..1 + usize::from(dice.chance(25)) {
            let (entry, name) = (format!("c{at}"), format!("{owner}-{at}"));
            let mut claim = json!({"metadata": {"namespace": namespace}, "spec": self.spec()});
            let shareable = self.allocated.iter().filter(|(of, _)| at == 0 && namespace == of);
            match dice.maybe(15, || shareable.map(|(_, name)| name).next_back()).flatten() {
                Some(shared) => claims.push(json!({"name": entry, "resourceClaimName": shared})),
                None if dice.chance(50) => claims.push(json!({"name": entry, "resourceClaimName": name})),
                None => {
                    claim["metadata"]["ownerReferences"] =
                        json!([{"apiVersion": "v1", "kind": "Pod", "name": owner, "controller": true}]);
                    claims.push(json!({"name": entry, "resourceClaimTemplateName": "deleted-since"}));
                    statuses.push(json!({"name": entry, "resourceClaimName": name}));
                }
            }
            self.objects.push(manifest("ResourceClaim", &name, claim));
        }
        pod["spec"]["resourceClaims"] = claims.into();
        pod["status"] = json!((!statuses.is_empty()).then(|| json!({"resourceClaimStatuses": statuses})));
    }

    fn publish(&mut self, node: &str, driver: &str) {
        let (dice, slices) = (self.dice, 1 + usize::from(self.dice.chance(30)));
        for (at, generation) in (0..slices).map(|at| (at, 2)).chain(dice.maybe(15, || (9, 1))) {
            let devices = dice.several(1..=4, |nth| device(dice, &format!("d{at}-{nth}")));
            for device in devices.iter().filter(|_| dice.chance(20)) {
                self.allocate(node, driver, device["name"].as_str().unwrap());
            }
            let pool = json!({"name": node, "generation": generation, "resourceSliceCount": slices});
            let spec = json!({"driver": driver, "nodeName": node, "pool": pool, "devices": devices});
            self.objects.push(manifest("ResourceSlice", &format!("{node}-{at}.{driver}"), json!({"spec": spec})));
        }
    }

    fn allocate(&mut self, node: &str, driver: &str, device: &str) {
        let (namespace, name) = (self.dice.pick(&super::NAMESPACES), format!("{node}-{device}.{driver}"));
        let here = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]});
        let results = json!([{"request": "r", "driver": driver, "pool": node, "device": device}]);
        let claim = json!({
            "metadata": {"namespace": namespace},
            "spec": {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "any"}}]}},
            "status": {"allocation": {"devices": {"results": results}, "nodeSelector": here}},
        });
        self.objects.push(manifest("ResourceClaim", &name, claim));
        self.allocated.push((namespace, name));
    }

    fn spec(&self) -> Value {
        let dice = self.dice;
        let alternative = |name: Option<String>| {
            let takes_all = name.is_none() && dice.chance(15);
            json!({
                "name": name,
                "deviceClassName": if dice.chance(2) { "unknown" } else { dice.pick(&CLASSES) },
                "selectors": dice.maybe(50, || selecting(&dice.subset(1..=1 + usize::from(dice.chance(20)), &SELECTORS))),
                "allocationMode": takes_all.then_some("All"),
                "count": dice.maybe_pick(40, &[1, 2, 2, 3]).filter(|_| !takes_all),
            })
        };
        let requests = dice.several(1..=1 + usize::from(dice.chance(50)), |at| match dice.chance(20) {
            true => json!({"name": format!("r{at}"), "firstAvailable": dice.several(1..=3, |nth| alternative(Some(format!("a{nth}"))))}),
            false => json!({"name": format!("r{at}"), "exactly": alternative(None)}),
        });
        let constraint = || {
            let attribute = dice.pick(&["bus.example.com/root", "gpu.example.com/model", "gpu.example.com/numa"]);
            [json!({"matchAttribute": attribute, "requests": dice.maybe(30, || ["r0"])})]
        };
        // Where all devices are wanted and they disagree, the scheduler reports an error and no verdict.
        let may_constrain = !json!(requests).to_string().contains("\"All\"");
        json!({"devices": {"requests": requests, "constraints": dice.maybe(35, constraint).filter(|_| may_constrain)}})
    }
}

fn device(dice: &Dice, name: &str) -> Value {
    let attributes = json!({
        "model": {"string": dice.pick(&["a100", "t4", "l4"])},
        "fast": {"bool": dice.chance(50)},
        "firmware": {"version": dice.pick(&["1.2.3", "1.10.0", "2.0.0-rc.1"])},
        "numa": dice.maybe(80, || json!({"int": dice.below(2)})),
        "bus.example.com/root": dice.maybe(80, || json!({"string": dice.pick(&["p0", "p1"])})),
    });
    json!({"name": name, "attributes": attributes, "capacity": {"memory": {"value": dice.pick(&["16Gi", "40Gi", "80G"])}}})
}
