//! The planner, played on the simulator. See [`fixture`] for the words that these tests are written in.

mod demand;
mod drainability;
mod expanders;
mod fixture;
mod health;
mod limits;
mod removal;
mod restart;
mod scale_down;
mod scale_up;
mod templates;
mod zones;
