//! Tests of the command line: compatibility with Cluster Autoscaler's flags, error messages and warnings.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tideline_core::planner::settings::{Bounds, DrainTier};

use super::table::{Flag, Kind};
use super::values::Value;
use super::*;
use crate::settings::NamedGroup;

/// Name, default and a valid value of each flag of Cluster Autoscaler 1.27 to 1.36.
fn upstream_flags() -> impl Iterator<Item = [&'static str; 3]> {
    let rows = include_str!("../../../tests/data/cluster-autoscaler-flags.tsv").lines().skip(1);
    rows.map(|row| row.split('\t').collect::<Vec<_>>().try_into().unwrap())
}

fn invoke(line: &str) -> Invocation {
    parse(line.split_whitespace()).unwrap_or_else(|error| panic!("{line}: {error}"))
}

fn settings(line: &str) -> Settings {
    invoke(line).settings
}

fn error_message(line: &str) -> String {
    match parse(line.split_whitespace()) {
        Err(Error::Invalid(message)) => message,
        _ => panic!("{line} was not refused"),
    }
}

#[test]
fn every_upstream_flag_is_accepted_and_has_its_upstream_default() {
    // Ours is the default of an AWS-only build; the others are unread, or stand in for another flag.
    let own_default = |name: &str| name.starts_with("cloud-provider") || name == "lease-resource-name";
    for [name, default, example] in upstream_flags() {
        let invocation = invoke(&format!("--{name}={example}"));
        assert!(invocation.values.is_given(name));
        let flag = table::find(name).unwrap();
        assert!(flag.default == default || own_default(name), "--{name} defaults to {default}");
    }
}

#[test]
fn no_name_is_in_the_table_twice() {
    assert_eq!(table::all().map(|flag| flag.name).collect::<BTreeSet<_>>().len(), table::all().count());
}

/// A valid value other than the default, unless the flag has only one.
fn other_value(flag: &Flag) -> Option<String> {
    Some(match (flag.name, Value::default_of(flag)) {
        ("estimator" | "leader-elect-resource-lock", _) => return None,
        ("cloud-provider", _) => "clusterapi".into(),
        (_, Value::Bool(default)) => (!default).to_string(),
        (_, Value::Int(default)) => (default + 1).to_string(),
        (_, Value::Float(default)) => (default + 0.125).to_string(),
        (_, Value::Duration(default)) => format!("{}s", default.as_secs() + 1),
        ("address" | "ui-address" | "grpc-expander-url", _) => "127.0.0.1:1".into(),
        ("price-source", _) => "built-in".into(),
        ("cost-mode", _) => "gentle".into(),
        ("eviction-price", _) => "2h".into(),
        ("consolidate-min-saving" | "headroom" | "disruption-budget" | "discount", _) => "20%".into(),
        ("overlay-file" | "interruption-queue" | "grpc-expander-cert" | "scheduler-config-file", _) => "other".into(),
        ("lifecycle-hook", _) => "drain".into(),
        ("signal", _) => "cpu=up".into(),
        (name, _) if flag.kind == Kind::Text("NAME") => format!("other-{name}"),
        (name, _) => upstream_flags().find(|row| row[0] == name).unwrap()[2].into(),
    })
}

#[test]
fn each_setting_changes_something_of_its_own_and_no_other_flag_changes_anything() {
    const SWITCHES: &str = "--balance-similar-node-groups --consolidate --enable-provisioning-requests \
        --enable-proactive-scaleup --surge-lone-replicas --exit-order --expander=grpc --grpc-expander-url=a:1 \
        --grpc-expander-cert=a";
    let base = settings(SWITCHES);
    let mut seen = vec![base.clone()];
    for topic in table::topics().filter(|topic| topic.effect != Effect::Command) {
        for (flag, value) in topic.flags.iter().filter_map(|flag| Some((flag, other_value(flag)?))) {
            let value = if SWITCHES.split(' ').any(|switch| switch.strip_prefix("--") == Some(flag.name)) {
                "false".into()
            } else {
                value
            };
            let provider = if flag.name.starts_with("clusterapi-") { "clusterapi" } else { "aws" };
            let url = if flag.name == "signal" { "--prometheus-url=http://a" } else { "" };
            let changed = settings(&format!("{SWITCHES} {url} --cloud-provider={provider} --{}={value}", flag.name));
            match (topic.effect, flag.name) {
                (_, "ignore-taint") => assert!(changed != base && seen.contains(&changed)),
                (Effect::Setting, name) => assert!(!seen.contains(&changed), "--{name} does nothing"),
                (_, name) => assert!(changed == base, "--{name} does something"),
            }
            seen.push(changed);
        }
    }
}

