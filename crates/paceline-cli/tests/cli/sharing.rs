use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::*;

async fn quotas(scratch: &Scratch) -> Vec<Value> {
    serde_json::from_str(&scratch.run("status --json").await.exits(0).stdout).unwrap()
}

async fn until_status(scratch: &Scratch, holds: impl Fn(&Value) -> bool) -> Value {
    for _ in 0..600 {
        if let Some(quota) = quotas(scratch).await.into_iter().find(&holds) {
            return quota;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("it never held: {:?}", quotas(scratch).await);
}

fn daily(size: usize) -> impl FnMut(&Seen) -> axum::response::Response {
    move |seen| {
        let left = size.saturating_sub(seen.index + 1);
        let response = json(if seen.index < size { 200 } else { 429 }, "{}");
        with(response, "ratelimit", format!("limit={size}, remaining={left}, reset=80000"))
    }
}

#[tokio::test]
async fn one_refusal_pauses_every_process_until_an_operator_clears_it() {
    let api = Mock::start(|seen| match seen.index {
        0 => with(json(429, "{}"), "retry-after", 600),
        _ => json(200, "{}"),
    })
    .await;
    let scratch = Scratch::new();
    scratch.write("in", format!("{}/a\n", api.url).repeat(5));
    let senders: Vec<_> = (0..3).map(|_| scratch.start("send in --bearer-env TOKEN")).collect();
    let quota = until_status(&scratch, |it| it["waiting"] == 15 && it["pause"].is_object()).await;
    assert_eq!((&quota["processes"], &quota["pause"]["reason"]), (&3.into(), &"refused".into()));
    let shown = scratch.run("status").await.exits(0).stdout;
    assert!(shown.contains(&api.url) && shown.contains("the API refused a request"), "{shown}");
    assert_eq!(api.count(), 1);
    assert!(!scratch.state().contains("HUSH"));

    scratch.run("send in").await.exits(0);
    scratch.run("status --clear-pause").await.exits(2).says("name one of these");
    scratch.run(&format!("status --clear-pause {}", quota["id"].as_str().unwrap())).await.exits(0);
    for sender in senders {
        assert_eq!(finish(sender).await.exits(0).count("ok"), 5);
    }
}

#[tokio::test]
async fn a_budget_and_its_reserve_outlast_the_process() {
    let api = Mock::start(daily(100)).await;
    let scratch = Scratch::new();
    scratch.write("in", format!("{}/a\n", api.url).repeat(50));
    scratch.run("send in --reserve 30%").await.exits(0);
    assert_eq!(scratch.run("send in --reserve 30%").await.exits(75).count("ok"), 20);
    assert_eq!(scratch.run("send in --reserve 30%").await.exits(75).count("ok"), 20);
    assert_eq!(api.count(), 70);
    assert_eq!(quotas(&scratch).await[0]["limits"][0]["remaining"], 30.0);
    assert_eq!(scratch.run("send in").await.exits(75).count("ok"), 49);
    scratch.run("status --forget").await.exits(0);
    assert_eq!(quotas(&scratch).await[0]["limits"], serde_json::json!([]));
}

#[tokio::test]
async fn a_frozen_process_gives_up_its_slot_and_a_slow_one_keeps_it() {
    let api = Mock::slow(Duration::from_secs(5), |_| json(200, "{}")).await;
    let scratch = Scratch::new();
    scratch.write("in", format!("{}/a\n", api.url));
    let (slow, started) = (scratch.start("send in --slots 1"), Instant::now());
    until(|| api.count() == 1).await;
    let frozen = scratch.start("send in --slots 1");
    until(|| api.count() == 2).await;
    assert!(started.elapsed() >= Duration::from_secs(5));
    finish(slow).await.exits(0);
    signal(&frozen, "STOP");
    scratch.run("send in --slots 1").await.exits(0);
    signal(&frozen, "CONT");
    finish(frozen).await.exits(0);
    assert_eq!(api.count(), 3);
}

#[tokio::test]
async fn a_store_that_is_down_is_warned_of_once_or_stops_the_run() {
    let api = Mock::start(|_| json(200, "{}")).await;
    let nowhere = listen().await.1.replace("http://", "redis://:HUSH@");
    let scratch = Scratch::new();
    scratch.write("in", format!("{}/a\n", api.url).repeat(20));
    let stopped = scratch.run(&format!("send in --store {nowhere} --require-store")).await;
    let stopped = stopped.exits(1).says("the store at redis://127.0.0.1");
    assert_eq!((stopped.count("unsent"), api.count()), (20, 0));
    let alone = scratch.run(&format!("send in --store {nowhere}")).await.exits(0);
    assert_eq!(alone.stderr.matches("keeps to its share").count(), 1);
    let unread =
        scratch.run("send in --store cache:HUSH@host:6379").await.exits(2).says("redis://");
    assert!(
        [stopped, alone, unread]
            .iter()
            .all(|ran| !(ran.stderr.clone() + &ran.stdout).contains("HUSH"))
    );
}

#[tokio::test]
async fn a_damaged_or_unwritable_state_directory_stops_nothing() {
    let api = Mock::start(daily(1000)).await;
    let scratch = Scratch::new();
    scratch.write("in", format!("{}/a\n", api.url));
    scratch.write("state", "a file");
    scratch.run("send in").await.exits(0).says("counts alone");
    std::fs::remove_file(scratch.path("state")).unwrap();
    scratch.run("send in").await.exits(0);
    let folder =
        scratch.path("state/quotas-2").join(quotas(&scratch).await[0]["id"].as_str().unwrap());
    for file in std::fs::read_dir(folder).unwrap() {
        std::fs::write(file.unwrap().path(), "\u{1}damaged").unwrap();
    }
    scratch.run("send in").await.exits(0);
    assert_eq!(quotas(&scratch).await[0]["limits"][0]["remaining"], 997.0);
}
