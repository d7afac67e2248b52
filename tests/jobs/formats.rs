//! Tables that were written in each version of the stored format. They are never written again.

use std::{fs, thread};

use tickwheel::cron::Cron;
use tickwheel::jiff::tz::TimeZone;

use crate::database::{self, Database};
use crate::world::*;

/// Fills the world's database from `tests/data/busy-vN`, which was copied at time 3 from a node that then died.
fn load(world: &World, version: u8) {
    let fixture = format!("{}/tests/data/busy-v{version}", env!("CARGO_MANIFEST_DIR"));
    if world.database.address.contains("://") {
        world.database.sql(&fs::read_to_string(fixture + ".sql").unwrap());
    } else {
        fs::copy(fixture + ".db", &world.database.address).unwrap();
    }
    world.database.sql("UPDATE tickwheel_nodes SET expires_at = 1");
    world.jump_to(3);
}

/// The jobs in those tables. They were put at time 0. At 1 one was paused, one triggered, and a tenth removed.
fn busy_jobs() -> Vec<Job> {
    let monthly = Schedule::Cron(Cron::quartz("0 0 12 L * ?").unwrap(), TimeZone::get("Asia/Shanghai").unwrap());
    vec![
        once("ahead", "quick", 5),
        once("done", "quick", 1).payload([0, 255]),
        manual("manual", "quick"),
        Job::new("missed", "quick", Schedule::Every(SkipMissed(secs(60)))).start_at(at(-120)).misfire(Misfire::Skip),
        every("paused", "quick", 2),
        every("queue", "held", 1).overlap(Overlap::Queue(2)),
        once("retry", "fail", 1).retry(1, secs(3)).timeout(secs(1.5)),
        once("running", "held", 2).payload("order 7"),
        Job::new("日报", "quick", monthly),
    ]
}

/// Those that the tables of version 1 lack. The first two are the group "new", and the last a pending command.
fn newer_jobs() -> [Job; 3] {
    let weekdays = Schedule::Cron(Cron::spring("0 0 9 * * 1-5").unwrap(), TimeZone::UTC);
    let holiday = tickwheel::jiff::civil::date(2030, 1, 1);
    [
        Job::new("new calendar", "new", weekdays).except([holiday]).spread(secs(60)).end_at(at(30.0 * DAY)),
        once("new shards", "new", 4).shards(2).then("manual"),
        once("new, by command", "new", 4),
    ]
}

fn busy_jobs_carry_on(world: &World) -> Node {
    let client = world.client();
    let stored = client.jobs().unwrap().into_iter().map(|status| status.job);
    assert_eq!(stored.filter(|job| job.handler() != "new").collect::<Vec<_>>(), busy_jobs());
    assert_eq!(client.story("missed"), ["-120..-60 missed", "0 succeeded"]);
    assert_eq!(client.story("removed"), ["1 succeeded"]);
    assert!(client.history("manual").unwrap()[0].manual);
    assert_eq!([client.state("paused"), client.state("retry")], [JobState::Paused, JobState::Retrying { at: at(4) }]);
    assert!(matches!(client.state("done"), JobState::Finished { .. }));
    assert_eq!((client.status("queue").queued, client.next("日报")), (2, Some(30.0 * DAY + 4.0 * HOUR)));

    // As at every start-up.
    client.put_all(busy_jobs()).unwrap();
    let node = world.node();
    world.run_to(3.5);
    (0..3).for_each(|_| world.release());
    world.run_to(5);
    assert_eq!(node.story("queue"), ["1 interrupted", "1 succeeded", "2 succeeded", "3 succeeded"]);
    assert_eq!(node.story("running"), ["2 interrupted", "2 succeeded"]);
    assert_eq!(world.calls("running")[0].payload, b"order 7");
    assert_eq!(node.story("retry"), ["1 failed: no luck", "1 failed: no luck"]);
    assert_eq!(["ahead", "retry", "done", "paused"].map(|id| world.starts(id)), [&[5.0][..], &[4.0], &[], &[]]);
    node
}

