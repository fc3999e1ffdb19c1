//! A sign-in from start to end, to be run on any deployment.

use crate::harness::*;

/// A whole sign-in of Ann's, who may call `tool`. Behind a round-robin balancer, each step meets another replica.
/// `pause` runs between the steps that stored or sealed state must outlive.
pub async fn whole_sign_in(base: &str, oidc: &Oidc, tool: &str, mut pause: impl AsyncFnMut()) {
    let app = App::register(base).await;
    let host = |tokens: &Tokens| Host::new(&format!("{base}/mcp"), Era::Modern).token(&tokens.access);
    let code = app.code(Login::User(oidc, "ann"), &[]).await;
    pause().await;
    let first = app.redeem(&code, &[]).await.unwrap();
    pause().await;
    for _ in 0..2 {
        assert_eq!(text_of(&host(&first).call(tool, json!({"text": "hi"})).await), "hi");
    }

    let refreshed = futures_util::future::join_all((0..5).map(|_| app.refresh(&first.refresh, &[]))).await;
    for tokens in refreshed {
        host(&tokens.unwrap()).call(tool, json!({})).await;
    }

    assert_eq!(app.redeem(&code, &[]).await.unwrap_err(), "invalid_grant");
    let refused = async || host(&first).hello().send().await.status == 401;
    until("every replica to refuse what a replayed code gave", async || refused().await && refused().await).await;
}
