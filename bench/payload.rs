//! Applying 500 manifests, against `kubectl apply --server-side`.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use plimsoll_testbed::{ApiServer, Scratch, ServerOptions, objects};
use serde_json::{Value, json};

use crate::bed::Bed;
use crate::{median, millis};

fn manifest(namespace: &str, n: usize) -> Value {
    let (name, labels) = (format!("object-{n}"), json!({"app": format!("component-{}", n / 10)}));
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "example.com/app:1"}]}});
    let mut object = match n % 5 {
        0 => json!({"apiVersion": "v1", "kind": "ServiceAccount"}),
        1 => {
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]})
        }
        2 => {
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"selector": {"matchLabels": labels}, "template": pod}})
        }
        _ => {
            json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"config": "setting = value\n".repeat(40)}})
        }
    };
    object["metadata"] = json!({"namespace": namespace, "name": name, "labels": labels});
    object
}

pub fn run(bed: &Bed, count: usize, rounds: usize) -> Result<()> {
    let (guest, scratch) =
        (ApiServer::start(&bed.etcd, "payload", &ServerOptions::default())?, Scratch::new()?);
    let kubeconfig = guest.kubeconfig_file("applier")?;
    let contenders =
        ["kubectl apply --server-side", "Plimsoll, a release of components", "Plimsoll, a plain directory"];
    let mut samples = [const { Vec::new() }; 3];
    for (round, contender) in (0..rounds).flat_map(|round| (0..3).map(move |contender| (round, contender))) {
        let namespace = format!("round-{round}-{contender}");
        guest.api().create(&objects::namespace(&namespace))?;
        let folder =
            if contender == 1 { format!("{namespace}/release-manifests") } else { namespace.clone() };
        for n in 0..count {
            scratch.write(
                &format!("{folder}/0000_50_component-{:02}_{n:03}.yaml", n / 10),
                serde_saphyr::to_string(&manifest(&namespace, n))?,
            )?;
        }
        if contender == 1 {
            scratch.write(
                &format!("{folder}/release-metadata"),
                r#"{"kind": "cincinnati-metadata-v0", "version": "1.0.0"}"#,
            )?;
            scratch.write(
                &format!("{folder}/image-references"),
                r#"{"kind": "ImageStream", "metadata": {"name": "1.0.0"}}"#,
            )?;
        }
        let mut command = Command::new(if contender == 0 {
            bed.etcd.programs().path("kubectl")?
        } else {
            bed.plimsoll.clone()
        });
        command.args(if contender == 0 {
            &["--cache-dir=cache", "apply", "--server-side", "-f"][..]
        } else {
            &["payload", "apply"]
        });
        command
            .arg(&namespace)
            .env("KUBECONFIG", &kubeconfig)
            .current_dir(scratch.path())
            .stdout(Stdio::null());
        let mut timed = || {
            let started = Instant::now();
            ensure!(command.status()?.success(), "{} failed", contenders[contender]);
            Ok(millis(started.elapsed()))
        };
        samples[contender].push([timed()?, timed()?]);
    }
    println!("\n## {count} manifests\n\n| | First apply, ms | Again, unchanged, ms |\n|---|---|---|");
    let figure = |contender: usize, pass: usize| median(samples[contender].iter().map(|sample| sample[pass]));
    for (contender, name) in contenders.iter().enumerate() {
        let cells = [0, 1].map(|pass| {
            format!(
                "{:.0} (kubectl's / {:.1})",
                figure(contender, pass),
                figure(0, pass) / figure(contender, pass)
            )
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
    Ok(())
}
