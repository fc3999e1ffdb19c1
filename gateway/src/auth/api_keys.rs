//! API keys, which are known only by their hashes, and the one that is made on first start.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::Refusal;
use super::proof::Proof;
use crate::config::{self, ApiKey, Config, Sha256};
use crate::identity::{Digest, Identity, Source, random_token, unix_now};
use crate::process::private_file;

/// Lets secret scanners find a key, and keeps a mistyped one from being sent to a provider.
const PREFIX: &str = "ptk_";
const DEFAULT_NAME: &str = "default";

/// By id, which is a digest of the key's hash.
pub struct Keys(HashMap<Digest, (Identity, Option<u64>)>);

impl Keys {
    /// Makes the default key if the file calls for one and there is none.
    pub fn open(config: &Config) -> Result<Self, String> {
        if let Some(path) = default_key_path(config).filter(|path| !path.exists()) {
            write_key(&path).map_err(|error| format!("cannot keep a key in {}: {error}", path.display()))?;
        }
        Self::read(config)
    }

    pub fn read(config: &Config) -> Result<Self, String> {
        let mut keys = HashMap::new();
        for key in config.auth.api_keys() {
            keys.extend(key.sha256.iter().map(|hash| (id_of_hash(hash), (identity(key), key.expires))));
        }
        if let Some(path) = default_key_path(config) {
            let key = read_key(&path).map_err(|error| format!("cannot read the key in {}: {error}", path.display()))?;
            keys.insert(Self::id(&key), (default_identity(), None));
        }
        Ok(Self(keys))
    }

    pub fn id(key: &str) -> Digest {
        id_of_hash(&Sha256::of(key.as_bytes()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Nothing, if the text may be some other kind of token.
    pub fn verify(&self, text: &str) -> Option<Result<Proof, Refusal>> {
        let id = Self::id(text);
        (self.0.contains_key(&id) || text.starts_with(PREFIX)).then(|| self.by_id(id))
    }

    pub fn by_id(&self, id: Digest) -> Result<Proof, Refusal> {
        let (identity, expires) = self.0.get(&id).ok_or_else(|| Refusal::invalid("the API key is not known"))?;
        if expires.is_some_and(|expires| expires <= unix_now()) {
            return Err(Refusal::invalid(format!("the API key `{}` has expired", identity.subject)));
        }
        Ok(Proof { expires: *expires, ..Proof::new(identity.clone()) })
    }
}

/// A new key, and its SHA-256 in hex.
pub fn new_key() -> (String, String) {
    let key = format!("{PREFIX}{}", random_token());
    let hash = Sha256::of(key.as_bytes()).to_string();
    (key, hash)
}

/// Who the holder of the key with this name is.
pub fn key_identity(config: &Config, name: &str) -> Option<Identity> {
    let listed = config.auth.api_keys().iter().find(|key| key.name == name).map(identity);
    listed.or_else(|| (name == DEFAULT_NAME && default_key_path(config).is_some()).then(default_identity))
}

/// Where the key is kept when the file has no `auth`.
pub fn default_key_path(config: &Config) -> Option<PathBuf> {
    matches!(config.auth, config::Auth::DefaultKey).then(|| config.state_dir.join("api-key"))
}

fn id_of_hash(hash: &Sha256) -> Digest {
    Digest::of(&[b"api key", &hash.0])
}

fn identity(key: &ApiKey) -> Identity {
    let source = Source::ApiKey { tenant: key.tenant.clone() };
    Identity { source, subject: key.name.clone(), client: None, claims: key.claims.clone() }
}

fn default_identity() -> Identity {
    let source = Source::ApiKey { tenant: None };
    Identity { source, subject: DEFAULT_NAME.into(), client: None, claims: Default::default() }
}

/// Renamed into place, so that a crash leaves no half of a key.
fn write_key(path: &Path) -> io::Result<()> {
    let draft = path.with_extension(Digest::random().to_string());
    let mut file = private_file().write(true).create_new(true).open(&draft)?;
    writeln!(file, "{}", new_key().0)?;
    file.sync_all()?;
    std::fs::rename(draft, path)
}

fn read_key(path: &Path) -> io::Result<String> {
    match std::fs::read_to_string(path)?.trim_start_matches('\u{feff}').trim() {
        key if key.len() >= 16 => Ok(key.into()),
        _ => Err(io::Error::other("it holds fewer than 16 characters; delete it to get a new key")),
    }
}
