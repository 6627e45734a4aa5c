//! Captures the simulated cluster and cloud, as `tideline snapshot` does with real ones.

use anyhow::Result;
use tideline_cloudprovider::CapacityType;
use tideline_input::capture::{Capture, CloudFacts, Stored};

use crate::world::World;

/// Returns the world as it is now, without the autoscaler's saved state.
pub fn of(world: &World) -> Result<Capture> {
    let World { kube, cloud, .. } = world;
    let now = world.now();
    let machines = cloud.groups.values().flat_map(|group| &group.spec.template.machines);
    let types = Vec::from_iter(machines.map(|machine| machine.instance_type.clone()));
    let short = cloud.groups.iter().filter(|(_, group)| group.filled() < group.spec.size);
    let refreshing = cloud.groups.iter().filter(|(_, group)| now < group.refreshing_until);
    let facts = CloudFacts {
        on_demand_prices: cloud.prices(CapacityType::OnDemand, types.clone()),
        spot_prices: cloud.prices(CapacityType::Spot, types),
        launch_failures: short
            .filter_map(|(name, _)| Some((name.to_string(), cloud.launch_failure(name, now)?.latest)))
            .collect(),
        refreshing_groups: refreshing.map(|(name, _)| name.to_string()).collect(),
        details: cloud.groups.keys().map(|name| (name.to_string(), cloud.details(name, now))).collect(),
        ..CloudFacts::default()
    };
    let mut capture = Capture { at: now, groups: cloud.read(None), cloud: facts, ..Capture::default() };
    for (kind, json) in kube.all_as_json() {
        let mut object = json.clone();
        // Without this, it would be taken for a manifest that has yet to be applied.
        object["metadata"]["resourceVersion"] = "1".into();
        capture.put(Stored::new(kind, &object)?);
    }
    Ok(capture)
}
