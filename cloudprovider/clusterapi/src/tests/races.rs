//! Seeded runs in which the provider's calls interleave with Cluster API's controllers, with repairs and with raises.
//! Writes are lost, late or unanswered, and the autoscaler crashes between any two calls. No busy Machine may be deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tideline_cloudprovider::{Capabilities, CloudError, CloudErrorKind, CloudProvider, InstanceState, ResizeRequest};
use tokio::time::{Instant, sleep, timeout};

use super::server::{MARK, Server, WEB, machine};
use super::writing::termination;
use crate::{ClusterApiConfig, ClusterApiProvider, ManagementApi, ManagementError};

const QUICK_SEEDS: u64 = 60;
const DECISIONS: usize = 40;
/// A Machine has no node for this long, and until then it is deleted before any other without a mark.
const BOOT_TIME: Duration = Duration::from_secs(20);

#[derive(Clone)]
struct Run {
    server: Server,
    state: Arc<Mutex<State>>,
}

struct State {
    random: ChaCha8Rng,
    /// The Machines whose nodes take no pods, each with the time until which a write for it may still arrive.
    given_up: BTreeMap<String, Instant>,
    created: u32,
    idle_deleted: usize,
    busy_deleted: usize,
}

fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().into()
}

fn is_deleting(machine: &Value) -> bool {
    machine["metadata"]["deletionTimestamp"].is_string()
}

fn has_node(machine: &Value) -> bool {
    machine["status"]["nodeRef"].is_object()
}

impl Run {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn below(&self, limit: usize) -> usize {
        self.state().random.random_range(0..limit)
    }

    fn up_to(&self, milliseconds: usize) -> Duration {
        Duration::from_millis(self.below(milliseconds) as u64)
    }

    fn repeat(&self, within_milliseconds: usize, step: fn(&Self)) {
        let run = self.clone();
        tokio::spawn(async move {
            loop {
                sleep(run.up_to(within_milliseconds)).await;
                step(&run);
            }
        });
    }

    fn begin_deletion(&self, name: &str) {
        self.server.store().change(name, |machine| machine["metadata"]["deletionTimestamp"] = "now".into());
    }

    fn deployment_controller(&self) {
        let mut store = self.server.store();
        let (wanted, present) = (store.replicas("web"), store.all("Machine").len());
        store.change("web-set", |set| set["spec"]["replicas"] = wanted.into());
        store.change("web", |web| {
            web["status"] = json!({"replicas": present, "observedGeneration": web["metadata"]["generation"]})
        });
    }

    fn set_controller(&self) {
        let mut machines = self.server.store().all("Machine");
        let wanted = self.server.store().replicas("web-set") as usize;
        for _ in machines.len()..wanted {
            self.create_machine();
        }
        machines.sort_by_key(|machine| {
            (!is_deleting(machine), machine["metadata"]["annotations"][MARK].is_null(), has_node(machine))
        });
        let surplus = &machines[..machines.len().saturating_sub(wanted)];
        for machine in surplus.iter().filter(|machine| !is_deleting(machine)) {
            self.begin_deletion(&name_of(machine));
            let mut state = self.state();
            if has_node(machine) && !state.given_up.contains_key(&name_of(machine)) {
                state.busy_deleted += 1;
            } else {
                state.idle_deleted += 1;
            }
        }
    }

    fn create_machine(&self) {
        self.state().created += 1;
        let name = format!("new-{}", self.state().created);
        let mut new = machine("web-set", &name);
        let joined = std::mem::replace(&mut new["status"], json!({}));
        self.server.store().add(new);
        let server = self.server.clone();
        tokio::spawn(async move {
            sleep(BOOT_TIME).await;
            let mut store = server.store();
            if store.find(&name).is_some() {
                store.change(&name, |machine| machine["status"] = joined);
            }
        });
    }

    fn machine_controller(&self) {
        let deleting = self.server.store().all("Machine").into_iter().find(is_deleting);
        deleting.iter().for_each(|machine| self.server.store().remove(&name_of(machine)));
    }

    /// A MachineHealthCheck deletes a Machine, or somebody raises the size.
    fn others(&self) {
        let machines = self.server.store().all("Machine");
        match machines.get(self.below(2 * machines.len() + 1)) {
            Some(machine) => self.begin_deletion(&name_of(machine)),
            None => {
                let raised = self.server.store().replicas("web") + 1;
                self.server.store().change("web", |web| web["spec"]["replicas"] = raised.into());
            }
        }
    }

