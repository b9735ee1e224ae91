//! A payload's files, held in memory. Nothing is ever unpacked to disk.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::k8s::yaml;
use crate::message::quote;

const MAX_BYTES: usize = 64 << 20;
const MAX_FILES: usize = 10_000;
/// It also ends a loop of links.
const MAX_DEPTH: usize = 6;

/// By path from the root, in byte order. `None` is a link or device, which is never followed.
#[derive(Default)]
pub struct Files {
    pub(super) entries: BTreeMap<String, Option<Vec<u8>>>,
    /// Counts replaced files too, so that it bounds the work as well as the memory.
    bytes: usize,
}

impl Files {
    pub(super) fn add(&mut self, path: String, content: Option<impl Read>) -> Result<()> {
        self.bytes += path.len();
        let mut file = None;
        if let Some(content) = content {
            // One byte past the limit is enough to tell that it was exceeded.
            let limit = MAX_BYTES.saturating_sub(self.bytes) as u64 + 1;
            let mut bytes = Vec::new();
            content
                .take(limit)
                .read_to_end(&mut bytes)
                .with_context(|| format!("cannot read {}", quote(&path)))?;
            self.bytes += bytes.len();
            file = Some(bytes);
        }
        ensure!(self.bytes <= MAX_BYTES, "the payload is larger than 64 MiB");
        ensure!(self.entries.len() < MAX_FILES, "the payload has more than 10,000 files");
        self.entries.insert(path, file);
        Ok(())
    }

    /// Hidden files are left out, and links are followed only within `root`.
    pub fn from_directory(root: &Path) -> Result<Self> {
        let root = root.canonicalize().with_context(|| format!("cannot read {}", root.display()))?;
        let mut files = Self::default();
        // The current layout ignores subfolders. In a plain payload, a manifest in a deep one is an error.
        let depth = if root.join("release-manifests").is_dir() { 1 } else { MAX_DEPTH };
        files.add_folder(&root, "", depth)?;
        Ok(files)
    }

    fn add_folder(&mut self, root: &Path, prefix: &str, depth: usize) -> Result<()> {
        let entries = std::fs::read_dir(root.join(prefix))
            .with_context(|| format!("cannot read the folder {}", quote(prefix)))?;
        for entry in entries {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with('.') {
                continue;
            }
            let path = format!("{prefix}{name}");
            match entry.path().canonicalize().ok().filter(|target| target.starts_with(root)) {
                Some(target) if target.is_dir() && depth > 0 => {
                    self.add_folder(root, &format!("{path}/"), depth - 1)?
                }
                Some(target) if target.is_file() => {
                    let file = std::fs::File::open(target)
                        .with_context(|| format!("cannot read {}", quote(&path)))?;
                    self.add(path, Some(file))?;
                }
                _ => self.add(path, None::<&[u8]>)?,
            }
        }
        Ok(())
    }

    pub(super) fn text(&self, path: &str) -> Result<String> {
        let entry = self.entries.get(path).context("it is missing")?;
        let bytes = entry
            .as_deref()
            .context("it is no regular file, and links out of the payload or in an image are not followed")?;
        Ok(yaml::decode(bytes)?)
    }

    pub(super) fn has_folder(&self, folder: &str) -> bool {
        self.entries.keys().any(|path| path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/')))
    }
}

pub(super) fn has_manifest_extension(path: &str) -> bool {
    [".yaml", ".yml", ".json"].iter().any(|extension| path.ends_with(extension))
}