#[test]
fn pflags_spellings_mean_the_same() {
    for (plain, others) in [
        (
            "--scan-interval=90s",
            &["--scan-interval 1m30s", "--scan_interval=1.5m", "--scan-interval=1s --scan-interval=90s"][..],
        ),
        ("--v=4", &["-v=4", "-v 4", "-v4", "--v 4", "-v4 stray", "-v4 -- -v5 simulate", "./cluster-autoscaler -v4"]),
        ("--expendable-pods-priority-cutoff=-8", &["--expendable-pods-priority-cutoff -010"]),
        ("--kubeconfig=--help", &["--kubeconfig --help"]),
        ("--kubeconfig=a_b=c", &["--kubeconfig a_b=c"]),
        ("--scale-down-enabled=false", &["--scale-down-enabled=F", "--scale-down-enabled --scale-down-enabled=0"]),
        (
            "--enforce-node-group-min-size=true",
            &["--enforce-node-group-min-size", "--enforce-node-group-min-size false"],
        ),
    ] {
        assert_ne!(settings(plain), settings(""));
        for other in others {
            assert_eq!((settings(other), invoke(other).command), (settings(plain), Command::Run), "{other}");
        }
    }
}

#[test]
fn lists_grow_and_only_scheduler_names_split_at_commas() {
    let planner = settings(
        "--status-taint=a,b --status-taint c --ignore-taint=old --startup-taint=new \
         --bypassed-scheduler-names=a,\"b\" --bypassed-scheduler-names=c --allowed-scheduler-names=",
    )
    .planner;
    assert_eq!(planner.templates.status_taints, ["a,b", "c"]);
    assert_eq!(planner.templates.startup_taints, ["new", "old"]);
    assert_eq!(planner.demand.bypassed_schedulers, ["a", "b", "c"]);
    assert!(planner.demand.allowed_schedulers.is_empty());
}

#[test]
fn groups_come_by_name_and_by_the_tags_of_all_discovery_flags() {
    let cloud = settings(
        "--nodes=1:10:eks:web --nodes=0:3:eks:web --node-group-auto-discovery=asg:tag=a,b=old,c= \
         --node-group-auto-discovery=asg:tag=b=x=y,eks:cluster-name=demo",
    )
    .cloud;
    assert_eq!(cloud.named_groups, [NamedGroup { name: "eks:web".into(), min: 1, max: 10 }]);
    let tags: Vec<_> = cloud.discovery_tags.iter().map(|(key, value)| (key.as_str(), value.as_deref())).collect();
    assert_eq!(tags, [("a", None), ("b", Some("x=y")), ("c", None), ("eks:cluster-name", Some("demo"))]);
}

#[test]
fn limits_and_drain_tiers_are_taken_apart() {
    let planner =
        settings("--cores-total=8:20 --gpu-total=t4:0:1 --gpu-total=t4:2:16 --drain-priority-config=100:20,-5:60")
            .planner;
    assert_eq!(planner.limits.cores, Bounds { min: 8, max: 20 });
    assert_eq!(planner.limits.gpus, [("t4".to_owned(), Bounds { min: 2, max: 16 })]);
    let tier = |priority, seconds| DrainTier { priority, max_grace: Duration::from_secs(seconds) };
    assert_eq!(planner.removal.drain_tiers, [tier(-5, 60), tier(100, 20)]);
}

#[test]
fn zero_and_negative_numbers_mean_what_they_mean_upstream() {
    let Settings { planner, controller, .. } = settings(
        "--max-nodes-total=-1 --max-nodes-per-scaleup=0 --max-graceful-termination-sec=0 --kube-client-qps=-1",
    );
    assert_eq!((planner.limits.max_nodes, planner.scale_up.max_nodes_per_scale_up), (None, None));
    assert_eq!((planner.removal.max_grace, controller.api.qps), (None, None));
    assert_eq!(settings("--kube-client-qps=0 --kube-client-burst=0"), settings(""));
    assert_eq!(settings("--max-inactivity=1h").controller.liveness.max_startup_time, Duration::from_secs(3600));
}

