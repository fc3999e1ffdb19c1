//! Writing files that a running process reads.

use std::fs;
use std::path::Path;

/// Replaces a file in one step, so that no reader sees half of it.
pub(super) fn replace_file(path: &Path, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let draft = path.with_extension("draft");
    fs::write(&draft, contents).unwrap();
    fs::rename(draft, path).unwrap();
}
