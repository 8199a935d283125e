//! Dropped futures, deadlines and stops.

use paceline::{ErrorKind, Options, Pacer};

use crate::mock::*;

fn one_a_second() -> Api {
    Api::with(Pacer::builder().limit("1/s".parse().unwrap()), |_| reply(200))
}

#[tokio::test(start_paused = true)]
async fn cancelled_requests_use_no_quota() {
    let api = one_a_second();
    api.get().await.unwrap();
    let mut calls: Vec<_> = (0..200).map(|_| tokio::spawn(api.get())).collect();
    sleep(0.5).await;
    let survivor = calls.pop().unwrap();
    calls.iter().for_each(tokio::task::JoinHandle::abort);
    survivor.await.unwrap().unwrap();
    assert!(matches!(api.times()[..], [_, second] if second < 1.1));
}

#[tokio::test(start_paused = true)]
async fn a_cancelled_probe_hands_over_its_role() {
    let api = Api::new(|seen| match seen.index {
        0 => reply(429).header("retry-after", 2),
        1 => reply(200).after(50.0),
        _ => reply(200),
    });
    let probe = tokio::spawn(api.get());
    let follower = tokio::spawn(api.get());
    sleep(2.7).await;
    assert_eq!(api.seen().len(), 2);
    probe.abort();
    follower.await.unwrap().unwrap();
    assert!(api.now() < 2.8);
}

#[tokio::test(start_paused = true)]
async fn a_drop_at_any_moment_leaves_nothing_held() {
    let api = Api::with(Pacer::builder().concurrency(1), |seen| match seen.index % 3 {
        0 => reply(500).after(0.1),
        _ => reply(200).after(0.1),
    });
    for step in 0..60 {
        let calls = futures_util::future::join(api.get(), api.get());
        let _ = tokio::time::timeout(seconds(f64::from(step) * 0.02), calls).await;
        let status = &api.pacer.status()[0];
        assert_eq!((status.in_flight, status.waiting), (0, 0), "dropped at step {step}");
    }
    api.get_all(3).await;
}

#[tokio::test(start_paused = true)]
async fn a_deadline_covers_the_queue_and_the_attempt() {
    let soon = || Options::new().deadline(seconds(3.5));
    let api = one_a_second();
    let calls: Vec<_> = (0..10).map(|_| tokio::spawn(api.get_with(URL, soon()))).collect();
    let mut served = 0;
    for call in calls {
        served += usize::from(call.await.unwrap().is_ok());
    }
    assert!(served == 4 && api.now() <= 3.5);

    let api = Api::new(|_| reply(200).after(30.0));
    assert_eq!(api.get_with(URL, soon()).await.unwrap_err().kind(), ErrorKind::Deadline);
    assert_eq!(api.post(soon()).await.unwrap_err().kind(), ErrorKind::UnknownOutcome);
    assert!(api.now() < 7.1);
}

#[tokio::test(start_paused = true)]
async fn a_stop_finishes_what_is_in_flight_and_sends_no_more() {
    let api = Api::with(Pacer::builder().concurrency(1), |_| reply(200).after(0.5));
    let calls = [(); 3].map(|()| tokio::spawn(api.post(Options::new())));
    sleep(0.1).await;
    api.pacer.stop();
    let mut kinds = Vec::new();
    for call in calls {
        kinds.push(call.await.unwrap().err().map(|error| error.kind()));
    }
    assert_eq!(kinds, [None, Some(ErrorKind::Stopped), Some(ErrorKind::Stopped)]);
    assert_eq!(api.seen().len(), 1);
}