#[test]
fn the_old_name_of_the_lease_flag_counts_unless_the_new_one_is_given() {
    let lease = |line| settings(line).controller.lease.unwrap().name;
    assert_eq!(lease("--lease-resource-name=old"), "old");
    assert_eq!(
        lease("--leader-elect-resource-name=cluster-autoscaler --lease-resource-name=old"),
        "cluster-autoscaler"
    );
}

#[test]
fn lease_timings_are_checked_only_when_there_is_an_election() {
    for timings in
        ["--leader-elect-lease-duration=10s", "--leader-elect-renew-deadline=2.4s", "--leader-elect-retry-period=0"]
    {
        assert!(error_message(timings).contains(timings.split('=').next().unwrap()));
        assert_eq!(settings(&format!("{timings} --leader-elect=false")).controller.lease, None);
    }
    assert!(settings("--leader-elect-renew-deadline=2401ms").controller.lease.is_some());
}

#[test]
fn the_default_lease_duration_stays_above_a_long_renew_deadline() {
    let seconds = |line| settings(line).controller.lease.unwrap().duration.as_secs();
    assert_eq!(["--leader-elect-renew-deadline=14s", "--leader-elect-renew-deadline=20s"].map(seconds), [15, 30]);
    assert!(
        error_message("--leader-elect-renew-deadline=20s --leader-elect-lease-duration=15s").contains("longer than")
    );
}

#[test]
fn a_bad_value_is_refused_with_the_flag_and_the_cause() {
    for (line, cause) in [
        ("--scan-interval=10", "90s, 10m or 1h30m"),
        ("--scan-interval=1d --scan-interval=1s", "\"1d\""),
        ("--scan-interval=0", "above zero"),
        ("--scan-interval", "needs a value"),
        ("--leader-elect=yes", "true or false"),
        ("--leader-elect=", "true or false"),
        ("--max-nodes-total=1e3", "whole number"),
        ("--max-nodes-total=9223372036854775808", "too large"),
        ("--max-nodes-per-scaleup=-1", "0 for no limit"),
        ("--scale-down-utilization-threshold=NaN", "such as 0.5"),
        ("--max-binpacking-time=soon", "a duration"),
        ("--cloud-provider=gce", "\"gce\" for --cloud-provider: Tideline supports only aws"),
        ("--estimator=basic", "only binpacking"),
        ("--expander=priority,cheap", "least-waste, least-nodes, most-pods, price"),
        ("--headroom=30", "from 0% to 90%"),
        ("--headroom=30%;schedule=@daily", "go together"),
        ("--disruption-budget=1.5", "whole number"),
        ("--disruption-budget=0;reason=empty", "did you mean \"reasons\""),
        ("--disruption-budget=0;reasons=drift", "one of empty"),
        ("--disruption-budget=1;timezone=UTC", "go together"),
        ("--consolidate-min-saving=150%", "such as 15%"),
        ("--cost-mode=on", "only off, gentle and full"),
        ("--eviction-price=-1", "such as 4h, or a price"),
        ("--eviction-price=10%", "such as 4h, or a price"),
        ("--max-deletion-cost-writes-per-minute=0", "--pod-deletion-cost=false"),
        ("--expander=least_waste", "least-waste, least-nodes"),
        ("--nodes=1:10", "MIN:MAX:NAME"),
        ("--nodes=1:10:", "MIN:MAX:NAME"),
        ("--nodes=5:2:web", "below the minimum"),
        ("--cores-total=-1:2", "0 or more"),
        ("--memory-total=0:64Gi", "\"64Gi\""),
        ("--gpu-total=0:4", "TYPE:MIN:MAX"),
        ("--node-group-auto-discovery=mig:namePrefix=a", "asg:tag="),
        ("--node-group-auto-discovery=asg:tag=", "no key"),
        ("--node-group-auto-discovery=asg:tag=enabled,", "no key"),
        ("--drain-priority-config=", "PRIORITY:SECONDS"),
        ("--drain-priority-config=0:60 --max-graceful-termination-sec=600", "only one"),
        ("--bypassed-scheduler-names=a --allowed-scheduler-names=b", "--allowed-scheduler-names"),
        ("--leader-elect-resource-lock=endpoints", "only leases"),
        ("--namespace=../secrets", "Kubernetes name"),
        ("--address=8085", "[HOST]:PORT"),
        ("--kube-client-burst=-1", "--kube-client-qps=-1"),
        ("--logging-format=xml", "text and json"),
        ("--output=yaml", "text and json"),
    ] {
        let (message, flag) = (error_message(line), line.split('=').next().unwrap());
        assert!(message.contains(flag) && message.contains(cause), "{line}: {message}");
    }
}

