//! Where one changefeed of a run writes.

use std::fmt;
use std::sync::Arc;

use futures::future::BoxFuture;
use tiderace_common::{Result, Sink};

/// Opens a sink of the user's own.
pub(crate) type Opener = Arc<dyn Fn() -> BoxFuture<'static, Result<Arc<dyn Sink>>> + Send + Sync>;

/// Where one changefeed of a [`Run`](crate::Run) writes: a built-in sink, or one of your own.
#[derive(Clone)]
pub struct Destination(pub(crate) Kind);

#[derive(Clone)]
pub(crate) enum Kind {
    Uri(String),
    Own { name: String, open: Opener },
}

impl Destination {
    /// The built-in sink at a URI that `cdc run --sink-uri` takes. Each but `blackhole://` needs its cargo feature.
    pub fn uri(uri: impl Into<String>) -> Self {
        Self(Kind::Uri(uri.into()))
    }

    /// A [`Sink`] of your own, whose checkpoint is kept under `name`: letters and digits, in groups joined by `-`.
    ///
    /// `open` is called at the start, and again after each [retryable](crate::Error::is_retryable) failure, from which
    /// the changefeed resumes at its checkpoint. Any other error fails the changefeed.
    ///
    /// ```no_run
    /// use tiderace::{DdlEvent, Destination, Options, Result, Row, RowWrite, Run, Sink, async_trait};
    ///
    /// struct Printer;
    ///
    /// #[async_trait]
    /// impl Sink for Printer {
    ///     async fn write_rows(&self, writes: &[RowWrite]) -> Result<()> {
    ///         for write in writes {
    ///             for row in write.rows.iter().filter_map(|change| change.after()) {
    ///                 println!("{}", Row::new(write.rows.schema(), row).get::<i64>("id")?);
    ///             }
    ///         }
    ///         Ok(())
    ///     }
    ///
    ///     async fn write_ddl(&self, _: &DdlEvent) -> Result<()> {
    ///         Ok(())
    ///     }
    /// }
    ///
    /// # async fn example() -> Result<()> {
    /// let printer = Destination::sink("printer", || async { Ok(Printer) });
    /// let run = Run::start(Options::new(["http://127.0.0.1:2379"], "cdc-data"), [printer]).await?;
    /// run.replicate(std::future::pending()).await
    /// # }
    /// ```
    pub fn sink<S, F>(name: impl Into<String>, open: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        S: Sink + 'static,
        F: Future<Output = Result<S>> + Send + 'static,
    {
        let open: Opener = Arc::new(move || {
            let opening = open();
            Box::pin(async move { Ok(Arc::new(opening.await?) as Arc<dyn Sink>) })
        });
        Self(Kind::Own { name: name.into(), open })
    }
}

/// A URI's secrets are masked.
impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Uri(uri) => f.debug_tuple("Uri").field(&tiderace_sink::mask_uri(uri)).finish(),
            Kind::Own { name, .. } => f.debug_tuple("Sink").field(name).finish(),
        }
    }
}
