//! The worker with the real modprobe: as a dry run here, and for real only inside qemu.

use std::path::PathBuf;
use std::process::Command;

use plimsoll_testbed::Scratch;

use crate::harness::*;

/// An unpacked Debian kernel after depmod, and its version. `.ci/install-tools` makes one.
fn kernel() -> (PathBuf, String) {
    let root =
        PathBuf::from(std::env::var_os("PLIMSOLL_TEST_KERNEL").expect("PLIMSOLL_TEST_KERNEL is not set"));
    let version = std::fs::read_dir(root.join("lib/modules")).unwrap().next().unwrap().unwrap().file_name();
    (root, version.into_string().unwrap())
}

#[test]
#[ignore = "needs modprobe and PLIMSOLL_TEST_KERNEL"]
fn a_dry_run_finds_modules_in_order_and_passes_text_as_text() {
    let ((root, version), scratch) = (kernel(), Scratch::new().unwrap());
    let load = |modprobe: Value| {
        let config = scratch
            .write("config", json!({"kernelVersion": version, "modprobe": modprobe}).to_string())
            .unwrap();
        let mut command = plimsoll();
        command.args(["worker", "kmod", "load", "--dry-run", "--image-root"]).arg(&root);
        run(command.arg(config))
    };
    let plan = load(json!({"dirName": "/", "moduleName": "dummy", "parameters": ["numdummies=2", "x=$(id);"], "modulesLoadingOrder": ["dummy", "veth"]})).stdout();
    let files: Vec<&str> = plan.lines().filter_map(|line| line.trim().rsplit('/').next()).collect();
    assert_eq!(files, ["veth.ko", "dummy.ko numdummies=2 x=$(id);"]);
    assert_contains(load(json!({"dirName": "/", "moduleName": "nonesuch"})).exits(1), "nonesuch not found");
    assert_contains(load(json!({})).exits(2), "names no module");
}

#[test]
fn raw_arguments_replace_all_of_ours() {
    let scratch = Scratch::new().unwrap();
    let config =
        json!({"kernelVersion": "6", "modprobe": {"rawArgs": {"load": ["a", "b"], "unload": ["c"]}}});
    let mut command = plimsoll();
    command.args(["worker", "kmod", "load", "--modprobe", "echo"]);
    assert_eq!(run(command.arg(scratch.write("config", config.to_string()).unwrap())).stdout(), "a b\n");
}

const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox mount -t proc proc /proc
/bin/busybox mount -t sysfs sysfs /sys
state() { echo "STATE $1 $2:" $(/bin/busybox cut -d' ' -f1 /proc/modules) / $(/bin/busybox ls /sys/class/net) / $(/bin/busybox ls /lib/firmware); }
/bin/modprobe veth; state start $?
/bin/plimsoll worker kmod load /config --modprobe /bin/modprobe; state loaded $?
/bin/plimsoll worker kmod load /config --modprobe /bin/modprobe; state again $?
ours=$(echo /tmp/opt/lib/modules/*/dummy.ko); /bin/busybox mv $ours /ours; /bin/busybox cp /lib/modules/*/veth.ko $ours
/bin/plimsoll worker kmod load /config --modprobe /bin/modprobe; state another-build $?
/bin/busybox mv /ours $ours
/bin/plimsoll worker kmod unload /config --modprobe /bin/modprobe; state unloaded $?
/bin/busybox poweroff -f
"#;

const PACK: &str = r#"
mkdir -p bin proc sys lib/firmware "lib/modules/$2" "tmp/opt/lib/modules/$2"
for program in "$3" "$(command -v modprobe)"; do
  ldd "$program" | grep -oE '/[^ ]+' | xargs cp --parents --dereference --target-directory .
done
strip -o bin/plimsoll "$3"
cp "$(command -v modprobe)" "$(command -v busybox)" bin/
cp "$1/lib/modules/$2/kernel/drivers/net/veth.ko" "lib/modules/$2/"
cp "$1/lib/modules/$2/kernel/drivers/net/dummy.ko" "tmp/opt/lib/modules/$2/"
depmod --basedir . "$2"
depmod --basedir tmp/opt "$2"
chmod +x init
find . | cpio --create --format newc >../initramfs
"#;

#[test]
#[ignore = "needs qemu, busybox, cpio and PLIMSOLL_TEST_KERNEL"]
fn a_real_module_loads_and_unloads_inside_qemu() {
    let ((root, version), scratch) = (kernel(), Scratch::new().unwrap());
    let modprobe =
        json!({"moduleName": "dummy", "parameters": ["numdummies=2"], "firmwarePath": "/firmware"});
    let config =
        json!({"kernelVersion": version, "inTreeModulesToRemove": ["veth", "absent"], "modprobe": modprobe});
    for (name, content) in
        [("init", INIT), ("config", &config.to_string()), ("tmp/firmware/blob.bin", "blob")]
    {
        scratch.write(&format!("root/{name}"), content).unwrap();
    }
    let mut pack = Command::new("sh");
    pack.args(["-ec", PACK, "sh"]).arg(&root).args([&version, env!("CARGO_BIN_EXE_plimsoll")]);
    run(pack.current_dir(scratch.path().join("root"))).exits(0);

    let mut qemu = Command::new("timeout");
    qemu.args([
        "300",
        "qemu-system-x86_64",
        "-accel",
        "tcg",
        "-m",
        "512",
        "-nographic",
        "-no-reboot",
        "-nic",
        "none",
    ]);
    qemu.args(["-append", "console=ttyS0 panic=-1 quiet", "-initrd"]).arg(scratch.path().join("initramfs"));
    let console = run(qemu.arg("-kernel").arg(root.join(format!("boot/vmlinuz-{version}")))).stdout();
    let states: Vec<&str> =
        console.lines().filter_map(|line| Some(line.split_once("STATE ")?.1.trim())).collect();
    let [loaded, again, another] = ["loaded 0", "again 0", "another-build 1"]
        .map(|step| format!("{step}: dummy / dummy0 dummy1 lo / blob.bin"));
    assert_eq!(
        states,
        ["start 0: veth / lo /", &loaded, &again, &another, "unloaded 0: / lo /"],
        "{console}"
    );
}
