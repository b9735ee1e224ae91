//! The connections to one server: a single one with HTTP/2, or as many as it takes with HTTP/1.1.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::uri::Scheme;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::Builder;
use hyper_util::client::legacy::connect::Connection;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::sync::Notify;
use tower::{BoxError, ServiceExt};

use super::scheduling::LocalExecutor;
use super::transport::{Connector, Transport};
use super::{Error, http2};

/// Who answers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    /// The operator's own cluster. HTTP/1.1, so that no number of watches can use up a connection's streams.
    Management,
    /// Untrusted. HTTP/2 where it is offered, so that everything shares one connection.
    Guest,
}

type Http1Pool = hyper_util::client::legacy::Client<Connector, Full<Bytes>>;

struct Settings {
    transport: Transport,
    peer: Peer,
    deadline: Duration,
}

pub struct Pool {
    settings: Rc<Settings>,
    /// False from when the server declines it until a request fails.
    tries_http2: Cell<bool>,
    http2: RefCell<Option<http2::Connection>>,
    http2_opened: Notify,
    http1: OnceCell<Box<Http1Pool>>,
}

pub enum ReplyBody {
    Http1(Incoming),
    Http2(http2::Body),
}

impl Pool {
    /// `deadline` is that of one request.
    pub fn new(transport: Transport, peer: Peer, deadline: Duration) -> Self {
        Self::with(Rc::new(Settings { transport, peer, deadline }), peer == Peer::Guest)
    }

    /// An empty pool for the same server.
    pub fn another(&self) -> Self {
        Self::with(self.settings.clone(), self.tries_http2.get())
    }

    fn with(settings: Rc<Settings>, tries_http2: bool) -> Self {
        Self {
            settings,
            tries_http2: Cell::new(tries_http2),
            http2: RefCell::default(),
            http2_opened: Notify::new(),
            http1: OnceCell::new(),
        }
    }

    pub fn is_http2(&self) -> bool {
        self.http2.borrow().is_some()
    }

    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<ReplyBody>, BoxError> {
        if let Some(connection) = self.http2(request.uri()).await? {
            return Ok(connection.send(request).await.map_err(cause_of)?.map(ReplyBody::Http2));
        }
        let reply = self.http1().request(request).await;
        if reply.is_err() {
            self.tries_http2.set(self.settings.peer == Peer::Guest);
        }
        Ok(reply?.map(ReplyBody::Http1))
    }

    /// `None` if HTTP/1.1 is to be used.
    async fn http2(&self, server: &Uri) -> Result<Option<http2::Connection>, BoxError> {
        let opened_by_another = self.http2_opened.notified();
        let open = self.http2.borrow().clone();
        if let Some(connection) = open
            && let Some(connection) = connection.if_usable().await
        {
            return Ok(Some(connection));
        }
        if !self.tries_http2.get() || server.scheme() != Some(&Scheme::HTTPS) {
            return Ok(None);
        }
        // Each request connects, and the first to succeed serves all, so one stalled handshake holds up none.
        tokio::select! {
            biased;
            () = opened_by_another => {}
            opened = Box::pin(self.open_http2(server)) => {
                self.http2.replace(opened?);
                self.tries_http2.set(self.http2.borrow().is_some());
                self.http2_opened.notify_waiters();
            }
        }
        Ok(self.http2.borrow().clone())
    }

    async fn open_http2(&self, server: &Uri) -> Result<Option<http2::Connection>, BoxError> {
        let Settings { transport, deadline, .. } = &*self.settings;
        let stream = transport.connector(&["h2", "http/1.1"]).oneshot(server.clone()).await?;
        if !stream.connected().is_negotiated_h2() {
            return Ok(None);
        }
        // Boxed, or the connection's task would have room for several copies of the TLS state.
        let stream = Box::new(TokioIo::new(stream));
        Ok(Some(http2::Connection::open(stream, *deadline).await.map_err(cause_of)?))
    }

    fn http1(&self) -> &Http1Pool {
        self.http1.get_or_init(|| {
            let Settings { transport, peer, .. } = &*self.settings;
            let mut builder = match peer {
                Peer::Management => Builder::new(TokioExecutor::new()),
                Peer::Guest => Builder::new(LocalExecutor),
            };
            // A connection keeps the buffer that its largest reply needed.
            builder.pool_timer(TokioTimer::new()).http1_max_buf_size(64 << 10);
            builder.pool_idle_timeout((*peer == Peer::Management).then_some(Duration::from_secs(30)));
            Box::new(builder.build(transport.connector(&[])))
        })
    }
}

impl ReplyBody {
    /// `None` at its end.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let chunk = match self {
            Self::Http1(body) => {
                let frame = body.frame().await.transpose().map_err(|error| Error::transport(&error))?;
                frame.map(|frame| frame.into_data().unwrap_or_default())
            }
            Self::Http2(body) => {
                body.next_chunk().await.map_err(|error| Error::transport(&*cause_of(error)))?
            }
        };
        // A guest that never stops sending must not keep the thread: it yields after at most 128 KiB.
        for _ in 0..=chunk.as_ref().map_or(0, Bytes::len) >> 10 {
            tokio::task::consume_budget().await;
        }
        Ok(chunk)
    }
}

/// h2's errors do not give their I/O error as a source.
fn cause_of(error: h2::Error) -> BoxError {
    match error.is_io() {
        true => error.into_io().map_or("the connection was lost".into(), BoxError::from),
        false => error.into(),
    }
}
