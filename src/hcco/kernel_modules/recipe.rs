//! A Module that has been checked, and what it means for one kernel. No I/O.

use std::collections::BTreeSet;

use plimsoll_api::kernel_modules::{ImageChoice, Module, ModuleEntry, Toleration, labels};
use regex::bytes::{Regex, RegexBuilder};

use crate::guest::{SlimNode, Taint};
use crate::k8s::{Key, Selector};
use crate::text::quote;

const MAX_MAPPINGS: usize = 200;
const TOLERATED: [&str; 3] = [
    "node.kubernetes.io/disk-pressure",
    "node.kubernetes.io/memory-pressure",
    "node.kubernetes.io/pid-pressure",
];

pub struct Recipe<'a> {
    module: &'a Module,
    /// For each mapping. `None` for a literal.
    patterns: Vec<Option<Regex>>,
}

fn require(holds: bool, cause: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(cause.into()) }
}

impl<'a> Recipe<'a> {
    /// The error continues "The Module is refused: …".
    pub fn check(module: &'a Module) -> Result<Self, String> {
        let (key, container) = (Key::of(&module.metadata), &module.spec.module_loader.container);
        let (modprobe, mappings) = (&container.modprobe, &container.kernel_mappings);
        let choices = || mappings.iter().map(|mapping| &mapping.overrides).chain([&container.defaults]);
        require(
            choices().all(|choice| choice.build.is_null()),
            "it asks for build, and only pre-built modules are supported",
        )?;
        require(
            choices().all(|choice| choice.sign.is_null()),
            "it asks for sign, and only pre-built modules are supported",
        )?;
        require(
            module.spec.device_plugin.is_null() && module.spec.dra.is_null(),
            "it asks for a devicePlugin or dra, which are not supported",
        )?;
        require(
            Selector::is_label_key(&labels::version_schedule_pod(&key.namespace, &key.name)),
            "its namespace and name exceed 41 characters together",
        )?;
        require(
            !format!(".{}", key.name).ends_with(".version"),
            "a name that ends in version would clash with another Module's labels",
        )?;
        require(Selector::is_label_value(&container.version), "its version is not a valid label value")?;
        require((1..=MAX_MAPPINGS).contains(&mappings.len()), "it needs 1 to 200 kernelMappings")?;
        require(
            choices().all(|choice| {
                choice.in_tree_module_to_remove.is_empty() || choice.in_tree_modules_to_remove.is_none()
            }),
            "it sets both inTreeModuleToRemove and inTreeModulesToRemove",
        )?;

        let raw = [&modprobe.raw_args.load, &modprobe.raw_args.unload].map(|arguments| !arguments.is_empty());
        require(
            raw == [modprobe.module_name.is_empty(); 2],
            "it needs either moduleName or both rawArgs lists",
        )?;
        let order = &modprobe.modules_loading_order;
        let is_order = order.len() >= 2
            && order[0] == modprobe.module_name
            && BTreeSet::from_iter(order).len() == order.len();
        require(
            order.is_empty() || is_order,
            "its modulesLoadingOrder needs two or more different names, starting with moduleName",
        )?;
        require(
            order.iter().chain([&modprobe.module_name]).all(|name| Selector::is_label_value(name)),
            "a module's name holds more than letters, digits, - and _",
        )?;
        require(
            ![&modprobe.dir_name, &modprobe.firmware_path]
                .iter()
                .any(|path| path.split('/').any(|part| part == "..")),
            "a path holds ..",
        )?;

        let pattern = |mapping: &plimsoll_api::kernel_modules::KernelMapping| {
            require(
                mapping.literal.is_empty() != mapping.regexp.is_empty(),
                "each kernel mapping needs either literal or regexp",
            )?;
            let image = image_of(&mapping.overrides, &container.defaults);
            require(
                image.rsplit('/').next().is_some_and(|last| last.contains([':', '@'])),
                "each containerImage needs a tag or digest",
            )?;
            expand(image, "0.0.0", &key).ok_or(format!("{} has an unknown variable", quote(image)))?;
            // As in Go, `\w` and `\d` are ASCII.
            let compiled = (!mapping.regexp.is_empty())
                .then(|| RegexBuilder::new(&mapping.regexp).unicode(false).size_limit(1 << 18).build());
            compiled
                .transpose()
                .map_err(|_| format!("the regexp {} is invalid or too large", quote(&mapping.regexp)))
        };
        Ok(Self { module, patterns: mappings.iter().map(pattern).collect::<Result<_, _>>()? })
    }

    /// `None` if no mapping gives an image for the node's kernel.
    pub fn entry_for(&self, node: &SlimNode) -> Option<ModuleEntry> {
        let (spec, kernel, key) = (&self.module.spec, kernel_of(node), Key::of(&self.module.metadata));
        let container = &spec.module_loader.container;
        let mut mappings = container.kernel_mappings.iter().zip(&self.patterns);
        let (mapping, _) = mappings.find(|(mapping, pattern)| {
            pattern.as_ref().map_or(mapping.literal == kernel, |pattern| pattern.is_match(kernel.as_bytes()))
        })?;
        let choices = [&mapping.overrides, &container.defaults];
        let or =
            |text: &str, default: &str| if text.is_empty() { default.to_owned() } else { text.to_owned() };
        let in_tree = |choice: &&ImageChoice| {
            choice
                .in_tree_modules_to_remove
                .clone()
                .or(Some(vec![choice.in_tree_module_to_remove.clone()]).filter(|one| !one[0].is_empty()))
        };

        let mut entry = ModuleEntry::default();
        let config = &mut entry.config;
        (config.kernel_version, config.container_image) =
            (kernel.into(), expand(image_of(choices[0], choices[1]), kernel, &key)?);
        // KMM's CRD would fill these two in, and we would then never find our entry unchanged.
        config.image_pull_policy = or(&container.image_pull_policy, "IfNotPresent");
        config.modprobe = container.modprobe.clone();
        config.modprobe.dir_name = or(&container.modprobe.dir_name, "/opt");
        config.insecure_pull = choices
            .iter()
            .find_map(|choice| choice.registry_tls.as_ref())
            .is_some_and(|tls| tls.insecure || tls.insecure_skip_tls_verify);
        config.in_tree_modules_to_remove = choices.iter().find_map(in_tree).unwrap_or_default();
        (entry.namespace, entry.name, entry.version) = (key.namespace, key.name, container.version.clone());
        entry.service_account_name = or(&spec.module_loader.service_account_name, "default");
        (entry.image_repo_secret, entry.tolerations) =
            (spec.image_repo_secret.clone(), spec.tolerations.clone());
        Some(entry)
    }
}

