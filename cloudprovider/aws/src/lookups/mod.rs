//! Everything that a group refers to, each kind in a cache that all groups share.

mod image;
mod launch;
mod max_pods;
mod nodegroup;
mod requirements;
mod user_data;
mod warm_pool;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use image::{Image, ImageId};
pub(crate) use launch::{ConfigurationName, LaunchSettings, TemplateRef};
pub(crate) use nodegroup::{ManagedGroup, NodegroupRef, is_updating};
pub(crate) use requirements::{Requirements, TypeQuery};
use tideline_machines::InstanceType;
pub(crate) use user_data::InstanceStore;
pub(crate) use warm_pool::warm_instances;
use warm_pool::{AllWarmPools, WarmPoolOf};

use crate::api::Api;
use crate::cache::{Cache, Lookup, Progress};
use crate::instance_types::TypeName;

/// The caches that the AWS provider reads when it converts a group.
pub(crate) struct Lookups {
    pub templates: Cache<TemplateRef>,
    pub configurations: Cache<ConfigurationName>,
    pub images: Cache<ImageId>,
    pub nodegroups: Cache<NodegroupRef>,
    pub matching_types: Cache<TypeQuery>,
    types: Cache<TypeName>,
    all_warm_pools: Cache<AllWarmPools>,
    warm_pools: Cache<WarmPoolOf>,
    built_in_types_only: bool,
    progress: Progress,
}

/// Calls the same method on every cache. The caches have different types, so a loop cannot.
macro_rules! for_each_cache {
    ($lookups:ident.$method:ident($($argument:expr)?)) => {
        $lookups.templates.$method($($argument)?);
        $lookups.configurations.$method($($argument)?);
        $lookups.images.$method($($argument)?);
        $lookups.nodegroups.$method($($argument)?);
        $lookups.matching_types.$method($($argument)?);
        $lookups.types.$method($($argument)?);
        $lookups.all_warm_pools.$method($($argument)?);
        $lookups.warm_pools.$method($($argument)?);
    };
}

impl Lookups {
    pub fn new(built_in_types_only: bool) -> Self {
        let progress = Progress::default();
        Self {
            templates: Cache::new(&progress),
            configurations: Cache::new(&progress),
            images: Cache::new(&progress),
            nodegroups: Cache::new(&progress),
            matching_types: Cache::new(&progress),
            types: Cache::new(&progress),
            all_warm_pools: Cache::new(&progress),
            warm_pools: Cache::new(&progress),
            built_in_types_only,
            progress,
        }
    }

    /// Returns caches that never call AWS, to be seeded from files.
    pub fn offline() -> Self {
        let lookups = Self::new(true);
        for_each_cache!(lookups.go_offline());
        lookups
    }

    /// Returns notes about the lookups that the files could not answer.
    pub fn notes_on_unanswered(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for_each_cache!(self.note_unanswered(&mut notes));
        notes
    }

    /// Returns a type's hardware from EC2, or else from the built-in table, and whether EC2's answer is still pending.
    pub fn instance_type(&self, name: &str) -> (Option<InstanceType>, bool) {
        if self.built_in_types_only {
            return (InstanceType::built_in(name), false);
        }
        match self.types.ask(&TypeName(name.to_owned())) {
            Lookup::Found(described) => (Some(*described), false),
            Lookup::Pending => (InstanceType::built_in(name), true),
            Lookup::Failed(_) => (InstanceType::built_in(name), false),
        }
    }

    pub fn fetch_queued(&self, api: &Arc<Api>) {
        for_each_cache!(self.fetch_queued(api));
    }

    pub fn forget_unused(&self) {
        for_each_cache!(self.forget_unused());
    }

    pub fn made_progress_within(&self, period: Duration) -> bool {
        self.progress.made_within(period)
    }
}
