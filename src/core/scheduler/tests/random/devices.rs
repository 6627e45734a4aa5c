//! Devices on nodes, and claims on them.

use serde_json::{Value, json};

use crate::decode::fixtures::manifest;
use crate::model::random::Random;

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
    random: &'d Random,
    pub objects: Vec<Value>,
    /// Claims that have their devices, by namespace.
    allocated: Vec<(&'static str, String)>,
}

fn selecting(expressions: &[&str]) -> Value {
    expressions.iter().map(|expression| json!({"cel": {"expression": expression}})).collect()
}

impl<'d> Devices<'d> {
    pub fn new(random: &'d Random, nodes: &[String]) -> Self {
        let class = |(name, selectors): (&str, &[&str])| {
            manifest("DeviceClass", name, json!({"spec": {"selectors": selecting(selectors)}}))
        };
        let (gpu, nic) = (r#"device.driver == "gpu.example.com""#, r#"device.driver.startsWith("nic.")"#);
        let classes: [(_, &[_]); 4] =
            [("gpu", &[gpu]), ("nic", &[nic]), ("any", &[]), ("big-gpu", &[gpu, SELECTORS[11]])];
        let mut devices = Self { random, objects: classes.map(class).into(), allocated: Vec::new() };
        for node in nodes {
            random
                .subset(usize::from(random.chance(85))..=2, &DRIVERS)
                .into_iter()
                .for_each(|driver| devices.publish(node, driver));
        }
        devices
    }

    /// Gives the pod claims: of its own, made from a template, or one that is in use already.
    pub fn claim(&mut self, pod: &mut Value) {
        let (random, metadata) = (self.random, pod["metadata"].clone());
        let (namespace, owner) = (&metadata["namespace"], metadata["name"].as_str().unwrap());
        let (mut claims, mut statuses) = (Vec::new(), Vec::new());
        for at in 0..1 + usize::from(random.chance(25)) {
            let (entry, name) = (format!("c{at}"), format!("{owner}-{at}"));
            let mut claim = json!({"metadata": {"namespace": namespace}, "spec": self.spec()});
            let shareable = self.allocated.iter().filter(|(of, _)| at == 0 && namespace == of);
            match random.maybe(15, || shareable.map(|(_, name)| name).next_back()).flatten() {
                Some(shared) => claims.push(json!({"name": entry, "resourceClaimName": shared})),
                None if random.chance(50) => claims.push(json!({"name": entry, "resourceClaimName": name})),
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
        let (random, slices) = (self.random, 1 + usize::from(self.random.chance(30)));
        for (at, generation) in (0..slices).map(|at| (at, 2)).chain(random.maybe(15, || (9, 1))) {
            let devices = random.several(1..=4, |nth| device(random, &format!("d{at}-{nth}")));
            for device in devices.iter().filter(|_| random.chance(20)) {
                self.allocate(node, driver, device["name"].as_str().unwrap());
            }
            let pool = json!({"name": node, "generation": generation, "resourceSliceCount": slices});
            let spec = json!({"driver": driver, "nodeName": node, "pool": pool, "devices": devices});
            self.objects.push(manifest("ResourceSlice", &format!("{node}-{at}.{driver}"), json!({"spec": spec})));
        }
    }

    fn allocate(&mut self, node: &str, driver: &str, device: &str) {
        let (namespace, name) = (self.random.pick(&super::NAMESPACES), format!("{node}-{device}.{driver}"));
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
        let random = self.random;
        let alternative = |name: Option<String>| {
            let takes_all = name.is_none() && random.chance(15);
            json!({
                "name": name,
                "deviceClassName": if random.chance(2) { "unknown" } else { random.pick(&CLASSES) },
                "selectors": random.maybe(50, || selecting(&random.subset(1..=1 + usize::from(random.chance(20)), &SELECTORS))),
                "allocationMode": takes_all.then_some("All"),
                "count": random.maybe_pick(40, &[1, 2, 2, 3]).filter(|_| !takes_all),
            })
        };
        let requests = random.several(1..=1 + usize::from(random.chance(50)), |at| match random.chance(20) {
            true => json!({"name": format!("r{at}"), "firstAvailable": random.several(1..=3, |nth| alternative(Some(format!("a{nth}"))))}),
            false => json!({"name": format!("r{at}"), "exactly": alternative(None)}),
        });
        let constraint = || {
            let attribute = random.pick(&["bus.example.com/root", "gpu.example.com/model", "gpu.example.com/numa"]);
            [json!({"matchAttribute": attribute, "requests": random.maybe(30, || ["r0"])})]
        };
        // Where all devices are wanted and they disagree, the scheduler reports an error and no verdict.
        let may_constrain = !json!(requests).to_string().contains("\"All\"");
        json!({"devices": {"requests": requests, "constraints": random.maybe(35, constraint).filter(|_| may_constrain)}})
    }
}

fn device(random: &Random, name: &str) -> Value {
    let attributes = json!({
        "model": {"string": random.pick(&["a100", "t4", "l4"])},
        "fast": {"bool": random.chance(50)},
        "firmware": {"version": random.pick(&["1.2.3", "1.10.0", "2.0.0-rc.1"])},
        "numa": random.maybe(80, || json!({"int": random.below(2)})),
        "bus.example.com/root": random.maybe(80, || json!({"string": random.pick(&["p0", "p1"])})),
    });
    json!({"name": name, "attributes": attributes, "capacity": {"memory": {"value": random.pick(&["16Gi", "40Gi", "80G"])}}})
}
