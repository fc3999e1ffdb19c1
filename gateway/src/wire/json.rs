//! JSON that is read and edited one level at a time, so that the rest passes on as the bytes that came.

use core::fmt::NumBuffer;
use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::scan::{self, Scanner};
use super::{Code, Failure, Payload};

/// An opened object costs far more memory than its text, so its size is capped.
const MAX_MEMBERS: usize = 1024;

/// One valid JSON value, on one line.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Raw(Bytes);

impl Raw {
    pub const NULL: Self = Self::literal("null");
    pub const TRUE: Self = Self::literal("true");
    pub const EMPTY_OBJECT: Self = Self::literal("{}");

    pub fn parse(bytes: Bytes, max_depth: usize) -> Result<Self, Failure> {
        let bytes = scan::one_line(bytes)?;
        let mut scanner = Scanner::new(&bytes, max_depth);
        scanner.value()?;
        scanner.end()?;
        Ok(Self(bytes))
    }

    pub(super) fn read(source: &Bytes, scanner: &mut Scanner) -> Result<Self, scan::Error> {
        Ok(Self(source.slice(scanner.value()?)))
    }

    /// JSON written out in our own source.
    pub const fn literal(json: &'static str) -> Self {
        Self(Bytes::from_static(json.as_bytes()))
    }

    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self(serde_json::to_vec(value).expect("our types have string keys").into())
    }

    pub fn array_of<'a>(items: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut text = vec![b'['];
        for item in items {
            if text.len() > 1 {
                text.push(b',');
            }
            text.extend_from_slice(&item.0);
        }
        text.push(b']');
        Self(text.into())
    }

    /// A content block of one text.
    pub fn text_block(text: &str) -> Self {
        Object::default().with("type", Self::literal("\"text\"")).with("text", text).into()
    }

    /// A copy that does not keep the whole message that it came in alive.
    pub fn detached(&self) -> Self {
        Self(Bytes::copy_from_slice(&self.0))
    }

    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    pub fn is_null(&self) -> bool {
        self.0[0] == b'n'
    }

    pub fn is_true(&self) -> bool {
        self.0[0] == b't'
    }

    pub fn is_object(&self) -> bool {
        self.0[0] == b'{'
    }

    pub fn is_string(&self) -> bool {
        self.0[0] == b'"'
    }

    pub fn is_number(&self) -> bool {
        matches!(self.0[0], b'-' | b'0'..=b'9')
    }

    pub fn as_str(&self) -> Option<Cow<'_, str>> {
        let inner = self.0.strip_circumfix(b"\"", b"\"")?;
        if scan::is_plain(inner) { str::from_utf8(inner).ok().map(Cow::Borrowed) } else { self.to().map(Cow::Owned) }
    }

    /// Whether this is the string `word`, which must need no escape.
    pub fn is(&self, word: &str) -> bool {
        let is_escaped = || self.0.len() > word.len() + 2 && self.as_str().is_some_and(|text| text == word);
        self.is_string() && (&self.0[1..self.0.len() - 1] == word.as_bytes() || is_escaped())
    }

    pub fn to<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.0).ok()
    }

    pub fn object(&self) -> Option<Object> {
        Object::read(&self.0, &mut Scanner::new(&self.0, usize::MAX)).ok()
    }

    /// Visits the elements of an array one by one; false if this is no array.
    pub fn for_each(&self, mut visit: impl FnMut(Self)) -> bool {
        let element = |scanner: &mut Scanner| scanner.value().map(|span| visit(Self(self.0.slice(span))));
        Scanner::new(&self.0, usize::MAX).array(element).is_ok()
    }

    /// The array with the elements for which `edit` gives a new value replaced; `None` if there are none.
    pub fn edit_each(&self, mut edit: impl FnMut(&Self) -> Option<Self>) -> Option<Self> {
        let (mut text, mut copied) = (Vec::new(), 0);
        let element = |scanner: &mut Scanner| {
            let span = scanner.value()?;
            if let Some(new) = edit(&Self(self.0.slice(span.clone()))) {
                text.extend_from_slice(&self.0[copied..span.start]);
                text.extend_from_slice(&new.0);
                copied = span.end;
            }
            Ok(())
        };
        Scanner::new(&self.0, usize::MAX).array(element).ok().filter(|()| copied > 0)?;
        text.extend_from_slice(&self.0[copied..]);
        Some(Self(text.into()))
    }

    /// The array with one more element at its end.
    pub fn appended(&self, item: &Self) -> Option<Self> {
        let inner = self.0.strip_circumfix(b"[", b"]")?;
        let comma: &[u8] = if inner.trim_ascii().is_empty() { b"" } else { b"," };
        Some(Self([b"[", inner, comma, &item.0, b"]"].concat().into()))
    }

    /// Whether the text holds `needle`: a quick way to rule out a closer look.
    pub fn mentions(&self, needle: &str) -> bool {
        memchr::memmem::find(&self.0, needle.as_bytes()).is_some()
    }
}

impl fmt::Debug for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Raw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl From<&str> for Raw {
    fn from(text: &str) -> Self {
        let mut json = Vec::with_capacity(text.len() + 2);
        scan::write_string(&mut json, text);
        Self(json.into())
    }
}

impl From<u64> for Raw {
    fn from(number: u64) -> Self {
        Self(Bytes::copy_from_slice(number.format_into(&mut NumBuffer::new()).as_bytes()))
    }
}

impl From<Object> for Raw {
    fn from(object: Object) -> Self {
        let mut text = Payload::with_capacity(object.size());
        object.write(&mut text);
        Self(text.into_bytes())
    }
}

