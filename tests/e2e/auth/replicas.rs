//! Signing in where each step meets another replica.

use super::*;

struct Cluster {
    replicas: [Gateway; 2],
    balancer: Nginx,
    redis: Redis,
    oidc: Oidc,
    _server: Fault,
}

async fn cluster() -> Cluster {
    let (port, redis, server) = (free_port(), Redis::start().await, Fault::http(json!({"era": "modern"})).await);
    let base = format!("http://127.0.0.1:{port}");
    let (oidc, login) = Oidc::for_gateway(&base).await;
    let start = || {
        Gateway::start(json!({
            "public_url": base,
            "auth": {"login": login},
            "servers": {"a": server.entry()},
            "tenants": {"acme": {"match": {"org": "acme"}, "servers": {"a": "all"}}},
            "cluster": redis.cluster(json!({"listen": format!("127.0.0.1:{}", free_port())})),
        }))
    };
    let replicas = [start().await, start().await];
    let http = format!(
        "upstream replicas {{ server 127.0.0.1:{}; server 127.0.0.1:{}; }}
         server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://replicas; proxy_set_header Host $http_host; }} }}",
        replicas[0].port, replicas[1].port
    );
    Cluster { replicas, balancer: Nginx::start(port, &http).await, redis, oidc, _server: server }
}

#[tokio::test]
async fn a_sign_in_outlives_crashes_of_a_single_gateway() {
    let mut org = Organisation::start(json!({}), json!({})).await;
    flow::whole_sign_in(&org.gateway.url(""), &org.oidc, "a__echo", async || {
        org.gateway.kill().await;
        org.gateway.resume().await;
    })
    .await;
}

#[tokio::test]
async fn each_step_works_on_another_replica_and_across_restarts_of_both() {
    let mut cluster = cluster().await;
    flow::whole_sign_in(&cluster.balancer.url(""), &cluster.oidc, "a__echo", async || {
        for replica in &mut cluster.replicas {
            replica.restart().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_cut_off_reaches_every_replica_and_holds_while_redis_is_away() {
    let mut cluster = cluster().await;
    let app = App::register(&cluster.balancer.url("")).await;
    let [ann, bob] = ["ann", "bob"].map(|name| Login::User(&cluster.oidc, name));
    let (ann, code, bob) = (app.sign_in(ann, &[]).await, app.code(bob, &[]).await, app.sign_in(bob, &[]).await);
    let twice = async |token: &str| {
        let host = Host::new(&cluster.balancer.url("/mcp"), Era::Modern).token(token);
        [host.hello().send().await.status, host.hello().send().await.status]
    };
    assert_eq!(twice(&ann.access).await, [200, 200]);
    revoke::revoke_known(&cluster.replicas[0], &["--user", "ann"]).await;
    until("both replicas to refuse", async || twice(&ann.access).await == [401, 401]).await;

    cluster.redis.kill();
    assert_eq!([twice(&ann.access).await, twice(&bob.access).await], [[401, 401], [200, 200]]);
    assert_eq!(app.redeem(&code, &[]).await.unwrap_err(), "temporarily_unavailable");
    assert_eq!(app.refresh(&bob.refresh, &[]).await.unwrap_err(), "temporarily_unavailable");
}
