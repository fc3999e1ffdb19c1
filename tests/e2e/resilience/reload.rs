//! Changing the file while the gateway runs.

use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::{join, join_all};

use super::start_call;
use crate::harness::*;

fn prefixed(server: &Fault, prefix: &str) -> String {
    json!({"servers": {"a": server.entry_with(json!({"prefix": prefix}))}}).to_string()
}

#[tokio::test]
async fn reloads_under_load_fail_no_request_and_keep_unchanged_instances() {
    let (steady, changing, passing) = (Fault::stdio(json!({})), Fault::stdio(json!({})), Fault::http(json!({})).await);
    let config = |round: usize| {
        let changing = changing.entry_with(json!({"env": {"ROUND": round.to_string()}}));
        let servers = json!({"passing": (round % 2 == 1).then(|| passing.entry()), "steady": steady.entry(), "changing": changing});
        json!({"auth": api_keys(&["ann", "bob", &format!("guest{round}")]), "servers": merged(json!({}), servers)})
    };
    let gateway = Gateway::start(config(0)).await;
    let done = AtomicBool::new(false);
    let load = [("ann", Era::Legacy), ("bob", Era::Modern)].map(async |(user, era)| {
        let host = gateway.user(user, era).await;
        let pid = host.pid("steady__echo").await;
        while !done.load(Ordering::Relaxed) {
            assert_eq!(host.pid("steady__echo").await, pid);
            host.call("changing__echo", json!({})).await;
            let names = host.tool_names().await;
            assert!(names.ends_with(&["steady__echo".into(), "changing__echo".into()]), "{names:?}");
        }
    });
    let reloads = async {
        for round in 1..=50 {
            gateway.reload(config(round)).await;
            changing.wait_for("tools/call", changing.calls().len() + 1).await;
        }
        done.store(true, Ordering::Relaxed);
    };
    join(join_all(load), reloads).await;
    until("replaced processes to end", async || changing.running().len() <= 3).await;
}

#[tokio::test]
async fn a_file_is_reloaded_however_it_is_saved_and_hosts_are_told() {
    let server = Fault::stdio(json!({}));
    let gateway = Gateway::start(prefixed(&server, "v0")).await;
    let host = gateway.host(Era::Legacy).await;
    let mut stream = host.listen().await;
    let file = gateway.path(Gateway::FILE);
    let saves: [&dyn Fn(String); 3] =
        [&|text| std::fs::write(&file, text).unwrap(), &|text| drop(gateway.write(Gateway::FILE, text)), &|text| {
            std::fs::remove_file(&file).unwrap();
            std::fs::write(&file, format!("\u{feff}{text}\r\n")).unwrap();
        }];
    for (save, prefix) in saves.into_iter().zip(["v1", "v2", "v3"]) {
        save(prefixed(&server, prefix));
        stream.wait_for("notifications/tools/list_changed").await;
        until("the new names", async || host.tool_names().await == [format!("{prefix}__echo")]).await;
    }
}

#[tokio::test]
async fn the_symlink_swap_of_a_config_map_is_noticed() {
    let (server, mut gateway) = (Fault::stdio(json!({})), Gateway::default());
    let publish = |gateway: &Gateway, version: &str| {
        let file = gateway.write(&format!("..{version}/config"), prefixed(&server, version));
        std::fs::File::open(file).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        symlink(format!("..{version}"), gateway.path("..data_tmp")).unwrap();
        std::fs::rename(gateway.path("..data_tmp"), gateway.path("..data")).unwrap();
    };
    publish(&gateway, "v1");
    symlink("..data/config", gateway.path(Gateway::FILE)).unwrap();
    gateway.resume().await;
    for (old, new) in [("v1", "v2"), ("v2", "v3")] {
        gateway.await_reload(|| publish(&gateway, new)).await;
        std::fs::remove_dir_all(gateway.path(&format!("..{old}"))).unwrap();
        assert_eq!(gateway.host(Era::Modern).await.tool_names().await, [format!("{new}__echo")]);
    }
}

