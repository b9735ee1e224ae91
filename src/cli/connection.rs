//! The operator's own kubeconfig, found as kubectl finds it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::k8s::{Client, Peer};

const DEADLINE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct ConnectionArgs {
    /// Path to a kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

pub struct Connection {
    pub client: Client,
    /// The context's namespace, or the pod's.
    pub namespace: String,
}

impl ConnectionArgs {
    pub async fn connect(&self) -> anyhow::Result<Connection> {
        connect_as(Peer::Management, self.kubeconfig.as_deref(), self.context.clone()).await
    }
}

pub async fn connect_as(
    peer: Peer,
    path: Option<&Path>,
    context: Option<String>,
) -> anyhow::Result<Connection> {
    let is_implicit = path.is_none() && context.is_none() && std::env::var_os("KUBECONFIG").is_none();
    let config = match path.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Ok(file) => {
            let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
            kube::Config::from_custom_kubeconfig(file, &options).await.map_err(explain)?
        }
        Err(KubeconfigError::FindPath | KubeconfigError::ReadConfig(..)) if is_implicit => {
            kube::Config::incluster().map_err(|_| {
                anyhow!("there is no kubeconfig, and this is no pod: name one with --kubeconfig")
            })?
        }
        Err(error) => return Err(explain(error)),
    };
    let client = Client::new(&config, peer, DEADLINE).context("the kubeconfig is unusable")?;
    Ok(Connection { client, namespace: config.default_namespace })
}

/// The parser's own message quotes the file, keys and all.
fn explain(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::Parse(_) => anyhow!("the kubeconfig is not valid YAML of that kind"),
        error => anyhow!("the kubeconfig is unusable: {error}"),
    }
}