fn newer_jobs_carry_on(world: &World) {
    let node = busy_jobs_carry_on(world);
    let stored = newer_jobs().map(|job| node.status(job.id()));
    assert_eq!(stored.each_ref().map(|status| status.group.as_deref()), [Some("new"), Some("new"), None]);
    assert_eq!(stored.map(|status| status.job), newer_jobs());
    assert_eq!(node.history("done").unwrap()[0].node.as_deref(), Some("node 0"));
}

on_both_stores! {
    fn version_1_opens_whole(world: &World) {
        load(world, 1);
        busy_jobs_carry_on(world);
    }

    fn version_2_opens_whole(world: &World) {
        load(world, 2);
        newer_jobs_carry_on(world);
    }

    fn version_3_opens_whole(world: &World) {
        load(world, 3);
        newer_jobs_carry_on(world);
    }

    fn a_users_view_outlasts_the_upgrade_of_version_2(world: &World) {
        load(world, 2);
        world.database.sql("CREATE VIEW mine AS SELECT * FROM tickwheel_jobs");
        let before = ["mine", "tickwheel_all_jobs"].map(|view| world.database.count(view));
        world.database.store();
        assert_eq!(["mine", "tickwheel_all_jobs"].map(|view| world.database.count(view)), before);
    }

    fn version_2_is_left_alone_while_one_of_its_nodes_has_a_lease(world: &World) {
        load(world, 2);
        world.database.sql("UPDATE tickwheel_nodes SET expires_at = 9000000000000000000");
        let error = database::open(&world.database.address).unwrap_err();
        assert!(error.is_transient() && error.to_string().contains("format version 2"), "{error}");
        assert_eq!(world.database.count("tickwheel_format WHERE version = 2"), 1);
    }

    fn a_node_of_version_2_that_comes_back_after_the_upgrade_cannot_claim(world: &World) {
        load(world, 2);
        world.database.store();
        let claim = "UPDATE tickwheel_jobs SET owner = 1, claimed_at = 1, wakes_at = NULL WHERE id = 'ahead'";
        assert!(world.database.try_sql(claim).unwrap_err().contains("tickwheel_format_3"));
    }

    fn version_1_is_left_alone_while_one_of_its_nodes_has_a_lease(world: &World) {
        load(world, 1);
        world.database.sql("UPDATE tickwheel_nodes SET expires_at = 99999999999999");
        let error = database::open(&world.database.address).unwrap_err();
        assert!(error.is_transient() && error.to_string().contains("a node of that version holds a lease"), "{error}");
        let intact = ["tickwheel_format WHERE version = 1", "tickwheel_jobs WHERE wake_at IS NOT NULL"];
        assert_eq!(intact.map(|rows| world.database.count(rows)), [1, 2]);
    }

    fn an_upgrade_that_fails_changes_nothing(world: &World) {
        load(world, 1);
        // The name of the last thing that it makes.
        world.database.sql("CREATE TABLE tickwheel_refused_commands_age (taken integer)");
        assert!(database::open(&world.database.address).unwrap_err().to_string().contains("tickwheel_refused_commands_age"));
        world.database.sql("DROP TABLE tickwheel_refused_commands_age");
        busy_jobs_carry_on(world);
    }

    fn nodes_that_start_together_upgrade_a_long_and_damaged_history_once(world: &World) {
        load(world, 1);
        world.database.sql(
            "WITH RECURSIVE n (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM n WHERE n < 12000)
             INSERT INTO tickwheel_history SELECT 'old', n, recorded_at, record FROM n, tickwheel_history WHERE job_id = 'done';
             INSERT INTO tickwheel_history VALUES ('damaged', 1, 1893456001000, 'half a rec')",
        );
        let address = &world.database.address;
        thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| database::open(address).unwrap())));
        assert_eq!(world.database.count("tickwheel_history WHERE job_id = 'old'"), 12_000);
        assert_eq!(busy_jobs_carry_on(world).story("damaged"), ["1 failed: this record could not be read: half a rec"]);
    }
}

