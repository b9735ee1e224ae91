//! Finds an image's login in a Docker config file. No error quotes the file. No I/O.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use oci_client::secrets::RegistryAuth;
use serde_json::Value;

use super::Image;
use crate::k8s::yaml;

pub const KEYS: [&str; 2] = [".dockerconfigjson", ".dockercfg"];

/// The most specific entry wins. With none, the pull is anonymous.
pub fn login(config: &[u8], image: &Image) -> Result<RegistryAuth> {
    let text = yaml::decode(config).ok();
    let config: Value =
        text.and_then(|text| serde_json::from_str(&text).ok()).context("it is not valid JSON")?;
    let entries = config.get("auths").unwrap_or(&config).as_object().context("it is not a Docker config")?;
    let matching = entries.iter().filter(|(key, _)| image.is_within(scope(key)));
    match matching.max_by_key(|(key, _)| scope(key).len()) {
        Some((_, entry)) => {
            basic_auth(entry).context("its entry for the image's registry has no user and password")
        }
        None => Ok(RegistryAuth::Anonymous),
    }
}

/// From `auth`, or failing that from `username` and `password`.
fn basic_auth(entry: &Value) -> Option<RegistryAuth> {
    let auth = entry["auth"].as_str().and_then(decode_base64).unwrap_or_default();
    let (user, password) = match auth.split_once(':') {
        Some(pair) => pair,
        None => (entry["username"].as_str()?, entry["password"].as_str()?),
    };
    Some(RegistryAuth::Basic(user.into(), password.into()))
}

fn decode_base64(text: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()
}

/// The registry and path that an entry's key stands for.
fn scope(key: &str) -> &str {
    let key = key.trim_start_matches("https://").trim_start_matches("http://").trim_end_matches('/');
    key.trim_end_matches("/v1").trim_end_matches("/v2").trim_start_matches("index.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_specific_entry_wins_and_no_other_registry_gets_it() {
        let config = br#"{"auths": {"https://r.example/v1/": {"auth": "YTpiOmM="}, "r.example/team": {"username": "t", "password": "p"}}}"#;
        let of = |image: &str| login(config, &image.parse().unwrap()).unwrap();
        assert_eq!(of("r.example/team/x:1"), RegistryAuth::Basic("t".into(), "p".into()));
        assert_eq!(of("r.example/teammate:1"), RegistryAuth::Basic("a".into(), "b:c".into()));
        assert_eq!(of("r.example.org/team/x:1"), RegistryAuth::Anonymous);
    }
}
