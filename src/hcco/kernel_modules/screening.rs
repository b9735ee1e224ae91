//! Which Modules are refused, given each other and what the nodes already have. No I/O.

use std::collections::BTreeMap;
use std::rc::Rc;

use plimsoll_api::kernel_modules::{Module, NodeModulesConfig};

use super::recipe::Recipe;
use super::worker_pod::key_of;
use crate::k8s::{Key, Observed};

/// Each pass compiles them all, on the thread that serves every guest.
const MAX_REGEXPS: usize = 256;

/// For each Module, its recipe or why it is refused.
pub fn screen<'a>(
    modules: &'a [Rc<Observed<Module>>],
    configs: &[Rc<Observed<NodeModulesConfig>>],
) -> Vec<Result<Recipe<'a>, String>> {
    let entries = configs.iter().flat_map(|config| &config.spec.modules);
    let is_versioned: BTreeMap<Key, bool> =
        entries.map(|entry| (key_of(entry), !entry.version.is_empty())).collect();
    let mut budget = MAX_REGEXPS;
    let check = |module: &'a Rc<Observed<Module>>| {
        module.flaw.clone().map_or(Ok(()), Err)?;
        let container = &module.spec.module_loader.container;
        if is_versioned.get(&Key::of(&module.metadata)) == Some(&container.version.is_empty()) {
            return Err(
                "its version has been added or removed, which would unload it from every node at once".into(),
            );
        }
        let regexps = container.kernel_mappings.iter().filter(|mapping| !mapping.regexp.is_empty()).count();
        budget = budget.checked_sub(regexps).ok_or_else(|| {
            format!("the guest's Modules have more than {MAX_REGEXPS} regexps between them")
        })?;
        Recipe::check(module)
    };
    modules.iter().map(check).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn observed<K: kube::Resource + serde::de::DeserializeOwned>(object: Value) -> Rc<Observed<K>> {
        Rc::new(Observed::decode(object.to_string().as_bytes()).unwrap())
    }

    fn module(name: &str, version: &str, matcher: &str, mappings: usize) -> Rc<Observed<Module>> {
        let mappings =
            vec![json!({matcher: r"^\w+\.\w+\.\w+-\w+\.\w+\.\w+\.\w+$", "containerImage": "i:1"}); mappings];
        let container =
            json!({"version": version, "modprobe": {"moduleName": "m"}, "kernelMappings": mappings});
        observed(
            json!({"metadata": {"namespace": "ns", "name": name}, "spec": {"moduleLoader": {"container": container}}}),
        )
    }

    #[test]
    fn only_the_module_that_exceeds_the_regexp_budget_is_refused() {
        let modules = [("regexp", 200), ("regexp", 57), ("literal", 1), ("regexp", 56)]
            .map(|(matcher, count)| module("m", "", matcher, count));
        assert_eq!(
            Vec::from_iter(screen(&modules, &[]).iter().map(Result::is_ok)),
            [true, false, true, true]
        );
    }

    #[test]
    fn a_version_may_change_but_not_come_or_go() {
        for (stored, wanted, is_accepted) in
            [("v1", "v2", true), ("", "", true), ("", "v1", false), ("v1", "", false)]
        {
            let config =
                observed(json!({"spec": {"modules": [{"namespace": "ns", "name": "m", "version": stored}]}}));
            assert_eq!(screen(&[module("m", wanted, "literal", 1)], &[config])[0].is_ok(), is_accepted);
        }
    }
}
