//! Two runs side by side: what differs between them, and what that comes to in a month.

use tideline_core::model::{HOURS_PER_MONTH, in_hours};
use tideline_core::text::{dollars, printable};
use tideline_output::table::Table;
use tideline_output::wrap::paragraph;
use tideline_simulator::Group;

use super::Run;

pub fn side_by_side(a: &Run, b: &Run) -> String {
    let mut table = Table::new(["", "A", "B"]);
    for ((name, of_a), (_, of_b)) in a.account.summary.figures().into_iter().zip(b.account.summary.figures()) {
        table.row([&name, &of_a, &of_b]);
    }
    let [length_of_a, length_of_b] = [a, b].map(|run| run.account.duration_seconds);
    let of_b = if length_of_a == length_of_b { String::new() } else { format!(" of A, and {length_of_b} of B") };
    let [name_of_a, name_of_b] = names(a, b);
    format!("A: {name_of_a}\nB: {name_of_b}\n\nAfter {length_of_a}{of_b}\n{table}\n{}\n", paragraph(&conclusion(a, b)))
}

/// Each run's flags, after its scenario if they have different ones.
pub fn names(a: &Run, b: &Run) -> [String; 2] {
    let with_file = |run: &Run| format!("{}, with {}", printable(&run.file), run.describe_flags());
    [a, b].map(|run| if a.file == b.file { run.describe_flags() } else { with_file(run) })
}

/// What the run would cost if it went on like this for a month. It is `None` if an instance had no price.
pub fn cost_per_month(run: &Run) -> Option<f64> {
    let hours = in_hours(run.account.duration_seconds.0);
    run.account.summary.cost.filter(|_| hours > 0.0).map(|cost| cost / hours * HOURS_PER_MONTH)
}

pub fn conclusion(a: &Run, b: &Run) -> String {
    let Some((of_a, of_b)) = cost_per_month(a).zip(cost_per_month(b)) else {
        return "The costs cannot be compared, as an instance type has no price.".into();
    };
    let difference = dollars((of_a - of_b).abs());
    let share = if of_a > 0.0 { format!(" ({:.0}%)", 100.0 * (of_a - of_b).abs() / of_a) } else { String::new() };
    let verdict = if dollars(of_a) == dollars(of_b) {
        format!("At this rate, both cost {} a month.", dollars(of_a))
    } else if of_b < of_a {
        format!("At this rate, B saves {difference} a month{share} of the {} that A costs.", dollars(of_a))
    } else {
        format!("At this rate, B adds {difference} a month{share} to the {} that A costs.", dollars(of_a))
    };
    let pending = |run: &Run| run.account.summary.pods_pending.iter().map(|pending| pending.pods.len()).sum::<usize>();
    if pending(b) > pending(a) { verdict + " But B leaves more pods pending." } else { verdict }
}

/// Lists the flags and the groups in which B differs from A.
pub fn changes(a: &Run, b: &Run) -> Vec<String> {
    let only_in =
        |one: &Run, other: &Run| Vec::from_iter(one.flags.iter().filter(|it| !other.flags.contains(it)).cloned());
    let mut changes = Vec::from_iter(only_in(b, a).iter().map(|flag| format!("B adds {flag}")));
    changes.extend(only_in(a, b).iter().map(|flag| format!("B leaves out {flag}")));
    let group_in = |run: &Run, name| run.groups.iter().find(|(other, _)| other == name).map(|(_, it)| it.clone());
    for (name, in_b) in &b.groups {
        match group_in(a, name) {
            None => changes.push(format!("B adds group {name}: {in_b}")),
            Some(in_a) if in_a != *in_b => changes.push(format!("Group {name} is {in_b}, where A has {in_a}")),
            Some(_) => {}
        }
    }
    let dropped = a.groups.iter().filter(|(name, _)| group_in(b, name).is_none());
    changes.extend(dropped.map(|(name, _)| format!("B leaves out group {name}")));
    changes
}

pub fn describe(group: &Group) -> String {
    let types = Vec::from_iter(group.template.machines.iter().map(|machine| machine.instance_type.as_str()));
    let spot = if group.spot.percent > 0 { format!(", {}% Spot", group.spot.percent) } else { String::new() };
    format!("{} to {} of {}{spot}", group.min, group.max, types.join(" or "))
}
