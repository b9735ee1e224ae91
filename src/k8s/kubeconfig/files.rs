//! The operator's own kubeconfig files. They are trusted, so they may name files and programs.

use std::io::Read;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, ExecAuthCluster};
use serde_json::{Map, Value};

use super::{InvalidKubeconfig, Kubeconfig, Section, Selection, as_text, server_url};

const MAX_BYTES: u64 = 64 << 20;
/// What kube handles for us, besides the inline fields.
const USER_FIELDS: [&str; 8] =
    ["username", "password", "as", "as-uid", "as-groups", "as-user-extra", "auth-provider", "exec"];

pub fn read(path: &Path) -> Result<Vec<u8>, InvalidKubeconfig> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    read.map_err(|error| InvalidKubeconfig::Unreadable(path.into(), error.to_string()))?;
    if bytes.len() as u64 > MAX_BYTES { Err(InvalidKubeconfig::TooLarge(path.into())) } else { Ok(bytes) }
}

impl Selection {
    /// The file that holds all of it, unless it is spread over several.
    pub fn file(&self) -> Option<&Path> {
        let file = &self.context.file;
        let has_user = self.user.file == *file || self.user.fields.is_null();
        (self.cluster.file == *file && has_user).then_some(file)
    }

    pub fn trusted_config(mut self) -> Result<kube::Config, InvalidKubeconfig> {
        self.cluster.read_inline("certificate-authority")?;
        self.user.read_inline("client-certificate")?;
        self.user.read_inline("client-key")?;
        let server = self.cluster.text("server").ok_or(InvalidKubeconfig::InvalidServer)?;
        let uses_tls = self.cluster.is_set("certificate-authority-data")
            || self.cluster.is_set("insecure-skip-tls-verify")
            || self.user.is_set("client-certificate-data");
        let url = match (server.contains("://"), uses_tls) {
            (true, _) => server,
            // kubectl would speak plain HTTP to it, and fail without saying why.
            (false, true) => return Err(InvalidKubeconfig::InvalidServer),
            // As kubectl does for `localhost:8001`: plain HTTP, and so no credentials.
            (false, false) => {
                self.user = Section::default();
                format!("http://{server}")
            }
        };

        let mut config = self.inline_config(server_url(&url).ok_or(InvalidKubeconfig::InvalidServer)?)?;
        if let Some(namespace) = self.context.text("namespace") {
            config.default_namespace = namespace;
        }
        let inline = config.auth_info;
        config.auth_info = AuthInfo {
            token: inline.token,
            client_certificate_data: inline.client_certificate_data,
            client_key_data: inline.client_key_data,
            token_file: self.user.path("tokenFile").map(|path| path.display().to_string()),
            ..self.other_credentials()?
        };
        if let Some(exec) = &mut config.auth_info.exec {
            // A bare name is looked for on PATH.
            if let Some(command) = exec.command.as_mut().filter(|command| command.contains('/')) {
                *command = self.user.resolve(command).display().to_string();
            }
            exec.cluster = exec.provide_cluster_info.then(|| self.cluster_info()).transpose()?;
        }
        Ok(config)
    }

    fn other_credentials(&self) -> Result<AuthInfo, InvalidKubeconfig> {
        let set = USER_FIELDS.into_iter().filter(|field| self.user.is_set(field));
        let fields: Map<String, Value> =
            set.map(|field| (field.to_owned(), normalized(&self.user.fields[field]))).collect();
        serde_path_to_error::deserialize(Value::Object(fields))
            .map_err(|error| InvalidKubeconfig::WrongForm(format!("user's {}", error.path())))
    }

