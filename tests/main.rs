//! The real binary against real API servers. One module for each behaviour.
#![allow(clippy::unwrap_used, reason = "a failed step is a failed test")]

mod harness;

mod census;
mod command_line;
mod control_planes;
mod guest_faults;
mod kubeconfigs;
mod main_job;
mod pausing;
mod startup;
