//! Vets a kubeconfig from a Secret: whoever can write one must not gain our files or our shell.
//!
//! Nothing is passed through. The few safe fields are copied into a new configuration, and no
//! error quotes the input.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

/// What the operator has chosen to accept.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Allowances {
    /// Accept proxy-url in guests' kubeconfig Secrets
    #[arg(long)]
    pub allow_guest_proxy_url: bool,
    /// Accept insecure-skip-tls-verify in guests' kubeconfig Secrets
    #[arg(long)]
    pub allow_guest_insecure_skip_tls_verify: bool,
}

const REFUSED_USER_FIELDS: [&str; 11] = [
    "exec",
    "auth-provider",
    "tokenFile",
    "client-certificate",
    "client-key",
    "username",
    "password",
    "as",
    "as-uid",
    "as-groups",
    "as-user-extra",
];

/// Each continues the sentence "The kubeconfig is unusable: …".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidKubeconfig {
    #[error("{0}")]
    Unreadable(String),
    #[error("the Secret has no key {0}")]
    NoKey(String),
    #[error("it is not valid YAML")]
    NotYaml,
    #[error("it has no current {0}")]
    NoEntry(&'static str),
    #[error("its current context is incomplete, or names a file that cannot be read")]
    Incomplete,
    #[error("it uses {0}, and only inline certificates and tokens are accepted")]
    RefusedField(&'static str),
    #[error("it uses {0}, which is refused without --allow-guest-{0}")]
    NeedsFlag(&'static str),
    #[error("its server is not an https URL")]
    NotHttps,
    #[error("its proxy-url is not a URL")]
    InvalidProxy,
    #[error("it needs a token, or both client-certificate-data and client-key-data")]
    NoCredentials,
    #[error("its token holds characters that a token cannot")]
    InvalidToken,
    #[error("its {0} is not base64")]
    NotBase64(&'static str),
    #[error("its certificate-authority-data holds no PEM certificate")]
    NoAuthority,
}

pub fn vet(yaml: &[u8], allow: Allowances) -> Result<kube::Config, InvalidKubeconfig> {
    let file = crate::k8s::yaml::decode(yaml).ok().and_then(|text| serde_saphyr::from_str(&text).ok());
    let file: Value = file.ok_or(InvalidKubeconfig::NotYaml)?;
    let context = match (text(&file, "current-context"), file["contexts"].as_array().map(Vec::as_slice)) {
        (None, Some([only])) => &only["context"],
        (name, _) => entry(&file, "context", name)?,
    };
    let cluster = entry(&file, "cluster", text(context, "cluster"))?;
    let user = entry(&file, "user", text(context, "user"))?;

    let refused =
        REFUSED_USER_FIELDS.iter().map(|field| (user, *field)).chain([(cluster, "certificate-authority")]);
    for (section, field) in refused {
        if is_set(&section[field]) {
            return Err(InvalidKubeconfig::RefusedField(field));
        }
    }
    for (field, allowed) in [
        ("proxy-url", allow.allow_guest_proxy_url),
        ("insecure-skip-tls-verify", allow.allow_guest_insecure_skip_tls_verify),
    ] {
        if is_set(&cluster[field]) && !allowed {
            return Err(InvalidKubeconfig::NeedsFlag(field));
        }
    }

    let mut config =
        kube::Config::new(text(cluster, "server").and_then(https_url).ok_or(InvalidKubeconfig::NotHttps)?);
    config.tls_server_name = text(cluster, "tls-server-name").map(Into::into);
    config.accept_invalid_certs = cluster["insecure-skip-tls-verify"] == true;
    config.proxy_url = text(cluster, "proxy-url")
        .map(str::parse)
        .transpose()
        .map_err(|_| InvalidKubeconfig::InvalidProxy)?;
    config.root_cert =
        decoded(cluster, "certificate-authority-data")?.map(|pem| authorities(&pem)).transpose()?;
    if config.accept_invalid_certs {
        config.root_cert.get_or_insert_default();
    }

    let encoded = |field| decoded(user, field).map(|pem| pem.map(|pem| BASE64_STANDARD.encode(pem)));
    let certificate = encoded("client-certificate-data")?;
    let key = encoded("client-key-data")?;
    let token = text(user, "token").map(str::trim);
    if certificate.is_some() != key.is_some() || certificate.is_none() && token.is_none() {
        return Err(InvalidKubeconfig::NoCredentials);
    }
    // kube panics on a token that does not fit in a header.
    if token.is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
        return Err(InvalidKubeconfig::InvalidToken);
    }
    config.auth_info.client_certificate_data = certificate;
    config.auth_info.client_key_data = key.map(Into::into);
    config.auth_info.token = token.map(Into::into);
    Ok(config)
}

/// An https URL with a host, and with no login or query.
pub fn https_url(text: &str) -> Option<Uri> {
    let url: Uri = text.trim().parse().ok()?;
    let (authority, host) = (url.authority()?.as_str(), url.host()?);
    let port_is_valid = authority == host || url.port_u16().is_some();
    let plain = !host.is_empty() && !authority.contains('@') && port_is_valid && url.query().is_none();
    (url.scheme_str() == Some("https") && plain && text.len() <= 2048).then_some(url)
}

/// Dials `server` instead, and still verifies the certificate against the original name.
pub fn redirect(config: &mut kube::Config, server: Uri) {
    let original = std::mem::replace(&mut config.cluster_url, server);
    let host = original.host().unwrap_or_default().trim_matches(['[', ']']);
    config.tls_server_name.get_or_insert_with(|| host.to_owned());
}

fn entry<'a>(
    file: &'a Value,
    kind: &'static str,
    name: Option<&str>,
) -> Result<&'a Value, InvalidKubeconfig> {
    let mut entries = file[format!("{kind}s")].as_array().into_iter().flatten();
    let found = entries.find(|entry| name.is_some() && text(entry, "name") == name);
    found.map(|entry| &entry[kind]).ok_or(InvalidKubeconfig::NoEntry(kind))
}

