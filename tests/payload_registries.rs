//! Registries with token servers, rate limits and outages, which the real one cannot be made to have.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use plimsoll_testbed::Scratch;

use crate::harness::registry::{LOGIN, digest};
use crate::harness::*;

/// Serves one ORAS artifact of a single file, to the holder of a token.
#[derive(Clone)]
struct MockRegistry {
    host: String,
    /// The start of a path, and the status line and headers with which its next request fails.
    faults: Arc<Mutex<Vec<(&'static str, &'static str)>>>,
    requests: Arc<Mutex<Vec<(String, Instant)>>>,
}

impl MockRegistry {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let mock = Self { host, faults: Arc::default(), requests: Arc::default() };
        let server = mock.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|socket| _ = server.answer(socket))
        });
        mock
    }

    fn answer(&self, mut socket: TcpStream) -> std::io::Result<()> {
        let lines = BufReader::new(&socket).lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
        let path = head.split(' ').nth(1).unwrap_or_default();
        self.requests.lock().unwrap().push((path.into(), Instant::now()));
        let mut reply =
            |status: &str, body: &str| write!(socket, "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{body}");

        let mut faults = self.faults.lock().unwrap();
        if let Some(index) = faults.iter().position(|(start, _)| path.starts_with(start)) {
            return reply(faults.remove(index).1, "the registry's own words");
        }
        let file = objects::namespace("pulled").to_string();
        let title = json!({"org.opencontainers.image.title": "install.yaml"});
        let layer = json!({"digest": digest(file.as_bytes()), "size": file.len(), "annotations": title});
        let challenge =
            format!("401 \r\nWWW-Authenticate: Bearer realm=\"http://{}/token\",service=\"s\"", self.host);
        match path {
            "/token?scope=repository%3Aa%3Apull&service=s" if head.contains(LOGIN) => {
                reply("200 OK", r#"{"access_token": "t"}"#)
            }
            _ if !head.contains("Bearer t") => reply(&challenge, ""),
            "/v2/a/manifests/1" => reply("200 OK", &json!({"layers": [layer]}).to_string()),
            "/v2/a/manifests/endless" => {
                reply("200 OK", "")?;
                std::io::copy(&mut std::io::repeat(b' '), &mut socket).map(drop)
            }
            _ if path.starts_with("/v2/a/blobs/") => reply("200 OK", &file),
            _ => reply("404 Not Found", ""),
        }
    }

    fn list(&self, tag: &str, auths: Value) -> Ran {
        let scratch = Scratch::new().unwrap();
        let secret = scratch.write("config.json", json!({"auths": auths}).to_string()).unwrap();
        let image = format!("{}/a:{tag}", self.host);
        run(plimsoll().args(["payload", "list", &image, "--plain-http", "--pull-secret"]).arg(secret))
    }
}

#[test]
fn each_failure_has_its_true_cause_and_a_passing_one_is_retried() {
    let registry = MockRegistry::start();
    let login = json!({&registry.host: {"auth": LOGIN}});
    let (manifests, blobs) = ("/v2/a/manifests", "/v2/a/blobs");
    for (faults, cause) in [
        (vec![(manifests, "429 \r\nRetry-After: 600")], "the registry is enforcing a rate limit (429"),
        (vec![("/token", "503 "); 4], "token server is unavailable (503"),
        (vec![(manifests, "404 ")], "no such image"),
        (vec![("/token", "401 ")], "does not accept the pull secret"),
    ] {
        *registry.faults.lock().unwrap() = faults;
        let output = registry.list("1", login.clone()).exits(2);
        assert!(output.contains(cause) && !output.contains("own words"), "{output}");
    }
    assert_contains(registry.list("endless", login.clone()).exits(2), "larger than 4 MiB");

    registry.requests.lock().unwrap().clear();
    *registry.faults.lock().unwrap() = vec![("/token", "502 "), (blobs, "429 \r\nRetry-After: 1")];
    assert_contains(registry.list("1", login).stdout(), "install.yaml");
    let requests = registry.requests.lock().unwrap();
    let times =
        Vec::from_iter(requests.iter().filter(|(path, _)| path.starts_with(blobs)).map(|(_, at)| *at));
    assert!(times[1] - times[0] >= Duration::from_secs(1));
}

#[test]
fn each_matching_entry_of_a_pull_secret_is_tried() {
    let registry = MockRegistry::start();
    let wildcard = registry.host.replacen("127", "*", 1);
    let stale = json!({"username": "puller", "password": "expired"});
    let auths = json!({format!("{}/a", registry.host): stale, &registry.host: {}, wildcard: {"auth": LOGIN.trim_end_matches('=')}});
    assert_contains(registry.list("1", auths).stdout(), "pulled");
    assert_contains(registry.list("1", json!({})).exits(2), "needs a login");
}
