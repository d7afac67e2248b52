//! SQLite files: those that are refused, and one that an earlier release wrote.

use std::fs;

use tickwheel::cron::Cron;
use tickwheel::jiff::tz::TimeZone;

use crate::database::Database;
use crate::world::*;

#[test]
fn a_file_that_is_no_database_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notes.txt");
    for text in ["\n".to_owned(), "a few words".to_owned(), "many words ".repeat(1000)] {
        fs::write(&path, &text).unwrap();
        let error = Store::sqlite(&path).unwrap_err().to_string();
        assert!(error.contains("notes.txt") && error.contains("not a database"), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn a_file_of_a_newer_format_is_refused_untouched() {
    let database = Database::sqlite();
    database.sql("CREATE TABLE tickwheel_format (version INTEGER); INSERT INTO tickwheel_format VALUES (2)");
    let before = fs::read(&database.address).unwrap();
    assert!(Store::sqlite(&database.address).unwrap_err().to_string().contains("format version 2"));
    assert_eq!(fs::read(&database.address).unwrap(), before);
}

#[test]
fn a_path_that_cannot_hold_a_file_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    assert!(Store::sqlite("").unwrap_err().to_string().contains("empty"));
    assert!(Store::sqlite(folder.path().join("missing/jobs.db")).unwrap_err().to_string().contains("missing/jobs.db"));
}

/// The jobs in `jobs-v1.db`. They were put at time 0; its node had a run under way when the copy was taken, at 3.
fn version_1_jobs() -> Vec<Job> {
    let cron = |id, cron: Result<Cron, _>, zone| Job::new(id, "quick", Schedule::Cron(cron.unwrap(), zone));
    let cadence = |id, cadence| Job::new(id, "quick", Schedule::Every(cadence));
    vec![
        every("busy", "held", 1).overlap(Overlap::Queue(1)).misfire(Misfire::RunAll),
        once("done", "quick", 1).payload([0, 255]),
        once("failing", "fail", 1).retry(1, secs(3)).timeout(secs(1.5)),
        Job::new("manual", "quick", Schedule::Manual).overlap(Overlap::Replace),
        cadence("paused", SinceStart(secs(60))).overlap(Overlap::Skip),
        cron("quartz", Cron::quartz("0 0 12 L * ?"), TimeZone::get("Asia/Shanghai").unwrap()),
        cadence("since-end", SinceEnd(secs(2))),
        cadence("skip-missed", SkipMissed(secs(60))).start_at(at(-60)).misfire(Misfire::Skip),
        cron("unix", Cron::unix("@daily"), TimeZone::UTC).misfire_threshold(secs(60)),
    ]
}

#[test]
fn a_version_1_file_opens_and_its_jobs_carry_on() {
    let world = World::new(Database::sqlite());
    fs::write(&world.database.address, include_bytes!("../data/jobs-v1.db")).unwrap();
    world.jump_to(3);
    let node = world.node();
    assert_eq!(node.jobs().unwrap().into_iter().map(|status| status.job).collect::<Vec<_>>(), version_1_jobs());
    assert!(node.status("paused").paused);
    assert_eq!(node.story("skip-missed"), ["-60..-60 missed", "0 succeeded"]);

    world.database.sql("UPDATE tickwheel_nodes SET expires_at = 1");
    world.run_to(3.5);
    world.release();
    world.run_to(4);
    assert_eq!(node.story("busy")[..3], ["3..3 skipped", "1 interrupted", "1 succeeded"]);
    assert_eq!(
        ["busy", "done", "failing", "since-end"].map(|id| world.runs(id)),
        [&[1.0, 2.0][..], &[], &[1.0], &[4.0]]
    );
}
