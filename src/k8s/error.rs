//! Why a request failed, in words that are safe to publish.

use std::fmt;
use std::io::ErrorKind;
use std::time::Duration;

use http::StatusCode;
use rustls::AlertDescription;

use super::tls;
use crate::message::printable;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(Refusal),
    #[error("no answer came in time")]
    Timeout,
    #[error("{0}")]
    Transport(&'static str),
    #[error("{0}")]
    Certificate(String),
    #[error("through the proxy {0}, {1}")]
    ThroughProxy(String, Box<Error>),
    #[error("the reply exceeds the limit of {0}")]
    TooLarge(&'static str),
    #[error("the reply is not {0}")]
    Malformed(&'static str),
}

/// An error status from an API server.
#[derive(Clone, PartialEq)]
pub struct Refusal {
    pub(super) code: StatusCode,
    pub(super) retry_after: Option<Duration>,
    pub(super) message: String,
    /// A guest's words are never shown: they could be anything, a Secret's content included.
    pub(super) quotable: bool,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the API server answered {} {}",
            self.code.as_u16(),
            self.code.canonical_reason().unwrap_or("?")
        )?;
        match self.code {
            _ if self.quotable && !self.message.is_empty() => {
                write!(f, " ({})", printable(&self.message, 500))
            }
            StatusCode::UNAUTHORIZED => f.write_str(" (it does not accept the credentials)"),
            StatusCode::FORBIDDEN => f.write_str(" (the credentials lack permission, or a policy refused)"),
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    /// What the server would answer to a write that rests on an outdated read.
    pub(super) fn conflict() -> Self {
        Self::Refused(Refusal {
            code: StatusCode::CONFLICT,
            retry_after: None,
            message: String::new(),
            quotable: false,
        })
    }

    pub fn code(&self) -> Option<StatusCode> {
        if let Self::Refused(refusal) = self { Some(refusal.code) } else { None }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(StatusCode::NOT_FOUND)
    }

    /// The object changed since it was read, or exists already.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(StatusCode::CONFLICT)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(StatusCode::FORBIDDEN)
    }

    /// Whether the server's message, which a guest's error never shows, holds `text`.
    pub fn mentions(&self, text: &str) -> bool {
        self.server_message().contains(text)
    }

    /// For deciding what to do. It must not be shown.
    pub fn server_message(&self) -> &str {
        if let Self::Refused(refusal) = self { &refusal.message } else { "" }
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let Self::Refused(refusal) = self else { return None };
        refusal.retry_after.filter(|wait| !wait.is_zero())
    }

    /// Names the proxy, if the request went through one.
    pub(super) fn through(self, proxy: Option<&str>) -> Self {
        match proxy {
            Some(proxy) => Self::ThroughProxy(proxy.into(), Box::new(self)),
            None => self,
        }
    }

    /// Reduces a transport error to a fixed phrase. Its own text can hold a peer's, and varies
    /// from one attempt to the next, which would rewrite conditions.
    pub(super) fn transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let mut next = Some(error);
        while let Some(cause) = next {
            let io = cause.downcast_ref::<std::io::Error>();
            let phrase = match (cause.downcast_ref::<rustls::Error>(), io.map(std::io::Error::kind)) {
                (Some(rustls::Error::InvalidCertificate(cause)), _) => {
                    return Self::Certificate(tls::why_refused(cause));
                }
                // Such a server does not get as far as showing its certificate.
                (Some(rustls::Error::AlertReceived(AlertDescription::HandshakeFailure)), _) => {
                    "the server refused the TLS handshake. It may need a client certificate, or use an algorithm \
                     that Plimsoll does not support, such as an ECDSA P-521 key"
                }
                (Some(rustls::Error::AlertReceived(_)), _) => "the server refused the TLS handshake",
                (Some(_), _) => "the TLS handshake failed",
                (_, Some(ErrorKind::ConnectionRefused)) => "the connection was refused",
                (_, Some(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable)) => {
                    "there is no route to it"
                }
                (_, Some(ErrorKind::TimedOut)) => return Self::Timeout,
                _ if cause.is::<kube::client::AuthError>() => {
                    "the kubeconfig's credentials could not be refreshed"
                }
                _ if let Some(phrase) = phrase_for(&cause.to_string()) => phrase,
                _ => {
                    // `io::Error::source` skips the error that it wraps.
                    next = io.and_then(|io| io.get_ref()).map(|inner| inner as _).or(cause.source());
                    continue;
                }
            };
            return Self::Transport(phrase);
        }
        Self::Transport("the connection was lost")
    }
}

/// For the errors of hyper-util, which does not export their types.
fn phrase_for(text: &str) -> Option<&'static str> {
    let phrases = [
        ("dns error", "its host name does not resolve"),
        ("tunnel error: proxy authorization", "the proxy's login is missing or wrong"),
        ("tunnel error: unsuccessful", "the proxy refused to connect to the server"),
        ("SOCKS error", "the proxy refused the login, or to connect to the server"),
    ];
    // These wrap an error that says more.
    if text.contains("underlying connection") || text.contains("io error") {
        return None;
    }
    phrases.into_iter().find(|(start, _)| text.starts_with(start)).map(|(_, phrase)| phrase)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_management_clusters_words_are_quoted() {
        for (quotable, text) in [
            (true, "the API server answered 403 Forbidden (no\\nway)"),
            (
                false,
                "the API server answered 403 Forbidden (the credentials lack permission, or a policy refused)",
            ),
        ] {
            let refusal = Refusal {
                code: StatusCode::FORBIDDEN,
                retry_after: None,
                message: "no\nway".into(),
                quotable,
            };
            assert_eq!(Error::Refused(refusal).to_string(), text);
        }
    }

    #[test]
    fn a_transport_error_becomes_a_fixed_phrase() {
        for (error, phrase) in [
            (std::io::Error::from(ErrorKind::ConnectionRefused), "the connection was refused"),
            (ErrorKind::TimedOut.into(), "no answer came in time"),
            (std::io::Error::other(rustls::Error::DecryptError), "the TLS handshake failed"),
            (std::io::Error::other("the peer's own text"), "the connection was lost"),
        ] {
            assert_eq!(Error::transport(&error).to_string(), phrase);
        }
    }
}
