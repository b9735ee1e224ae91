//! The two ways to read Nodes.
//!
//! The server's own Table costs a twentieth of the bytes and far less of its CPU, but has no
//! labels. So a verdict rests on the bare Table, and pools come from the metadata that its watch and a
//! later list add. Whole Nodes are read only where they are needed, and only a few fields are decoded.

use std::collections::BTreeMap;
use std::rc::Rc;

use k8s_openapi::api::core::v1::Node;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::groupings::SharedGroupings;
use super::{FAKE_OS_IMAGE, SlimNode};
use crate::k8s::decode::parse;
use crate::k8s::{Client, Decoder, Error, Selector, Watcher, path};
use crate::kubelet::Bucket;
use crate::kubelet::pool_census::Grouping;
use crate::providers::{grouping_of_node, skew_limit_of};

const NO_TABLE: Error = Error::Malformed("a Table of Nodes");

/// What is kept of a Node.
pub struct NodeRecord {
    pub name: String,
    pub bucket: Bucket,
    /// Never set for an excluded node.
    pub is_not_ready: bool,
    /// Of the distribution that its version names, if it counts.
    pub skew_limit: Option<u8>,
    /// `None` in a Table without metadata.
    pub grouping: Option<Rc<Grouping>>,
    /// Only where it was asked for.
    pub detail: Option<Rc<SlimNode>>,
}

/// One consistent list, with details.
pub async fn list_nodes(client: &Client) -> Result<Vec<SlimNode>, Error> {
    let records =
        Watcher::list_once(client, path::collection::<Node>(""), NodeDecoder::new(None, true)).await?;
    Ok(records.into_iter().filter_map(|record| Rc::into_inner(record.detail?)).collect())
}

impl NodeRecord {
    fn new(name: String, bucket: Bucket, version: &str, is_ready: bool) -> Result<Self, Error> {
        let skew_limit = skew_limit_of(version).filter(|_| bucket != Bucket::Excluded);
        let is_not_ready = !is_ready && bucket != Bucket::Excluded;
        let valid = (1..=253).contains(&name.len());
        valid
            .then_some(Self { name, bucket, is_not_ready, skew_limit, grouping: None, detail: None })
            .ok_or(Error::Malformed("a Node with a valid name"))
    }

    pub(super) fn detail_size(&self) -> usize {
        self.detail.as_ref().map_or(0, |detail| detail.size())
    }
}

#[derive(Clone, Copy)]
struct Columns {
    name: usize,
    version: usize,
    status: Option<usize>,
    os_image: Option<usize>,
    runtime: Option<usize>,
}

#[derive(Clone)]
enum Format {
    Table(Option<Columns>),
    Nodes,
}

#[derive(Clone)]
pub struct NodeDecoder {
    format: Format,
    exclude: Option<Selector>,
    keep_details: bool,
    pool_label: Option<String>,
    lists_metadata: bool,
    first_page_has_metadata: bool,
    groupings: SharedGroupings,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Envelope<'a> {
    kind: String,
    metadata: Position,
    column_definitions: Option<Vec<Named>>,
    #[serde(borrow)]
    rows: Option<Vec<Row<'a>>>,
    items: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Row<'a> {
    #[serde(borrow)]
    cells: Vec<&'a RawValue>,
    #[serde(borrow)]
    object: Option<RowObject<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RowObject<'a> {
    #[serde(borrow)]
    metadata: RowMetadata<'a>,
}

/// Borrowed, because every heartbeat carries it. No valid key or pool name needs an escape.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RowMetadata<'a> {
    #[serde(borrow)]
    labels: BTreeMap<&'a str, &'a RawValue>,
    #[serde(borrow)]
    annotations: BTreeMap<&'a str, &'a RawValue>,
}

fn plain_text(json: &RawValue) -> Option<&str> {
    serde_json::from_str(json.get()).ok()
}

impl NodeDecoder {
    pub fn new(exclude: Option<Selector>, keep_details: bool) -> Self {
        let format = if exclude.is_some() || keep_details { Format::Nodes } else { Format::Table(None) };
        Self {
            format,
            exclude,
            keep_details,
            pool_label: None,
            lists_metadata: false,
            first_page_has_metadata: true,
            groupings: Default::default(),
        }
    }

    pub fn with_pool_label(self, pool_label: Option<String>) -> Self {
        Self { pool_label, ..self }
    }

    /// On by default. Most guests fit in that page, and so need no second list for their pools.
    pub fn with_metadata_in_first_page(self, first_page_has_metadata: bool) -> Self {
        Self { first_page_has_metadata, ..self }
    }

    /// For a list that gives each node's pool, at several times the cost.
    pub(super) fn listing_metadata(&self) -> Self {
        Self { lists_metadata: true, ..self.clone() }
    }

