//! Has the linker lay a release build's code out as `layout.ld` says.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    let is = |name, value| var(name).is_ok_and(|found| found == value);
    // This target's default linker reads the script; one that the builder chose, such as mold, may not.
    let is_chosen =
        var("RUSTC_LINKER").is_ok() || var("CARGO_ENCODED_RUSTFLAGS").is_ok_and(|flags| flags.contains("link"));
    let applies = is("PROFILE", "release") && is("TARGET", "x86_64-unknown-linux-gnu") && !is_chosen;
    if applies && let Ok(folder) = var("CARGO_MANIFEST_DIR") {
        println!("cargo::rustc-link-arg-bins=-T{folder}/layout.ld");
    }
}
