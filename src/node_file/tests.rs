use super::*;
use crate::k8s::yaml;

const TABLE: &str = "NAME   STATUS                     ROLES    AGE   VERSION\n\
                     a      Ready,SchedulingDisabled   <none>   3d    v1.30.4\n\
                     b      NotReady                   worker   5m2s  \n";
const YAML: &str = "apiVersion: v1\nitems:\n- kind: Node\n  metadata:\n    name: a\n  status:\n    nodeInfo:\n      kubeletVersion: v1.30.4\n\
                    - kind: Node\n  metadata:\n    name: b\n  status:\n    nodeInfo:\n      kubeletVersion: \"\"\nkind: List\n";

fn versions(bytes: &[u8]) -> Result<Vec<String>> {
    Ok(read(bytes, &NodeRules::default())?
        .iter()
        .map(|node| format!("{}={}", node.name, node.version))
        .collect())
}

#[test]
fn a_file_as_people_save_it_reads_as_a_clean_one() {
    let json = serde_json::to_string_pretty(&yaml::documents(YAML).unwrap()[0]).unwrap() + "\n";
    for clean in [TABLE, TABLE.split_once('\n').unwrap().1, YAML, &json] {
        let utf16 = |order: fn(u16) -> [u8; 2]| {
            format!("\u{feff}{clean}").encode_utf16().flat_map(order).collect::<Vec<u8>>()
        };
        for saved in [
            clean.into(),
            format!("\x1b[1;32m{}", clean.replace('\n', "\x1b[0m\n")).into(),
            clean.replace('\n', "\r\n").into(),
            clean.replace('\n', "\r").into(),
            format!("Warning: old token\nE0820 20:21:17.133786 1751 memcache.go:121] no list\n{clean}")
                .into(),
            format!("~~~sh\n[root@m ~]# kubectl get nodes\n{clean}~~~\n").into(),
            format!("\u{feff}{clean}\u{feff}").into(),
            format!("\u{feff}\n\n{}", clean.replace('\n', "\n\n")).into(),
            format!("me@host:~$ kubectl get nodes -o wide\n{clean}me@host:~$ ").into(),
            format!("```\nPS C:\\Users\\me> oc.exe get no\n{clean}PS C:\\Users\\me>\n```").into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            utf16(u16::to_le_bytes)[2..].to_vec(),
        ] {
            assert_eq!(versions(&saved).unwrap(), ["a=v1.30.4", "b="], "{}", String::from_utf8_lossy(&saved));
        }
    }
}

#[test]
fn a_table_may_stand_between_any_prompts() {
    assert_eq!(versions(format!("  me@h:~$ kgno\n{TABLE}➜  ~").as_bytes()).unwrap(), ["a=v1.30.4", "b="]);
}

#[test]
fn an_address_in_a_wide_table_is_no_version() {
    assert_eq!(versions(b"b Ready <none> 3d 10.32.0.1 <none> Linux 6.1 containerd://2\n").unwrap(), ["b="]);
}

