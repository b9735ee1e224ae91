//! Loads or unloads one kernel module with the real modprobe. No shell is involved.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use plimsoll_api::kernel_modules::ModuleConfig;

#[derive(clap::Args)]
pub struct Worker {
    /// The modprobe to run
    #[arg(long, default_value = "modprobe", value_name = "PATH")]
    modprobe: PathBuf,
    /// Where the module's image has been copied
    #[arg(long, default_value = "/tmp", value_name = "DIR")]
    image_root: PathBuf,
    /// The root under which the host's own lib/modules is
    #[arg(long, default_value = "/", value_name = "DIR")]
    host_root: PathBuf,
    /// Where the host looks for firmware
    #[arg(long, default_value = "/lib/firmware", value_name = "DIR")]
    firmware_dir: PathBuf,
    /// The kernel's setting that is pointed at it
    #[arg(long, default_value = "/sys/module/firmware_class/parameters/path", value_name = "FILE")]
    firmware_class_path: PathBuf,
    /// Have modprobe only print its plan, for the configuration's kernel
    #[arg(long)]
    dry_run: bool,
}

impl Worker {
    pub fn load(&self, config: &ModuleConfig) -> Result<()> {
        let modprobe = &config.modprobe;
        let in_tree = self.on_host(config)?;
        if !in_tree.is_empty() {
            self.run(config, "-rvd", Some(&self.host_root), &in_tree)?;
        }
        if !modprobe.firmware_path.is_empty() {
            self.each_firmware_file(config, |from, to| {
                fs::create_dir_all(to.parent().unwrap_or(to)).and_then(|()| fs::copy(from, to)).map(drop)
            })?;
            if !self.dry_run {
                fs::write(&self.firmware_class_path, self.firmware_dir.as_os_str().as_encoded_bytes())
                    .context("cannot set the firmware path")?;
            }
        }
        if !modprobe.raw_args.load.is_empty() {
            return self.run(config, "", None, &modprobe.raw_args.load);
        }
        // modprobe reports success for a module of the same name, whichever version that is.
        let insist = Vec::from_iter(self.is_another_build_loaded(config).then(|| "--first-time".to_owned()));
        let arguments = [
            &insist[..],
            &modprobe.args.load,
            std::slice::from_ref(&modprobe.module_name),
            &modprobe.parameters,
        ]
        .concat();
        self.run(config, "-vd", Some(&self.in_image(&modprobe.dir_name)), &arguments)
    }

    pub fn unload(&self, config: &ModuleConfig) -> Result<()> {
        let modprobe = &config.modprobe;
        let names = if modprobe.modules_loading_order.is_empty() {
            std::slice::from_ref(&modprobe.module_name)
        } else {
            &modprobe.modules_loading_order
        };
        match modprobe.raw_args.unload.is_empty() {
            true => self.run(
                config,
                "-rvd",
                Some(&self.in_image(&modprobe.dir_name)),
                &[&modprobe.args.unload, names].concat(),
            )?,
            false => self.run(config, "", None, &modprobe.raw_args.unload)?,
        }
        if modprobe.firmware_path.is_empty() {
            return Ok(());
        }
        self.each_firmware_file(
            config,
            |_, installed| if installed.exists() { fs::remove_file(installed) } else { Ok(()) },
        )
    }

    fn is_another_build_loaded(&self, config: &ModuleConfig) -> bool {
        let (name, modules) = (
            config.modprobe.module_name.replace('-', "_"),
            self.in_image(&config.modprobe.dir_name).join("lib/modules"),
        );
        let loaded = self.host_root.join("sys/module").join(&name);
        let is_this_build = || {
            let (build_id, kernel) = (
                fs::read(loaded.join("notes/.note.gnu.build-id")).ok()?,
                fs::read_dir(&modules).ok()?.next()?.ok()?.path(),
            );
            let index = fs::read_to_string(kernel.join("modules.dep")).ok()?;
            let file = index
                .lines()
                .filter_map(|line| line.split(':').next())
                .find(|file| module_in(file).as_ref() == Some(&name))?;
            memchr::memmem::find(&fs::read(kernel.join(file)).ok()?, &build_id)
        };
        !self.dry_run && loaded.exists() && is_this_build().is_none()
    }

    fn in_image(&self, path: &str) -> PathBuf {
        self.image_root.join(path.trim_start_matches('/'))
    }

    /// The in-tree modules to remove that this host has at all.
    fn on_host(&self, config: &ModuleConfig) -> Result<Vec<String>> {
        let mut names = config.in_tree_modules_to_remove.clone();
        if !names.is_empty() {
            let kernel = [config.kernel_version.clone(), format!("{}+", config.kernel_version)];
            let index = kernel.iter().find_map(|kernel| {
                fs::read_to_string(self.host_root.join(format!("lib/modules/{kernel}/modules.dep"))).ok()
            });
            let index = index.context("cannot read the host's modules.dep")?;
            names.retain(|name| {
                index.lines().filter_map(module_in).any(|module| module == name.replace('-', "_"))
            });
        }
        Ok(names)
    }

    /// Calls `act` with each file's place in the image and on the host.
    fn each_firmware_file(
        &self,
        config: &ModuleConfig,
        act: impl Fn(&Path, &Path) -> std::io::Result<()>,
    ) -> Result<()> {
        let root = self.in_image(&config.modprobe.firmware_path);
        let mut folders = vec![root.clone()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(&folder)
                .with_context(|| format!("cannot read the firmware in {}", folder.display()))?
            {
                let (path, is_folder) =
                    entry.and_then(|entry| Ok((entry.path(), entry.file_type()?.is_dir())))?;
                if is_folder {
                    folders.push(path);
                } else if !self.dry_run {
                    act(&path, &self.firmware_dir.join(path.strip_prefix(&root)?))
                        .with_context(|| format!("firmware {}", path.display()))?;
                }
            }
        }
        Ok(())
    }

    /// With no `root`, the arguments are the user's own, and nothing but a dry run's is added.
    fn run(
        &self,
        config: &ModuleConfig,
        flags: &str,
        root: Option<&Path>,
        arguments: &[String],
    ) -> Result<()> {
        let mut command = Command::new(&self.modprobe);
        if self.dry_run {
            command.args(["-n", "-S", &config.kernel_version]);
        }
        let settings = loading_order(config).context("cannot write the loading order")?;
        if let Some(root) = root {
            command.arg("-C").arg(settings.path()).arg(flags).arg(root);
        }
        let status = command
            .args(arguments)
            .status()
            .with_context(|| format!("cannot run {}", self.modprobe.display()))?;
        ensure!(status.success(), "{command:?} failed: {status}");
        Ok(())
    }
}

/// modprobe's settings, in a folder of their own, so that none of the machine's is read or replaced.
fn loading_order(config: &ModuleConfig) -> std::io::Result<tempfile::TempDir> {
    let pairs = config.modprobe.modules_loading_order.windows(2);
    let softdeps: String = pairs.map(|pair| format!("softdep {} pre: {}\n", pair[0], pair[1])).collect();
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("softdep.conf"), softdeps).map(|()| folder)
}

/// The module that a line of `modules.dep` is about, as the kernel spells it.
fn module_in(line: &str) -> Option<String> {
    Some(line.split_once(".ko")?.0.rsplit('/').next()?.replace('-', "_"))
}
