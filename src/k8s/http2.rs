//! One HTTP/2 connection.
//!
//! It uses h2 directly. hyper's client would add a request queue of up to 19 KiB to every guest, and
//! pass every request through two more tasks.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use h2::{Ping, PingPong, Reason, RecvStream};
use http::{Request, Response, header};
use http_body_util::Full;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep_until, timeout};

/// It closes once every clone and every body is dropped.
#[derive(Clone)]
pub struct Connection {
    sender: SendRequest<Bytes>,
    last_heard: Rc<Cell<Instant>>,
}

pub struct Body {
    stream: RecvStream,
    last_heard: Rc<Cell<Instant>>,
}

impl Connection {
    /// `deadline` is that of one request.
    pub async fn open<S>(stream: S, deadline: Duration) -> Result<Self, h2::Error>
    where
        S: AsyncRead + AsyncWrite + Unpin + 'static,
    {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(1 << 20).initial_connection_window_size(4 << 20);
        builder.max_header_list_size(16 << 10).enable_push(false).initial_max_send_streams(100);
        // Each header that is kept for compression would keep the buffer that it came in.
        builder.header_table_size(0);
        let (sender, mut connection) = builder.handshake(stream).await?;
        let pings = connection.ping_pong().ok_or(Reason::INTERNAL_ERROR)?;
        let last_heard = Rc::new(Cell::new(Instant::now()));
        let for_pings = last_heard.clone();
        tokio::task::spawn_local(async move {
            tokio::select! {
                biased;
                _ = &mut connection => {}
                () = until_dead(pings, &for_pings, deadline) => {}
            }
        });
        Ok(Self { sender, last_heard })
    }

    /// `None` if it has closed, or the server has said that it takes no more requests.
    pub async fn if_usable(self) -> Option<Self> {
        Some(Self { sender: self.sender.ready().await.ok()?, ..self })
    }

    pub async fn send(mut self, request: Request<Full<Bytes>>) -> Result<Response<Body>, h2::Error> {
        let (mut head, body) = request.into_parts();
        let body = body.into_inner();
        if let Some(body) = &body {
            head.headers.insert(header::CONTENT_LENGTH, body.len().into());
        }
        let (reply, mut upload) = self.sender.send_request(Request::from_parts(head, ()), body.is_none())?;
        if let Some(body) = body {
            upload.send_data(body, true)?;
        }
        let reply = reply.await?;
        self.last_heard.set(Instant::now());
        Ok(reply.map(|stream| Body { stream, last_heard: self.last_heard }))
    }
}

impl Body {
    /// `None` at its end.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, h2::Error> {
        let chunk = self.stream.data().await.transpose()?;
        self.last_heard.set(Instant::now());
        _ = self.stream.flow_control().release_capacity(chunk.as_ref().map_or(0, Bytes::len));
        Ok(chunk)
    }
}

/// Completes when the server does not answer a ping. Otherwise a dead connection would be used for ever.
async fn until_dead(mut pings: PingPong, last_heard: &Cell<Instant>, deadline: Duration) {
    // A Node watch lasts one deadline, and the margin keeps a ping from going out just before each one ends.
    let margin = deadline / 6;
    loop {
        until_silent_for(deadline + margin, last_heard).await;
        let Ok(Ok(_)) = timeout(deadline - margin, pings.ping(Ping::opaque())).await else { return };
        last_heard.set(Instant::now());
    }
}

/// It is polled with the connection, and then moves its timer. So a connection in use causes no wake-up of its own.
async fn until_silent_for(span: Duration, last_heard: &Cell<Instant>) {
    let mut timer = std::pin::pin!(sleep_until(last_heard.get() + span));
    std::future::poll_fn(|context| {
        let due = last_heard.get() + span;
        // At most once a second, so a ping may go out that much early.
        // After a `reset`, the runtime would still wake at the old time.
        if due > timer.deadline() + Duration::from_secs(1) {
            timer.set(sleep_until(due));
        }
        timer.as_mut().poll(context)
    })
    .await
}

#[cfg(test)]
mod tests {
    use tokio::task::{LocalSet, spawn_local};
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_given_up_two_deadlines_after_its_server_was_last_heard() {
        // The server answers pings until it hangs, and one goes out after each 35 s of silence.
        for (request_at, hangs_at, closed_at) in [(0, 10, 60), (20, 30, 80), (0, 40, 95)] {
            let [request_at, hangs_at, closed_at] =
                [request_at, hangs_at, closed_at].map(Duration::from_secs);
            let (ours, theirs) = tokio::io::duplex(1 << 16);
            let server = async move {
                let mut connection = h2::server::handshake(theirs).await.unwrap();
                let answer = async {
                    while let Some(Ok((_, mut reply))) = connection.accept().await {
                        reply.send_response(Response::new(()), true).unwrap();
                    }
                };
                _ = timeout(hangs_at, answer).await;
                std::future::pending::<()>().await;
            };
            let client = async {
                spawn_local(server);
                let connection = Connection::open(ours, Duration::from_secs(30)).await.unwrap();
                sleep(request_at).await;
                let request = Request::get("https://guest/").body(Full::default()).unwrap();
                connection.clone().send(request).await.unwrap();
                sleep(closed_at - request_at - Duration::from_secs(1)).await;
                assert!(connection.clone().if_usable().await.is_some(), "{hangs_at:?}");
                sleep(Duration::from_secs(2)).await;
                assert!(connection.if_usable().await.is_none(), "{hangs_at:?}");
            };
            LocalSet::new().run_until(client).await;
        }
    }
}