#[test]
fn an_unknown_flag_is_refused_with_the_nearest_one() {
    for (written, nearest) in [
        ("--scan-intervall", "scan-interval"),
        ("--scan", "scan-interval"),
        ("--ndoes", "nodes"),
        ("-nodes", "nodes"),
        ("---nodes", "nodes"),
        ("-version", "version"),
        ("--Expander", "expander"),
        ("--unneeded-time", "scale-down-unneeded-time"),
        ("--balance-similar", "balance-similar-node-groups"),
        ("--blocking-system-pod-disruption-timeout", "blocking-system-pod-distruption-timeout"),
    ] {
        assert_eq!(
            error_message(&format!("{written}=1")),
            format!("unknown flag {written:?}; the nearest is --{nearest}")
        );
    }
}

#[test]
fn simulate_takes_flags_on_either_side() {
    for line in [
        "simulate a.yaml -v5 -o json",
        "-v 5 -ojson simulate a.yaml",
        "--leader-elect true simulate --leader-elect true --output=json a.yaml --v=5",
        "-v5 -o=json simulate -- a.yaml",
    ] {
        let Invocation { command, output, settings, .. } = invoke(line);
        assert_eq!(
            command,
            Command::Simulate(Simulation {
                scenario: "a.yaml".into(),
                report: None,
                other_scenario: None,
                compare: None
            }),
            "{line}"
        );
        assert_eq!((output, settings.logging.verbosity), (Output::Json, 5), "{line}");
    }
    assert_eq!(invoke("--cluster-name simulate").command, Command::Run);
    assert!(error_message("simulate -v5").contains("SCENARIO is missing"));
}

#[test]
fn a_mistaken_command_never_starts_the_autoscaler() {
    for (line, advice) in [
        ("simualte a.yaml", "`tideline simulate`"),
        ("--leader-elect false -v4 Simulation a.yaml", "`tideline simulate`"),
        ("sim a.yaml", "`tideline simulate`"),
        ("a.yaml", "`tideline simulate a.yaml`"),
        ("version", "`tideline --version`"),
        ("start --nodes=0:1:a", "use status, nodes"),
        ("--kubeconfig=a stauts", "`tideline status`"),
        ("puase all", "`tideline pause`"),
        ("--kubeconfig=a node", "`tideline nodes`"),
        ("docter", "`tideline doctor`"),
        ("-f dump.json", "--filename belongs to a command"),
        ("--report out.html", "tideline simulate"),
        ("plan dump.json", "give files with -f"),
        ("simulate a.yaml b.yaml", "one argument too many"),
        ("explain service/web", "names no pod, deployment"),
        ("explain pod/shop/", "names no pod, deployment"),
        ("explain", "KIND/NAME is missing"),
    ] {
        assert!(error_message(line).contains(advice), "{line}");
    }
}

#[test]
fn the_plugin_runs_the_autoscaler_only_as_a_dry_run() {
    let as_plugin = |line: &str| parse_as(Program::KubectlPlugin, line.split_whitespace());
    assert!(matches!(as_plugin(""), Err(Error::Answered(_))));
    for line in ["--nodes=0:1:a --kubeconfig=a", "--dry-run=false", "--", "./cluster-autoscaler", "a=b", "--context=a"]
    {
        assert!(matches!(as_plugin(line), Err(Error::Invalid(_))), "{line}");
    }
    assert_eq!(as_plugin("--print-config").unwrap().command, Command::PrintConfig);
    let dry_run = as_plugin("--dry-run").unwrap().with_base_flags(&["--nodes=0:1:a"]).unwrap();
    assert_eq!((dry_run.program(), dry_run.command), (Program::KubectlPlugin, Command::Run));
}

