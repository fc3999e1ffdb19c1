//! The credentials that servers get.

mod conformance;
mod grants;
mod guards;
mod links;
mod machines;
pub mod page;
mod protected;
mod refresh;
mod replicas;
mod secrets;
mod settings;

use self::page::{enter, link_from, link_in, open, submit};
use self::protected::{Protected, token_at, user_of};
use crate::harness::*;

fn keyed(server: Value) -> Value {
    json!({"auth": api_keys(&["ann", "bob"]), "servers": {"s": server}, "limits": {"list_wait": "60s"}})
}

async fn assert_kept_secret(gateway: &Gateway, secrets: &[&str]) {
    let mut shown = gateway.log() + &gateway.process().stdout() + &gateway.status().await.to_string();
    for file in std::fs::read_dir(gateway.path("state")).unwrap() {
        shown += &String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap_or_default());
    }
    for secret in secrets {
        assert!(!shown.contains(secret), "{secret} is in the log, the status or the store");
    }
}
