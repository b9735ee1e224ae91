//! Which kinds a server serves. All the kinds that ask at about one time share each request.
//!
//! Discovery needs no permission, so it tells a kind that is absent from one that is forbidden.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::Kind;
use crate::k8s::{Client, Error, path};

pub(super) enum Served {
    No,
    As(String),
    OnlyAs(String),
}

/// `/apis`, or one group version under it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    groups: Vec<Group>,
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Group {
    name: String,
    versions: Vec<GroupVersion>,
}

#[derive(Deserialize)]
struct GroupVersion {
    version: String,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
}

type Reply = (Instant, Result<Rc<Document>, Error>);

pub struct ApiDiscovery {
    pub(super) client: Client,
    /// How long a kind that is not served waits to ask again.
    pub(super) period: Duration,
    /// By path. Each has its own request, so a group that hangs delays no other.
    replies: RefCell<HashMap<String, Rc<OnceCell<Reply>>>>,
}

impl ApiDiscovery {
    /// A CRD that appears is noticed `within` this.
    pub fn new(client: &Client, within: Duration) -> Self {
        Self { client: client.clone().periodic(), period: within * 4 / 5, replies: RefCell::default() }
    }

    async fn get(&self, path: &str) -> Result<Rc<Document>, Error> {
        let is_recent =
            |reply: &Rc<OnceCell<Reply>>| reply.get().is_none_or(|(at, _)| at.elapsed() < self.period / 4);
        self.replies.borrow_mut().retain(|_, reply| is_recent(reply));
        let reply = self.replies.borrow_mut().entry(path.into()).or_default().clone();
        let ask = async || {
            let document = self.client.find::<Document>(path).await;
            (Instant::now(), document.map(|document| Rc::new(document.unwrap_or_default())))
        };
        reply.get_or_init(ask).await.1.clone()
    }

    /// Asks once, for whoever asks about this kind's group soon after. Unless the kind is served, they ask anew.
    pub async fn prefetch<T>(&self, kind: &Kind<T>) -> Infallible {
        if !matches!(self.served(kind).await, Ok(Served::As(_))) {
            self.replies.take();
        }
        std::future::pending().await
    }

    pub(super) async fn served<T>(&self, kind: &Kind<T>) -> Result<Served, Error> {
        if kind.group.is_empty() {
            return Ok(Served::As("v1".into()));
        }
        let rank = |version: &str| kind.versions.iter().position(|known| *known == version);
        let all = self.get("/apis").await?;
        if all.groups.is_empty() {
            return Err(Error::Malformed("a list of API groups"));
        }
        let groups = all.groups.iter().filter(|group| group.name == kind.group);
        let mut versions =
            Vec::from_iter(groups.flat_map(|group| &group.versions).map(|served| served.version.clone()));
        versions.sort_by_key(|version| rank(version).unwrap_or(usize::MAX));
        drop(all);
        for version in versions {
            let api_version = format!("{}/{version}", kind.group);
            let list = self.get(&path::group_version(&api_version)).await?;
            if list.resources.iter().any(|resource| resource.name == kind.plural) {
                return Ok(if rank(&version).is_some() {
                    Served::As(api_version)
                } else {
                    Served::OnlyAs(version)
                });
            }
        }
        Ok(Served::No)
    }
}
