//! The hash in stored names and annotations.

/// The SHA-256 of `bytes`, in hex. Unlike `DefaultHasher`, it is the same in every release.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes.as_ref()))
}
