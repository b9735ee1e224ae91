//! Which Modules are refused, given each other and what the nodes already have. No I/O.

use std::collections::BTreeMap;
use std::rc::Rc;

use plimsoll_api::kernel_modules::{Module, NodeModulesConfig};

use super::valid_module::{InvalidModule, ValidModule};
use super::worker_pod::key_of;
use crate::k8s::{Key, Observed};

/// Each reconcile compiles them all, on the thread that serves every guest.
const MAX_REGEXPS: usize = 256;
/// Parts of each accepted Module are copied for every node that it selects.
const MAX_MIB: usize = 16;

/// What is left for a guest's remaining Modules.
struct Budget {
    regexps: usize,
    bytes: usize,
}

/// One result for each Module, in order.
pub fn validate<'a>(
    modules: &'a [Rc<Observed<Module>>],
    configs: &[Rc<Observed<NodeModulesConfig>>],
) -> Vec<Result<ValidModule<'a>, InvalidModule>> {
    let entries = configs.iter().flat_map(|config| &config.spec.modules);
    let was_versioned: BTreeMap<Key, bool> =
        entries.map(|entry| (key_of(entry), !entry.version.is_empty())).collect();
    let mut budget = Budget { regexps: MAX_REGEXPS, bytes: MAX_MIB << 20 };
    modules.iter().map(|module| validate_one(module, &was_versioned, &mut budget)).collect()
}

fn validate_one<'a>(
    module: &'a Observed<Module>,
    was_versioned: &BTreeMap<Key, bool>,
    budget: &mut Budget,
) -> Result<ValidModule<'a>, InvalidModule> {
    if let Some(error) = &module.decode_error {
        return Err(InvalidModule::Undecodable(error.clone()));
    }
    let container = &module.spec.module_loader.container;
    let is_versioned = !container.version.is_empty();
    if was_versioned.get(&Key::of(&module.metadata)).is_some_and(|was| *was != is_versioned) {
        return Err(InvalidModule::VersioningChanged);
    }
    if module.size > budget.bytes {
        return Err(InvalidModule::TooLarge { limit_mib: MAX_MIB });
    }
    let regexps = container.kernel_mappings.iter().filter(|mapping| !mapping.regexp.is_empty()).count();
    if regexps > budget.regexps {
        return Err(InvalidModule::TooManyRegexps { limit: MAX_REGEXPS });
    }
    // Regexps cost their compilation even if the Module is then refused. Size counts only once accepted.
    budget.regexps -= regexps;
    let valid = ValidModule::new(&module.object)?;
    budget.bytes -= module.size;
    Ok(valid)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn observed<K: kube::Resource + serde::Serialize + serde::de::DeserializeOwned>(
        object: Value,
    ) -> Observed<K> {
        Observed::decode(object.to_string().as_bytes()).unwrap()
    }

    fn module(version: &str, matcher: &str, mappings: usize) -> Observed<Module> {
        let mappings =
            vec![json!({matcher: r"^\w+\.\w+\.\w+-\w+\.\w+\.\w+\.\w+$", "containerImage": "i:1"}); mappings];
        let container =
            json!({"version": version, "modprobe": {"moduleName": "m"}, "kernelMappings": mappings});
        observed(json!({
            "metadata": {"namespace": "ns", "name": "m"},
            "spec": {"moduleLoader": {"container": container}},
        }))
    }

    fn refusals(
        modules: &[Rc<Observed<Module>>],
        configs: &[Rc<Observed<NodeModulesConfig>>],
    ) -> Vec<Option<InvalidModule>> {
        validate(modules, configs).into_iter().map(Result::err).collect()
    }

    #[test]
    fn only_the_module_that_exceeds_the_regexp_budget_is_refused() {
        let modules = [("regexp", 200), ("regexp", 57), ("literal", 1), ("regexp", 56)]
            .map(|(matcher, count)| Rc::new(module("", matcher, count)));
        let too_many = Some(InvalidModule::TooManyRegexps { limit: 256 });
        assert_eq!(refusals(&modules, &[]), [None, too_many, None, None]);
    }

    #[test]
    fn only_accepted_modules_count_against_the_memory_budget() {
        let sized = |mib: usize, mappings: usize| {
            let mut module = module("", "literal", mappings);
            module.size = mib << 20;
            Rc::new(module)
        };
        let modules = [sized(10, 1), sized(7, 1), sized(6, 0), sized(6, 1), sized(1, 1)];
        let too_large = Some(InvalidModule::TooLarge { limit_mib: 16 });
        assert_eq!(
            refusals(&modules, &[]),
            [None, too_large.clone(), Some(InvalidModule::MappingCount), None, too_large]
        );
    }

    #[test]
    fn a_version_may_change_but_not_be_added_or_removed() {
        let refused = Some(InvalidModule::VersioningChanged);
        for (stored, wanted, expected) in
            [("v1", "v2", None), ("", "", None), ("", "v1", refused.clone()), ("v1", "", refused)]
        {
            let config =
                observed(json!({"spec": {"modules": [{"namespace": "ns", "name": "m", "version": stored}]}}));
            assert_eq!(refusals(&[Rc::new(module(wanted, "literal", 1))], &[Rc::new(config)]), [expected]);
        }
    }
}
