//! The client's throughput beside bare reqwest's, when nothing limits.
//!
//! The two take turns against one loopback server, and the median ratio of the pairs is reported.

use std::time::{Duration, Instant};

use axum::Router;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

const WORKERS: usize = 32;
const TURN: Duration = Duration::from_millis(300);
const PAIRS: usize = 21;

fn single_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Serves on a thread of its own, with a quota that never runs out under `/quota`.
fn serve() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let json = ("content-type", "application/json");
    let left = std::sync::Arc::new(std::sync::atomic::AtomicU64::new(999_999_999));
    let quota = move || async move {
        let left = left.fetch_sub(1, std::sync::atomic::Ordering::Relaxed);
        let fixed = [json, ("x-ratelimit-limit", "1000000000"), ("x-ratelimit-reset", "3600")];
        (fixed, [("x-ratelimit-remaining", left.to_string())], r#"{"ok":true}"#)
    };
    let routes = Router::new().route("/quota", axum::routing::get(quota));
    let routes = routes.fallback(move || async move { ([json], r#"{"ok":true}"#) });
    let serving = async { axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).await };
    std::thread::spawn(|| single_thread().block_on(serving));
    url
}

async fn rate<F: Future<Output = ()> + Send>(
    time: Duration,
    call: impl Fn() -> F + Clone + Send + 'static,
) -> f64 {
    let started = Instant::now();
    let worker = |_| {
        let call = call.clone();
        async move {
            let mut count = 0.0;
            while started.elapsed() < time {
                call().await;
                count += 1.0;
            }
            count
        }
    };
    let counts = JoinSet::from_iter((0..WORKERS).map(worker)).join_all().await;
    counts.iter().sum::<f64>() / started.elapsed().as_secs_f64()
}

async fn compare(name: &str, url: &'static str) {
    let bare: &reqwest::Client = Box::leak(Box::default());
    let paced: &paceline::Client = Box::leak(Box::new(paceline::Client::new().unwrap()));
    let bare =
        move || async move { drop(bare.get(url).send().await.unwrap().bytes().await.unwrap()) };
    let paced = move || async move { drop(paced.get(url).send().await.unwrap()) };
    // An unknown API is approached gradually, and that first second is not what is measured here.
    rate(Duration::from_secs(2), paced).await;
    let mut pairs = Vec::new();
    for _ in 0..PAIRS {
        pairs.push((rate(TURN, bare).await, rate(TURN, paced).await));
    }
    pairs.sort_by(|a, b| (a.1 / a.0).total_cmp(&(b.1 / b.0)));
    let (bare, paced) = pairs[PAIRS / 2];
    println!(
        "{name}: {:.3} of bare reqwest ({paced:.0} against {bare:.0} requests/s)",
        paced / bare
    );
}

fn main() {
    let url = serve();
    single_thread().block_on(async {
        compare("no quota headers", format!("{url}/items/1").leak()).await;
        compare("with quota headers", format!("{url}/quota").leak()).await;
    });
}