#[tokio::test]
async fn a_rotated_secret_file_reaches_its_server() {
    let (server, gateway) = (Fault::http(json!({"era": "modern"})).await, Gateway::default());
    gateway.write("token", "first\n");
    let entry = server.entry_with(json!({"headers": {"X-Token": "${file:token}"}}));
    let gateway = gateway.serve(json!({"servers": {"a": entry}})).await;
    let host = gateway.host(Era::Modern).await;
    let token = async || host.facts("a__echo", json!({"inspect": true})).await["headers"]["x-token"].take();
    assert_eq!(token().await, "first");
    gateway.await_reload(|| drop(gateway.write("token", "other\n"))).await;
    assert_eq!(token().await, "other");
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_says_why() {
    let server = Fault::stdio(json!({}));
    let gateway = Gateway::start(prefixed(&server, "a")).await;
    let host = gateway.host(Era::Legacy).await;
    let pid = host.pid("a__echo").await;
    let generation = gateway.status().await["config"]["generation"].take();
    for (text, cause) in [
        (Some("servers:\n  a:\n    comand: x\n"), "comand"),
        (Some(""), "servers"),
        (Some("servers: {a: {command: '${NOT_SET_ANYWHERE}'}}"), "NOT_SET_ANYWHERE"),
        (None, "No such file"),
    ] {
        match text {
            Some(text) => drop(gateway.write(Gateway::FILE, text)),
            None => std::fs::remove_file(gateway.path(Gateway::FILE)).unwrap(),
        }
        until(cause, async || gateway.status().await["config"]["error"].to_string().contains(cause)).await;
        gateway.process().wait_for(cause).await;
        assert_eq!(gateway.status().await["config"]["generation"], generation);
        assert_eq!(gateway.admin("/readyz").send().await.status, 200);
        assert_eq!(host.pid("a__echo").await, pid);
    }
    gateway.reload(prefixed(&server, "a")).await;
    assert_eq!(gateway.status().await["config"]["error"], Value::Null);
    assert_eq!(host.pid("a__echo").await, pid);
}

#[tokio::test]
async fn a_changed_server_finishes_its_calls_before_it_is_replaced() {
    let server = Fault::stdio(json!({}));
    let config = |mode: &str| json!({"servers": {"a": server.entry_with(json!({"env": {"MODE": mode}}))}});
    let gateway = Gateway::start(config("old")).await;
    let host = gateway.host(Era::Legacy).await;
    let old = host.pid("a__echo").await;
    let call = start_call(&host, "a__echo", json!({"gate": "end", "inspect": true}));
    server.wait_for("tools/call", 2).await;

    gateway.reload(config("new")).await;
    assert_eq!(host.facts("a__echo", json!({"inspect": true})).await["env"]["MODE"], "new");
    server.open_gate("end");
    assert_eq!(call.await.unwrap()["structuredContent"]["env"]["MODE"], "old");
    until("the old process to end", async || !is_running(old)).await;
}

#[tokio::test]
async fn a_withdrawn_key_ends_its_streams_and_calls_and_no_others() {
    let server = Fault::stdio(json!({}));
    let config = |users: &[&str]| json!({"auth": api_keys(users), "servers": {"a": server.entry()}});
    for era in ERAS {
        let gateway = Gateway::start(config(&["ann", "bob"])).await;
        let (ann, bob) = (gateway.user("ann", era).await, gateway.user("bob", era).await);
        let (mut anns, mut bobs) = (ann.listen().await, bob.listen().await);
        let mut call = ann.call_request("a__echo", json!({"progress": 1, "gate": "never"})).send().await;

        gateway.reload(config(&["bob"])).await;
        anns.messages().await;
        call.messages().await;
        assert_eq!(ann.call_request("a__echo", json!({})).send().await.status, 401);

        gateway.reload(merged(config(&["bob"]), json!({"servers": {"b": server.entry()}}))).await;
        bobs.wait_for("notifications/tools/list_changed").await;
    }
}

#[tokio::test]
async fn a_withdrawn_grant_ends_the_calls_and_subscriptions_that_it_allowed() {
    let (a, b) = (Fault::stdio(json!({"resources": ["memo:a"]})), Fault::stdio(json!({})));
    let config = |grants: Value| {
        let (auth, servers) = (
            json!({"api_keys": [key_entry("ann", json!({"tenant": "acme"}))]}),
            json!({"a": a.entry(), "b": b.entry()}),
        );
        json!({"auth": auth, "servers": servers, "tenants": {"acme": {"servers": grants}}})
    };
    let gateway = Gateway::start(config(json!({"a": "all", "b": "all"}))).await;
    let ann = gateway.user("ann", Era::Modern).await;
    let subscription = json!({"notifications": {"resourceSubscriptions": ["memo:a"]}});
    let _stream = ann.request("subscriptions/listen", subscription).send().await;
    a.wait_for("resources/subscribe", 1).await;
    let held = json!({"progress": 1, "gate": "end", "text": "finished"});
    let mut withdrawn = ann.call_request("a__echo", held.clone()).send().await;
    let mut kept = ann.call_request("b__echo", held).send().await;

    gateway.reload(config(json!({"b": "all"}))).await;
    withdrawn.messages().await;
    a.wait_for("notifications/cancelled", 1).await;
    a.wait_for("resources/unsubscribe", 1).await;
    assert_eq!(ann.tool_names().await, ["b__echo"]);
    b.open_gate("end");
    assert_eq!(text_of(&kept.result().await), "finished");
}

#[tokio::test]
async fn a_withdrawn_grant_ends_a_batch_and_a_call_that_is_answered_in_plain_json() {
    let server = Fault::stdio(json!({}));
    let config = |tools: &str| {
        let tenants = json!({"all": {"match": {}, "servers": {"a": {"tools": [tools]}}}});
        let (servers, limits) = (json!({"a": server.entry()}), json!({"keep_alive": "1s"}));
        json!({"auth": api_keys(&["ann"]), "servers": servers, "tenants": tenants, "limits": limits})
    };
    let gateway = Gateway::start(config("echo")).await;
    let ann = gateway.host_of("/mcp", Era::Legacy).token(&api_key("ann")).revision("2025-03-26").connect().await;
    let held = || ann.call_message("a__echo", json!({"gate": "never"}));
    let requests = [ann.post(&json!([held()])), ann.post(&held()).header("accept", "application/json")];
    let answers = join_all(requests.map(async |request| request.send().await.text().await));
    let withdraw = async {
        server.wait_for("tools/call", 2).await;
        gateway.reload(config("other")).await;
    };
    for answer in join(answers, withdraw).await.0 {
        assert_contains(answer, "permission for this call was withdrawn");
    }
    server.wait_for("notifications/cancelled", 2).await;
}

#[tokio::test]
async fn an_expired_token_ends_its_streams() {
    let (issuer, server) = (Issuer::default(), Fault::stdio(json!({})));
    let tenants = json!({"all": {"match": {}, "servers": {"a": "all"}}});
    let gateway =
        Gateway::start(json!({"auth": issuer.auth(), "servers": {"a": server.entry()}, "tenants": tenants})).await;
    let expiry = unix_time() + 8;
    let token = issuer.token(json!({"sub": "ann", "exp": expiry}));
    join_all(ERAS.map(async |era| {
        let mut stream = gateway.host_with(&token, era).await.listen().await;
        stream.messages().await;
        assert!(unix_time() >= expiry && !stream.was_cut);
    }))
    .await;
}
