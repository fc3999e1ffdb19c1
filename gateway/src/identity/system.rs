//! What comes from the operating system: randomness and the time.

/// Bytes from the system's secure generator. That of aws-lc would first spend 40 ms on seeding itself.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system's random generator failed");
    bytes
}

/// An unguessable URL-safe string with 256 bits of entropy.
pub fn random_token() -> String {
    base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, random::<32>())
}

/// Whole seconds since the Unix epoch.
pub fn unix_now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// Whole milliseconds since the Unix epoch.
pub fn unix_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
