//! A key of any algorithm, whose signatures a test chooses freely.

use aws_lc_rs::signature::Ed25519KeyPair;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};

use crate::harness::*;

pub struct SigningKey {
    algorithm: Algorithm,
    key: EncodingKey,
}

impl SigningKey {
    pub fn new(algorithm: Algorithm) -> Self {
        let generate = |kind| rcgen::KeyPair::generate_for(kind).unwrap().serialize_der();
        let key = match algorithm {
            Algorithm::ES256 => EncodingKey::from_ec_der(&generate(&rcgen::PKCS_ECDSA_P256_SHA256)),
            Algorithm::ES384 => EncodingKey::from_ec_der(&generate(&rcgen::PKCS_ECDSA_P384_SHA384)),
            Algorithm::EdDSA => {
                EncodingKey::from_ed_der(Ed25519KeyPair::generate().unwrap().to_pkcs8v1().unwrap().as_ref())
            }
            // PKCS #8 wraps a 2048-bit PKCS #1 key in 26 bytes.
            _ => EncodingKey::from_rsa_der(&generate(&rcgen::PKCS_RSA_SHA256)[26..]),
        };
        Self { algorithm, key }
    }

    /// Its public half, with no `kid`.
    pub fn jwk(&self) -> Value {
        serde_json::to_value(Jwk::from_encoding_key(&self.key, self.algorithm).unwrap()).unwrap()
    }

    /// A token that is valid for five minutes, unless `claims` say otherwise.
    pub fn sign(&self, kind: &str, claims: Value) -> String {
        let claims = merged(json!({"iat": unix_time(), "exp": unix_time() + 300}), claims);
        jsonwebtoken::encode(&Header { typ: Some(kind.into()), ..Header::new(self.algorithm) }, &claims, &self.key)
            .unwrap()
    }
}
