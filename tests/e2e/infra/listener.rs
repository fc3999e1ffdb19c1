//! TLS on the gateway's own listener, from files and by ACME.

use bytes::Bytes;
use http_body_util::Full;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::{cluster, file};
use crate::harness::*;

const DOMAIN: &str = "gateway.test";

async fn call_over(stream: TlsStream<TcpStream>, origin: &str) -> String {
    let host = Host::new(&format!("{origin}/mcp"), Era::Modern).token(&api_key("ann"));
    text_of(&host.call_request("s__echo", json!({"text": "hi"})).send_over(stream).await.unwrap().result().await)
}

#[tokio::test]
async fn both_http_versions_are_served_and_a_new_certificate_needs_no_restart() {
    let (server, old, new, gateway) =
        (Fault::stdio(json!({})), Authority::default(), Authority::default(), Gateway::default());
    let (port, origin) = (gateway.port, format!("https://127.0.0.1:{}", gateway.port));
    let (cert, key) = old.issue(&["127.0.0.1"]);
    gateway.write("cert", format!("\u{feff}{}", cert.replace('\n', "\r\n")));
    gateway.write("key", key);
    let gateway = gateway.serve(file(&server, json!({"tls": {"cert": "cert", "key": "key"}}))).await;
    assert_eq!(call_over(connect_tls(port, "127.0.0.1", &old.pem(), "http/1.1").await.unwrap(), &origin).await, "hi");
    assert!(Request::get(&gateway.url("/mcp")).try_send().await.is_err());

    let stream = connect_tls(port, "127.0.0.1", &old.pem(), "h2").await.unwrap();
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    let (mut early, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);

    // Between the two writes the pair does not match, and the old one stays in use.
    let (cert, key) = new.issue(&["127.0.0.1"]);
    gateway.write("cert", cert);
    until("the mismatch to show", async || gateway.status().await["config"]["error"].is_string()).await;
    assert_contains(gateway.status().await.to_string(), "is not the key of the first certificate");
    connect_tls(port, "127.0.0.1", &old.pem(), "h2").await.unwrap();
    gateway.write("key", key);
    until("the new certificate", async || connect_tls(port, "127.0.0.1", &new.pem(), "h2").await.is_ok()).await;

    let list = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}).to_string();
    let request = http::Request::post(format!("{origin}/mcp"))
        .header("authorization", format!("Bearer {}", api_key("ann")))
        .header("content-type", "application/json");
    let mut reply = Reply::from(early.send_request(request.body(Full::<Bytes>::from(list)).unwrap()).await.unwrap());
    assert_eq!(reply.result().await["tools"][0]["name"], "s__echo");
}

#[tokio::test]
async fn unfit_tls_settings_stop_the_start_and_say_why() {
    let (server, authority) = (Fault::stdio(json!({})), Authority::default());
    let (cert, key) = authority.issue_files(&["127.0.0.1"]);
    for (tls, cause) in [
        (json!({"cert": key, "key": key}), "`cert` holds no readable certificate"),
        (json!({"cert": cert, "key": cert}), "`key` holds no unencrypted private key"),
        (json!({"cert": cert}), "give both `cert` and `key`"),
        (json!({"acme": {"accept_terms": true}}), "name the domain"),
    ] {
        assert_contains(Gateway::default().refusal(file(&server, json!({"tls": tls}))).await, cause);
    }
}

/// A real ACME authority, for which every name leads to loopback.
struct Pebble {
    /// The settings of a gateway that uses it.
    settings: Value,
    root: String,
    process: Process,
    _dns: Process,
    _authority: Authority,
}

