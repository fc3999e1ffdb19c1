//! The client against servers that misbehave byte by byte.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::{Client, Error, Options};
use crate::wire::Payload;

const PATIENCE: Duration = Duration::from_secs(60);
const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

/// Answers each request with the pieces of a reply, a moment apart. An empty piece closes the connection.
struct Server {
    port: u16,
    connections: Arc<AtomicUsize>,
    requests: Arc<AtomicUsize>,
    closed: Arc<AtomicUsize>,
}

impl Server {
    async fn start(reply: &'static [&'static str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let [connections, requests, closed]: [Arc<AtomicUsize>; 3] = Default::default();
        let counts = (connections.clone(), requests.clone(), closed.clone());
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                counts.0.fetch_add(1, SeqCst);
                let (requests, closed) = (counts.1.clone(), counts.2.clone());
                tokio::spawn(async move {
                    answer(stream, reply, &requests).await;
                    closed.fetch_add(1, SeqCst);
                });
            }
        });
        Self { port, connections, requests, closed }
    }

    fn request(&self, host: &str) -> Request<Payload> {
        Request::get(format!("http://{host}:{}/path?secret", self.port)).body(Payload::default()).unwrap()
    }

    async fn fetch(&self, client: &Client) -> Result<u16, Error> {
        Ok(client.fetch(self.request("127.0.0.1"), 100, PATIENCE).await?.status().as_u16())
    }

    /// The connections that it has taken, and the requests.
    fn seen(&self) -> (usize, usize) {
        (self.connections.load(SeqCst), self.requests.load(SeqCst))
    }
}

async fn answer(mut stream: TcpStream, reply: &[&str], requests: &AtomicUsize) -> Option<()> {
    loop {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(stream.read_u8().await.ok()?);
        }
        assert!(head.starts_with(b"GET /path?secret HTTP/1.1\r\nhost: 127.0.0.1:"));
        requests.fetch_add(1, SeqCst);
        for piece in reply {
            stream.write_all(Some(piece).filter(|piece| !piece.is_empty())?.as_bytes()).await.ok()?;
            moment().await;
        }
    }
}

async fn moment() {
    tokio::time::sleep(Duration::from_millis(5)).await;
}

async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            moment().await;
        }
        moment().await;
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap();
}

fn client() -> Client {
    Client::new(Options::default()).unwrap()
}

#[tokio::test]
async fn requests_in_turn_share_a_connection_and_redirects_are_not_followed() {
    let (server, client) =
        (Server::start(&["HTTP/1.1 302 Found\r\nlocation: /\r\ncontent-length: 0\r\n\r\n"]).await, client());
    for _ in 0..5 {
        assert_eq!(server.fetch(&client).await.unwrap(), 302);
    }
    assert_eq!(server.seen(), (1, 5));
}

#[tokio::test]
async fn a_connection_that_the_server_closed_is_replaced() {
    let (server, client) = (Server::start(&[OK, ""]).await, client());
    for round in 1..=3 {
        assert_eq!(server.fetch(&client).await.unwrap(), 200);
        until(|| server.closed.load(SeqCst) == round).await;
    }
    assert_eq!(server.seen(), (3, 3));
}

#[tokio::test]
async fn a_request_that_may_have_been_seen_is_not_sent_again() {
    for reply in [&[""][..], &["HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf", ""]] {
        let server = Server::start(reply).await;
        let error = server.fetch(&client()).await.unwrap_err();
        assert!(error.may_have_sent() && !error.to_string().contains("secret"), "{error}");
        assert_eq!(server.seen(), (1, 1));
    }
}

#[tokio::test]
async fn a_refused_connection_sent_nothing() {
    let unheard = tokio::net::TcpSocket::new_v4().unwrap();
    unheard.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let request = Request::get(format!("http://{}/", unheard.local_addr().unwrap())).body(Payload::default());
    assert!(!client().send(request.unwrap()).await.unwrap_err().may_have_sent());
}

#[tokio::test]
async fn a_dropped_body_closes_its_stream_and_a_finished_one_does_not() {
    const HEAD: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n";
    let (endless, client) = (Server::start(&[HEAD]).await, client());
    drop(client.send(endless.request("127.0.0.1")).await.unwrap());
    until(|| endless.closed.load(SeqCst) == 1).await;

    let ending = Server::start(&[HEAD, "0\r\n\r\n"]).await;
    for _ in 0..20 {
        let mut body = client.send(ending.request("127.0.0.1")).await.unwrap().into_body();
        body.frame().await.unwrap().unwrap();
        body.finish();
        moment().await;
    }
    assert!(ending.seen().0 < 10, "{:?}", ending.seen());
}

#[tokio::test]
async fn a_fetch_is_bounded_in_size_and_time() {
    let (quick, silent) = (Server::start(&[OK]).await, Server::start(&[]).await);
    let error = client().fetch(quick.request("127.0.0.1"), 1, PATIENCE).await.unwrap_err();
    assert_eq!(error.to_string(), "the reply is larger than 1 bytes");
    let error = client().fetch(silent.request("127.0.0.1"), 1, Duration::from_millis(50)).await.unwrap_err();
    assert_eq!(error.to_string(), "no whole reply came within 50ms");
}

#[tokio::test]
async fn a_public_only_client_reaches_no_private_address_by_name_or_literal() {
    let server = Server::start(&[OK]).await;
    let client = Client::new(Options { public_only: true, ..Options::default() }).unwrap();
    for host in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"] {
        assert!(client.send(server.request(host)).await.unwrap_err().is_forbidden(), "{host}");
    }
    let socket = format!("ws://127.0.0.1:{}/", server.port).parse().unwrap();
    assert!(client.dial(&socket).await.unwrap_err().is_forbidden());
    assert_eq!(server.seen(), (0, 0));
}
