//! The status page and the simulator's report, in a real browser.

use std::process::Command;

use serde_json::{Value, json};
use tideline_lab::{Autoscaler, Browser, Group, Workload, World, output_of, until};

use crate::support::*;

const MARKUP: &str = "<img src=x onerror=alert(1)>";
const LOADED_OR_INJECTED: &str =
    "performance.getEntriesByType('resource').length + document.querySelectorAll('img, script').length";
const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const PHONE_WIDTH: u32 = 360;

/// Stores three hours of figures, as an earlier leader would have. Nobody led for twenty minutes of them.
fn store_an_earlier_series(world: &World) {
    let now = jiff::Timestamp::now().as_millisecond();
    let point = |periods_ago: i64| {
        let nodes = 4 + (12 - (periods_ago - 28).abs()).clamp(0, 8);
        let pending = if (33..40).contains(&periods_ago) { 14 - periods_ago % 4 * 3 } else { 0 };
        let at = now - periods_ago * 120_000;
        json!({"at": at, "nodes": nodes, "pendingPods": pending, "costPerHour": nodes * 96_000})
    };
    let series = Vec::from_iter((1..60).chain(70..90).map(point));
    let json = json!({"since": now - 3 * 3_600_000, "series": series}).to_string();
    let stored = [b"tideline-history 1\n".to_vec(), miniz_oxide::deflate::compress_to_vec_zlib(json.as_bytes(), 6)];
    let data = json!({"tideline-history": k8s_openapi::ByteString(stored.concat())});
    let map = json!({"metadata": {"name": "cluster-autoscaler-status"}, "binaryData": data});
    world.api().create(CONFIG_MAPS, &map);
}

/// Checks the open page on a desktop and on a phone, and leaves the browser as narrow as a phone.
#[track_caller]
fn check_layout(browser: &Browser, name: &str) {
    browser.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)");
    for (screen, width, is_dark) in [("desktop", 1280, false), ("dark", 1024, true), ("phone", PHONE_WIDTH, false)] {
        browser.emulate(width, is_dark);
        let overflow = "Math.max(...[...document.querySelectorAll('html, main *')].map(it => \
            it.getBoundingClientRect().right), document.documentElement.scrollWidth) - innerWidth";
        browser.save_screenshot(&format!("{name}-{screen}"));
        assert!(browser.evaluate(overflow).as_f64().unwrap() <= 0.0, "{name} is wider than a {screen} screen");
    }
    assert_eq!(browser.evaluate(LOADED_OR_INJECTED), 0, "{name}");
}

fn check_the_lists(browser: &Browser) {
    let open_tab = |tab: &str, heading: &str| {
        browser.click(&format!("//nav/a[text()='{tab}']"));
        until(&format!("the tab {tab} shows"), || {
            browser.text().contains(heading) && browser.text().contains("Filter")
        });
        check_layout(browser, &tab.to_lowercase());
    };
    open_tab("Pods", "Sets of pods that no group can grow for 2");
    assert!(browser.text().contains("default/wide-") && !browser.text().contains("eks-"), "{}", browser.text());
    open_tab("Groups", "Groups 2\n");
    open_tab("Log", "What this process has logged");
    open_tab("History", "began to lead");
    assert!(browser.text().contains("group large from 0 to 1, for 1 pod: default/wide-"), "{}", browser.text());
    open_tab("Nodes", "Nodes 74\n");
    assert!(!browser.text().contains("fargate-69"));
    browser.click("//button[text()='Next']");
    until("the second page shows", || browser.text().contains("fargate-69"));
    check_layout(browser, "nodes-second-page");
    assert!(browser.text().contains("Fix: remove that annotation"), "{}", browser.text());
    browser.type_into("//input[@type='search']", "fargate-07\u{e007}");
    until("the filter leaves one node", || browser.text().contains("Nodes 1\n"));
}

