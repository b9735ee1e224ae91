//! The list-and-watch loop.
//!
//! Unlike kube's, it takes any wire format, bounds every reply, and reports a watch that ends on
//! time. That is how a server with nothing to say is told from one that cannot be heard.

mod decoder;
mod framing;
mod history;
mod list;
mod position;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{LocalBoxFuture, ready};
use futures::{FutureExt, TryStreamExt};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

pub use self::decoder::Decoder;
pub(super) use self::framing::Lines;
pub use self::history::last_state;
use self::list::List;
pub use self::list::{MAX_ITEMS, SMALL_PAGE_SIZE};
use self::position::{Versioned, is_at_most, usable};
use super::client::skim;
use super::memory::Reservation;
use super::server::{Body, Server};
use super::{Backoff, Client, Error, ListLimiter, batching, path};

const CLOSED_EARLY: Error = Error::Transport("the server closed the watch early");

#[derive(Debug, PartialEq)]
pub enum Change<T> {
    /// Everything that exists. It replaces all that was known.
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
    /// A watch has ended on time, so what is known is still current.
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
    /// Check the watch against a new list about this often, and make a quiet server prove its storage.
    pub audit: Option<Duration>,
}

impl Timing {
    /// For a server that the operator trusts.
    pub const TRUSTED: Self = Self {
        watch: Duration::from_secs(30),
        list: Duration::from_secs(120),
        max_backoff: Duration::from_secs(5),
        poll: None,
        audit: None,
    };

    /// Each watch lasts half a grace period, so that one that goes silent is noticed within a whole one.
    pub fn guest(grace: Duration) -> Self {
        Self {
            watch: grace / 2,
            list: grace.max(Duration::from_secs(10)),
            max_backoff: (grace / 2).min(Duration::from_secs(30)),
            poll: None,
            audit: None,
        }
    }
}

enum State {
    List { at: Instant },
    Connect(LocalBoxFuture<'static, Result<OpenWatch, Error>>),
    Watch(OpenWatch),
}

struct OpenWatch {
    body: Body,
    lines: Lines,
    memory: Reservation,
    opened: Instant,
    /// How long it was asked to last.
    length: Duration,
    last_event: Option<Instant>,
}

/// What a resumed watch must reach to count as current. If it does not, there is a new list.
struct CatchUp {
    resource_version: String,
    deadline: Instant,
}

pub struct Watcher<D, S = Client> {
    server: S,
    path: String,
    decoder: D,
    timing: Timing,
    state: State,
    resource_version: String,
    backoff: Backoff,
    audit_at: Option<Instant>,
    list_limiter: Option<ListLimiter>,
    skips_items: bool,
    may_use_cache: bool,
    may_resume: bool,
    resumed_from: String,
    catch_up: Option<CatchUp>,
}

impl<D: Decoder> Watcher<D> {
    /// One consistent list.
    pub async fn list_once(client: &Client, path: String, decoder: D) -> Result<Vec<D::Item>, Error> {
        Ok(Self::new(client, path, decoder, Timing::TRUSTED).list().await?.items)
    }
}

impl<D: Decoder, S: Server> Watcher<D, S> {
    pub fn new(server: &S, path: String, decoder: D, timing: Timing) -> Self {
        Self {
            server: server.clone(),
            path,
            decoder,
            timing,
            state: State::List { at: Instant::now() },
            resource_version: String::new(),
            backoff: Backoff::up_to(timing.max_backoff),
            audit_at: None,
            list_limiter: None,
            skips_items: false,
            may_use_cache: false,
            may_resume: false,
            resumed_from: String::new(),
            catch_up: None,
        }
    }

    /// Makes each list wait for a place.
    pub fn limited_by(self, list_limiter: &ListLimiter) -> Self {
        Self { list_limiter: Some(list_limiter.clone()), ..self }
    }

    /// Watches from the present, whatever the collection's size. Each `Listed` is then empty, and
    /// means that any object may have changed.
    pub fn changes_only(self) -> Self {
        Self { skips_items: true, ..self }
    }

    /// Lets the first list come from the server's cache, once the server finds that to be current.
    pub fn starting_from_cache(self) -> Self {
        Self { may_use_cache: true, ..self }
    }

    /// Resumes a watch that the server closes amid events, as it does with one that falls behind. A new list of
    /// a large, busy collection would fall further behind. The caller must mind [`Self::is_catching_up`].
    pub fn resuming(self) -> Self {
        Self { may_resume: true, ..self }
    }

    /// While it is, changes do not show that what is known is current.
    pub fn is_catching_up(&self) -> bool {
        self.catch_up.is_some()
    }

