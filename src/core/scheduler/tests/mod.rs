mod budgets;
mod devices;
mod filters;
mod moves;
mod oracle;
mod random;
mod slow;
