//! The link on which a user connects their account, and the failure that carries it.

use serde_json::json;

use crate::identity::{Caller, Digest, Source};
use crate::upstream::Server;
use crate::wire::{Code, Failure};

const CONTEXT: &[u8] = b"connect link v1";

impl Server {
    /// Whether the `for` of a link names this caller.
    pub fn is_link_for(&self, caller: &Caller, sealed: &str) -> bool {
        let sealer = self.credential_store().sealer();
        sealer.open_token::<Digest>(&[CONTEXT, self.name().as_bytes()], sealed) == Some(caller.user_id)
    }

    /// The failure for a caller who has no account.
    pub fn invitation(&self, caller: &Caller) -> Failure {
        self.invite(caller, "needs a working account of your own")
    }

    /// `why` completes a sentence that begins with the server's name.
    pub(super) fn invite(&self, caller: &Caller, why: &str) -> Failure {
        let login = &self.upstream.keeper.site.load().login_issuer;
        let obstacle = match &caller.identity.source {
            Source::ApiKey { .. } if login.is_some() => {
                "An API key cannot connect one; an administrator can give it a credential in the server's `auth.api_keys`"
            }
            Source::Issuer(issuer) if login.as_ref() != Some(issuer) => {
                "Only users of the gateway's own sign-in (`auth.login`) can connect one"
            }
            _ => {
                let url = self.connect_url(caller);
                let failure =
                    self.failure(Code::NotConnected, format!("{why}. Open {url} to connect it, then try again"));
                return failure.with_data(json!({ "server": self.name(), "url": url }));
            }
        };
        self.failure(Code::NotConnected, format!("{why}. {obstacle}"))
    }

    /// It grants nothing: the page acts for whoever is signed in, and refuses if that is someone else.
    fn connect_url(&self, caller: &Caller) -> String {
        let sealer = self.credential_store().sealer();
        let user = sealer.seal_stable_token(&[CONTEXT, self.name().as_bytes()], &caller.user_id);
        format!("{}/connect/{}?for={user}", self.base_url(), self.name())
    }
}
