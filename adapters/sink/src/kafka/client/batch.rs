//! Record batches, in Kafka's format version 2.

use std::io::{self, Write};
use std::sync::Arc;

use bytes::BufMut;
use crc_fast::CrcAlgorithm;
use jiff::Timestamp;

use super::producer::Receipt;
use crate::codec::Message;
use crate::codec::avro::binary::long as put_varint;

/// It counts towards a topic's limit.
const HEADER: usize = 61;
/// Where in the header the checksum stands. It covers all that follows it.
const CHECKSUM: std::ops::Range<usize> = 17..21;
/// The first offset and the length itself.
const UNCOUNTED: usize = 12;
const FORMAT_VERSION: i8 = 2;

/// The bytes that `max.message.bytes` is compared with when a record is alone in its batch.
pub(in crate::kafka) fn wire_size(key: usize, value: usize) -> usize {
    let record = record_size(0, key, value);
    HEADER + varint_size(record) + record
}

/// A byte each for the attributes, the timestamp's delta and the count of headers.
fn record_size(nth: usize, key: usize, value: usize) -> usize {
    3 + varint_size(nth) + varint_size(key) + key + varint_size(value) + value
}

/// They are zigzag encoded. Null, which is -1, takes a byte like 0.
fn varint_size(number: usize) -> usize {
    (2 * number).max(1).ilog2() as usize / 7 + 1
}

/// By Kafka's numbers.
#[derive(Clone, Copy, Debug)]
pub(in crate::kafka) enum BatchCodec {
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl BatchCodec {
    pub(in crate::kafka) fn named(name: &str) -> Option<Self> {
        let all = [("gzip", Self::Gzip), ("snappy", Self::Snappy), ("lz4", Self::Lz4), ("zstd", Self::Zstd)];
        all.into_iter().find(|(known, _)| *known == name).map(|(_, codec)| codec)
    }

    /// Appends Snappy's block format, or the frames of the others.
    pub(in crate::kafka) fn compress(self, bytes: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Gzip => {
                let mut stream = flate2::write::GzEncoder::new(out, flate2::Compression::default());
                stream.write_all(bytes).and_then(|()| stream.try_finish())
            }
            Self::Snappy => {
                let start = out.len();
                out.resize(start + snap::raw::max_compress_len(bytes.len()), 0);
                let length = snap::raw::Encoder::new().compress(bytes, &mut out[start..])?;
                out.truncate(start + length);
                Ok(())
            }
            Self::Lz4 => {
                let mut frame = lz4_flex::frame::FrameEncoder::new(out);
                frame.write_all(bytes).and_then(|()| Ok(frame.try_finish()?))
            }
            Self::Zstd => zstd::stream::copy_encode(bytes, out, zstd::DEFAULT_COMPRESSION_LEVEL),
        }
    }
}

/// What lets a broker recognise a batch that it has stored already, and one that follows a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::kafka) struct Sequence {
    pub(super) producer: i64,
    pub(super) epoch: i16,
    /// Of the next record.
    pub(super) number: i32,
}

impl Sequence {
    const NONE: Self = Self { producer: -1, epoch: -1, number: -1 };

    /// The highest number is followed by 0.
    pub(super) fn after(self, batch: &Batch) -> Self {
        Self { number: self.number.wrapping_add(batch.records) & i32::MAX, ..self }
    }

    pub(super) fn in_next_epoch(self) -> Option<Self> {
        Some(Self { epoch: self.epoch.checked_add(1)?, number: 0, ..self })
    }
}

pub(super) struct Batch {
    /// Room for the header, and then the records.
    bytes: Vec<u8>,
    records: i32,
    /// Of every record.
    timestamp_ms: i64,
    codec: Option<BatchCodec>,
    receipts: Vec<Arc<Receipt>>,
}

