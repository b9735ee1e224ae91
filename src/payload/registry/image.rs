//! An image's name. No I/O.

use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use regex::Regex;

use crate::message::quote;

const DOCKER_HUB: &str = "docker.io";
const DOCKER_HUB_API: &str = "index.docker.io";

/// Registry, repository, tag and digest, in the grammar of the distribution spec.
static NAME: LazyLock<Regex> = LazyLock::new(|| {
    let registry = r"[a-zA-Z0-9][a-zA-Z0-9.-]*(?::[0-9]+)?";
    let component = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*";
    let tag = r"[a-zA-Z0-9_][a-zA-Z0-9_.-]{0,127}";
    let name =
        format!("^({registry})/({component}(?:/{component})*)(?::({tag}))?(?:@(sha256:[0-9a-f]{{64}}))?$");
    Regex::new(&name).expect("the pattern is valid")
});

#[derive(Clone, Debug)]
pub struct Image {
    registry: String,
    repository: String,
    tag: Option<String>,
    digest: Option<String>,
}

impl FromStr for Image {
    type Err = anyhow::Error;

    /// The registry must be named, so that a typing error never leads to Docker Hub.
    fn from_str(text: &str) -> Result<Self> {
        let names_registry =
            |parts: &regex::Captures| &parts[1] == "localhost" || parts[1].contains(['.', ':']);
        let parts = NAME.captures(text).filter(names_registry).with_context(|| {
            format!("{} is not an image of the form registry/name:tag or registry/name@digest", quote(text))
        })?;
        let registry = canonical_host(&parts[1]);
        let is_official = registry == DOCKER_HUB && !parts[2].contains('/');
        let [tag, digest] = [3, 4].map(|index| parts.get(index).map(|part| part.as_str().to_owned()));
        Ok(Self {
            registry: registry.into(),
            repository: if is_official { format!("library/{}", &parts[2]) } else { parts[2].into() },
            tag: tag.or_else(|| digest.is_none().then(|| "latest".into())),
            digest,
        })
    }
}

/// Docker Hub has two names.
pub(super) fn canonical_host(host: &str) -> &str {
    if host == DOCKER_HUB_API { DOCKER_HUB } else { host }
}

impl Image {
    pub fn registry(&self) -> &str {
        &self.registry
    }

    pub(super) fn host_to_dial(&self) -> &str {
        if self.registry == DOCKER_HUB { DOCKER_HUB_API } else { &self.registry }
    }

    pub(super) fn repository(&self) -> &str {
        &self.repository
    }

    pub(super) fn digest(&self) -> Option<&str> {
        self.digest.as_deref()
    }

    /// What the registry is asked for: the digest, or else the tag.
    pub(super) fn reference(&self) -> &str {
        self.digest().or(self.tag.as_deref()).unwrap_or_default()
    }

    /// Whether `scope`, a registry with perhaps a path, holds this image.
    pub(super) fn is_within(&self, scope: &str) -> bool {
        let repository = format!("{}/{}/", self.registry, self.repository);
        repository.starts_with(&format!("{}/", scope.trim_end_matches('/')))
    }

    pub fn at(&self, digest: &str) -> Self {
        Self { tag: None, digest: Some(digest.into()), ..self.clone() }
    }

    pub fn whole(&self) -> String {
        let tag = self.tag.as_ref().map(|tag| format!(":{tag}")).unwrap_or_default();
        let digest = self.digest.as_ref().map(|digest| format!("@{digest}")).unwrap_or_default();
        format!("{}/{}{tag}{digest}", self.registry, self.repository)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_completed_as_docker_would_but_must_have_a_registry() {
        let pinned = format!("r.example:5000/a/b-c:1.0@sha256:{}", "0".repeat(64));
        for (text, whole) in [
            (&*pinned, Some(&*pinned)),
            ("localhost/a", Some("localhost/a:latest")),
            ("index.docker.io/nginx:1", Some("docker.io/library/nginx:1")),
            ("team/a:1", None),
            ("./a:1", None),
            ("r.example/../a:1", None),
            ("r.example/A:1", None),
            ("r.example/a@sha256:0", None),
        ] {
            assert_eq!(text.parse::<Image>().ok().map(|image| image.whole()).as_deref(), whole, "{text}");
        }
    }
}
