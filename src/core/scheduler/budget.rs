//! How much work the pods of one namespace may cause in one scan.
//!
//! The limits on a single object cannot stop a tenant from making many. So the work that grows with what a pod asks for
//! is counted, and a namespace that has used up its share has its further costly pods set aside until the next scan.
//! The count is in steps, of which one is about a test of one selector against one pod. No clock is involved, so the
//! same history gives the same decisions.

use std::cell::RefCell;

use crate::model::{Cluster, HashMap, HashSet, Name};

const STEPS_IN_ANY_CLUSTER: u64 = 12_000_000;
const STEPS_FOR_EACH_POD: u64 = 2000;

/// The budgets of all namespaces in one sandbox.
pub(super) struct Budgets {
    /// The steps that each namespace may spend.
    share: u64,
    spent: RefCell<HashMap<Name, u64>>,
    /// The device selectors whose parsing has been counted.
    parsed: RefCell<HashSet<Name>>,
}

/// The budget of one namespace.
#[derive(Clone, Copy)]
pub(super) struct Budget<'b> {
    all: &'b Budgets,
    namespace: &'b Name,
}

impl Budgets {
    pub fn new(cluster: &Cluster) -> Self {
        let share = STEPS_IN_ANY_CLUSTER + STEPS_FOR_EACH_POD * cluster.pod_count() as u64;
        Self { share, spent: RefCell::default(), parsed: RefCell::default() }
    }

    pub fn of<'b>(&'b self, namespace: &'b Name) -> Budget<'b> {
        Budget { all: self, namespace }
    }
}

impl Budget<'_> {
    pub fn spend(self, steps: u64) {
        if steps > 0 {
            *self.all.spent.borrow_mut().entry(self.namespace.clone()).or_default() += steps;
        }
    }

    /// Spends the steps only the first time that this scan meets the expression.
    pub fn spend_on_parsing(self, expression: &Name, steps: u64) {
        if self.all.parsed.borrow_mut().insert(expression.clone()) {
            self.spend(steps);
        }
    }

    pub fn is_spent(self) -> bool {
        self.all.spent.borrow().get(self.namespace).is_some_and(|spent| *spent > self.all.share)
    }
}
