//! Which nodes are due for replacement, and whether the cloud is already seeing to them.

use std::collections::BTreeMap;
use std::time::Duration;

use tideline_cloudprovider::{CloudError, CloudErrorKind};

use super::pass::Pass;
use crate::model::{HashSet, Name, Time};
use crate::planner::census::{Member, State};
use crate::planner::{Action, Keep, Notice, Outbox, Reason};

/// Longer than it takes to learn of a new version of a launch template.
const TEMPLATE_LAG: Duration = Duration::from_mins(10);
/// Beyond one scan interval, how long an answer about an instance refresh is good for.
const FRESH: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(in crate::planner) struct Recycling {
    /// The instances that the cloud has scheduled for maintenance.
    pub maintained: HashSet<Name>,
    /// By group: whether a refresh may be running, and when that was read. `None` while it is being read.
    refreshes: BTreeMap<Name, Option<(bool, Time)>>,
    has_warned: bool,
}

impl Recycling {
    pub(super) fn reason(&self, pass: &Pass, group: usize, member: &Member) -> Option<Reason> {
        let (settings, now, node) = (pass.situation.settings, pass.situation.now, &member.node);
        let group = &pass.groups[group];
        let has_drifted = || {
            let history = &group.histories[member.instance];
            let in_doubt = history.born_drifted && now < history.first_seen + TEMPLATE_LAG;
            group.cloud.instances[member.instance].drifted && !in_doubt
        };
        match () {
            () if member.state != State::Ready => None,
            () if self.maintained.contains(&node.instance) => Some(Reason::Maintenance),
            () if !settings.scale_down.enabled => None,
            () if node.replacement_requested => Some(Reason::Requested),
            () if settings.recycling.drifted && has_drifted() => Some(Reason::Drifted),
            () => settings.recycling.max_age.filter(|age| now >= node.created + *age).map(|_| Reason::Expired),
        }
    }

    /// The cloud is asked only when a node is due, so this costs no calls at rest.
    pub(super) fn check_refresh(&mut self, pass: &mut Pass, group: usize, reason: Reason) -> Result<(), Keep> {
        let (name, good_for) = (&pass.groups[group].name, pass.situation.settings.scan_interval + FRESH);
        match self.refreshes.get(name) {
            _ if reason == Reason::Maintenance => Ok(()),
            Some(None) => Err(Keep::RefreshUnknown),
            Some(Some((running, at))) if pass.situation.now <= *at + good_for => {
                if *running {
                    Err(Keep::InstanceRefresh)
                } else {
                    Ok(())
                }
            }
            _ => {
                self.refreshes.insert(name.clone(), None);
                pass.out.act(Action::ReadRefresh { group: name.clone() });
                Err(Keep::RefreshUnknown)
            }
        }
    }

    pub fn on_refresh_read(&mut self, group: Name, result: Result<bool, CloudError>, out: &mut Outbox) {
        let running = match result {
            Ok(running) => running,
            Err(error) if error.kind == CloudErrorKind::Denied => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    let warning = format!("nodes are replaced without regard to an instance refresh: {error}");
                    out.note(Notice::GroupWarning { group: group.clone(), warning });
                }
                false
            }
            Err(_) => return self.refreshes.retain(|known, _| *known != group),
        };
        self.refreshes.insert(group, Some((running, out.now)));
    }
}
