//! The planner, played on the simulator. See [`fixture`] for the words that these tests are written in.

mod fixture;
mod scale_up;
