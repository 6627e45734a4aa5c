//! What the chart renders from people's values. These tests need Helm, and no cluster.

use std::collections::BTreeSet;
use std::process::Output;

use serde_json::{Value, json};
use tideline_lab::Program;

use crate::support::*;

/// Later values override earlier ones, and all override a cluster's name.
fn template(values: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    let mut helm = Program::Helm.command();
    helm.args(["template", "release", "--namespace=scaling"]).arg(shipped("chart"));
    for (position, values) in ["autoDiscovery: {clusterName: lab}"].iter().chain(values).enumerate() {
        let file = folder.path().join(format!("{position}.yaml"));
        std::fs::write(&file, values).unwrap();
        helm.arg("--values").arg(file);
    }
    helm.output().unwrap()
}

struct Objects(Vec<Value>);

#[track_caller]
fn render(values: &[&str]) -> Objects {
    let output = template(values);
    assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
    Objects(serde_saphyr::from_multiple(&String::from_utf8(output.stdout).unwrap()).unwrap())
}

impl Objects {
    /// The first of this kind that is not part of `helm test`, or null.
    fn of(&self, kind: &str) -> &Value {
        let installed = |object: &&Value| object["metadata"]["annotations"]["helm.sh/hook"].is_null();
        self.0.iter().filter(installed).find(|object| object["kind"] == kind).unwrap_or(&Value::Null)
    }

    fn container(&self) -> &Value {
        &self.of("Deployment")["spec"]["template"]["spec"]["containers"][0]
    }

    fn warnings(&self) -> Vec<&str> {
        text(&self.of("Deployment")["metadata"]["annotations"]["tideline.io/chart-warnings"]).lines().collect()
    }

    /// Each permission as `VERB RESOURCE`.
    fn grants(&self) -> BTreeSet<String> {
        let mut grants = BTreeSet::new();
        for rule in ["ClusterRole", "Role"].into_iter().flat_map(|kind| items(&self.of(kind)["rules"])) {
            for verb in items(&rule["verbs"]) {
                grants.extend(items(&rule["resources"]).iter().map(|it| format!("{} {}", text(verb), text(it))));
            }
        }
        grants
    }
}

fn data(name: &str) -> String {
    shipped_text(&format!("../tests/data/{name}"))
}

/// The JSON pointer of each value that has no values within it.
fn leaves(value: &Value, pointer: &str) -> Vec<String> {
    match value.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => fields.iter().flat_map(|(name, field)| leaves(field, &format!("{pointer}/{name}"))).collect(),
        None => vec![pointer.to_owned()],
    }
}

#[test]
fn a_copy_of_cluster_autoscalers_defaults_runs_tideline() {
    let objects = render(&[&data("cluster-autoscaler-values.yaml"), "autoDiscovery: {clusterName: lab}"]);
    assert_eq!(objects.container()["image"], render(&[]).container()["image"]);
    let warnings = objects.warnings();
    assert!(warnings.len() == 1 && warnings[0].contains("Cluster Autoscaler's image"), "{warnings:?}");
    assert_eq!(objects.container()["resources"]["limits"], json!({"memory": "1Gi"}));
}

