//! TLS on the listener and towards servers, and the PEM files that it reads.

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, DnsName, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::{Config, FilePath, Mistake, OneOrMany, urls};

/// The listener's certificate: either `cert` and `key`, or `acme`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The certificate chain, in PEM. It is read again when it changes.
    pub cert: Option<FilePath>,
    /// Its private key, in PEM.
    pub key: Option<FilePath>,
    /// Gets and renews the certificate by ACME. Port 443 of each domain must lead straight to `listen`.
    pub acme: Option<Acme>,
}

/// A certificate from an ACME authority, by the TLS-ALPN-01 challenge.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Acme {
    /// Says that you accept the authority's terms of service. It must be `true`.
    pub accept_terms: bool,
    /// The names on the certificate. By default the host of `public_url`.
    #[serde(default)]
    pub domains: OneOrMany<String>,
    /// An address at which the authority can reach you.
    pub email: Option<String>,
    /// The authority's directory. By default Let's Encrypt's.
    #[serde(default = "lets_encrypt", deserialize_with = "urls::http_url")]
    #[schemars(with = "Option<String>")]
    pub directory: Url,
    /// The CA behind a private authority's own HTTPS, in PEM.
    pub ca: Option<FilePath>,
}

/// TLS on an outgoing connection.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientTls {
    /// The certificates of a private CA, in PEM, to trust in place of the system's.
    pub ca: Option<FilePath>,
    /// A client certificate chain, in PEM.
    pub cert: Option<FilePath>,
    /// Its private key, in PEM.
    pub key: Option<FilePath>,
}

impl Tls {
    /// The certificate from `cert` and `key`, if they are given.
    pub fn identity(&self) -> Result<Option<CertifiedKey>, String> {
        identity(&self.cert, &self.key)
    }

    pub(super) fn validate(&self, config: &Config) -> Result<(), Mistake> {
        match (&self.cert, &self.acme) {
            (Some(_), None) => check_identity(&self.cert, &self.key),
            (None, Some(acme)) if self.key.is_none() => {
                acme.with_domains(config).validate().map_err(|mistake| mistake.under("acme"))
            }
            _ => Err(Mistake::new("give either `cert` and `key`, or `acme`")),
        }
    }
}

impl Acme {
    /// The same settings, with the default for `domains` filled in.
    pub fn with_domains(&self, config: &Config) -> Self {
        let public = config.public_url.as_ref().and_then(Url::domain).filter(|_| self.domains.is_empty());
        let domains = self.domains.iter().map(String::as_str).chain(public).map(str::to_ascii_lowercase);
        Self { domains: OneOrMany(domains.collect()), ..self.clone() }
    }

    fn validate(&self) -> Result<(), Mistake> {
        if !self.accept_terms {
            return Err(Mistake::at("accept_terms", "an authority issues nothing unless its terms are accepted"));
        }
        if self.domains.is_empty() {
            return Err(Mistake::new("name the domain in `public_url` or in `domains`"));
        }
        if self.domains.iter().any(|domain| DnsName::try_from(domain.as_str()).is_err()) {
            return Err(Mistake::at(
                "domains",
                "expected names such as mcp.example.com, with no wildcard, port or address",
            ));
        }
        if self.directory.scheme() != "https" {
            return Err(Mistake::at("directory", "expected an https URL"));
        }
        check_roots(&self.ca)
    }
}

impl ClientTls {
    /// The private CA, if there is one.
    pub fn roots(&self) -> Result<Option<RootCertStore>, String> {
        roots(&self.ca)
    }

    /// The client certificate, if there is one.
    pub fn identity(&self) -> Result<Option<CertifiedKey>, String> {
        identity(&self.cert, &self.key)
    }

    pub(super) fn validate(&self) -> Result<(), Mistake> {
        check_roots(&self.ca)?;
        check_identity(&self.cert, &self.key)
    }
}

/// The text of a PEM file, without the byte order mark that some editors add.
pub fn read_pem(file: &FilePath) -> Result<Vec<u8>, String> {
    let text = std::fs::read(file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    Ok(text.trim_prefix("\u{feff}".as_bytes()).to_vec())
}

/// Parses a chain and its key from PEM, and checks that they belong together.
pub fn certified_key(chain: &[u8], key: &[u8]) -> Result<CertifiedKey, String> {
    let chain = certificates(chain).ok_or("`cert` holds no readable certificate in PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "`key` holds no unencrypted private key in PEM")?;
    CertifiedKey::from_der(chain, key, &rustls::crypto::aws_lc_rs::default_provider()).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => "`key` is not the key of the first certificate in `cert`".into(),
        error => format!("`cert` and `key` cannot be used: {error}"),
    })
}

/// The reader refuses a missing file, unless secrets are being skipped.
fn is_skipped(file: &Option<FilePath>) -> bool {
    file.as_ref().is_some_and(|file| std::fs::File::open(file).is_err())
}

fn check_identity(cert: &Option<FilePath>, key: &Option<FilePath>) -> Result<(), Mistake> {
    if cert.is_some() && key.is_some() && (is_skipped(cert) || is_skipped(key)) {
        return Ok(());
    }
    identity(cert, key).map(drop).map_err(Mistake::new)
}

fn check_roots(ca: &Option<FilePath>) -> Result<(), Mistake> {
    if is_skipped(ca) { Ok(()) } else { roots(ca).map(drop).map_err(|cause| Mistake::at("ca", cause)) }
}

fn identity(cert: &Option<FilePath>, key: &Option<FilePath>) -> Result<Option<CertifiedKey>, String> {
    match (cert, key) {
        (Some(cert), Some(key)) => certified_key(&read_pem(cert)?, &read_pem(key)?).map(Some),
        (None, None) => Ok(None),
        _ => Err("give both `cert` and `key`".into()),
    }
}

fn roots(ca: &Option<FilePath>) -> Result<Option<RootCertStore>, String> {
    let Some(ca) = ca else { return Ok(None) };
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates(&read_pem(ca)?).unwrap_or_default()) {
        (0, _) => Err(format!("{} holds no readable certificate in PEM", ca.display())),
        _ => Ok(Some(roots)),
    }
}

fn certificates(pem: &[u8]) -> Option<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok().filter(|found| !found.is_empty())
}

fn lets_encrypt() -> Url {
    Url::parse(instant_acme::LetsEncrypt::Production.url()).expect("the library's URL is valid")
}
