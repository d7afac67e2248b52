//! Stored jobs that cannot be read.

use tickwheel::cron::Cron;
use tickwheel::jiff::tz::TimeZone;

use crate::database::Database;
use crate::world::*;

/// Damages two jobs of three with `change`. The third goes on, and the two can be replaced and removed.
fn harms_no_other(world: &World, change: &str) -> JobState {
    let node = world.node();
    node.put_all(["bad", "worse", "good"].map(|id| every(id, "quick", 1))).unwrap();
    world.database.sql(&format!("UPDATE tickwheel_jobs SET {change} WHERE id <> 'good'"));
    world.run_to(2);
    assert_eq!(node.ids(), ["bad", "good", "worse"]);
    let state = node.state("bad");
    node.put(every("bad", "quick", 1)).unwrap();
    assert!(node.remove("worse").unwrap());
    world.run_to(3);
    assert_eq!((world.runs("good"), world.runs("bad").last()), (vec![1.0, 2.0, 3.0], Some(&3.0)));
    assert!(node.ids() == ["bad", "good"] && !world.runs("worse").contains(&3.0));
    state
}

fn is_set_aside(world: &World, change: &str) {
    let state = harms_no_other(world, change);
    assert!(matches!(state, JobState::Unreadable { .. }), "{state:?}");
    assert_eq!(world.runs("bad"), [3.0]);
    assert!(world.log.has(&["worse"]), "{}", world.log);
}

on_both_stores!(
    fn a_job_with_no_settings(world: &World) {
        is_set_aside(world, "spec = '{}'");
    }

    fn a_job_with_a_period_of_zero(world: &World) {
        is_set_aside(world, "spec = replace(spec, 'PT1S', 'PT0S')");
    }

    fn a_job_with_a_damaged_state(world: &World) {
        is_set_aside(world, "state = 'damaged'");
    }

    fn a_job_with_the_largest_revision(world: &World) {
        harms_no_other(world, "revision = 9223372036854775807");
    }

    fn a_job_whose_zone_is_unknown_is_listed_with_the_cause(world: &World) {
        let node = world.node();
        let tokyo = Schedule::Cron(Cron::unix("* * * * *").unwrap(), TimeZone::get("Asia/Tokyo").unwrap());
        node.put_all([Job::new("far", "quick", tokyo).payload("kept"), manual("near", "quick")]).unwrap();
        world.database.sql("UPDATE tickwheel_jobs SET spec = replace(spec, 'Asia/Tokyo', 'Mars/Olympus')");
        let jobs = node.jobs().unwrap();
        assert!(matches!(&jobs[0].state, JobState::Unreadable { cause } if cause.contains("Mars/Olympus")), "{jobs:?}");
        assert_eq!((jobs[0].job.payload_bytes(), &jobs[1].job), (&b"kept"[..], &manual("near", "quick")));
    }

    fn a_job_whose_state_cannot_be_read_starts_afresh_when_it_is_put(world: &World) {
        let node = world.node();
        node.put(every("job", "quick", 10)).unwrap();
        world.database.sql("UPDATE tickwheel_jobs SET state = 'damaged'");
        node.put(every("job", "quick", 10)).unwrap();
        world.run_to(10);
        assert_eq!(world.runs("job"), [10.0]);
    }
);

/// PostgreSQL would not store them.
#[test]
fn a_job_with_bytes_that_are_not_utf_8() {
    for column in ["spec", "state"] {
        is_set_aside(&World::new(Database::sqlite()), &format!("{column} = CAST(x'fffe' AS TEXT)"));
    }
}
