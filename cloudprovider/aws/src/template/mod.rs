//! Works out what a group's next node will be, from the lookups that have been answered so far.
//!
//! Each thing that the group may launch is a [`LaunchChoice`]: a launch template or configuration, perhaps with an
//! override. Each stands for one or more instance types, and [`Setup::machine`] predicts the node for each type.

mod choice;
mod matching;
mod price_protection;
mod revision;
mod setup;
pub(crate) mod spot_and_drift;

use std::collections::BTreeSet;
use std::sync::Arc;

use aws_sdk_autoscaling::types::AutoScalingGroup;
use tideline_cloudprovider::{CloudError, CloudErrorKind, GroupTemplate, Machine, Zone};
use tideline_machines::{ARCH, InstanceType, zone};

use self::choice::{LaunchChoice, LaunchSource, TypeSelector};
use self::price_protection::PriceProtection;
use self::setup::Setup;
use crate::cache::{Lookup, Question};
use crate::group::Unit;
use crate::lookups::{Image, ImageId, LaunchSettings, Lookups, ManagedGroup, NodegroupRef, Requirements, TypeQuery};
use crate::tags::GroupTags;

const TYPE_LABEL: &str = "node.kubernetes.io/instance-type";

/// The result of [`build`].
pub(crate) struct BuiltTemplate {
    pub template: Option<Arc<GroupTemplate>>,
    pub warnings: Vec<String>,
    /// A lookup that will improve the template is still pending.
    pub pending: bool,
}

/// Builds a group's template. `previous` is the group's last template, and is returned again if nothing has changed, or
/// if too little is known yet to replace it.
pub(crate) fn build(
    asg: &AutoScalingGroup,
    tags: &GroupTags,
    region: &str,
    lookups: &Lookups,
    previous: Option<&Arc<GroupTemplate>>,
) -> BuiltTemplate {
    // Every group launches from something, so a description that names nothing is incomplete rather than a change.
    if previous.is_some() && LaunchChoice::all(asg).iter().all(|choice| choice.source.is_none()) {
        return BuiltTemplate { template: previous.cloned(), warnings: Vec::new(), pending: false };
    }
    let mut draft = TemplateDraft {
        asg,
        lookups,
        previous,
        awaited: None,
        pending: false,
        warnings: Vec::new(),
        denials: Vec::new(),
    };
    let template = draft.template(tags, region);
    let TemplateDraft { awaited, pending, mut warnings, denials, .. } = draft;
    if let Some(subject) = awaited {
        warnings.push(format!("still waiting for AWS to describe the {subject}; check for throttling if this lasts"));
        return BuiltTemplate { template: previous.cloned(), warnings, pending: true };
    }
    if template.machines.is_empty() {
        // A denial is logged once for all groups, and is worth repeating only where it leaves one without a type.
        let mut warning = String::from("no instance type is known, so the group cannot be sized without a node");
        for denial in &denials {
            warning += &format!(": {denial}");
        }
        if denials.is_empty() && warnings.is_empty() {
            warning += "; name a type in its launch template or in an override";
        }
        warnings.push(warning);
    }
    let unchanged = previous.filter(|previous| ***previous == template).cloned();
    BuiltTemplate { template: Some(unchanged.unwrap_or_else(|| Arc::new(template))), warnings, pending }
}

/// The state of one [`build`]: its inputs, and the problems found so far.
struct TemplateDraft<'a> {
    asg: &'a AutoScalingGroup,
    lookups: &'a Lookups,
    previous: Option<&'a Arc<GroupTemplate>>,
    /// The subject of the first pending lookup without which the revision or the list of types would be wrong.
    awaited: Option<String>,
    /// A lookup that would refine the template is pending.
    pending: bool,
    warnings: Vec<String>,
    /// The messages of the lookups that were denied.
    denials: Vec<String>,
}

