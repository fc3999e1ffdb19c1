//! Runs an image as a runtime would: as PID 1, on a read-only root, as its user, with no capabilities.

use std::fs;
use std::path::{Path, PathBuf};

use super::helm::text;
use super::image::{Image, copy};
use crate::harness::*;

/// What to run, where it differs from the image's defaults.
#[derive(Default)]
pub struct Launch {
    pub args: Vec<String>,
    /// Each is `NAME=value`.
    pub env: Vec<String>,
    pub user: Option<String>,
    /// A folder, its place in the container, and whether it is read-only.
    pub mounts: Vec<(PathBuf, String, bool)>,
    /// Gives it a network of its own, so that it may listen on every address. Nothing can reach it then.
    pub isolated: bool,
}

pub struct Container {
    pub process: Process,
}

impl Container {
    pub fn start(image: &Image, launch: &Launch) -> Self {
        let strings = |list| items(list).map(|word| text(word).to_owned()).collect::<Vec<_>>();
        for file in ["etc/hosts", "etc/resolv.conf"] {
            copy(&Path::new("/").join(file), &image.root.join(file));
        }
        let mut script = "set -e; mount --bind . .; cd \"$PWD\"; mkdir -p dev proc; mount -t proc proc proc;\n\
                          mount -t tmpfs -o mode=755 dev dev;\n\
                          for device in null zero full random urandom; do cp -a /dev/$device dev; done\n"
            .to_owned();
        for (folder, place, read_only) in &launch.mounts {
            let mode = if *read_only { "ro" } else { "rw" };
            script += &format!("mkdir -p .{place}; mount -o bind,{mode} '{}' .{place}\n", folder.display());
        }
        script += "mount -o remount,bind,ro .; exec \"$@\"";

        let mut command = part_command("unshare");
        command.args(["--mount", "--pid", "--kill-child"]).args(launch.isolated.then_some("--net"));
        command.args(["sh", "-c", &script, "sh", "setpriv", "--no-new-privs", "env", "--ignore-environment"]);
        command.args(strings(&image.config["Env"])).args(&launch.env).current_dir(&image.root);
        let user = launch.user.as_deref().unwrap_or(text(&image.config["User"]));
        command.arg(part("chroot")).args([&format!("--userspec={user}"), "--groups=", "."]);
        command.args(strings(&image.config["Entrypoint"]));
        command.args(if launch.args.is_empty() { strings(&image.config["Cmd"]) } else { launch.args.clone() });
        Self { process: Process::spawn(&mut command) }
    }

    /// The container's first process, as the test sees it.
    pub fn pid(&self) -> u32 {
        self.process.descendants()[0]
    }

    pub fn assert_unprivileged(&self) {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        for line in ["Uid:\t65532\t65532", "CapEff:\t0000000000000000", &format!("NSpid:\t{}\t1\n", self.pid())] {
            assert_contains(&status, line);
        }
        let written = fs::write(format!("/proc/{}/root/etc/probe", self.pid()), "");
        assert_eq!(written.unwrap_err().kind(), std::io::ErrorKind::ReadOnlyFilesystem);
    }
}