impl Batch {
    pub(super) fn with_capacity(capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity(capacity);
        bytes.resize(HEADER, 0);
        Self { bytes, records: 0, timestamp_ms: Timestamp::now().as_millisecond(), codec: None, receipts: Vec::new() }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn size_with(&self, message: &Message) -> usize {
        let record = record_size(self.records as usize, message.key.len(), message.value.len());
        self.bytes.len() + varint_size(record) + record
    }

    pub(super) fn push(&mut self, message: &Message, receipt: &Arc<Receipt>) {
        let (Message { key, value, .. }, out) = (message, &mut self.bytes);
        let size = record_size(self.records as usize, key.len(), value.len());
        out.reserve(varint_size(size) + size);
        put_varint(out, size as i64);
        let (attributes, timestamp_delta, headers) = (0, 0, 0);
        out.extend_from_slice(&[attributes, timestamp_delta]);
        put_varint(out, self.records.into());
        for part in [key, value] {
            put_varint(out, if part.is_empty() { -1 } else { part.len() as i64 });
            out.extend_from_slice(part);
        }
        out.push(headers);
        self.records += 1;
        if self.receipts.last().is_none_or(|last| !Arc::ptr_eq(last, receipt)) {
            receipt.expect_batch();
            self.receipts.push(receipt.clone());
        }
    }

    /// Leaves it as it is if it would not shrink, so that what fitted its topic still does.
    pub(super) fn compress(&mut self, codec: BatchCodec) -> io::Result<()> {
        let mut compressed = vec![0; HEADER];
        codec.compress(&self.bytes[HEADER..], &mut compressed)?;
        if compressed.len() < self.bytes.len() {
            (self.bytes, self.codec) = (compressed, Some(codec));
        }
        Ok(())
    }

    /// Writes the header.
    pub(super) fn seal(&mut self, sequence: Option<Sequence>) {
        let (Sequence { producer, epoch, number }, length) = (sequence.unwrap_or(Sequence::NONE), self.bytes.len());
        let (first_offset, leader_epoch, checksum, mut header) = (0, -1, 0, &mut self.bytes[..HEADER]);
        header.put_i64(first_offset);
        header.put_i32((length - UNCOUNTED) as i32);
        header.put_i32(leader_epoch);
        header.put_i8(FORMAT_VERSION);
        header.put_u32(checksum);
        header.put_i16(self.codec.map_or(0, |codec| codec as i16));
        header.put_i32(self.records - 1);
        let (first_timestamp, last_timestamp) = (self.timestamp_ms, self.timestamp_ms);
        header.put_i64(first_timestamp);
        header.put_i64(last_timestamp);
        header.put_i64(producer);
        header.put_i16(epoch);
        header.put_i32(number);
        header.put_i32(self.records);
        let checksum = crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, &self.bytes[CHECKSUM.end..]) as u32;
        self.bytes[CHECKSUM].copy_from_slice(&checksum.to_be_bytes());
    }

    /// Names its one record, if that may be too large.
    pub(super) fn subject(&self) -> Option<&str> {
        self.receipts.first()?.subject()
    }

    pub(super) fn confirm(self) {
        self.receipts.iter().for_each(|receipt| receipt.confirm_batch());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(key: usize, value: usize) -> Message {
        Message { key: vec![1; key], value: vec![2; value], ..Message::default() }
    }

    #[test]
    fn sizes_are_known_in_advance() {
        let (lengths, mut long) = ([0, 1, 55, 58, 63, 64, 8100, 8191, 8192], Batch::with_capacity(0));
        for message in lengths.into_iter().flat_map(|key| lengths.map(|value| message(key, value))) {
            let (mut alone, expected) = (Batch::with_capacity(0), long.size_with(&message));
            alone.push(&message, &Receipt::new(None));
            long.push(&message, &Receipt::new(None));
            assert_eq!(alone.bytes().len(), wire_size(message.key.len(), message.value.len()));
            assert_eq!(long.bytes().len(), expected);
        }
    }

    #[test]
    fn compressing_never_adds_bytes() {
        for name in ["gzip", "snappy", "lz4", "zstd"] {
            let mut batch = Batch::with_capacity(0);
            batch.push(&message(1, 1), &Receipt::new(None));
            batch.compress(BatchCodec::named(name).unwrap()).unwrap();
            assert!(batch.bytes().len() == wire_size(1, 1) && batch.codec.is_none(), "{name}");
        }
    }

    #[test]
    fn numbers_wrap_to_zero_and_epochs_do_not() {
        let mut batch = Batch::with_capacity(0);
        (0..3).for_each(|_| batch.push(&message(1, 1), &Receipt::new(None)));
        let last = Sequence { producer: 7, epoch: i16::MAX, number: i32::MAX - 1 };
        assert_eq!((last.after(&batch), last.in_next_epoch()), (Sequence { number: 1, ..last }, None));
    }
}
