//! The layering that docs/architecture.md describes.

use std::path::{Path, PathBuf};

use crate::harness::*;

/// Each module may import only those before it.
const LAYERS: [&str; 17] = [
    "message",
    "telemetry",
    "k8s",
    "kubelet",
    "providers",
    "guest",
    "shard",
    "payload",
    "settings",
    "mode",
    "agent",
    "hcco",
    "hostedcluster",
    "discovery",
    "hcp",
    "manager",
    "cli",
];

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

#[test]
fn imports_point_one_way() {
    for (position, layer) in LAYERS.iter().enumerate() {
        for file in files_under(&repository("src").join(layer)) {
            for import in read(&file).split("crate::").skip(1) {
                let module = import.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap();
                assert!(LAYERS[..=position].contains(&module), "{} imports {module}", file.display());
            }
        }
    }
    assert_eq!(
        std::fs::read_dir(repository("src")).unwrap().count(),
        LAYERS.len() + 1,
        "a module has no layer"
    );
}
