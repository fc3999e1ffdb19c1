//! Builds `deploy/Dockerfile` with buildah.
//!
//! No registry is needed: each base image is put together here from the same parts as the published one. The binary
//! under test replaces the stage that compiles, as it does in the release workflow.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::harness::*;

pub struct Image {
    /// Its files, unpacked.
    pub root: PathBuf,
    /// `User`, `Env`, `Entrypoint` and `Cmd`.
    pub config: Value,
    _storage: Storage,
}

struct Storage(TempDir);

impl Image {
    /// On a base with the C library and no shell.
    pub async fn minimal() -> Self {
        let storage = Storage::new();
        let root = storage.begin("base").await;
        for library in libraries(&binary("portico")).await {
            copy(&library, &root.join(library.strip_prefix("/").unwrap()));
        }
        copy(Path::new(CERTIFICATES), &root.join(&CERTIFICATES[1..]));
        fs::create_dir(root.join("tmp")).unwrap();
        storage.commit("base").await;
        storage.build("minimal", &["MINIMAL_IMAGE=localhost/base"]).await
    }

    /// On Debian with Node in `/usr/local`. One image stands in for both Node's and uv's.
    pub async fn full() -> Self {
        let (storage, conda) = (Storage::new(), parts_folder().join("conda"));
        let root = storage.begin("base").await;
        run_ok(Command::new("cp").arg("-aT").arg(debian().await).arg(&root)).await;
        let mut files = libraries(&part("node")).await;
        files.extend(["bin/node", "bin/npm", "bin/npx", "lib/node_modules/npm"].map(|file| conda.join(file)));
        for file in files.iter().filter_map(|file| file.strip_prefix(&conda).ok()) {
            let links = if file.starts_with("bin/..") { "-RL" } else { "-RP" };
            let mut cp = Command::new("cp");
            run_ok(cp.args([links, "--parents"]).arg(file).arg(root.join("usr/local")).current_dir(&conda)).await;
        }
        for program in ["uv", "uvx"] {
            copy(&part(program), &root.join(program));
        }
        storage.commit("base").await;
        storage.build("full", &["NODE_IMAGE=localhost/base", "UV_IMAGE=localhost/base"]).await
    }
}

pub const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";

impl Storage {
    fn new() -> Self {
        assert!(rustix::process::geteuid().is_root(), "building and running an image needs root");
        Self(TempDir::new().unwrap())
    }

    async fn buildah(&self, arguments: &[&str]) -> String {
        let mut buildah = part_command("buildah");
        buildah.args(["--storage-driver=vfs", "--root"]).arg(self.0.path().join("images"));
        buildah.arg("--runroot").arg(self.0.path().join("run")).current_dir(repository());
        run_ok(buildah.args(arguments)).await.trim().to_owned()
    }

    /// Returns the empty root of a new image.
    async fn begin(&self, name: &str) -> PathBuf {
        self.buildah(&["from", "--name", name, "scratch"]).await;
        self.buildah(&["config", "--env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", name])
            .await;
        self.buildah(&["mount", name]).await.into()
    }

    async fn commit(&self, name: &str) {
        self.buildah(&["commit", "--quiet", "--rm", name, name]).await;
    }

    async fn build(self, target: &str, bases: &[&str]) -> Image {
        copy(&binary("portico"), &self.0.path().join("binary/portico"));
        let context = format!("binary={}", self.0.path().join("binary").display());
        let mut arguments =
            vec!["build", "--isolation=chroot", "--pull-never", "--file=deploy/Dockerfile", "--tag=built"];
        arguments.extend(["--target", target, "--build-context", &context]);
        arguments.extend(bases.iter().flat_map(|base| ["--build-arg", base]).chain(["."]));
        self.buildah(&arguments).await;
        let mut image: Value =
            serde_json::from_str(&self.buildah(&["inspect", "--type=image", "built"]).await).unwrap();
        let container = self.buildah(&["from", "--pull-never", "built"]).await;
        let root = self.buildah(&["mount", &container]).await.into();
        Image { root, config: image["OCIv1"]["config"].take(), _storage: self }
    }
}

/// A minimal Debian 13, made on first use.
async fn debian() -> PathBuf {
    let (root, draft) = (parts_folder().join("debian"), parts_folder().join("debian.draft"));
    let lock = File::create(parts_folder().join("debian.lock")).unwrap();
    lock.lock().unwrap();
    if !root.exists() {
        let mut unshare = part_command("unshare");
        let script =
            r#"rm -rf "$0" && debootstrap --variant=minbase trixie "$0" && rm "$0"/var/cache/apt/archives/*.deb"#;
        run_ok(unshare.args(["--mount", "sh", "-c", script]).arg(&draft)).await;
        fs::rename(draft, &root).unwrap();
    }
    root
}

async fn libraries(program: &Path) -> Vec<PathBuf> {
    let listing = run_ok(Command::new("ldd").arg(program)).await;
    listing.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from).collect()
}

pub fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    fs::copy(from, to).unwrap();
}
