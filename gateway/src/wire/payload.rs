//! Outgoing bytes, in which large pieces stay slices of the buffer that they came in.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

/// Below this size a copy is cheaper than one more piece to write.
const COPY_BELOW: usize = 2048;

/// A byte string in pieces. It is an HTTP body of known length, and an iterator over the pieces.
#[derive(Clone, Debug, Default)]
pub struct Payload {
    pieces: VecDeque<Bytes>,
    tail: Vec<u8>,
}

impl Payload {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { pieces: VecDeque::new(), tail: Vec::with_capacity(capacity) }
    }

    /// Makes room for a message of about `size` bytes, of which large pieces need none.
    pub fn reserve(&mut self, size: usize) {
        self.tail.reserve(size.min(COPY_BELOW));
    }

    pub fn copy(&mut self, bytes: &[u8]) {
        self.tail.extend_from_slice(bytes);
    }

    pub fn copy_string(&mut self, text: &str) {
        super::write_string(&mut self.tail, text);
    }

    pub fn copy_json(&mut self, value: &(impl serde::Serialize + ?Sized)) {
        serde_json::to_writer(&mut self.tail, value).expect("our types have string keys");
    }

    pub fn share(&mut self, bytes: &Bytes) {
        if bytes.len() < COPY_BELOW {
            return self.copy(bytes);
        }
        if !self.tail.is_empty() {
            self.pieces.push_back(std::mem::take(&mut self.tail).into());
        }
        self.pieces.push_back(bytes.clone());
    }

    pub fn len(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum::<usize>() + self.tail.len()
    }

    pub fn is_empty(&self) -> bool {
        self.pieces.is_empty() && self.tail.is_empty()
    }

    /// One contiguous buffer, which copies unless there is a single piece.
    pub fn into_bytes(mut self) -> Bytes {
        if self.pieces.len() + usize::from(!self.tail.is_empty()) <= 1 {
            return self.next().unwrap_or_default();
        }
        let mut whole = Vec::with_capacity(self.len());
        self.for_each(|piece| whole.extend_from_slice(&piece));
        whole.into()
    }
}

impl Iterator for Payload {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        self.pieces.pop_front().or_else(|| (!self.tail.is_empty()).then(|| std::mem::take(&mut self.tail).into()))
    }
}

impl From<Bytes> for Payload {
    fn from(bytes: Bytes) -> Self {
        let mut payload = Self::default();
        payload.share(&bytes);
        payload
    }
}

impl From<Vec<u8>> for Payload {
    fn from(tail: Vec<u8>) -> Self {
        Self { pieces: VecDeque::new(), tail }
    }
}

impl From<String> for Payload {
    fn from(text: String) -> Self {
        text.into_bytes().into()
    }
}

impl http_body::Body for Payload {
    type Data = Bytes;
    type Error = !;

    fn poll_frame(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, !>>> {
        Poll::Ready(self.get_mut().next().map(|piece| Ok(Frame::data(piece))))
    }

    fn is_end_stream(&self) -> bool {
        self.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.len() as u64)
    }
}
