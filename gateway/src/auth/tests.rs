//! What the gateway's other pages build on: sessions, approvals and cutting users off.

use axum::body::Body;
use axum::response::Response;
use http::header::{COOKIE, LOCATION, SET_COOKIE};
use http::{HeaderMap, HeaderValue, Request};
use http_body_util::BodyExt;
use serde_json::Value;
use tower::ServiceExt;

use super::*;
use crate::config::Sha256;

struct Fixture {
    auth: Auth,
    _state: tempfile::TempDir,
}

/// The keys `ann` and `bob` are their own names, and a third key is also called `ann`.
async fn fixture() -> Fixture {
    let key = |name: &str, tenant: &str, key: &str| {
        format!("{{name: {name}, tenant: {tenant}, sha256: '{}'}}", Sha256::of(key.as_bytes()))
    };
    let keys = [key("ann", "acme", "ann"), key("bob", "acme", "bob"), key("ann", "globex", "another ann")].join(", ");
    let state = tempfile::tempdir().unwrap();
    let login = "{clients: [{client_id: app, redirect_uris: ['http://127.0.0.1/']}]}";
    let file = format!(
        "state_dir: {:?}\nservers: {{}}\ntenants: {{acme: {{}}, globex: {{}}}}\nauth: {{api_keys: [{keys}], login: {login}}}",
        state.path()
    );
    let (config, store) = (Arc::new(Config::from_yaml(&file).unwrap()), Store::in_memory());
    let (policy, telemetry) =
        (Arc::new(Policy::new(&config, &store, None)), Telemetry::start(&config, &store).unwrap());
    Fixture { auth: Auth::new(&config, &policy, &store, &telemetry, None).await.unwrap(), _state: state }
}

impl Fixture {
    async fn send(&self, path: &str, cookies: &HeaderMap, form: Option<String>) -> Response {
        let request = Request::builder().method(if form.is_some() { "POST" } else { "GET" }).uri(path);
        let mut request = request.body(Body::from(form.unwrap_or_default())).unwrap();
        *request.headers_mut() = cookies.clone();
        self.auth.router().oneshot(request).await.unwrap()
    }