impl Pebble {
    async fn start(validation_port: u16, lifetime_seconds: u32) -> Self {
        let [port, management, dns_port, dns_management] = [(); 4].map(|()| free_port());
        let address = |port: u16| format!("127.0.0.1:{port}");
        let mut dns = part_command("pebble-challtestsrv");
        dns.args(["-dns01", &address(dns_port), "-management", &address(dns_management)]);
        let dns = Process::spawn(dns.args(["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6="]));
        wait_for_port(&dns, dns_management).await;

        let authority = Authority::default();
        let (cert, key) = authority.issue_files(&["127.0.0.1"]);
        let config = json!({"pebble": {
            "listenAddress": address(port), "managementListenAddress": address(management),
            "certificate": cert, "privateKey": key, "httpPort": free_port(), "tlsPort": validation_port,
            "certificateValidityPeriod": lifetime_seconds,
        }});
        std::fs::write(authority.path("pebble.json"), config.to_string()).unwrap();
        let mut pebble = part_command("pebble");
        pebble.args(["-config", &authority.path("pebble.json"), "-dnsserver", &address(dns_port)]);
        let process = Process::spawn(pebble.envs([("PEBBLE_VA_NOSLEEP", "1"), ("PEBBLE_AUTHZREUSE", "0")]));
        wait_for_port(&process, port).await;
        wait_for_port(&process, management).await;

        let stream = connect_tls(management, "127.0.0.1", &authority.pem(), "http/1.1").await.unwrap();
        let root = Request::get(&format!("https://{}/roots/0", address(management))).send_over(stream);
        let root = root.await.unwrap().text().await;
        let directory = format!("https://{}/dir", address(port));
        let acme = json!({"accept_terms": true, "email": "ops@example.com", "directory": directory, "ca": authority.path("ca")});
        let settings = json!({"public_url": format!("https://{DOMAIN}"), "tls": {"acme": acme}});
        Self { settings, root, process, _dns: dns, _authority: authority }
    }

    /// Waits until the gateway shows a valid certificate from this authority.
    async fn certificate_of(&self, gateway: &Gateway) -> CertificateDer<'static> {
        let stream =
            eventually("a certificate", async || connect_tls(gateway.port, DOMAIN, &self.root, "h2").await.ok()).await;
        stream.get_ref().1.peer_certificates().unwrap()[0].clone()
    }

    fn accounts(&self) -> usize {
        self.process.stdout().matches("accounts in memory").count()
    }
}

#[tokio::test]
async fn a_certificate_is_obtained_by_acme_and_kept_across_a_crash() {
    let (server, gateway) = (Fault::stdio(json!({})), Gateway::default());
    let pebble = Pebble::start(gateway.port, 86_400).await;
    let mut gateway = gateway.serve(file(&server, pebble.settings.clone())).await;
    let first = pebble.certificate_of(&gateway).await;
    let stream = connect_tls(gateway.port, DOMAIN, &pebble.root, "http/1.1").await.unwrap();
    assert_eq!(call_over(stream, &format!("https://{DOMAIN}")).await, "hi");
    gateway.process().wait_for("got a certificate").await;
    gateway.kill().await;
    gateway.resume().await;
    assert_eq!(pebble.certificate_of(&gateway).await, first);
}

#[tokio::test]
async fn a_certificate_is_renewed_on_the_same_account() {
    let (server, gateway) = (Fault::stdio(json!({})), Gateway::default());
    let pebble = Pebble::start(gateway.port, 15).await;
    let gateway = gateway.serve(file(&server, pebble.settings.clone())).await;
    let first = pebble.certificate_of(&gateway).await;
    until("a renewal", async || pebble.certificate_of(&gateway).await != first).await;
    assert_eq!(pebble.accounts(), 1);
}

#[tokio::test]
async fn any_replica_answers_the_challenge_and_all_serve_one_certificate() {
    let (server, redis, validated) = (Fault::stdio(json!({})), Redis::start().await, Gateway::default());
    let pebble = Pebble::start(validated.port, 86_400).await;
    let config = file(&server, merged(pebble.settings.clone(), cluster(&redis, 'a')));
    let (ordering, validated) = tokio::join!(Gateway::start(&config), async {
        until("the other replica to take its turn", async || pebble.accounts() == 1).await;
        validated.serve(&config).await
    });
    assert_eq!(pebble.certificate_of(&ordering).await, pebble.certificate_of(&validated).await);
    assert_eq!(pebble.accounts(), 1);
}

#[tokio::test]
async fn a_failed_validation_is_explained() {
    let (server, pebble) = (Fault::stdio(json!({})), Pebble::start(free_port(), 86_400).await);
    let gateway = Gateway::start(file(&server, pebble.settings.clone())).await;
    assert_contains(gateway.process().wait_for("cannot get a certificate").await, "does port 443 lead straight to");
}
