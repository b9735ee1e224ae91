//! Lets the nodes of a pool share one allocation. No I/O.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::kubelet::pool_census::Grouping;

/// Real guests have few. Beyond this, each node keeps its own.
const MAX_SHARED: usize = 256;

#[derive(Clone, Default)]
pub struct SharedGroupings(BTreeSet<Rc<Grouping>>);

impl SharedGroupings {
    pub fn share(&mut self, grouping: Grouping) -> Rc<Grouping> {
        if let Some(shared) = self.0.get(&grouping) {
            return shared.clone();
        }
        if self.0.len() == MAX_SHARED {
            self.0.clear();
        }
        let grouping = Rc::new(grouping);
        self.0.insert(grouping.clone());
        grouping
    }
}
