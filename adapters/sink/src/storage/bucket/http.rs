//! The HTTP client of the cloud back ends.

use async_trait::async_trait;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};
use object_store::{ClientOptions, HeaderMap, HeaderValue};
use reqwest::Method;
use reqwest::header::IF_NONE_MATCH;
use url::Url;

use crate::https::{self, CONNECT_TIMEOUT};

#[derive(Clone, Debug)]
pub(super) struct Connector {
    client: reqwest::Client,
    /// Added to each PUT, after it has been signed.
    on_put: HeaderMap,
}

impl Connector {
    pub(super) fn new(endpoint: Option<&Url>, on_put: HeaderMap) -> object_store::Result<Self> {
        let client =
            || -> Result<_, Box<dyn std::error::Error + Send + Sync>> { Ok(https::client(endpoint)?.build()?) };
        let client = client().map_err(|source| object_store::Error::Generic { store: "HTTP", source })?;
        Ok(Self { client, on_put })
    }

    /// S3 names the region of the bucket at `url` even where it refuses the request.
    pub(super) async fn bucket_region(&self, url: &str) -> Option<String> {
        let response = self.client.head(url).timeout(2 * CONNECT_TIMEOUT).send().await.ok()?;
        Some(response.headers().get("x-amz-bucket-region")?.to_str().ok()?.to_owned())
    }
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Connector {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if request.method() == Method::PUT {
            request.headers_mut().extend(self.on_put.clone());
        }
        // Only new objects are uploaded in parts, and the library cannot make the last step conditional.
        if request.method() == Method::POST && request.uri().query().is_some_and(|it| it.starts_with("uploadId=")) {
            request.headers_mut().insert(IF_NONE_MATCH, HeaderValue::from_static("*"));
        }
        self.client.call(request).await
    }
}
