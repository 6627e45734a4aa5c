//! Resizes a group, and deletes a chosen Machine.
//!
//! Every write is an update with the `resourceVersion` that its checks were made on. So one that is repeated, or that
//! arrives late, changes nothing. Updates are also the only writes that every version of Cluster Autoscaler's role has.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tideline_cloudprovider::{Blocker, CloudError, CloudErrorKind, ResizeRequest, TerminationRequest};

use crate::api::Update;
use crate::group::{Group, GroupName, Kind, Machine, Mark, OWN_MARK};
use crate::reader::{Found, Reader};

/// Any change to an object's status is a conflict too, so a write is tried this often, each time on a new read.
const MAX_ATTEMPTS: usize = 5;
/// The MachineSet controller learns of Machines and of sizes through separate watches, and must see the mark first.
const DELAY_AFTER_MARK: Duration = Duration::from_secs(1);

pub(crate) struct Writer<'a>(pub &'a Reader);

impl Writer<'_> {
    pub async fn resize(&self, request: &ResizeRequest) -> Result<(), CloudError> {
        let ResizeRequest { group: name, from, to, .. } = request;
        for _ in 0..MAX_ATTEMPTS {
            // A raise of a group without a surplus is the common case, and need not wait for a list of its Machines.
            let needs_machines = |group: &Group| to < from || group.object.status.replicas > i64::from(group.replicas);
            let group = self.read(name, needs_machines).await?;
            if group.replicas == *to {
                return Ok(());
            }
            check_resize(&group, *from, *to)?;
            if self.set_replicas(&group, *to).await? == Update::Done {
                return Ok(());
            }
        }
        Err(CloudError::transient(format!("{name} keeps changing")))
    }

    pub async fn terminate(&self, request: &TerminationRequest) -> Result<(), CloudError> {
        let group = self.read(&request.group, |_| true).await?;
        let Some(machine) = machine_to_delete(&group, request)? else { return Ok(()) };
        // A mark from an earlier attempt is written anew, so that a late call to take it off fails its precondition.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // A mark without an answer is as uncertain as a termination. If it lands late, it may catch another's lower size.
        self.set_mark(machine, Some(format!("{OWN_MARK}{}", now.as_nanos()))).await?;
        tokio::time::sleep(DELAY_AFTER_MARK).await;

        let lowered = self.lower_for_marked_machine(request).await;
        // The mark must stay for as long as a lower size may still arrive, be it of this attempt or of an earlier one.
        let no_write_can_arrive =
            machine.mark.is_none() && lowered.as_ref().is_err_and(|error| error.kind != CloudErrorKind::Uncertain);
        if no_write_can_arrive && let Err(error) = self.remove_own_marks(&request.group).await {
            tracing::warn!("the delete mark stays on Machine {} for the moment: {error}", machine.name());
        }
        lowered
    }

    /// Takes an autoscaler's marks off the Machines that Cluster API is not about to delete.
    pub async fn remove_own_marks(&self, name: &str) -> Result<(), CloudError> {
        let group = self.read(name, |_| true).await?;
        // With a surplus, some Machine is going to be deleted, and a marked one is the best choice.
        if group.present() > group.replicas as usize {
            return Err(CloudError::transient(format!("{name} is being scaled down")));
        }
        for machine in group.marked().filter(|machine| machine.mark == Some(Mark::Autoscaler)) {
            self.set_mark(machine, None).await?;
        }
        Ok(())
    }

    async fn lower_for_marked_machine(&self, request: &TerminationRequest) -> Result<(), CloudError> {
        for _ in 0..MAX_ATTEMPTS {
            let group = self.read(&request.group, |_| true).await?;
            let Some(machine) = machine_to_delete(&group, request)? else { return Ok(()) };
            if machine.mark.is_none() {
                return Err(CloudError::transient(format!(
                    "the delete mark has been taken off Machine {}",
                    machine.name()
                )));
            }
            if self.set_replicas(&group, group.replicas - 1).await? == Update::Done {
                return Ok(());
            }
        }
        Err(CloudError::transient(format!("{} keeps changing", request.group)))
    }

    async fn read(&self, name: &str, needs_machines: impl Fn(&Group) -> bool) -> Result<Group, CloudError> {
        let mut found = self.0.named(GroupName::parse(name).as_slice()).await?;
        if found.groups.iter().any(needs_machines) {
            self.0.add_members(&mut found).await?;
        }
        let Found { mut groups, mut unreadable } = found;
        groups.pop().ok_or_else(|| match unreadable.remove(name) {
            Some(blocker) => blocked(name, &blocker),
            None => CloudError::new(CloudErrorKind::NotFound, format!("{name} is gone, or no longer managed")),
        })
    }

    async fn set_replicas(&self, group: &Group, replicas: u32) -> Result<Update, CloudError> {
        let served = self.0.served().await?;
        let resource = served
            .of(group.kind)
            .ok_or_else(|| CloudError::transient(format!("{} is no longer served", group.kind.name())))?;
        let path = resource.path_of(&group.object);
        let doing = format!("set the replicas of {} to {replicas}", group.name());
        let metadata = &group.object.metadata;
        if group.kind != Kind::MachineSet {
            let scale = json!({
                "apiVersion": "autoscaling/v1",
                "kind": "Scale",
                "metadata": {"name": metadata.name, "namespace": metadata.namespace, "resourceVersion": metadata.resource_version},
                "spec": {"replicas": replicas},
            });
            return self.0.api.update(&format!("{path}/scale"), &scale, &doing).await;
        }
        // The role of Cluster Autoscaler's chart may update a MachineSet, but not its scale.
        let mut set: Value = self.0.api.get(&path, &doing).await?;
        match set.pointer_mut("/spec/replicas") {
            Some(field) => *field = replicas.into(),
            None => return Ok(Update::Conflict),
        }
        if set["metadata"]["resourceVersion"] != metadata.resource_version {
            return Ok(Update::Conflict);
        }
        self.0.api.update(&path, &set, &doing).await
    }

    /// Sets the delete mark to this value, or takes it off, unless somebody has changed it since the Machine was listed.
    async fn set_mark(&self, machine: &Machine, value: Option<String>) -> Result<(), CloudError> {
        let key = self.0.config.key("delete-machine");
        let path = self.0.served().await?.machines.path_of(&machine.object);
        let doing =
            format!("{} Machine {}", if value.is_some() { "mark" } else { "take the mark off" }, machine.name());
        for _ in 0..MAX_ATTEMPTS {
            let mut object: Value = self.0.api.get(&path, &doing).await?;
            let metadata = &object["metadata"];
            if metadata["uid"] != machine.object.metadata.uid
                || metadata["annotations"][&key].as_str() != machine.object.annotation(&key)
            {
                break;
            }
            let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
            annotations.remove(&key);
            annotations.extend(value.clone().map(|value| (key.clone(), value.into())));
            object["metadata"]["annotations"] = annotations.into();
            if self.0.api.update(&path, &object, &doing).await? == Update::Done {
                return Ok(());
            }
        }
        Err(CloudError::transient(format!("cannot {doing}, as others are changing it")))
    }
}