    /// Waits for the next change. Failures are reported, and retried after a backoff.
    pub async fn next(&mut self) -> Change<D::Item> {
        // A server that never stops sending must not keep the thread.
        tokio::task::consume_budget().await;
        self.advance().await.unwrap_or_else(|error| self.fail(error))
    }

    /// Drops the watch, and lists again after a backoff.
    ///
    /// It does not resume: a server restored from a backup accepts a watch from a revision that it
    /// has not reached, and then sends nothing.
    pub fn fail(&mut self, error: Error) -> Change<D::Item> {
        let mut delay = self.backoff.delay_with(error.retry_after());
        if !matches!(self.state, State::List { .. }) {
            // If a server's watches never work, its lists must still come often enough to show it alive.
            delay = delay.min(self.timing.watch / 4);
        }
        self.state = State::List { at: Instant::now() + delay };
        self.catch_up = None;
        Change::Failed(error)
    }

    async fn advance(&mut self) -> Result<Change<D::Item>, Error> {
        loop {
            let watch = match &mut self.state {
                &mut State::List { at } => return Box::pin(self.relist(at)).await,
                State::Connect(opening) => {
                    self.state = State::Watch(opening.await?);
                    continue;
                }
                State::Watch(watch) => watch,
            };
            let line = watch.next_line(self.catch_up.as_ref().map(|target| target.deadline)).await;
            let was_busy = || watch.last_event.is_some_and(|at| at.elapsed() <= self.timing.watch / 4);
            let line = match line {
                Ok(Some(line)) => line,
                Ok(None) => {
                    let was_quiet = !was_busy();
                    return Box::pin(self.end_watch(was_quiet)).await;
                }
                Err(error) if error == CLOSED_EARLY && self.may_resume && was_busy() => {
                    Box::pin(self.resume()).await?;
                    continue;
                }
                Err(error) => return Err(error),
            };
            let (change, resource_version) = decode_event(&self.server, &mut self.decoder, &line)?;
            self.resource_version = usable(resource_version)?;
            self.catch_up.take_if(|target| is_at_most(&target.resource_version, &self.resource_version));
            if let Some(change) = change {
                watch.last_event = Some(Instant::now());
                return Ok(change);
            }
        }
    }

    async fn relist(&mut self, at: Instant) -> Result<Change<D::Item>, Error> {
        if at > Instant::now() {
            sleep_until(at).await;
        }
        let list = match self.list_limiter.clone() {
            Some(limiter) => Box::pin(limiter.admit(self.list())).await?,
            None => self.list().await?,
        };
        let now = Instant::now();
        self.resource_version = list.resource_version;
        // A cache can have missed an event without knowing it.
        let delay = if list.is_from_cache { 0.0 } else { 0.5 + fastrand::f64() };
        self.audit_at = self.timing.audit.map(|period| now + period.mul_f64(delay));
        self.state = self.timing.poll.map_or_else(|| self.connect(), |wait| State::List { at: now + wait });
        Ok(Change::Listed(list.items))
    }

    async fn list(&mut self) -> Result<List<D::Item>, Error> {
        if self.skips_items {
            let read = Box::pin(list::resource_version(&self.server, &self.path, &self.decoder));
            let resource_version = timeout(self.timing.list, read).await.map_err(|_| Error::Timeout)??;
            return Ok(List { items: Vec::new(), resource_version, is_from_cache: false });
        }
        let deadline = self.timing.list + self.server.patience().time_left();
        let may_use_cache = std::mem::take(&mut self.may_use_cache);
        let pages = Box::pin(list::all(&self.server, &self.path, &mut self.decoder, may_use_cache));
        timeout(deadline, pages).await.map_err(|_| Error::Timeout)?
    }

    /// Nothing is sent until the state is polled.
    fn connect(&self) -> State {
        let path =
            path::with(&self.decoder.query(&self.path, true), "resourceVersion", &self.resource_version);
        let opening =
            OpenWatch::open(self.server.clone(), path, self.decoder.accept(true), self.timing.watch);
        State::Connect(Box::pin(opening))
    }

    async fn resume(&mut self) -> Result<(), Error> {
        // Without progress, this would spin.
        if self.resumed_from == self.resource_version {
            return Err(CLOSED_EARLY);
        }
        self.resumed_from.clone_from(&self.resource_version);
        let deadline = Instant::now() + self.timing.watch / 2;
        let read = list::resource_version(&self.server, &self.path, &self.decoder);
        let present = timeout_at(deadline, read).await.map_err(|_| Error::Timeout)??;
        // A server that was restored from a backup has not reached our revision.
        if !is_at_most(&self.resource_version, &present) {
            return Err(CLOSED_EARLY);
        }
        // An earlier target stands, or a watch that is closed often would never reach one.
        self.catch_up.get_or_insert(CatchUp { resource_version: present, deadline });
        self.state = self.connect();
        Ok(())
    }

