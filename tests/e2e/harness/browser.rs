//! A person's browser, as plain HTTP.

use std::collections::BTreeMap;

use url::Url;

use super::{Oidc, Reply, Request, assert_contains, between};

#[derive(Clone, Copy)]
pub enum Login<'a> {
    Key(&'a str),
    User(&'a Oidc, &'a str),
}

/// Keeps cookies, and follows no redirect by itself.
#[derive(Clone, Default)]
pub struct Browser {
    pub cookies: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct Page {
    pub url: Url,
    pub reply: Reply,
    pub html: String,
}

impl Browser {
    pub async fn get(&mut self, url: &str) -> Page {
        self.send(url, Request::get(url)).await
    }

    pub async fn send(&mut self, url: &str, request: Request) -> Page {
        let cookies: Vec<_> = self.cookies.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let mut reply = request.header("cookie", &cookies.join("; ")).send().await;
        for line in reply.headers.get_all("set-cookie") {
            match line.to_str().unwrap().split(';').next().unwrap().split_once('=').unwrap() {
                (name, "") => self.cookies.remove(name),
                (name, value) => self.cookies.insert(name.into(), value.into()),
            };
        }
        Page { url: url.parse().unwrap(), html: reply.text().await, reply }
    }

    /// Sends the form of the gateway's consent or key page.
    pub async fn submit(&mut self, page: &Page, fields: &[(&str, &str)]) -> Page {
        let (url, request) = page.form(fields);
        self.send(&url, request).await
    }

    /// Goes from `url` through consent and sign-in, and gives the gateway's last answer.
    pub async fn sign_in(&mut self, url: &str, login: Login<'_>) -> Page {
        let mut page = self.get(url).await;
        match login {
            Login::Key(key) => self.submit(&page, &[("decision", "allow"), ("key", key)]).await,
            Login::User(oidc, user) => {
                if page.reply.status == 200 {
                    page = self.submit(&page, &[("decision", "allow")]).await;
                }
                self.get(&oidc.sign_in(&page.location(), user).await).await
            }
        }
    }
}

impl Page {
    pub fn location(&self) -> String {
        let location = self.reply.header("location").unwrap_or_else(|| panic!("no redirect: {}", self.html));
        self.url.join(location).unwrap().into()
    }

    /// A parameter of the URL that it redirects to.
    pub fn answer(&self, name: &str) -> Option<String> {
        let url = Url::parse(&self.location()).unwrap();
        url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into())
    }

    /// The value of the first form field with this name.
    pub fn field(&self, name: &str) -> &str {
        between(&self.html, &format!(r#"name="{name}" value=""#), "\"")
    }

    /// The URL and the request of its consent or key form.
    pub fn form(&self, fields: &[(&str, &str)]) -> (String, Request) {
        let url = self.url.join("/oauth/sign-in").unwrap().to_string();
        let request = Request::post(&url).form(&[&[("request", self.field("request"))], fields].concat());
        (url, request)
    }

    /// Asserts that the page ends the sign-in with this status and these words.
    #[track_caller]
    pub fn assert_stops(&self, status: u16, words: &str) {
        assert_eq!((self.reply.status, self.reply.header("location")), (status, None), "{}", self.html);
        assert_contains(&self.html, words);
    }
}
