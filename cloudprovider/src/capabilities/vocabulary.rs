//! The words in which messages speak of a provider, and the fixes that depend on it.

/// A provider's part of Tideline's messages. Each `fix_*` is an instruction that can follow "Fix:".
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vocabulary {
    /// The provider's name within a sentence, such as "AWS".
    pub cloud: &'static str,
    /// What the operator describes a group's next node with, in the plural, such as "tags".
    pub declarations: &'static str,
    /// What an empty group's next node is predicted from. It follows "predicted from".
    pub template_source: &'static str,
    /// These three name where a label, a taint and a resource are declared. `{}` stands for the entry.
    pub label: &'static str,
    pub taint: &'static str,
    pub resource: &'static str,
    /// The instruction to declare something. `{}` stands for one of the three above.
    pub declare: &'static str,
    /// The name of an existing declaration. `{}` stands for one of the three above.
    pub declared: &'static str,
    /// What may come of capacity that never launches. It follows "and".
    pub owed_capacity_risk: &'static str,
    pub fix_owed_capacity: &'static str,
    pub fix_no_groups: &'static str,
    pub fix_unmanaged_node: &'static str,
    pub fix_provider_id: &'static str,
    pub fix_maximum: &'static str,
    pub fix_minimum: &'static str,
    pub fix_no_template: &'static str,
    pub fix_denied_read: &'static str,
    pub fix_failed_read: &'static str,
    pub fix_denied_resize: &'static str,
    pub fix_denied_launch: &'static str,
    pub fix_failed_launch: &'static str,
    pub fix_quota: &'static str,
}

/// Something that the operator can declare about a group's nodes. The text is a key, or a key with its value.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Declaration<'a> {
    Label(&'a str),
    Taint(&'a str),
    Resource(&'a str),
}

impl Vocabulary {
    /// Says how to make the declaration, as in "tag the group ...".
    pub fn how_to_declare(&self, declaration: Declaration) -> String {
        self.declare.replacen("{}", &self.place_of(declaration), 1)
    }

    /// Names the declaration, as in "the tag ...".
    pub fn name_of(&self, declaration: Declaration) -> String {
        self.declared.replacen("{}", &self.place_of(declaration), 1)
    }

    fn place_of(&self, declaration: Declaration) -> String {
        let (place, entry) = match declaration {
            Declaration::Label(entry) => (self.label, entry),
            Declaration::Taint(entry) => (self.taint, entry),
            Declaration::Resource(entry) => (self.resource, entry),
        };
        place.replacen("{}", entry, 1)
    }
}

pub(super) static AWS: Vocabulary = Vocabulary {
    cloud: "AWS",
    declarations: "tags",
    template_source: "its launch template and tags",
    label: "k8s.io/cluster-autoscaler/node-template/label/{}",
    taint: "k8s.io/cluster-autoscaler/node-template/taint/{}",
    resource: "k8s.io/cluster-autoscaler/node-template/resources/{}",
    declare: "tag the group {}",
    declared: "the tag {}",
    owed_capacity_risk: "AWS may suspend a group whose launches fail for a day",
    fix_owed_capacity: "fix the cause of the failed launches, or turn on --protect-instances, with which such \
        capacity is cancelled unless scale-down is paused",
    fix_no_groups: "check --nodes and --node-group-auto-discovery",
    fix_unmanaged_node: "give its Auto Scaling group the discovery tags, or name it in --nodes",
    fix_provider_id: "run the AWS cloud controller manager, or give the kubelet --provider-id=aws:///ZONE/INSTANCE_ID",
    fix_maximum: "raise the group's MaxSize, and its bound in --nodes if it has one",
    fix_minimum: "lower the group's MinSize, and its bound in --nodes if it has one",
    fix_no_template: "grant ec2:DescribeLaunchTemplateVersions; `tideline doctor` says what AWS answered",
    fix_denied_read: "check the IAM role of the autoscaler's pod",
    fix_failed_read: "check that the autoscaler's pod has credentials, and can reach AWS",
    fix_denied_resize: "grant autoscaling:SetDesiredCapacity on the group, or renew the credentials",
    fix_denied_launch: "let Auto Scaling use the launch template's role, image and keys",
    fix_failed_launch: "see `aws autoscaling describe-scaling-activities`",
    fix_quota: "raise the account's EC2 quota",
};

pub(super) static CLUSTER_API: Vocabulary = Vocabulary {
    cloud: "Cluster API",
    declarations: "annotations",
    template_source: "its annotations and infrastructure template",
    label: "{} in the group's annotation capacity.cluster-autoscaler.kubernetes.io/labels",
    taint: "{} in the group's annotation capacity.cluster-autoscaler.kubernetes.io/taints",
    resource: "{} in the group's capacity.cluster-autoscaler.kubernetes.io annotations or infrastructure template",
    declare: "set {}",
    declared: "{}",
    owed_capacity_risk: "Cluster API may yet add Machines that nothing needs",
    fix_owed_capacity: "see the conditions and events of its MachineSet",
    fix_no_groups: "annotate each group to scale with cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size and \
        -max-size, and check --node-group-auto-discovery",
    fix_unmanaged_node: "annotate its group with cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size and \
        -max-size, and check --node-group-auto-discovery",
    fix_provider_id: "run the infrastructure's cloud controller manager, or give the kubelet --provider-id",
    fix_maximum: "raise the group's annotation cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size",
    fix_minimum: "lower the group's annotation cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size",
    fix_no_template: "annotate the group with capacity.cluster-autoscaler.kubernetes.io/cpu and /memory",
    fix_denied_read: "check the autoscaler's role in the management cluster",
    fix_failed_read: "check --cloud-config, and that the management cluster can be reached and runs Cluster API",
    fix_denied_resize: "grant `update` on the group and its scale subresource in the management cluster",
    fix_denied_launch: "check the credentials of the infrastructure provider",
    fix_failed_launch: "see the status of its Machines with `kubectl describe machines` in the management cluster",
    fix_quota: "raise the infrastructure's quota",
};

pub(super) static EXTERNAL_GRPC: Vocabulary = Vocabulary {
    cloud: "the provider's server",
    declarations: "template's settings",
    template_source: "the server's template node",
    label: "the label {} on the template node that the provider's server gives",
    taint: "the taint {} on the template node that the provider's server gives",
    resource: "the resource {} on the template node that the provider's server gives",
    declare: "set {}",
    declared: "{}",
    owed_capacity_risk: "the provider may yet add nodes that nothing needs",
    fix_owed_capacity: "see the log of the provider's server",
    fix_no_groups: "configure the groups in the provider's server",
    fix_unmanaged_node: "configure its group in the provider's server, whose instance ids must equal the nodes' \
        spec.providerID",
    fix_provider_id: "run the cloud's controller manager, or give the kubelet --provider-id",
    fix_maximum: "raise the group's maximum size in the provider's server",
    fix_minimum: "lower the group's minimum size in the provider's server",
    fix_no_template: "make the server answer NodeGroupTemplateNodeInfo, or keep one node in the group",
    fix_denied_read: "check that the server accepts the `cert` in --cloud-config",
    fix_failed_read: "check that the provider's server runs, and its address and certificates in --cloud-config",
    fix_denied_resize: "check that the server accepts the `cert` in --cloud-config, and the server's own credentials",
    fix_denied_launch: "check the credentials of the provider's server",
    fix_failed_launch: "see the log of the provider's server",
    fix_quota: "raise the account's quota",
};
