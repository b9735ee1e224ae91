//! Logs, metrics, and the endpoints that serve them.

pub mod logs;
pub mod process;
pub mod series;
mod server;

pub use server::{Readiness, serve};
