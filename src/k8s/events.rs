//! Kubernetes Events. They are best effort, so they never hold up a verdict.

use std::cell::RefCell;
use std::time::Duration;

use chrono::Utc;
use futures::StreamExt;
use futures::channel::mpsc;
use futures::future::LocalBoxFuture;
use k8s_openapi::api::core::v1::{self as core, ObjectReference};
use kube::Resource;
use serde_json::json;

use super::{Client, RateLimit, conditions, path, sha256};
use crate::message::printable;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

impl Event {
    pub fn normal(reason: &str, message: impl Into<String>) -> Self {
        Self { warning: false, reason: reason.into(), message: message.into() }
    }

    pub fn warning(reason: &str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }

    /// Logs it, and records it on `subject`. A failure is only logged.
    fn publish(self, client: Client, subject: ObjectReference, suffix: String) -> impl Future<Output = ()> {
        let message = printable(&self.message, 1023);
        let Self { warning, reason, .. } = self;
        tracing::info!(reason, "{message}");
        async move {
            let namespace = subject.namespace.as_deref().unwrap_or("default");
            let now = Utc::now();
            let name = subject.name.as_deref().unwrap_or_default();
            let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
            let event = json!({
                "metadata": {"name": format!("{stem}.{suffix}")},
                "involvedObject": subject,
                "type": if warning { "Warning" } else { "Normal" },
                "reason": reason,
                "message": message,
                "source": {"component": "plimsoll"},
                "count": 1,
                "firstTimestamp": conditions::timestamp(now),
                "lastTimestamp": conditions::timestamp(now),
            });
            if let Err(error) =
                client.create(&path::collection::<core::Event>(namespace), "plimsoll", &event).await
                && !error.is_conflict()
            {
                tracing::warn!(%error, "could not record an Event");
            }
        }
    }
}

/// Publishes one controller's Events in the background, in order.
pub struct EventRecorder {
    /// Unlike tokio's channel, it takes next to no memory while it is empty.
    queue: RefCell<mpsc::Sender<LocalBoxFuture<'static, ()>>>,
    rate_limit: RefCell<RateLimit>,
}

/// A burst, then one a minute: a flapping guest must not fill the management cluster's etcd.
const BURST: u32 = 50;
const EVENT_COST: Duration = Duration::from_secs(60);
/// No real object's name or UID is longer, and a guest's must not fill the queue's memory.
const MAX_REFERENCE_FIELD_BYTES: usize = 253;

impl EventRecorder {
    /// The future does the sending, and never completes while the recorder exists.
    pub fn new() -> (Self, impl Future<Output = ()>) {
        let (queue, mut queued) = mpsc::channel(BURST as usize);
        let sender = async move {
            while let Some(event) = queued.next().await {
                event.await;
            }
        };
        (
            Self {
                queue: RefCell::new(queue),
                rate_limit: RefCell::new(RateLimit::new(EVENT_COST * (BURST - 1))),
            },
            sender,
        )
    }

    /// Drops the Event, and its log line, if there have been too many.
    pub fn record<K: Resource<DynamicType = ()>>(&self, client: &Client, object: &K, event: Event) {
        let suffix = format!("{:x}", Utc::now().timestamp_nanos_opt().unwrap_or_default());
        self.enqueue(client, object.object_ref(&()), event, suffix);
    }

    /// Under a name that follows from its content, so that a restart does not repeat it.
    pub fn record_once(&self, client: &Client, subject: ObjectReference, event: Event) {
        let suffix = sha256(format!("{:?} {}", subject.uid, event.message))[..16].to_owned();
        self.enqueue(client, subject, event, suffix);
    }

    fn enqueue(&self, client: &Client, subject: ObjectReference, event: Event, suffix: String) {
        let fields = [&subject.namespace, &subject.name, &subject.uid, &subject.resource_version];
        let is_oversized = fields.into_iter().flatten().any(|field| field.len() > MAX_REFERENCE_FIELD_BYTES);
        let mut rate_limit = self.rate_limit.borrow_mut();
        if is_oversized || rate_limit.blocked_until().is_some() {
            return;
        }
        rate_limit.spend(EVENT_COST);
        _ = self.queue.borrow_mut().try_send(Box::pin(event.publish(client.clone(), subject, suffix)));
    }
}
