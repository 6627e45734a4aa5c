mod filters;
mod moves;
mod random;
mod slow;
