//! From a storage URI to a back end, with the parameters of TiDB's object-store library.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{Attribute, ObjectStore};
use percent_encoding::percent_decode_str;
use tiderace_common::{Error, Result};
use url::Url;

use super::Bucket;
use super::clouds::{Azure, Gcs, S3};
use super::failure::Secrets;
use crate::uri::{self, Params};

/// A checked storage URI.
#[derive(Clone)]
pub(crate) struct BucketConfig {
    /// Without its parameters.
    uri: String,
    /// The endpoint or the account that has the bucket, if the URI says.
    place: Option<String>,
    backend: Backend,
    prefix: Path,
    storage_class: Option<String>,
    secrets: Secrets,
}

#[derive(Clone)]
enum Backend {
    Local(PathBuf),
    S3(S3),
    Gcs(Gcs),
    Azure(Azure),
}

impl BucketConfig {
    /// Checks `text` without using the network or the disk. A parameter that the back end does not know is ignored.
    #[cfg(any(test, feature = "kafka"))]
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let url = uri::parse(text)?;
        Self::read(&url, &mut Params::new(&url))
    }

    /// Takes the back end's parameters out of `params`, which are those of `url`.
    pub(crate) fn read(url: &Url, params: &mut Params) -> Result<Self> {
        let path = percent_decode_str(url.path()).decode_utf8();
        let path = path.map_err(|_| Error::invalid("the path of a storage URI must be UTF-8"))?;
        if url.scheme() == "file" {
            if url.host().is_some() || path == "/" || path.contains('\0') {
                return Err(Error::invalid("write a directory as file:///absolute/path, with three slashes"));
            }
            return Ok(Self {
                uri: format!("file://{}", path.trim_end_matches('/')),
                place: None,
                backend: Backend::Local(PathBuf::from(&*path)),
                prefix: Path::default(),
                storage_class: None,
                secrets: Secrets::default(),
            });
        }
        let is_plain = |name: &&str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        let is_bare = url.port().is_none() && url.username().is_empty() && url.password().is_none();
        let bucket = url.host_str().filter(is_plain).filter(|name| is_bare && !name.trim_matches('.').is_empty());
        let bucket = bucket.ok_or_else(|| {
            Error::invalid(format_args!("the storage URI needs a bucket, as in {}://bucket/prefix", url.scheme()))
        })?;
        let prefix = Path::parse(path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"));
        let prefix = prefix.map_err(|error| Error::invalid(format_args!("the storage URI's prefix: {error}")))?;

        let mut options = Options::new(url, params);
        let endpoint = options.endpoint()?;
        let (scheme, class, backend) = match url.scheme() {
            "s3" => ("s3", "storage-class", Backend::S3(S3::read(bucket, endpoint.clone(), &mut options)?)),
            "gcs" | "gs" => ("gcs", "storage-class", Backend::Gcs(Gcs::read(bucket, endpoint.clone(), &mut options)?)),
            "azure" | "azblob" => {
                ("azure", "access-tier", Backend::Azure(Azure::read(bucket, endpoint.clone(), &mut options)?))
            }
            other => {
                return Err(Error::invalid(format_args!("the storage must be file, s3, gcs or azure, not {other:?}")));
            }
        };
        let place = match &backend {
            Backend::Azure(azure) if endpoint.is_none() => azure.account().map(str::to_owned),
            _ => endpoint.map(|url| url.as_str().trim_end_matches('/').to_owned()),
        };
        let uri = format!("{scheme}://{bucket}/{prefix}").trim_end_matches('/').to_owned();
        Ok(Self { uri, place, backend, prefix, storage_class: options.word(class)?, secrets: options.secrets })
    }

    /// Names the place, whatever the credentials.
    pub(crate) fn name(&self) -> String {
        self.place.as_ref().map_or_else(|| self.uri.clone(), |place| format!("{} at {place}", self.uri))
    }

    /// Where the object `key` is, as a consumer with its own endpoint and credentials needs it.
    #[cfg(feature = "kafka")]
    pub(crate) fn location(&self, key: &str) -> String {
        format!("{}/{key}", self.uri)
    }

    /// Connects, once, and checks that the bucket exists and may be read. A directory is created.
    pub(crate) async fn open(&self) -> Result<Bucket> {
        let bucket = self.connect().await;
        let bucket = bucket.map_err(|error| {
            Error::invalid(format_args!("cannot open {}: {}", self.name(), self.secrets.describe(&error)))
        })?;
        bucket.probe().await?;
        Ok(bucket)
    }

    async fn connect(&self) -> object_store::Result<Bucket> {
        let store: Arc<dyn ObjectStore> = match &self.backend {
            Backend::Local(root) => {
                let root = root.clone();
                Arc::new(tokio::task::spawn_blocking(move || open_directory(&root)).await??)
            }
            Backend::S3(s3) => Arc::new(s3.connect().await?),
            Backend::Gcs(gcs) => Arc::new(gcs.connect()?),
            Backend::Azure(azure) => Arc::new(azure.connect()?),
        };
        let mut bucket = Bucket::new(&self.name(), Arc::new(PrefixStore::new(store, self.prefix.clone())));
        bucket.attributes = self.storage_class.iter().map(|class| (Attribute::StorageClass, class.clone())).collect();
        bucket.secrets = self.secrets.clone();
        match &self.backend {
            Backend::Local(root) => bucket.directory = Some(root.clone()),
            Backend::S3(_) => bucket.creates_in_parts = true,
            Backend::Gcs(_) | Backend::Azure(_) => {}
        }
        Ok(bucket)
    }
}

