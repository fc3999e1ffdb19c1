//! The way from a tool's link through the page on which a user connects an account.

use crate::harness::*;

pub fn link_in(text: &str) -> Option<String> {
    text.split(' ').find(|word| word.contains("/connect/")).map(Into::into)
}

/// The link in the error that a tool gives.
pub async fn link_from(host: &Host, tool: &str) -> String {
    let error = host.call_error(tool, json!({})).await;
    link_in(&error).unwrap_or_else(|| panic!("no link: {error}"))
}

/// Signs in to the gateway on the way to a link.
pub async fn open(link: &str, login: Login<'_>) -> (Browser, Page) {
    let mut browser = Browser::default();
    let sign_in = browser.get(link).await.location();
    let back = browser.sign_in(&sign_in, login).await.location();
    let page = browser.get(&back).await;
    (browser, page)
}

/// Sends the form of the connect page, to its path and `suffix`.
pub async fn submit(browser: &mut Browser, page: &Page, suffix: &str, fields: &[(&str, &str)]) -> Page {
    let url = format!("{}{suffix}", &page.url[..url::Position::AfterPath]);
    browser.send(&url, Request::post(&url).form(&[&[("csrf", page.field("csrf"))], fields].concat())).await
}

/// Follows the link with this user's key, and enters their secret.
pub async fn enter(link: &str, user: &str, secret: &str) {
    let (mut browser, page) = open(link, Login::Key(&api_key(user))).await;
    submit(&mut browser, &page, "", &[("secret", secret)]).await.assert_stops(200, "is connected");
}
