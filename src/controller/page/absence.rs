//! What the status page says while it has no scan to show: who leads instead, or what the leader is waiting for.

use jiff::Timestamp;
use serde::Serialize;
use tideline_core::explain::Summary;
use tideline_core::text::is_plain_word;

use super::data::VERSION;
use crate::controller::lease::{Holder, Standby};

/// The body of a 503 reply. Its JSON is this structure.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Absence {
    version: u32,
    pub role: Role,
    pub cluster: Option<String>,
    pub dry_run: bool,
    /// One sentence that says why there is nothing else to show.
    pub verdict: String,
    pub needs_attention: bool,
    /// Why a standby cannot read the Lease. `leader` is then the one that it saw last.
    pub problem: Option<String>,
    pub leader: Option<Leader>,
    /// What a leader knows before its first scan.
    pub summary: Option<Summary>,
}

/// What this replica is.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    /// It has yet to try for the Lease.
    Starting,
    Standby,
    /// It holds the Lease, or needs none.
    Leader,
}

/// The process that holds the Lease, and how to reach its page.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Leader {
    pub identity: String,
    /// This is `None` if the identity is not of the form that Tideline uses.
    pub pod: Option<String>,
    pub since: Option<Timestamp>,
    pub renewed_at: Option<Timestamp>,
    pub command: Option<String>,
}

/// What a replica knows of its place without leading.
pub struct Site {
    /// The name that the flags give the cluster.
    pub cluster: Option<String>,
    pub is_dry_run: bool,
    pub namespace: String,
    /// The page's port, which is taken to be the same in every replica.
    pub port: u16,
}

impl Site {
    pub fn starting(&self) -> Absence {
        self.absence(Role::Starting, "This replica is starting.".into())
    }

    pub fn busy(&self) -> Absence {
        let verdict = "This replica leads, but is too busy to answer now.";
        Absence { needs_attention: true, ..self.absence(Role::Leader, verdict.into()) }
    }

    pub fn before_the_first_scan(&self, summary: Summary) -> Absence {
        let absence = self.absence(Role::Leader, summary.verdict());
        Absence { needs_attention: summary.needs_attention(), summary: Some(summary), ..absence }
    }

    pub fn standing_by(&self, Standby { holder, problem }: &Standby) -> Absence {
        let leader = holder.as_ref().map(|holder| self.leader(holder));
        let verdict = match (&leader, problem) {
            (_, Some(_)) => "This replica stands by, and cannot tell who leads now.".into(),
            (Some(Leader { pod: Some(name), .. } | Leader { identity: name, .. }), None) => {
                format!("This replica stands by. The leader is {name}.")
            }
            (None, None) => "This replica stands by while a leader is elected.".into(),
        };
        let absence = self.absence(Role::Standby, verdict);
        Absence { needs_attention: problem.is_some(), problem: problem.clone(), leader, ..absence }
    }

    fn leader(&self, holder: &Holder) -> Leader {
        let Self { namespace, port, .. } = self;
        // Whoever may write the Lease chooses the identity, and the command is there to be pasted into a shell.
        let pod = holder.host().filter(|host| is_plain_word(host));
        Leader {
            identity: holder.identity.clone(),
            pod: pod.map(Into::into),
            since: holder.since,
            renewed_at: holder.renewed_at,
            command: pod.map(|pod| format!("kubectl -n {namespace} port-forward pod/{pod} {port}")),
        }
    }

    fn absence(&self, role: Role, verdict: String) -> Absence {
        let (cluster, dry_run) = (self.cluster.clone(), self.is_dry_run);
        let (needs_attention, problem, leader, summary) = Default::default();
        Absence { version: VERSION, role, cluster, dry_run, verdict, needs_attention, problem, leader, summary }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_name_of_a_tideline_pod_gets_into_the_command() {
        let site = Site { cluster: None, is_dry_run: false, namespace: "ops".into(), port: 8086 };
        let command =
            |identity: &str| site.leader(&Holder { identity: identity.into(), since: None, renewed_at: None }).command;
        assert_eq!(command("tideline-x7_00c0ffee").unwrap(), "kubectl -n ops port-forward pod/tideline-x7 8086");
        for identity in ["cluster-autoscaler-5d9", "a; reboot_00c0ffee", "other_0ec8a1f2-5b3d"] {
            assert_eq!(command(identity), None, "{identity}");
        }
    }
}
