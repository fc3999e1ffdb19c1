//! Keeps the committed schema, the reference and every example true to the code.

use std::fs;
use std::path::{Path, PathBuf};

use crate::config::{Overrides, Secrets, load, parse, schema};

const GENERATED: &str =
    "<!-- The rest is generated from the source: UPDATE_DOCS=1 cargo test config::tests::manual -->\n";

/// The rest of the file, for an example that shows a part of one.
const SURROUNDINGS: [(&str, &str); 3] = [
    ("auth", "{ api_keys: [{ name: ci, tenant: acme, sha256: THE_KEYS_SHA256 }] }"),
    ("servers", "{ files: { command: files }, billing: { command: billing } }"),
    ("tenants", "{ acme: { match: { org: acme }, servers: { files: all } } }"),
];

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn files_in(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { files_in(&path, extension) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

fn assert_current(path: &Path, expected: &str) {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, expected).unwrap();
    }
    let is_current = fs::read_to_string(path).unwrap() == expected;
    assert!(is_current, "{} is out of date; run this test with UPDATE_DOCS=1", path.display());
}

#[test]
fn the_committed_schema_is_current() {
    assert_current(&in_repository("config/schema.json"), &format!("{:#}\n", schema()));
}

#[test]
fn the_reference_is_current() {
    let path = in_repository("docs/configuration.md");
    let page = fs::read_to_string(&path).unwrap();
    let (introduction, _) = page.split_once(GENERATED).unwrap();
    assert_current(&path, &[introduction, GENERATED, &super::reference::render(&schema())].concat());
}

#[test]
fn every_example_file_loads() {
    let examples = files_in(&in_repository("config"), "yaml");
    assert!(!examples.is_empty());
    for example in examples {
        load(&example, Secrets::Skipped).unwrap_or_else(|error| panic!("{error}"));
    }
}

/// A block with `servers` at the top level is a whole file.
#[test]
fn every_example_in_the_manual_loads() {
    let mut loaded = 0;
    let pages = ["docs", "config"].iter().flat_map(|folder| files_in(&in_repository(folder), "md"));
    for page in pages.chain([in_repository("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        for (start, _) in text.match_indices("```yaml\n") {
            let block = text[start..].split("```").nth(1).unwrap().trim_start_matches("yaml");
            let has = |key: &str| block.contains(&format!("\n{key}:"));
            let mut file = "\n".repeat(text[..start].matches('\n').count()) + block;
            for (key, value) in SURROUNDINGS.iter().filter(|(key, _)| !has(key) && !has("servers")) {
                file += &format!("{key}: {value}\n");
            }
            let file = file.replace("THE_KEYS_SHA256", &"a".repeat(64));
            parse(&file, &page, Secrets::Skipped, &Overrides::default()).unwrap_or_else(|error| panic!("{error}"));
            loaded += 1;
        }
    }
    assert!(loaded > 0);
}
