//! A store in memory that fails or kills its writer on demand, and checks the order of the writes that get through.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{FutureExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    None,
    Refuse,
    /// The write takes effect, and the writer is told that it failed.
    LoseAnswer,
    /// The writer gets no further. The test then drops it.
    KillBefore,
    KillAfter,
}

/// Chooses the fault of the write to a key.
type Plan = Box<dyn FnMut(&str) -> Fault + Send>;

#[derive(Clone, Default)]
pub(super) struct Store {
    memory: Arc<InMemory>,
    plan: Arc<Mutex<Option<Plan>>>,
    pub(super) killed: Arc<Notify>,
    /// The keys of the writes that took effect.
    pub(super) log: Arc<Mutex<Vec<String>>>,
}

impl Store {
    pub(super) fn plan(&self, plan: impl FnMut(&str) -> Fault + Send + 'static) {
        *self.plan.lock() = Some(Box::new(plan));
    }

    pub(super) fn plant(&self, key: &str, content: &str) {
        self.memory.put(&Path::parse(key).unwrap(), content.to_owned().into()).now_or_never().unwrap().unwrap();
    }

    pub(super) fn remove(&self, key: &str) {
        self.memory.delete(&Path::parse(key).unwrap()).now_or_never().unwrap().unwrap();
    }

    pub(super) fn objects(&self) -> BTreeMap<String, String> {
        let read = |object: ObjectMeta| async move {
            let content = self.memory.get(&object.location).await?.bytes().await?;
            Ok((object.location.to_string(), String::from_utf8(content.into()).unwrap()))
        };
        self.memory.list(None).and_then(read).try_collect().now_or_never().unwrap().unwrap()
    }

    fn has(&self, key: &str) -> bool {
        self.memory.head(&Path::parse(key).unwrap()).now_or_never().unwrap().is_ok()
    }

    fn check(&self, key: &str, content: &PutPayload, mode: &PutMode) {
        if let Some(directory) = key.strip_suffix("/meta/CDC.index") {
            let name = String::from_utf8(content.iter().flatten().copied().collect()).unwrap();
            assert!(self.has(&format!("{directory}/{}", name.trim_end())), "{key} comes before {name}");
        } else if key != "metadata" {
            assert_eq!(*mode, PutMode::Create, "{key} could be replaced");
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the faulty store")
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[async_trait]
impl ObjectStore for Store {
    async fn put_opts(&self, path: &Path, content: PutPayload, options: PutOptions) -> Result<PutResult> {
        // Lets the writes of other tables come between.
        tokio::task::yield_now().await;
        self.check(path.as_ref(), &content, &options.mode);
        let fault = self.plan.lock().as_mut().map_or(Fault::None, |plan| plan(path.as_ref()));
        let mut outcome = None;
        if !matches!(fault, Fault::Refuse | Fault::KillBefore) {
            let put = self.memory.put_opts(path, content, options).await;
            self.log.lock().extend(put.is_ok().then(|| path.to_string()));
            outcome = Some(put).filter(|_| fault == Fault::None);
        }
        if matches!(fault, Fault::KillBefore | Fault::KillAfter) {
            self.killed.notify_one();
            std::future::pending::<()>().await;
        }
        outcome.unwrap_or_else(|| Err(Error::Generic { store: "test", source: "injected fault".into() }))
    }

    async fn put_multipart_opts(&self, path: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(Upload { store: self.clone(), path: path.clone(), parts: Vec::new() }))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.memory.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.memory.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.memory.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.memory.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        panic!("{from} is copied")
    }
}

/// Only its last step can fail.
#[derive(Debug)]
struct Upload {
    store: Store,
    path: Path,
    parts: Vec<PutPayload>,
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        self.store.log.lock().push(format!("part of {} bytes", part.content_length()));
        self.parts.push(part);
        Box::pin(async { Ok(()) })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let content = self.parts.drain(..).flatten().collect();
        self.store.put_opts(&self.path, content, PutMode::Create.into()).await
    }

    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}
