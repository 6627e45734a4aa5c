//! Takes the node groups from what the running controller has published, in place of a read of the cloud.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tideline_core::explain::age;
use tideline_core::model::Time;
use tideline_input::capture::Capture;
use tideline_input::flags::{Invocation, settings_from};

use super::published::groups::{MAX_BYTES, PublishedGroups};
use super::published::{Published, now};

/// The controller lists the groups every minute, so an older copy means that it has stopped or cannot read them.
const MAX_FRESH_AGE: Duration = Duration::from_secs(150);
/// An older copy would say that many of today's nodes are in no group.
const MAX_AGE: Duration = Duration::from_hours(1);

/// The controller's copy of the groups that a command is about.
pub struct ControllersGroups {
    groups: PublishedGroups,
    age: Duration,
}

impl ControllersGroups {
    /// Returns `None` if no Tideline has published any, and fails if it has but they cannot be used.
    ///
    /// `command_line` has the user's own flags only.
    pub fn of(published: &Published, command_line: &Invocation) -> Result<Option<Self>> {
        let Some(read_at) = published.last_writer().and_then(|header| header.groups_read_at) else { return Ok(None) };
        let groups = published.groups()?;
        let age_of_copy = now() - Time::from(read_at);
        ensure!(!groups.has_names_only, "they take more than the {} KiB that it may publish", MAX_BYTES / 1024);
        ensure!(age_of_copy <= MAX_AGE, "it last read them {} ago", age(age_of_copy));
        let asked = &command_line.settings.cloud;
        if asked.names_groups() {
            let managed = settings_from(&groups.flags).context("its flags are not known to this release")?.cloud;
            ensure!(asked.provider == managed.provider, "it runs with --cloud-provider={}", managed.provider.name());
            ensure!(
                !asked.filters_groups() || asked.selects_the_same_groups(&managed),
                "your --nodes or --node-group-auto-discovery differs from its own; leave that flag out"
            );
        }
        Ok(Some(Self { groups, age: age_of_copy }))
    }

    pub fn is_fresh(&self) -> bool {
        self.age <= MAX_FRESH_AGE
    }

    /// Returns the invocation with the controller's flags in front. This is for a controller that is not in a pod of the
    /// cluster, or whose pod could not be told from a tenant's.
    pub fn adopt_flags(&self, invocation: &Invocation, notes: &mut Vec<String>) -> Invocation {
        match invocation.with_base_flags(&self.groups.flags) {
            Ok(adopted) => {
                notes
                    .push("the flags are those that the controller has published, and then the ones given here".into());
                adopted
            }
            Err(error) => {
                notes.push(format!("the flags that the controller has published are not used: {error}"));
                invocation.clone()
            }
        }
    }

    /// Puts the groups into the capture, with a note. `cloud_error` says why the cloud was not read, if it was tried.
    pub fn add_to(self, capture: &mut Capture, cloud: &str, cloud_error: Option<String>) {
        let source = format!("the groups are as the controller read them from {cloud} {} ago", age(self.age));
        capture.notes.push(match cloud_error {
            Some(error) => format!("{source}, since they cannot be read from here: {error}"),
            None => source,
        });
        (capture.groups, capture.cloud) = self.groups.unpack();
    }
}
