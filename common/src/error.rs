use std::fmt::Display;
use std::sync::Arc;

/// The result of a call across a crate boundary.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure, sorted by what the caller should do about it. The message names the cause and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

/// What the caller should do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Try again later, from the last durable position. The outcome of the failed call may be unknown.
    Unavailable,
    /// A setting or an argument is wrong. Trying again cannot help.
    Invalid,
    /// The history that was asked for has been garbage-collected. Start from a later timestamp.
    Collected,
    /// Upstream bytes are malformed or fail their checksum.
    Corrupt,
    /// The upstream did something that cannot be replicated. An operator has to decide.
    Unsupported,
    /// A successor with a higher epoch has taken over. Stop.
    Fenced,
}

impl Error {
    /// An error of `kind` that reads as `message`.
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string().into() }
    }

    /// An error of kind [`ErrorKind::Unavailable`].
    pub fn unavailable(message: impl Display) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// An error of kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Puts `what` in front of the message and keeps the kind.
    #[must_use]
    pub fn context(self, what: impl Display) -> Self {
        Self::new(self.kind, format_args!("{what}: {}", self.message))
    }

    /// What to do about it.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether trying again later can help.
    pub fn is_retryable(&self) -> bool {
        self.kind == ErrorKind::Unavailable
    }
}
