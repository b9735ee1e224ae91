//! A TCP proxy in front of real servers, for the faults of a network.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::mock_guest::server_tls;
use super::{Value, json};

#[derive(Default)]
struct State {
    /// New connections go to each in turn.
    backends: Vec<u16>,
    /// Clients must first ask for a tunnel to this address.
    tunnel_to: Option<String>,
    /// And they must send this header.
    login: Option<String>,
    accepted: usize,
    silent: bool,
    /// Connections accepted up to this one stay silent for good, as after a lost route.
    lost_up_to: usize,
}

pub struct Proxy {
    port: u16,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn to(backends: &[u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { backends: backends.to_vec(), ..State::default() }));
        let proxy = Self { port: listener.local_addr().unwrap().port(), state: state.clone() };
        std::thread::spawn(move || listener.incoming().flatten().for_each(|client| connect(client, &state)));
        proxy
    }

    /// An HTTP proxy that knows one address, and takes it to `backend`.
    pub fn tunnel(address: &str, backend: u16) -> Self {
        let proxy = Self::to(&[backend]);
        proxy.state.lock().unwrap().tunnel_to = Some(address.into());
        proxy
    }

    /// `login` is `user:password`.
    pub fn with_login(self, login: &str) -> Self {
        self.state.lock().unwrap().login = Some(format!("Basic {}", BASE64_STANDARD.encode(login)));
        self
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address())
    }

    pub fn connections(&self) -> usize {
        self.state.lock().unwrap().accepted
    }

    /// The same kubeconfig, through the proxy.
    pub fn reroute(&self, mut kubeconfig: Value) -> Value {
        kubeconfig["clusters"][0]["cluster"]["server"] = json!(self.url());
        kubeconfig
    }

    /// Swallows all bytes, and closes nothing.
    pub fn go_silent(&self) {
        self.state.lock().unwrap().silent = true;
    }

    /// Only new connections work again.
    pub fn heal(&self) {
        let mut state = self.state.lock().unwrap();
        (state.silent, state.lost_up_to) = (false, state.accepted);
    }

    pub fn set_backends(&self, backends: &[u16]) {
        self.state.lock().unwrap().backends = backends.to_vec();
    }
}

fn connect(client: TcpStream, state: &Arc<Mutex<State>>) {
    let (number, port) = {
        let mut state = state.lock().unwrap();
        state.accepted += 1;
        (state.accepted, state.backends[state.accepted % state.backends.len()])
    };
    let tunnel_to = state.lock().unwrap().tunnel_to.clone();
    if let Some(address) = tunnel_to {
        let head: Vec<String> = BufReader::new(&client)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        if head.first() != Some(&format!("CONNECT {address} HTTP/1.1")) {
            return;
        }
        let login = state.lock().unwrap().login.clone();
        if login.is_some_and(|login| !head.iter().any(|line| line.ends_with(&login))) {
            _ = (&client).write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n");
            return;
        }
        _ = (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n");
    }
    let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
    for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
        let state = state.clone();
        let is_silent = move || state.lock().map(|state| state.silent || number <= state.lost_up_to).unwrap();
        std::thread::spawn(move || {
            _ = to.set_nodelay(true);
            let mut buffer = [0; 16 << 10];
            while let Ok(count @ 1..) = from.read(&mut buffer) {
                if !is_silent() && to.write_all(&buffer[..count]).is_err() {
                    break;
                }
            }
            if !is_silent() {
                _ = to.shutdown(Shutdown::Both);
            }
        });
    }
}

/// Makes an https proxy of `proxy`, and returns its address.
pub fn tls_in_front_of(proxy: &Proxy) -> String {
    let (listener, backend) = (TcpListener::bind("127.0.0.1:0").unwrap(), proxy.address());
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let mut server = TcpStream::connect(&backend).unwrap();
            // One thread serves both directions, because a TLS stream cannot be split.
            for socket in [&client, &server] {
                socket.set_read_timeout(Some(Duration::from_millis(5))).unwrap();
            }
            let mut client =
                rustls::StreamOwned::new(rustls::ServerConnection::new(server_tls()).unwrap(), client);
            std::thread::spawn(
                move || while relay(&mut client, &mut server) && relay(&mut server, &mut client) {},
            );
        }
    });
    address
}

/// Returns whether both are still open.
fn relay(from: &mut impl Read, to: &mut impl Write) -> bool {
    let mut buffer = [0; 16 << 10];
    match from.read(&mut buffer) {
        Ok(count) => count > 0 && to.write_all(&buffer[..count]).is_ok(),
        Err(error) => error.kind() == ErrorKind::WouldBlock,
    }
}
