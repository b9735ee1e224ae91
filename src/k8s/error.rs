//! Why a request failed, in words that are safe to publish.

use std::fmt;
use std::io::ErrorKind;
use std::time::Duration;

use http::StatusCode;

use crate::message::printable;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Refused(Refusal),
    #[error("no answer came in time")]
    Timeout,
    #[error("{0}")]
    Transport(&'static str),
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
        matches!(self, Self::Refused(refusal) if refusal.message.contains(text))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Refused(refusal) = self { refusal.retry_after } else { None }
    }

    /// Reduces a transport error to a fixed phrase. Its own text can hold a peer's, and varies
    /// from one attempt to the next, which would rewrite conditions.
    pub(super) fn transport(error: &(dyn std::error::Error + 'static)) -> Self {
        let mut next = Some(error);
        while let Some(cause) = next {
            let io = cause.downcast_ref::<std::io::Error>();
            let phrase = match (cause.downcast_ref::<rustls::Error>(), io.map(std::io::Error::kind)) {
                (Some(rustls::Error::InvalidCertificate(_)), _) => {
                    "the server's TLS certificate does not match the CA or the name, or has expired"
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
                _ if cause.to_string().starts_with("dns error") => "its host name does not resolve",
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
