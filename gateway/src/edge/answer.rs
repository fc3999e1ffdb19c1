//! The one place where a reply or a failure becomes a status and a JSON-RPC message.

use std::time::Duration;

use axum::body::Body;
use http::header::{self, GetAll, HeaderValue};
use http::{Response, StatusCode};

use crate::config::Limits;
use crate::wire::revision::{IMPLEMENTATION, RESOURCE_NOT_FOUND, meta};
use crate::wire::{Code, Failure, Message, Payload, Raw, Reply, Revision, headers, sse};

const JSON: &str = "application/json";

/// The forms of answer that a host takes.
#[derive(Clone, Copy)]
pub struct Accept {
    pub json: bool,
    pub stream: bool,
}

impl Accept {
    pub const JSON: Self = Self { json: true, stream: false };

    pub fn read(values: GetAll<'_, HeaderValue>) -> Self {
        if values.iter().eq([headers::ACCEPT_BOTH]) {
            return Self { json: true, stream: true };
        }
        let ranges = || {
            values
                .iter()
                .flat_map(|value| value.as_bytes().split(|&byte| byte == b','))
                .filter(|range| !range.trim_ascii().is_empty())
        };
        let takes = |names: [&str; 3]| {
            let named = names.into_iter().find_map(|name| ranges().find(|range| headers::is_media_type(range, name)));
            named.map_or(ranges().next().is_none(), |range| !range.trim_ascii_end().ends_with(b"q=0"))
        };
        Self { json: takes([JSON, "application/*", "*/*"]), stream: takes([sse::MEDIA_TYPE, "text/*", "*/*"]) }
    }
}

pub struct Answer {
    status: u16,
    retry_after: Option<Duration>,
    challenge: Option<HeaderValue>,
    content: Content,
}

enum Content {
    One(Message),
    Batch(Vec<Message>),
    /// The host cancelled, and is owed no response; this one goes only where HTTP leaves no other way.
    Cancelled(Message),
}

impl Answer {
    pub fn of(id: Raw, method: &str, revision: Revision, outcome: Result<Reply, Failure>, limits: &Limits) -> Self {
        let modern = revision.is_modern();
        let (mut status, mut retry_after) = (200, None);
        let mut reply = outcome.unwrap_or_else(|failure| {
            status =
                if failure.code == Code::RateLimited && limits.http_429 { 429 } else { failure.code.http_status() };
            retry_after = failure.retry_after;
            let mut reply = Reply::from(&failure);
            match (&mut reply.body, failure.code) {
                (_, code) if code.is_tool_result() && method == "tools/call" => {
                    reply = Reply::tool_text(&failure.explained(), true)
                }
                (Err(error), Code::NotFound | Code::Denied) if !modern && method.starts_with("resources/") => {
                    error.set("code", Raw::of(&RESOURCE_NOT_FOUND));
                }
                _ => {}
            }
            reply
        });
        if let Some(code) = reply.error_code().filter(|_| status == 200) {
            status = revision.status_of(code);
        }
        if let (Ok(result), true) = (&mut reply.body, modern) {
            if result.get("resultType").is_none() {
                result.set("resultType", Raw::literal("\"complete\""));
            }
            if !result.get("_meta").is_some_and(|meta| meta.mentions("serverInfo")) {
                result.edit("_meta", |meta| meta.set(meta::SERVER, IMPLEMENTATION));
            }
        }
        Self { challenge: None, status, retry_after, content: Content::One(Message::response(id, reply)) }
    }

    /// For a fault of the transport, which comes before any era is known.
    pub fn refusal(id: Raw, failure: &Failure) -> Self {
        let content = Content::One(Message::response(id, failure.into()));
        Self { challenge: None, status: failure.code.http_status(), retry_after: failure.retry_after, content }
    }

    pub fn cancelled(id: Raw) -> Self {
        let reply = Reply::from(&Failure::new(Code::Cancelled, "the request was cancelled"));
        Self {
            challenge: None,
            status: 200,
            retry_after: None,
            content: Content::Cancelled(Message::response(id, reply)),
        }
    }

    pub fn batch(answers: Vec<Self>) -> Self {
        let retry_after = answers.iter().filter_map(|answer| answer.retry_after).max();
        Self {
            challenge: None,
            status: 200,
            retry_after,
            content: Content::Batch(answers.into_iter().flat_map(Self::into_messages).collect()),
        }
    }

    pub fn with_challenge(self, challenge: Option<HeaderValue>) -> Self {
        Self { challenge, ..self }
    }

    pub fn into_messages(self) -> Vec<Message> {
        match self.content {
            Content::One(message) => vec![message],
            Content::Batch(messages) => messages,
            Content::Cancelled(_) => Vec::new(),
        }
    }

    pub fn into_response(mut self, accept: Accept) -> Response<Body> {
        let (status, retry_after, challenge) = (self.status, self.retry_after, self.challenge.take());
        let as_stream =
            accept.stream && status == 200 && (!accept.json || matches!(self.content, Content::Cancelled(_)));
        let body = match self.content {
            _ if as_stream => self.into_messages().iter().fold(Payload::default(), |mut all, message| {
                sse::write(message, &mut all);
                all
            }),
            Content::One(message) | Content::Cancelled(message) => message.encode(),
            Content::Batch(messages) => {
                let mut array = Payload::default();
                array.copy(b"[");
                for (at, message) in messages.iter().enumerate() {
                    array.copy(if at == 0 { b"" } else { b"," });
                    message.write(&mut array);
                }
                array.copy(b"]");
                array
            }
        };
        let mut response = Response::new(Body::new(body));
        *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let media_type = if as_stream {
            const { HeaderValue::from_static(sse::MEDIA_TYPE) }
        } else {
            const { HeaderValue::from_static(JSON) }
        };
        response.headers_mut().insert(header::CONTENT_TYPE, media_type);
        if let Some(challenge) = challenge {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        if let Some(wait) = retry_after {
            response.headers_mut().insert(header::RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into());
        }
        response
    }
}
