//! The line splitter and the SSE decoder, against plain readers that see the whole stream at once.
#![no_main]

use portico_fuzz::wire::sse::{Decoder, Event};
use portico_fuzz::wire::{Allowance, Line, Lines};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [chunk_size, limit, stream @ ..] = input else { return };
    let (chunk_size, limit) = (usize::from(*chunk_size) + 1, usize::from(*limit) * 2);
    check_lines(stream, chunk_size, limit);
    check_events(stream, chunk_size, limit);
});

fn check_lines(stream: &[u8], chunk_size: usize, limit: usize) {
    let (mut lines, mut found) = (Lines::new(allowance(limit)), Vec::new());
    for chunk in stream.chunks(chunk_size) {
        lines.buffer().extend_from_slice(chunk);
        for line in lines.by_ref() {
            match line {
                Line::Whole(line) => found.push(Some(line)),
                Line::Refused { tail: Some(_), .. } => found.push(None),
                Line::Refused { .. } => {}
            }
        }
        assert!(lines.buffer().len() <= limit.max(256), "it holds more than its limit");
    }
    let expected = whole_lines(stream).into_iter().map(|line| (line.len() <= limit).then_some(line));
    assert!(found.iter().map(Option::as_deref).eq(expected));
}

fn check_events(stream: &[u8], chunk_size: usize, limit: usize) {
    let decode = |chunk_size, limit| {
        let (mut decoder, mut events) = (Decoder::new(allowance(limit)), Vec::new());
        for chunk in stream.chunks(chunk_size) {
            decoder.push(chunk);
            events.extend(decoder.by_ref().filter_map(|event| match event {
                Event::Message(data) => Some((true, data.to_vec())),
                Event::Endpoint(data) => Some((false, data.to_vec())),
                Event::Refused { .. } => None,
            }));
        }
        events
    };
    let (expected, limited) = (whole_events(stream), decode(chunk_size, limit));
    assert_eq!(decode(chunk_size, usize::MAX), expected);
    assert_eq!(limited, decode(usize::MAX, limit));
    // A limit drops events, and never lets a part of one through.
    let mut rest = expected.iter();
    assert!(limited.iter().all(|event| event.1.len() <= limit && rest.any(|whole| whole == event)));
}

fn whole_lines(mut stream: &[u8]) -> Vec<&[u8]> {
    let mut lines = Vec::new();
    while let Some(end) = stream.iter().position(|byte| b"\r\n".contains(byte)) {
        lines.push(&stream[..end]);
        stream = stream[end..].strip_prefix(b"\r\n").unwrap_or(&stream[end + 1..]);
    }
    lines
}

/// Each event's data, and whether it is a message rather than an endpoint.
fn whole_events(stream: &[u8]) -> Vec<(bool, Vec<u8>)> {
    let (mut events, mut name, mut data) = (Vec::new(), &b""[..], Vec::<&[u8]>::new());
    for line in whole_lines(stream) {
        if line.is_empty() {
            let (name, data) = (std::mem::take(&mut name), std::mem::take(&mut data).join(&b'\n'));
            if matches!(name, b"" | b"message" | b"endpoint") && !data.trim_ascii().is_empty() {
                events.push((name != b"endpoint", data));
            }
        }
        let mut parts = line.trim_prefix("\u{feff}".as_bytes()).splitn(2, |byte| *byte == b':');
        let (field, value) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let value = value.trim_prefix(b" ");
        match field {
            b"data" => data.push(value),
            b"event" => name = value,
            _ => {}
        }
    }
    events
}

fn allowance(message_size: usize) -> Allowance {
    Allowance { budget: Default::default(), account: [0; 16], budget_size: usize::MAX, message_size }
}
