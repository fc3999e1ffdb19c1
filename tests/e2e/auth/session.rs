//! The way into and out of a browser's session.

use super::*;

#[tokio::test]
async fn a_browser_signs_in_and_returns_only_to_a_page_of_ours() {
    let org = Organisation::start(json!({}), json!({})).await;
    let start =
        |path: &str| url::Url::parse_with_params(&org.gateway.url("/oauth/sign-in"), [("return_to", path)]).unwrap();
    let mut browser = Browser::default();
    for path in ["https://app.example/", "//app.example/", "/\\app.example/", "/\t/app.example/", ""] {
        browser.get(start(path).as_str()).await.assert_stops(400, "return_to");
    }
    let page = browser.sign_in(start("/console?tab=1").as_str(), org.user("ann")).await;
    assert_eq!(page.location(), org.gateway.url("/console?tab=1"));
    assert!(browser.cookies.keys().eq(["portico-session"]));
    assert_eq!(org.gateway.list_status(&browser.cookies["portico-session"]).await, 401);

    let sign_out = org.gateway.url("/oauth/sign-out");
    browser.send(&sign_out, Request::post(&sign_out).form(&[("csrf", "a guess")])).await.assert_stops(403, "own page");
    assert!(browser.cookies.contains_key("portico-session"));
}