    async fn end_watch(&mut self, was_quiet: bool) -> Result<Change<D::Item>, Error> {
        if self.is_catching_up() {
            return Err(CLOSED_EARLY);
        }
        self.backoff.reset();
        self.state = match self.audit_at.filter(|at| *at <= Instant::now()) {
            Some(at) => State::List { at },
            None => self.connect(),
        };
        // A server that is cut off from etcd goes on serving quiet watches from its cache. It cannot
        // send a new event, or answer a consistent read.
        if was_quiet && self.timing.audit.is_some() {
            self.check_storage().await?;
        }
        Ok(Change::Alive)
    }

    /// Over HTTP/2, the next watch opens meanwhile. The two requests then share a packet and a wake-up.
    async fn check_storage(&mut self) -> Result<(), Error> {
        let started = Instant::now();
        let check = timeout(self.timing.list, list::check_storage(&self.server, &self.path));
        let checked = tokio::select! {
            biased;
            checked = check => checked,
            never = self.state.connect_early(), if self.server.is_http2() => match never {},
        };
        // Nothing has read that watch. If it was closed early, its end would now look as if it had come on time.
        if started.elapsed() > self.timing.watch / 4 && matches!(self.state, State::Connect(_)) {
            self.state = self.connect();
        }
        checked.map_err(|_| Error::Timeout)?.map(drop)
    }
}

impl State {
    /// Opens the next watch, if one is due, and keeps the outcome for later.
    async fn connect_early(&mut self) -> Infallible {
        if let Self::Connect(opening) = self {
            *opening = ready(opening.as_mut().await).boxed_local();
        }
        std::future::pending().await
    }
}

impl OpenWatch {
    async fn open(server: impl Server, path: String, accept: &str, longest: Duration) -> Result<Self, Error> {
        // Rounded up, so that it ends just after its tick, and the next one can again be of full length.
        let length = Duration::from_secs_f64(batching::aligned(longest).as_secs_f64().ceil()).min(longest);
        let seconds = length.as_secs().max(1);
        let path = format!("{path}&watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}");
        let opened = Instant::now();
        let body = server.stream("WATCH", &path, accept).await?;
        let memory = server.memory().in_flight.reserve();
        Ok(Self { body, lines: Lines::default(), memory, opened, length, last_event: None })
    }

    /// `None` if the watch has ended on time.
    async fn next_line(&mut self, deadline: Option<Instant>) -> Result<Option<Bytes>, Error> {
        let length = self.length;
        let overdue =
            self.opened + length + (length / 2).clamp(Duration::from_secs(1), Duration::from_secs(20));
        let overdue = deadline.map_or(overdue, |deadline| deadline.min(overdue));
        // A server that shuts down ends its watches cleanly, and the next one may be another version.
        let margin = (length / 2).min(Duration::from_secs(1));
        loop {
            if let Some(line) = self.lines.next_line()? {
                return Ok(Some(line));
            }
            self.memory.resize(self.lines.buffered())?;
            // A timeout alone would let a stream that is never idle run for ever.
            if Instant::now() >= overdue {
                return Err(Error::Timeout);
            }
            match timeout_at(overdue, self.body.try_next()).await.map_err(|_| Error::Timeout)?? {
                Some(chunk) => self.lines.feed(chunk),
                None if self.lines.is_mid_line() || self.opened.elapsed() < length - margin => {
                    return Err(CLOSED_EARLY);
                }
                None => return Ok(None),
            }
        }
    }
}

/// The change, which a bookmark lacks, and the resourceVersion to resume from.
type Decoded<T> = (Option<Change<T>>, String);

fn decode_event<D: Decoder>(
    server: &impl Server,
    decoder: &mut D,
    line: &[u8],
) -> Result<Decoded<D::Item>, Error> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    // Nearly every event is a heartbeat in the API server's own encoding. This spares a pass over it.
    let modified = line.trim_ascii_end().strip_prefix(br#"{"type":"MODIFIED","object":"#);
    let (r#type, object) = match modified.and_then(|rest| rest.strip_suffix(b"}")) {
        Some(object) => ("MODIFIED", object),
        None => skim::<Event>(line).map(|event| (event.r#type, event.object.get().as_bytes()))?,
    };
    match r#type {
        "ADDED" | "MODIFIED" => decoder.event(object).map(|(item, at)| (Some(Change::Applied(item)), at)),
        "DELETED" => decoder.event(object).map(|(item, at)| (Some(Change::Deleted(item)), at)),
        "BOOKMARK" => {
            decoder.envelope(object, false)?;
            Ok((None, skim::<Versioned>(object)?.metadata.resource_version))
        }
        "ERROR" => Err(server.refusal_in(object)),
        _ => Err(Error::Malformed("a watch event")),
    }
}