#[test]
fn each_value_of_cluster_autoscalers_chart_has_its_effect_or_a_warning() {
    let file = data("chart-values.yaml");
    let objects = render(&[&file]);
    assert_eq!(objects.warnings(), [""; 0]);
    let rendered = json!(objects.0).to_string();
    let file_with_release = file.replace("{{ .Release.Name }}", "release");
    let words = file_with_release.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let missing = Vec::from_iter(words.filter(|word| word.starts_with("mark-") && !rendered.contains(word)));
    assert_eq!(missing, [""; 0]);

    let values: Value = serde_saphyr::from_str(&file.replace("{10:", "{'10':")).unwrap();
    for (value, kind, field) in [
        ("/dnsPolicy", "Deployment", "/spec/template/spec/dnsPolicy"),
        ("/hostNetwork", "Deployment", "/spec/template/spec/hostNetwork"),
        ("/image/pullPolicy", "Deployment", "/spec/template/spec/containers/0/imagePullPolicy"),
        ("/resources/limits", "Deployment", "/spec/template/spec/containers/0/resources/limits"),
        ("/replicaCount", "Deployment", "/spec/replicas"),
        ("/revisionHistoryLimit", "Deployment", "/spec/revisionHistoryLimit"),
        ("/updateStrategy", "Deployment", "/spec/strategy"),
        ("/deployment/selector", "Deployment", "/spec/selector/matchLabels"),
        ("/podDisruptionBudget/maxUnavailable", "PodDisruptionBudget", "/spec/maxUnavailable"),
        ("/podDisruptionBudget/selector", "PodDisruptionBudget", "/spec/selector/matchLabels"),
        ("/prometheusRule/interval", "PrometheusRule", "/spec/groups/1/interval"),
        ("/prometheusRule/namespace", "PrometheusRule", "/metadata/namespace"),
        ("/rbac/serviceAccount/automountServiceAccountToken", "ServiceAccount", "/automountServiceAccountToken"),
        ("/service/clusterIP", "Service", "/spec/clusterIP"),
        ("/service/externalIPs", "Service", "/spec/externalIPs"),
        ("/service/loadBalancerIP", "Service", "/spec/loadBalancerIP"),
        ("/service/loadBalancerSourceRanges", "Service", "/spec/loadBalancerSourceRanges"),
        ("/service/selector", "Service", "/spec/selector"),
        ("/service/servicePort", "Service", "/spec/ports/0/port"),
        ("/service/type", "Service", "/spec/type"),
        ("/serviceMonitor/interval", "ServiceMonitor", "/spec/endpoints/0/interval"),
        ("/serviceMonitor/namespace", "ServiceMonitor", "/metadata/namespace"),
        ("/vpa/updateMode", "VerticalPodAutoscaler", "/spec/updatePolicy/updateMode"),
        (
            "/vpa/containerPolicy/maxAllowed",
            "VerticalPodAutoscaler",
            "/spec/resourcePolicy/containerPolicies/0/maxAllowed",
        ),
    ] {
        assert_eq!(objects.of(kind).pointer(field), Some(values.pointer(value).unwrap()), "{value}");
    }
    assert!(text(&objects.container()["image"]).ends_with(&format!("-tag@{}", text(&values["image"]["digest"]))));

    // Whatever that file does not set must be named in a warning once it is changed.
    let mut upstream: Value = serde_saphyr::from_str(&data("cluster-autoscaler-values.yaml")).unwrap();
    let unused = Vec::from_iter(leaves(&upstream, "").into_iter().filter(|leaf| values.pointer(leaf).is_none()));
    for leaf in &unused {
        let value = upstream.pointer_mut(leaf).unwrap();
        *value = value.as_bool().map_or(json!("changed"), |on| json!(!on));
    }
    let objects = render(&[&upstream.to_string(), "autoDiscovery: {clusterName: lab}"]);
    assert!(unused.len() > 20);
    for leaf in unused {
        let start = format!("{} is unused", leaf[1..].replace('/', "."));
        assert!(objects.warnings().iter().any(|line| line.starts_with(&start)), "{leaf} is ignored silently");
    }
}

#[test]
fn a_value_that_cannot_have_its_effect_gets_a_warning() {
    for (values, words) in [
        ("expanderPriorities: {10: [a]}", "expanderPriorities is unused"),
        ("prometheusRule: {rules: [{alert: A, expr: up}]}", "prometheusRule.rules is unused"),
        ("secretKeyRefNameOverride: keys", "secretKeyRefNameOverride is unused"),
        ("cloudConfigPath: /etc/gce.conf", "cloudConfigPath is unused"),
        ("{cloudProvider: clusterapi, awsRegion: eu-west-1}", "awsRegion is unused"),
        ("{cloudProvider: clusterapi, clusterAPICloudConfigPath: /a}", "with clusterAPIMode incluster-incluster"),
        ("{cloudProvider: externalgrpc, cloudConfigPath: /a}", "autoDiscovery.clusterName is unused"),
        ("image: {tag: v1.35.0}", "looks like a version of Cluster Autoscaler"),
        ("customArgs: [--scan-intervall=1s]", "the nearest is --scan-interval"),
        ("service: {selector: {app: other}}", "service.selector misses Tideline's pods"),
        ("podLabels: {app.kubernetes.io/name: other}", "because a selector needs it"),
        ("podDisruptionBudget: {minAvailable: 1, maxUnavailable: 2}", "maxUnavailable is unused"),
        ("rbac: {serviceAccount: {create: false, annotations: {a: b}}}", "serviceAccount.annotations is unused"),
    ] {
        let objects = render(&[values]);
        let warnings = objects.warnings();
        assert!(warnings.len() == 1 && warnings[0].contains(words), "{values}: {warnings:?}");
    }
}