fn open_directory(root: &std::path::Path) -> object_store::Result<LocalFileSystem> {
    let create = || {
        let missing = root.ancestors().take_while(|directory| !directory.exists()).count();
        std::fs::create_dir_all(root)?;
        root.ancestors().skip(1).take(missing).try_for_each(|parent| std::fs::File::open(parent)?.sync_all())
    };
    create().map_err(super::failure::of_disk)?;
    Ok(LocalFileSystem::new_with_prefix(root)?.with_fsync(true))
}

/// A back end's parameters. As in TiDB, `_` and case in a name do not matter, and `+` in a value is a plus sign.
pub(super) struct Options<'a> {
    /// The name as it was written, and the value.
    given: BTreeMap<String, (String, String)>,
    params: &'a mut Params,
    secrets: Secrets,
}

impl<'a> Options<'a> {
    fn new(url: &Url, params: &'a mut Params) -> Self {
        let query = url.query().unwrap_or_default().replace('+', "%2B");
        let mut given = BTreeMap::new();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()).into_owned() {
            given.entry(name.to_lowercase().replace('_', "-")).or_insert((name, value));
        }
        Self { given, params, secrets: Secrets::default() }
    }

    pub(super) fn text(&mut self, name: &str) -> Option<String> {
        let (written, value) = self.given.remove(name)?;
        self.params.text(&written, None::<&str>);
        if uri::hides(name, &value) {
            self.secrets.add(&value);
        }
        Some(value).filter(|value| !value.is_empty())
    }

    pub(super) fn path(&mut self, name: &str) -> Result<Option<String>> {
        self.text(name).map(|path| uri::check_path(name, &path).map(|()| path)).transpose()
    }

    /// A value that fits into an HTTP header.
    pub(super) fn word(&mut self, name: &str) -> Result<Option<String>> {
        match self.text(name) {
            Some(value) if !value.bytes().all(|byte| byte.is_ascii_graphic()) => {
                Err(Error::invalid(format_args!("storage parameter {name} must be ASCII without spaces")))
            }
            value => Ok(value),
        }
    }

    /// A [`word`](Self::word) that no error may show.
    pub(super) fn secret(&mut self, name: &str) -> Result<Option<String>> {
        let value = self.word(name)?;
        value.iter().for_each(|value| self.secrets.add(value));
        Ok(value)
    }

    pub(super) fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        let Some((written, _)) = self.given.remove(name) else { return Ok(None) };
        self.params.flag(&written, None)
    }

    pub(super) fn one_of(&mut self, name: &str, allowed: &[&str]) -> Result<Option<String>> {
        match self.text(name) {
            Some(value) if !allowed.contains(&value.as_str()) => Err(Error::invalid(format_args!(
                "storage parameter {name} must be one of {}, not {:?}",
                allowed.join(", "),
                uri::shown(name, &value)
            ))),
            value => Ok(value),
        }
    }

    pub(super) fn refuse(&mut self, name: &str, instead: &str) -> Result<()> {
        match self.text(name) {
            Some(_) => Err(Error::invalid(format_args!("storage parameter {name} is not supported: {instead}"))),
            None => Ok(()),
        }
    }

    fn endpoint(&mut self) -> Result<Option<Url>> {
        let Some(text) = self.text("endpoint") else { return Ok(None) };
        let is_plain = |url: &Url| {
            let rest = &url[url::Position::BeforeUsername..];
            matches!(url.scheme(), "http" | "https")
                && rest.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~:/[]".contains(&byte))
        };
        let url = Url::parse(&text).ok().filter(is_plain);
        url.map(Some).ok_or_else(|| {
            Error::invalid("storage parameter endpoint must be an http:// or https:// URL without a user or a query")
        })
    }
}
