//! What conditions, Events and commands say: verdicts, their reasons, and text that is safe to show.

mod escape;
mod grammar;
mod verdict;

pub use escape::{printable, quote};
pub use grammar::{count, some_of};
pub use verdict::{Reason, Verdict};
