use paceline::Profile;
use paceline::webhook::Event;
use serde_json::{Value, json};

use super::*;

const DAY: Duration = Duration::from_secs(86_400);

fn pushed(id: &str, time: u32, kind: &str, data: &Value) -> Arrival {
    let body =
        json!({"webhook_id": id, "timestamp": time, "event_type": kind, "data": data}).to_string();
    let event = Event::trusted(
        &paceline::webhook::scheme_of(&Profile::named("novavms").unwrap()).unwrap(),
        body.as_bytes(),
    );
    Arrival { event, headers: Vec::new(), body: body.into(), listed_id: None }
}

fn listed(record: &Value) -> Arrival {
    let scheme = paceline::webhook::scheme_of(&Profile::named("novavms").unwrap()).unwrap();
    crate::catch_up::arrival(&scheme, record["id"].as_str().unwrap().into(), &record.to_string())
}

async fn news(arrivals: Vec<Arrival>) -> Vec<bool> {
    let directory = tempfile::tempdir().unwrap();
    let inbox = Inbox::open(&directory.path().join("inbox"), Retention::default()).unwrap();
    let landings = inbox.add(arrivals, SystemTime::now()).await.unwrap();
    landings.into_iter().map(|admission| admission == Admission::New).collect()
}

#[tokio::test]
async fn a_retry_is_known_whichever_of_its_id_and_time_changes() {
    let (alert, offline) = (json!({"alert_id": "a"}), json!({"id": "camera", "status": "offline"}));
    let arrivals = vec![
        pushed("1", 10, "alert", &alert),
        pushed("1", 70, "alert", &alert),
        pushed("2", 10, "alert", &alert),
        pushed("3", 370, "alert", &alert),
        pushed("4", 10, "camera_status", &offline),
        pushed("5", 10, "camera_status", &offline),
        pushed("6", 900, "camera_status", &offline),
    ];
    assert_eq!(news(arrivals).await, [true, false, false, false, true, false, true]);
}

#[tokio::test]
async fn the_list_and_the_webhooks_repeat_nothing_of_each_other_and_lose_no_change() {
    let record = |id: &str| json!({"id": id, "camera": 1, "starred": false});
    let data = |id: &str, starred: bool| json!({"event_id": id, "starred": starred});
    let arrivals = vec![
        pushed("1", 1, "event", &data("a", false)),
        listed(&record("a")),
        listed(&record("b")),
        listed(&record("b")),
        pushed("2", 2, "event", &data("b", false)),
        pushed("3", 3, "event", &data("b", true)),
        listed(&record("c")),
        pushed("4", 4, "event", &data("c", true)),
    ];
    assert_eq!(news(arrivals).await, [true, false, true, false, false, true, true, true]);
}

#[tokio::test]
async fn news_of_a_listed_thing_is_no_repeat_however_little_it_says() {
    let scheme = paceline::webhook::scheme_of(&Profile::named("standard").unwrap()).unwrap();
    let pushed = |body: Value| {
        let body = body.to_string();
        Arrival {
            event: Event::trusted(&scheme, body.as_bytes()),
            headers: Vec::new(),
            body: body.into(),
            listed_id: None,
        }
    };
    let listed = |id: &str| {
        crate::catch_up::arrival(
            &scheme,
            id.into(),
            &json!({"id": id, "status": "new"}).to_string(),
        )
    };
    let arrivals = vec![
        listed("a"),
        pushed(json!({"id": "a", "status": "done"})),
        listed("b"),
        pushed(json!({"type": "contact.deleted", "data": {"id": "b"}})),
        listed("c"),
        pushed(json!({"type": "contact.created", "data": {"id": "c"}})),
    ];
    assert_eq!(news(arrivals).await, [true, true, true, true, true, false]);
}

#[tokio::test]
async fn retention_drops_only_what_was_delivered_and_a_full_inbox_takes_no_more() {
    let directory = tempfile::tempdir().unwrap();
    let retention = Retention { keep: DAY, max_bytes: 1 << 20 };
    let (inbox, now) =
        (Inbox::open(&directory.path().join("inbox"), retention).unwrap(), SystemTime::now());
    let event = |n: u32, size| pushed(&n.to_string(), n, "camera_status", &json!("x".repeat(size)));
    inbox.add(vec![event(1, 1), event(2, 1), event(3, 1)], now).await.unwrap();
    inbox.mark(vec![1], State::Delivered, now, None).await.unwrap();
    inbox.mark(vec![2], State::Failed, now, None).await.unwrap();
    let kept = async |days| {
        inbox.prune(now + DAY * days / 2).await.unwrap();
        inbox.after(0).await.unwrap().iter().map(|event| event.seq).collect::<Vec<_>>()
    };
    assert_eq!((kept(1).await, kept(3).await), (vec![1, 2, 3], vec![2, 3]));
    assert_eq!(inbox.add(vec![event(1, 1)], now).await.unwrap(), [Admission::Repeat]);
    assert_eq!(kept(1000).await, [2, 3]);
    assert!(inbox.forgotten_before().await.unwrap().is_some());

    let landings = inbox.add((10..14).map(|n| event(n, 400_000)).collect(), now).await.unwrap();
    assert_eq!(landings, [Admission::New, Admission::New, Admission::Full, Admission::Full]);
    assert_eq!(kept(1000).await.len(), 4);
}
