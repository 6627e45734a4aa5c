//! Chooses instance types for a pool by a packing that is quick enough to be run for the whole catalogue.
//!
//! It knows requests, node rules and anti-affinity between a workload's own pods. It only shortlists types: no figure
//! of it is ever shown.

use tideline_core::model::{HashMap, Needs, Resources, keys};

use super::Pool;
use super::catalogue::Offer;

/// A migration, or one more type, must promise to save this share.
const MIN_GAIN: f64 = 0.015;
/// Pods that must stay on old nodes pack worse there than this packing says, as two kinds of node then have spare room.
const PENALTY_FOR_STAYING: f64 = 1.1;
/// With fewer pods on a node, the gaps follow from their sizes, and this packing has them too.
const PODS_AT_WHICH_GAPS_COUNT: f64 = 3.0;

/// Pods that are alike.
#[derive(Clone, Copy)]
struct Shape<'p> {
    needs: &'p Needs,
    count: u32,
    is_one_per_node: bool,
}

/// Returns the best set of one type, that set with the best second type, and so on, for as long as each is cheaper than
/// what came before. The first to beat is the pool's present types.
pub(super) fn best_types(pool: &Pool, offers: &[Offer], max_types: usize) -> Vec<Vec<Offer>> {
    let moments = Vec::from_iter(pool.pods.iter().map(|pods| shapes(pods.iter().map(|needs| &**needs))));
    let old = Vec::from_iter(pool.groups.iter().map(|(_, offer)| offer));
    let cost = |set: &[&Offer]| moments.iter().map(|shapes| hourly_cost(shapes, set, &old, pool)).sum::<f64>();

    // The present groups are not used as well as a packing could use them, so they are measured as one type is.
    let mut to_beat = cost(&old[..1]);
    let mut chosen = Vec::new();
    let mut sets = Vec::new();
    while chosen.len() < max_types {
        let with = |offer| [&chosen[..], &[offer]].concat();
        let costs = offers.iter().map(|offer| (offer, cost(&with(offer))));
        let Some((best, lowest)) = costs.min_by(|one, other| one.1.total_cmp(&other.1)) else { break };
        if lowest > to_beat * (1.0 - MIN_GAIN) {
            break;
        }
        to_beat = lowest;
        chosen.push(best);
        sets.push(chosen.iter().copied().cloned().collect());
    }
    sets
}

fn shapes<'p>(pods: impl Iterator<Item = &'p Needs>) -> Vec<Shape<'p>> {
    let mut shapes = Vec::<Shape>::new();
    let mut positions = HashMap::default();
    for needs in pods {
        let avoids_its_host = needs.anti_affinity.iter().any(|term| term.topology_key == keys::HOSTNAME);
        let is_one_per_node = avoids_its_host || !needs.ports.is_empty();
        // Pods of different workloads are alike, unless each workload has its own limit on a node.
        let likeness = (&needs.requests, &needs.rules, is_one_per_node.then_some(needs));
        let position = *positions.entry(likeness).or_insert(shapes.len());
        if position == shapes.len() {
            shapes.push(Shape { needs, count: 0, is_one_per_node });
        }
        shapes[position].count += 1;
    }
    shapes
}

fn hourly_cost(shapes: &[Shape], set: &[&Offer], old: &[&Offer], pool: &Pool) -> f64 {
    let (moving, staying): (Vec<_>, Vec<_>) =
        shapes.iter().copied().partition(|shape| set.iter().any(|offer| offer.takes(shape.needs)));
    let cheapest = set.iter().map(|offer| offer.price).fold(f64::INFINITY, f64::min);
    let on_new_nodes = pack(moving, set, pool).max(pool.played_minimum() * cheapest);
    on_new_nodes + PENALTY_FOR_STAYING * pack(staying, old, pool)
}

/// Adds the node that holds the most for its price until all pods are placed.
fn pack(mut shapes: Vec<Shape>, set: &[&Offer], pool: &Pool) -> f64 {
    let allowed =
        Vec::from_iter(set.iter().map(|offer| Vec::from_iter(shapes.iter().map(|shape| offer.takes(shape.needs)))));
    let (mut cost, mut nodes, mut unused_of_the_last) = (0.0, 0.0, 0.0);
    loop {
        let fills = set.iter().zip(&allowed).map(|(offer, allowed)| (*offer, fill(&offer.room, &shapes, allowed)));
        let price_per_work = |(offer, taken): &(&Offer, Vec<u32>)| {
            // Pods that request nothing still need a node.
            let work = shapes
                .iter()
                .zip(taken)
                .map(|(shape, count)| (shape.needs.requests.work() + 0.001) * f64::from(*count));
            offer.price / work.sum::<f64>()
        };
        let useful = fills.filter(|(_, taken)| taken.iter().any(|count| *count > 0));
        let Some((offer, taken)) = useful.min_by(|one, other| price_per_work(one).total_cmp(&price_per_work(other)))
        else {
            // Each zone has half a node spare. In a sample, that and the last node's spare room stand for the whole pool's.
            let share = pool.context.model.sampled_share();
            let spare = share * pool.zones() as f64 * cost / f64::max(nodes, 1.0) / 2.0;
            return cost + spare - (1.0 - share) * unused_of_the_last;
        };
        // The scheduler is no packer, and leaves about half a pod's room on each node.
        let gap = 0.5 / f64::from(taken.iter().sum::<u32>()).max(PODS_AT_WHICH_GAPS_COUNT);
        let share_of = |amount: fn(&Resources) -> i64| {
            let used = shapes
                .iter()
                .zip(&taken)
                .map(|(shape, count)| amount(&shape.needs.requests) as f64 * f64::from(*count));
            used.sum::<f64>() / amount(&offer.room).max(1) as f64
        };
        unused_of_the_last = offer.price * (1.0 - share_of(|it| it.cpu).max(share_of(|it| it.memory))).max(0.0);
        shapes.iter_mut().zip(taken).for_each(|(shape, count)| shape.count -= count);
        cost += offer.price * (1.0 + gap);
        nodes += 1.0;
    }
}

/// Returns how many pods of each shape one node takes. It always takes the pod that best matches the room that is left.
fn fill(room: &Resources, shapes: &[Shape], allowed: &[bool]) -> Vec<u32> {
    let mut free = room.clone();
    let mut taken = vec![0; shapes.len()];
    let mut candidates = Vec::from_iter((0..shapes.len()).filter(|index| allowed[*index]));
    loop {
        candidates.retain(|index| {
            let Shape { needs, count, is_one_per_node } = shapes[*index];
            taken[*index] < if is_one_per_node { count.min(1) } else { count } && free.holds(&needs.requests)
        });
        let weight = |free: i64, room: i64| free as f64 / (room.max(1) as f64).powi(2);
        let (cpu_weight, memory_weight) = (weight(free.cpu, room.cpu), weight(free.memory, room.memory));
        let match_of = |index: &usize| {
            let requests = &shapes[*index].needs.requests;
            requests.cpu as f64 * cpu_weight + requests.memory as f64 * memory_weight
        };
        let Some(best) = candidates.iter().copied().max_by(|one, other| match_of(one).total_cmp(&match_of(other)))
        else {
            return taken;
        };
        free.subtract(&shapes[best].needs.requests);
        taken[best] += 1;
    }
}
