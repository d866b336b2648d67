//! How a request can fail, and when it is tried again.

use std::time::Duration;

use tiderace_common::{Error, ErrorKind, UserData};

/// The server's error numbers that the sink acts on.
pub(super) mod code {
    pub(crate) const ACCESS_DENIED: u16 = 1045;
    pub(crate) const UNKNOWN_DATABASE: u16 = 1049;
    pub(crate) const UNKNOWN_COLUMN: u16 = 1054;
    pub(crate) const DUPLICATE_ENTRY: u16 = 1062;
    pub(crate) const UNCLASSIFIED: u16 = 1105;
    pub(crate) const NO_SUCH_TABLE: u16 = 1146;
    pub(crate) const UNKNOWN_VARIABLE: u16 = 1193;
    pub(crate) const LOCK_WAIT_TIMEOUT: u16 = 1205;
    pub(crate) const DEADLOCK: u16 = 1213;
    pub(crate) const UNKNOWN_TIME_ZONE: u16 = 1298;
    pub(crate) const INVALID_VIEW: u16 = 1356;
    pub(crate) const WRITE_CONFLICT: u16 = 9007;
}

pub(super) type Attempt<T> = Result<T, Failure>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    /// The server answered with an error.
    #[error("error {code}: {}", marked(*.code, .message))]
    Server { code: u16, message: String },
    /// No answer came, so the request may or may not take effect.
    #[error("{0}")]
    Lost(String),
    /// The sink itself found that it cannot go on.
    #[error(transparent)]
    Final(#[from] Error),
}

impl Failure {
    pub(super) fn code(&self) -> Option<u16> {
        match self {
            Self::Server { code, .. } => Some(*code),
            Self::Lost(_) | Self::Final(_) => None,
        }
    }

    pub(super) fn is_missing_object(&self) -> bool {
        matches!(self.code(), Some(code::UNKNOWN_DATABASE | code::NO_SUCH_TABLE))
    }

    /// Whether the cause lies in the server's condition, and not in the request.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Lost(_) => true,
            Self::Final(_) => false,
            Self::Server { code, .. } => matches!(
                code,
                // Out of disk, memory, threads or connections.
                3 | 1021 | 1030 | 1037 | 1038 | 1040 | 1041 | 1114 | 1135 | 1203 | 1226 | 1637
                // Shutting down, killed or cut off.
                | 1047 | 1053 | 1152 | 1154..=1161 | 1184 | 1317 | 1927 | 3024 | 3032 | 3169 | 4031
                // Lost to another transaction, or failed to commit.
                | 1020 | 1180 | 1181 | 1205 | 1213 | 1297 | 1412 | 1614 | 3058 | 3100 | 3101
                // Read-only, as during a failover.
                | 1290 | 1792 | 1836
                // A proxy lost its server.
                | 2002 | 2003 | 2006 | 2013
                // TiDB: unclassified, retryable transactions, schema changes, PD and TiKV.
                | 1105 | 8002 | 8005 | 8022 | 8027 | 8028 | 8175 | 9001..=9013
            ),
        }
    }

    pub(super) fn into_error(self) -> Error {
        let kind = match &self {
            Self::Final(error) => return error.clone(),
            _ if self.is_transient() => ErrorKind::Unavailable,
            // A privilege is missing, or the login is refused.
            Self::Server {
                code: 1044 | 1045 | 1130 | 1142 | 1143 | 1227 | 1698 | 1820 | 1862 | 3118 | 3159, ..
            } => ErrorKind::Invalid,
            _ => ErrorKind::Unsupported,
        };
        Error::new(kind, self)
    }
}

/// A server's message can quote keys, values or the statement, except for those that are known not to.
fn marked(code: u16, message: &str) -> String {
    let quotes_no_data = matches!(
        code,
        // Logins and privileges.
        1044 | 1045 | 1130 | 1142 | 1143 | 1227 | 1698 | 1820 | 1862 | 3118 | 3159
        // Objects that exist already, or do not.
        | 1007 | 1008 | 1049 | 1050 | 1051 | 1054 | 1060 | 1061 | 1091 | 1146 | 1193 | 1812
        // The server's condition.
        | 1040 | 1053 | 1114 | 1153 | 1205 | 1213 | 1290 | 1317 | 1836
    );
    if quotes_no_data { message.to_owned() } else { UserData(message).to_string() }
}

/// Puts TiCDC's `code` in front, unless the cause is that a later term has begun.
pub(super) fn coded(code: &str, error: Error) -> Error {
    if error.kind() == ErrorKind::Fenced { error } else { error.with_code(code) }
}

impl From<mysql_async::Error> for Failure {
    fn from(error: mysql_async::Error) -> Self {
        match error {
            mysql_async::Error::Server(error) => Self::Server { code: error.code, message: error.message },
            mysql_async::Error::Io(mysql_async::IoError::Io(error)) => Self::Lost(error.to_string()),
            error => Self::Lost(error.to_string()),
        }
    }
}

/// The attempts that one operation has left.
pub(super) struct Retry {
    left: u32,
    delay: Duration,
}

impl Retry {
    /// Eight attempts, over about eleven seconds.
    pub(super) fn new() -> Self {
        Self { left: 7, delay: Duration::from_millis(100) }
    }

    /// Waits before the next attempt, or returns the failure if it ends the operation.
    pub(super) async fn after(&mut self, failure: Failure) -> Attempt<()> {
        if !failure.is_transient() || self.left == 0 {
            return Err(failure);
        }
        tracing::warn!(%failure, delay = ?self.delay, "a request to the downstream will be retried");
        tokio::time::sleep(self.delay).await;
        self.left -= 1;
        self.delay = (self.delay * 2).min(Duration::from_secs(5));
        Ok(())
    }
}

/// Runs `attempt`, which has to be safe to repeat, until it succeeds or the attempts run out.
pub(super) async fn retry<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Attempt<T>>,
{
    let mut retry = Retry::new();
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(failure) => retry.after(failure).await.map_err(Failure::into_error)?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_that_may_quote_a_row_is_marked() {
        let shown = |code, message: &str| Failure::Server { code, message: message.into() }.to_string();
        assert_eq!(shown(1062, "Duplicate entry '›'"), "error 1062: ‹Duplicate entry '››'›");
        assert_eq!(shown(1146, "Table 'd.t' doesn't exist"), "error 1146: Table 'd.t' doesn't exist");
    }

    #[tokio::test(start_paused = true)]
    async fn only_transient_failures_are_retried_and_not_for_ever() {
        for (code, attempts, kind) in [
            (code::DEADLOCK, 8, ErrorKind::Unavailable),
            (code::NO_SUCH_TABLE, 1, ErrorKind::Unsupported),
            (code::ACCESS_DENIED, 1, ErrorKind::Invalid),
        ] {
            let mut made = 0;
            let result = retry(|| {
                made += 1;
                async { Err::<(), _>(Failure::Server { code, message: String::new() }) }
            });
            assert_eq!(result.await.unwrap_err().kind(), kind);
            assert_eq!(made, attempts);
        }
    }
}
