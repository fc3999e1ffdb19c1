//! Checks JSON and finds where its values lie, without building them.

use std::ops::Range;

use bytes::Bytes;
use smallvec::SmallVec;

use super::{Code, Failure};

/// A one in each byte.
const ONES: u64 = u64::MAX / 255;
/// Reading this much takes at most a few tenths of a millisecond.
const STRETCH: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Syntax(usize),
    NotUtf8,
    TooDeep(usize),
    TooManyMembers(usize),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Syntax(at) => Self::new(Code::Malformed, format!("the message is not valid JSON (at byte {at})")),
            Error::NotUtf8 => Self::new(Code::Malformed, "the message is not valid UTF-8"),
            Error::TooDeep(limit) => Self::new(
                Code::InvalidRequest,
                format!("the message nests deeper than {limit} levels (limits.nesting)"),
            ),
            Error::TooManyMembers(limit) => {
                Self::new(Code::InvalidRequest, format!("the message's envelope has more than {limit} members"))
            }
        }
    }
}

/// Checks the encoding and puts the text on one line, so that any slice of it is safe on stdio and in SSE.
pub fn one_line(bytes: Bytes) -> Result<Bytes, Error> {
    let bytes = bytes.slice_ref(bytes.trim_ascii());
    // One pass without branches, which the compiler vectorises; compact ASCII needs no other.
    let (lowest, highest) = bytes.chunks(STRETCH).fold((u8::MAX, 0), |extremes, stretch| {
        give_way(0, stretch.len());
        stretch.iter().fold(extremes, |(low, high), &byte| (low.min(byte), high.max(byte)))
    });
    if highest >= 0x80 && simdutf8::basic::from_utf8(&bytes).is_err() {
        return Err(Error::NotUtf8);
    }
    if lowest >= b' ' {
        return Ok(bytes);
    }
    let mut line = bytes.to_vec();
    let (mut in_string, mut escaped) = (false, false);
    for (at, byte) in line.iter_mut().enumerate() {
        match *byte {
            b'\t' | b'\n' | b'\r' if !in_string => *byte = b' ',
            ..b' ' => return Err(Error::Syntax(at)),
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            _ => {}
        }
    }
    Ok(line.into())
}

/// Whether text can stand between quotes as it is.
pub fn is_plain(text: &[u8]) -> bool {
    let Some(last) = text.last_chunk() else {
        return text.iter().all(|&byte| byte >= b' ' && byte != b'"' && byte != b'\\');
    };
    let is_plain = |word: &[u8; 8]| {
        let word = u64::from_le_bytes(*word);
        quotes_and_backslashes(word) | bytes_below(word, b' ') == 0
    };
    is_plain(last) && text.as_chunks().0.iter().all(is_plain)
}

/// Appends text as a JSON string.
pub fn write_string(out: &mut Vec<u8>, text: &str) {
    if is_plain(text.as_bytes()) {
        out.reserve(text.len() + 2);
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    } else {
        serde_json::to_writer(out, text).expect("memory takes any text");
    }
}

