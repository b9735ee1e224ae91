//! The watcher against a scripted server, on paused time.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::*;
use crate::k8s::memory::{MemoryBudget, MemoryBudgets};
use crate::k8s::patience::Patience;

/// Chunks, each after a number of seconds. An empty one only lets the time pass.
type Reply = Result<Vec<(u64, String)>, Error>;

#[derive(Clone)]
struct Scripted {
    replies: Rc<RefCell<VecDeque<Reply>>>,
    requests: Rc<RefCell<Vec<String>>>,
    memory: MemoryBudgets,
    is_http2: bool,
}

impl Server for Scripted {
    async fn stream(&self, _verb: &str, path: &str, _accept: &str) -> Result<Body, Error> {
        self.requests.borrow_mut().push(path.replace("&allowWatchBookmarks=true", ""));
        let chunks = self.replies.borrow_mut().pop_front().expect("the script has run out")?;
        let send = async |(seconds, text): (u64, String)| {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            Ok(Bytes::from(text))
        };
        Ok(stream::iter(chunks).then(send).boxed_local())
    }

    fn refusal_in(&self, _status: &[u8]) -> Error {
        Error::Transport("expired")
    }

    fn is_http2(&self) -> bool {
        self.is_http2
    }

    fn memory(&self) -> &MemoryBudgets {
        &self.memory
    }

    fn patience(&self) -> Patience {
        Patience::NONE
    }
}

struct Names;

impl Decoder for Names {
    type Item = String;

    fn list_item(&mut self, json: &[u8]) -> Result<String, Error> {
        Ok(crate::k8s::decode::parse::<Value>(json)?["name"].as_str().unwrap().to_owned())
    }

    fn heap_size(name: &String) -> usize {
        name.len()
    }
}

fn page(names: &[&str], resource_version: u32, next_page: &str) -> Reply {
    let items = Vec::from_iter(names.iter().map(|name| json!({"name": name})));
    let metadata = json!({"resourceVersion": resource_version.to_string(), "continue": next_page});
    Ok(vec![(0, json!({"metadata": metadata, "items": items}).to_string())])
}

fn event(seconds: u64, type_: &str, resource_version: u32) -> (u64, String) {
    let object = json!({"name": "a", "metadata": {"resourceVersion": resource_version.to_string()}});
    (seconds, format!("{}\n", json!({"type": type_, "object": object})))
}

fn silence(seconds: u64) -> (u64, String) {
    (seconds, String::new())
}

/// Watches last 30 s.
fn watcher(audit: Option<u64>, replies: impl IntoIterator<Item = Reply>) -> Watcher<Names, Scripted> {
    let server = Scripted {
        replies: Rc::new(RefCell::new(replies.into_iter().collect())),
        requests: Rc::default(),
        memory: MemoryBudgets { in_flight: MemoryBudget::new(1000, "1 kB"), ..MemoryBudgets::unlimited() },
        is_http2: true,
    };
    let timing = Timing { audit: audit.map(Duration::from_secs), ..Timing::guest(Duration::from_secs(60)) };
    Watcher::new(&server, "/x".into(), Names, timing)
}

/// The next changes, each with the second in which it came.
async fn changes(watcher: &mut Watcher<Names, Scripted>, count: usize) -> Vec<String> {
    let start = Instant::now();
    let mut seen = Vec::new();
    for _ in 0..count {
        let change = watcher.next().await;
        seen.push(format!("{} {change:?}", start.elapsed().as_secs()).replace('"', ""));
    }
    seen
}

