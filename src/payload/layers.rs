//! Lays an image's layers over each other, as streams, keeping only what could be payload.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, Result, bail, ensure};

use super::files::{Files, is_manifest};
use crate::text::quote;

const MAX_UNPACKED_BYTES: u64 = 4 << 30;
/// `tar` reads long names and other headers into memory, so they get a limit of their own.
const MAX_HEADER_BYTES: u64 = 1 << 20;

/// A reader with an allowance that can be topped up while `tar` holds it.
struct Metered<'a, R>(R, &'a std::cell::Cell<u64>);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.set(
            self.1.get().checked_sub(count as u64).ok_or(std::io::Error::other("a header exceeds 1 MiB"))?,
        );
        Ok(count)
    }
}

impl Files {
    /// Reads `layer` to its very end, so that a reader that checks a digest gets to.
    pub(super) fn lay_over(&mut self, layer: impl Read) -> Result<()> {
        let mut layer = BufReader::new(layer);
        match layer.fill_buf()? {
            [0x1f, ..] => self.unpack(flate2::bufread::MultiGzDecoder::new(&mut layer))?,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => bail!("it is compressed with zstd, and only gzip is supported"),
            _ => self.unpack(&mut layer)?,
        }
        std::io::copy(&mut layer, &mut std::io::sink())?;
        Ok(())
    }

    fn unpack(&mut self, tar: impl Read) -> Result<()> {
        let (allowance, mut unpacked) = (std::cell::Cell::new(MAX_HEADER_BYTES), 0u64);
        // Whiteouts hide only what lower layers hold.
        let mut lower: BTreeSet<String> = self.entries.keys().cloned().collect();
        for entry in tar::Archive::new(Metered(tar, &allowance)).entries()? {
            let entry = entry?;
            unpacked = unpacked.saturating_add(entry.size()).saturating_add(512);
            ensure!(unpacked <= MAX_UNPACKED_BYTES, "it unpacks to more than 4 GiB");
            allowance.set(entry.size() + MAX_HEADER_BYTES);

            let path = clean(&String::from_utf8_lossy(&entry.path_bytes()))?;
            let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
            let kind = entry.header().entry_type();
            let hidden = match name.strip_prefix(".wh.") {
                Some(".wh..opq") => folder.to_owned(),
                Some(name) => format!("{folder}{name}/"),
                None if kind.is_dir() => continue,
                None => format!("{path}/"),
            };
            let below = lower.range(hidden.clone()..).take_while(|old| old.starts_with(&hidden)).cloned();
            for old in below.chain([hidden.trim_end_matches('/').to_owned()]).collect::<Vec<_>>() {
                if lower.remove(&old) {
                    self.entries.remove(&old);
                }
            }
            if name.starts_with('.') {
                continue;
            }
            // Of a base image's own, only those that a payload at the root could hold.
            let is_candidate =
                is_manifest(&path) && (!is_in_system_folder(&path) || path.matches('/').count() < 2);
            if is_in_payload_folder(&path) || is_candidate && !path.starts_with('.') {
                self.add(path, kind.is_file().then_some(entry))?;
            }
        }
        Ok(())
    }

    /// Leaves only the payload. A plain one is the image's `manifests/`, or failing that its root.
    ///
    /// A manifest that could be meant and would be left out is an error, because its objects would be pruned.
    pub(super) fn without_base_image(mut self) -> Result<Self> {
        if self.has_folder("release-manifests") {
            self.entries.retain(|path, _| is_in_payload_folder(path));
        } else if self.has_folder("manifests") {
            let is_stray = |path: &&String| !is_in_payload_folder(path) && !is_in_system_folder(path);
            if let Some(stray) = self.entries.keys().find(is_stray) {
                bail!("{} is beside manifests/, which must hold the whole payload", quote(stray));
            }
            let entries = std::mem::take(&mut self.entries).into_iter();
            self.entries = entries
                .filter_map(|(path, content)| Some((path.strip_prefix("manifests/")?.to_owned(), content)))
                .collect();
        }
        Ok(self)
    }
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

fn clean(path: &str) -> Result<String> {
    let parts: Vec<&str> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
    (!parts.contains(&".."))
        .then(|| parts.join("/"))
        .with_context(|| format!("its path {} leads out of the image", quote(path)))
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
            tar.append(&header, std::io::empty()).unwrap();
        }
        tar.into_inner().unwrap()
    }

    fn overlay(layers: &[&[&str]]) -> Result<Files> {
        let mut files = Files::default();
        layers
            .iter()
            .try_for_each(|paths| files.lay_over(&layer(paths)[..]))
            .and_then(|()| files.without_base_image())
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
        let error = Files::default().add("big".into(), Some(std::io::repeat(b' '))).unwrap_err();
        assert!(error.to_string().contains("64 MiB"));
    }
}