/// A cursor over text that [`one_line`] has passed.
pub struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
    depth: usize,
    max_depth: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(bytes: &'a [u8], max_depth: usize) -> Self {
        Self { bytes, at: 0, depth: 0, max_depth }
    }

    /// The first byte of the next value.
    pub fn peek(&mut self) -> u8 {
        self.at = skip_spaces(self.bytes, self.at);
        byte_at(self.bytes, self.at)
    }

    /// Reads an object. `member` gets each key, quotes included, and must read its value.
    pub fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, Range<usize>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.container(b'{', b'}', |scanner| {
            let start = skip_spaces(scanner.bytes, scanner.at);
            let end = skip_string(scanner.bytes, start)?;
            scanner.at = end;
            scanner.expect(b':')?;
            member(scanner, start..end)
        })
    }

    /// Reads an array. `element` must read each value.
    pub fn array(&mut self, element: impl FnMut(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        self.container(b'[', b']', element)
    }

    /// Passes over one value of any depth, without recursion, and says where it was.
    #[inline]
    pub fn value(&mut self) -> Result<Range<usize>, Error> {
        let start = skip_spaces(self.bytes, self.at);
        if byte_at(self.bytes, start) != b'"' {
            return self.any_value(start);
        }
        self.at = skip_string(self.bytes, start)?;
        Ok(start..self.at)
    }

    pub fn end(&mut self) -> Result<(), Error> {
        self.peek();
        if self.at == self.bytes.len() { Ok(()) } else { Err(Error::Syntax(self.at)) }
    }

    fn any_value(&mut self, start: usize) -> Result<Range<usize>, Error> {
        let bytes = self.bytes;
        let (mut at, mut previous) = (start, start);
        let mut closers = SmallVec::<u8, 32>::new();
        loop {
            give_way(std::mem::replace(&mut previous, at), at);
            at = match byte_at(bytes, at) {
                b'"' => skip_string(bytes, at)?,
                opener @ (b'{' | b'[') => {
                    if self.depth + closers.len() >= self.max_depth {
                        return Err(Error::TooDeep(self.max_depth));
                    }
                    let closer = opener + 2;
                    at = skip_spaces(bytes, at + 1);
                    if byte_at(bytes, at) != closer {
                        closers.push(closer);
                        if closer == b'}' {
                            at = skip_key(bytes, at)?;
                        }
                        continue;
                    }
                    at + 1
                }
                b't' => skip_word(bytes, at, b"true")?,
                b'f' => skip_word(bytes, at, b"false")?,
                b'n' => skip_word(bytes, at, b"null")?,
                _ => skip_number(bytes, at)?,
            };
            loop {
                let Some(&closer) = closers.last() else {
                    self.at = at;
                    return Ok(start..at);
                };
                at = skip_spaces(bytes, at);
                let next = byte_at(bytes, at);
                if next == b',' {
                    at = skip_spaces(bytes, at + 1);
                    if closer == b'}' {
                        at = skip_key(bytes, at)?;
                    }
                    break;
                }
                if next != closer {
                    return Err(Error::Syntax(at));
                }
                closers.pop();
                at += 1;
            }
        }
    }

    fn container(
        &mut self,
        opener: u8,
        closer: u8,
        mut item: impl FnMut(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.expect(opener)?;
        if self.depth >= self.max_depth {
            return Err(Error::TooDeep(self.max_depth));
        }
        self.depth += 1;
        if self.peek() != closer {
            item(self)?;
            while self.peek() == b',' {
                self.at += 1;
                item(self)?;
            }
        }
        self.depth -= 1;
        self.expect(closer)
    }

    fn expect(&mut self, byte: u8) -> Result<(), Error> {
        if self.peek() != byte {
            return Err(Error::Syntax(self.at));
        }
        self.at += 1;
        Ok(())
    }
}

/// Offers the core on entering a new stretch. A small call's thread would otherwise wait for the scheduler's next tick.
#[inline(always)]
fn give_way(from: usize, to: usize) {
    if from / STRETCH != to / STRETCH {
        std::hint::cold_path();
        std::thread::yield_now();
    }
}

/// Zero past the end, which no rule accepts.
#[inline(always)]
fn byte_at(bytes: &[u8], at: usize) -> u8 {
    if at < bytes.len() { bytes[at] } else { 0 }
}

#[inline(always)]
fn skip_spaces(bytes: &[u8], mut at: usize) -> usize {
    while byte_at(bytes, at) == b' ' {
        at += 1;
    }
    at
}

/// Passes a key and its colon.
#[inline(always)]
fn skip_key(bytes: &[u8], at: usize) -> Result<usize, Error> {
    let colon = skip_spaces(bytes, skip_string(bytes, at)?);
    if byte_at(bytes, colon) == b':' { Ok(skip_spaces(bytes, colon + 1)) } else { Err(Error::Syntax(colon)) }
}

#[inline(always)]
fn skip_string(bytes: &[u8], start: usize) -> Result<usize, Error> {
    if byte_at(bytes, start) != b'"' {
        return Err(Error::Syntax(start));
    }
    let mut at = start + 1;
    loop {
        let previous = at;
        at = find_quote_or_backslash(bytes, at).ok_or(Error::Syntax(bytes.len()))?;
        if bytes[at] == b'"' {
            return Ok(at + 1);
        }
        at += match byte_at(bytes, at + 1) {
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => 2,
            b'u' if bytes.get(at + 2..at + 6).is_some_and(|hex| hex.iter().all(u8::is_ascii_hexdigit)) => 6,
            _ => return Err(Error::Syntax(at)),
        };
        give_way(previous, at);
    }
}

/// Most strings are short, so a few words are tested in place before the vectorised search is called.
#[inline(always)]
fn find_quote_or_backslash(bytes: &[u8], mut at: usize) -> Option<usize> {
    for _ in 0..6 {
        let Some(word) = bytes.get(at..)?.first_chunk() else { break };
        let found = quotes_and_backslashes(u64::from_le_bytes(*word));
        if found != 0 {
            return Some(at + found.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    memchr::memchr2(b'"', b'\\', bytes.get(at..)?).map(|offset| at + offset)
}

/// Zero if the word has none; otherwise its lowest bit that is set lies in the first.
#[inline(always)]
fn quotes_and_backslashes(word: u64) -> u64 {
    bytes_below(word ^ (ONES * u64::from(b'"')), 1) | bytes_below(word ^ (ONES * u64::from(b'\\')), 1)
}

#[inline(always)]
fn bytes_below(word: u64, limit: u8) -> u64 {
    word.wrapping_sub(ONES * u64::from(limit)) & !word & (ONES << 7)
}

#[inline(always)]
fn skip_word<const N: usize>(bytes: &[u8], at: usize, word: &[u8; N]) -> Result<usize, Error> {
    if bytes[at..].first_chunk() == Some(word) { Ok(at + N) } else { Err(Error::Syntax(at)) }
}

#[inline(always)]
fn skip_number(bytes: &[u8], mut at: usize) -> Result<usize, Error> {
    at += usize::from(byte_at(bytes, at) == b'-');
    at = if byte_at(bytes, at) == b'0' { at + 1 } else { skip_digits(bytes, at)? };
    if byte_at(bytes, at) == b'.' {
        at = skip_digits(bytes, at + 1)?;
    }
    if byte_at(bytes, at) | 0x20 == b'e' {
        at = skip_digits(bytes, at + 1 + usize::from(matches!(byte_at(bytes, at + 1), b'+' | b'-')))?;
    }
    Ok(at)
}

#[inline(always)]
fn skip_digits(bytes: &[u8], start: usize) -> Result<usize, Error> {
    let mut at = start;
    while byte_at(bytes, at).is_ascii_digit() {
        at += 1;
    }
    if at > start { Ok(at) } else { Err(Error::Syntax(at)) }
}
