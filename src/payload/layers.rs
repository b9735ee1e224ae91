//! Merges an image's layers as they stream in, and keeps only the files that could be payload.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::{self, BufReader, Read};

use anyhow::{Result, bail, ensure};

use super::files::{Files, has_manifest_extension};
use crate::message::quote;

const MAX_UNPACKED_BYTES: u64 = 4 << 30;
/// `tar` reads long names and other headers into memory, so they get a limit of their own.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// 64 MiB. The decoder holds a whole window in memory.
const MAX_ZSTD_WINDOW_LOG: u32 = 26;
/// eStargz's table of contents.
const STARGZ_INDEX: &str = "stargz.index.json";

/// The errors of `tar` quote the layer, so each is replaced by one of these.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum LayerError {
    #[error("it was cut short, or does not match its digest and size")]
    Mismatch,
    #[error("a header exceeds 1 MiB")]
    HeaderTooLarge,
    #[error("it is not a valid tar archive: plain, gzip, or zstd with a window of up to 64 MiB")]
    Malformed,
}

/// A reader whose limit can be reset while `tar` holds it.
struct LimitedReader<'a, R> {
    inner: R,
    remaining: &'a Cell<u64>,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        let Some(remaining) = self.remaining.get().checked_sub(count as u64) else {
            return Err(io::Error::other(LayerError::HeaderTooLarge));
        };
        self.remaining.set(remaining);
        Ok(count)
    }
}

impl Files {
    /// A layer that is no archive is the single file `title`, as ORAS pushes one.
    pub(super) fn add_layer(&mut self, layer: impl Read, title: Option<&str>) -> Result<()> {
        self.read_layer(layer, title).map_err(|error| match error.downcast_ref::<io::Error>() {
            Some(error) => {
                let ours = error.get_ref().and_then(|cause| cause.downcast_ref::<LayerError>());
                ours.copied().unwrap_or(LayerError::Malformed).into()
            }
            None => error,
        })
    }

    /// Reads `layer` to its very end, because its digest is only checked there.
    fn read_layer(&mut self, mut layer: impl Read, title: Option<&str>) -> Result<()> {
        // Media types cannot be relied on: ORAS calls any file a tar.
        let mut start = Vec::new();
        layer.by_ref().take(512).read_to_end(&mut start)?;
        let is_tar =
            start.get(257..262) == Some(b"ustar") || title.is_some_and(|title| title.ends_with(".tar"));
        let mut layer = BufReader::new(start.chain(layer));
        match (start.as_slice(), title) {
            ([0x1f, 0x8b, ..], _) => self.unpack(flate2::bufread::MultiGzDecoder::new(&mut layer))?,
            ([0x28, 0xb5, 0x2f, 0xfd, ..], _) => {
                let mut decoder = zstd::Decoder::with_buffer(&mut layer)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
                self.unpack(decoder)?;
            }
            (_, Some(title)) if !is_tar => {
                let path = normalize(title)?;
                if could_be_payload(&path) {
                    self.add(path, Some(&mut layer))?;
                }
            }
            _ => self.unpack(&mut layer)?,
        }
        io::copy(&mut layer, &mut io::sink())?;
        Ok(())
    }

    fn unpack(&mut self, tar: impl Read) -> Result<()> {
        let remaining = Cell::new(MAX_HEADER_BYTES);
        let mut archive = tar::Archive::new(LimitedReader { inner: tar, remaining: &remaining });
        let mut unpacked_bytes = 0u64;
        // Whiteouts hide only what lower layers hold.
        let mut lower: BTreeSet<String> = self.entries.keys().cloned().collect();
        for entry in archive.entries()? {
            let entry = entry?;
            unpacked_bytes = unpacked_bytes.saturating_add(entry.size()).saturating_add(512);
            ensure!(unpacked_bytes <= MAX_UNPACKED_BYTES, "it unpacks to more than 4 GiB");
            remaining.set(entry.size() + MAX_HEADER_BYTES);

            let path = normalize(&String::from_utf8_lossy(&entry.path_bytes()))?;
            let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
            let kind = entry.header().entry_type();
            let hidden = match name.strip_prefix(".wh.") {
                Some(".wh..opq") => folder.to_owned(),
                Some(name) => format!("{folder}{name}/"),
                None if kind.is_dir() => continue,
                None => format!("{path}/"),
            };
            self.remove_lower(&mut lower, &hidden);
            if !name.starts_with('.') && could_be_payload(&path) {
                self.add(path, kind.is_file().then_some(entry))?;
            }
        }
        Ok(())
    }

    /// Removes the `lower` layers' files in `folder`, and their file of the same name as `folder`.
    fn remove_lower(&mut self, lower: &mut BTreeSet<String>, folder: &str) {
        let mut paths: Vec<String> =
            lower.range(folder.to_owned()..).take_while(|path| path.starts_with(folder)).cloned().collect();
        paths.push(folder.trim_end_matches('/').to_owned());
        for path in paths {
            if lower.remove(&path) {
                self.entries.remove(&path);
            }
        }
    }

