//! `/metrics`, `/healthz` and `/readyz`.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;

/// What keeps the process from doing its job, by part.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<BTreeMap<String, String>>>);

impl Readiness {
    pub fn block(&self, part: &str, cause: impl Into<String>) {
        self.blockers().insert(part.to_owned(), cause.into());
    }

    pub fn clear(&self, part: &str) {
        self.blockers().remove(part);
    }

    fn blockers(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

pub async fn serve(listener: TcpListener, readiness: Readiness) -> std::io::Result<()> {
    let routes = axum::Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readyz));
    axum::serve(listener, routes.with_state(readiness)).await
}

async fn readyz(State(readiness): State<Readiness>) -> (StatusCode, String) {
    let causes: String =
        readiness.blockers().iter().map(|(part, cause)| format!("{part}: {cause}\n")).collect();
    if causes.is_empty() {
        (StatusCode::OK, "ok\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, causes)
    }
}

async fn metrics() -> Response {
    match prometheus::TextEncoder::new().encode_to_string(&prometheus::gather()) {
        Ok(registered) => {
            let chunks = super::series::render().chain([registered]).map(Ok::<_, Infallible>);
            let body = Body::from_stream(futures::stream::iter(chunks));
            ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], body).into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
