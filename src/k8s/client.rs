//! The one client: every request has a deadline, and every reply a size limit.
//!
//! It is built from kube's layers rather than being kube's `Client`, which has neither, retries
//! unseen for minutes, and logs the bodies that it cannot decode.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use kube::client::ConfigExt;
use kube::client::middleware::{AuthLayer, BaseUriLayer, ExtraHeadersLayer};
use secrecy::ExposeSecret;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};
use tower::{ServiceBuilder, ServiceExt};

use super::error::Refusal;
use super::memory::{MAX_OBJECT_BYTES, MemoryBudgets, OBJECT_LIMIT, Reservation, check_decoded_size};
use super::patience::Patience;
use super::pool::{Peer, Pool, ReplyBody};
use super::server::{Body, Server};
use super::token_file::TokenFile;
use super::transport::Transport;
use super::{Error, batching, path, proxy};
use crate::telemetry;

const MAX_ERROR_BYTES: usize = 64 << 10;

pub const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io, application/json";
const USER_AGENT: &str = concat!("plimsoll/", env!("CARGO_PKG_VERSION"));

struct Endpoint {
    peer: Peer,
    deadline: Duration,
    base: BaseUriLayer,
    auth: Option<AuthLayer>,
    token_file: Option<TokenFile>,
    /// For messages.
    proxy: Option<String>,
    headers: ExtraHeadersLayer,
}

#[derive(Clone)]
pub struct Client {
    endpoint: Rc<Endpoint>,
    pool: Rc<Pool>,
    concurrency: Option<Rc<Semaphore>>,
    memory: MemoryBudgets,
    patience: Patience,
    is_periodic: bool,
}

impl Client {
    /// An error's outermost message is safe to show. Its sources may quote the kubeconfig.
    pub fn new(config: &kube::Config, peer: Peer, deadline: Duration) -> anyhow::Result<Self> {
        let mut config = config.clone();
        let mut token_file = None;
        if let Some(path) = config.auth_info.token_file.take() {
            let inline = config.auth_info.token.as_ref().map(ExposeSecret::expose_secret);
            token_file = Some(TokenFile::open(path.into(), inline)?);
            config.auth_info.token = None;
            config.auth_info.exec = None;
        }
        let pool = Pool::new(Transport::new(&config, deadline)?, peer, deadline);
        let endpoint = Endpoint {
            token_file,
            proxy: config.proxy_url.as_ref().map(proxy::name),
            peer,
            deadline,
            base: config.base_uri_layer(),
            auth: auth_layer(&config)?,
            headers: config.extra_headers_layer().context("its impersonation settings are unusable")?,
        };
        Ok(Self {
            pool: Rc::new(pool),
            endpoint: Rc::new(endpoint),
            concurrency: None,
            memory: MemoryBudgets::unlimited(),
            patience: Patience::NONE,
            is_periodic: false,
        })
    }

    /// The same server over new connections, which close with the last clone.
    pub fn reconnected(&self) -> Self {
        Self { pool: Rc::new(self.pool.another()), ..self.clone() }
    }

    /// A client whose clones make at most `width` calls at once, whatever other clients of the server are doing.
    pub fn with_concurrency(&self, width: usize) -> Self {
        Self { concurrency: Some(Rc::new(Semaphore::new(width))), ..self.clone() }
    }

    /// Whether a call would have to wait for its turn.
    pub fn is_saturated(&self) -> bool {
        self.concurrency.as_ref().is_some_and(|semaphore| semaphore.available_permits() == 0)
    }

    /// Waits for a turn. The client that it returns uses that turn for all of its calls.
    pub(super) async fn take_turn(&self) -> (Option<SemaphorePermit<'_>>, Self) {
        (self.permit().await, Self { concurrency: None, ..self.clone() })
    }