fn image_of<'a>(mapping: &'a ImageChoice, defaults: &'a ImageChoice) -> &'a str {
    if mapping.container_image.is_empty() { &defaults.container_image } else { &mapping.container_image }
}

pub fn kernel_of(node: &SlimNode) -> &str {
    let reported = &node.status.node_info.kernel_version;
    reported.strip_suffix('+').unwrap_or(reported)
}

pub fn selects(module: &Module, node: &SlimNode) -> bool {
    module.spec.selector.iter().all(|(key, value)| node.label(key) == Some(value))
}

/// A cordon counts as its taint at once, before any controller has added that.
pub fn is_schedulable(node: &SlimNode, tolerations: &[Toleration]) -> bool {
    let cordon = node.spec.unschedulable.then(|| Taint {
        key: "node.kubernetes.io/unschedulable".into(),
        effect: "NoSchedule".into(),
        ..Taint::default()
    });
    let tolerates = |toleration: &Toleration, taint: &Taint| {
        let matches = |wanted: &str, found: &str| wanted.is_empty() || wanted == found;
        matches(&toleration.effect, &taint.effect)
            && matches(&toleration.key, &taint.key)
            && (toleration.operator == "Exists"
                || !toleration.key.is_empty() && toleration.value == taint.value)
    };
    node.spec.taints.iter().chain(&cordon).all(|taint| {
        taint.effect == "PreferNoSchedule"
            || TOLERATED.contains(&&*taint.key)
            || tolerations.iter().any(|toleration| tolerates(toleration, taint))
    })
}

/// `$VAR` and `${VAR}`. `None` for an unknown one, or for a part that the kernel's version lacks.
fn expand(image: &str, kernel: &str, module: &Key) -> Option<String> {
    let parts: Vec<&str> = kernel.split(['.', '-']).collect();
    let mut pieces = image.split('$');
    let start = pieces.next()?.to_owned();
    pieces.try_fold(start, |expanded, piece| {
        let (name, rest) = match piece.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            None => piece.split_at(
                piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()),
            ),
        };
        let value = match name {
            "KERNEL_FULL_VERSION" | "KERNEL_VERSION" => kernel.to_owned(),
            "KERNEL_XYZ" => parts.get(..3)?.join("."),
            "KERNEL_X" | "KERNEL_Y" | "KERNEL_Z" => parts.get(..3)?["XYZ".find(&name[7..])?].to_owned(),
            "MOD_NAME" => module.name.clone(),
            "MOD_NAMESPACE" => module.namespace.clone(),
            _ => return None,
        };
        Some(
            expanded + &value.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_") + rest,
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn variables_expand() {
        let image = |template| expand(template, "6.1.0-9+rt", &Key::new("ns", "gpu"));
        assert_eq!(
            image("r/$MOD_NAMESPACE/${MOD_NAME}x:$KERNEL_FULL_VERSION").unwrap(),
            "r/ns/gpux:6.1.0-9_rt"
        );
        assert_eq!(image("r:$KERNEL_XYZ-$KERNEL_X$KERNEL_Y$KERNEL_Z").unwrap(), "r:6.1.0-610");
        assert_eq!(
            [image("r:$NOPE"), image("r:${KERNEL_X"), expand("r:$KERNEL_X", "6.1", &Key::default())],
            [None, None, None]
        );
    }

    #[test]
    fn what_cannot_be_done_whole_is_refused_with_its_cause() {
        let refusal = |name: &str, field: &str, value: Value| {
            let mut container = json!({"modprobe": {"moduleName": "m"}, "kernelMappings": [{"literal": "6", "containerImage": "r/i:1"}]});
            container[field] = value;
            let module = json!({"metadata": {"namespace": "ns", "name": name}, "spec": {"moduleLoader": {"container": container}}});
            Recipe::check(&serde_json::from_value(module).unwrap()).err().unwrap_or_default()
        };
        assert_eq!(refusal(&"n".repeat(39), "version", json!("v1")), "");
        for (name, field, value, cause) in [
            (&*"n".repeat(40), "version", json!("v1"), "41 characters"),
            ("a.version", "version", json!("v1"), "ends in version"),
            ("a", "version", json!("v1+x"), "label value"),
            ("a", "sign", json!({}), "sign"),
            ("a", "kernelMappings", json!([{"regexp": "(", "containerImage": "i:1"}]), "regexp \"(\""),
            ("a", "kernelMappings", json!([{"literal": "6", "containerImage": "r:5000/i"}]), "tag or digest"),
            ("a", "modprobe", json!({"moduleName": "--force"}), "letters"),
            ("a", "modprobe", json!({"rawArgs": {"load": ["x"]}}), "both rawArgs"),
        ] {
            assert!(refusal(name, field, value).contains(cause), "{cause}");
        }
    }
}
