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

    pub fn offline() -> Self {
        let lookups = Self::new(true);
        for_each_cache!(lookups.go_offline());
        lookups
    }

    /// Says what was asked offline and had not been seeded.
    pub fn notes_on_unanswered(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for_each_cache!(self.note_unanswered(&mut notes));
        notes
    }

    /// EC2's account of a type, or else the built-in one; and whether EC2's is still expected.
    pub fn instance_type(&self, name: &str) -> (Option<InstanceType>, bool) {
        match (!self.built_in_types_only).then(|| self.types.ask(&TypeName(name.to_owned()))) {
            Some(Lookup::Found(described)) => (Some(*described), false),
            lookup => (InstanceType::built_in(name), matches!(lookup, Some(Lookup::Pending))),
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
