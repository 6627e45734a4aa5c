//! `--cloud-provider=externalgrpc`, against a server made with Python's grpcio.

use serde_json::json;
use tideline_lab::{Generation, GrpcGroup, GrpcProvider, Invocation, Security, Workload, World};

use crate::inspecting::{answer, findings, says};
use crate::support::*;

const INCREASE: &str = "NodeGroupIncreaseSize";
const DELETE: &str = "NodeGroupDeleteNodes";

fn provider_flags(server: &GrpcProvider, timeout: &str) -> [String; 2] {
    ["--cloud-provider=externalgrpc".into(), format!("--cloud-config={}", server.cloud_config(timeout).display())]
}

fn invocation(world: &World, provider: &[String; 2], flags: &[&str]) -> Invocation {
    world.invocation(&[&[&provider[0], &provider[1], ANY_PAGE_PORT], SHORT_TIMERS, flags].concat())
}

fn deltas(server: &GrpcProvider, group: &str) -> Vec<i64> {
    server
        .calls(INCREASE)
        .iter()
        .filter(|call| call["group"] == group)
        .filter_map(|call| call["delta"].as_i64())
        .collect()
}

/// The story depends on each thing that differs between the generations: the template, the timers and the prices.
fn grow_from_zero_and_shrink(generation: Generation, security: Security) {
    let world = world();
    let groups = [
        GrpcGroup::new("web", 1).unneeded_seconds(2),
        GrpcGroup::new("cheap", 0).price(0.1).unneeded_seconds(2),
        GrpcGroup::new("dear", 0).price(0.3),
        GrpcGroup::new("patient", 1).price(0.3),
    ];
    let mut server = GrpcProvider::start(&world, generation, security, &groups);
    world.wait_for_nodes(&["web-0", "patient-0"]);
    world.cordon("patient-0", true);
    world.deploy_on("web-0", Workload::deployment("pinned", 1, "2").safe_to_evict(false));
    let provider = provider_flags(&server, "30s");

    let user = world.invocation(&[]);
    let diagnosis = answer(&user, &["doctor", &provider[0], &provider[1], "--gpu-total=h200:0:8"]);
    let said =
        [findings(&diagnosis, "provider", "ok"), findings(&diagnosis, "provider", "warning")].concat().join("\n");
    for words in ["prices 4 of 4 groups", "4 GiB at 0.0500 an hour", "--gpu-total limits h200"] {
        assert!(said.contains(words), "{diagnosis:#}");
    }
    assert_eq!(said.contains("in plaintext"), security == Security::Plaintext);

    let tideline = world.run(&invocation(&world, &provider, &["--expander=price", KEEP_NODES]));
    world.deploy(Workload::deployment("job", 1, "3"));
    tideline.until("the job runs", || world.hosts("job") == ["cheap-0"]);
    server.rotate_certificates();
    world.deploy(Workload::deployment("sale", 1, "3").in_pool("web"));
    tideline.until("the sale runs", || world.hosts("sale") == ["web-1"]);
    assert_eq!(["web", "cheap", "dear"].map(|group| deltas(&server, group)), [vec![1], vec![1], vec![]]);
    let plan = answer(&user, &["plan", &provider[0], &provider[1]]);
    assert_eq!(plan["costPerHour"]["before"], 0.8, "{plan:#}");

    world.deploy_on("web-1", Workload::deployment("light", 1, "200m").in_pool("web"));
    world.scale("sale", 0);
    world.scale("job", 0);
    tideline.until("the idle nodes are gone", || world.node("web-1").is_none() && world.node("cheap-0").is_none());
    tideline.let_scan(3);
    assert_eq!(["web", "cheap", "patient"].map(|group| server.size(group)), [1, 0, 1]);
    let mut deleted = Vec::from_iter(server.calls(DELETE).iter().map(|call| call["nodes"].to_string()));
    deleted.sort();
    assert_eq!(deleted, [json!([["cheap-0", "cheap"]]).to_string(), json!([["web-1", "web"]]).to_string()]);

    assert!(server.calls("Cleanup").is_empty(), "a command must not end the server's work");
    tideline.signal("TERM");
    assert!(tideline.wait_for_exit().success());
    assert_eq!(server.calls("Cleanup").len(), 1);
    assert!(world.aws.calls("").is_empty());
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}

#[test]
fn groups_grow_from_zero_and_shrink_over_mutual_tls_whose_certificates_rotate() {
    grow_from_zero_and_shrink(Generation::New, Security::MutualTls);
}

#[test]
fn a_server_of_the_older_generation_works_alike() {
    grow_from_zero_and_shrink(Generation::Old, Security::Plaintext);
}

#[test]
fn a_server_that_is_down_slow_or_wrong_is_named_and_causes_no_wrong_change() {
    let world = world();
    let groups = [GrpcGroup::new("web", 1), GrpcGroup::new("broken", 1), GrpcGroup::new("full", 0).failing()];
    let mut server = GrpcProvider::start(&world, Generation::New, Security::Plaintext, &groups);
    world.wait_for_nodes(&["web-0", "broken-0"]);
    for optional in ["NodeGroupGetOptions", "PricingNodePrice", "PricingPodPrice"] {
        server.fail(optional, "", "UNIMPLEMENTED");
    }
    server.fail("NodeGroupTemplateNodeInfo", "web", "UNIMPLEMENTED");
    server.fail("NodeGroupTargetSize", "broken", "INTERNAL");
    server.delay(INCREASE);
    world.deploy(Workload::deployment("sale", 2, "3").in_pool("web"));
    let provider = provider_flags(&server, "3s");
    let tideline = world.run(&invocation(&world, &provider, &[]));

    tideline.until("the late increase has brought a node", || world.running("sale") == 2);
    tideline.let_scan(5);
    assert_eq!((deltas(&server, "web"), server.size("web")), (vec![1], 2));
    assert!(tideline.log().contains("answered NodeGroupTargetSize with Internal"));
    assert_eq!(server.size("broken"), 1);

    server.clear_faults();
    world.deploy(Workload::deployment("doomed", 1, "3").in_pool("full"));
    expect_status_event(&world, "ScaleUpFailed", "SOLD_OUT: no host has room");
    tideline.until("the failed instance is deleted", || server.size("full") == 0);
    tideline.until("the group that can be read again has lost its idle node", || server.size("broken") == 0);

    let unreachable = format!("cannot reach the server at {}", server.address());
    server.restart(|| {
        says(&world.invocation(&[]), &["doctor", &provider[0], &provider[1]], &unreachable);
        world.scale("sale", 3);
        tideline.until("the log names the server", || tideline.log().contains(&unreachable));
    });
    tideline.until("the group grows again", || world.running("sale") == 3);
    assert!(!tideline.log().contains("is gone, or no longer managed"));
    assert_eq!(server.size("web"), 3);
    world.assert_no_harm();
}
