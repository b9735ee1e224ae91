//! The manual's links.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::harness::*;
use crate::layout::files_under;

/// As GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |title: &str| {
        title.trim().to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    read(page)
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(|line| anchor(line.trim_start_matches('#')))
        .collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut pages: Vec<PathBuf> = files_under(&repository("docs"));
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.push(repository("README.md"));
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let mut broken = Vec::new();
    for page in &pages {
        for parts in link.captures_iter(&read(page)) {
            let target =
                if parts[1].is_empty() { page.clone() } else { page.parent().unwrap().join(&parts[1]) };
            if !target.exists()
                || parts.get(2).is_some_and(|anchor| !anchors(&target).contains(&anchor.as_str().into()))
            {
                broken.push(format!("{}: {}", page.display(), &parts[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
