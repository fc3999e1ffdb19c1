//! Bounded requests to identity providers and clients' documents.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{Request, Response, request};
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use crate::config::{ClientTls, FilePath};
use crate::net;
use crate::wire::{Payload, read_document};

/// A refresh makes two requests, and hosts allow it ten seconds.
const TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Fetcher {
    client: net::Client,
    max_bytes: usize,
}

pub enum Error {
    /// The address is not a public one.
    Forbidden,
    Other(String),
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        match error {
            Error::Forbidden => "the address is not public".into(),
            Error::Other(cause) => cause,
        }
    }
}

impl Fetcher {
    /// For URLs that the file names, and those that they lead to.
    pub fn trusted(ca: Option<&FilePath>) -> Result<Self, String> {
        Self::new(ca, false, 1 << 20)
    }

    pub fn new(ca: Option<&FilePath>, public_only: bool, max_bytes: usize) -> Result<Self, String> {
        let tls = ClientTls { ca: ca.cloned(), ..Default::default() };
        let client = net::Client::new(net::Options { tls, public_only, ..Default::default() });
        Ok(Self { client: client.map_err(|error| error.to_string())?, max_bytes })
    }

    pub async fn get<T: DeserializeOwned>(&self, url: &str, bearer: Option<&str>) -> Result<T, String> {
        json(url, &self.get_raw(url, bearer).await?)
    }

    pub async fn get_raw(&self, url: &str, bearer: Option<&str>) -> Result<Response<Bytes>, Error> {
        let authorization = bearer.map(|token| format!("Bearer {token}"));
        self.send(url, Request::get(url), authorization, Payload::default()).await
    }

    pub async fn post(
        &self,
        url: &str,
        basic: Option<(&str, &str)>,
        form: &[(&str, &str)],
    ) -> Result<Response<Bytes>, String> {
        let authorization = basic.map(|(id, secret)| {
            let [id, secret] =
                [id, secret].map(|part| String::from_iter(form_urlencoded::byte_serialize(part.as_bytes())));
            format!("Basic {}", BASE64_STANDARD.encode(format!("{id}:{secret}")))
        });
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let request = Request::post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        Ok(self.send(url, request, authorization, body.into()).await?)
    }

    async fn send(
        &self,
        url: &str,
        mut request: request::Builder,
        authorization: Option<String>,
        body: Payload,
    ) -> Result<Response<Bytes>, Error> {
        if let Some(authorization) = authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let request = request.header(ACCEPT, "application/json").header(USER_AGENT, "portico").body(body);
        let request = request.map_err(|error| Error::Other(format!("cannot request {url}: {error}")))?;
        self.client.fetch(request, self.max_bytes, TIMEOUT).await.map_err(|error| match error.is_forbidden() {
            true => Error::Forbidden,
            false => Error::Other(format!("{url}: {error}")),
        })
    }
}

/// The error never quotes the body, which may hold tokens.
pub fn json<T: DeserializeOwned>(url: &str, response: &Response<Bytes>) -> Result<T, String> {
    if response.status() != 200 {
        return Err(format!("{url} answered with status {}", response.status().as_u16()));
    }
    read_document(response.body()).ok_or_else(|| format!("{url} did not answer with the JSON that was expected"))
}
