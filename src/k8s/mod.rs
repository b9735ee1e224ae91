//! Talking to API servers: one client, one list-and-watch loop, one way to write.

pub mod apply;
mod backoff;
mod client;
pub mod conditions;
pub mod decode;
mod error;
pub mod events;
mod framing;
mod index;
mod key;
mod lanes;
mod mirror;
mod pacer;
pub mod path;
mod selector;
mod transport;
mod turnstile;
mod watcher;
pub mod write;
pub mod yaml;

pub use backoff::Backoff;
pub use client::{Client, Peer};
pub use decode::Observed;
pub use error::Error;
pub use index::{Index, Tracked};
pub use key::Key;
pub use lanes::Lanes;
pub use mirror::{Mirror, Mirrored};
pub use pacer::Pacer;
pub use selector::Selector;
pub use transport::crypto_provider;
pub use turnstile::Turnstile;
pub use watcher::{Change, Decoder, MAX_ITEMS, Timing, Watcher};