/// An object's members in order, with keys unescaped and values untouched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object(Vec<(Bytes, Raw)>);

impl Object {
    pub(super) fn read(source: &Bytes, scanner: &mut Scanner) -> Result<Self, scan::Error> {
        let mut object = Self::default();
        scanner.object(|scanner, key| object.read_member(source, scanner, key))?;
        Ok(object)
    }

    pub(super) fn read_member(
        &mut self,
        source: &Bytes,
        scanner: &mut Scanner,
        key: Range<usize>,
    ) -> Result<(), scan::Error> {
        if self.0.len() == MAX_MEMBERS {
            return Err(scan::Error::TooManyMembers(MAX_MEMBERS));
        }
        let inner = key.start + 1..key.end - 1;
        let key = if scan::is_plain(&source[inner.clone()]) {
            source.slice(inner)
        } else {
            serde_json::from_slice::<String>(&source[key.clone()]).map_err(|_| scan::Error::Syntax(key.start))?.into()
        };
        self.0.push((key, Raw::read(source, scanner)?));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Raw)> {
        self.0.iter().map(|(key, value)| (str::from_utf8(key).unwrap_or_default(), value))
    }

    pub fn get(&self, key: &str) -> Option<&Raw> {
        self.0.iter().find(|(name, _)| name == key.as_bytes()).map(|(_, value)| value)
    }

    pub fn str(&self, key: &str) -> Option<Cow<'_, str>> {
        self.get(key)?.as_str()
    }

    pub fn object(&self, key: &str) -> Option<Self> {
        self.get(key)?.object()
    }

    /// Whether the member is the string `word`.
    pub fn is(&self, key: &str, word: &str) -> bool {
        self.get(key).is_some_and(|value| value.is(word))
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(Raw::is_true)
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<Raw>) {
        self.put(Bytes::from_static(key.as_bytes()), value.into());
    }

    /// [`Self::set`] for a key that is known only at run time.
    pub fn insert(&mut self, key: &str, value: impl Into<Raw>) {
        self.put(Bytes::copy_from_slice(key.as_bytes()), value.into());
    }

    pub fn with(mut self, key: &'static str, value: impl Into<Raw>) -> Self {
        self.set(key, value);
        self
    }

    pub fn remove(&mut self, key: &str) -> Option<Raw> {
        let at = self.0.iter().position(|(name, _)| name == key.as_bytes())?;
        Some(self.0.remove(at).1)
    }

    /// Edits the object under `key`, which is created if need be and dropped if it ends up empty.
    pub fn edit(&mut self, key: &'static str, edit: impl FnOnce(&mut Self)) {
        let mut inner = self.object(key).unwrap_or_default();
        edit(&mut inner);
        if inner.is_empty() {
            self.remove(key);
        } else {
            self.set(key, inner);
        }
    }

    /// Refuses what two parsers could read differently: a repeated key, or a look-alike of one in `read`.
    pub fn check_keys(&self, read: &[&str]) -> Result<(), Failure> {
        let refuse = |key: &[u8], fault: &str| {
            let key: String = String::from_utf8_lossy(key).chars().take(80).collect();
            Err(Failure::new(Code::InvalidRequest, format!("the key {key:?} {fault}")))
        };
        for (at, (key, _)) in self.0.iter().enumerate() {
            if self.0[..at].iter().any(|(earlier, _)| earlier == key) {
                return refuse(key, "is repeated");
            }
            if read.iter().any(|name| key == name.as_bytes()) {
                continue;
            }
            let folded = if key.is_ascii() { key.clone() } else { fold_case(&String::from_utf8_lossy(key)).into() };
            if let Some(name) = read.iter().find(|name| folded.eq_ignore_ascii_case(name.as_bytes())) {
                return refuse(key, &format!("differs only by case from {name:?}"));
            }
        }
        Ok(())
    }

    /// The length of the text, or a little more.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(key, value)| key.len() + value.0.len() + 4).sum::<usize>() + 2
    }

    pub fn write(&self, out: &mut Payload) {
        out.copy(b"{");
        self.write_members(out, false);
        out.copy(b"}");
    }

    pub(super) fn write_members(&self, out: &mut Payload, mut comma: bool) {
        for (key, value) in &self.0 {
            if std::mem::replace(&mut comma, true) {
                out.copy(b",");
            }
            if scan::is_plain(key) {
                out.copy(b"\"");
                out.copy(key);
                out.copy(b"\":");
            } else {
                out.copy_string(&String::from_utf8_lossy(key));
                out.copy(b":");
            }
            out.share(&value.0);
        }
    }

    fn put(&mut self, key: Bytes, value: Raw) {
        match self.0.iter_mut().find(|(name, _)| *name == key) {
            Some((_, old)) => *old = value,
            None => self.0.push((key, value)),
        }
    }
}

/// A whole JSON document, such as a provider's metadata. Some servers and editors begin one with a byte order mark.
pub fn read_document<T: DeserializeOwned>(json: &[u8]) -> Option<T> {
    serde_json::from_slice(json.trim_prefix("\u{feff}".as_bytes())).ok()
}

/// Equal for keys that a case-insensitive parser takes for the same, such as `k`, `K` and the Kelvin sign.
pub fn fold_case(key: &str) -> String {
    const DOT_ABOVE: char = '\u{307}';
    let lower = key.chars().flat_map(char::to_lowercase);
    lower.flat_map(char::to_uppercase).flat_map(char::to_lowercase).filter(|&letter| letter != DOT_ABOVE).collect()
}