#[tokio::test(start_paused = true)]
async fn a_consistent_list_is_paged_and_each_watch_resumes_where_the_last_ended() {
    let first_watch = Ok(vec![event(1, "DELETED", 6), event(1, "BOOKMARK", 7), silence(28)]);
    let second_watch = Ok(vec![event(5, "ADDED", 8)]);
    let mut watcher =
        watcher(None, [page(&["a"], 5, "more"), page(&["b"], 5, ""), first_watch, second_watch]);
    assert_eq!(
        changes(&mut watcher, 4).await,
        ["0 Listed([a, b])", "1 Deleted(a)", "30 Alive", "35 Applied(a)"]
    );
    assert_eq!(
        *watcher.server.requests.borrow(),
        [
            "/x?limit=2500",
            "/x?continue=more&limit=2500",
            "/x?resourceVersion=5&watch=true&timeoutSeconds=30",
            "/x?resourceVersion=7&watch=true&timeoutSeconds=30",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_broken_watch_fails_and_leads_to_a_new_list() {
    for (watch, second, failure) in [
        (Ok(vec![silence(900)]), 45, "Timeout"),
        (Ok(vec![event(10, "BOOKMARK", 6); 90]), 45, "Timeout"),
        (Ok(vec![silence(3)]), 3, "Transport(the server closed the watch early)"),
        (Ok(vec![(30, "{\"type".into())]), 30, "Transport(the server closed the watch early)"),
        (Ok(vec![event(2, "ERROR", 6)]), 2, "Transport(expired)"),
        (Ok(vec![event(2, "NOVEL", 6)]), 2, "Malformed(a watch event)"),
        (Ok(vec![(1, " ".repeat(2000)), silence(9)]), 1, "TooLarge(1 kB)"),
        (Err(Error::Timeout), 0, "Timeout"),
    ] {
        let mut watcher = watcher(None, [page(&[], 5, ""), watch, page(&["new"], 9, "")]);
        let expected = [format!("{second} Failed({failure})"), format!("{second} Listed([new])")];
        assert_eq!(changes(&mut watcher, 3).await[1..], expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_closed_amid_events_resumes_and_is_behind_until_it_reaches_the_present() {
    let resumed = Ok(vec![event(1, "MODIFIED", 7), event(1, "MODIFIED", 8)]);
    let script = [page(&[], 5, ""), Ok(vec![event(1, "ADDED", 6)]), page(&["a"], 8, "more"), resumed];
    let mut watcher = watcher(None, script).resuming();
    changes(&mut watcher, 2).await;
    for is_behind in [true, false] {
        assert_eq!(changes(&mut watcher, 1).await, ["1 Applied(a)"]);
        assert_eq!(watcher.is_catching_up(), is_behind);
    }
    assert_eq!(
        watcher.server.requests.borrow()[2..],
        ["/x?limit=1", "/x?resourceVersion=6&watch=true&timeoutSeconds=29"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_closed_again_keeps_its_first_target() {
    let closed_after = |resource_version| Ok(vec![event(1, "MODIFIED", resource_version)]);
    let script = [
        page(&[], 5, ""),
        closed_after(6),
        page(&[], 8, ""),
        closed_after(7),
        page(&[], 20, ""),
        closed_after(8),
    ];
    let mut watcher = watcher(None, script).resuming();
    changes(&mut watcher, 4).await;
    assert!(!watcher.is_catching_up());
}

#[tokio::test(start_paused = true)]
async fn a_closed_watch_that_cannot_be_shown_current_leads_to_a_new_list() {
    let busy = || Ok(vec![event(1, "ADDED", 6)]);
    let closed = "Failed(Transport(the server closed the watch early))";
    for (case, replies, events, second, failure) in [
        ("quiet", vec![Ok(vec![event(1, "ADDED", 6), silence(10)])], 1, 11, closed),
        ("restored", vec![busy(), page(&[], 4, "")], 1, 1, closed),
        ("no progress", vec![busy(), page(&[], 6, ""), busy()], 2, 2, closed),
        ("stalled cache", vec![busy(), page(&[], 8, ""), Ok(vec![silence(29)])], 1, 16, "Failed(Timeout)"),
    ] {
        let script = [vec![page(&[], 5, "")], replies, vec![page(&["new"], 9, "")]].concat();
        let seen = changes(&mut watcher(None, script).resuming(), events + 3).await;
        assert_eq!(seen[events + 1], format!("{second} {failure}"), "{case}");
        assert!(seen[events + 2].ends_with("Listed([new])"), "{case}: {seen:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_audited_server_proves_its_storage_unless_it_has_just_sent_an_event() {
    let busy = Ok(vec![event(29, "MODIFIED", 6), silence(1)]);
    let quiet_since_long = || Ok(vec![event(1, "MODIFIED", 7), silence(29)]);
    let script = [
        page(&[], 5, ""),
        busy,
        quiet_since_long(),
        page(&[], 7, ""),
        quiet_since_long(),
        Err(Error::Timeout),
    ];
    let seen = changes(&mut watcher(Some(600), script), 7).await;
    assert_eq!([&seen[2], &seen[4], &seen[6]], ["30 Alive", "60 Alive", "90 Failed(Timeout)"]);
}

#[tokio::test(start_paused = true)]
async fn the_next_watch_opens_during_the_storage_check_and_says_nothing_before_it() {
    let slow = |reply: Reply| reply.map(|chunks| [vec![silence(5)], chunks].concat());
    let malformed = "35 Failed(Malformed(a list or event with a resourceVersion))";
    for (check, watch, expected) in [
        (page(&[], 5, ""), Ok(vec![event(0, "ADDED", 6)]), ["35 Alive", "35 Applied(a)"]),
        (page(&[], 5, ""), Err(Error::Timeout), ["35 Alive", "35 Failed(Timeout)"]),
        (
            Ok(vec![(0, r#"{"items":[]}"#.into())]),
            Ok(vec![event(0, "ADDED", 6)]),
            [malformed, "35 Listed([])"],
        ),
    ] {
        // From a tick, the watch has its full length.
        sleep_until(batching::next_tick(Duration::from_secs(15))).await;
        let script = [page(&[], 5, ""), Ok(vec![silence(30)]), slow(check), watch, page(&[], 7, "")];
        let mut watcher = watcher(Some(600), script);
        let server = watcher.server.clone();
        let during_check = async {
            tokio::time::sleep(Duration::from_secs(31)).await;
            server.requests.borrow().len()
        };
        let (seen, requests) = tokio::join!(changes(&mut watcher, 3), during_check);
        assert_eq!(seen[1..], expected);
        assert_eq!(requests, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn over_http_1_the_next_watch_waits_for_the_storage_check() {
    let slow_check = page(&[], 5, "").map(|chunks| [vec![silence(5)], chunks].concat());
    let script = [page(&[], 5, ""), Ok(vec![silence(30)]), slow_check, Ok(vec![event(0, "ADDED", 6)])];
    let mut watcher = watcher(Some(600), script);
    watcher.server.is_http2 = false;
    assert_eq!(changes(&mut watcher, 2).await[1], "35 Alive");
    assert_eq!(watcher.server.requests.borrow().len(), 3);
    assert_eq!(changes(&mut watcher, 1).await, ["0 Applied(a)"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_was_closed_during_a_slow_storage_check_does_not_count_as_ending_on_time() {
    let slow_check = page(&[], 5, "").map(|chunks| [vec![silence(29)], chunks].concat());
    let script = [page(&[], 5, ""), Ok(vec![silence(30)]), slow_check, Ok(vec![]), Err(Error::Timeout)];
    let mut watcher = watcher(Some(600), script);
    assert_eq!(changes(&mut watcher, 3).await[1..], ["59 Alive", "59 Failed(Timeout)"]);
    assert!(watcher.server.requests.borrow()[4].contains("watch=true"));
}

#[tokio::test(start_paused = true)]
async fn an_audit_lists_again_at_the_end_of_a_watch() {
    let script = [page(&[], 5, ""), Ok(vec![silence(30)]), page(&[], 5, ""), page(&["missed"], 6, "")];
    assert_eq!(changes(&mut watcher(Some(10), script), 3).await[2], "30 Listed([missed])");
}

#[tokio::test(start_paused = true)]
async fn failing_lists_back_off_up_to_the_cap() {
    let mut watcher = watcher(None, vec![Err(Error::Timeout); 21]);
    changes(&mut watcher, 20).await;
    let start = Instant::now();
    watcher.next().await;
    assert!((15..=30).contains(&start.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn a_list_is_bounded_in_time_and_memory() {
    let mut watcher =
        watcher(None, [Ok(vec![silence(900)]), page(&["a"; 50], 5, ""), page(&["a"; 10], 5, "")]);
    let seen = changes(&mut watcher, 3).await;
    assert_eq!(seen[..2], ["60 Failed(Timeout)", "60 Failed(TooLarge(1 kB))"]);
    assert!(seen[2].contains("Listed"), "the failed list kept its memory: {seen:?}");
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_changes_only_reads_one_object_however_many_there_are() {
    let mut watcher = watcher(None, [page(&["a"], 5, "more"), Ok(vec![event(1, "ADDED", 6)])]).changes_only();
    assert_eq!(changes(&mut watcher, 2).await, ["0 Listed([])", "1 Applied(a)"]);
    assert_eq!(watcher.server.requests.borrow()[0], "/x?limit=1");
}

#[tokio::test(start_paused = true)]
async fn a_first_list_from_the_cache_is_no_older_than_its_first_page_and_is_soon_audited() {
    let first = [page(&["a"], 5, "more"), page(&["a", "cached"], 6, ""), page(&[], 6, "")];
    let audit = [Ok(vec![silence(30)]), page(&[], 6, ""), page(&["a"], 7, "more"), page(&["stored"], 7, "")];
    let mut watcher = watcher(Some(600), first.into_iter().chain(audit)).starting_from_cache();
    assert_eq!(
        changes(&mut watcher, 3).await,
        ["0 Listed([a, cached])", "30 Alive", "30 Listed([a, stored])"]
    );
    assert_eq!(
        *watcher.server.requests.borrow(),
        [
            "/x?limit=250",
            "/x?resourceVersion=5&resourceVersionMatch=NotOlderThan",
            "/x?fieldSelector=metadata.name%3Dplimsoll-storage-check&limit=1",
            "/x?resourceVersion=6&watch=true&timeoutSeconds=30",
            "/x?fieldSelector=metadata.name%3Dplimsoll-storage-check&limit=1",
            "/x?limit=2500",
            "/x?continue=more&limit=2500",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_is_ahead_of_a_restored_etcd_is_not_used() {
    let script = [page(&["old"], 5, "more"), page(&["new"], 10, ""), page(&[], 9, ""), page(&["old"], 9, "")];
    let seen = changes(&mut watcher(None, script).starting_from_cache(), 2).await;
    assert_eq!(seen, ["0 Failed(Malformed(from a cache that follows etcd))", "0 Listed([old])"]);
}

#[tokio::test(start_paused = true)]
async fn pages_complete_the_list_if_the_cache_does_not() {
    let script = [page(&["a"], 5, "more"), Err(Error::Timeout), page(&["b"], 5, "more"), page(&["c"], 5, "")];
    assert_eq!(changes(&mut watcher(None, script).starting_from_cache(), 1).await, ["0 Listed([a, b, c])"]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_is_shortened_to_end_on_a_shared_tick() {
    batching::aligned(Duration::ZERO);
    tokio::time::sleep(Duration::from_secs(4)).await;
    let mut watcher = watcher(None, [page(&[], 5, ""), Ok(vec![silence(26)]), Ok(vec![silence(30)])]);
    assert_eq!(changes(&mut watcher, 3).await[1..], ["26 Alive", "56 Alive"]);
    assert!(watcher.server.requests.borrow()[1].ends_with("timeoutSeconds=26"));
}
