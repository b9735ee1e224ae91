//! Finds an image's logins in a Docker config file, by the kubelet's rules. No error quotes the file. No I/O.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use regex::Regex;
use serde_json::Value;

use super::image::{Image, canonical_host};
use crate::k8s::yaml;

pub const KEYS: [&str; 2] = [".dockerconfigjson", ".dockercfg"];
/// Each costs a round of requests.
const MAX_LOGINS: usize = 8;

/// It is not `Debug`, so that it cannot be logged.
#[derive(Clone, PartialEq)]
pub enum Login {
    Anonymous,
    Basic { user: String, password: String },
}

/// Those of all the entries that match, the most specific first.
pub fn logins(config: &[u8], image: &Image) -> Result<Vec<Login>> {
    let text = yaml::decode(config).ok();
    let config: Value =
        text.and_then(|text| serde_json::from_str(&text).ok()).context("it is not valid JSON")?;
    let entries = config.get("auths").filter(|auths| !auths.is_null()).unwrap_or(&config);
    let entries = entries.as_object().context("it is not a Docker config")?;
    let mut matching: Vec<((&str, &str), &Value)> = entries
        .iter()
        .map(|(key, entry)| (scope(key), entry))
        .filter(|(scope, _)| covers(*scope, image))
        .collect();
    // In reverse, a longer path comes before its prefix, and a name before a wildcard.
    matching.sort_by_key(|(scope, _)| std::cmp::Reverse(*scope));
    let logins: Vec<Login> = matching.iter().filter_map(|(_, entry)| login(entry)).take(MAX_LOGINS).collect();
    anyhow::ensure!(
        matching.is_empty() || !logins.is_empty(),
        "the auth of its entry for the image's registry is not user:password in base64"
    );
    Ok(logins)
}

/// From `auth`, or without that from `username` and `password`. An empty entry is an anonymous pull.
fn login(entry: &Value) -> Option<Login> {
    let field = |name: &str| entry[name].as_str().unwrap_or_default();
    let auth: String = field("auth").split_whitespace().collect();
    let decoded = BASE64_STANDARD_NO_PAD.decode(auth.trim_end_matches('=')).unwrap_or_default();
    let decoded = String::from_utf8(decoded).unwrap_or_default();
    match decoded.split_once(':').unwrap_or((field("username"), field("password"))) {
        ("", "") if auth.is_empty() || decoded == ":" => Some(Login::Anonymous),
        ("", "") => None,
        (user, password) => Some(Login::Basic { user: user.into(), password: password.into() }),
    }
}

/// The host and path that an entry's key stands for.
fn scope(key: &str) -> (&str, &str) {
    let key = key.trim_start_matches("https://").trim_start_matches("http://");
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let path = match path.split_once('/').unwrap_or((path, "")) {
        ("v1" | "v2", rest) => rest,
        _ => path,
    };
    (canonical_host(host), path.trim_end_matches('/'))
}

fn covers((host, path): (&str, &str), image: &Image) -> bool {
    // A wildcard stands within one label of the name, and never for the port.
    let matches_wildcard = || {
        let pattern = regex::escape(host).replace(r"\*", "[^.:]*");
        Regex::new(&format!("^{pattern}$")).is_ok_and(|pattern| pattern.is_match(image.registry()))
    };
    image.repository().starts_with(path)
        && (host == image.registry() || host.contains('*') && matches_wildcard())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn found(auths: Value, image: &str) -> Option<Vec<String>> {
        let logins = logins(json!({"auths": auths}).to_string().as_bytes(), &image.parse().unwrap()).ok()?;
        let shown = |login| match login {
            Login::Anonymous => String::new(),
            Login::Basic { user, password } => format!("{user} {password}"),
        };
        Some(logins.into_iter().map(shown).collect())
    }

    #[test]
    fn a_key_covers_what_it_does_for_the_kubelet() {
        for (key, image, is_covered) in [
            ("https://r.example/v1/", "r.example/a", true),
            ("https://r.example/v2/team", "r.example/team/a", true),
            ("r.example/team", "r.example/other/a", false),
            ("r.example", "r.example.org/a", false),
            ("r.example", "r.example:5000/a", false),
            ("index.r.example", "r.example/a", false),
            ("https://index.docker.io/v1/", "docker.io/team/a", true),
            ("*.example", "r.example/a", true),
            ("app*.r.example:5000", "apps.r.example:5000/a", true),
            ("*.example", "a.r.example/a", false),
            ("r.*", "r.example:5000/a", false),
        ] {
            let logins = found(json!({key: {"auth": "YTpi"}}), image).unwrap();
            assert_eq!(!logins.is_empty(), is_covered, "{key} for {image}");
        }
    }

    #[test]
    fn every_matching_entry_is_tried_and_the_most_specific_first() {
        let auths = json!({
            "*.example": {},
            "r.example": {"auth": "YTpiOmM"},
            "r.example/team": {"auth": "", "username": "t", "password": "p"},
            "other.test": {"auth": "broken"},
        });
        assert_eq!(found(auths.clone(), "r.example/team/x").unwrap(), ["t p", "a b:c", ""]);
        assert_eq!(found(auths, "other.test/x"), None);
        assert_eq!(found(Value::Null, "r.example/x"), Some(Vec::new()));
    }
}
