//! What to tell someone who points a command at a cluster that is no management cluster.

use std::path::Path;

/// The way to reach a cluster again.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// `None` in a pod, or where the context is spread over several files.
    pub file: Option<Box<Path>>,
    /// Only if the user named one.
    pub context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("this cluster has no HostedCluster API, so it is not a management cluster{advice}")]
pub struct NoHostedClusterApi {
    origin: Origin,
    advice: String,
}

impl NoHostedClusterApi {
    pub fn new(origin: Origin) -> Self {
        Self { origin, advice: String::new() }
    }
}

/// Where that is the error, adds the command that reads the cluster itself.
/// `command` is the subcommand, with the flags that say what is asked.
pub fn advise(mut error: anyhow::Error, command: &[String]) -> anyhow::Error {
    if let Some(NoHostedClusterApi { origin, advice }) = error.downcast_mut() {
        *advice = format!(". To read its own nodes, run: {}", origin.command_line(command));
    }
    error
}

impl Origin {
    fn command_line(&self, command: &[String]) -> String {
        let context = self.context.iter().flat_map(|context| ["--context", context]);
        let plimsoll = ["plimsoll"].into_iter().chain(command.iter().map(String::as_str));
        match self.file.as_deref().and_then(Path::to_str) {
            Some(file) => join(plimsoll.chain(["--guest-kubeconfig", file]).chain(context)),
            None => format!(
                "{} | {}",
                join(["kubectl"].into_iter().chain(context).chain(["get", "nodes", "-o", "json"])),
                join(plimsoll.chain(["--nodes", "-"]))
            ),
        }
    }
}

/// Only a NUL cannot be quoted, and no argument holds one.
fn join<'a>(words: impl Iterator<Item = &'a str>) -> String {
    shlex::try_join(words).unwrap_or_default()
}

/// A flag and its value, if it has one.
pub fn flag(name: &str, value: Option<impl ToString>) -> Vec<String> {
    value.map_or(Vec::new(), |value| vec![name.into(), value.to_string()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_can_be_pasted_into_a_shell() {
        let command =
            [vec!["plan".into()], flag("--to", Some("1.35.0")), flag("--from", None::<u8>)].concat();
        for (file, context, expected) in [
            (Some("/k/config"), None, "plimsoll plan --to 1.35.0 --guest-kubeconfig /k/config"),
            (
                Some("/my files/config"),
                Some("$(id)"),
                "plimsoll plan --to 1.35.0 --guest-kubeconfig '/my files/config' --context '$(id)'",
            ),
            (None, Some("a"), "kubectl --context a get nodes -o json | plimsoll plan --to 1.35.0 --nodes -"),
        ] {
            let origin =
                Origin { file: file.map(|file| Path::new(file).into()), context: context.map(Into::into) };
            assert_eq!(origin.command_line(&command), expected);
        }
    }
}
