//! Sockets, proxies and TLS, as a kubeconfig describes them.

use std::time::Duration;

use anyhow::{Context, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use kube::client::ConfigExt;
use rustls::crypto::CryptoProvider;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

type Dialer = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;
pub type Connector = HttpsConnector<Dialer>;

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is kube's default and builds with cc alone"
)]
pub fn crypto_provider() -> CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    // API servers take the first that is offered, and P-384 costs a millisecond in each handshake.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    provider
}

pub fn connector(config: &kube::Config, offer_http2: bool, deadline: Duration) -> anyhow::Result<Connector> {
    let mut tls = config.rustls_client_config().context("its CA, client certificate or key is unusable")?;
    // One server, so a small cache. The default is sized for 32.
    tls.resumption = rustls::client::Resumption::in_memory_sessions(16);
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = name.clone().try_into().context("its tls-server-name is not a host name")?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let dialer = dialer(config.proxy_url.as_ref(), deadline)?;
    Ok(match offer_http2 {
        true => builder.enable_all_versions().wrap_connector(dialer),
        false => builder.enable_http1().wrap_connector(dialer),
    })
}

fn dialer(proxy: Option<&Uri>, deadline: Duration) -> anyhow::Result<Dialer> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(deadline));
    let Some(proxy) = proxy else { return Ok(Dialer::new(tcp.map_err(BoxError::from))) };

    let login =
        proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')).map(|(login, _)| login);
    Ok(match proxy.scheme_str() {
        Some("http") => {
            let mut tunnel = Tunnel::new(proxy.clone(), tcp);
            if let Some(login) = login {
                tunnel = tunnel.with_auth(format!("Basic {}", BASE64_STANDARD.encode(login)).parse()?);
            }
            Dialer::new(tunnel.map_err(BoxError::from))
        }
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(proxy.clone(), tcp);
            if let Some((user, password)) = login.and_then(|login| login.split_once(':')) {
                socks = socks.with_auth(user.into(), password.into());
            }
            Dialer::new(socks.map_err(BoxError::from))
        }
        _ => bail!("its proxy-url is neither http nor socks5"),
    })
}
