//! Writes row events straight in protobuf's wire format. Building the generated types first would cost about as
//! much as a client spends on reading them.

use prost::encoding::{encode_varint, encoded_len_varint};
use tiderace_tikv::unstable::proto::cdcpb::event::LogType;
use tiderace_tikv::unstable::proto::cdcpb::event::row::OpType;

const LENGTH_DELIMITED: u8 = 2;

/// A `cdcpb.Event.Row`.
#[derive(Clone, Copy, Default)]
pub(super) struct Row<'a> {
    pub(super) start_ts: u64,
    pub(super) commit_ts: u64,
    pub(super) kind: LogType,
    pub(super) op: OpType,
    pub(super) key: &'a [u8],
    pub(super) value: &'a [u8],
    pub(super) old_value: &'a [u8],
}

impl<'a> Row<'a> {
    pub(super) fn prewrite(start_ts: u64, key: &'a [u8], before: Option<&'a [u8]>, after: Option<&'a [u8]>) -> Self {
        let op = if after.is_some() { OpType::Put } else { OpType::Delete };
        let (value, old_value) = (after.unwrap_or_default(), before.unwrap_or_default());
        Self { start_ts, commit_ts: 0, kind: LogType::Prewrite, op, key, value, old_value }
    }

    /// The commit of this prewrite, at the next timestamp.
    pub(super) fn commit(self) -> Self {
        Self { commit_ts: self.start_ts + 1, kind: LogType::Commit, value: &[], old_value: &[], ..self }
    }

    fn numbers(&self) -> impl Iterator<Item = (u8, u64)> {
        let fields = [(1, self.start_ts), (2, self.commit_ts), (3, self.kind as u64), (4, self.op as u64)];
        fields.into_iter().filter(|(_, number)| *number != 0)
    }

    fn strings(&self) -> impl Iterator<Item = (u8, &'a [u8])> {
        [(5, self.key), (6, self.value), (7, self.old_value)].into_iter().filter(|(_, bytes)| !bytes.is_empty())
    }

    fn size(&self) -> usize {
        let numbers: usize = self.numbers().map(|(_, number)| number_size(number)).sum();
        numbers + self.strings().map(|(_, bytes)| nested_size(bytes.len())).sum::<usize>()
    }
}

/// Adds one event to an encoded `cdcpb.ChangeDataEvent`.
pub(super) fn append_event(message: &mut Vec<u8>, region: u64, request: u64, rows: &[Row<'_>]) {
    let entries = rows.iter().map(|row| nested_size(row.size())).sum();
    put_length(message, 1, number_size(region) + nested_size(entries) + number_size(request));
    put_number(message, 1, region);
    put_length(message, 3, entries);
    for row in rows {
        put_length(message, 1, row.size());
        row.numbers().for_each(|(field, number)| put_number(message, field, number));
        for (field, bytes) in row.strings() {
            put_length(message, field, bytes.len());
            message.extend_from_slice(bytes);
        }
    }
    put_number(message, 7, request);
}

fn number_size(number: u64) -> usize {
    1 + encoded_len_varint(number)
}

fn nested_size(length: usize) -> usize {
    number_size(length as u64) + length
}

fn put_number(out: &mut Vec<u8>, field: u8, number: u64) {
    out.push(field << 3);
    encode_varint(number, out);
}

fn put_length(out: &mut Vec<u8>, field: u8, length: usize) {
    out.push(field << 3 | LENGTH_DELIMITED);
    encode_varint(length as u64, out);
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use tiderace_tikv::unstable::proto::cdcpb::{ChangeDataEvent, Event, event};

    use super::*;

    #[test]
    fn bytes_are_those_of_the_generated_encoder() {
        let prewrite = Row::prewrite(1 << 60, b"key", Some(&[7; 300]), Some(b"new"));
        let rows = [prewrite, prewrite.commit(), Row::prewrite(5, b"gone", Some(b"old"), None)];
        let mut message = Vec::new();
        append_event(&mut message, 400, 2, &rows);

        let entries = Vec::from(rows.map(|row| event::Row {
            start_ts: row.start_ts,
            commit_ts: row.commit_ts,
            r#type: row.kind.into(),
            op_type: row.op.into(),
            key: row.key.to_vec().into(),
            value: row.value.to_vec().into(),
            old_value: row.old_value.to_vec().into(),
            ..Default::default()
        }));
        let event = Some(event::Event::Entries(event::Entries { entries }));
        let events = vec![Event { region_id: 400, request_id: 2, event, ..Default::default() }];
        assert_eq!(message, ChangeDataEvent { events, resolved_ts: None }.encode_to_vec());
    }
}
