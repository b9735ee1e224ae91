//! Finds an image's login in a Docker config file. No error quotes the file. No I/O.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use oci_client::secrets::RegistryAuth;
use serde_json::Value;

use super::Image;

pub const KEYS: [&str; 2] = [".dockerconfigjson", ".dockercfg"];

/// The most specific entry wins. With none, the pull is anonymous.
pub fn login(config: &[u8], image: &Image) -> Result<RegistryAuth> {
    let config = crate::text::decode(config).ok().and_then(|text| serde_json::from_str(&text).ok());
    let config: Value = config.context("it is not valid JSON")?;
    let entries = config.get("auths").unwrap_or(&config).as_object().context("it is not a Docker config")?;
    let matching =
        entries.iter().map(|(key, entry)| (scope(key), entry)).filter(|(scope, _)| image.is_within(scope));
    let Some((_, entry)) = matching.max_by_key(|(scope, _)| scope.len()) else {
        return Ok(RegistryAuth::Anonymous);
    };

    let joined =
        entry["auth"].as_str().and_then(|auth| String::from_utf8(BASE64_STANDARD.decode(auth).ok()?).ok());
    let pair = joined
        .as_deref()
        .and_then(|joined| joined.split_once(':'))
        .or(entry["username"].as_str().zip(entry["password"].as_str()));
    let (user, password) = pair.context("its entry for the image's registry has no user and password")?;
    Ok(RegistryAuth::Basic(user.into(), password.into()))
}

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