    fn cluster_info(&self) -> Result<ExecAuthCluster, InvalidKubeconfig> {
        let cluster = &self.cluster;
        let mut extensions = cluster.fields["extensions"].as_array().into_iter().flatten();
        let for_exec = extensions.find(|extension| extension["name"] == "client.authentication.k8s.io/exec");
        Ok(ExecAuthCluster {
            server: cluster.text("server"),
            insecure_skip_tls_verify: cluster.fields["insecure-skip-tls-verify"].as_bool(),
            certificate_authority_data: cluster.data("certificate-authority-data")?,
            proxy_url: cluster.text("proxy-url"),
            tls_server_name: cluster.text("tls-server-name"),
            config: for_exec.map(|extension| extension["extension"].clone()),
        })
    }
}

/// As kube's types want it: no nulls, and text wherever YAML has seen a number or a boolean.
fn normalized(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(normalized).collect(),
        Value::Object(fields) => {
            let mut kept = Map::new();
            for (key, value) in fields {
                match key.as_str() {
                    _ if value.is_null() => None,
                    "interactiveMode" if value == "" => None,
                    "provideClusterInfo" => kept.insert(key.clone(), value.clone()),
                    _ => kept.insert(key.clone(), normalized(value)),
                };
            }
            Value::Object(kept)
        }
        scalar => as_text(scalar).unwrap_or_default().into(),
    }
}

impl Section {
    /// A relative path starts at the kubeconfig's folder.
    fn resolve(&self, path: &str) -> PathBuf {
        self.file.parent().unwrap_or(Path::new("")).join(path)
    }

    fn path(&self, field: &str) -> Option<PathBuf> {
        self.text(field).map(|path| self.resolve(&path))
    }

    /// Puts the file that `field` names into `<field>-data`, unless that is set.
    fn read_inline(&mut self, field: &str) -> Result<(), InvalidKubeconfig> {
        let inline = format!("{field}-data");
        if let Some(path) = self.path(field).filter(|_| !self.is_set(&inline)) {
            self.fields[inline] = BASE64_STANDARD.encode(read(&path)?).into();
        }
        Ok(())
    }
}

impl Kubeconfig {
    pub fn read(paths: &[PathBuf]) -> Result<Self, InvalidKubeconfig> {
        let mut kubeconfig = Self::default();
        for path in paths {
            kubeconfig.add(&read(path)?, path)?;
        }
        Ok(kubeconfig)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(cluster: &str, user: &str) -> Result<kube::Config, InvalidKubeconfig> {
        let file = format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {cluster}}}]\nusers: [{{name: u, user: {user}}}]"
        );
        let mut kubeconfig = Kubeconfig::default();
        kubeconfig.add(file.as_bytes(), Path::new("/kube/config"))?;
        kubeconfig.select(None)?.trusted_config()
    }

    #[test]
    fn a_server_with_no_scheme_never_gets_a_token_in_the_clear() {
        for (cluster, url, has_token) in [
            ("{server: 'host:6443'}", "http://host:6443/", false),
            ("{server: 'https://host/k8s/c-1'}", "https://host/k8s/c-1", true),
        ] {
            let config = config(cluster, "{token: t}").unwrap();
            assert_eq!(config.cluster_url, url);
            assert_eq!(config.auth_info.token.is_some(), has_token);
        }
        for server in [
            "''",
            "/path",
            "'ftp://host'",
            "'https://'",
            "'https://host:port'",
            "'a b'",
            "'host:6443', insecure-skip-tls-verify: true",
        ] {
            let error = config(&format!("{{server: {server}}}"), "{}").unwrap_err();
            assert_eq!(error, InvalidKubeconfig::InvalidServer, "{server}");
        }
    }

    #[test]
    fn an_exec_plugin_is_found_beside_the_file_and_gets_text() {
        let user = "{exec: {command: bin/login, args: [--port, 8000], env: null, provideClusterInfo: true}}";
        let exec = config("{server: 'https://host'}", user).unwrap().auth_info.exec.unwrap();
        assert_eq!(exec.command.unwrap(), "/kube/bin/login");
        assert_eq!(exec.args.unwrap(), ["--port", "8000"]);
        assert_eq!(exec.cluster.unwrap().server.unwrap(), "https://host");
    }
}
