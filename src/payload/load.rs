//! Turns files into a payload, in either layout. One bad document rejects the whole. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use plimsoll_api::Version;
use plimsoll_api::annotations::MINIMUM_KUBELET_VERSION;
use serde_json::Value;

use super::files::{Files, is_manifest};
use super::identity::reject_duplicates;
use super::{Document, template};
use crate::k8s::yaml;
use crate::kubelet::floor;
use crate::text::{printable, quote};

const METADATA: &str = "release-manifests/release-metadata";
const IMAGE_REFERENCES: &str = "release-manifests/image-references";
const DEFAULT_PROFILE: &str = "self-managed-high-availability";
/// So that an inventory of two releases fits in a ConfigMap.
const MAX_DOCUMENTS: usize = 4000;
/// Bytes do not bound memory: a few hundred of them can hold aliases that expand to megabytes.
const MAX_VALUES: usize = 500_000;

#[derive(Debug, Default)]
pub struct Payload {
    /// Present in the current layout. The original has no metadata, and no run levels.
    pub version: Option<semver::Version>,
    pub kubernetes: Option<Version>,
    pub minimum_kubelet: Option<Version>,
    pub url: String,
    pub channels: Vec<String>,
    /// Before filtering, in the order in which they load.
    pub documents: Vec<Arc<Document>>,
}

pub fn load(files: &Files, release_image: &str, profile: Option<&str>) -> Result<Payload> {
    let payload = if files.has_folder("release-manifests") {
        current(files, release_image, profile)?
    } else {
        original(files)?
    };
    ensure!(!payload.documents.is_empty(), "it holds no manifests");
    ensure!(payload.documents.len() <= MAX_DOCUMENTS, "it holds more than 4,000 objects");
    Ok(payload)
}

fn in_file<T>(path: &str, read: impl FnOnce() -> Result<T>) -> Result<T> {
    read().with_context(|| printable(path, 200))
}

/// Root files first, then each subdirectory by name. Within each, CRDs come first.
fn original(files: &Files) -> Result<Payload> {
    let mut budget = MAX_VALUES;
    let mut groups: BTreeMap<&str, Vec<Arc<Document>>> = BTreeMap::new();
    for path in files.entries.keys() {
        let (group, name) = path.split_once('/').unwrap_or(("", path));
        groups.entry(group).or_default().extend(in_file(path, || {
            ensure!(!name.contains('/'), "only the root and its direct subdirectories may hold files");
            parse(path, &files.text(path)?, &mut budget)
        })?);
    }
    groups.values_mut().for_each(|group| group.sort_by_key(|document| !document.id.is_definition()));
    Ok(Payload { documents: groups.into_values().flatten().collect(), ..Payload::default() })
}

fn current(files: &Files, release_image: &str, profile: Option<&str>) -> Result<Payload> {
    let single =
        |path| yaml::documents(&files.text(path)?).map_err(anyhow::Error::msg)?.pop().context("it is empty");
    let mut payload = in_file(METADATA, || metadata(&single(METADATA)?))?;
    let images = in_file(IMAGE_REFERENCES, || image_references(&single(IMAGE_REFERENCES)?, &mut payload))?;
    let values =
        template::Values { release_image, profile: profile.unwrap_or(DEFAULT_PROFILE), images: &images };
    let mut budget = MAX_VALUES;
    for folder in ["manifests/", "release-manifests/"] {
        for path in files.entries.keys().filter(|path| {
            is_manifest(path) && path.strip_prefix(folder).is_some_and(|name| !name.contains('/'))
        }) {
            payload.documents.extend(in_file(path, || {
                let text = files.text(path)?;
                parse(
                    path,
                    &if folder == "manifests/" { template::render(&text, &values)? } else { text },
                    &mut budget,
                )
            })?);
        }
    }
    Ok(payload)
}

fn metadata(document: &Value) -> Result<Payload> {
    ensure!(document["kind"] == "cincinnati-metadata-v0", "its kind is not cincinnati-metadata-v0");
    let version =
        document["version"].as_str().filter(|text| text.len() <= 100).and_then(|text| text.parse().ok());
    let field = |name: &str| printable(document["metadata"][name].as_str().unwrap_or_default(), 500);
    let minimum = match &document["metadata"][MINIMUM_KUBELET_VERSION] {
        Value::Null => None,
        Value::String(text) => {
            Some(floor::parse(text).map_err(anyhow::Error::msg).context(MINIMUM_KUBELET_VERSION)?)
        }
        _ => bail!("its {MINIMUM_KUBELET_VERSION} is not a string"),
    };
    Ok(Payload {
        version: Some(version.context("its version is not a semantic version")?),
        minimum_kubelet: minimum,
        url: field("url"),
        channels: field("io.openshift.upgrades.graph.release.channels")
            .split_terminator(',')
            .map(Into::into)
            .collect(),
        ..Payload::default()
    })
}