    async fn permit(&self) -> Option<SemaphorePermit<'_>> {
        self.concurrency.as_ref()?.acquire().await.ok()
    }

    /// A client whose clones share one guest's memory budgets.
    pub fn with_memory_limit(self) -> Self {
        Self { memory: MemoryBudgets::for_guest(), ..self }
    }

    /// A client whose calls and lists wait out a busy server. For commands: a daemon's loops back off by themselves.
    pub fn retrying(self) -> Self {
        Self { patience: Patience::COMMAND, ..self }
    }

    /// A client for calls on a timer, whose replies may wait for the next batch of I/O.
    pub fn periodic(self) -> Self {
        Self { is_periodic: true, ..self }
    }

    /// For objects from this server that a watch keeps.
    pub fn reserve_cache_memory(&self) -> Reservation {
        self.memory.cached.reserve()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        parse(&self.call(Method::GET, path, JSON, None).await?)
    }

    /// `None` if the object does not exist.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        unless_missing(self.get(path).await)
    }

    /// Like [`Self::find`], but asks for nothing except `metadata`.
    pub async fn find_metadata<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Error> {
        unless_missing(self.call(Method::GET, path, METADATA, None).await.and_then(|body| parse(&body)))
    }

    pub async fn create(&self, collection: &str, manager: &str, object: &Value) -> Result<Vec<u8>, Error> {
        self.write(Method::POST, collection, manager, JSON, object).await
    }

    pub async fn merge_patch(&self, path: &str, manager: &str, patch: &Value) -> Result<Vec<u8>, Error> {
        self.write(Method::PATCH, path, manager, "application/merge-patch+json", patch).await
    }

    pub async fn json_patch(&self, path: &str, manager: &str, patch: &Value) -> Result<Vec<u8>, Error> {
        self.write(Method::PATCH, path, manager, "application/json-patch+json", patch).await
    }

    /// Takes over any field that another manager holds.
    pub async fn server_side_apply(
        &self,
        path: &str,
        manager: &str,
        object: &Value,
    ) -> Result<Vec<u8>, Error> {
        self.write(
            Method::PATCH,
            &path::with(path, "force", "true"),
            manager,
            "application/apply-patch+yaml",
            object,
        )
        .await
    }

    /// Deletes the object with this UID, and no later one of the same name. It may be gone already.
    pub async fn delete(&self, path: &str, uid: Option<&str>) -> Result<(), Error> {
        let options = serde_json::json!({"preconditions": {"uid": uid}, "propagationPolicy": "Background"});
        unless_missing(self.call(Method::DELETE, path, JSON, Some((JSON, &options))).await).map(drop)
    }

    async fn write(
        &self,
        method: Method,
        path: &str,
        manager: &str,
        type_: &str,
        body: &Value,
    ) -> Result<Vec<u8>, Error> {
        self.call(method, &path::with(path, "fieldManager", manager), JSON, Some((type_, body))).await
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Vec<u8>, Error> {
        let _permit = self.permit().await;
        let mut patience = self.patience;
        // Boxed, so that a cluster at rest does not carry the state of every request that it could make.
        Box::pin(patience.retry(|| self.attempt(&method, path, accept, body))).await
    }

    async fn attempt(
        &self,
        method: &Method,
        path: &str,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Vec<u8>, Error> {
        if !self.is_periodic {
            batching::suspend();
        }
        let mut request = Request::builder().method(method).uri(path).header(header::ACCEPT, accept);
        if let Some((content_type, _)) = body {
            request = request.header(header::CONTENT_TYPE, content_type);
        }
        let body = body.map(|(_, body)| body.to_string().into()).unwrap_or_default();
        let whole = async {
            let reply = self.send(method.as_str(), request, body).await?;
            self.read(reply.into_body(), MAX_OBJECT_BYTES).await
        };
        tokio::time::timeout(self.endpoint.deadline * 2, whole).await.unwrap_or(Err(Error::Timeout))
    }

    async fn read(&self, mut body: ReplyBody, limit: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        let memory = self.memory.in_flight.reserve();
        while let Some(chunk) = body.next_chunk().await? {
            if bytes.len() + chunk.len() > limit {
                return Err(Error::TooLarge(OBJECT_LIMIT));
            }
            bytes.extend_from_slice(&chunk);
            memory.resize(bytes.capacity())?;
        }
        Ok(bytes)
    }

    async fn send(
        &self,
        verb: &str,
        mut request: http::request::Builder,
        body: Bytes,
    ) -> Result<Response<ReplyBody>, Error> {
        if let Some(file) = &self.endpoint.token_file {
            request = request.header(header::AUTHORIZATION, file.authorization());
        }
        let request = request.header(header::USER_AGENT, USER_AGENT).body(Full::new(body));
        let request = request.map_err(|_| Error::Transport("the request does not fit in a URL"))?;
        let endpoint = &self.endpoint;
        let service = ServiceBuilder::new()
            .layer(&endpoint.base)
            .option_layer(endpoint.auth.as_ref())
            .layer(&endpoint.headers)
            .service_fn(|request| self.pool.send(request));
        let deadline = tokio::time::Instant::now() + endpoint.deadline;
        let reply = match tokio::time::timeout_at(deadline, service.oneshot(request)).await {
            Ok(reply) => reply.map_err(|error| Error::transport(&*error)),
            Err(_) => Err(Error::Timeout),
        };
        let reply = reply.map_err(|error| error.through(endpoint.proxy.as_deref()));
        let peer = if endpoint.peer == Peer::Guest { "guest" } else { "management" };
        let code = reply.as_ref().ok().map(Response::status);
        // A guest could otherwise make a series of every number.
        let label =
            code.as_ref().map_or("error", |code| code.canonical_reason().map_or("other", |_| code.as_str()));
        telemetry::process::requested(peer, verb, label);

        let (head, body) = reply?.into_parts();
        if head.status.is_success() {
            return Ok(Response::from_parts(head, body));
        }
        let seconds =
            head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let body = tokio::time::timeout_at(deadline, self.read(body, MAX_ERROR_BYTES)).await;
        Err(self.refusal(code, seconds, &body.ok().and_then(Result::ok).unwrap_or_default()))
    }

    fn refusal(&self, code: Option<StatusCode>, retry_after: Option<u32>, body: &[u8]) -> Error {
        let status: kube::core::Status = parse(body).unwrap_or_default();
        let in_status = status.details.as_ref().map(|details| details.retry_after_seconds);
        let retry_after = retry_after.or(in_status.filter(|seconds| *seconds > 0));
        // A refused eviction names its disruption budget only in a cause.
        let causes = status.details.iter().flat_map(|details| &details.causes).map(|cause| &*cause.message);
        let budget = causes.take(1).filter(|_| code == Some(StatusCode::TOO_MANY_REQUESTS));
        let message = Vec::from_iter([&*status.message].into_iter().chain(budget)).join(" ");
        Error::Refused(Refusal {
            code: code
                .or(StatusCode::from_u16(status.code).ok())
                .unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            retry_after: retry_after.map(|seconds| Duration::from_secs(seconds.into())),
            message,
            quotable: self.endpoint.peer == Peer::Management,
        })
    }
}

impl Server for Client {
    async fn stream(&self, verb: &str, path: &str, accept: &str) -> Result<Body, Error> {
        let request = Request::get(path).header(header::ACCEPT, accept);
        let body = Box::pin(self.send(verb, request, Bytes::new())).await?.into_body();
        let next = async |mut body: ReplyBody| Ok(body.next_chunk().await?.map(|chunk| (chunk, body)));
        Ok(Box::pin(futures::stream::try_unfold(body, next)))
    }

    fn refusal_in(&self, status: &[u8]) -> Error {
        self.refusal(None, None, &status[..status.len().min(MAX_ERROR_BYTES)])
    }

    fn is_http2(&self) -> bool {
        self.pool.is_http2()
    }

    fn memory(&self) -> &MemoryBudgets {
        &self.memory
    }

    fn patience(&self) -> Patience {
        self.patience
    }
}

/// kube panics if a plugin gives a token that does not fit in a header, and has no way to ask for it first.
fn auth_layer(config: &kube::Config) -> anyhow::Result<Option<AuthLayer>> {
    let build = || config.auth_layer().context("its credentials are unusable");
    if config.auth_info.exec.is_none() && config.auth_info.auth_provider.is_none() {
        return build();
    }
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(|_| {}));
    let layer = std::panic::catch_unwind(std::panic::AssertUnwindSafe(build));
    std::panic::set_hook(report_panic);
    layer.ok().context("its credential plugin's token holds characters that a token cannot")?
}

/// The parser's message is dropped, because it quotes the body.
pub fn parse<'a, T: serde::Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    check_decoded_size(body)?;
    skim(body)
}

/// For a type that keeps only a few strings, and so cannot take much memory whatever the body holds.
pub fn skim<'a, T: serde::Deserialize<'a>>(body: &'a [u8]) -> Result<T, Error> {
    // Checking all of it for UTF-8 at once is faster than the parser's check of each string.
    let parsed = str::from_utf8(body).ok().and_then(|text| serde_json::from_str(text).ok());
    parsed.ok_or(Error::Malformed("the JSON that was asked for"))
}

fn unless_missing<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.is_not_found() => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[test]
fn a_reply_that_is_not_utf8_is_refused_even_in_a_field_that_is_ignored() {
    #[derive(serde::Deserialize)]
    struct Nothing {}
    assert!(skim::<Nothing>(b"{\"ignored\": \"\xc3\xa9\"}").is_ok());
    assert!(skim::<Nothing>(b"{\"ignored\": \"\xe9\"}").is_err());
}