#[test]
fn a_users_view_outlasts_the_upgrade_of_version_1_on_sqlite() {
    let world = World::new(Database::sqlite());
    load(&world, 1);
    world
        .database
        .sql("CREATE VIEW mine AS SELECT id, number FROM tickwheel_jobs JOIN tickwheel_history ON job_id = id");
    let before = world.database.count("mine");
    world.database.store();
    assert_eq!(world.database.count("mine"), before);
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn on_postgres_a_users_view_of_version_1_is_not_dropped() {
    let world = World::new(Database::postgres());
    load(&world, 1);
    world.database.sql("CREATE VIEW mine AS SELECT id FROM tickwheel_jobs");
    let error = database::open(&world.database.address).unwrap_err();
    assert!(error.to_string().contains("view mine depends"), "{error}");
    world.database.sql("DROP VIEW mine");
    busy_jobs_carry_on(&world);
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn other_roles_keep_their_rights_through_an_upgrade() {
    for version in [1, 2] {
        let world = World::new(Database::postgres());
        load(&world, version);
        let (role, schema) =
            (format!("\"Role; $1 {}\"", fastrand::u64(..)), world.database.address.rsplit("%3D").next().unwrap());
        world.database.sql(&format!(
            "CREATE ROLE {role}; GRANT USAGE ON SCHEMA {schema} TO {role};
             GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role};
             GRANT SELECT ON tickwheel_history TO PUBLIC"
        ));
        world.database.store();
        let tables = "pg_class WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'v')";
        let lacking = |role: &str, right| {
            format!("{tables} AND NOT has_table_privilege('{}', oid, '{right}')", role.trim_matches('"'))
        };
        let lacks = ["SELECT", "DELETE", "TRUNCATE"].map(|right| world.database.count(&lacking(&role, right)));
        let all = world.database.count(tables);
        assert_eq!(lacks, [0, 0, all], "version {version}");
        // The history of version 1 had no payloads.
        let readable = all - world.database.count(&lacking("public", "SELECT"));
        assert_eq!(readable, i64::from(version > 1));
        world.database.sql(&format!("DROP OWNED BY {role}; DROP ROLE {role}"));
    }
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn the_manuals_queries_work_on_upgraded_tables() {
    let manual = include_str!("../../docs/jobs-storage.md");
    let sql = manual.split("```sql").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    for version in 1..=3 {
        let world = World::new(Database::postgres());
        load(&world, version);
        let _node = world.node();
        world.run_to(3.5);
        let mut client = world.database.client();
        let rows: Vec<_> = sql.trim().split_terminator(';').map(|query| client.query(query, &[]).unwrap()).collect();
        let mut running: Vec<(&str, &str)> = rows[2].iter().map(|row| (row.get("id"), row.get("node"))).collect();
        running.sort_unstable();
        assert_eq!(running, [("queue", "node 0"), ("running", "node 0")]);
        world.release();
    }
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
fn every_kind_of_job_in_a_version_1_file_carries_on() {
    let world = World::new(Database::sqlite());
    fs::write(&world.database.address, include_bytes!("../data/jobs-v1.db")).unwrap();
    world.database.sql("UPDATE tickwheel_nodes SET expires_at = 1");
    world.jump_to(3);
    let node = world.node();
    assert_eq!(node.jobs().unwrap().into_iter().map(|status| status.job).collect::<Vec<_>>(), version_1_jobs());
    assert!(node.status("paused").paused);
    assert_eq!(node.story("skip-missed"), ["-60..-60 missed", "0 succeeded"]);

    world.run_to(3.5);
    world.release();
    world.run_to(4);
    assert_eq!(node.story("busy")[..3], ["3..3 skipped", "1 interrupted", "1 succeeded"]);
    assert_eq!(
        ["busy", "done", "failing", "since-end"].map(|id| world.runs(id)),
        [&[1.0, 2.0][..], &[], &[1.0], &[4.0]]
    );
}
