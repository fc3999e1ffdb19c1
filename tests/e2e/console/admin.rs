//! The administrators' pages.

use super::*;

#[tokio::test]
async fn nobody_administers_unless_the_file_says_so() {
    let [a, b] = servers();
    let gateway = Gateway::start(organisation(&a, &b)).await;
    let (mut ann, mut bob) = (Person::with_key(&gateway, "ann").await, Person::with_key(&gateway, "bob").await);
    let is_refused = async |person: &mut Person| {
        for page in ["health", "usage", "activity", "users", "explain"] {
            person.get(&format!("/console/{page}")).await.assert_stops(403, "administrators");
        }
        for form in ["users/cut-off", "users/restore", "explain"] {
            person.post(&format!("/console/{form}"), &[("id", "ann")]).await.assert_stops(403, "administrators");
        }
    };
    is_refused(&mut bob).await;
    ann.read("/console/health").await;
    gateway.reload(merged(organisation(&a, &b), json!({"admins": null}))).await;
    is_refused(&mut ann).await;
}

#[tokio::test]
async fn an_administrator_sees_every_replica_and_cuts_a_user_off_on_all() {
    let (redis, [a, b]) = (Redis::start().await, servers());
    let links = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
    let start = |link: &str| {
        let cluster = redis.cluster(json!({"listen": link, "advertise": link}));
        Gateway::start(merged(organisation(&a, &b), json!({"cluster": cluster})))
    };
    let (here, there) = (start(&links[0]).await, start(&links[1]).await);
    there.user("eve", Era::Modern).await.call("b__private", json!({})).await;

    let mut ann = Person::with_key(&here, "ann").await;
    let shown = [
        ("health", links[1].as_str()),
        ("health", "<bdi>eve</bdi>"),
        ("usage", "b / private: 1 in all"),
        ("usage?range=30d", "globex: 1 in all"),
        ("activity?q=GLOBEX", "<code>private</code>"),
        ("users?q=eve", "Cut off eve"),
    ];
    for (page, text) in shown {
        until(text, async || ann.read(&format!("/console/{page}")).await.contains(text)).await;
    }

    ann.press("/console/users", "Cut off eve").await;
    assert_eq!(here.list_status(&api_key("eve")).await, 403);
    until("the other replica to refuse", async || there.list_status(&api_key("eve")).await == 403).await;
    until("her instance to stop", async || !ann.read("/console/health").await.contains("<bdi>eve</bdi>")).await;
    here.wait_for_audit(|line| line["user"] == "ann" && line.to_string().contains("cut_off")).await;

    ann.press("/console/users", "Restore").await;
    until("the other replica to accept", async || there.list_status(&api_key("eve")).await == 200).await;
}

#[tokio::test]
async fn an_administrator_from_the_provider_explains_claims_and_keys() {
    let (gateway, [a, b]) = (Gateway::default(), servers());
    let (oidc, login) = Oidc::for_gateway(&gateway.url("")).await;
    let mut config = organisation(&a, &b);
    config["auth"]["login"] = login;
    config["tenants"]["acme"]["match"] = json!({"org": "acme"});
    let gateway = gateway.serve(config).await;
    let mut ann = Person::sign_in(&gateway, Login::User(&oidc, "ann")).await;

    let cases = [
        (r#"{"sub": "carol", "org": "acme"}"#, "<code>a__echo</code>"),
        (r#"{"sub": "carol", "org": "other"}"#, "gets 403"),
        (r#"{"sub": "#, "not valid JSON"),
        ("eve", "<code>b__private</code>"),
    ];
    for (who, words) in cases {
        ann.post("/console/explain", &[("who", who)]).await.assert_stops(200, words);
    }
    let pasted = ann.post("/console/explain", &[("who", &api_key("eve"))]).await;
    assert!(pasted.html.contains("no API key has that name") && !pasted.html.contains(&api_key("eve")));
}

#[tokio::test]
async fn an_administrator_cuts_off_another_tenants_key_of_the_same_name() {
    let [a, b] = servers();
    let mut config = organisation(&a, &b);
    config["auth"]["api_keys"][2]["name"] = "ann".into();
    let gateway = Gateway::start(config).await;
    assert_eq!(gateway.list_status(&api_key("eve")).await, 200);
    let mut ann = Person::with_key(&gateway, "ann").await;
    until("the namesake to be listed", async || ann.read("/console/users").await.contains("Cut off ann")).await;
    ann.press("/console/users", "Cut off ann").await;
    assert_eq!([gateway.list_status(&api_key("eve")).await, gateway.list_status(&api_key("ann")).await], [403, 200]);
}
