//! Statements, gathered into requests that the server will take.

/// Requests and statements aim at this size. Larger ones gain nothing, and cost the server memory.
const TARGET: usize = 1 << 20;
/// Room for the protocol's own bytes in a packet.
const HEADROOM: usize = 64;

pub(super) struct Script {
    text: Vec<u8>,
    /// Where each request but the first starts.
    starts: Vec<usize>,
    multi_statement: bool,
    /// The longest statement that the server takes.
    pub(super) limit: usize,
}

impl Script {
    pub(super) fn new(max_packet: usize, multi_statement: bool) -> Self {
        let limit = max_packet.max(1024) - HEADROOM;
        Self { text: Vec::new(), starts: Vec::new(), multi_statement, limit }
    }

    /// The size that a statement of several rows stays within.
    pub(super) fn target(&self) -> usize {
        self.limit.min(TARGET)
    }

    /// Adds the statement that is made of `parts`.
    pub(super) fn push(&mut self, parts: &[&[u8]]) {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let gathered = self.text.len() - self.starts.last().unwrap_or(&0);
        if gathered > 0 && self.multi_statement && gathered + 1 + length <= self.target() {
            self.text.push(b';');
        } else if gathered > 0 {
            self.starts.push(self.text.len());
        }
        parts.iter().for_each(|part| self.text.extend_from_slice(part));
    }

    pub(super) fn is_full(&self) -> bool {
        self.text.len() >= TARGET
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = &[u8]> {
        let starts = [0].into_iter().chain(self.starts.iter().copied());
        let ends = self.starts.iter().copied().chain([self.text.len()]);
        starts.zip(ends).map(|(start, end)| &self.text[start..end]).filter(|text| !text.is_empty())
    }

    pub(super) fn clear(&mut self) {
        self.text.clear();
        self.starts.clear();
    }
}
