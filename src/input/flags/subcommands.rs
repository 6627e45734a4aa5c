//! The subcommands, and the flags that only some of them take.

use super::error::Error;

/// A subcommand, as help and usage messages describe it.
pub struct Subcommand {
    pub name: &'static str,
    /// The placeholder for its positional argument, or empty if it takes none.
    pub operand: &'static str,
    pub operand_help: &'static str,
    pub about: &'static str,
    /// The arguments of each example in its help.
    pub examples: &'static [&'static str],
}

impl Subcommand {
    /// What follows the program's name.
    pub fn usage(&self) -> String {
        if self.operand.is_empty() {
            format!("{} [FLAGS]", self.name)
        } else {
            format!("{} {} [FLAGS]", self.name, self.operand)
        }
    }

    /// Whether it runs the planner itself, so that the autoscaler's flags change its answer.
    pub fn runs_the_planner(&self) -> bool {
        self.name == "simulate" || takes_flag(Some(self), "filename")
    }

    pub fn has_csv(&self) -> bool {
        ABOUT_MONEY.contains(&self.name)
    }

    pub fn usage_error(&self, mistake: String) -> Error {
        Error::Invalid(format!("{mistake}: `tideline {}`", self.usage()))
    }

    pub fn operand_is_missing(&self) -> Error {
        self.usage_error(format!("{} is missing", self.operand))
    }

    pub fn one_argument_too_many(&self, extra: &str) -> Error {
        self.usage_error(format!("{extra:?} is one argument too many"))
    }
}

pub const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "status",
        operand: "",
        operand_help: "",
        about: "Show who leads, the pauses, the groups in trouble, the pending pods and the cost, on one screen",
        examples: &["", "--context prod -o json"],
    },
    Subcommand {
        name: "nodes",
        operand: "",
        operand_help: "",
        about: "List the nodes with their type, zone, price and requests, and what keeps each",
        examples: &["", "-f cluster.json"],
    },
    Subcommand {
        name: "explain",
        operand: "pod/NAME|node/NAME|KIND/NAME",
        operand_help: "A pending pod, deployment, statefulset or job, a node that stays or has gone, or a group",
        about: "Say why Tideline adds no node for a pod or a workload, or does not remove a node, and what would \
                change that",
        examples: &["pod/web-0 -n shop", "deployment/web -n shop --all", "node/ip-10-0-1-7.ec2.internal", "group/spot"],
    },
    Subcommand {
        name: "history",
        operand: "[NAME]",
        operand_help: "List only what concerns this node, instance, group, pod or workload",
        about: "List the last week's scale-ups, failures, removals and controls, with their reasons",
        examples: &["--since 24h", "ip-10-0-1-7.ec2.internal"],
    },
    Subcommand {
        name: "pause",
        operand: "scale-down|scale-up|all",
        operand_help: "Whether to stop removing nodes, adding nodes, or both",
        about: "Stop the running autoscaler from removing or adding nodes, in the whole cluster or in some groups",
        examples: &["scale-down --for 2h --reason 'database failover'", "scale-up --group spot"],
    },
    Subcommand {
        name: "resume",
        operand: "[scale-down|scale-up|all]",
        operand_help: "What may happen again. The default is all",
        about: "End pauses, and list those that remain",
        examples: &["", "scale-up --group spot"],
    },
    Subcommand {
        name: "drain",
        operand: "node/NAME",
        operand_help: "The node, by its name or its instance id",
        about: "Have the running autoscaler cordon a node, make room for its pods, evict them, and terminate the node",
        examples: &[
            "node/ip-10-0-1-7.ec2.internal --wait --reason 'failing disk'",
            "node/ip-10-0-1-7.ec2.internal --cancel",
        ],
    },
    Subcommand {
        name: "retry",
        operand: "group/NAME",
        operand_help: "The group, by its full or its short name",
        about: "End a group's backoff, and have the running autoscaler forget the group's failures",
        examples: &["group/spot --reason 'quota raised'", "group/gpu --relearn"],
    },
    Subcommand {
        name: "reserve",
        operand: "[KIND/NAME]",
        operand_help: "The deployment, statefulset or job to make room for. Without one, give --cpu, --memory or --gpu",
        about: "Have nodes ready for a workload's replicas, or for a total of CPU, memory or GPUs, until a set time",
        examples: &[
            "deployment/web -n shop --replicas 200 --from 2027-01-31T18:00+01:00 --for 3h",
            "--gpu 16 --group training --until 2027-02-01T06:00Z",
            "deployment/web -n shop --cancel",
        ],
    },
    Subcommand {
        name: "doctor",
        operand: "",
        operand_help: "",
        about: "Check permissions, groups and PodDisruptionBudgets, and print the commands for the switch. Exit with \
                1 if there is a problem",
        examples: &["", "--context prod -n autoscaling"],
    },
    Subcommand {
        name: "plan",
        operand: "",
        operand_help: "",
        about: "Show which nodes Tideline would add and remove now, and the cost before and after",
        examples: &["--consolidate", "-f cluster.json -f new-deployment.yaml"],
    },
    Subcommand {
        name: "cost",
        operand: "",
        operand_help: "",
        about: "Show the bill for the nodes by namespace, controller, group or label, and what is wasted and why",
        examples: &["", "--by label:team -o csv", "--prometheus-url http://localhost:9090 --report cost.html"],
    },
    Subcommand {
        name: "advise",
        operand: "",
        operand_help: "",
        about: "List the changes that would lower the bill, each with its simulated saving, its risk and how to \
                apply it",
        examples: &["", "--prometheus-url http://localhost:9090 --report advice.html", "-f cluster.json --kinds flags"],
    },
    Subcommand {
        name: "snapshot",
        operand: "[FILE]",
        operand_help: "Where to save the snapshot. Without a file, it goes to standard output",
        about: "Save what a decision depends on, without environment values or other secrets",
        examples: &["cluster.json"],
    },
    Subcommand {
        name: "simulate",
        operand: "SCENARIO",
        operand_help: "A YAML file of node groups and workloads, such as examples/flash-sale.yaml, or a snapshot",
        about: "Run a scenario in virtual time, without a cluster or a cloud, and show what Tideline decides",
        examples: &[
            "examples/flash-sale.yaml --report out.html",
            "cluster.json --compare=--consolidate",
            "today.yaml --compare graviton.yaml",
        ],
    },
    Subcommand {
        name: "completions",
        operand: "SHELL",
        operand_help: "bash, elvish, fish, powershell or zsh",
        about: "Print a shell's completion script",
        examples: &["bash"],
    },
];