#[test]
fn kubectls_flags_choose_the_cluster_and_the_autoscaler_of_each_command() {
    for command in [
        "doctor",
        "plan",
        "snapshot",
        "--dry-run",
        "status",
        "nodes",
        "history",
        "explain node/a",
        "explain group a",
        "pause all",
        "resume",
        "drain a",
        "retry a",
    ] {
        let controller = settings(&format!("{command} -n scaling --context prod")).controller;
        assert_eq!((controller.namespace.as_str(), controller.api.context.as_deref()), ("scaling", Some("prod")));
    }
    for (line, autoscalers) in [
        ("explain pod/web -n shop", "kube-system"),
        ("explain pod/web --namespace shop", "kube-system"),
        ("explain pod/shop/web --namespace scaling", "scaling"),
        ("reserve job/etl --cancel --namespace shop", "kube-system"),
        ("reserve job/etl --cancel -n shop --namespace scaling", "scaling"),
    ] {
        assert_eq!(settings(line).controller.namespace, autoscalers, "{line}");
    }
    for line in ["-n scaling", "--context prod", "--context prod --dry-run=false", "simulate a.yaml -n scaling"] {
        assert!(error_message(line).contains("belongs to a command"), "{line}");
    }
}

#[test]
fn a_flag_of_a_subcommand_never_starts_the_autoscaler() {
    for flag in table::with_effect(Effect::Command).filter(|flag| !["print-config", "output"].contains(&flag.name)) {
        let message = error_message(&format!("--nodes=0:1:a --{}=1", flag.name));
        assert!(message.contains("belongs to a command"), "{message}");
    }
}

#[test]
fn a_signal_needs_a_prometheus_whose_flags_are_never_published() {
    assert!(error_message("--signal=cpu=up").contains("needs --prometheus-url"));
    let invocation = invoke("--signal=cpu=up --prometheus-url=http://a:secret@b --prometheus-header=Key:secret");
    let published = portable_flags(invocation.flags()).unwrap();
    assert_eq!(published, ["--signal=cpu=up"]);
    assert!(settings_from(&published).unwrap() == invocation.settings && !invocation.describe().contains("secret"));
}

#[test]
fn a_stray_argument_in_a_manifest_is_not_taken_for_a_mistyped_control() {
    for stray in ["nodes=1:10:web", "status-taint=a", "drain-priority-config=0:60", "none"] {
        assert_eq!(invoke(&format!("./cluster-autoscaler --nodes=0:1:a {stray}")).command, Command::Run, "{stray}");
    }
}

