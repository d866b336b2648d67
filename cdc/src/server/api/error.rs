//! Errors as TiCDC's API gives them.

use std::fmt::Display;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tiderace_common::Error;

/// The status is 400 if one of these stands anywhere in the message.
const CLIENT_FAULTS: [&str; 14] = [
    "ErrAPIInvalidParam",
    "ErrSinkURIInvalid",
    "ErrStartTsBeforeGC",
    "ErrChangeFeedNotExists",
    "ErrChangeFeedAlreadyExists",
    "ErrTargetTsBeforeStartTs",
    "ErrTableIneligible",
    "ErrFilterRuleInvalid",
    "ErrChangefeedUpdateRefused",
    "ErrMySQLConnectionError",
    "ErrMySQLInvalidConfig",
    "ErrCaptureNotExist",
    "ErrSchedulerRequestFailed",
    "ErrActiveActiveTSOIndexIncompatible",
];

pub(super) type Reply<T = Response> = Result<T, ApiError>;

#[derive(Clone, Debug)]
pub(super) struct ApiError {
    pub status: StatusCode,
    /// Without `CDC:`.
    pub code: String,
    /// Begins with the code in brackets.
    pub message: String,
}

impl ApiError {
    pub(super) fn new(code: &str, cause: impl Display) -> Self {
        coded(code, cause).into()
    }

    pub(super) fn invalid(cause: impl Display) -> Self {
        Self::new("ErrAPIInvalidParam", cause)
    }

    pub(super) fn loading() -> Self {
        let error = Self::new("ErrServerIsNotReady", "the node is still reaching PD or loading the schema");
        error.with_status(StatusCode::SERVICE_UNAVAILABLE)
    }

    pub(super) fn body(&self) -> Value {
        json!({"error_msg": self.message, "error_code": format!("CDC:{}", self.code)})
    }

    pub(super) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// For the routes on which TiDB Operator takes 503 to mean that it should try again.
    pub(super) fn passing(error: Error) -> Self {
        if !error.is_retryable() {
            return error.into();
        }
        Self::new("ErrPDEtcdAPIError", error).with_status(StatusCode::SERVICE_UNAVAILABLE)
    }
}

pub(super) fn coded(code: &str, cause: impl Display) -> Error {
    Error::invalid(format_args!("[CDC:{code}]{cause}"))
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let code = error.code().unwrap_or("ErrInternalServerError").to_owned();
        let (tag, text) = (format!("[CDC:{code}]"), error.to_string());
        let message = format!("{tag}{}", text.replacen(&format!("{tag} "), &tag, 1).replacen(&tag, "", 1));
        let is_clients = CLIENT_FAULTS.iter().any(|fault| message.contains(&format!("CDC:{fault}")));
        let status = if is_clients { StatusCode::BAD_REQUEST } else { StatusCode::INTERNAL_SERVER_ERROR };
        Self { status, code, message }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = Json(self.body());
        // The copy is for the log.
        (self.status, axum::Extension(self), body).into_response()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn first_code_leads_and_any_decides_the_status() {
        for (text, status, message) in [
            ("etcd is away", 500, "[CDC:ErrInternalServerError]etcd is away"),
            ("sink x: [CDC:ErrMySQLConnectionError] no", 400, "[CDC:ErrMySQLConnectionError]sink x: no"),
            ("[CDC:ErrOuter]a [CDC:ErrSinkURIInvalid]b", 400, "[CDC:ErrOuter]a [CDC:ErrSinkURIInvalid]b"),
            ("[CDC:ErrInvalidReplicaConfig] no", 500, "[CDC:ErrInvalidReplicaConfig]no"),
        ] {
            let error = ApiError::from(Error::invalid(text));
            assert_eq!((error.status.as_u16(), error.message.as_str()), (status, message));
        }
    }
}