#[test]
fn a_bad_value_is_refused_by_name() {
    for (values, words) in [
        ("replicas: 2", "replicas"),
        ("image: {tga: '1'}", "tga"),
        ("rbac: {serviceAccount: {anotations: {}}}", "anotations"),
        ("resources: {limit: {memory: 1Gi}}", "limit"),
        ("autoscalingGroups: [{name: a, minSize: 0, maxSize: 1, zone: b}]", "zone"),
        ("vpa: {enabled: 'false'}", "enabled"),
        ("cloudProvider: gce", "set it to aws, clusterapi or externalgrpc"),
        ("extraArgs: {cloud-provider: clusterapi}", "set cloudProvider"),
        ("cloudProvider: externalgrpc", "needs a file with the server's address"),
        ("{cloudProvider: clusterapi, clusterAPIMode: remote}", "clusterAPIMode is \"remote\""),
        ("{cloudProvider: clusterapi, autoDiscovery: {clusterName: ''}}", "the groups of every cluster"),
        ("autoDiscovery: {clusterName: ''}", "there is no group to scale"),
        ("image: {digest: abc}", "image.digest is \"abc\""),
        ("extraArgs: {scale-down-uneeded-time: 1m}", "the nearest is scale-down-unneeded-time"),
        ("extraArgs: {consolidate: maybe}", "set it to true or false"),
        ("extraArgs: {expander: null}", "extraArgs.expander needs a value"),
        ("prometheusRule: {enabled: true, disabledAlerts: [Stalled]}", "which is not one of Tideline"),
        ("prometheusRule: {enabled: true, defaultRules: false}", "has no rule to install"),
    ] {
        let output = template(&[values]);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && output.stdout.is_empty() && error.contains(words), "{values}: {error}");
    }
}

#[test]
fn a_feature_gets_its_permissions_however_its_flag_is_given() {
    let plain = render(&[]).grants();
    for (flag, grant) in [
        ("enable-node-overlays", "update nodeoverlays/status"),
        ("enable-provisioning-requests", "update provisioningrequests/status"),
        ("capacity-buffer-controller-enabled", "get deployments"),
        ("capacity-buffer-pod-injection-enabled", "watch capacitybuffers"),
        ("capacity-quotas-enabled", "update capacityquotas/status"),
        ("surge-lone-replicas", "create pods"),
        ("pod-deletion-cost", "patch pods"),
    ] {
        let granted = render(&[&format!("extraArgs: {{{flag}: true}}")]).grants();
        assert!(granted.contains(grant) && !plain.contains(grant) && granted.is_superset(&plain), "{flag}");
    }
    for (values, is_on) in [
        ("extraArgs: {capacity-quotas-enabled: null}", true),
        ("extraArgs: {capacity-quotas-enabled_1: 'True'}", true),
        ("customArgs: [--consolidate, --capacity_quotas_enabled, --v=1]", true),
        ("extraArgs: {capacity-quotas-enabled: false}", false),
        ("{extraArgs: {capacity-quotas-enabled: true}, customArgs: [--capacity-quotas-enabled=0]}", false),
        ("customArgs: [--status-taint, --capacity-quotas-enabled]", false),
    ] {
        assert_eq!(render(&[values]).grants().contains("list capacityquotas"), is_on, "{values}");
    }

    for (flags, patches_pods) in
        [("cost-mode: full", true), ("cost-mode: 'off'", false), ("cost-mode: full, pod-deletion-cost: false", false)]
    {
        assert_eq!(
            render(&[&format!("extraArgs: {{{flags}}}")]).grants().contains("patch pods"),
            patches_pods,
            "{flags}"
        );
    }

    let without_devices = render(&["extraArgs: {enable-dynamic-resource-allocation: false}"]).grants();
    assert!(plain.contains("list resourceslices") && !without_devices.contains("list resourceslices"));
    let dry_run = render(&["extraArgs: {dry-run: true, enable-node-overlays: true}"]).grants();
    let is_read = |grant: &String| ["get ", "list ", "watch "].iter().any(|verb| grant.starts_with(verb));
    assert!(dry_run.contains("list nodeoverlays") && dry_run.iter().all(is_read), "{dry_run:?}");
}

