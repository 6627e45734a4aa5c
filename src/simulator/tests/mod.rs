//! The planner, played on the simulator. See [`fixture`] for the words that these tests are written in.

mod budgets;
mod buffers;
mod consolidation;
mod demand;
mod drainability;
mod expanders;
mod faults;
mod field;
mod fixture;
mod gangs;
mod headroom;
mod health;
mod interruptions;
mod large_orders;
mod limits;
mod prices;
mod recycling;
mod removal;
mod requests;
mod restart;
mod scale_down;
mod scale_up;
mod scripted;
mod templates;
mod upstream;
mod zones;
