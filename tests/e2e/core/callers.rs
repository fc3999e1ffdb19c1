//! Whatever ids hosts choose, a reply reaches the request that it answers.

use futures_util::future::join_all;

use super::{for_organisations, member};
use crate::harness::*;

#[tokio::test]
async fn requests_that_share_an_id_each_get_their_own_result() {
    const CALLS: usize = 20;
    let servers = Fault::of_every_kind(json!({})).await;
    let gateway = Gateway::start(json!({"servers": Fault::servers(&servers)})).await;
    let host = gateway.host(Era::Legacy).await;
    for (name, server) in &servers {
        let mut calls: Vec<_> = (0..CALLS)
            .map(|n| {
                let mut message =
                    host.call_message(&format!("{name}__echo"), json!({"text": n.to_string(), "gate": n.to_string()}));
                message["id"] = 1.into();
                let request = host.post(&message);
                tokio::spawn(async { request.send().await.response().await })
            })
            .collect();
        server.wait_for("tools/call", CALLS).await;
        while let Some(last) = calls.pop() {
            server.open_gate(&calls.len().to_string());
            let response = last.await.unwrap();
            assert_eq!((&response["id"], text_of(&response["result"])), (&json!(1), calls.len().to_string()), "{name}");
        }
    }
}

#[tokio::test]
async fn an_id_comes_back_as_it_was_sent() {
    let server = Fault::stdio(json!({}));
    let gateway = Gateway::start(json!({"servers": {"a": server.entry()}})).await;
    for era in ERAS {
        let host = gateway.host(era).await;
        for id in [json!(0), json!(-7), json!(9007199254740993_u64), json!(""), json!("1"), json!("é\"\\\n")] {
            let message = merged(host.call_message("a__echo", json!({})), json!({"id": id}));
            assert_eq!(host.post(&message).send().await.response().await["id"], id);
        }
    }
}

#[tokio::test]
async fn tenants_on_a_shared_process_hear_and_cancel_only_their_own_calls() {
    for (host_era, server_era) in ERAS.into_iter().flat_map(|host| ERAS.map(|server| (host, server))) {
        let (issuer, server) = (Issuer::default(), Fault::stdio(json!({"era": server_era.name()})));
        let servers = json!({"a": server.entry_with(json!({"isolation": "shared"}))});
        let gateway = Gateway::start(for_organisations(&issuer, servers)).await;

        let [(ann, mut anns_call), (_bob, mut bobs_call)] =
            join_all([("ann", "acme"), ("bob", "globex")].map(async |(user, org)| {
                let host = gateway.host_with(&member(&issuer, user, org), host_era).await;
                let message = host.call_message("a__echo", json!({"text": user, "progress": 3, "gate": "finish"}));
                let mut call = host.post(&merged(message, json!({"id": 7}))).send().await;
                for step in 1..=3 {
                    let progress = call.wait_for("notifications/progress").await;
                    assert_eq!(
                        progress["params"],
                        json!({"progressToken": "progress", "progress": step, "message": user})
                    );
                }
                (host, call)
            }))
            .await
            .try_into()
            .ok()
            .unwrap();

        let calls = server.calls();
        assert_eq!(calls[0]["pid"], calls[1]["pid"]);
        assert_ne!(calls[0]["id"], calls[1]["id"]);
        assert_ne!(calls[0]["params"]["_meta"]["progressToken"], calls[1]["params"]["_meta"]["progressToken"]);

        if host_era == Era::Legacy {
            ann.notify("notifications/cancelled", json!({"requestId": 7})).await;
            assert!(anns_call.messages().await.iter().all(|message| message.get("result").is_none()));
        }
        drop(anns_call);
        let cancelled = server.wait_for("notifications/cancelled", 1).await;
        let anns = calls.iter().find(|call| call["params"]["arguments"]["text"] == "ann").unwrap();
        assert_eq!(cancelled[0]["params"]["requestId"], anns["id"]);

        server.open_gate("finish");
        let rest = bobs_call.messages().await;
        assert_eq!((rest.len(), &rest[0]["id"], text_of(&rest[0]["result"])), (1, &json!(7), "bob".into()));
        assert_eq!(server.received("notifications/cancelled").len(), 1);
    }
}

#[tokio::test]
async fn state_stays_with_its_user_across_tokens_and_sessions() {
    let issuer = Issuer::default();
    let servers = [("stdio", Fault::stdio(json!({}))), ("http", Fault::http(json!({})).await)];
    let gateway = Gateway::start(for_organisations(&issuer, Fault::servers(&servers))).await;
    let ann = gateway.host_with(&member(&issuer, "ann", "acme"), Era::Legacy).await;
    let bob = gateway.host_with(&member(&issuer, "bob", "acme"), Era::Legacy).await;
    let namesake = gateway.host_with(&member(&issuer, "ann", "globex"), Era::Legacy).await;

    for (name, server) in &servers {
        let tool = format!("{name}__echo");
        ann.call(&tool, json!({"store": "Ann's note"})).await;
        for other in [&bob, &namesake] {
            assert_eq!(other.facts(&tool, json!({})).await["stored"], Value::Null);
            let mut borrower = other.clone();
            borrower.session = ann.session.clone();
            assert_eq!(borrower.call_request(&tool, json!({})).send().await.status, 404);
            assert_eq!(borrower.bare("DELETE").send().await.status, 404);
        }
        assert_eq!(ann.call_request(&tool, json!({})).without("authorization").send().await.status, 401);
        assert_eq!(server.calls().len(), 3);

        let refreshed = issuer.token(json!({"sub": "ann", "org": "acme", "plan": "pro", "jti": "second"}));
        let new_session = gateway.host_with(&refreshed, Era::Legacy).await;
        for host in [ann.clone().token(&refreshed), new_session, gateway.host_with(&refreshed, Era::Modern).await] {
            assert_eq!(host.facts(&tool, json!({})).await["stored"], "Ann's note");
        }
    }
}

#[tokio::test]
async fn a_deleted_or_altered_session_is_not_found() {
    let server = Fault::stdio(json!({}));
    let gateway = Gateway::start(json!({"servers": {"a": server.entry()}})).await;
    let (host, other) = (gateway.host(Era::Legacy).await, gateway.host(Era::Legacy).await);
    let session = host.session.as_deref().unwrap();
    let call = || host.call_request("a__echo", json!({}));
    for altered in [&session[1..], &session[..session.len() - 4], "x"] {
        assert_eq!(call().header("mcp-session-id", altered).send().await.status, 404);
    }
    std::assert_matches!(host.bare("DELETE").send().await.status, 200 | 204);
    assert_eq!(call().send().await.status, 404);
    other.call("a__echo", json!({})).await;
}

#[tokio::test]
async fn a_server_never_sees_the_callers_credentials() {
    let servers = Fault::of_every_kind(json!({})).await;
    let gateway = Gateway::start(json!({"auth": api_keys(&["ann"]), "servers": Fault::servers(&servers)})).await;
    for era in ERAS {
        let host = gateway.user("ann", era).await.header("cookie", "crumb=secret-crumb");
        for (name, _) in &servers {
            let seen = host.facts(&format!("{name}__echo"), json!({"inspect": true})).await.to_string();
            for secret in [api_key("ann"), "secret-crumb".into()].iter().chain(&host.session) {
                assert!(!seen.contains(secret), "{name} saw {secret}");
            }
        }
    }
}
