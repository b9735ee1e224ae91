//! A guest that misbehaves in ways that a real API server cannot be made to.

use std::io::{BufRead, BufReader, Result, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Value, etcd, json};

/// Writes a whole HTTP reply.
pub type Reply = fn(&mut dyn Write) -> Result<()>;

pub const OK: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n";

pub struct MockGuest {
    pub url: String,
    replies: Arc<Mutex<(Reply, Option<Reply>)>>,
    requests: Arc<Mutex<Vec<String>>>,
}

/// It knows nothing of Tables, so it also stands for a server that has none.
pub fn node_list(out: &mut dyn Write, version: &str) -> Result<()> {
    let list = json!({"kind": "NodeList", "metadata": {"resourceVersion": "1"}, "items": [super::objects::node("mock", version)]});
    write!(out, "{OK}{list}")
}

/// For 127.0.0.1, signed by the test bed's authority.
pub fn server_tls() -> Arc<rustls::ServerConfig> {
    let identity = etcd().authority().server(&["127.0.0.1"]).unwrap();
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let tls = rustls::ServerConfig::builder_with_provider(plimsoll_testbed::crypto_provider());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(tls.with_single_cert(chain, key).unwrap())
}

impl MockGuest {
    /// Without `watch`, watches are quiet and end on time.
    pub fn start(list: Reply, watch: Option<Reply>) -> Self {
        let tls = server_tls();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        let mock = Self { url, replies: Arc::new(Mutex::new((list, watch))), requests: Arc::default() };
        let (replies, requests) = (mock.replies.clone(), mock.requests.clone());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let mut stream =
                    rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), socket);
                let (replies, requests) = (*replies.lock().unwrap(), requests.clone());
                std::thread::spawn(move || {
                    let head: Vec<String> = BufReader::new(&mut stream)
                        .lines()
                        .map_while(Result::ok)
                        .take_while(|line| !line.is_empty())
                        .collect();
                    let request = head.first().cloned().unwrap_or_default();
                    requests.lock().unwrap().push(request.clone());
                    _ = answer(&request, replies, &mut stream);
                    stream.conn.send_close_notify();
                    _ = stream.flush();
                });
            }
        });
        mock
    }

    pub fn behave(&self, list: Reply, watch: Option<Reply>) {
        *self.replies.lock().unwrap() = (list, watch);
    }

    pub fn request_count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    pub fn reroute(&self, mut kubeconfig: Value) -> Value {
        kubeconfig["clusters"][0]["cluster"]["server"] = json!(self.url);
        kubeconfig
    }
}

fn answer(request: &str, (list, watch): (Reply, Option<Reply>), out: &mut dyn Write) -> Result<()> {
    let seconds =
        request.split_once("timeoutSeconds=").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    match (seconds, watch) {
        _ if request.contains("/version") => write!(out, "{OK}{}", json!({"gitVersion": "v1.34.0"})),
        _ if !request.contains("/nodes") => {
            write!(out, "HTTP/1.1 404 Not Found\r\nConnection: close\r\n\r\n")
        }
        (None, _) => list(out),
        (Some(_), Some(watch)) => watch(out),
        (Some(seconds), None) => {
            write!(out, "{OK}").map(|()| std::thread::sleep(Duration::from_secs(seconds)))
        }
    }
}