/// Returns the images by tag, and notes the Kubernetes version.
fn image_references(stream: &Value, payload: &mut Payload) -> Result<BTreeMap<String, String>> {
    let version = payload.version.as_ref().map(ToString::to_string);
    ensure!(stream["kind"] == "ImageStream", "it is not an ImageStream");
    ensure!(
        stream["metadata"]["name"].as_str() == version.as_deref(),
        "its name is not the release's version, {}",
        version.unwrap_or_default()
    );
    let tags = stream["spec"]["tags"].as_array().map_or(&[][..], Vec::as_slice);

    let components = tags
        .iter()
        .filter_map(|tag| tag["annotations"]["io.openshift.build.versions"].as_str())
        .flat_map(|list| list.split(','));
    let pairs = components.filter_map(|pair| pair.split_once('='));
    let mut stated: BTreeSet<&str> =
        pairs.filter(|(name, _)| name.trim() == "kubernetes").map(|(_, version)| version.trim()).collect();
    ensure!(stated.len() <= 1, "its tags disagree on the Kubernetes version");
    let parse = |text| {
        Version::from_reported(text)
            .with_context(|| format!("its Kubernetes version {} does not parse", quote(text)))
    };
    payload.kubernetes = stated.pop_first().map(parse).transpose()?;

    let images = tags.iter().filter(|tag| tag["from"]["kind"] == "DockerImage");
    Ok(images
        .filter_map(|tag| Some((tag["name"].as_str()?.into(), tag["from"]["name"].as_str()?.into())))
        .collect())
}

fn count_values(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(count_values).sum::<usize>(),
        Value::Object(fields) => 1 + fields.values().map(count_values).sum::<usize>(),
        // An alias repeats a long string for a few bytes.
        _ => 1 + value.as_str().map_or(0, str::len) / 256,
    }
}

/// `budget` is how many more values the payload may hold.
fn parse(path: &str, text: &str, budget: &mut usize) -> Result<Vec<Arc<Document>>> {
    ensure!(
        text.len() <= 8 << 20 && text.matches(['{', '[']).count() <= 200_000,
        "it exceeds 8 MiB, or 200,000 brackets: split it"
    );
    let parsed = yaml::documents(text).map_err(anyhow::Error::msg)?;
    *budget = budget
        .checked_sub(parsed.iter().map(count_values).sum())
        .context("with it, the payload holds more than 500,000 values")?;
    let is_list = |document: &Value| {
        document["items"].is_array() && document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
    };
    let objects = parsed.into_iter().flat_map(|mut document| match is_list(&document) {
        true => serde_json::from_value(document["items"].take()).unwrap_or_default(),
        false => vec![document],
    });
    let document = |(object, position)| {
        Document::new(path, position, object).map(Arc::new).with_context(|| format!("document {position}"))
    };
    let documents = objects.zip(1..).map(document).collect::<Result<Vec<_>>>()?;
    reject_duplicates(&documents).map(|()| documents)
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn payload(files: &[(&str, &str)]) -> Result<Payload> {
        let mut all = Files::default();
        files.iter().try_for_each(|(path, text)| all.add((*path).into(), Some(text.as_bytes())))?;
        load(&all, "image", None)
    }

    pub fn object(api_version: &str, kind: &str, name: &str) -> String {
        format!("apiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {name}\n")
    }

    #[test]
    fn the_original_layout_loads_root_then_folders_with_crds_first() {
        let [z, a, b] = ["z", "a", "b"].map(|name| object("v1", "ConfigMap", name));
        let both = format!(
            "---\nnull\n---\n{a}---\n# nothing\n---\n{}",
            object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "crd")
        );
        let loaded = payload(&[("z.yaml", &z), ("a/1.yaml", &both), ("a-b/0", &b)]).unwrap();
        assert_eq!(
            Vec::from_iter(loaded.documents.iter().map(|document| &document.id.name)),
            ["z", "crd", "a", "b"]
        );
    }

    #[test]
    fn small_files_cannot_add_up_to_unbounded_memory() {
        let (ten, names) = (
            |item: &str| format!("[{}]", [item; 10].join(",")),
            Vec::from_iter((0..60).map(|n| n.to_string())),
        );
        let bomb = format!(
            "{}a: &a {}\nb: &b {}\nc: &c {}\nd: {}",
            object("v1", "X", "x"),
            ten("0"),
            ten("*a"),
            ten("*b"),
            ten("*c")
        );
        let error = payload(&Vec::from_iter(names.iter().map(|name| (&**name, &*bomb)))).unwrap_err();
        assert!(format!("{error:#}").contains("500,000 values"), "{error:#}");
    }

    #[test]
    fn a_bad_document_names_its_file_and_position() {
        let good = object("v1", "ConfigMap", "a");
        for (bad, cause) in [
            ("kind: ConfigMap", "f.yaml: document 2: it has no apiVersion"),
            ("- a list", "f.yaml: document 2: it has no apiVersion"),
            ("a: [hunter2", "f.yaml: invalid YAML"),
            (&good, "document 2) repeats ConfigMap a (f.yaml, document 1)"),
            (&format!("{}  annotations: 7", object("v1", "Secret", "b")), "document 2: its annotations"),
            (
                &format!("{}data: 7\nstringData: {{a: b}}", object("v1", "Secret", "b")),
                "document 2: its data",
            ),
            (&format!("{}stringData: hunter2", object("v1", "Secret", "b")), "document 2: its stringData"),
        ] {
            let error = format!("{:#}", payload(&[("f.yaml", &format!("{good}---\n{bad}"))]).unwrap_err());
            assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
        }
    }
}
