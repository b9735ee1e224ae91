//! Installs pinned Kubernetes programs.

use std::fs;
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ring::digest;
use ureq::tls::{RootCerts, TlsConfig};

const CONDA_PACKAGES: [&str; 3] = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16"];
const ENVTEST_VERSION: &str = "v1.34.1";

pub struct Archive {
    url: String,
    sha512: String,
}

/// Straight to the terminal: the test harness captures `eprintln!`, and an install would look like a hang.
fn show(progress: &str) {
    _ = writeln!(std::io::stderr(), "testbed: {progress}");
}

pub fn from_conda_forge(installer: &Path, prefix: &Path) -> Result<()> {
    show(&format!("installing {} into {}", CONDA_PACKAGES.join(", "), prefix.display()));
    let status = Command::new(installer)
        .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(CONDA_PACKAGES)
        .stdin(Stdio::null())
        .stdout(std::io::stderr())
        .status()?;
    ensure!(status.success(), "{} failed: {status}", installer.display());
    Ok(())
}

/// The sums are those of `envtest-releases.yaml` in kubernetes-sigs/controller-tools.
pub fn envtest_archive() -> Result<Archive> {
    let (platform, sha512) = match (std::env::consts::OS, std::env::consts::ARCH) {
        ("linux", "x86_64") => (
            "linux-amd64",
            "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
        ),
        ("linux", "aarch64") => (
            "linux-arm64",
            "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
        ),
        ("macos", "x86_64") => (
            "darwin-amd64",
            "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
        ),
        ("macos", "aarch64") => (
            "darwin-arm64",
            "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
        ),
        (os, arch) => bail!("there is no envtest archive for {os} on {arch}"),
    };
    let releases = "https://github.com/kubernetes-sigs/controller-tools/releases/download";
    let release = format!("envtest-{ENVTEST_VERSION}");
    Ok(Archive { url: format!("{releases}/{release}/{release}-{platform}.tar.gz"), sha512: sha512.into() })
}

/// Unpacks the archive's files, without their folders, once its checksum has passed.
pub fn from_archive(archive: &Archive, folder: &Path) -> Result<()> {
    let file = download(archive).with_context(|| format!("cannot download {}", archive.url))?;
    fs::create_dir_all(folder)?;
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(file)).entries()? {
        let mut entry = entry?;
        let name = entry.path()?.file_name().map(ToOwned::to_owned);
        if let Some(name) = name.filter(|_| entry.header().entry_type().is_file()) {
            entry.unpack(folder.join(name))?;
        }
    }
    Ok(())
}

fn download(archive: &Archive) -> Result<fs::File> {
    show(&format!("downloading {}", archive.url));
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crate::crypto_provider());
    let config =
        ureq::Agent::config_builder().tls_config(tls.build()).timeout_global(Some(Duration::from_secs(1800)));
    let mut body = config.build().new_agent().get(&archive.url).call()?.into_body().into_reader();

    let mut file = tempfile::tempfile()?;
    let mut hash = digest::Context::new(&digest::SHA512);
    let (mut chunk, mut total) = (Vec::new(), 0);
    while body.by_ref().take(8 << 20).read_to_end(&mut chunk)? > 0 {
        hash.update(&chunk);
        file.write_all(&chunk)?;
        total += chunk.len();
        chunk.clear();
        show(&format!("{} MiB", total >> 20));
    }
    let sum = hex(hash.finish());
    ensure!(sum == archive.sha512, "its SHA-512 is {sum}, not {}", archive.sha512);
    file.rewind()?;
    Ok(file)
}

fn hex(digest: digest::Digest) -> String {
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    fn served_archive() -> Archive {
        let mut tar =
            tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        let script = b"#!/bin/sh\necho real\n";
        let mut header = tar::Header::new_gnu();
        header.set_size(script.len() as u64);
        header.set_mode(0o755);
        tar.append_data(&mut header, "controller-tools/envtest/etcd", &script[..]).unwrap();
        let bytes = tar.into_inner().unwrap().finish().unwrap();

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/envtest.tar.gz", listener.local_addr().unwrap());
        let sha512 = hex(digest::digest(&digest::SHA512, &bytes));
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", bytes.len()).unwrap();
            stream.write_all(&bytes).unwrap();
        });
        Archive { url, sha512 }
    }

    #[test]
    fn an_archive_is_unpacked_flat_and_executable() {
        let folder = tempfile::tempdir().unwrap();
        from_archive(&served_archive(), folder.path()).unwrap();
        assert_eq!(Command::new(folder.path().join("etcd")).output().unwrap().stdout, b"real\n");
    }

    #[test]
    fn a_wrong_checksum_installs_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let archive = Archive { sha512: "0".repeat(128), ..served_archive() };
        let error = from_archive(&archive, folder.path()).unwrap_err();
        assert!(format!("{error:#}").contains("SHA-512"), "{error:#}");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }
}
