//! The real `tideline` binary against a real control plane and stand-ins for the clouds. See docs/testing.md.
//!
//! A world takes a while to start, so each test follows one story and checks several things on the way.

mod advice;
mod ahead;
mod batch;
mod chart_release;
mod chart_values;
mod cluster_api;
mod conformance;
mod controls;
mod cost;
mod cost_mode;
mod deploy;
mod devices;
mod eks;
mod extensions;
mod external_grpc;
mod faults;
mod history;
mod image;
mod inspecting;
mod leadership;
mod monitoring;
mod observing;
mod on_call;
mod pages;
mod permissions;
mod reporting;
mod scale_down;
mod scale_up;
mod support;
mod surges;
mod switching;
