//! An AWS account on loopback. Tests set it up directly in moto; the autoscaler goes through the proxy.

mod account;
mod extras;
mod group;
mod live_group;
mod moto;
mod proxy;
mod sts;

use std::sync::Arc;

pub use self::group::{Group, Launch};
use self::moto::Moto;
pub(crate) use self::moto::{DISK_GIB, IMAGE};
pub use self::proxy::{Call, Outcome};
use self::proxy::{Fault, Proxy};
pub use self::sts::Sts;
use crate::process::{Folder, lock};
use crate::web::Server;

pub const REGION: &str = "us-east-1";

/// A running instance.
pub(crate) struct Instance {
    pub(crate) id: String,
    pub(crate) zone: String,
    pub(crate) group: Group,
}

pub struct Aws {
    proxy: Arc<Proxy>,
    server: Server,
}

impl Aws {
    pub(crate) fn start(folder: &Folder) -> Self {
        let moto = Moto::start(folder);
        let (account, granted, faults, calls) = Default::default();
        let proxy = Proxy { moto, account, granted, faults, calls };
        let proxy = Arc::new(proxy);
        let server = Server::start(axum::Router::new().fallback(proxy::serve).with_state(proxy.clone()));
        Self { proxy, server }
    }

    pub fn url(&self) -> &str {
        &self.server.url
    }

    pub fn create(&self, group: Group) {
        lock(&self.proxy.account).create(&self.proxy.moto, group);
    }

    #[track_caller]
    pub fn desired(&self, group: &str) -> u32 {
        lock(&self.proxy.account).group(group).desired
    }

    /// The ids of a group's instances.
    #[track_caller]
    pub fn instances(&self, group: &str) -> Vec<String> {
        lock(&self.proxy.account).group(group).instances.clone()
    }

    /// Sets a group's desired size behind the autoscaler's back. Lowering it terminates the oldest instances.
    pub fn resize(&self, group: &str, desired: u32) {
        lock(&self.proxy.account).group(group).resize(&self.proxy.moto, desired);
    }

    /// From now on the group's launches fail, each resize leaving a `Failed` scaling activity with this message.
    pub fn run_out_of_capacity(&self, group: &str, message: &str) {
        let mut account = lock(&self.proxy.account);
        let group = account.group(group);
        group.shortages = group.spec.zones.iter().map(|zone| (zone.clone(), message.into())).collect();
    }

    /// From now on the group's launches fail in this zone. After a failure, nothing more happens until
    /// [`Self::try_next_zone`].
    pub fn run_out_of_capacity_in(&self, group: &str, zone: char) {
        let zone = format!("{REGION}{zone}");
        let message = format!("We currently do not have sufficient capacity in the zone you requested ({zone}).");
        lock(&self.proxy.account).group(group).shortages.insert(zone, message);
    }

    /// Does what AWS does some seconds after a failed launch.
    pub fn try_next_zone(&self, group: &str) {
        lock(&self.proxy.account).group(group).launch(&self.proxy.moto);
    }

    /// Ends a shortage, and launches whatever the group still lacks.
    pub fn restore_capacity(&self, group: &str) {
        let mut account = lock(&self.proxy.account);
        let group = account.group(group);
        group.shortages.clear();
        group.resize(&self.proxy.moto, group.desired);
    }

    /// Denies every action that starts with `prefix`, such as `ec2:`.
    pub fn deny(&self, prefix: &str) {
        self.inject(prefix, Outcome::Denied, usize::MAX);
    }

    /// Throttles the next calls whose action starts with `prefix`.
    pub fn throttle(&self, prefix: &str, times: usize) {
        self.inject(prefix, Outcome::Throttled, times);
    }

    /// Carries out the next call of this action, then hangs up without answering.
    pub fn lose_reply(&self, action: &str) {
        self.inject(action, Outcome::ReplyLost, 1);
    }

    fn inject(&self, prefix: &str, outcome: Outcome, times: usize) {
        lock(&self.proxy.faults).push(Fault { prefix: prefix.into(), outcome, times });
    }

    pub fn clear_faults(&self) {
        lock(&self.proxy.faults).clear();
    }

    /// The finished calls whose action starts with `prefix`, oldest first.
    pub fn calls(&self, prefix: &str) -> Vec<Call> {
        lock(&self.proxy.calls).iter().filter(|call| call.action.starts_with(prefix)).cloned().collect()
    }

    /// A view, for another thread, of every running instance.
    pub(crate) fn fleet(&self) -> impl Fn() -> Vec<Instance> + Send + use<> {
        let proxy = self.proxy.clone();
        move || {
            let account = lock(&proxy.account);
            let instances = account.groups.values().flat_map(|group| {
                let instance =
                    |id: &String| Instance { id: id.clone(), zone: group.zones[id].clone(), group: group.spec.clone() };
                group.instances.iter().map(instance)
            });
            instances.collect()
        }
    }
}

impl Drop for Aws {
    fn drop(&mut self) {
        // Open connections still hold the proxy, so moto would not end by itself.
        self.proxy.moto.process.kill();
        if std::thread::panicking() {
            for call in self.calls("autoscaling:").iter().filter(|call| !call.action.contains("Describe")) {
                eprintln!("{call:?}");
            }
        }
    }
}

/// Wraps a result as AWS's query protocol does.
fn query_reply(action: &str, result: &str) -> String {
    format!("<{action}Response><{action}Result>{result}</{action}Result></{action}Response>")
}

#[cfg(test)]
mod tests;
