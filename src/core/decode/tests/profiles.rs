//! Decoding a KubeSchedulerConfiguration.

use serde_json::{Value, json};

use crate::decode::fixtures::{decoded, manifest};
use crate::decode::read_profile;
use crate::model::{Cluster, Filter, SchedulerProfile};

fn read(mut fields: Value) -> Result<(SchedulerProfile, Vec<String>), String> {
    (fields["kind"], fields["apiVersion"]) =
        (json!("KubeSchedulerConfiguration"), json!("kubescheduler.config.k8s.io/v1"));
    read_profile(&fields)
}

#[test]
fn the_filter_list_overrides_the_multi_point_one() {
    let plugins = json!({"multiPoint": {"disabled": [{"name": "*"}]}, "filter": {"enabled": [{"name": "NodePorts"}]}});
    let (profile, warnings) = read(json!({"profiles": [{"plugins": plugins}]})).unwrap();
    assert_eq!(
        (Vec::from_iter(Filter::ALL.into_iter().filter(|it| profile.runs(*it))), warnings),
        (vec![Filter::NodePorts], vec![])
    );
    assert_eq!(read(json!({})), Ok(Default::default()));
}

#[test]
fn what_is_not_heeded_is_named_and_what_cannot_be_is_refused() {
    let plugins = json!({"filter": {"enabled": [{"name": "Topology"}], "disabled": [{"name": "NodePort"}]}});
    assert_eq!(
        read(json!({"profiles": [{"plugins": plugins}], "extenders": [{"filterVerb": "filter"}]})).unwrap().1,
        [
            "the filter Topology is not simulated",
            "there is no filter NodePort; did you mean NodePorts?",
            "extenders are not asked"
        ]
    );
    assert!(read(json!({"profiles": [{}, {}]})).unwrap_err().contains("2 profiles"));
    let misspelt = json!({"profiles": [{"plugins": {"filter": {"disable": []}}}]});
    assert!(read(misspelt).unwrap_err().starts_with("profiles[0].plugins.filter.disable: unknown field"));
    assert!(read_profile(&json!({"kind": "ConfigMap"})).unwrap_err().contains("KubeSchedulerConfiguration"));
}

#[test]
fn default_constraints_go_to_replicas_that_state_none() {
    let hard = json!({"maxSkew": 2, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"});
    let config = json!({"profiles": [{"pluginConfig": [{"name": "PodTopologySpread", "args": {"defaultConstraints": [hard]}}]}]});
    let skews = |kind: &str, own: Value| {
        let owners = [json!({"apiVersion": "apps/v1", "kind": kind, "name": "web", "controller": true})];
        let fields = json!({"metadata": {"labels": {"app": "web"}, "ownerReferences": owners}, "spec": {"topologySpreadConstraints": own}});
        let mut cluster = Cluster::default();
        cluster.profile = read(config.clone()).unwrap().0;
        decoded(&manifest("Pod", "web-1", fields)).apply(&mut cluster);
        let pod = cluster.pods().next().unwrap();
        Vec::from_iter(
            pod.needs.spread.iter().filter(|it| cluster.selects(&it.term.pods, &pod.identity)).map(|it| it.max_skew),
        )
    };
    let soft = json!([{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}]);
    assert_eq!(
        [skews("ReplicaSet", json!([])), skews("ReplicaSet", soft), skews("Other", json!([]))],
        [vec![2], vec![], vec![]]
    );
}

#[test]
fn the_scoring_strategy_is_read_and_one_that_is_not_simulated_is_named() {
    let with = |strategy: Value| {
        let plugin = json!({"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}});
        read(json!({"profiles": [{"pluginConfig": [plugin]}]})).unwrap()
    };
    let resources = json!([{"name": "cpu"}, {"name": "nvidia.com/gpu", "weight": 5}]);
    let scoring = with(json!({"type": "MostAllocated", "resources": resources})).0.resource_scoring;
    assert!(scoring.prefers_full_nodes && scoring.weights == [("cpu".into(), 1), ("nvidia.com/gpu".into(), 5)]);
    let warnings = with(json!({"type": "RequestedToCapacityRatio"})).1;
    assert_eq!(warnings, ["the scoring strategy RequestedToCapacityRatio is simulated as LeastAllocated"]);
}
