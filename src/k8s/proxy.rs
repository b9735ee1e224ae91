//! Which proxy leads to a server, by the rules of Go's `net/http`, which kubectl follows. No I/O.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;
use url::Url;

/// What `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` say. The default has no proxy.
#[derive(Clone, Debug, Default)]
pub struct Proxies {
    https: Option<Uri>,
    http: Option<Uri>,
    no_proxy: String,
}

impl Proxies {
    /// As in Go, an empty variable is unset, a value that is no URL is ignored, and `ALL_PROXY` is not read.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let either_case = |name: &str| {
            let values = [variable(name), variable(&name.to_lowercase())];
            values.into_iter().flatten().find(|value| !value.is_empty()).unwrap_or_default()
        };
        Self {
            https: parse(&either_case("HTTPS_PROXY")),
            http: parse(&either_case("HTTP_PROXY")),
            no_proxy: either_case("NO_PROXY").to_lowercase(),
        }
    }

    /// A kubeconfig's own `proxy-url` outranks the environment, `NO_PROXY` included.
    pub fn apply_to(&self, config: &mut kube::Config) {
        if config.proxy_url.is_none() {
            config.proxy_url = self.for_server(&config.cluster_url).cloned();
        }
    }

    fn for_server(&self, server: &Uri) -> Option<&Uri> {
        let (proxy, default_port) =
            if server.scheme_str() == Some("http") { (&self.http, 80) } else { (&self.https, 443) };
        let host = server.host()?.trim_matches(['[', ']']).to_lowercase();
        let port = server.port_u16().unwrap_or(default_port);
        let is_loopback = host == "localhost" || ip(&host).is_some_and(|ip| ip.is_loopback());
        let is_exempt = self.no_proxy.split(',').any(|entry| exempts(entry.trim(), &host, port));
        proxy.as_ref().filter(|_| !is_loopback && !is_exempt)
    }
}

/// A proxy's URL. With no scheme it is an HTTP proxy.
pub fn parse(text: &str) -> Option<Uri> {
    let text = text.trim();
    let with_scheme = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    // `Url` percent-encodes a login that was written raw, and `Uri` would refuse it.
    let mut url = Url::parse(&with_scheme).ok()?;
    if url.scheme().starts_with("socks") && url.port().is_none() {
        url.set_port(Some(1080)).ok()?;
    }
    url.as_str().parse().ok()
}

/// The URL without its login, for messages.
pub fn name(proxy: &Uri) -> String {
    let port = proxy.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}", proxy.scheme_str().unwrap_or_default(), proxy.host().unwrap_or_default())
}

fn ip(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok().map(|ip: IpAddr| ip.to_canonical())
}

/// Whether one entry of `NO_PROXY` covers a server. hyper-util's matcher follows curl, which has
/// neither ports nor `*.`, and reads a leading dot differently.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return ip(host).is_some_and(|ip| network.contains(&ip));
    }
    let pattern = match entry.rsplit_once(':').filter(|_| ip(entry).is_none()) {
        Some((pattern, only_port)) if only_port.parse() == Ok(port) => pattern,
        Some(_) => return false,
        None => entry,
    };
    if ip(pattern).is_some() || ip(host).is_some() {
        return ip(pattern) == ip(host);
    }
    match pattern.strip_prefix("*.").or(pattern.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => !pattern.is_empty() && (host == pattern || host.ends_with(&format!(".{pattern}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(variables: &[(&str, &str)], server: &str) -> Option<String> {
        let value = |name: &str| Some(variables.iter().find(|(key, _)| *key == name)?.1.to_owned());
        Proxies::from_variables(value).for_server(&server.parse().unwrap()).map(name)
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (no_proxy, server, is_direct) in [
            ("", "api.example.com", false),
            ("", "localhost:6443", true),
            ("", "127.8.0.1", true),
            ("", "[::1]:6443", true),
            ("*", "10.0.0.1", true),
            ("other, Example.com ,", "API.example.com", true),
            ("example.com", "example.com", true),
            ("example.com", "notexample.com", false),
            (".example.com", "example.com", false),
            (".example.com", "api.example.com", true),
            ("*.example.com", "api.example.com", true),
            ("example.com:6443", "example.com:6443", true),
            ("example.com:6443", "example.com", false),
            ("example.com:443", "example.com", true),
            ("10.0.0.0/8", "10.1.2.3:6443", true),
            ("10.0.0.0/8", "11.1.2.3", false),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("2.3", "10.1.2.3", false),
            ("fd00::/8", "[fd00::1]:6443", true),
            ("fd00::1", "[fd00:0::1]", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
        ] {
            let proxy =
                chosen(&[("HTTPS_PROXY", "proxy"), ("no_proxy", no_proxy)], &format!("https://{server}"));
            assert_eq!(proxy.is_none(), is_direct, "{no_proxy} and {server}");
        }
    }

    #[test]
    fn the_variable_for_the_servers_scheme_gives_the_proxy() {
        for (variables, proxy) in [
            (&[("HTTPS_PROXY", "proxy:3128")][..], Some("http://proxy:3128")),
            (&[("HTTPS_PROXY", "me:p@ss w@proxy:3128")], Some("http://proxy:3128")),
            (&[("HTTPS_PROXY", ""), ("https_proxy", "https://lower/")], Some("https://lower")),
            (&[("HTTPS_PROXY", "upper"), ("https_proxy", "lower")], Some("http://upper")),
            (&[("HTTPS_PROXY", "socks5://proxy")], Some("socks5://proxy:1080")),
            (&[("HTTPS_PROXY", "http://[")], None),
            (&[("HTTP_PROXY", "proxy"), ("ALL_PROXY", "proxy")], None),
        ] {
            assert_eq!(chosen(variables, "https://guest").as_deref(), proxy, "{variables:?}");
        }
        assert_eq!(chosen(&[("HTTPS_PROXY", "proxy")], "http://guest"), None);
    }
}