fn check_the_standby(world: &World, standby: &Autoscaler, browser: &Browser) {
    let pod = "tideline-7d9c5b6f84-x2k9q";
    let spec = json!({"holderIdentity": format!("{pod}_5f3a9c01"), "leaseDurationSeconds": 3600});
    world.api().patch(LEASE, &json!({"spec": spec}));
    standby.until("the standby names the new leader", || {
        browser.open(&standby.page_url());
        browser.text().contains(&format!("The leader is {pod}."))
    });
    assert!(browser.text().contains(&format!("kubectl -n kube-system port-forward pod/{pod} ")));
    check_layout(browser, "standby");
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn the_status_page_and_the_report_work_in_a_browser() {
    let world = world();
    let nodes = world.add_group(Group::new("general-purpose-workers-on-demand", "m5.large").size(4).named_by_eks());
    let large = Group::new("large", "m5.2xlarge").named_by_eks();
    let failure = format!("We currently do not have sufficient m5.2xlarge capacity in us-east-1a. {MARKUP}");
    world.add_group(large.clone());
    world.aws.run_out_of_capacity(large.name(), &failure);
    world.deploy_on(&nodes[0], Workload::deployment("web", 1, "1500m"));
    world.deploy_on(&nodes[1], Workload::deployment("export", 1, "100m").safe_to_evict(false));
    world.deploy_on(&nodes[3], Workload::deployment("backup", 1, "100m").safe_to_evict(false));
    store_an_earlier_series(&world);
    let flags = [KEEP_NODES, "--ok-total-unready-count=100"];
    let leader = start(&world, &flags);
    leader.until("it has scanned", || leader.page("/").status == 200);
    let standby = start(&world, &flags);

    let browser = Browser::start(&world.control_plane);
    leader.until("all is well", || {
        browser.open(&leader.page_url());
        browser.evaluate("document.title") == "lab · All is well."
    });
    assert_eq!(browser.evaluate("document.querySelectorAll('svg polyline').length"), 6, "three lines with a gap each");
    check_layout(&browser, "calm");

    browser.evaluate("scrollTo(0, document.body.scrollHeight)");
    world.deploy(Workload::deployment("wide", 1, "3"));
    world.deploy(Workload::deployment("a-name-that-is-far-longer-than-a-phone-is-wide", 2, "64"));
    let controls = json!({
        "version": "1",
        "pause": "{pause: scale-down, by: on-call, reason: <script>load test</script>}",
        "drain": format!("{{drain: {}, by: on-call, reason: kernel upgrade}}", nodes[3]),
    });
    world.api().create(CONFIG_MAPS, &json!({"metadata": {"name": "tideline-controls"}, "data": controls}));
    leader.until("the page refreshes itself, and shows AWS's message as text", || {
        browser.text().contains(MARKUP) && browser.text().contains("3 stuck pods")
    });
    for reason in ["scale-down is paused", ": <script>load test</script>)", ": kernel upgrade) is blocked"] {
        assert!(browser.text().contains(reason), "{}", browser.text());
    }
    assert!(text(&browser.evaluate("document.title")).starts_with("(!) lab · Needs attention: 3 stuck pods"));
    let trouble_shows = "document.querySelector('.verdict li').getBoundingClientRect().bottom + scrollY < innerHeight";
    assert_eq!(browser.evaluate("scrollY > innerHeight"), true, "a refresh keeps the reader's place");
    assert_eq!(browser.evaluate(trouble_shows), true, "a phone shows the first trouble without scrolling");
    browser.click("//button[text()='Stop refreshing']");
    until("the page holds still", || browser.text().contains("Start refreshing"));
    check_layout(&browser, "trouble");
    let json = leader.page("/status.json").json();
    let group = &json["groups"]["items"][0];
    assert_eq!([&json["cluster"], &group["name"], &group["shortName"]], ["lab", large.name(), "large"]);
    assert!(json["needsAttention"] == true && json["nodeList"]["total"] == 4, "{json:#}");

    assert!(!browser.text().contains("This page is from"));
    browser.evaluate("document.getAnimations().forEach(it => it.finish())");
    assert!(browser.text().contains("This page is from"), "a page that is not reloaded comes to say so");
    browser.save_screenshot("outdated-phone");

    for number in 0..70 {
        world.api().create("/api/v1/nodes", &json!({"metadata": {"name": format!("fargate-{number:02}")}}));
    }
    leader.let_scan(2);
    check_the_lists(&browser);
    check_the_standby(&world, &standby, &browser);

    browser.emulate(1280, false);
    let report = world.control_plane.write_file("report.html", "");
    let mut simulate = Command::new(env!("CARGO_BIN_EXE_tideline"));
    output_of(
        simulate.args(["simulate", "examples/flash-sale.yaml", "--compare=--consolidate", "--report"]).arg(&report),
    );
    browser.open_file(&report);
    let tops = browser.evaluate("[...document.querySelectorAll('svg')].map(it => it.getBBox().height > 100)");
    assert_eq!((tops, browser.evaluate(LOADED_OR_INJECTED)), (Value::from([true; 12]), json!(0)));
    assert!(browser.text().contains("B: --expander=priority --consolidate=true"));
    check_layout(&browser, "comparison");

    for (command, first_words) in
        [(&["cost"][..], "The bill for"), (&["advise", "--kinds=flags,graviton"], "You could save")]
    {
        let mut tideline = Command::new(env!("CARGO_BIN_EXE_tideline"));
        output_of(tideline.args(command).args(["-f", "examples/shop/scenario.yaml", "--report"]).arg(&report));
        browser.open_file(&report);
        assert!(text(&browser.evaluate("document.querySelector('h1 + p').innerText")).starts_with(first_words));
        assert_eq!(browser.evaluate("document.querySelector('.bars i').offsetWidth > 10"), true);
        check_layout(&browser, command[0]);
    }
}
