//! Release payloads: loading, fetching, and keeping one applied to a cluster.

mod cache;
mod document;
mod existing_names;
mod files;
mod health;
mod identity;
mod inventory;
mod layers;
mod load;
mod obstacle;
mod order;
pub mod pull_secret;
mod registry;
mod selection;
mod sync;
mod template;

pub use cache::{Cache, Fetched};
pub use document::{Action, Document};
pub use files::Files;
pub use inventory::{Inventory, Record};
pub use load::{Payload, load};
pub use obstacle::Obstacle;
pub use order::Phase;
pub use registry::{Image, Registries};
pub use selection::Selection;
pub use sync::{FIELD_MANAGER, Pass, Step};
