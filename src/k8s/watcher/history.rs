//! Reads the API server's recent history of one object.

use std::time::Duration;

use futures::TryStreamExt;
use serde_json::Value;

use super::framing::Lines;
use crate::k8s::client::{JSON, parse};
use crate::k8s::server::Server;
use crate::k8s::{Client, Error, path};

const TIMEOUT: Duration = Duration::from_secs(10);

/// The object at `object_path` as it was when it was deleted, at some time after the resourceVersion `since`.
///
/// A server keeps a few minutes of history, and answers 410 for anything older.
pub async fn last_state(client: &Client, object_path: &str, since: &str) -> Result<Value, Error> {
    let (collection, name) = object_path.rsplit_once('/').unwrap_or_default();
    let watch =
        path::with(&path::with(&path::named(collection, name), "watch", "true"), "resourceVersion", since);
    let mut patience = client.patience();
    patience.retry(|| first_deletion(client, &watch)).await
}

async fn first_deletion(client: &Client, watch: &str) -> Result<Value, Error> {
    let read = async {
        let mut body = client.stream("WATCH", watch, JSON).await?;
        let mut lines = Lines::default();
        loop {
            lines.feed(body.try_next().await?.ok_or(super::CLOSED_EARLY)?);
            while let Some(line) = lines.next_line()? {
                let event: Value = parse(&line)?;
                match event["type"].as_str() {
                    Some("DELETED") => return Ok(event["object"].clone()),
                    Some("ERROR") => return Err(client.refusal_in(event["object"].to_string().as_bytes())),
                    _ => {}
                }
            }
        }
    };
    tokio::time::timeout(TIMEOUT, read).await.map_err(|_| Error::Timeout)?
}
