//! The one error type that crosses crates.

use std::fmt::Display;
use std::sync::Arc;

const CODE_OPENING: &str = "[CDC:";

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
    /// Upstream bytes or stored data are malformed, or fail their checksum.
    Corrupt,
    /// The upstream did something that cannot be replicated, or stored data is in a newer release's format. An
    /// operator has to decide.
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

    /// Puts one of TiCDC's error codes in front of the message, as in `[CDC:ErrSinkURIInvalid] no host`, and keeps the
    /// kind. Tools that were written for TiCDC look for these.
    #[must_use]
    pub fn with_code(self, code: &str) -> Self {
        Self::new(self.kind, format_args!("{CODE_OPENING}{code}] {}", self.message))
    }

    /// Like [`with_code`](Self::with_code), unless the error has a more exact [`code`](Self::code) already.
    #[must_use]
    pub fn or_code(self, code: &str) -> Self {
        if self.code().is_some() { self } else { self.with_code(code) }
    }

    /// The first of TiCDC's error codes in the message, such as `ErrSinkURIInvalid`.
    pub fn code(&self) -> Option<&str> {
        let is_code = |code: &&str| !code.is_empty() && code.bytes().all(|byte| byte.is_ascii_alphanumeric());
        self.message.split(CODE_OPENING).skip(1).filter_map(|rest| Some(rest.split_once(']')?.0)).find(is_code)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_is_found_behind_context_and_only_an_explicit_one_overrides_it() {
        let error = Error::unavailable("no host").or_code("ErrInner").context("sink").or_code("ErrOuter");
        assert_eq!(error, Error::unavailable("sink: [CDC:ErrInner] no host"));
        assert_eq!(error.code(), Some("ErrInner"));
        assert_eq!(error.with_code("ErrOuter").code(), Some("ErrOuter"));
    }

    #[test]
    fn text_that_only_resembles_a_code_is_none() {
        for text in ["plain]", "[CDC:", "[CDC:]", "[CDC:a b]"] {
            assert_eq!(Error::invalid(text).code(), None, "{text}");
        }
        assert_eq!(Error::invalid("rule `[CDC:`: [CDC:ErrReal]x").code(), Some("ErrReal"));
    }
}