fn text<'a>(section: &'a Value, field: &str) -> Option<&'a str> {
    section[field].as_str().filter(|text| !text.is_empty())
}

fn is_set(value: &Value) -> bool {
    !(value.is_null() || *value == false || *value == "")
}

fn decoded(section: &Value, field: &'static str) -> Result<Option<Vec<u8>>, InvalidKubeconfig> {
    let decode = |text: &str| BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
    text(section, field).map(decode).transpose().map_err(|_| InvalidKubeconfig::NotBase64(field))
}

fn authorities(pem: &[u8]) -> Result<Vec<Vec<u8>>, InvalidKubeconfig> {
    let certificates: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(pem).map(|der| der.map(|der| der.to_vec())).collect();
    certificates.ok().filter(|all| !all.is_empty()).ok_or(InvalidKubeconfig::NoAuthority)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn vet_with(
        section: &str,
        field: &str,
        value: Value,
        allow: Allowances,
    ) -> Result<kube::Config, InvalidKubeconfig> {
        let mut file = json!({
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": "https://guest.example:6443"}}],
            "users": [{"name": "u", "user": {"token": "hunter2"}}],
        });
        file[format!("{section}s")][0][section][field] = value;
        vet(file.to_string().as_bytes(), allow)
    }

    #[test]
    fn a_file_that_powershell_has_saved_is_read() {
        let file = "\u{feff}contexts: [{context: {cluster: c, user: u}}]\r\nusers: [{name: u, user: {token: t}}]\r\n\
                    clusters: [{name: c, cluster: {server: 'https://guest'}}]\r\n";
        for bytes in [file.into(), Vec::from_iter(file.encode_utf16().flat_map(u16::to_le_bytes))] {
            assert_eq!(vet(&bytes, Allowances::default()).unwrap().cluster_url.host(), Some("guest"));
        }
    }

    #[test]
    fn unsafe_and_broken_fields_are_refused_by_name_and_never_quoted() {
        for (section, field, value) in [
            ("user", "exec", json!({"command": "hunter2"})),
            ("user", "auth-provider", json!({"name": "gcp"})),
            ("user", "tokenFile", json!("/hunter2")),
            ("user", "client-certificate", json!("/hunter2")),
            ("user", "client-key", json!("/hunter2")),
            ("user", "as", json!("hunter2")),
            ("user", "token", json!("hunter2\r\nX: y")),
            ("user", "client-key-data", json!("hunter2!")),
            ("cluster", "certificate-authority", json!("/hunter2")),
            ("cluster", "certificate-authority-data", json!("aHVudGVyMg==")),
            ("cluster", "proxy-url", json!("http://hunter2")),
            ("cluster", "insecure-skip-tls-verify", json!(true)),
            ("cluster", "server", json!("http://hunter2")),
            ("cluster", "server", json!("https://me:hunter2@guest")),
            ("cluster", "server", json!("https://guest:99999")),
        ] {
            let error = vet_with(section, field, value, Allowances::default()).unwrap_err().to_string();
            assert!(error.contains(field) && !error.contains("hunter2"), "{field}: {error}");
        }
    }

    #[test]
    fn flags_allow_a_proxy_and_skipping_verification() {
        let allow = Allowances { allow_guest_proxy_url: true, allow_guest_insecure_skip_tls_verify: true };
        assert!(
            vet_with("cluster", "proxy-url", json!("socks5://proxy:1080"), allow)
                .unwrap()
                .proxy_url
                .is_some()
        );
        assert!(
            vet_with("cluster", "insecure-skip-tls-verify", json!(true), allow).unwrap().accept_invalid_certs
        );
    }

    #[test]
    fn a_redirect_keeps_the_name_to_verify() {
        let mut config = vet_with("user", "token", json!("t"), Allowances::default()).unwrap();
        redirect(&mut config, https_url("https://10.0.0.1").unwrap());
        assert_eq!(config.tls_server_name.as_deref(), Some("guest.example"));
    }
}