#[test]
fn what_is_not_a_whole_list_of_nodes_is_refused_with_its_cause() {
    for (text, cause) in [
        (" \n", "it is empty"),
        ("# NAME VERSION\n# a v1.30.0\n", "each of its lines is commented out"),
        ("// saved today\n{\"kind\": \"Node\"}", "line 1 has a comment"),
        ("{\n  // saved today\n  \"kind\": \"Node\"}", "line 2 has a comment"),
        ("{\"apiVersion\": \"v1\", /* old */ \"kind\": \"Node\"}", "line 1 has a comment"),
        ("kind:\u{a0}Node\n", "line 1 has a no-break space"),
        ("kind: Node\nmetadata:\n\u{a0}\u{a0}name: a\n", "line 3 has a no-break space"),
        ("items:\n-\u{a0}kind: Node\n", "line 2 has a no-break space"),
        ("NAME STATUS ROLES AGE VERSION\n", "no nodes"),
        ("NAME READY STATUS RESTARTS AGE\nweb 1/1 Running 0 3d\n", "line 1"),
        ("a Ready <none> 3d v1.33.0\nError from server: timeout\n", "line 2"),
        ("a Ready <none> 3d v1.33.0\nb Ready <none> 3d\n", "cut off"),
        ("a Ready <none> 3d v1.33.0 b Unknown <none> 3d v1.20.0\n", "more than one node"),
        ("```a Ready <none> 3d v1.20.0\nb Ready <none> 3d v1.33.0\n", "line 1"),
        ("a Ready <none> 3d <none> v1.20.0\n", "which column"),
        ("NAME STATUS ROLES AGE VERSION APP\na Ready <none> 3d 1.40.0\n", "which column"),
        ("a Ready <none> 3d v1.33.0\n# b Ready <none> 3d v1.20.0\n", "line 2"),
        ("a Ready <none> 3d v1.33.0\na Ready <none> 3d v1.20.0\n", "twice"),
        (YAML.trim_end_matches("kind: List\n"), "cut off"),
        (r#"{"kind":"List","items":[{"kind":"Pod"}]}"#, "not a Node"),
        (r#"{"kind":"List","items":[]}"#, "no nodes"),
        (r#"{"kind":"List","items":["#, "invalid JSON"),
        (r#"{"kind":"NodeList","metadata":{"continue":"x"},"items":[]}"#, "one page"),
        ("just: 1\n---\n7", "no kind"),
    ] {
        let error = format!("{:#}", versions(text.as_bytes()).unwrap_err());
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn any_table_with_a_name_and_a_version_is_read_by_its_header() {
    for (text, expected) in [
        ("NAME   VERSION\na      v1.30.4\nb      \n", "a=v1.30.4 b="),
        ("VERSION NAME\nv1.30.4 a\n<none> b\n", "a=v1.30.4 b="),
        ("Name\tVersion\na\tv1.30.4\n", "a=v1.30.4"),
        ("  PS:\\> kubectl get nodes\n  NAME STATUS AGE VERSION\n  a Ready 11m v1.6.4\n", "a=v1.6.4"),
        ("NAME   OS             VERSION   APP\na      Ubuntu 22.04   v1.30.4   v1.40.0\n", "a=v1.30.4"),
        ("NAME OS VERSION\na Ubuntu 22.04.1 LTS v1.30.4\n", "a=v1.30.4"),
        ("NAME   APP VERSION   VERSION\na      v1.40.0       v1.30.4\n", "a=v1.30.4"),
        ("NAME   VERSION   CPU\na      v1.30.4   45%\nme@h:~$ \n", "a=v1.30.4"),
        ("NAME STATUS ROLES AGE VERSION VERSION\na Ready <none> 3d v1.30.4 v1.40.0\n", "a=v1.30.4"),
        ("NAME STATUS ROLES AGE VERSION ZONE\na Ready <none> 3d v1.30.4\n", "a=v1.30.4"),
        (
            "NAME   STATUS    ROLES    AGE   VERSION   TARGET\na      Unknown   <none>   12d             v1.33.0\n",
            "a=",
        ),
        (
            "NAME STATUS ROLES AGE VERSION\nnode/a Ready <none> 3d v1.30.4\nWIN-1 Ready <none> 3d v1.29.0\n",
            "WIN-1=v1.29.0 a=v1.30.4",
        ),
        (
            "NAME VERSION\n*** v1.30.4\n*** v1.29.0\nip-x-x v1.30.4\nip-x-x v1.30.4\n",
            "***=v1.30.4 *** (line 3)=v1.29.0 ip-x-x=v1.30.4 ip-x-x (line 5)=v1.30.4",
        ),
        ("[10:00:00] NAME   VERSION\n[10:00:00] a      v1.30.4\n", "a=v1.30.4"),
        ("NAME STATUS ROLES AGE VERSION ZONE 3D\na NotReady <none> 3d v1.30.4\n\x1a", "a=v1.30.4"),
        ("Name   Version\n----   -------\na      v1.30.4\n<b>    v1.28.x\n", "<b>=v1.28.x a=v1.30.4"),
        // Above the header.
        ("status: ok\n • Ready after 18s\nUpgrading to v1.31.0\nNAME VERSION\na v1.30.4\n", "a=v1.30.4"),
        (
            "== dev ==\nNAME VERSION\na v1.30.4\nContext prod\nNAME VERSION\nb v1.29.0\n",
            "a=v1.30.4 b=v1.29.0",
        ),
        (
            "Output:\n---\nServer Version: v1.31.0\nAll nodes are Ready\nNAME VERSION\na v1.30.4\n",
            "a=v1.30.4",
        ),
        ("Kubernetes v1.31.0\nNAME STATUS ROLES AGE VERSION\na Ready <none> 3d v1.30.4\n", "a=v1.30.4"),
        ("a v1.20.0\nNAME VERSION\nz v1.30.4\n", "a=v1.20.0 z=v1.30.4"),
        (
            "a Ready <none> 3d v1.20.0\nNAME STATUS ROLES AGE VERSION\nz Ready <none> 3d v1.30.4\n",
            "a=v1.20.0 z=v1.30.4",
        ),
    ] {
        let read = versions(text.as_bytes()).map(|nodes| nodes.join(" ")).map_err(|error| error.to_string());
        assert_eq!(read, Ok(expected.into()), "{text}");
    }
}

#[test]
fn no_node_is_dropped_and_no_other_column_is_the_version() {
    for (text, cause) in [
        (
            "NAME STATUS ROLES AGE VERSION a Ready <none> 3d v1.20.0\nb Ready <none> 3d v1.33.0\n",
            "header and a row",
        ),
        ("NAME VERSION a v1.20.0\nb v1.33.0\n", "line 1"),
        ("NAME VERSION\na v1.33.0 b v1.20.0\n", "line 2"),
        ("NAME STATUS ROLES AGE VERSION TARGET\na Unknown <none> 3d v1.33.0\n", "which column"),
        ("NAME VERSION TARGET\na v1.33.0\n", "which column"),
        ("NAME VERSION VERSION\na v1.33.0 v1.20.0\n", "two VERSION"),
        ("NAME   KERNEL VERSION\na      5.15.0\n", "line 1"),
        ("NAME   VERSION   AVAILABLE\ndns    4.15.0    True\n", "not one of Kubernetes"),
        ("NAME VERSION\nmachine/a v1.33.0\n", "line 2"),
        ("NAME   VERSION\na\nv1.20.0\nb      v1.33.0\n", "line 2"),
        ("NAME   VERSION\n# a    v1.20.0\nb      v1.33.0\n", "line 2"),
        ("> a Ready <none> 3d v1.20.0\nNAME STATUS ROLES AGE VERSION\nb Ready <none> 3d v1.33.0\n", "line 1"),
        ("Output:\nNAME READY AGE\nweb 1/1 3d\n", "not a row"),
        ("NAME KUBELET\na v1.20.0\nNAME STATUS ROLES AGE VERSION\nb Ready <none> 3d v1.33.0\n", "line 2"),
        ("NAME VERSION\nb v1.33.0\na v1.20.0 me@h:~$ kubectl get pods\n", "line 3"),
        ("NAME ZONE VERSION TARGET OS\na v1.20.0 v1.33.0 Ubuntu 22.04\n", "which column"),
        (&format!("{NODE}\n{{\"name\": \"b\", \"version\": \"v1.20.0\"}}"), "no kind"),
        (&format!("{NODE}\nprod> {NODE}\n"), "invalid JSON"),
        ("Name:   a\nRoles:  <none>\n", "kubectl describe"),
    ] {
        let error = format!("{:#}", versions(text.as_bytes()).expect_err(text));
        assert!(error.contains(cause), "{text}: {error}");
    }
}

const NODE: &str =
    r#"{"metadata":{"name":"a","labels":null},"status":{"nodeInfo":{"kubeletVersion":"v1.30.4"}}}"#;

#[test]
fn json_needs_no_kind_and_documents_may_follow_each_other() {
    let other = NODE.replace("\"a\"", "\"b\"").replace("v1.30.4", "");
    let comments = "# a licence\n".repeat(2000);
    for text in [
        format!(r#"{{"items":[{NODE},{other}]}}"#),
        format!("[{NODE},{other}]"),
        format!("{NODE}{other}"),
        format!("{NODE}\n---\n{other}\n---\n"),
        format!("{{kind: List, items: [{NODE}, {other}]}}"),
        format!("%YAML 1.2\n---\n{comments}{YAML}{comments}---\n---\n{YAML}...\n{YAML}"),
        format!("apiVersion: v0\n{}", YAML.replace("name: b", "name: b\n    labels: {x: p, x: q}")),
    ] {
        assert_eq!(versions(text.as_bytes()).expect(&text), ["a=v1.30.4", "b="], "{text}");
    }
}

/// `odd` stands among each node's images.
fn yaml_with_images(odd: &str) -> String {
    let image =
        "    - names:\n      - example.com/a@sha256:00\n      - example.com/a:v1\n      sizeBytes: 5\n";
    YAML.replace("  status:\n", &format!("  status:\n    images:\n{image}{image}{odd}{image}"))
}

#[test]
fn images_change_neither_the_nodes_nor_the_line_of_an_error() {
    for odd in ["", "    - names: null\n      sizeBytes: 1\n", "    - names:\n      - '<none>'\n"] {
        let text = yaml_with_images(odd);
        assert_eq!(versions(text.as_bytes()).expect(&text), ["a=v1.30.4", "b="], "{text}");
        let error = versions(format!("{text}a: b: c\n").as_bytes()).unwrap_err().to_string();
        assert!(error.contains(&format!("line {}:", text.lines().count() + 1)), "{error}");
    }
}

#[test]
fn a_repeated_key_that_would_lose_nodes_is_refused() {
    for text in [
        YAML.repeat(2),
        YAML.replacen("- kind: Node\n  metadata:\n    name: b", "  metadata:\n    name: b", 1),
        format!(r#"{{"items":[{NODE}],"items":[]}}"#),
        NODE.replace(r#""v1.30.4""#, r#""v1.20.0","kubeletVersion":"v1.30.4""#),
    ] {
        let error = versions(text.as_bytes()).expect_err(&text).to_string();
        assert!(error.starts_with("it repeats the key"), "{text}: {error}");
    }
}

#[test]
fn an_error_from_kubectl_means_an_incomplete_list_in_any_format() {
    for list in [TABLE, YAML, &format!("{NODE}\n")] {
        for line in [
            "error: unexpected EOF\n",
            "Error from server (Expired): too old\n",
            "kubectl : error: no\n",
            "[2024-05-01 10:00:00] Error in configuration: no\n",
        ] {
            for text in [format!("{list}{line}"), format!("{line}{list}")] {
                let error = versions(text.as_bytes()).expect_err(&text).to_string();
                assert!(
                    error.contains("an error from kubectl, so the list is incomplete"),
                    "{text}: {error}"
                );
            }
        }
    }
}

#[test]
fn an_endless_input_ends_at_a_limit_that_is_named() {
    for (start, byte, cause) in [
        ("{\"items\": [\"", b'x', "8 MiB"),
        ("items:\n#", b'x', "8 MiB"),
        ("NAME VERSION\n", b'x', "1 MiB"),
        ("", 0, "NUL"),
    ] {
        let error = read(start.as_bytes().chain(std::io::repeat(byte)), &NodeRules::default())
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{start}: {error}");
    }
}

#[test]
fn a_line_longer_than_any_buffer_loses_no_node() {
    let nodes = (0..15_000).map(|n| NODE.replace("\"a\"", &format!("\"n{n}\"")));
    let text = format!("{{\"items\":[{}]}}", Vec::from_iter(nodes).join(","));
    assert!(text.len() > lines::MAX_PART_BYTES);
    assert_eq!(read(text.as_bytes(), &NodeRules::default()).unwrap().len(), 15_000);
}

#[test]
fn fuzz_node_files() {
    let json = serde_json::to_string_pretty(&yaml::documents(YAML).unwrap()[0]).unwrap();
    plimsoll_testbed::fuzz(&[TABLE, YAML, &json], |bytes| match read(bytes, &NodeRules::default()) {
        Ok(nodes) => {
            assert!(nodes.iter().all(|node| !node.name.is_empty()));
            !nodes.is_empty()
        }
        Err(error) => {
            assert!(!format!("{error:#}").contains(['\x1b', '\0']), "{error:#}");
            false
        }
    });
}

/// Lines are skipped only under the key `images`, and the reader ignores both that key and this other one.
#[test]
fn fuzz_skipped_images() {
    plimsoll_testbed::fuzz(&[&yaml_with_images("")], |bytes| {
        let Ok(text) = std::str::from_utf8(bytes) else { return false };
        let renamed = |nodes: Vec<String>| nodes.join(" ").replace("images", "photos");
        let skipped = versions(bytes).ok().map(renamed);
        let whole = versions(text.replace("images", "photos").as_bytes()).ok().map(renamed);
        // Damage among the images can make either one an error. Other nodes would be a fault.
        skipped.zip(whole).inspect(|(skipped, whole)| assert_eq!(skipped, whole)).is_some()
    });
}
