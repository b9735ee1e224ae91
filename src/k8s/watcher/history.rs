//! Reads the API server's recent history of one object.

use std::time::Duration;

use futures::TryStreamExt;
use serde_json::Value;

use super::Server;
use super::framing::Lines;
use crate::k8s::client::{JSON, parse};
use crate::k8s::{Client, path};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The object at `object_path` as it was when it was deleted, at some time after the resourceVersion `since`.
///
/// `None` if the server does not say. It keeps a few minutes of history.
pub async fn last_state(client: &Client, object_path: &str, since: &str) -> Option<Value> {
    let (collection, name) = object_path.rsplit_once('/')?;
    let watch =
        path::with(&path::with(&path::named(collection, name), "watch", "true"), "resourceVersion", since);
    let read = async {
        let mut body = client.stream("WATCH", &watch, JSON).await.ok()?;
        let mut lines = Lines::default();
        loop {
            lines.feed(body.try_next().await.ok()??);
            while let Some(line) = lines.next_line().ok()? {
                let mut event: Value = parse(&line).ok()?;
                if event["type"] == "DELETED" {
                    return Some(event["object"].take());
                }
            }
        }
    };
    tokio::time::timeout(TIMEOUT, read).await.ok()?
}