    /// Finds the columns by name. If the server has no such Table, the retry reads Nodes.
    fn read_columns(&mut self, table: &Envelope) -> Result<(), Error> {
        let definitions = table.column_definitions.as_deref().unwrap_or_default();
        let position = |name| definitions.iter().position(|column| column.name == name);
        match (position("Name"), position("Version"), &self.format) {
            (Some(name), Some(version), _) => {
                let (os_image, runtime) = (position("OS-Image"), position("Container-Runtime"));
                self.format = Format::Table(Some(Columns {
                    name,
                    version,
                    status: position("Status"),
                    os_image,
                    runtime,
                }));
            }
            // A watch sends them only in its first event.
            (_, _, Format::Table(Some(_))) if definitions.is_empty() && table.kind == "Table" => {}
            _ => {
                self.format = Format::Nodes;
                return Err(NO_TABLE);
            }
        }
        Ok(())
    }

    fn row(&mut self, row: &Row) -> Result<NodeRecord, Error> {
        let Format::Table(Some(columns)) = self.format else { return Err(NO_TABLE) };
        let cell = |index: usize| parse::<String>(row.cells.get(index).ok_or(NO_TABLE)?.get().as_bytes());
        let os_image = columns.os_image.and_then(|index| row.cells.get(index));
        let is_fake = os_image.is_some_and(|image| image.get().trim_matches('"') == FAKE_OS_IMAGE);
        let version = cell(columns.version)?;
        let bucket = if is_fake { Bucket::Unparsable } else { Bucket::of(&version) };
        let status = columns.status.and_then(|index| plain_text(row.cells.get(index)?));
        let is_ready = status.is_some_and(|status| status.split(',').next() == Some("Ready"));
        let grouping = row.object.as_ref().map(|RowObject { metadata }| {
            let annotation = |key: &str| metadata.annotations.get(key).copied().and_then(plain_text);
            let label = |key: &str| metadata.labels.get(key).copied().and_then(plain_text);
            let runtime = columns.runtime.and_then(|index| plain_text(row.cells.get(index)?));
            self.groupings.share(grouping_of_node(
                label,
                annotation,
                runtime.unwrap_or_default(),
                self.pool_label.as_deref(),
            ))
        });
        Ok(NodeRecord { grouping, ..NodeRecord::new(cell(columns.name)?, bucket, &version, is_ready)? })
    }

    fn node(&mut self, json: &[u8]) -> Result<(NodeRecord, String), Error> {
        let mut node: SlimNode = parse(json)?;
        let resource_version = std::mem::take(&mut node.metadata.resource_version);
        let record = NodeRecord::new(
            node.name().into(),
            node.bucket(self.exclude.as_ref()),
            &node.status.node_info.kubelet_version,
            node.is_ready(),
        )?;
        let grouping = Some(self.groupings.share(node.grouping(self.pool_label.as_deref())));
        node.trim();
        Ok((
            NodeRecord { grouping, detail: self.keep_details.then(|| Rc::new(node)), ..record },
            resource_version,
        ))
    }
}

impl Decoder for NodeDecoder {
    type Item = NodeRecord;

    fn accept(&self, _watch: bool) -> &'static str {
        match self.format {
            Format::Table(_) => "application/json;as=Table;v=v1;g=meta.k8s.io, application/json",
            Format::Nodes => "application/json",
        }
    }

    fn query(&self, path: &str, watch: bool) -> String {
        match self.format {
            Format::Table(_) if watch || self.lists_metadata => path::with(path, "includeObject", "Metadata"),
            Format::Table(_) => path::with(path, "includeObject", "None"),
            Format::Nodes => path.to_owned(),
        }
    }

    fn small_page_query(&self, path: &str) -> String {
        self.query(path, self.first_page_has_metadata)
    }

    fn envelope(&mut self, json: &[u8], complete: bool) -> Result<(), Error> {
        let envelope: Envelope = parse(json)?;
        match self.format {
            Format::Table(_) => self.read_columns(&envelope),
            // Any other JSON object would read as a cluster with no nodes.
            Format::Nodes if complete && (envelope.kind != "NodeList" || envelope.items.is_none()) => {
                Err(Error::Malformed("a list of Nodes"))
            }
            Format::Nodes => Ok(()),
        }
    }

    fn list_item(&mut self, json: &[u8]) -> Result<NodeRecord, Error> {
        match self.format {
            Format::Table(_) => self.row(&parse(json)?),
            Format::Nodes => Ok(self.node(json)?.0),
        }
    }

    fn event(&mut self, json: &[u8]) -> Result<(NodeRecord, String), Error> {
        if let Format::Nodes = self.format {
            return self.node(json);
        }
        let table: Envelope = parse(json)?;
        self.read_columns(&table)?;
        let Some([row]) = table.rows.as_deref() else { return Err(NO_TABLE) };
        Ok((self.row(row)?, table.metadata.resource_version))
    }

    fn heap_size(node: &NodeRecord) -> usize {
        node.name.len() + node.detail_size()
    }
}
