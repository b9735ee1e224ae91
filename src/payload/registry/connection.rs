//! Requests to one repository, under one login: tokens, retries, and the true cause of a failure.

use std::cell::RefCell;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use chrono::{DateTime, Utc};
use reqwest::header::{ACCEPT, RETRY_AFTER, WWW_AUTHENTICATE};
use reqwest::{RequestBuilder, Response, StatusCode};
use serde::Deserialize;

use super::Image;
use super::pull_secret::Login;
use crate::k8s::{Backoff, batching};

const TIMEOUT: Duration = Duration::from_secs(30);
const TIMED_OUT: &str = "the registry did not answer in time";
const MAX_TOKEN_BYTES: usize = 1 << 20;
const ATTEMPTS: usize = 4;
/// The most that one request waits between its attempts, in all. A longer wait is the caller's.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// A failure that is expected to pass.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{server} is {} ({status})", if .status.is_server_error() { "unavailable" } else { "enforcing a rate limit" })]
pub struct Unavailable {
    server: &'static str,
    status: StatusCode,
    pub retry_after: Option<Duration>,
}

/// A failure that another login may not meet.
#[derive(Debug, thiserror::Error)]
pub(super) enum Denied {
    #[error("the registry does not accept the pull secret")]
    Login,
    #[error("the registry needs a login, and no pull secret has an entry for the image")]
    Anonymous,
    #[error("the registry has no such image, or does not show it to this login")]
    NotFound,
}

pub(super) struct Connection {
    client: reqwest::Client,
    /// Up to `/v2/`.
    api: String,
    repository: String,
    login: Login,
    token: RefCell<Option<String>>,
}

impl Connection {
    pub async fn open(image: &Image, login: &Login, is_plain_http: bool) -> Result<Self> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("plimsoll/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(TIMEOUT)
            .read_timeout(TIMEOUT);
        // It reads the system's CA certificates.
        let client = tokio::task::spawn_blocking(|| builder.build()).await?;
        let connection = Self {
            client: client.context("cannot set up TLS for registries")?,
            api: format!("{}://{}/v2/", if is_plain_http { "http" } else { "https" }, image.host_to_dial()),
            repository: image.repository().into(),
            login: login.clone(),
            token: RefCell::default(),
        };
        let reply = send("the registry", || connection.client.get(&connection.api)).await?;
        connection.answer_challenge(&reply).await?;
        Ok(connection)
    }

    /// `path` is within the repository.
    pub async fn get(&self, path: &str, accept: &str) -> Result<Response> {
        let request = || {
            let request =
                self.client.get(format!("{}{}/{path}", self.api, self.repository)).header(ACCEPT, accept);
            match &*self.token.borrow() {
                Some(token) => request.bearer_auth(token),
                None => self.with_login(request),
            }
        };
        let mut reply = send("the registry", request).await?;
        // A token can expire during a pull. A server that we were redirected to never gets the login.
        if reply.url().as_str().starts_with(&self.api) && self.answer_challenge(&reply).await? {
            reply = send("the registry", request).await?;
        }
        self.successful("the registry", reply)
    }

    /// Fetches a token if `reply` asks for one, and returns whether it did.
    async fn answer_challenge(&self, reply: &Response) -> Result<bool> {
        #[derive(Default, Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let Some((realm, service)) = bearer_challenge(reply) else { return Ok(false) };
        let scope = format!("repository:{}:pull", self.repository);
        let query = [("scope", Some(scope)), ("service", service)];
        let server = "the registry's token server";
        let reply = send(server, || self.with_login(self.client.get(&realm).query(&query))).await?;
        let body = read_body(self.successful(server, reply)?, MAX_TOKEN_BYTES).await?;
        let grant: Grant = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
        let token = grant.token.filter(|token| !token.is_empty()).or(grant.access_token);
        self.token.replace(Some(token.with_context(|| format!("{server} gave no token"))?));
        Ok(true)
    }

    fn with_login(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.login {
            Login::Basic { user, password } => request.basic_auth(user, Some(password)),
            Login::Anonymous => request,
        }
    }

    fn successful(&self, server: &str, reply: Response) -> Result<Response> {
        match reply.status().as_u16() {
            200 => Ok(reply),
            401 | 403 if self.login == Login::Anonymous => bail!(Denied::Anonymous),
            401 | 403 => bail!(Denied::Login),
            404 => bail!(Denied::NotFound),
            _ => bail!("{server} answered {}", reply.status()),
        }
    }
}

/// The realm and service to ask for a token.
fn bearer_challenge(reply: &Response) -> Option<(String, Option<String>)> {
    if reply.status() != StatusCode::UNAUTHORIZED {
        return None;
    }
    let headers = reply.headers().get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok());
    let mut challenges = headers.flat_map(http_auth::ChallengeParser::new).flatten();
    let bearer = challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |wanted: &str| {
        let (_, value) = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
        Some(value.to_unescaped())
    };
    Some((parameter("realm")?, parameter("service")))
}

/// Retries a 429 or a 5xx, never sooner than `Retry-After` asks.
async fn send(server: &'static str, request: impl Fn() -> RequestBuilder) -> Result<Response> {
    let mut backoff = Backoff::up_to(MAX_WAIT);
    let mut waited = Duration::ZERO;
    let mut attempt = 1;
    loop {
        batching::suspend();
        let reply = tokio::time::timeout(TIMEOUT, request().send()).await.map_err(|_| anyhow!(TIMED_OUT))?;
        let reply = reply.map_err(|error| explain(server, &error))?;
        let status = reply.status();
        if status != StatusCode::TOO_MANY_REQUESTS && !status.is_server_error() {
            return Ok(reply);
        }
        let header = reply.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let retry_after = header.and_then(|text| parse_retry_after(text, Utc::now()));
        let delay = backoff.delay() + retry_after.unwrap_or_default();
        waited += delay;
        if attempt == ATTEMPTS || waited > MAX_WAIT {
            bail!(Unavailable { server, status, retry_after });
        }
        attempt += 1;
        tokio::time::sleep(delay).await;
    }
}

/// Seconds or a date. At most an hour counts, so that a registry cannot keep us away for good.
fn parse_retry_after(text: &str, now: DateTime<Utc>) -> Option<Duration> {
    let until_date = || (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - now).to_std().ok();
    let wait = text.parse().ok().map(Duration::from_secs).or_else(until_date)?;
    Some(wait.min(Duration::from_secs(3600)))
}

/// `None` as soon as it is longer than `limit`.
pub(super) async fn read_body(mut reply: Response, limit: usize) -> Result<Option<Vec<u8>>> {
    let read = async {
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(|error| explain("the registry", &error))? {
            body.extend_from_slice(&chunk);
            if body.len() > limit {
                return Ok(None);
            }
        }
        Ok(Some(body))
    };
    tokio::time::timeout(TIMEOUT, read).await.map_err(|_| anyhow!(TIMED_OUT))?
}

fn explain(server: &str, error: &reqwest::Error) -> anyhow::Error {
    if error.is_timeout() {
        anyhow!(TIMED_OUT)
    } else if error.is_connect() {
        anyhow!("cannot connect to {server}, or it does not speak HTTPS that we trust")
    } else {
        anyhow!("the answer of {server} was cut short, or makes no sense")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
        for (text, seconds) in [
            ("7", Some(7)),
            ("Thu, 01 Jan 1970 00:01:00 GMT", Some(60)),
            ("18446744073709551615", Some(3600)),
            ("soon", None),
        ] {
            assert_eq!(parse_retry_after(text, DateTime::UNIX_EPOCH), seconds.map(Duration::from_secs));
        }
    }
}