impl TemplateDraft<'_> {
    fn template(&mut self, tags: &GroupTags, region: &str) -> GroupTemplate {
        let mut template = GroupTemplate {
            zones: zones(self.asg, region),
            labels: tags.labels.clone(),
            taints: tags.taints.clone(),
            declared_resources: tags.resources.clone(),
            ..GroupTemplate::default()
        };
        let managed = NodegroupRef::new(tags).map(|nodegroup| self.add_managed(&nodegroup, &mut template));
        let choices = LaunchChoice::all(self.asg);
        let settings: Vec<_> = choices.iter().map(|choice| self.settings(choice)).collect();
        template.revision = revision::digest(choices.iter().zip(settings.iter().map(Arc::as_ref)), &template, tags);

        for (choice, launch) in choices.iter().zip(&settings) {
            let image = self.image(choice, launch).unwrap_or_default();
            let setup = Setup { launch, image: &image, managed: managed.as_deref(), template: &template };
            let mut machines = self.machines(choice, &setup);
            machines.retain(|new| !template.machines.contains(new));
            template.machines.extend(machines);
        }
        template
    }

    /// Adds the labels, taints and resources of an EKS managed node group, which win over those from tags.
    fn add_managed(&mut self, nodegroup: &NodegroupRef, template: &mut GroupTemplate) -> Arc<ManagedGroup> {
        let managed = self.require(nodegroup, self.lookups.nodegroups.ask(nodegroup)).unwrap_or_default();
        template.labels.extend(managed.labels.clone());
        template.labels.insert("eks.amazonaws.com/nodegroup".into(), nodegroup.name.clone());
        // A node has one taint for each key and effect.
        template.taints.retain(|tagged| {
            !managed.taints.iter().any(|taint| taint.key == tagged.key && taint.effect == tagged.effect)
        });
        template.taints.extend(managed.taints.iter().cloned());
        template.declared_resources.extend(managed.resources.clone());
        self.warnings.extend(managed.warnings.iter().cloned());
        managed
    }

    fn settings(&mut self, choice: &LaunchChoice) -> Arc<LaunchSettings> {
        let settings = match &choice.source {
            Some(LaunchSource::Template(template)) => self.require(template, self.lookups.templates.ask(template)),
            Some(LaunchSource::Configuration(name)) => self.require(name, self.lookups.configurations.ask(name)),
            None => None,
        };
        let settings = settings.unwrap_or_default();
        let unread_expression = settings.bootstrap.max_pods_expression.as_ref().and_then(|read| read.as_ref().err());
        for warning in settings.image_warning.iter().chain(unread_expression) {
            self.warn(warning.clone());
        }
        settings
    }

    /// Looks up the image. A failure gives no warning: an image only refines the prediction, and is often deregistered
    /// while its nodes run on.
    fn image(&mut self, choice: &LaunchChoice, launch: &LaunchSettings) -> Option<Arc<Image>> {
        let id = ImageId(choice.image.or(launch.image.as_deref())?.to_owned());
        let lookup = self.lookups.images.ask(&id);
        if matches!(lookup, Lookup::Pending) {
            self.pending = true;
            // Its architecture decides which types meet the requirements.
            if matches!(choice.type_selector(launch), Some(TypeSelector::Meeting(_))) {
                self.awaited.get_or_insert_with(|| id.subject());
            }
        }
        lookup.found()
    }

    fn machines(&mut self, choice: &LaunchChoice, setup: &Setup) -> Vec<Machine> {
        let unit = Unit::of(self.asg);
        let machine = |(name, hardware): (String, InstanceType)| {
            let weight = unit.weight(&hardware).or(choice.weight).unwrap_or(1);
            Machine { weight, ..setup.machine(name, &hardware) }
        };
        self.types(choice, setup).into_iter().map(machine).collect()
    }

    /// Returns the instance types that `choice` may launch, with their hardware.
    fn types(&mut self, choice: &LaunchChoice, setup: &Setup) -> Vec<(String, InstanceType)> {
        let selector = choice.type_selector(setup.launch);
        if let Some(TypeSelector::Named(name)) = selector {
            return self.with_hardware(&[name.to_owned()], IfUnknown::Warn);
        }
        let running = choice.types_running(self.asg);
        if let Some(TypeSelector::Meeting(requirements)) = selector
            && self.awaited.is_none()
            && let Some(names) = self.types_meeting(requirements, setup, &running)
        {
            // EC2 may match types that the region does not offer; those cannot launch, and need no warning.
            let mut types = self.with_hardware(&names, IfUnknown::Skip);
            let spot = spot_and_drift::spot_share(self.asg, setup.launch.spot);
            PriceProtection::new(&requirements.request, spot, Unit::of(self.asg)).apply(&mut types, &running);
            types.sort_by(|(a_name, a), (b_name, b)| {
                (a.vcpus, a.memory_mib, a_name).cmp(&(b.vcpus, b.memory_mib, b_name))
            });
            return types;
        }
        if self.awaited.is_some() {
            return Vec::new();
        }
        self.with_hardware(&self.inferred_types(running, setup), IfUnknown::Warn)
    }

    /// Asks EC2 which types meet the requirements. If that is denied, the built-in table is searched instead.
    fn types_meeting(
        &mut self,
        requirements: &Requirements,
        setup: &Setup,
        running: &BTreeSet<String>,
    ) -> Option<Arc<Vec<String>>> {
        let query = TypeQuery {
            requirements: requirements.clone(),
            architecture: self.architecture(requirements, setup, running),
            virtualization: setup.image.virtualization.clone().unwrap_or_else(|| "hvm".into()),
        };
        let lookup = self.lookups.matching_types.ask(&query);
        if matches!(&lookup, Lookup::Failed(error) if error.kind == CloudErrorKind::Denied) {
            let names = matching::built_in_types_meeting(&requirements.request, query.architecture == "arm64");
            if !names.is_empty() {
                return Some(Arc::new(names));
            }
        }
        self.require(&query, lookup)
    }

    /// Returns the architecture in EC2's spelling. The image decides it. Without an image, a label, a running instance
    /// or the required CPU manufacturer does.
    fn architecture(&mut self, requirements: &Requirements, setup: &Setup, running: &BTreeSet<String>) -> String {
        if let Some(architecture) = &setup.image.architecture {
            return architecture.clone();
        }
        let makers = requirements.request.cpu_manufacturers();
        let are_graviton = makers.iter().map(|maker| maker.as_str() == "amazon-web-services");
        let is_arm = (setup.template.labels.get(ARCH).map(|label| label == "arm64"))
            .or_else(|| running.iter().find_map(|name| Some(InstanceType::built_in(name)?.arm)))
            .or_else(|| are_graviton.reduce(|all, this| all && this));
        if is_arm.is_none() {
            self.warn(format!(
                "the image cannot be read, so instance requirements are matched for x86_64; set an image and grant \
                 ec2:DescribeImages, or add the tag k8s.io/cluster-autoscaler/node-template/label/{ARCH}"
            ));
        }
        if is_arm == Some(true) { "arm64" } else { "x86_64" }.into()
    }

    /// Infers the types when the launch settings do not give them. It takes the first of these that names any: the
    /// managed node group, the running instances, the instance type label, and the previous template.
    fn inferred_types(&self, running: BTreeSet<String>, setup: &Setup) -> Vec<String> {
        if let Some(managed) = setup.managed.filter(|managed| !managed.instance_types.is_empty()) {
            return managed.instance_types.clone();
        }
        let mut names = running;
        if names.is_empty() {
            names.extend(setup.template.labels.get(TYPE_LABEL).cloned());
        }
        if names.is_empty()
            && let Some(previous) = self.previous
            && previous.revision == setup.template.revision
        {
            names.extend(previous.machines.iter().map(|machine| machine.instance_type.clone()));
        }
        names.into_iter().collect()
    }

    /// Pairs each name with its hardware, and leaves out the types whose hardware is not known.
    fn with_hardware(&mut self, names: &[String], if_unknown: IfUnknown) -> Vec<(String, InstanceType)> {
        let mut types = Vec::new();
        for name in names {
            let (hardware, pending) = self.lookups.instance_type(name);
            self.pending |= pending;
            match hardware {
                Some(hardware) => types.push((name.clone(), hardware)),
                None if pending => self.awaited = self.awaited.take().or_else(|| Some(format!("instance type {name}"))),
                None if if_unknown == IfUnknown::Warn => self.warn(format!(
                    "instance type {name:?} is neither described by EC2 nor in the built-in table; check its spelling, \
                     that ec2:DescribeInstanceTypes is granted and that --aws-use-static-instance-list is off"
                )),
                None => {}
            }
        }
        types
    }

    /// Returns the answer to a lookup that the template needs, or records why there is none.
    fn require<Q: Question>(&mut self, question: &Q, lookup: Lookup<Q::Answer>) -> Option<Arc<Q::Answer>> {
        match lookup {
            Lookup::Found(answer) => return Some(answer),
            Lookup::Pending => self.awaited = self.awaited.take().or_else(|| Some(question.subject())),
            Lookup::Failed(CloudError { kind: CloudErrorKind::Denied, message }) => {
                add_once(&mut self.denials, message)
            }
            Lookup::Failed(error) => {
                let fix = match error.kind {
                    CloudErrorKind::NotFound | CloudErrorKind::Rejected => "correct what the group refers to",
                    _ => "check that the service can be reached from the cluster",
                };
                self.warn(format!("cannot read the {}: {error}; {fix}", question.subject()));
            }
        }
        None
    }

    fn warn(&mut self, warning: String) {
        add_once(&mut self.warnings, warning);
    }
}

/// What to do about an instance type that neither EC2 nor the built-in table knows.
#[derive(Clone, Copy, PartialEq)]
enum IfUnknown {
    Warn,
    Skip,
}

fn add_once(list: &mut Vec<String>, item: String) {
    if !list.contains(&item) {
        list.push(item);
    }
}

fn zones(asg: &AutoScalingGroup, region: &str) -> Vec<Zone> {
    let mut zones: Vec<_> = asg.availability_zones().iter().map(|name| zone(name, region)).collect();
    zones.sort_by(|a, b| a.name.cmp(&b.name));
    zones
}