#[test]
fn each_example_in_the_help_is_a_valid_command_line() {
    for subcommand in subcommands::SUBCOMMANDS {
        let Err(Error::Answered(help)) = parse([subcommand.name, "--help"]) else { panic!("{}", subcommand.name) };
        let examples = help.split_once("Examples:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
        let commands = Vec::from_iter(examples.map(|line| parse(formats::words(line).unwrap()).unwrap().command));
        assert!(!commands.is_empty() && !commands.contains(&Command::Run), "{help}");
    }
}

#[test]
fn explain_takes_kubectls_spellings() {
    let workload = |kind| Question::ExplainWorkload { kind, name: "a".into(), namespace: Some("shop".into()) };
    for (spellings, question) in [
        (["deployment/a -n shop", "deploy shop/a", "deployments.v1.apps/shop/a"], workload(WorkloadKind::Deployment)),
        (["StatefulSet/a -n shop", "sts/shop/a", "statefulset.apps a -nshop"], workload(WorkloadKind::StatefulSet)),
        (["job/a -n shop", "jobs shop/a", "job.batch/shop/a"], workload(WorkloadKind::Job)),
        (["group/a/b", "nodegroup a/b", "asg/a/b"], Question::ExplainGroup { name: "a/b".into() }),
    ] {
        for spelling in spellings {
            let expected = Command::Inspect { question: question.clone(), files: Vec::new() };
            assert_eq!(invoke(&format!("explain {spelling}")).command, expected, "{spelling}");
        }
    }
    assert!(invoke("explain --all pod/a").shows_all() && !invoke("explain pod/a").shows_all());
}

#[test]
fn controls_and_the_history_take_their_own_flags() {
    use ControlRequest::*;
    use tideline_core::model::PauseScope::*;
    let hours = |hours: u64| Some(Duration::from_secs(hours * 3600));
    let groups = vec!["a".to_owned(), "b".to_owned()];
    for (line, request) in [
        ("pause scale-up --group a --group=group/b --for 1d2h", Pause { scope: ScaleUp, groups, duration: hours(26) }),
        ("resume", Resume { scope: All, groups: Vec::new() }),
        ("resume scale-down", Resume { scope: ScaleDown, groups: Vec::new() }),
        ("drain --wait node/a", Drain { node: "a".into(), waits: true }),
        ("drain a.ec2.internal --cancel", CancelDrain { node: "a.ec2.internal".into() }),
        ("retry group a --relearn", Retry { group: "a".into(), relearns: true }),
    ] {
        assert_eq!(invoke(line).command, Command::Control(ControlCommand { request, reason: None, timeout: None }));
    }
    assert_eq!(invoke("history a --since 2d").command, Command::History { name: Some("a".into()), since: hours(48) });
}

#[test]
fn a_control_that_may_not_do_what_was_meant_is_refused() {
    for (line, advice) in [
        ("pause", "scale-down|scale-up|all is missing"),
        ("pause scaledown", "did you mean \"scale-down\"?"),
        ("pause all spot", "name a group with --group"),
        ("pause all --group=", "the name is empty"),
        ("pause all --for=", "such as 30m"),
        ("pause all --for 0", "1s or more"),
        ("pause all --for 2", "such as 30m"),
        ("pause all --for -1h", "such as 30m"),
        ("pause all --dry-run", "--dry-run is a flag of the autoscaler"),
        ("resume --for 1h", "--for belongs to a command: `tideline pause|reserve`"),
        ("drain pod/a", "cannot drain \"pod/a\""),
        ("drain node/", "cannot drain"),
        ("drain node/a node/b", "one argument too many"),
        ("drain node/a --cancel --wait", "does not go with --wait"),
        ("drain node/a -f cluster.json", "--filename belongs to a command"),
        (&format!("retry a --reason {}", "x".repeat(201)), "at most 200 characters"),
        ("status now", "one argument too many"),
    ] {
        let message = error_message(line);
        assert!(message.contains(advice), "{line}: {message}");
    }
}

#[test]
fn one_line_names_the_given_flags_without_effect() {
    let line = "--nodes=0:1:a --parallel-drain --logtostderr --profiling";
    assert_eq!(
        invoke(line).warnings,
        ["flags without effect: --profiling, --logtostderr (not applicable to Tideline); \
          --parallel-drain (removed from Cluster Autoscaler)"]
    );
}

#[test]
fn what_will_surprise_gets_a_warning_and_nothing_else_does() {
    assert!(invoke("/cluster-autoscaler --nodes=0:1:a --salvo-scale-up --lease-resource-name=a").warnings.is_empty());
    for (line, warning) in [
        ("--nodes=0:1:a --salvo-scale-up=false", "--salvo-scale-up=false changes nothing"),
        ("--nodes=0:1:a --scale-down-enabled false", "write --scale-down-enabled=false"),
        ("v=4 --nodes=0:1:a", "\"v=4\" is not a flag"),
        ("--nodes=0:1:a --balancing-label=a --balancing-ignore-label=b", "--balancing-ignore-label is ignored"),
        ("--nodes=0:1:a --expander=grpc --grpc-expander-url=a:1", "as --grpc-expander-cert is not given"),
        ("--nodes=0:1:a --grpc-expander-url=a:1", "no effect without grpc in --expander"),
        ("--nodes=0:1:a --pod-injection-limit=9", "no effect while --enable-proactive-scaleup is off"),
        ("", "no group to scale"),
    ] {
        let warnings = invoke(line).warnings;
        assert!(matches!(&warnings[..], [only] if only.contains(warning)), "{line}: {warnings:?}");
    }
}

#[test]
fn base_flags_lie_underneath_the_command_line() {
    let invocation = invoke("simulate a.yaml -o json --scan-interval=1s --status-taint=b");
    let base = ["--scan-interval=2s", "--max-nodes-total", "7", "--status-taint=a", "--profiling", "--"];
    let layered = invocation.with_base_flags(&base).unwrap();
    let expected = ["--scan-interval=1s", "--max-nodes-total=7", "--status-taint=a", "--status-taint=b"];
    assert_eq!(Ok(layered.settings), settings_from(&expected));
    assert_eq!(
        (layered.command, layered.output, layered.warnings.len()),
        (invocation.command.clone(), Output::Json, 1)
    );
    for base in ["--help", "--print-config", "-ojson", "scan-interval=1s", "--kubeconfig"] {
        assert!(matches!(invocation.with_base_flags(&[base]), Err(Error::Invalid(_))), "{base}");
    }
}

#[test]
fn integers_that_go_refuses_are_refused() {
    for text in ["", "-", "08", "0x", "0b2", "_1", "1_", "1__0", "0_x1", "+-1", "0x-1", " 1", "1.0", "١"] {
        assert!(formats::integer(text).is_err(), "{text:?}");
    }
}

/// One of upstream's flags with its example value: in the plain form, and in any form that pflag allows.
fn respelt_flag() -> impl Strategy<Value = (String, Vec<String>)> {
    let flag = prop::sample::select(upstream_flags().collect::<Vec<_>>());
    (flag, any::<[bool; 3]>()).prop_map(|([name, _, value], [underscores, apart, stray])| {
        let spelt = if underscores { name.replace('-', "_") } else { name.to_owned() };
        let mut arguments = match table::find(name).unwrap().kind {
            Kind::Bool if apart && value == "true" => vec![format!("--{spelt}")],
            kind if apart && kind != Kind::Bool => vec![format!("--{spelt}"), value.to_owned()],
            _ => vec![format!("--{spelt}={value}")],
        };
        arguments.extend(stray.then(|| "false".to_owned()));
        (format!("--{name}={value}"), arguments)
    })
}

/// Mostly real flags with hostile values, so that parsing gets past the names.
fn any_argument() -> impl Strategy<Value = String> {
    let name = prop::sample::select(table::all().map(|flag| flag.name).collect::<Vec<_>>());
    prop_oneof![
        6 => (name, "(asg:tag=)?[-+0-9:,=._xsmhé\n]{0,22}").prop_map(|(name, value)| format!("--{name}={value}")),
        1 => "-{0,3}[vohé=_ ]{0,3}|simulate|\\PC{0,8}",
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn spelling_does_not_change_a_command_lines_meaning(flags in prop::collection::vec(respelt_flag(), 0..12)) {
        let (plain, respelt): (Vec<_>, Vec<_>) = flags.into_iter().unzip();
        prop_assert_eq!(parse(respelt.concat()).map(|invocation| invocation.settings), settings_from(&plain));
    }

    #[test]
    fn any_command_line_is_described_or_refused_in_one_line(arguments in prop::collection::vec(any_argument(), 1..3)) {
        match parse(&arguments) {
            Ok(invocation) => prop_assert!(invocation.describe().contains("scan-interval")),
            Err(Error::Invalid(message)) => prop_assert_eq!(message.lines().count(), 1),
            Err(Error::Answered(answer)) => prop_assert!(answer.contains("tideline")),
            Err(Error::VersionAsked) => prop_assert!(arguments.iter().any(|argument| argument == "--version")),
        }
    }

    #[test]
    fn an_integer_reads_the_same_in_every_base(number: i64) {
        let (sign, size) = (if number < 0 { "-" } else { "+" }, number.unsigned_abs());
        for digits in format!("{size} 0X{size:x} 0{size:o} 0o_{size:o} 0b{size:b}").split(' ') {
            prop_assert_eq!(formats::integer(&format!("{sign}{digits}")), Ok(number));
        }
    }

    #[test]
    fn a_group_reads_back_whatever_its_name(min in 0..1000u32, room in 0..1000u32, name in "\\PC{1,20}") {
        let cloud = settings_from(&[format!("--nodes={min}:{}:{name}", min + room)]).unwrap().cloud;
        prop_assert_eq!(cloud.named_groups, [NamedGroup { name, min, max: min + room }]);
    }
}

#[test]
fn the_cluster_is_named_by_its_flag_or_else_by_a_discovery_tag() {
    for (flags, name) in [
        ("k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/shop", Some("shop")),
        ("eks:cluster-name=shop", Some("shop")),
        ("kubernetes.io/cluster/shop=owned --cluster-name=eu/shop", Some("eu/shop")),
        ("k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/node-template/label/team", None),
    ] {
        let invocation = invoke(&format!("--node-group-auto-discovery=asg:tag={flags}"));
        assert_eq!(invocation.settings.cloud.named_cluster(), name, "{flags}");
    }
}
