//! The list-and-watch loop.
//!
//! Unlike kube's, it takes any wire format, bounds every reply, and says when a quiet server has
//! shown itself alive, which is what tells a calm guest from a silent one.

use std::time::Duration;

use hyper::body::Incoming;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::client::{next_chunk, parse};
use super::framing::{Lines, ListSplitter, Piece};
use super::{Backoff, Client, Error, Turnstile, path};

/// The most objects in one collection.
pub const MAX_ITEMS: usize = 100_000;
const MAX_LIST_BYTES: usize = 1 << 30;
const PAGE: &str = "1000";

/// Turns one wire format into the little that a caller keeps.
pub trait Decoder {
    type Item;

    /// The `Accept` header for a list, or for a watch.
    fn accept(&self, _watch: bool) -> &'static str {
        super::client::JSON
    }

    /// Adds the format's own parameters.
    fn query(&self, path: &str) -> String {
        path.to_owned()
    }

    /// Sees a list's other fields before its items, and again when the list is `complete`.
    fn envelope(&mut self, _json: &[u8], _complete: bool) -> Result<(), Error> {
        Ok(())
    }

    fn list_item(&mut self, json: &[u8]) -> Result<Self::Item, Error>;

    /// An event's object, and its resourceVersion.
    fn event(&mut self, json: &[u8]) -> Result<(Self::Item, String), Error> {
        Ok((self.list_item(json)?, parse::<Versioned>(json)?.metadata.resource_version))
    }
}

pub enum Change<T> {
    /// Everything that exists. It replaces all that was known.
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
    /// Nothing has changed, and the server said so.
    Alive,
    /// What is known may be out of date until the next `Listed`.
    Failed(Error),
}

#[derive(Clone, Copy)]
pub struct Timing {
    /// How long the server is asked to keep each watch open. It has half as long again to close it.
    pub watch: Duration,
    /// The deadline for all pages of a list.
    pub list: Duration,
    pub max_backoff: Duration,
    /// Never watch: list again after this long.
    pub poll: Option<Duration>,
    /// Take the first list from the server's cache, which is several times faster, and check the
    /// outcome against a consistent list about this often. Also make a quiet server prove its storage.
    pub audit: Option<Duration>,
}

impl Timing {
    pub const MANAGEMENT: Self = Self {
        watch: Duration::from_secs(30),
        list: Duration::from_secs(120),
        max_backoff: Duration::from_secs(5),
        poll: None,
        audit: None,
    };

