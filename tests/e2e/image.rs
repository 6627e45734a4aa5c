//! The image, from `deploy/build-image` through a registry to runc, run as Cluster Autoscaler's chart would run it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};
use tideline_lab::{
    Container, Group, Image, NameServer, Pod, REGION, Registry, Sts, Volume, Workload, World, on_path, output_of, until,
};

use crate::support::*;

const NAMESPACE: &str = "kube-system";
const ACCOUNT: &str = "cluster-autoscaler";
const WEB_IDENTITY_FOLDER: &str = "/var/run/secrets/eks.amazonaws.com/serviceaccount";
const MIB: u64 = 1 << 20;

#[test]
#[ignore = "needs root on Debian, runc, umoci, skopeo and docker-registry"]
fn the_image_scales_outlives_its_tokens_and_hands_over_in_a_locked_down_pod() {
    let registry = Registry::start();
    let image = build_push_and_pull(&registry);

    let world = world();
    let system = world.add_group(Group::new("system", "m5.large").size(1).undiscoverable());
    world.add_group(Group::new("workers", "m5.xlarge"));
    // This makes the account and its roles. The pod does not get the kubeconfig.
    world.control_plane.chart_kubeconfig(ACCOUNT, &[]);
    let (sts, name_server, mounts) = (Sts::start(world.api()), NameServer::start(), Mounts::new());
    let first = mounts.issue(&world, "first");
    let pod = Pod {
        image: &image,
        command: command_line(),
        env: environment(&world, &sts),
        volumes: vec![&mounts.service_account, &mounts.web_identity],
        name_server: &name_server,
        memory_limit_bytes: memory_limit_of_the_chart(),
    };

    let leader = world.run_pod(&pod);
    let leads = |host: &str| lease_holder(&world).is_some_and(|holder| holder.starts_with(host));
    leader.until("the first pod leads", || leads("tideline-1_"));
    assert_locked_down(leader.container(), pod.memory_limit_bytes);
    let standby = world.run_pod(&pod);
    world.deploy(Workload::deployment("sale", 1, "3").safe_to_evict(false));
    leader.until("the sale runs", || world.running("sale") == 1);
    world.deploy_on(&world.hosts("sale")[0], Workload::deployment("web", 1, "200m"));
    assert_eq!([&leader, &standby].map(|pod| pod.get("/health-check").status), [200, 200]);

    // A kubelet leaves the old tokens valid for a while. Revoking them proves that the pods use the new ones.
    let second = mounts.issue(&world, "second");
    first.revoke(&world);
    world.scale("sale", 0);
    leader.until("the node is removed", || world.aws.desired("workers") == 0);
    leader.until("its pod runs elsewhere", || world.hosts("web") == system);
    let tokens_behind =
        |action| Vec::from_iter(world.aws.calls(action).iter().map(|call| sts.token_behind(&call.access_key)));
    assert_eq!(tokens_behind(RESIZE), [Some(first.web_identity)]);
    assert_eq!(tokens_behind(TERMINATE), [Some(second.web_identity)]);
    assert_eq!(leader.get("/health-check").status, 200);

    leader.signal("TERM");
    assert_eq!(leader.wait_for_exit().code(), Some(0));
    standby.until("the second pod leads", || leads("tideline-2_"));
    world.scale("sale", 1);
    standby.until("the sale runs again", || world.running("sale") == 1);
    assert_eq!(standby.get("/health-check").status, 200);

    assert_eq!(sizes_asked(&world, "workers"), [1, 1]);
    assert!(tokens_behind("").iter().all(Option::is_some), "every call to AWS is signed with a key from STS");
    assert_nothing_forbidden(&world);
    world.assert_no_harm();
}

/// The image holds the release build that `$TIDELINE_IMAGE_BINARY` names, or else the binary under test.
fn build_push_and_pull(registry: &Registry) -> Image {
    let folder = tempfile::tempdir().unwrap();
    let archive = folder.path().join("image.tar");
    let named = env::var_os("TIDELINE_IMAGE_BINARY").map(PathBuf::from);
    let binary = named.clone().unwrap_or_else(|| stripped_debug_binary(folder.path()));
    let summary = output_of(Command::new(shipped("build-image")).arg(binary).arg(&archive));
    eprint!("{summary}");
    // A debug build is about half as large again, and says nothing about a release.
    if named.is_some() {
        assert!(fs::metadata(&archive).unwrap().len() < 30 * MIB, "{summary}");
    }
    registry.push(&archive, concat!("tideline:", env!("CARGO_PKG_VERSION")));
    // The digest that the script prints must be the one by which the registry knows the image.
    registry.pull(&format!("tideline@{}", summary.split_whitespace().last().unwrap()))
}

/// Symbols are most of a debug binary, and would only lengthen the compression.
fn stripped_debug_binary(folder: &Path) -> PathBuf {
    let stripped = folder.join("tideline");
    output_of(on_path("strip").arg(env!("CARGO_BIN_EXE_tideline")).arg("-o").arg(&stripped));
    stripped
}

