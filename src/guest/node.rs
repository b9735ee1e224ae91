//! The two ways to read Nodes.
//!
//! The server's own Table costs a twentieth of the bytes and far less of its CPU, but has no
//! labels. Whole Nodes are read only where they are needed, and only a few fields are decoded.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::k8s::decode::parse;
use crate::k8s::{Decoder, Error, Selector, path};
use crate::kubelet::Bucket;

const NO_TABLE: Error = Error::Malformed("a Table of Nodes");

/// What is kept of a Node.
pub struct NodeRecord {
    pub name: String,
    pub bucket: Bucket,
}

impl NodeRecord {
    fn new(name: String, bucket: Bucket) -> Result<Self, Error> {
        let valid = (1..=253).contains(&name.len());
        valid.then_some(Self { name, bucket }).ok_or(Error::Malformed("a Node with a valid name"))
    }
}

#[derive(Clone, Copy)]
struct Columns {
    name: usize,
    version: usize,
}

enum Format {
    Table(Option<Columns>),
    Nodes,
}

pub struct NodeDecoder {
    format: Format,
    exclude: Option<Selector>,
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
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    labels: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: String,
}

impl NodeDecoder {
    pub fn new(exclude: Option<Selector>) -> Self {
        Self { format: if exclude.is_some() { Format::Nodes } else { Format::Table(None) }, exclude }
    }

    /// Finds the columns by name. If the server has no such Table, the retry reads Nodes.
    fn read_columns(&mut self, table: &Envelope) -> Result<(), Error> {
        let definitions = table.column_definitions.as_deref().unwrap_or_default();
        let position = |name| definitions.iter().position(|column| column.name == name);
        match (position("Name"), position("Version"), &self.format) {
            (Some(name), Some(version), _) => self.format = Format::Table(Some(Columns { name, version })),
            // A watch sends them only in its first event.
            (_, _, Format::Table(Some(_))) if definitions.is_empty() && table.kind == "Table" => {}
            _ => {
                self.format = Format::Nodes;
                return Err(NO_TABLE);
            }
        }
        Ok(())
    }

    fn row(&self, row: &Row) -> Result<NodeRecord, Error> {
        let Format::Table(Some(columns)) = self.format else { return Err(NO_TABLE) };
        let cell = |index: usize| parse::<String>(row.cells.get(index).ok_or(NO_TABLE)?.get().as_bytes());
        NodeRecord::new(cell(columns.name)?, Bucket::of(&cell(columns.version)?))
    }

    fn node(&self, json: &[u8]) -> Result<(NodeRecord, String), Error> {
        let Node { metadata, status } = parse(json)?;
        let excluded = self.exclude.as_ref().is_some_and(|selector| selector.matches(&metadata.labels));
        let bucket = if excluded { Bucket::Excluded } else { Bucket::of(&status.node_info.kubelet_version) };
        Ok((NodeRecord::new(metadata.name, bucket)?, metadata.resource_version))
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

    fn query(&self, path: &str) -> String {
        match self.format {
            Format::Table(_) => path::with(path, "includeObject", "None"),
            Format::Nodes => path.to_owned(),
        }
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
}
