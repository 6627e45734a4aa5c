//! The alerts and the dashboard, evaluated by promtool on the series of a fleet.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};
use tideline_lab::output_of;

use crate::support::*;

/// The names of the metrics that occur in a text.
pub fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("tideline_") || word.starts_with("cluster_autoscaler_")).collect()
}

#[test]
#[ignore = "needs promtool"]
fn promtool_raises_each_alert_for_the_right_cluster_and_group() {
    output_of(Command::new("promtool").args(["test", "rules"]).arg(shipped("../tests/data/alerts-test.yaml")));
}

/// One target's series for each of the dashboard's metrics. They rise by `step`, so that targets differ in every query.
fn series_of(target: &str, dry_run: Option<bool>, step: u32, dashboard: &str) -> Vec<Value> {
    let mut series = Vec::new();
    let mut add = |name: &str, labels: &str, values: String| {
        series.push(json!({"series": format!("{name}{{job=\"t\",{target},{labels}}}"), "values": values}));
    };
    for name in metrics_in(dashboard) {
        let rising = format!("0+{step}x30");
        match (name, dry_run) {
            ("tideline_leader", Some(dry_run)) => {
                add(name, &format!("dry_run=\"{dry_run}\""), format!("{}x30", u8::from(!dry_run)));
            }
            // This is Cluster Autoscaler.
            (_, None) if name.starts_with("tideline_") => {}
            ("cluster_autoscaler_last_activity", _) => add(name, "activity=\"mainSuccessful\"", rising),
            _ if name.ends_with("_bucket") => {
                add(name, &format!("le=\"{step}\""), rising.clone());
                add(name, "le=\"+Inf\"", rising);
            }
            _ if name.ends_with("_seconds_count") => add(name, "", "0+1x30".into()),
            _ => add(name, "", rising),
        }
    }
    series
}

#[test]
#[ignore = "needs promtool"]
fn promtool_finds_that_the_dashboard_shows_only_the_chosen_cluster() {
    let source = shipped_text("monitoring/dashboard.json");
    let dashboard: Value = serde_json::from_str(&source).unwrap();
    let variables = items(&dashboard["templating"]["list"]);
    let all = text(&variables.iter().find(|it| it["name"] == "cluster").unwrap()["allValue"]);
    let targets = Vec::from_iter(items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])));
    assert!(targets.len() > 10);

    // Cluster `alone` has the same Tideline as `shared`, which also has a dry run and Cluster Autoscaler.
    let fleet = [
        series_of(r#"cluster="alone",instance="1""#, Some(false), 2, &source),
        series_of(r#"cluster="shared",instance="1""#, Some(false), 2, &source),
        series_of(r#"cluster="shared",instance="2""#, Some(true), 7, &source),
        series_of(r#"cluster="shared",instance="3""#, None, 1, &source),
    ];
    let (mut in_fleet, mut without_label) = (Vec::new(), Vec::new());
    let case = |expr: String, labels: &[&str]| {
        let samples = Vec::from_iter(labels.iter().map(|labels| json!({"labels": labels, "value": 1})));
        json!({"expr": format!("count by (cluster) ({expr})"), "eval_time": "30m", "exp_samples": samples})
    };
    for target in targets {
        let query = |cluster: &str, dry_run: &str| {
            text(&target["expr"]).replace("$cluster", cluster).replace("$job", all).replace("$dry_run", dry_run)
        };
        let [alone, shared] = [r#"{cluster="alone"}"#, r#"{cluster="shared"}"#];
        in_fleet.extend([
            case(query("alone", "false"), &[alone]),
            case(query(all, "false"), &[alone, shared]),
            case(query(all, "true"), &[shared]),
            case(
                format!("({}) == ignoring (cluster) ({})", query("alone", "false"), query("shared", "false")),
                &["{}"],
            ),
        ]);
        without_label.push(case(query(all, "false"), &["{}"]));
    }
    let unlabelled = series_of(r#"instance="1""#, Some(false), 2, &source);
    let tests = json!({"tests": [
        {"interval": "1m", "input_series": fleet.concat(), "promql_expr_test": in_fleet},
        {"interval": "1m", "input_series": unlabelled, "promql_expr_test": without_label},
    ]});
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, tests.to_string()).unwrap();
    output_of(Command::new("promtool").args(["test", "rules"]).arg(file.path()));
}