/// A dry run has no subcommand, but reads a cluster as one does. In a list of subcommands, this stands for it.
pub const DRY_RUN: &str = "--dry-run";

const WITH_A_CLUSTER: &[&str] = &[
    "explain", "plan", "doctor", "snapshot", "status", "nodes", "history", "pause", "resume", "drain", "retry", "cost",
    "advise", "reserve", DRY_RUN,
];
const ABOUT_MONEY: &[&str] = &["cost", "advise"];
/// The real autoscaler takes the flags of these too, if it has a signal.
pub const WITH_PROMETHEUS: &[&str] = &["cost", "advise", "doctor", "plan", "explain", "nodes", DRY_RUN];

/// The flags that only some subcommands take, each with the names of those subcommands.
pub const SUBCOMMAND_FLAGS: [(&str, &[&str]); 28] = [
    ("filename", &["explain", "plan", "doctor", "snapshot", "nodes", "cost", "advise"]),
    ("context", WITH_A_CLUSTER),
    ("pod-namespace", WITH_A_CLUSTER),
    ("all", &["explain", "status", "nodes", "history", "cost", "advise"]),
    ("since", &["history"]),
    ("report", &["simulate", "cost", "advise"]),
    ("compare", &["simulate"]),
    ("by", &["cost"]),
    ("kinds", &["advise"]),
    ("prometheus-url", WITH_PROMETHEUS),
    ("prometheus-token-file", WITH_PROMETHEUS),
    ("prometheus-header", WITH_PROMETHEUS),
    ("prometheus-ca-file", WITH_PROMETHEUS),
    ("prometheus-label", ABOUT_MONEY),
    ("prometheus-timeout", WITH_PROMETHEUS),
    ("group", &["pause", "resume", "reserve"]),
    ("for", &["pause", "reserve"]),
    ("reason", &["pause", "drain", "retry", "reserve"]),
    ("wait", &["drain"]),
    ("cancel", &["drain", "reserve"]),
    ("relearn", &["retry"]),
    ("replicas", &["reserve"]),
    ("cpu", &["reserve"]),
    ("memory", &["reserve"]),
    ("gpu", &["reserve"]),
    ("from", &["reserve"]),
    ("until", &["reserve"]),
    ("timeout", &["pause", "resume", "drain", "retry", "reserve"]),
];

/// Whether `subcommand` accepts `flag`. `None` stands for a dry run, and so for all that runs without a subcommand.
pub fn takes_flag(subcommand: Option<&Subcommand>, flag: &str) -> bool {
    match SUBCOMMAND_FLAGS.iter().find(|(name, _)| *name == flag) {
        Some((_, allowed)) => allowed.contains(&subcommand.map_or(DRY_RUN, |subcommand| subcommand.name)),
        None => true,
    }
}