    async fn sign_in(&self, path: &str, key: &str) -> Response {
        let page = self.send(path, &HeaderMap::new(), None).await;
        let (cookies, html) = (cookies_of(&page), text_of(page).await);
        let request = html.split(r#"name="request" value=""#).nth(1).unwrap().split('"').next().unwrap();
        self.send("/oauth/sign-in", &cookies, Some(format!("request={request}&decision=allow&key={key}"))).await
    }

    async fn access_token(&self, key: &str) -> String {
        // The example pair of RFC 7636.
        let pkce = "code_challenge=E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM&code_challenge_method=S256";
        let verifier = "code_verifier=dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
        let answer = self.sign_in(&format!("/oauth/authorize?client_id=app&response_type=code&{pkce}"), key).await;
        let code = answer.headers()[LOCATION].to_str().unwrap().split_once('?').unwrap().1;
        let form = format!("grant_type=authorization_code&client_id=app&{verifier}&{code}");
        let tokens = text_of(self.send("/oauth/token", &HeaderMap::new(), Some(form)).await).await;
        serde_json::from_str::<Value>(&tokens).unwrap()["access_token"].as_str().unwrap().into()
    }

    async fn authenticate(&self, token: &str) -> Result<Arc<Authenticated>, u16> {
        let header = HeaderValue::try_from(format!("Bearer {token}")).unwrap();
        self.auth.authenticate(Some(&header), "/mcp").await.map_err(|rejection| rejection.failure.code.http_status())
    }
}

fn cookies_of(response: &Response) -> HeaderMap {
    let cookie = response.headers()[SET_COOKIE].to_str().unwrap().split(';').next().unwrap();
    HeaderMap::from_iter([(COOKIE, format!("other=1; {cookie}").try_into().unwrap())])
}

async fn text_of(response: Response) -> String {
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

#[tokio::test]
async fn a_visitor_is_sent_through_sign_in_and_known_until_they_sign_out() {
    let fixture = fixture().await;
    let Err(redirect) = fixture.auth.browser(&HeaderMap::new(), "/page?a=1&b=2").await else {
        panic!("no session yet")
    };
    let back = fixture.sign_in(redirect.headers()[LOCATION].to_str().unwrap(), "bob").await;
    assert_eq!(back.headers()[LOCATION], "/page?a=1&b=2");

    let mut headers = cookies_of(&back);
    let browser = fixture.auth.browser(&headers, "/").await.unwrap();
    assert_eq!(browser.user.access.caller.identity.subject, "bob");
    assert!(browser.check_csrf(&headers, &browser.csrf).is_ok() && browser.check_csrf(&headers, "").is_err());

    assert_eq!(fixture.send("/oauth/sign-out", &headers, Some(format!("csrf={}", browser.csrf))).await.status(), 200);
    assert!(fixture.auth.browser(&headers, "/").await.is_err(), "a copy of the cookie is dead too");
    headers.insert("sec-fetch-site", HeaderValue::from_static("cross-site"));
    assert!(browser.check_csrf(&headers, &browser.csrf).is_err());
}

#[tokio::test]
async fn a_user_sees_and_withdraws_only_their_own_approvals() {
    let fixture = fixture().await;
    let token = fixture.access_token("ann").await;
    let [ann, bob] = [fixture.authenticate(&token).await.unwrap(), fixture.authenticate("bob").await.unwrap()];
    let [ann, bob] = [&ann.access.caller, &bob.access.caller];
    assert!(fixture.auth.approvals(bob).await.unwrap().is_empty());
    let [approval] = &fixture.auth.approvals(ann).await.unwrap()[..] else { panic!("Ann approved one client") };
    assert_eq!((&*approval.client_name, &*approval.resource), ("app", "/mcp"));

    fixture.auth.revoke_approval(bob, approval.id, None).await.unwrap();
    assert!(fixture.authenticate(&token).await.is_ok());
    fixture.auth.revoke_approval(ann, approval.id, None).await.unwrap();
    assert_eq!(fixture.authenticate(&token).await.err(), Some(401));
    assert!(fixture.auth.approvals(ann).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_users_sign_ins_are_bounded() {
    let fixture = fixture().await;
    for _ in 0..102 {
        fixture.access_token("bob").await;
    }
    let bob = fixture.authenticate("bob").await.unwrap();
    assert_eq!(fixture.auth.approvals(&bob.access.caller).await.unwrap().len(), 100);

    let mut refused = false;
    for _ in 0..100 {
        refused |= fixture.sign_in("/oauth/sign-in?return_to=/", "bob").await.status() == 403;
    }
    assert!(refused, "there is a limit on their rate too");
    fixture.access_token("ann").await;
}

#[tokio::test]
async fn erasing_takes_an_unambiguous_name_and_only_that_users_credentials() {
    let fixture = fixture().await;
    let Fixture { auth, .. } = &fixture;
    let mut keys = Vec::new();
    for key in ["ann", "bob", "another ann"] {
        let caller = fixture.authenticate(key).await.unwrap().access.caller.clone();
        keys.push(format!("{}/{}/server", caller.tenant_id, caller.user_id));
        auth.0.store.put("credentials", keys.last().unwrap(), b"secret", None).await.unwrap();
    }
    while auth.users().await.unwrap().len() < 3 {
        tokio::task::yield_now().await;
    }
    let ann = |tenant| Target::User { user: "ann", tenant };
    assert!(auth.revoke(ann(None), Action::Erase).await.unwrap_err().contains("by its id"));

    auth.revoke(ann(Some("acme")), Action::Erase).await.unwrap();
    let left = auth.0.store.list("credentials", "").await.unwrap();
    assert_eq!(keys.iter().map(|key| left.iter().any(|(own, _)| own == key)).collect::<Vec<_>>(), [false, true, true]);
    assert_eq!(
        [fixture.authenticate("ann").await.err(), fixture.authenticate("another ann").await.err()],
        [Some(403), None]
    );

    let id = auth.cut_offs().await.unwrap()[0].id.to_string();
    auth.revoke(Target::User { user: &id, tenant: None }, Action::Restore).await.unwrap();
    assert!(fixture.authenticate("ann").await.is_ok());
}

#[tokio::test]
async fn a_sign_in_right_after_a_brief_cut_off_works_and_older_tokens_do_not() {
    let fixture = fixture().await;
    let old = fixture.access_token("bob").await;
    while fixture.auth.users().await.unwrap().is_empty() {
        tokio::task::yield_now().await;
    }
    for action in [Action::CutOff, Action::Restore] {
        fixture.auth.revoke(Target::User { user: "bob", tenant: None }, action).await.unwrap();
    }
    let new = fixture.access_token("bob").await;
    assert_eq!([fixture.authenticate(&old).await.err(), fixture.authenticate(&new).await.err()], [Some(401), None]);
}