    /// For a guest's other watches. They can be long, because the Node feed notices a dead connection.
    pub fn guest(grace: Duration) -> Self {
        let watch = Duration::from_secs(fastrand::u64(300..600));
        Self {
            watch,
            list: grace.max(Duration::from_secs(10)),
            max_backoff: grace / 2,
            poll: None,
            audit: None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Versioned {
    metadata: Position,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

enum State {
    List { at: Instant, cached: bool },
    Connect,
    Watch { body: Incoming, lines: Lines, opened: Instant, had_events: bool },
}

pub struct Watcher<D> {
    client: Client,
    path: String,
    decoder: D,
    timing: Timing,
    state: State,
    resource_version: String,
    backoff: Backoff,
    audit_at: Option<Instant>,
    turnstile: Option<Turnstile>,
}

impl<D: Decoder> Watcher<D> {
    pub fn new(client: &Client, path: String, decoder: D, timing: Timing) -> Self {
        Self {
            client: client.clone(),
            path,
            decoder,
            timing,
            state: State::List { at: Instant::now(), cached: timing.audit.is_some() },
            resource_version: String::new(),
            backoff: Backoff::up_to(timing.max_backoff),
            audit_at: None,
            turnstile: None,
        }
    }

    /// Makes each list wait its turn.
    pub fn behind(self, turnstile: &Turnstile) -> Self {
        Self { turnstile: Some(turnstile.clone()), ..self }
    }

    /// One consistent list.
    pub async fn list_once(client: &Client, path: String, decoder: D) -> Result<Vec<D::Item>, Error> {
        Self::new(client, path, decoder, Timing::MANAGEMENT).list(false).await
    }

    /// Waits for the next change. Failures are reported, and retried after a backoff.
    pub async fn next(&mut self) -> Change<D::Item> {
        self.advance().await.unwrap_or_else(|error| self.fail(error))
    }

    /// Drops the watch, and lists again after a backoff.
    pub fn fail(&mut self, error: Error) -> Change<D::Item> {
        // Never resume: a server restored from a backup accepts a watch from its future, and says nothing.
        let mut delay = self.backoff.delay_after(&error);
        if !matches!(self.state, State::List { .. }) {
            // Lists alone must keep a server whose watches never work from looking dead.
            delay = delay.min(self.timing.watch / 4);
        }
        self.state = State::List { at: Instant::now() + delay, cached: false };
        Change::Failed(error)
    }

    async fn advance(&mut self) -> Result<Change<D::Item>, Error> {
        loop {
            match &mut self.state {
                &mut State::List { at, cached } => {
                    if at > Instant::now() {
                        sleep_until(at).await;
                    }
                    let items = match self.turnstile.clone() {
                        Some(turnstile) => Box::pin(turnstile.admit(self.list(cached))).await?,
                        None => self.list(cached).await?,
                    };
                    let now = Instant::now();
                    self.audit_at =
                        self.timing.audit.map(|period| now + period.mul_f64(0.5 + fastrand::f64()));
                    self.state = self
                        .timing
                        .poll
                        .map_or(State::Connect, |wait| State::List { at: now + wait, cached: false });
                    return Ok(Change::Listed(items));
                }
                State::Connect => {
                    let path = path::with(
                        &self.decoder.query(&self.path),
                        "resourceVersion",
                        &self.resource_version,
                    );
                    let seconds = self.timing.watch.as_secs().max(1);
                    let path = format!("{path}&watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}");
                    let opened = Instant::now();
                    let body = self.client.stream("WATCH", &path, self.decoder.accept(true)).await?;
                    self.state = State::Watch { body, lines: Lines::default(), opened, had_events: false };
                }
                State::Watch { body, lines, opened, had_events } => {
                    if let Some(line) = lines.next_line()? {
                        let (change, resource_version) =
                            decode_event(&self.client, &mut self.decoder, &line)?;
                        self.resource_version = usable(resource_version)?;
                        let Some(change) = change else { continue };
                        *had_events = true;
                        return Ok(change);
                    }
                    let overdue = *opened
                        + self.timing.watch
                        + (self.timing.watch / 2).clamp(Duration::from_secs(1), Duration::from_secs(20));
                    // A timeout alone would let a stream that is never idle run for ever.
                    if Instant::now() >= overdue {
                        return Err(Error::Timeout);
                    }
                    match timeout_at(overdue, next_chunk(body)).await.map_err(|_| Error::Timeout)?? {
                        Some(chunk) => lines.feed(chunk),
                        None if lines.is_mid_line() || opened.elapsed() < self.timing.watch / 2 => {
                            return Err(Error::Transport("the server closed the watch early"));
                        }
                        None => {
                            let was_quiet = !*had_events;
                            self.end_watch();
                            if was_quiet {
                                return self.prove_alive().await;
                            }
                        }
                    }
                }
            }
        }
    }

    async fn prove_alive(&self) -> Result<Change<D::Item>, Error> {
        if self.timing.audit.is_some() {
            self.check_storage().await?;
        }
        Ok(Change::Alive)
    }

    fn end_watch(&mut self) {
        self.backoff.reset();
        self.state = match self.audit_at.filter(|at| *at <= Instant::now()) {
            Some(at) => State::List { at, cached: false },
            None => State::Connect,
        };
    }

    /// A server cut off from etcd goes on serving lists and quiet watches from its cache. A
    /// consistent read of one object is what it cannot do.
    async fn check_storage(&self) -> Result<(), Error> {
        let path = path::with(&self.decoder.query(&self.path), "limit", "1");
        let mut body = self.client.stream("LIST", &path, self.decoder.accept(false)).await?;
        // The status was the proof. Reading on only keeps an HTTP/1.1 connection reusable.
        let drain = async {
            for _ in 0..8 {
                next_chunk(&mut body).await.ok()??;
            }
            Some(())
        };
        _ = timeout(Duration::from_secs(1), drain).await;
        Ok(())
    }

    async fn list(&mut self, cached: bool) -> Result<Vec<D::Item>, Error> {
        timeout(self.timing.list, Box::pin(self.list_pages(cached))).await.map_err(|_| Error::Timeout)?
    }

    async fn list_pages(&mut self, cached: bool) -> Result<Vec<D::Item>, Error> {
        if cached {
            self.check_storage().await?;
        }
        let base = self.decoder.query(&self.path);
        let first =
            if cached { path::with(&base, "resourceVersion", "0") } else { path::with(&base, "limit", PAGE) };
        let (mut page, mut items, mut bytes) = (first, Vec::new(), 0);
        // Pages may be empty, but a server that only ever sends those must run out too.
        for _ in 0..MAX_ITEMS / 100 {
            let mut body = self.client.stream("LIST", &page, self.decoder.accept(false)).await?;
            let mut splitter = ListSplitter::default();
            while let Some(chunk) = next_chunk(&mut body).await? {
                bytes += chunk.len();
                if bytes > MAX_LIST_BYTES {
                    return Err(Error::TooLarge("1 GiB for one list"));
                }
                splitter.feed(&chunk, &mut |piece| match piece {
                    Piece::Head(json) => self.decoder.envelope(json, false),
                    Piece::Item(_) if items.len() == MAX_ITEMS => Err(Error::TooLarge("100,000 objects")),
                    Piece::Item(json) => self.decoder.list_item(json).map(|item| items.push(item)),
                })?;
            }
            let envelope = splitter.finish()?;
            self.decoder.envelope(&envelope, true)?;
            let position = parse::<Versioned>(&envelope)?.metadata;
            if position.r#continue.is_empty() {
                self.resource_version = usable(position.resource_version)?;
                return Ok(items);
            }
            page = path::with(&path::with(&base, "limit", PAGE), "continue", &position.r#continue);
        }
        Err(Error::TooLarge("1,000 pages"))
    }
}

/// The change, which a bookmark lacks, and where to resume after it.
type Decoded<T> = (Option<Change<T>>, String);

fn decode_event<D: Decoder>(
    client: &Client,
    decoder: &mut D,
    line: &[u8],
) -> Result<Decoded<D::Item>, Error> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    let event: Event = parse(line)?;
    let object = event.object.get().as_bytes();
    match event.r#type {
        "ADDED" | "MODIFIED" => decoder.event(object).map(|(item, at)| (Some(Change::Applied(item)), at)),
        "DELETED" => decoder.event(object).map(|(item, at)| (Some(Change::Deleted(item)), at)),
        "BOOKMARK" => {
            decoder.envelope(object, false)?;
            Ok((None, parse::<Versioned>(object)?.metadata.resource_version))
        }
        "ERROR" => Err(client.refusal_in(object)),
        _ => Err(Error::Malformed("a watch event")),
    }
}

/// A watch from no resourceVersion would start at the present, and miss deletions.
fn usable(resource_version: String) -> Result<String, Error> {
    let fits = (1..=128).contains(&resource_version.len());
    fits.then_some(resource_version).ok_or(Error::Malformed("a list or event with a resourceVersion"))
}