#[test]
fn each_cluster_api_mode_gets_its_flags_and_only_the_permissions_that_it_uses() {
    let cluster_api =
        "{cloudProvider: clusterapi, autoDiscovery: {namespace: fleet, labels: [{team: web}, {gpu: true}]}}";
    let (workload, management) =
        ("--kubeconfig=/etc/kubernetes/value", "--cloud-config=/etc/kubernetes/mgmt-kubeconfig");
    for (mode, flags) in [
        ("incluster-incluster", &[][..]),
        ("incluster-kubeconfig", &[management]),
        ("kubeconfig-incluster", &[workload, "--clusterapi-cloud-config-authoritative", "--namespace=kube-system"]),
        ("kubeconfig-kubeconfig", &[workload, management]),
        ("single-kubeconfig", &[workload]),
    ] {
        let objects = render(&[cluster_api, &format!("{{clusterAPIMode: {mode}, clusterAPIKubeconfigSecret: lab}}")]);
        let discovery = "--node-group-auto-discovery=clusterapi:clusterName=lab,namespace=fleet,team=web,gpu=true";
        let expected = [&["--namespace=scaling", "--cloud-provider=clusterapi", discovery], flags].concat();
        assert_eq!(objects.container()["args"], json!(expected), "{mode}");
        assert_eq!(objects.container()["volumeMounts"][0]["mountPath"], "/etc/kubernetes");
        assert_eq!(objects.warnings(), [""; 0]);
        let may = |grant| objects.grants().contains(grant);
        assert_eq!([may("update nodes"), may("update leases")], [mode.starts_with("incluster-"); 2], "{mode}");
        assert_eq!(may("update machinedeployments/scale"), mode.ends_with("-incluster"), "{mode}");
    }
    let objects = render(&[cluster_api, "{clusterAPIMode: kubeconfig-incluster, rbac: {clusterScoped: false}}"]);
    assert!(objects.0.iter().all(|object| object["metadata"]["namespace"] == "scaling"));
    assert!(objects.grants().contains("update machines") && objects.warnings().is_empty());
    assert!(!render(&[cluster_api, "extraArgs: {dry-run: true}"]).grants().contains("update machines"));
}

#[test]
fn without_cluster_scope_nothing_cluster_wide_is_made() {
    let rules = "additionalRules: [{apiGroups: [a], resources: [things], verbs: [get]}]";
    let objects = render(&[&format!("rbac: {{clusterScoped: false, {rules}}}")]);
    assert!(objects.0.iter().all(|object| object["metadata"]["namespace"] == "scaling"));
    assert!(objects.grants().contains("get things") && objects.grants().contains("update leases"));
    assert!(objects.warnings()[0].contains("--show-only templates/clusterrole.yaml"));
}

#[test]
fn values_written_for_other_defaults_keep_working() {
    // `helm upgrade --reuse-values` leaves out the defaults that are newer than the release.
    let reused = "{vpa: null, prometheusRule: null, grafanaDashboard: null, tests: null, rbac: {clusterScoped: null}}";
    assert_eq!(render(&[reused]).grants(), render(&[]).grants());

    for (request, limit) in [("2Gi", "2Gi"), ("1100M", "1100M"), ("1000Mi", "1Gi")] {
        let objects = render(&[&format!("resources: {{requests: {{memory: {request}}}}}")]);
        assert_eq!(objects.container()["resources"]["limits"]["memory"], limit);
    }
    let objects = render(&["{extraArgs: {v: null, stderrthreshold: null}, podDisruptionBudget: {minAvailable: 1}}"]);
    assert_eq!(items(&objects.container()["args"]).len(), 2, "only the namespace and the groups are given");
    assert!(objects.of("PodDisruptionBudget")["spec"]["maxUnavailable"].is_null());
}

#[test]
fn the_chart_ships_the_same_alerts_and_dashboard_as_the_monitoring_folder() {
    let objects = render(&["{prometheusRule: {enabled: true}, grafanaDashboard: {enabled: true}}"]);
    let alerts: Value = serde_saphyr::from_str(&shipped_text("monitoring/alerts.yaml")).unwrap();
    assert_eq!(objects.of("PrometheusRule")["spec"], alerts);
    assert_eq!(objects.of("ConfigMap")["data"]["tideline.json"], shipped_text("monitoring/dashboard.json"));
    assert_eq!(objects.of("ConfigMap")["metadata"]["labels"]["grafana_dashboard"], "1");

    let objects = render(&["prometheusRule: {enabled: true, disabledAlerts: [TidelineGroupAtMaximum]}"]);
    let mut kept = items(&alerts["groups"][0]["rules"]).to_vec();
    kept.retain(|rule| rule["alert"] != "TidelineGroupAtMaximum");
    assert_eq!(objects.of("PrometheusRule")["spec"]["groups"][0]["rules"], json!(kept));
}
