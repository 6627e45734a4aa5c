//! Tests of the filters: single cases, random moves against a slow reference, and the real kube-scheduler as an oracle.

mod budgets;
mod devices;
mod filters;
mod moves;
mod oracle;
mod random;
mod slow;