    /// Does one thing that the planner might, and keeps to what the provider's contract asks of it.
    async fn decide(&self, provider: &ClusterApiProvider, terminate: impl AsyncFn(&str) -> Result<(), CloudError>) {
        let (asked, write_lag) = (Instant::now(), Capabilities::cluster_api().write_lag);
        let web = provider.groups().await.unwrap().remove(0);
        let active = web.instances.into_iter().filter(|instance| instance.state == InstanceState::Active);
        let active = BTreeSet::from_iter(active.map(|instance| instance.id));
        self.state().given_up.retain(|name, until| asked < *until || !active.contains(name));
        let is_in_doubt = self.state().given_up.values().any(|until| asked < *until);
        if !is_in_doubt && !provider.details(WEB).unfinished_terminations.is_empty() && self.below(2) == 0 {
            _ = provider.abandon_terminations(WEB).await;
        } else if let Some(name) = active.iter().nth(self.below(active.len() + 2)) {
            let earlier = *self.state().given_up.entry(name.clone()).or_insert(asked);
            let until_the_crash = if self.below(5) == 0 { self.up_to(3000) } else { Duration::MAX };
            let result = timeout(until_the_crash, terminate(name)).await;
            let is_refused = matches!(result, Ok(Err(error)) if error.kind != CloudErrorKind::Uncertain);
            self.state().given_up.insert(name.clone(), if is_refused { earlier } else { Instant::now() + write_lag });
        } else {
            let to = (web.desired + self.below(5) as u32).saturating_sub(2);
            _ = provider.resize(&ResizeRequest::new(WEB, web.desired, to)).await;
        }
    }
}

#[async_trait::async_trait]
impl ManagementApi for Run {
    async fn get(&self, path: &str) -> Result<Vec<u8>, ManagementError> {
        sleep(self.up_to(200)).await;
        self.server.store().get(path)
    }

    /// A write that has been sent goes on without its sender.
    async fn put(&self, path: &str, object: &Value) -> Result<(), ManagementError> {
        let unanswered = Err(ManagementError { status: None, message: "no answer".into() });
        let (is_answered, delay) = match self.below(10) {
            0 => return unanswered,
            1 | 2 => (false, self.up_to(10_000)),
            _ => (true, self.up_to(200)),
        };
        let (server, path, object) = (self.server.clone(), path.to_owned(), object.clone());
        let write = tokio::spawn(async move {
            sleep(delay).await;
            server.store().put(&path, &object)
        });
        if is_answered { write.await.unwrap() } else { unanswered }
    }
}

/// Returns how many idle and how many busy Machines a lower size has deleted.
fn play(seed: u64, terminate: impl AsyncFn(&Run, &ClusterApiProvider, &str) -> Result<(), CloudError>) -> [usize; 2] {
    let random = ChaCha8Rng::seed_from_u64(seed);
    let state = State { random, given_up: BTreeMap::new(), created: 0, idle_deleted: 0, busy_deleted: 0 };
    let run = Run { server: Server::with_web(6), state: Arc::new(Mutex::new(state)) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        run.repeat(2000, Run::deployment_controller);
        run.repeat(2000, Run::set_controller);
        run.repeat(8000, Run::machine_controller);
        run.repeat(40_000, Run::others);
        let provider = ClusterApiProvider::new(Arc::new(run.clone()), ClusterApiConfig::default());
        for _ in 0..DECISIONS {
            run.decide(&provider, async |name| terminate(&run, &provider, name).await).await;
            sleep(run.up_to([100, 3000, 30_000][run.below(3)])).await;
        }
    });
    let state = run.state();
    [state.idle_deleted, state.busy_deleted]
}

#[test]
fn no_interleaving_deletes_a_busy_machine() {
    let seeds = std::env::var("TIDELINE_RACE_SEEDS").map_or(QUICK_SEEDS, |count| count.parse().unwrap());
    let (mut deleted, mut harmful_seeds) = (0, Vec::new());
    for seed in 0..seeds {
        let [idle, busy] = play(seed, async |_, provider, name| provider.terminate_instance(&termination(name)).await);
        deleted += idle as u64;
        harmful_seeds.extend((busy > 0).then_some(seed));
    }
    println!("{deleted} idle Machines were scaled down");
    assert!(harmful_seeds.is_empty(), "these seeds deleted a busy Machine: {harmful_seeds:?}");
    assert!(deleted > 3 * seeds);
}

#[test]
fn marking_and_then_lowering_without_checks_does() {
    let without_checks = async |run: &Run, _: &ClusterApiProvider, name: &str| {
        if run.server.store().find(name).is_some() {
            run.server.store().annotate(name, MARK, "tideline-1");
            sleep(run.up_to(400)).await;
            let lowered = run.server.store().replicas("web").saturating_sub(1);
            run.server.store().change("web", |web| web["spec"]["replicas"] = lowered.into());
        }
        Ok(())
    };
    assert!((0..QUICK_SEEDS).any(|seed| play(seed, without_checks)[1] > 0));
}
