//! A real OCI registry on loopback, which admits one login.

use std::process::Command;

use plimsoll_testbed::{Api, Process, Scratch, free_port};

use super::{Signal, Value, etcd, json};

/// `puller:hunter2`.
pub const LOGIN: &str = "cHVsbGVyOmh1bnRlcjI=";
const HTPASSWD: &str = "puller:$2b$04$vlxzGJTPJY61dTPH/xNwd.h.FTFrsq8MHiAj.b.Sxjsv6Ag.mpLRO";

pub struct Registry {
    pub host: String,
    process: Process,
    scratch: Scratch,
}

pub fn digest(bytes: &[u8]) -> String {
    let hex: String = ring::digest::digest(&ring::digest::SHA256, bytes)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    format!("sha256:{hex}")
}

impl Registry {
    pub fn start() -> Self {
        let (scratch, host) = (Scratch::new().unwrap(), format!("127.0.0.1:{}", free_port().unwrap()));
        Self { process: Self::serve(&scratch, &host, json!({})), host, scratch }
    }

    /// The same images, under a certificate of the test bed's authority. Nothing more can be pushed.
    pub fn switch_to_https(&mut self) {
        self.process.signal(Signal::KILL).unwrap();
        self.process.wait().unwrap();
        let identity = etcd().authority().server(&["127.0.0.1"]).unwrap();
        let file = |name, pem| self.scratch.write(name, pem).unwrap();
        let tls = json!({"certificate": file("certificate", identity.certificate), "key": file("key", identity.key)});
        self.process = Self::serve(&self.scratch, &self.host, tls);
    }

    fn serve(scratch: &Scratch, host: &str, tls: Value) -> Process {
        let config = json!({
            "version": "0.1", "http": {"addr": host, "tls": tls}, "storage": {"filesystem": {"rootdirectory": scratch.path()}},
            "auth": {"htpasswd": {"realm": "test", "path": scratch.write("htpasswd", HTPASSWD).unwrap()}},
        });
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(scratch.write("config.yaml", config.to_string()).unwrap());
        let mut process = Process::start(&mut command, &scratch.path().join("log")).unwrap();
        process.wait_until("the registry", || Ok(std::net::TcpStream::connect(host)?)).unwrap();
        process
    }

    /// Returns the Location header.
    fn send(&self, method: &str, path: &str, content_type: &str, body: &[u8]) -> String {
        let (base, login) = (format!("http://{}", self.host), format!("Basic {LOGIN}"));
        let reply = Api::plain(&base)
            .send(method, path, &[("Authorization", &login), ("Content-Type", content_type)], body)
            .unwrap();
        reply.headers()["location"].to_str().unwrap().replace(&base, "")
    }

    fn blob(&self, media_type: &str, bytes: &[u8]) -> Value {
        let upload = self.send("POST", "/v2/release/blobs/uploads/", "application/octet-stream", &[]);
        self.send("PUT", &format!("{upload}&digest={}", digest(bytes)), "application/octet-stream", bytes);
        json!({"mediaType": media_type, "digest": digest(bytes), "size": bytes.len()})
    }

    fn manifest(&self, tag: &str, media_type: &str, mut manifest: Value) -> Value {
        (manifest["schemaVersion"], manifest["mediaType"]) = (json!(2), json!(media_type));
        let bytes = manifest.to_string().into_bytes();
        self.send("PUT", &format!("/v2/release/manifests/{tag}"), media_type, &bytes);
        json!({"mediaType": media_type, "digest": digest(&bytes), "size": bytes.len(), "platform": {"os": "linux", "architecture": "amd64"}})
    }

    /// Pushes an index over one image with these layers, and returns its name.
    pub fn push(&self, tag: &str, layers: &[Vec<(String, String)>]) -> String {
        let layer = |files: &Vec<(String, String)>| {
            let mut tar =
                tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
            for (path, content) in files {
                let mut header = tar::Header::new_gnu();
                header.set_size(content.len() as u64);
                tar.append_data(&mut header, path, content.as_bytes()).unwrap();
            }
            self.blob(
                "application/vnd.oci.image.layer.v1.tar+gzip",
                &tar.into_inner().unwrap().finish().unwrap(),
            )
        };
        let image = json!({"config": self.blob("application/vnd.oci.image.config.v1+json", b"{}"), "layers": Vec::from_iter(layers.iter().map(layer))});
        let image =
            self.manifest(&format!("{tag}-amd64"), "application/vnd.oci.image.manifest.v1+json", image);
        self.manifest(tag, "application/vnd.oci.image.index.v1+json", json!({"manifests": [image]}));
        format!("{}/release:{tag}", self.host)
    }

    pub fn docker_config(&self, auth: &str) -> String {
        json!({"auths": {&self.host: {"auth": auth}}}).to_string()
    }

    pub fn blob_downloads(&self) -> usize {
        self.process.log().matches("\"GET /v2/release/blobs/").count()
    }

    /// Changes a byte that gzip does not check, in every stored layer.
    pub fn tamper(&self) {
        let children = |folder| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        for blob in children(self.scratch.path().join("docker/registry/v2/blobs/sha256")).flat_map(children) {
            let mut bytes = std::fs::read(blob.join("data")).unwrap();
            if bytes[0] == 0x1f {
                bytes[4] ^= 1;
                std::fs::write(blob.join("data"), bytes).unwrap();
            }
        }
    }
}
