//! The jobs as a library, against the sandbox.

use std::time::Duration;

use paceline::{Client, Pacer};
use paceline_jobs::export::{Ending, Export};
use paceline_jobs::import::Import;
use paceline_jobs::send::{Input, Settings};
use paceline_jobs::{Control, Halt};
use paceline_sandbox::{Api, Config, Sandbox};
use tempfile::TempDir;

async fn start(latency: Duration) -> (Sandbox, Client, TempDir) {
    let mut config = Config { records: 0, latency, ..Config::new(Api::Norbelys) };
    config.policy.limit = 100_000;
    let api = Sandbox::start(([127, 0, 0, 1], 0).into(), config).await.unwrap();
    let pacer = Pacer::builder().bearer(&api.url(), "ak_test").concurrency(2).build().unwrap();
    (api, Client::with_pacer(pacer).unwrap(), tempfile::tempdir().unwrap())
}

fn import_of(rows: usize, url: String, folder: &TempDir) -> Import {
    let people: String = (0..rows).map(|n| format!("p{n}@example.com\n")).collect();
    std::fs::write(folder.path().join("in.csv"), format!("email\n{people}")).unwrap();
    Import::new(folder.path().join("in.csv"), url, folder.path().join("state"))
}

#[tokio::test]
async fn what_is_imported_is_exported() {
    let (api, client, folder) = start(Duration::ZERO).await;
    let (url, control) = (format!("{}/v1/people", api.url()), Control::default());
    let imported = import_of(45, url.clone(), &folder).check(&client).unwrap().run(&control).await;
    let export = Export::new(url, folder.path().join("out"), folder.path().join("state"));
    let exported = export.run(&client, &control).await.unwrap();
    assert!(matches!(exported.ending, Ending::Complete(_)));
    assert_eq!((imported.unwrap().done, exported.records), (45, 45));
}

#[tokio::test]
async fn a_failing_job_leaves_its_pacer_to_others() {
    let (api, client, folder) = start(Duration::ZERO).await;
    let import = import_of(100, format!("{}/v1/nowhere", api.url()), &folder);
    let summary = import.check(&client).unwrap().run(&Control::default()).await.unwrap();
    assert!(matches!(summary.halt, Some(Halt::Failed(_))) && summary.pending == 100);
    assert!(client.get(format!("{}/v1/people", api.url())).send().await.is_ok());
}

#[tokio::test]
async fn a_stopped_send_carries_on_with_the_same_client() {
    let (api, client, folder) = start(Duration::from_millis(10)).await;
    let line =
        |n| format!("{{\"url\":\"/v1/people\",\"json\":{{\"email\":\"p{n}@example.com\"}}}}\n");
    std::fs::write(folder.path().join("in"), (0..100).map(line).collect::<String>()).unwrap();
    let mut settings = Settings::default();
    (settings.base_url, settings.state_dir) = (Some(api.url()), Some(folder.path().join("state")));
    let job = || {
        settings
            .clone()
            .open(Input::File(folder.path().join("in")))
            .unwrap()
            .check(&client)
            .unwrap()
    };

    let control = Control::default();
    let stop_soon = async {
        while control.progress().0 < 5 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        control.stop();
    };
    let stopped = tokio::join!(job().run(std::io::sink(), &control), stop_soon).0.unwrap();
    assert_eq!((&stopped.halt, stopped.ok + stopped.unsent), (&Some(Halt::Interrupted), 100));
    assert_eq!(stopped.ok as usize, api.tally().records);
    let finished = job().run(std::io::sink(), &Control::default()).await.unwrap();
    assert_eq!((finished.ok, api.tally().records), (100, 100));
}

#[tokio::test]
async fn a_message_names_a_setting_and_no_flag() {
    let (api, client, folder) = start(Duration::ZERO).await;
    let import = import_of(0, api.url(), &folder);
    std::fs::write(&import.file, "a@example.com\nb@example.com\n").unwrap();
    let message = import.check(&client).err().unwrap().to_string();
    assert!(message.contains("`columns`") && !message.contains("--"), "{message}");
}
