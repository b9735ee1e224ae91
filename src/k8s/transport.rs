//! Sockets, proxies and TLS, as a kubeconfig describes them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::Uri;
use hyper_rustls::{
    DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, MaybeHttpsStream, ResolveServerName,
};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::{proxy, tls};

/// Gives a stream to the server, which is inside TLS if it leads through an https proxy.
type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;
pub type Connector = HttpsConnector<Dialer>;

pub struct Transport {
    dialer: Dialer,
    tls: ClientConfig,
    server_name: Arc<dyn ResolveServerName + Send + Sync>,
}

impl Transport {
    pub fn new(config: &kube::Config, deadline: Duration) -> anyhow::Result<Self> {
        let tls = tls::client_config(config)?;
        let server_name: Arc<dyn ResolveServerName + Send + Sync> = match config.tls_server_name.clone() {
            Some(name) => Arc::new(FixedServerNameResolver::new(
                name.try_into().context("its tls-server-name is not a host name")?,
            )),
            None => Arc::new(DefaultServerNameResolver::default()),
        };
        Ok(Self { dialer: dialer(config, &tls, deadline)?, tls, server_name })
    }

    /// It offers these protocols in the TLS handshake.
    pub fn connector(&self, protocols: &[&str]) -> Connector {
        let mut tls = self.tls.clone();
        tls.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
        HttpsConnector::new(self.dialer.clone(), tls, false, self.server_name.clone())
    }
}

fn dialer(config: &kube::Config, tls: &ClientConfig, deadline: Duration) -> anyhow::Result<Dialer> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(deadline));
    let plain = Dialer::new(tcp.clone().map_response(MaybeHttpsStream::Http).map_err(BoxError::from));
    let Some(url) = &config.proxy_url else { return Ok(plain) };

    // Only to take the URL apart, and decode its login.
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url);
    let proxy = proxy
        .filter(|_| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h")))
        .with_context(|| format!("the proxy {} is not http, https or socks5", proxy::name(url)))?;
    let to_proxy = match url.scheme_str() {
        Some("http") => plain,
        Some("https") => Dialer::new(HttpsConnector::from((tcp, tls::for_proxy(tls, config)?))),
        _ => {
            let mut socks = SocksV5::new(proxy.uri().clone(), plain);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            return Ok(Dialer::new(socks.map_err(BoxError::from)));
        }
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
    if let Some(login) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(login.clone());
    }
    Ok(Dialer::new(tunnel.map_err(BoxError::from)))
}
