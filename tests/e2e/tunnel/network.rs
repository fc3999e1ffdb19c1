//! A connector that nothing can connect to, a proxy on the way, and a link that is cut.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::protocol::{Sdk, SdkHost};

const UPGRADE: &str =
    "proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade;";

/// The connector's namespace has no interface but its own loopback. Its way out is a relay to a Unix socket.
#[tokio::test]
async fn an_official_client_uses_real_servers_in_a_closed_namespace_before_and_after_a_cut() {
    let folder = TempDir::new().unwrap();
    let (files, socket) = (folder.path().join("files"), folder.path().join("out.sock").display().to_string());
    std::fs::create_dir(&files).unwrap();
    let large = "0123456789abcde\n".repeat((10 << 20) / 16);
    std::fs::write(files.join("large.txt"), &large).unwrap();

    let gateway = Gateway::start(json!({"servers": {"everything": tunnel_entry(), "files": tunnel_entry()}})).await;
    let port = free_port();
    let target = gateway.url("");
    let front = format!(
        "server {{ listen 127.0.0.1:{port}; listen unix:{socket};
           location /tunnel/ {{ proxy_pass {target}; {UPGRADE} }} location / {{ proxy_pass {target}; proxy_buffering off; }} }}"
    );
    let mut nginx = Nginx::start(port, &front).await;

    let temporary = Nginx::temporary_paths();
    let relay = format!(
        "daemon off; master_process off; user root; pid relay.pid; events {{}} http {{ access_log off; {temporary}
           server {{ listen 127.0.0.1:8080; location / {{ proxy_pass http://unix:{socket}; {UPGRADE} }} }} }}"
    );
    std::fs::write(folder.path().join("relay.conf"), relay).unwrap();
    let script = r#"ip link set lo up && { nginx -e stderr -p "$0" -c relay.conf & exec "$@"; }"#;
    let mut command = part_command("unshare");
    command.args(["--user", "--map-root-user", "--net", "sh", "-c", script]).arg(folder.path()).arg(binary("portico"));
    let local = json!({"servers": {"everything": {"command": "mcp-server-everything"}, "files": {"command": "mcp-server-filesystem", "args": [files]}}});
    let connector = Connector::spawn(command, "http://127.0.0.1:8080", KEY, &local);
    connector.process.wait_for("Published everything").await;
    let interfaces = std::fs::read_to_string(format!("/proc/{}/net/dev", connector.process.pid())).unwrap();
    assert!(!interfaces.contains("eth"), "{interfaces}");

    let mut host =
        SdkHost::connect(Sdk::TypeScript, Era::Legacy, &gateway.url("/mcp"), json!({"token": gateway.default_key()}))
            .await;
    let is_down = |status: &Value| status["state"] == "down";
    for _ in 0..2 {
        for name in ["everything", "files"] {
            gateway.wait_for_server(name, |status| status["state"] == "up").await;
        }
        let tools = ["everything__trigger-elicitation-request".to_owned(), "files__read_text_file".to_owned()];
        until("the tools", async || {
            let names = host.tool_names().await;
            tools.iter().all(|tool| names.contains(tool))
        })
        .await;
        assert_eq!(text_of(&host.call("everything__echo", json!({"message": "hi"})).await), "Echo: hi");
        assert_contains(host.call(&tools[0], json!({})).await.to_string(), "Ann");
        assert!(text_of(&host.call(&tools[1], json!({"path": files.join("large.txt")})).await) == large);

        drop(nginx);
        gateway.wait_for_server("everything", is_down).await;
        gateway.wait_for_server("files", is_down).await;
        let away = host.result("tools/call", json!({"name": "everything__echo", "arguments": {"message": "hi"}})).await;
        assert_contains(text_of(&away), "is not connected");
        std::fs::remove_file(&socket).unwrap();
        nginx = Nginx::start(port, &front).await;
    }
}

#[tokio::test]
async fn a_host_that_does_not_read_its_large_result_holds_up_no_other_call() {
    let server = Fault::stdio(json!({}));
    let gateway = Gateway::start(json!({"servers": {"a": tunnel_entry()}})).await;
    let _connector = Connector::start(&gateway.url(""), json!({"servers": {"a": server.entry()}})).await;
    let host = gateway.host(Era::Modern).await;
    until("its tools", async || host.tool_names().await == ["a__echo"]).await;
    let flood = json!({"progress": 40, "text": "x".repeat(1 << 19)});
    let mut stalled = host.call_request("a__echo", flood).send().await;
    for _ in 0..20 {
        assert_eq!(text_of(&host.call("a__echo", json!({"text": "small"})).await), "small");
    }
    assert_eq!(text_of(&stalled.result().await).len(), 1 << 19);
}

#[tokio::test]
async fn it_dials_through_the_proxy_that_the_environment_names() {
    let server = Fault::stdio(json!({}));
    let config = json!({"servers": {"a": tunnel_entry()}, "allowed_hosts": ["gateway.test"]});
    let (gateway, proxy) = (Gateway::start(config).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (address, port) = (proxy.local_addr().unwrap(), gateway.port);
    // The name does not resolve, so only the proxy leads to the gateway.
    tokio::spawn(async move {
        let (mut client, mut head) = (proxy.accept().await.unwrap().0, Vec::new());
        while !head.ends_with(b"\r\n\r\n") {
            head.push(client.read_u8().await.unwrap());
        }
        assert!(head.starts_with(b"CONNECT gateway.test:80 "));
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", port)).await.unwrap())
            .await
            .ok();
    });
    let file = gateway.write("local.yaml", json!({"servers": {"a": server.entry()}}).to_string());
    let mut command = portico();
    command
        .args(["connect", "http://gateway.test", "--trusted-network", "--config"])
        .arg(file)
        .arg("--state-dir")
        .arg(gateway.path("connector"));
    let connector =
        Process::spawn(command.env("PORTICO_TUNNEL_KEY", KEY).env("HTTP_PROXY", format!("http://{address}")));
    connector.wait_for("Published a").await;
    let host = gateway.host(Era::Legacy).await;
    until("its tools", async || host.tool_names().await == ["a__echo"]).await;
    assert_eq!(text_of(&host.call("a__echo", json!({"text": "hi"})).await), "hi");
}
