//! Finds etcd and kube-apiserver, and installs them if they are nowhere.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::install;

const ESSENTIAL: [&str; 2] = ["etcd", "kube-apiserver"];

/// The folders that hold the Kubernetes programs, in the order in which they are tried.
#[derive(Clone, Debug)]
pub struct Programs(Vec<PathBuf>);

impl Programs {
    /// Looks in `KUBEBUILDER_ASSETS`, the cache and `PATH`, and failing that fills the cache.
    pub fn find_or_install() -> Result<Self> {
        let cache = cache_folder()?;
        let prefix = cache.join("kubernetes-1.34");
        let assets = env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
        let path = env::var_os("PATH").unwrap_or_default();
        let programs =
            Self(assets.into_iter().chain([prefix.join("bin")]).chain(env::split_paths(&path)).collect());

        // The marker tells a finished install from one that is under way or was interrupted.
        let unfinished = cache.join("installing");
        if programs.has_essentials() && !unfinished.exists() {
            return Ok(programs);
        }
        fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;
        if unfinished.exists() {
            _ = fs::remove_dir_all(&prefix);
        }
        if !programs.has_essentials() {
            fs::write(&unfinished, "")?;
            _ = fs::remove_dir_all(&prefix);
            programs.install(&prefix).context(
                "cannot install etcd and kube-apiserver: put them on PATH, or name their folder in KUBEBUILDER_ASSETS",
            )?;
        }
        _ = fs::remove_file(&unfinished);
        Ok(programs)
    }

    pub fn path(&self, program: &str) -> Result<PathBuf> {
        let found = self.0.iter().map(|folder| folder.join(program)).find(|path| path.is_file());
        found.with_context(|| format!("{program} is not in KUBEBUILDER_ASSETS, the test bed's cache or PATH"))
    }

    fn has_essentials(&self) -> bool {
        ESSENTIAL.iter().all(|program| self.path(program).is_ok())
    }

    fn install(&self, prefix: &Path) -> Result<()> {
        match ["micromamba", "mamba", "conda"].iter().find_map(|name| self.path(name).ok()) {
            Some(installer) => install::from_conda_forge(&installer, prefix)?,
            None => install::from_archive(&install::envtest_archive()?, &prefix.join("bin"))?,
        }
        ensure!(self.has_essentials(), "the install left no etcd or kube-apiserver in {}", prefix.display());
        Ok(())
    }
}

fn cache_folder() -> Result<PathBuf> {
    let home = || env::home_dir().map(|home| home.join(".cache"));
    let base = env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from).or_else(home);
    Ok(base.context("neither XDG_CACHE_HOME nor HOME is set")?.join("plimsoll"))
}
