//! Two servers that claim the same URIs and app tools: everything reads from, and calls, its own server.

use super::SdkServer;
use crate::harness::*;

/// `one` is legacy and `two` is modern. Each user has opened no app yet.
async fn setup() -> (Gateway, SdkServer) {
    let sdk = SdkServer::start().await;
    let servers = json!({"one": sdk.http("legacy", "one"), "two": sdk.http("modern", "two")});
    let config = json!({"auth": api_keys(&["legacy", "modern"]), "servers": servers});
    let gateway = Gateway::start(&config).await;
    super::deployment::wait_until_up(&gateway, &config).await;
    (gateway, sdk)
}

/// The text of a resource, which must come back under the URI that was asked for.
async fn read(host: &Host, uri: &str) -> String {
    let contents = host.result("resources/read", json!({"uri": uri})).await["contents"][0].take();
    assert_eq!(contents["uri"], uri);
    contents["text"].as_str().unwrap().to_owned()
}

/// The `key` of the entry of a list that has this description.
async fn listed(host: &Host, method: &str, description: &str, key: &str) -> String {
    let page = host.result(method, json!({})).await;
    let entries = page.get("resources").unwrap_or(&page["resourceTemplates"]).as_array().unwrap();
    let entry = entries.iter().find(|entry| entry["description"] == description);
    entry.unwrap_or_else(|| panic!("{description} is not in {page}"))[key].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn the_later_servers_uris_are_qualified_and_each_reads_from_its_own_server() {
    let (gateway, _sdk) = setup().await;
    for era in ERAS {
        let host = gateway.user(era.name(), era).await;
        for (server, name, uri) in [
            ("one", "file", "file:///a"),
            ("two", "file", "portico://two/file:///a"),
            ("one", "memo", "memo:x"),
            ("two", "memo", "portico://two/memo:x"),
        ] {
            assert_eq!(listed(&host, "resources/list", &format!("{server} {name}"), "uri").await, uri);
            assert_eq!(read(&host, uri).await, server);
        }
        for (server, name, template) in [
            ("one", "template", "test://template/{id}/data"),
            ("two", "template", "portico://two/test://template/{id}/data"),
            ("two", "notes", "two://notes/{id}"),
        ] {
            let description = format!("{server} {name}");
            assert_eq!(listed(&host, "resources/templates/list", &description, "uriTemplate").await, template);
            assert_contains(read(&host, &template.replace("{id}", "9")).await, server);
        }
        let alone = gateway.host_of("/servers/two/mcp", era).token(&api_key(era.name())).connect().await;
        assert_eq!(read(&alone, "file:///a").await, "two");
    }
}

#[tokio::test]
async fn a_link_in_a_result_leads_back_to_its_server_even_if_no_list_has_it() {
    let (gateway, _sdk) = setup().await;
    for era in ERAS {
        let host = gateway.user(era.name(), era).await;
        let unknown = host.rpc("resources/read", json!({"uri": "receipt:two"})).await;
        assert_eq!(unknown["error"]["code"], if era == Era::Legacy { -32002 } else { -32602 }, "{unknown}");
        for server in ["two", "one"] {
            let links = host.call(&format!("{server}__links"), json!({})).await["content"].take();
            for index in [0, 1] {
                assert_eq!(read(&host, links[index]["uri"].as_str().unwrap()).await, server, "{links}");
            }
        }
    }
}

#[tokio::test]
async fn an_app_calls_its_own_server_by_bare_name_and_never_another() {
    let (gateway, _sdk) = setup().await;
    for (era, server, page) in
        [(Era::Legacy, "two", "ui://portico.two/board/page.html"), (Era::Modern, "one", "ui://board/page.html")]
    {
        let host = gateway.user(era.name(), era).await;
        let tools = host.result("tools/list", json!({})).await["tools"].take();
        let tool = tools.as_array().unwrap().iter().find(|tool| tool["name"] == format!("{server}__show_board"));
        assert_eq!(tool.unwrap()["_meta"]["ui"]["resourceUri"], page);
        let bare = json!({"name": "refresh_board"});
        assert_eq!(host.rpc("tools/call", bare.clone()).await["error"]["code"], -32602, "no app is open yet");

        assert_eq!(read(&host, page).await, format!("<p>{server}</p>"));
        assert_eq!(text_of(&host.result("tools/call", bare.clone()).await), server);

        // With both apps open, nothing says which one is calling.
        read(&host, "ui://board/page.html").await;
        read(&host, "ui://portico.two/board/page.html").await;
        assert_eq!(host.rpc("tools/call", bare).await["error"]["code"], -32602);
    }
}

#[tokio::test]
async fn a_read_starts_no_server_that_comes_after_its_own() {
    let sdk = SdkServer::start().await;
    let mut later = SdkServer::stdio("modern", "two");
    later["env"] = json!({"USER_ID": "${caller.user}"});
    let config = json!({"auth": api_keys(&["ann"]), "servers": {"one": sdk.http("modern", "one"), "two": later}});
    let gateway = Gateway::start(&config).await;
    gateway.wait_for_server("one", |status| status["state"] == "up").await;
    let host = gateway.user("ann", Era::Modern).await;
    assert_eq!(read(&host, "file:///a").await, "one");
    assert_eq!(gateway.wait_for_server("two", |_| true).await["instances"], 0);
    assert_eq!(read(&host, "portico://two/file:///a").await, "two");
}
