//! The seam between the client and the watcher.

use bytes::Bytes;
use futures::stream::LocalBoxStream;

use super::Error;
use super::memory::MemoryBudgets;
use super::patience::Patience;

pub type Body = LocalBoxStream<'static, Result<Bytes, Error>>;

/// What a watcher needs of a client. The tests put a scripted one in its place.
pub trait Server: Clone + 'static {
    /// Starts a list or watch. The caller limits the time and size of the body.
    async fn stream(&self, verb: &str, path: &str, accept: &str) -> Result<Body, Error>;

    /// Decodes a `Status` that came inside a watch.
    fn refusal_in(&self, status: &[u8]) -> Error;

    /// Whether a second request at the same time needs no second connection.
    fn is_http2(&self) -> bool;

    fn memory(&self) -> &MemoryBudgets;

    fn patience(&self) -> Patience;
}
