//! S3's `role-arn`: temporary credentials from AWS's token service.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::aws::{AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::{HttpRequest, HttpService};
use object_store::{CredentialProvider, Error, HeaderValue};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, StatusCode};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::http::Connector;

/// Half of the hour for which they are asked.
const RENEW_AFTER: Duration = Duration::from_secs(30 * 60);

#[derive(Clone)]
pub(super) struct Role {
    pub(super) arn: String,
    pub(super) external_id: Option<String>,
}

struct Session {
    role: Role,
    endpoint: String,
    region: String,
    /// Those with which the role is asked for.
    own: AwsCredentialProvider,
    connector: Connector,
    current: Mutex<Option<(Instant, Arc<AwsCredential>)>>,
}

impl Role {
    /// Without an `endpoint` it asks AWS in `region`.
    pub(super) fn credentials(
        self,
        own: AwsCredentialProvider,
        (endpoint, region): (Option<String>, String),
        connector: Connector,
    ) -> AwsCredentialProvider {
        let endpoint = endpoint.unwrap_or_else(|| format!("https://sts.{region}.amazonaws.com"));
        Arc::new(Session { role: self, endpoint, region, own, connector, current: Mutex::default() })
    }
}

impl Session {
    async fn assume(&self) -> object_store::Result<AwsCredential> {
        let fixed = "Action=AssumeRole&Version=2011-06-15&RoleSessionName=tiderace&DurationSeconds=3600";
        let form = url::form_urlencoded::Serializer::for_suffix(fixed.to_owned(), 0)
            .append_pair("RoleArn", &self.role.arn)
            .extend_pairs(self.role.external_id.iter().map(|id| ("ExternalId", id)))
            .finish();
        let mut request = HttpRequest::new(form.into());
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.endpoint.parse().map_err(failed)?;
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        let own = self.own.get_credential().await?;
        AwsAuthorizer::new(&own, "sts", &self.region).try_authorize(&mut request, None)?;

        let response = self.connector.call(request).await.map_err(failed)?;
        let status = response.status();
        let body = response.into_body().bytes().await.map_err(failed)?;
        let body = String::from_utf8_lossy(&body);
        // None of these values has a character that XML escapes, and each goes into a header.
        let field = |name| {
            let (value, _) = body.split_once(&format!("<{name}>"))?.1.split_once('<')?;
            Some(value.trim().to_owned()).filter(|value| value.bytes().all(|byte| byte.is_ascii_graphic()))
        };
        match (field("AccessKeyId"), field("SecretAccessKey")) {
            (Some(key_id), Some(secret_key)) => Ok(AwsCredential { key_id, secret_key, token: field("SessionToken") }),
            _ => {
                let cause = format!("cannot assume {}: {status} {}", self.role.arn, field("Code").unwrap_or_default());
                Err(match status {
                    StatusCode::FORBIDDEN => {
                        Error::PermissionDenied { path: self.endpoint.clone(), source: cause.into() }
                    }
                    _ => failed(cause),
                })
            }
        }
    }
}

fn failed(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: "STS", source: cause.into() }
}

#[async_trait]
impl CredentialProvider for Session {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        if let Some((_, credential)) = current.as_ref().filter(|(asked, _)| asked.elapsed() < RENEW_AFTER) {
            return Ok(credential.clone());
        }
        let (asked, credential) = (Instant::now(), Arc::new(self.assume().await?));
        *current = Some((asked, credential.clone()));
        Ok(credential)
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.role.arn)
    }
}
