//! Server-sent events, in both directions.

use bytes::Bytes;

use super::{Allowance, Buffer, Failure, Line, Lines, Message, Payload};

pub const MEDIA_TYPE: &str = "text/event-stream";
pub const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";
const BOM: &[u8] = "\u{feff}".as_bytes();
const MAX_FIELD: usize = 1024;

pub fn write(message: &Message, out: &mut Payload) {
    out.reserve(message.size());
    out.copy(b"event: message\ndata: ");
    message.write(out);
    out.copy(b"\n\n");
}

#[derive(Debug, PartialEq)]
pub enum Event {
    Message(Bytes),
    /// Where to post messages, in the 2024-11-05 transport.
    Endpoint(Bytes),
    /// An event past a limit, with as much of its two ends as is known.
    Refused {
        failure: Failure,
        head: Bytes,
        tail: Bytes,
    },
}

/// Yields the events of the bytes pushed so far. Events of other types, and empty ones, are passed over.
pub struct Decoder {
    lines: Lines,
    data: Buffer,
    has_data: bool,
    refused: bool,
    name: Bytes,
    id: Option<Bytes>,
    /// The id of the last complete event, from which a stream resumes.
    pub last_id: Option<Bytes>,
    pub retry_ms: Option<u64>,
}

impl Decoder {
    pub fn new(allowance: Allowance) -> Self {
        let line_size = allowance.message_size.saturating_add("data: ".len());
        Self {
            lines: Lines::new(Allowance { message_size: line_size, ..allowance.clone() }),
            data: Buffer::unannounced(allowance),
            has_data: false,
            refused: false,
            name: Bytes::new(),
            id: None,
            last_id: None,
            retry_ms: None,
        }
    }

    pub fn push(&mut self, chunk: &[u8]) {
        self.lines.buffer().extend_from_slice(chunk);
    }

    fn field(&mut self, line: &Bytes) -> Result<(), Failure> {
        let text = line.trim_prefix(BOM);
        let (name, value) = memchr::memchr(b':', text).map_or((text, &[][..]), |at| (&text[..at], &text[at + 1..]));
        let value = value.trim_prefix(b" ");
        match name {
            b"data" if !self.refused => {
                if std::mem::replace(&mut self.has_data, true) {
                    self.data.push(Bytes::from_static(b"\n"))?;
                }
                self.data.push_charged(line.slice_ref(value))?;
            }
            _ if value.len() > MAX_FIELD => {}
            b"event" if value == b"message" => self.name = Bytes::new(),
            b"event" => self.name = Bytes::copy_from_slice(value),
            b"id" => self.id = Some(Bytes::copy_from_slice(value)),
            b"retry" => self.retry_ms = str::from_utf8(value).ok().and_then(|ms| ms.parse().ok()).or(self.retry_ms),
            _ => {}
        }
        Ok(())
    }

    fn dispatch(&mut self) -> Option<Event> {
        if let Some(id) = self.id.take() {
            self.last_id = Some(id).filter(|id| !id.is_empty());
        }
        self.has_data = false;
        let (name, data) = (std::mem::take(&mut self.name), self.data.take());
        match &name[..] {
            _ if std::mem::take(&mut self.refused) || data.trim_ascii().is_empty() => None,
            b"" => Some(Event::Message(data)),
            b"endpoint" => Some(Event::Endpoint(data)),
            _ => None,
        }
    }

    fn refuse(&mut self, failure: Failure, head: Bytes, tail: Bytes) -> Event {
        self.refused = true;
        self.data.take();
        let head = head.slice_ref(head.trim_prefix(b"data:"));
        // A line's limit leaves room for the field's name; the one to report is the message's.
        let failure = if failure.code == super::Code::TooLarge { self.data.too_large() } else { failure };
        Event::Refused { failure, head, tail }
    }
}

impl Iterator for Decoder {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        loop {
            let event = match self.lines.next()? {
                Line::Whole(line) if line.is_empty() => self.dispatch(),
                Line::Whole(line) => self.field(&line).err().map(|failure| self.refuse(failure, line.clone(), line)),
                Line::Refused { failure, head, tail } => Some(self.refuse(failure, head, tail.unwrap_or_default())),
            };
            if event.is_some() {
                return event;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_split_and_any_framing_give_the_same_events(
            events in prop::collection::vec(prop::collection::vec("[a-zé:]{1,9}", 1..3), 1..5),
            end in "\n|\r\n|\r",
            space in " ?",
            chunk in 1..30usize,
        ) {
            let mut stream = format!("\u{feff}id: 0{end}data:{end}{end}: comment{end}event: ping{end}data: x{end}{end}");
            for (id, lines) in events.iter().enumerate() {
                stream.extend(lines.iter().map(|line| format!("data:{space}{line}{end}")));
                stream += &format!("id:{space}{id}{end}{end}");
            }
            let mut decoder = Decoder::new(Allowance::of(100));
            let mut seen = Vec::new();
            for bytes in stream.as_bytes().chunks(chunk) {
                decoder.push(bytes);
                seen.extend(decoder.by_ref());
            }
            let expected: Vec<_> = events.iter().map(|lines| Event::Message(lines.join("\n").into())).collect();
            prop_assert_eq!(seen, expected);
            prop_assert_eq!(decoder.last_id, Some((events.len() - 1).to_string().into()));
        }
    }

    #[test]
    fn an_event_over_the_limit_is_refused_and_the_next_is_read() {
        let mut decoder = Decoder::new(Allowance::of(8));
        decoder.push(b"data: 12345\ndata: 6789\ndata: 0\n\ndata: 12345678\n\n");
        std::assert_matches!(decoder.next(), Some(Event::Refused { failure, .. }) if failure.message.contains("8 bytes"));
        assert_eq!(decoder.next(), Some(Event::Message("12345678".into())));
    }
}
