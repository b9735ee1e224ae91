//! Why a pass over a payload did not get to the end.

use std::fmt::Display;

use plimsoll_api::conditions::reasons;

use crate::k8s::Error;

#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    /// `None` if nothing has failed, and there is only something to wait for.
    pub reason: Option<&'static str>,
    pub message: String,
    /// Whether waiting could be enough. A webhook that is starting fails requests for a while.
    pub may_pass: bool,
}

impl Obstacle {
    pub(super) fn wait(subject: impl Display, cause: impl Display) -> Self {
        Self { reason: None, message: format!("{subject}: {cause}."), may_pass: true }
    }

    pub(super) fn unhealthy(reason: &'static str, subject: impl Display, cause: impl Display) -> Self {
        Self { reason: Some(reason), ..Self::wait(subject, cause) }
    }

    pub(super) fn failure(reason: &'static str, subject: impl Display, cause: impl Display) -> Self {
        Self { may_pass: false, ..Self::unhealthy(reason, subject, cause) }
    }

    pub(super) fn refused(subject: impl Display, error: Error) -> Self {
        match error.code().map(|code| code.as_u16()) {
            Some(400 | 422) => Self::failure(reasons::UPDATE_PAYLOAD_RESOURCE_INVALID, subject, error),
            Some(401 | 403) => Self::failure(reasons::UPDATE_PAYLOAD_RESOURCE_FORBIDDEN, subject, error),
            Some(404) => Self::failure(
                reasons::UPDATE_PAYLOAD_RESOURCE_NOT_FOUND,
                subject,
                format!("{error}, so its namespace may be missing"),
            ),
            Some(409 | 429 | 500..) => Self::unhealthy(reasons::UPDATE_PAYLOAD_FAILED, subject, error),
            _ => Self::failure(reasons::UPDATE_PAYLOAD_FAILED, subject, error),
        }
    }
}
