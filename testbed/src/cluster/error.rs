//! What can go wrong for the owner of a cluster.

use std::net::SocketAddr;

use tiderace_common::Ts;
use tiderace_tikv::unstable::proto::kvrpcpb::KeyError;

/// The result of an operation on a cluster.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a cluster did not start or a transaction did not go through.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting that must be positive is not.
    #[error("the cluster option {0} must not be zero")]
    ZeroOption(&'static str),
    /// A setting is past its limit, which follows its name.
    #[error("the cluster option {0} must be at most {1}")]
    LargeOption(&'static str, &'static str),
    /// A port could not be opened.
    #[error("cannot listen on {addr}")]
    Listen {
        /// The address asked for.
        addr: SocketAddr,
        /// The system's answer.
        source: std::io::Error,
    },
    /// etcd's URL is malformed.
    #[error("etcd's URL must be http://HOST:PORT")]
    EtcdUrl,
    /// The certificate, key or client authority is unusable.
    #[error("invalid TLS settings")]
    Tls(#[source] tonic::transport::Error),
    /// Another transaction holds or has written a key. A new transaction may succeed.
    #[error("key {} is contended by the transaction that started at {other}", hex::encode(key))]
    Conflict {
        /// The key.
        key: bytes::Bytes,
        /// The other transaction's start ts.
        other: Ts,
    },
    /// TiKV would refuse the step, for instance the commit of a transaction that was rolled back.
    #[error("transaction refused: {0}")]
    Refused(String),
}

impl From<KeyError> for Error {
    fn from(error: KeyError) -> Self {
        if let Some(lock) = error.locked {
            Self::Conflict { key: lock.key, other: Ts(lock.lock_version) }
        } else if let Some(conflict) = error.conflict {
            Self::Conflict { key: conflict.key, other: Ts(conflict.conflict_ts) }
        } else if error.commit_ts_expired.is_some() {
            Self::Refused("a reader pushed the lock past the commit ts".into())
        } else if error.txn_not_found.is_some() {
            Self::Refused("the primary lock is gone".into())
        } else {
            Self::Refused(error.abort + &error.retryable)
        }
    }
}