fn check_resize(group: &Group, from: u32, to: u32) -> Result<(), CloudError> {
    let name = group.name();
    if group.replicas != from {
        return Err(CloudError::transient(format!("{name} has {} replicas by now, and not {from}", group.replicas)));
    }
    if group.is_paused {
        return Err(CloudError::rejected(format!("{name} is paused")));
    }
    if to > group.bounds.max.max(from) || to < group.bounds.min.min(from) {
        return Err(CloudError::rejected(format!("{to} replicas are outside the bounds of {name}")));
    }
    if to > from {
        // A raise would keep the marked Machine, whose node the planner has given up.
        return if group.will_delete_the_marked() {
            Err(CloudError::transient(format!("{name} is being scaled down")))
        } else {
            Ok(())
        };
    }
    if let Some(blocker) = group.scale_down_blocker() {
        return Err(blocked(&name, &blocker));
    }
    // If a Machine is created just before the lower size, the surplus is taken from the marked ones first.
    if let Some(machine) = group.marked().next() {
        return Err(CloudError::transient(format!("Machine {} of {name} has a delete mark", machine.name())));
    }
    // The status guards against Machines that the list has missed.
    if (to as usize) < group.present() || i64::from(to) < group.object.status.replicas {
        return Err(CloudError::transient(format!(
            "at {to} replicas, Cluster API would choose a Machine of {name} to delete"
        )));
    }
    Ok(())
}

/// Returns the Machine if one replica less would delete it and no other, once it is marked. Returns `None` if it is on
/// its way out already.
fn machine_to_delete<'g>(group: &'g Group, request: &TerminationRequest) -> Result<Option<&'g Machine>, CloudError> {
    let TerminationRequest { group: name, instance, .. } = request;
    if !request.decrement {
        return Err(CloudError::rejected("Cluster API deletes a chosen Machine only by a lower size"));
    }
    let named = group.machines.iter().filter(|machine| machine.id() == *instance || machine.early_id() == *instance);
    let machine = named.min_by_key(|machine| machine.object.is_deleting());
    if machine.is_some_and(|machine| {
        machine.object.is_deleting() || (machine.mark.is_some() && group.will_delete_the_marked())
    }) {
        return Ok(None);
    }
    if let Some(blocker) = group.scale_down_blocker() {
        return Err(blocked(name, &blocker));
    }
    let not_found = || CloudError::new(CloudErrorKind::NotFound, format!("{name} has no Machine {instance}"));
    let machine = machine.ok_or_else(not_found)?;
    check_node(machine, request)?;
    if group.replicas <= group.bounds.min {
        return Err(CloudError::rejected(format!("{name} is at its minimum size")));
    }
    // Even if the size is already lower for the other's sake, Cluster API could take this one first, and leave the other.
    if let Some(other) = group.marked().find(|other| other.name() != machine.name()) {
        let other = other.name();
        return Err(CloudError::transient(format!(
            "Machine {other} of {name} still has a delete mark, and could go instead"
        )));
    }
    let present = group.present();
    if present != group.replicas as usize {
        return Err(CloudError::transient(format!(
            "{name} has {present} Machines for its {} replicas",
            group.replicas
        )));
    }
    // A change that the controller has not seen yet may begin a rollout.
    if group.object.status.observed_generation.is_some_and(|observed| observed < group.object.metadata.generation) {
        return Err(CloudError::transient(format!("Cluster API has yet to act on the last change to {name}")));
    }
    Ok(Some(machine))
}

/// Fails if the Machine has another node than the one that the planner has found idle.
fn check_node(machine: &Machine, request: &TerminationRequest) -> Result<(), CloudError> {
    let Some(own) = &machine.object.status.node_ref else { return Ok(()) };
    match &request.node {
        Some(idle) if idle.name != own.name => Err(CloudError::rejected(format!(
            "Machine {} has node {}, and not node {}",
            machine.name(),
            own.name,
            idle.name
        ))),
        None if machine.id() != request.instance => {
            Err(CloudError::transient(format!("Machine {} has got node {} meanwhile", machine.name(), own.name)))
        }
        _ => Ok(()),
    }
}

fn blocked(group: &str, blocker: &Blocker) -> CloudError {
    CloudError::rejected(format!("{group} is left as it is, as {}; {}", blocker.cause, blocker.fix))
}
