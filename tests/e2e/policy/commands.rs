//! `check`, `explain`, `key new` and `schema`.

use super::*;

/// Runs `portico COMMAND --config FILE ARGUMENTS...` on `file`.
async fn command(name: &str, file: impl ToString, arguments: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("portico.yaml"), file.to_string()).unwrap();
    let mut command = portico();
    command.current_dir(&folder).env("XDG_STATE_HOME", folder.path().join("state"));
    let output = run(command.args([name, "--config", "portico.yaml"]).args(arguments)).await;
    assert!(!folder.path().join("state").exists(), "{name} made the state folder");
    output
}

fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}{}", output.stdout, output.stderr);
    squeezed(&output.stdout)
}

fn failed(output: Output) -> String {
    assert_eq!(output.status.code(), Some(1), "{}{}", output.stdout, output.stderr);
    squeezed(&(output.stdout + &output.stderr))
}

/// The text without the spaces that align its columns.
fn squeezed(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[tokio::test]
async fn check_and_serve_give_the_line_of_a_mistake() {
    let file = "\u{feff}servers:\r\n  a:\r\n    comand: x\r\n";
    let expected = "portico.yaml:3: servers.a.comand: unknown key; did you mean `command`?";
    assert_contains(failed(command("check", file, &[]).await), expected);
    assert_contains(Gateway::default().refusal(file).await, expected);
}

#[tokio::test]
async fn check_needs_secrets_unless_told_otherwise() {
    let file = "servers: {a: {url: '${PORTICO_UNSET}', headers: {Authorization: '${file:absent}'}}}";
    assert_contains(failed(command("check", file, &[]).await), "PORTICO_UNSET is not set");
    assert_eq!(succeeded(command("check", file, &["--no-secrets"]).await), "portico.yaml is valid.\n");
}

#[tokio::test]
async fn check_warns_of_those_who_are_locked_out() {
    let auth = merged(api_keys(&["ci"]), json!({"issuers": [{"issuer": "https://login.example.com"}]}));
    let tenants = json!({"acme": {"match": {"org": "acme"}}});
    let file = json!({"auth": auth, "admins": {"match": {"groups": "admins"}}, "servers": {}, "tenants": tenants});
    let report = succeeded(command("check", file, &[]).await);
    assert_contains(&report, "the key `ci` is in no tenant");
    assert_contains(&report, "no administrator can sign in");
}

#[tokio::test]
async fn check_lists_what_users_share_and_what_nobody_reaches() {
    let folder = repository().join("docs");
    let servers = json!({
        "files": {"command": "x", "args": ["-y", folder, "/data/${caller.tenant}", "/home/${caller.user}"]},
        "own": {"command": "x", "env": {"DATA": "${instance.dir}/a", "LEVEL": "debug"}},
        "one": {"command": "x", "isolation": "shared", "env": {"API_TOKEN": "s3cr3t"}},
        "docs": {"url": "https://a.example", "headers": {"Authorization": "s3cr3t", "X-User": "${caller.user}"}},
    });
    let all = json!({"match": {}, "servers": {"files": "all", "own": "all", "one": "all"}});
    let tenants = json!({"all": all, "late": {"match": {"a": "b"}}, "idle": {}});
    let file = json!({"auth": api_keys(&["ann", "bob"]), "servers": servers, "tenants": tenants});
    let expected = format!(
        "portico.yaml is valid.

Shared between users:
files the path in args.1 ({}), by all
files the path in args.2, within a tenant
one its instance (isolation: shared)
one the credential in env.API_TOKEN, by all
docs the credential in headers.authorization, by all

Warnings:
nobody is in tenant `late`: `all` matches everyone first
nobody is in tenant `idle`: it has no `match`, and no key names it
no tenant is granted server `docs`
",
        folder.display()
    );
    assert_eq!(succeeded(command("check", file, &[]).await), expected);
}

#[tokio::test]
async fn check_connects_to_every_server_and_service() {
    let (oidc, mut redis) = tokio::join!(Oidc::start(json!({})), Redis::start());
    let many: Vec<_> = (0..130).map(|index| format!("tool_{index}")).collect();
    let (big, small) =
        (Fault::stdio(json!({"tools": many})), Fault::http(json!({"era": "modern", "prompts": ["p"]})).await);
    let mut file = json!({
        "auth": {"issuers": [{"issuer": oidc.url}]},
        "cluster": {"redis": redis.url(), "secret": "a-secret-of-the-tests-that-is-long-enough", "advertise": "127.0.0.1:7946"},
        "servers": {"big": big.entry(), "small": small.entry()},
        "tenants": {"t": {"match": {}, "servers": {"*": "all"}, "deny": {"small": {"tools": ["small__echo"]}}}},
    });
    let report = succeeded(command("check", &file, &["--connect"]).await);
    for line in [
        "big 2025-11-25 130 0 0 0 ok",
        "small 2026-07-28 1 1 0 0 ok",
        &format!("{} ok", oidc.url),
        "Redis ok",
        "small: the file names an unknown tool `small__echo`; did you mean `echo`?",
        "/mcp offers up to 131 tools",
    ] {
        assert_contains(&report, line);
    }
    assert!(big.starts().into_iter().all(|pid| !is_running(pid)));

    redis.kill();
    file["servers"]["gone"] = json!({"command": "no-such-program"});
    let report = failed(command("check", &file, &["--connect"]).await);
    assert_contains(&report, "gone - - - - - failed: ");
    assert_contains(&report, "could not use gone, Redis");
}

fn explained_file(issuer: &Issuer, server: &Fault) -> Value {
    json!({
        "auth": {"issuers": [issuer.entry()], "api_keys": [key_entry("ci", json!({"tenant": "acme"}))]},
        "servers": {"files": server.entry_with(json!({"tools": ["*", "!move"]})), "docs": {"command": "x"}},
        "tenants": {"acme": {
            "match": {"org": "acme"},
            "servers": {"files": {"tools": ["read"]}},
            "roles": [{"match": {"groups": "admins"}, "servers": {"files": "all"}}],
            "deny": {"files": {"tools": ["wipe"]}},
            "rate_limits": [{"per": "user", "rate": "100/day", "server": "files"}],
        }},
    })
}

#[tokio::test]
async fn explain_gives_the_rule_behind_each_grant_and_limit() {
    let issuer = Issuer::named("https://login.example");
    let server = Fault::stdio(json!({"tools": ["read", "write", "wipe", "move"]}));
    let file = explained_file(&issuer, &server);
    let claims = json!({"sub": "ann", "org": "acme", "groups": ["admins"]});
    let expected = "Caller:
user ann
from https://login.example
tenant acme
first tenant to match: org is acme tenants.acme.match
role: groups is admins tenants.acme.roles.0

Servers:
files allow tools read tenants.acme.servers.files
files allow all tenants.acme.roles.0.servers.files
files at most tools *, !move servers.files.tools
files deny tools wipe tenants.acme.deny.files
docs not granted

Rate limits:
100/day per user on files tenants.acme.rate_limits.0
";
    assert_eq!(succeeded(command("explain", &file, &["--claims", &claims.to_string()]).await), expected);
    assert_eq!(succeeded(command("explain", &file, &["--token", &issuer.token(claims.clone())]).await), expected);
    assert_eq!(server.starts().len(), 0);

    let connected = succeeded(command("explain", &file, &["--claims", &claims.to_string(), "--connect"]).await);
    assert_contains(connected, "Tools:\nfiles files__read\nfiles files__write\n\n");
    for caller in [["--key", "ci"], ["--token", &api_key("ci")]] {
        let output = command("explain", &file, &[caller[0], caller[1], "--json", "--connect"]).await;
        let json: Value = serde_json::from_str(&succeeded(output)).unwrap();
        assert_eq!((&json["tenant"], &json["servers"][0]["tools"]), (&json!("acme"), &json!(["files__read"])));
    }
}

#[tokio::test]
async fn explain_says_why_a_caller_is_turned_away() {
    let issuer = Issuer::named("https://login.example");
    let file = explained_file(&issuer, &Fault::stdio(json!({})));
    let no_tenant = failed(command("explain", &file, &["--claims", r#"{"org": "Acme"}"#]).await);
    assert_contains(&no_tenant, "403: No tenant matches");
    assert_contains(&no_tenant, "org is \"Acme\"");
    assert_contains(failed(command("explain", &file, &["--key", "cj"]).await), "`ci`");
    let expired = issuer.token(json!({"sub": "ann", "org": "acme", "exp": 1}));
    let refusal = failed(command("explain", &file, &["--token", &expired]).await);
    assert!(refusal.contains("expired") && !refusal.contains(&expired), "{refusal}");
}

#[tokio::test]
async fn a_new_key_works_once_its_entry_is_pasted() {
    let printed = run_ok(portico().args(["key", "new", "no: 1"])).await;
    let key = printed.lines().nth(2).unwrap();
    let entry = &printed[printed.find("auth:").unwrap()..];
    assert!(entry.contains(&sha256(key)) && !entry.contains(key));
    let server = Fault::stdio(json!({}));
    let gateway = Gateway::start(format!("{entry}servers: {{s: {}}}", server.entry())).await;
    gateway.host_with(key, Era::Modern).await.call("s__echo", json!({})).await;
    assert_eq!(gateway.wait_for_audit(|line| line["method"] == "tools/call").await["user"], "no: 1");
    assert!(!run_ok(portico().args(["key", "new", "no: 1"])).await.contains(key));
}

#[tokio::test]
async fn the_printed_schema_agrees_with_check() {
    let script = "import json, sys, jsonschema
schema, file = map(json.loads, sys.argv[1:])
jsonschema.Draft202012Validator.check_schema(schema)
jsonschema.Draft202012Validator(schema).validate(file)";
    let schema = run_ok(portico().arg("schema")).await;
    let server = json!({"command": "x", "args": [1, true], "idle_timeout": "1m", "max_instances": "${N:-2}"});
    let grants = json!({"*": "all", "a": [{"tools": ["t"], "when": "true"}]});
    let tenant =
        json!({"match": {"a": [1, "b"], "c": true}, "servers": grants, "deny": {"a": "all"}, "tool_search": true});
    for (changes, is_valid) in [
        (json!({"auth": "none", "tenants": {"t": tenant}, "limits": {"message_size": "1MiB"}}), true),
        (json!({"servers": {"a": {"comand": "x"}}}), false),
        (json!({"tenants": {"t": {"deny": {"a": {"tool": ["t"]}}}}}), false),
        (json!({"console": "maybe"}), false),
    ] {
        let file = merged(json!({"servers": {"a": server}}), changes);
        let validated = run(part_command("python").args(["-c", script, &schema, &file.to_string()])).await;
        let checked = command("check", &file, &[]).await;
        assert_eq!(
            [validated.status.success(), checked.status.success()],
            [is_valid; 2],
            "{file}: {}",
            validated.stderr
        );
    }
}
