//! A bearer token that is kept in a file, and may be rotated. kube's own reader keeps the final newline.

use std::cell::RefCell;
use std::path::PathBuf;

use anyhow::Context;
use http::HeaderValue;

pub struct TokenFile {
    path: PathBuf,
    /// As in client-go, it stands in while the file cannot be read.
    last: RefCell<HeaderValue>,
}

impl TokenFile {
    /// `inline` is the kubeconfig's `token`, for a file that cannot be read yet.
    pub fn open(path: PathBuf, inline: Option<&str>) -> anyhow::Result<Self> {
        let token = std::fs::read_to_string(&path).or_else(|error| inline.map(Into::into).ok_or(error));
        let token = token.with_context(|| format!("its tokenFile {} cannot be read", path.display()))?;
        let header =
            bearer(&token).with_context(|| format!("its tokenFile {} holds no token", path.display()))?;
        Ok(Self { path, last: header.into() })
    }

    pub fn authorization(&self) -> HeaderValue {
        if let Some(header) = std::fs::read_to_string(&self.path).ok().and_then(|token| bearer(&token)) {
            self.last.replace(header);
        }
        self.last.borrow().clone()
    }
}

fn bearer(token: &str) -> Option<HeaderValue> {
    let token = Some(token.trim()).filter(|token| !token.is_empty())?;
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).ok()?;
    header.set_sensitive(true);
    Some(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotated_token_is_used_and_the_last_one_outlives_its_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "first\r\n").unwrap();
        let token = TokenFile::open(file.path().into(), None).unwrap();
        assert_eq!(token.authorization(), "Bearer first");
        std::fs::write(&file, "second\n").unwrap();
        assert_eq!(token.authorization(), "Bearer second");
        drop(file);
        assert_eq!(token.authorization(), "Bearer second");
    }
}