fn command_line() -> Vec<String> {
    // The Lease never runs out, so only a release can explain a hand-over, however slow the machine is.
    let lease = ["--leader-elect-lease-duration=1h", "--leader-elect-renew-deadline=30m"];
    let words = [&["./cluster-autoscaler"], CHART_FLAGS, SHORT_TIMERS, &lease, &[ANY_PAGE_PORT]].concat();
    words.into_iter().map(String::from).collect()
}

/// What the kubelet, the chart and EKS's webhook set, and the stand-ins' endpoints by a name that needs DNS.
fn environment(world: &World, sts: &Sts) -> BTreeMap<String, String> {
    let api_server = world.control_plane.address();
    let by_name = |url: &str| url.replace("127.0.0.1", NameServer::LOOPBACK);
    let variables = [
        ("KUBERNETES_SERVICE_HOST", api_server.ip().to_string()),
        ("KUBERNETES_SERVICE_PORT", api_server.port().to_string()),
        ("POD_NAMESPACE", NAMESPACE.into()),
        ("SERVICE_ACCOUNT", ACCOUNT.into()),
        ("AWS_REGION", REGION.into()),
        ("AWS_STS_REGIONAL_ENDPOINTS", "regional".into()),
        ("AWS_ROLE_ARN", Sts::ROLE.into()),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", format!("{WEB_IDENTITY_FOLDER}/token")),
        ("AWS_ENDPOINT_URL", by_name(world.aws.url())),
        ("AWS_ENDPOINT_URL_STS", by_name(sts.url())),
        ("AWS_EC2_METADATA_DISABLED", "true".into()),
    ];
    variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn memory_limit_of_the_chart() -> u64 {
    let values: Value = serde_saphyr::from_str(&shipped_text("chart/values.yaml")).unwrap();
    let limit = text(&values["resources"]["limits"]["memory"]);
    let in_units = |(suffix, unit): (&str, u64)| Some(limit.strip_suffix(suffix)?.parse::<u64>().ok()? * unit);
    [("Mi", MIB), ("Gi", 1024 * MIB)].into_iter().find_map(in_units).expect("the chart limits memory, in Mi or Gi")
}

/// Asks the kernel, so that a setting which runc ignored would show.
fn assert_locked_down(container: &Container, memory_limit: u64) {
    let status = container.proc_file("status");
    for line in ["Uid:\t65532\t65532", "Gid:\t65532\t65532", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1"] {
        assert!(status.contains(line), "{line} is not in {status}");
    }
    let mounts = container.proc_file("mounts");
    assert!(mounts.lines().any(|mount| mount.split(' ').nth(1) == Some("/") && mount.contains(" ro,")), "{mounts}");
    assert_eq!(container.memory()["limit"], memory_limit);
    for program in ["/tideline", "/cluster-autoscaler"] {
        assert!(output_of(&mut container.exec(&[program, "--version"])).starts_with("tideline "));
    }
}

/// The two volumes with tokens that a pod gets on EKS.
struct Mounts {
    service_account: Volume,
    web_identity: Volume,
}

struct Tokens {
    service_account: String,
    web_identity: String,
    /// The path of the Secret to which both tokens are bound.
    secret: String,
}

impl Mounts {
    fn new() -> Self {
        Self {
            service_account: Volume::at("/var/run/secrets/kubernetes.io/serviceaccount"),
            web_identity: Volume::at(WEB_IDENTITY_FOLDER),
        }
    }

    /// Mounts new tokens. They are bound to a new Secret, so that they can be revoked.
    fn issue(&self, world: &World, secret: &str) -> Tokens {
        let secrets = format!("/api/v1/namespaces/{NAMESPACE}/secrets");
        world.api().create(&secrets, &json!({"metadata": {"name": secret}}));
        let token_for = |audiences: &[&str]| {
            let bound_to = json!({"apiVersion": "v1", "kind": "Secret", "name": secret});
            world.control_plane.token(NAMESPACE, ACCOUNT, &json!({"audiences": audiences, "boundObjectRef": bound_to}))
        };
        let (service_account, web_identity) = (token_for(&[]), token_for(&[Sts::AUDIENCE]));
        let authority = world.control_plane.authority();
        self.service_account.project(&[("token", &service_account), ("ca.crt", &authority), ("namespace", NAMESPACE)]);
        self.web_identity.project(&[("token", &web_identity)]);
        Tokens { service_account, web_identity, secret: format!("{secrets}/{secret}") }
    }
}

impl Tokens {
    fn revoke(&self, world: &World) {
        assert!(world.api().accepts(&self.service_account));
        world.api().delete(&self.secret);
        // The API server remembers a good token for some seconds.
        until("the old token is refused", || !world.api().accepts(&self.service_account));
    }
}
