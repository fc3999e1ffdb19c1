//! A web site on loopback, served by nginx.

use tempfile::TempDir;

use crate::harness::*;

/// An HTTPS site with a CA of its own, which serves the files that are put in it.
pub struct Site {
    nginx: Nginx,
    authority: Authority,
    folder: TempDir,
}

impl Site {
    /// `locations` go in its `server` block.
    pub async fn start(locations: &str) -> Self {
        let (port, folder, authority) = (free_port(), TempDir::new().unwrap(), Authority::default());
        let (cert, key) = authority.issue_files(&["localhost", "127.0.0.1"]);
        let at = folder.path().display();
        let server = format!(
            "server {{ listen 127.0.0.1:{port} ssl; ssl_certificate {cert}; ssl_certificate_key {key};
                       root {at}/files; default_type application/json; access_log {at}/log; {locations} }}"
        );
        Self { nginx: Nginx::start(port, &server).await, authority, folder }
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://127.0.0.1:{}{path}", self.nginx.port)
    }

    pub fn ca(&self) -> String {
        self.authority.path("ca")
    }

    /// Publishes a file, and gives its URL.
    pub fn put(&self, path: &str, contents: impl ToString) -> String {
        let file = self.folder.path().join(format!("files{path}"));
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, contents.to_string()).unwrap();
        self.url(path)
    }

    /// Publishes a client's metadata document, with `changes` to the usual one, and gives the client's id.
    pub fn put_client(&self, path: &str, changes: Value) -> String {
        let usual = json!({"client_id": self.url(path), "client_name": "Documented app", "redirect_uris": [REDIRECT]});
        self.put(path, merged(usual, changes))
    }

    /// The `auth.login.documents` that lets a gateway fetch from here.
    pub fn trusted(&self) -> Value {
        json!({"private_hosts": ["127.0.0.1"], "ca": self.ca()})
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }
}
