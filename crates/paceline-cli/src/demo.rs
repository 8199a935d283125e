//! `paceline demo`: one job, sent by Paceline and by two usual retry loops, each to its own sandbox.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use paceline::{Client, Connections, Pacer};
use paceline_sandbox::{Algorithm, Api, Config, Policy, Sandbox};
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::progress::{Count, Progress, TICK, say};

const PEOPLE: usize = 140;
const WORKERS: usize = 32;
const LIMIT: u64 = 20;
const WINDOW: Duration = Duration::from_secs(2);
const TOKEN: &str = "ak_demo";

/// What a hand-written loop does after a 429.
#[derive(Clone, Copy)]
enum Retry {
    /// Waits as `Retry-After` says, and gives up after two retries, as many SDKs do by default.
    Twice,
    /// Waits 100 ms, and never gives up.
    Forever,
}

pub(crate) async fn run() -> Result<Exit> {
    say(&format!(
        "Three clients each create {PEOPLE} people, {WORKERS} at a time. Each has a stand-in API on \
         this machine\nthat allows {LIMIT} requests per {} s, and none is told that limit.",
        WINDOW.as_secs()
    ));
    let config = Config {
        policy: Policy::new(Algorithm::TokenBucket, LIMIT, WINDOW),
        latency: Duration::from_millis(20),
        ..Config::new(Api::Norbelys)
    };
    let start = || Sandbox::start(([127, 0, 0, 1], 0).into(), config.clone());
    let (ours, polite, stubborn) = tokio::try_join!(start(), start(), start())?;
    let times = tokio::try_join!(
        with_paceline(&ours),
        with_retry_loop(&polite, Retry::Twice),
        with_retry_loop(&stubborn, Retry::Forever),
    )?;

    println!("\n{:<30}{:>8}{:>6}{:>7}{:>9}", "", "created", "lost", "429s", "seconds");
    for (name, sandbox, time) in [
        ("Paceline", &ours, times.0),
        ("Obey Retry-After, 2 retries", &polite, times.1),
        ("Retry until it works", &stubborn, times.2),
    ] {
        let (created, refused) = (sandbox.tally().records, sandbox.tally().refused);
        let (lost, seconds) = (PEOPLE - created, time.as_secs_f64());
        println!("{name:<30}{created:>8}{lost:>6}{refused:>7}{seconds:>9.1}");
    }
    let ideal = WINDOW.as_secs_f64() * (PEOPLE as f64 / LIMIT as f64 - 1.0);
    println!(
        "\nThe counts are the APIs' own. At this limit the whole job takes at least {ideal:.1} s.\n\
         To pace a program of your own: paceline run --host api.example.com -- COMMAND"
    );
    Ok(if ours.tally().records == PEOPLE { Exit::Complete } else { Exit::Failed })
}

fn person(number: usize) -> Value {
    json!({"email": format!("person{number}@example.com")})
}

async fn with_paceline(sandbox: &Sandbox) -> Result<Duration> {
    let pacer = Pacer::builder().bearer(&sandbox.url(), TOKEN).build()?;
    let mut progress = Progress::new(&pacer, "people");
    let (client, url) = (Client::with_pacer(pacer)?, format!("{}/v1/people", sandbox.url()));
    let create = |number| client.post(&url).json(&person(number)).send();
    let mut answers = stream::iter(0..PEOPLE).map(create).buffer_unordered(WORKERS);
    let mut count = Count { done: 0, total: Some(PEOPLE as u64), requests_each: 1.0 };
    let (started, mut ticks) = (Instant::now(), tokio::time::interval(TICK));
    loop {
        tokio::select! {
            answer = answers.next() => match answer {
                Some(_) => count.done += 1,
                None => return Ok(started.elapsed()),
            },
            _ = ticks.tick() => progress.show(count),
        }
    }
}

async fn with_retry_loop(sandbox: &Sandbox, retry: Retry) -> Result<Duration> {
    let (client, url) = (Connections::new(&Pacer::new())?, format!("{}/v1/people", sandbox.url()));
    let create = async |number| {
        for retries in 0.. {
            let request =
                http::Request::post(&url).header("authorization", format!("Bearer {TOKEN}"));
            let response =
                client.send(request.body(person(number).to_string().into()).ok()?).await.ok()?;
            let asked = response.headers().get("retry-after")?.to_str().ok()?.parse().ok()?;
            let wait = match retry {
                Retry::Twice if retries == 2 => break,
                Retry::Twice => Duration::from_secs(asked),
                Retry::Forever => Duration::from_millis(100),
            };
            tokio::time::sleep(wait).await;
        }
        Some(())
    };
    let started = Instant::now();
    stream::iter(0..PEOPLE).map(create).buffer_unordered(WORKERS).count().await;
    Ok(started.elapsed())
}
