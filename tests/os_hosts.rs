//! The host back ends. Nothing here touches the machine that runs the tests.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::process::Command;

use plimsoll_testbed::Scratch;

use crate::harness::features::FeatureBed;
use crate::harness::*;
use crate::os_rollouts::{ROLLOUT, agent, os};

#[test]
fn the_os_agent_socket_speaks_kubeos_json_rpc() {
    let bed = FeatureBed::new("OSRollout", &[]);
    let (_manager, socket) = (bed.start(&[]), bed.scratch.path().join("os-agent.sock"));
    let listener = UnixListener::bind(&socket).unwrap();
    listener.set_nonblocking(true).unwrap();
    bed.add_node("n");
    let _agent = agent(&bed, "n", &["--os-agent-socket", socket.to_str().unwrap()]);
    bed.create(&os(json!({})));
    let answer = |method: &str, reply: Option<Value>| {
        let (mut stream, _) = eventually(method, || Ok(listener.accept()?));
        stream.set_nonblocking(false).unwrap();
        let mut call =
            serde_json::Deserializer::from_reader(&stream).into_iter::<Value>().next().unwrap().unwrap();
        assert_eq!((&call["jsonrpc"], &call["method"]), (&json!("2.0"), &json!(method)));
        reply.iter().for_each(|reply| writeln!(stream, "{reply}").unwrap());
        call["params"].take()
    };
    let (status, error) = (
        |status| Some(json!({"result": {"status": status}})),
        |message| Some(json!({"error": {"code": -1, "message": message}})),
    );

    let contents = json!({"k": {"value": 1, "operation": ""}});
    assert_eq!(
        answer("configure", status("Configured")),
        json!([{"configs": [{"model": "kernel.sysctl", "config_path": "", "contents": contents}]}])
    );
    answer("prepare_upgrade", error("os-agent is processing another request"));
    let request = json!({
        "version": "OS 2", "check_sum": "abc", "image_type": "containerd", "container_image": "example.com/os:2", "image_url": "",
        "flag_safe": false, "mtls": false, "certs": {"ca_cert": "", "client_cert": "", "client_key": ""},
    });
    assert_eq!(answer("prepare_upgrade", status("UpgradeReady")), json!([request]));
    assert_eq!(answer("upgrade", None), json!([]));
    bed.set_node_info("n", json!({"osImage": "OS 2", "bootID": "second"}));
    answer("configure", error("no such model\n\u{1b}[2J"));
    bed.cluster.expect_saying(ROLLOUT, "False/NodeFailed", r"configure failed: no such model\n");
}

#[test]
#[ignore = "needs jq"]
fn the_bootc_command_asks_the_host_for_the_right_things() {
    // The script reaches the host only through nsenter, and this one only prints.
    let scratch = Scratch::new().unwrap();
    let fake = scratch
        .write(
            "nsenter",
            "#!/bin/sh\nshift 4\nif [ \"$2\" = status ]; then echo \"$STATUS\"; else echo \"$*\"; fi\n",
        )
        .unwrap();
    std::fs::set_permissions(fake, PermissionsExt::from_mode(0o755)).unwrap();
    std::os::unix::fs::symlink(etcd().programs().path("jq").unwrap(), scratch.path().join("jq")).unwrap();
    std::os::unix::fs::symlink("/bin/cat", scratch.path().join("cat")).unwrap();
    let call = |verb: &str, status: Value| {
        let request = json!({"image_type": "docker", "container_image": "example.com/os:2; reboot", "check_sum": "abc"});
        let mut command = Command::new(repository("deploy/guest/bootc-host"));
        command.arg(verb).env("PATH", scratch.path()).env("STATUS", status.to_string());
        run(command
            .stdin(std::fs::File::open(scratch.write("request", request.to_string()).unwrap()).unwrap()))
    };
    let (image, queued) =
        ("example.com/os:2; reboot@sha256:abc", json!({"status": {"rollbackQueued": true}}));
    assert_eq!(call("prepare", json!({})).stdout(), "");
    assert_eq!(call("upgrade", json!({})).stdout(), format!("bootc switch -- {image}\nsystemctl reboot\n"));
    assert_eq!(
        call("upgrade", json!({"spec": {"image": {"image": image}}})).stdout(),
        "bootc upgrade\nsystemctl reboot\n"
    );
    assert_eq!(call("rollback", json!({})).stdout(), "bootc rollback\nsystemctl reboot\n");
    assert_eq!(call("rollback", queued).stdout(), "systemctl reboot\n");
    assert_contains(call("configure", json!({})).exits(1), "no configuration models");
}
