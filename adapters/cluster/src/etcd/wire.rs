//! Keys, conditions and changes in etcd's terms.

use bytes::Bytes;
use tiderace_common::{Condition, Entry, Error, KeyChange, LeaseId, Result, Revision, Write};

use crate::proto::etcd::equality::{Expected, Field};
use crate::proto::etcd::operation::{Delete, Kind, Put};
use crate::proto::etcd::watch_response::Event;
use crate::proto::etcd::{Equality, Operation, Pair};

/// The first key and the end of the keys that begin with `prefix`.
pub(super) fn under(prefix: &str) -> (Bytes, Bytes) {
    match prefix.as_bytes() {
        [] => (Bytes::from_static(b"\0"), Bytes::from_static(b"\0")),
        // UTF-8 never holds 0xff.
        whole @ [most @ .., last] => (Bytes::copy_from_slice(whole), [most, &[last + 1]].concat().into()),
    }
}

pub(super) fn condition(condition: Condition) -> Result<Equality> {
    let (field, expected, (key, end)) = match condition {
        Condition::Created(key, at) => (Field::Created, Expected::Created(at.0), (key.into(), Bytes::new())),
        Condition::Modified(key, at) => (Field::Modified, Expected::Modified(at.0), (key.into(), Bytes::new())),
        Condition::Empty(prefix) => (Field::Created, Expected::Created(0), under(&prefix)),
        _ => return Err(Error::invalid("etcd's client does not know this kind of condition")),
    };
    Ok(Equality { field: field.into(), key, end, expected: Some(expected) })
}

pub(super) fn write(write: Write) -> Result<Operation> {
    let kind = match write {
        Write::Put(key, value, lease) => Kind::Put(Put { key: key.into(), value, lease: lease.unwrap_or_default().0 }),
        Write::Delete(key) => Kind::Delete(Delete { key: key.into(), end: Bytes::new() }),
        Write::Clear(prefix) => {
            let (key, end) = under(&prefix);
            Kind::Delete(Delete { key, end })
        }
        _ => return Err(Error::invalid("etcd's client does not know this kind of write")),
    };
    Ok(Operation { kind: Some(kind) })
}

pub(super) fn entry(pair: Pair) -> Entry {
    let key = String::from_utf8_lossy(&pair.key).into_owned();
    // Or an entry that is kept would keep its whole answer.
    let value = Bytes::copy_from_slice(&pair.value);
    let lease = (pair.lease != 0).then_some(LeaseId(pair.lease));
    Entry::new(key, value, Revision(pair.created), Revision(pair.modified), lease)
}

pub(super) fn change(event: Event) -> KeyChange {
    let entry = entry(event.pair.unwrap_or_default());
    if event.deleted { KeyChange::Deleted(entry.key, entry.modified) } else { KeyChange::Put(entry) }
}
