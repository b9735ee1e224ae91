//! Kubernetes Events. They are a courtesy, so they never hold up a verdict.

use std::cell::Cell;
use std::time::{Duration, Instant};

use chrono::Utc;
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::Event;
use kube::Resource;
use serde_json::json;
use tokio::sync::mpsc;

use super::{Client, conditions, path};
use crate::text::printable;

#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

impl Notice {
    pub fn normal(reason: &str, message: impl Into<String>) -> Self {
        Self { warning: false, reason: reason.into(), message: message.into() }
    }

    pub fn warning(reason: &str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }

    /// Logs it, and records it on `object`. A failure is only logged.
    fn publish<K: Resource<DynamicType = ()>>(
        self,
        client: &Client,
        object: &K,
    ) -> impl Future<Output = ()> + use<K> {
        let (client, subject) = (client.clone(), object.object_ref(&()));
        let message = printable(&self.message, 1023);
        tracing::info!(reason = self.reason, "{message}");
        async move {
            let namespace = subject.namespace.as_deref().unwrap_or("default");
            let now = Utc::now();
            let name = subject.name.as_deref().unwrap_or_default();
            let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
            let event = json!({
                "metadata": {"name": format!("{stem}.{:x}", now.timestamp_nanos_opt().unwrap_or_default())},
                "involvedObject": subject,
                "type": if self.warning { "Warning" } else { "Normal" },
                "reason": self.reason,
                "message": message,
                "source": {"component": "plimsoll"},
                "count": 1,
                "firstTimestamp": conditions::timestamp(now),
                "lastTimestamp": conditions::timestamp(now),
            });
            if let Err(error) = client.create(&path::collection::<Event>(namespace), "plimsoll", &event).await
            {
                tracing::warn!(%error, "could not record an Event");
            }
        }
    }
}

/// Publishes one controller's Events in the background, in order.
pub struct Outbox {
    queue: mpsc::Sender<LocalBoxFuture<'static, ()>>,
    /// When the Events so far will have been paid off.
    paid_at: Cell<Instant>,
}

/// A burst, then one a minute: a flapping guest must not fill the management cluster's etcd.
const BURST: u32 = 50;
const EVENT_COST: Duration = Duration::from_secs(60);

impl Outbox {
    /// The future does the sending, and never completes while the outbox exists.
    pub fn new() -> (Self, impl Future<Output = ()>) {
        let (sender, mut queue) = mpsc::channel(BURST as usize);
        let courier = async move {
            while let Some(event) = queue.recv().await {
                event.await;
            }
        };
        (Self { queue: sender, paid_at: Cell::new(Instant::now()) }, courier)
    }

    /// Drops the Event, and its log line, if there have been too many.
    pub fn post<K: Resource<DynamicType = ()> + 'static>(&self, client: &Client, object: &K, notice: Notice) {
        let paid_at = self.paid_at.get().max(Instant::now()) + EVENT_COST;
        if paid_at <= Instant::now() + EVENT_COST * BURST {
            self.paid_at.set(paid_at);
            _ = self.queue.try_send(Box::pin(notice.publish(client, object)));
        }
    }
}