    /// Leaves only the payload. A plain one is the image's `manifests/`, or failing that its root.
    ///
    /// A manifest beside `manifests/` is an error, because leaving it out would prune its objects.
    pub(super) fn without_base_image(mut self) -> Result<Self> {
        if self.has_folder("release-manifests") {
            self.entries.retain(|path, _| is_in_payload_folder(path));
        } else if self.has_folder("manifests") {
            let is_stray = |path: &&String| !is_in_payload_folder(path) && !is_in_system_folder(path);
            if let Some(stray) = self.entries.keys().find(is_stray) {
                bail!("{} is beside manifests/, which must hold the whole payload", quote(stray));
            }
            for (path, content) in std::mem::take(&mut self.entries) {
                if let Some(relative) = path.strip_prefix("manifests/") {
                    self.entries.insert(relative.to_owned(), content);
                }
            }
        }
        Ok(self)
    }
}

fn could_be_payload(path: &str) -> bool {
    if is_in_payload_folder(path) {
        return true;
    }
    // A payload at the root has one level of folders, so anything deeper here is the base image's.
    let is_from_base_image = is_in_system_folder(path) && path.matches('/').count() >= 2;
    has_manifest_extension(path) && !is_from_base_image && !path.starts_with('.') && path != STARGZ_INDEX
}

fn is_in_payload_folder(path: &str) -> bool {
    path.starts_with("manifests/") || path.starts_with("release-manifests/")
}

/// Where a base image keeps YAML and JSON of its own.
fn is_in_system_folder(path: &str) -> bool {
    ["etc/", "lib/", "licenses/", "opt/", "root/", "usr/", "var/"]
        .iter()
        .any(|folder| path.starts_with(folder))
}

fn normalize(path: &str) -> Result<String> {
    let parts: Vec<&str> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
    ensure!(!parts.contains(&".."), "its path {} leads out of the image", quote(path));
    Ok(parts.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layer(paths: &[&str]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for path in paths {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_entry_type(if path.contains("link") {
                tar::EntryType::Symlink
            } else {
                tar::EntryType::Regular
            });
            header.set_size(0);
            header.set_cksum();
            tar.append(&header, io::empty()).unwrap();
        }
        tar.into_inner().unwrap()
    }

    fn overlay(layers: &[&[&str]]) -> Result<Files> {
        let mut files = Files::default();
        for paths in layers {
            files.add_layer(&layer(paths)[..], None)?;
        }
        files.without_base_image()
    }

    #[test]
    fn whiteouts_hide_lower_layers_only() {
        let lower = [
            "./manifests/a.yaml",
            "manifests/ab.yaml",
            "manifests/x/old.yaml",
            "manifests/y/z.yaml",
            "etc/os.yaml",
            "usr/bin/sh",
            "stargz.index.json",
        ];
        let upper =
            ["manifests/.wh.a.yaml", "manifests/x/new.yaml", "manifests/x/.wh..wh..opq", "manifests/.wh.y"];
        assert_eq!(
            Vec::from_iter(overlay(&[&lower, &upper]).unwrap().entries.keys()),
            ["ab.yaml", "x/new.yaml"]
        );
    }

    #[test]
    fn no_manifest_is_silently_left_out() {
        for stray in ["apps/a.yaml", "apps/deep/a.yaml"] {
            let refusal = overlay(&[&[stray, "manifests/b.yaml"]]).err().unwrap();
            assert!(refusal.to_string().starts_with(&format!("\"{stray}\" is beside")));
        }
        let too_deep =
            crate::payload::load(&overlay(&[&["apps/deep/a.yaml"]]).unwrap(), "", None).unwrap_err();
        assert!(format!("{too_deep:#}").starts_with("apps/deep/a.yaml: only the root"));
        assert_eq!(overlay(&[&["manifests/b.yaml", "usr/share/deep/c.json"]]).unwrap().entries.len(), 1);
    }

    #[test]
    fn paths_and_links_cannot_escape() {
        assert!(
            overlay(&[&["manifests/../../etc/passwd"]])
                .is_err_and(|error| error.to_string().contains("leads out"))
        );
        assert!(
            overlay(&[&["manifests/link.yaml"]])
                .unwrap()
                .text("link.yaml")
                .unwrap_err()
                .to_string()
                .contains("not followed")
        );
    }

    #[test]
    fn an_oversized_payload_is_refused() {
        let error = Files::default().add("big".into(), Some(io::repeat(b' '))).unwrap_err();
        assert!(error.to_string().contains("64 MiB"));
    }

    #[test]
    fn a_layer_is_known_by_its_content() {
        let tar = layer(&["in-tar.yaml"]);
        let (first, second) = tar.split_at(100);
        let frames = [first, second].map(|part| zstd::encode_all(part, 1).unwrap()).concat();
        let secret = "password: hunter2\n".repeat(100).into_bytes();
        for (content, title, expected) in [
            (&frames, None, "in-tar.yaml"),
            (&frames, Some("folder"), "in-tar.yaml"),
            (&tar, Some("bundle.tar"), "in-tar.yaml"),
            (&secret, Some("./single.yaml"), "single.yaml"),
            (&secret, Some("README.md"), ""),
            (&secret, None, &*LayerError::Malformed.to_string()),
        ] {
            let mut files = Files::default();
            let outcome = match files.add_layer(&content[..], title) {
                Ok(()) => files.entries.into_keys().collect(),
                Err(error) => format!("{error:#}"),
            };
            assert_eq!(outcome, expected, "{title:?}");
        }
    }
}
