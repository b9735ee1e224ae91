//! One consistent list, decoded as it streams by.

use std::pin::pin;

use futures::future::Fuse;
use futures::{FutureExt, TryStreamExt};

use super::decoder::Decoder;
use super::framing::{ListSplitter, Piece};
use super::position::{Position, Versioned, is_at_most, usable};
use crate::k8s::client::{JSON, parse};
use crate::k8s::server::{Body, Server};
use crate::k8s::{Error, Reservation, batching, path};

/// The most objects in one collection.
pub const MAX_ITEMS: usize = 100_000;
const MAX_LIST_BYTES: usize = 1 << 30;
/// Pages may be empty, so a server that sends only those must run out too.
const MAX_PAGES: usize = 1000;
/// Each page is a round trip that delays the first verdict. A larger one costs the API server more memory.
const PAGE_SIZE: usize = 2500;
/// While the cache may still answer, pages are small, so that little is read twice. The third makes up
/// for them, and ends a guest of 5,000 nodes, the most that Kubernetes supports.
const FIRST_PAGE_SIZES: [usize; 3] = [SMALL_PAGE_SIZE, 750, 4000];
pub const SMALL_PAGE_SIZE: usize = 250;
/// No object has this name, so the reply is tiny.
const STORAGE_CHECK: &str = "plimsoll-storage-check";
/// As after etcd has been restored under a running server.
const CACHE_IS_AHEAD: Error = Error::Malformed("from a cache that follows etcd");

pub(super) struct List<T> {
    pub items: Vec<T>,
    pub resource_version: String,
    pub is_from_cache: bool,
}

/// It never asks for `resourceVersion=0`: the cache that answers that may lag by any amount.
///
/// With `may_use_cache`, a list of several pages also asks for all of it, no older than the first page.
/// The cache answers that once it has caught up, which is often far sooner than etcd gives the other
/// pages. With an old etcd and no changes it never learns that it has, so the paging goes on meanwhile.
pub(super) async fn all<D: Decoder>(
    server: &impl Server,
    path: &str,
    decoder: &mut D,
    may_use_cache: bool,
) -> Result<List<D::Item>, Error> {
    let (whole, accept) = (decoder.query(path, false), decoder.accept(false));
    let mut page = if may_use_cache { decoder.small_page_query(path) } else { whole.clone() };
    let mut reader = Reader::new(server, decoder);
    let mut cached = pin!(Fuse::terminated());
    // One for all pages, or a server could ask for the longest wait on each.
    let mut patience = server.patience();
    for number in 0..MAX_PAGES {
        let size = FIRST_PAGE_SIZES.get(number).filter(|_| may_use_cache).unwrap_or(&PAGE_SIZE);
        page = path::with(&page, "limit", &size.to_string());
        batching::suspend();
        let (body, is_from_cache) = tokio::select! {
            biased;
            Ok(body) = &mut cached => (body, true),
            body = patience.retry(|| server.stream("LIST", &page, accept)) => (body?, false),
        };
        let position = if is_from_cache {
            reader.clear();
            let (position, stored) = tokio::try_join!(reader.read(body), check_storage(server, path))?;
            is_at_most(&position.resource_version, &stored).then_some(position).ok_or(CACHE_IS_AHEAD)?
        } else {
            reader.read(body).await?
        };
        if position.r#continue.is_empty() {
            let resource_version = usable(position.resource_version)?;
            return Ok(List { items: reader.items, resource_version, is_from_cache });
        }
        if may_use_cache && number == 0 {
            let path = path::with(&whole, "resourceVersion", &usable(position.resource_version)?);
            let path = path::with(&path, "resourceVersionMatch", "NotOlderThan");
            cached.set(async move { server.stream("LIST", &path, accept).await }.fuse());
        }
        page = path::with(&whole, "continue", &position.r#continue);
    }
    Err(Error::TooLarge("1,000 pages"))
}

/// Gathers the items of a list's pages, within the limits.
struct Reader<'a, D: Decoder> {
    decoder: &'a mut D,
    items: Vec<D::Item>,
    wire_bytes: usize,
    item_memory: Reservation,
    buffer_memory: Reservation,
}

impl<'a, D: Decoder> Reader<'a, D> {
    fn new(server: &impl Server, decoder: &'a mut D) -> Self {
        let [item_memory, buffer_memory] = [(); 2].map(|()| server.memory().in_flight.reserve());
        Self { decoder, items: Vec::new(), wire_bytes: 0, item_memory, buffer_memory }
    }

    fn clear(&mut self) {
        self.items.clear();
        _ = self.item_memory.resize(0);
    }

    async fn read(&mut self, mut page: Body) -> Result<Position, Error> {
        let mut splitter = ListSplitter::default();
        while let Some(chunk) = page.try_next().await? {
            batching::suspend();
            self.wire_bytes += chunk.len();
            if self.wire_bytes > MAX_LIST_BYTES {
                return Err(Error::TooLarge("1 GiB for one list"));
            }
            splitter.feed(&chunk, &mut |piece| match piece {
                Piece::Head(json) => self.decoder.envelope(json, false),
                Piece::Item(json) => self.add(json),
            })?;
            self.buffer_memory.resize(splitter.buffered())?;
        }
        let envelope = splitter.finish()?;
        self.decoder.envelope(&envelope, true)?;
        Ok(parse::<Versioned>(&envelope)?.metadata)
    }

    fn add(&mut self, json: &[u8]) -> Result<(), Error> {
        if self.items.len() == MAX_ITEMS && !D::ONLY_COUNTS {
            return Err(Error::TooLarge("100,000 objects"));
        }
        let item = self.decoder.list_item(json)?;
        self.item_memory.replace(0, size_of::<D::Item>() + D::heap_size(&item))?;
        self.items.push(item);
        Ok(())
    }
}

/// The present resourceVersion, which a server that is cut off from etcd cannot give. `collection` has no selector.
pub(super) async fn check_storage(server: &impl Server, collection: &str) -> Result<String, Error> {
    first_page(server, &path::named(collection, STORAGE_CHECK), JSON).await
}

/// The collection's present resourceVersion, from a consistent read of at most one object.
pub(super) async fn resource_version(
    server: &impl Server,
    path: &str,
    decoder: &impl Decoder,
) -> Result<String, Error> {
    first_page(server, &decoder.query(path, false), decoder.accept(false)).await
}

/// Returns only its resourceVersion.
async fn first_page(server: &impl Server, path: &str, accept: &str) -> Result<String, Error> {
    let mut body = server.stream("LIST", &path::with(path, "limit", "1"), accept).await?;
    let mut splitter = ListSplitter::default();
    let memory = server.memory().in_flight.reserve();
    while let Some(chunk) = body.try_next().await? {
        splitter.feed(&chunk, &mut |_| Ok(()))?;
        memory.resize(splitter.buffered())?;
    }
    usable(parse::<Versioned>(&splitter.finish()?)?.metadata.resource_version)
}
