//! Clocks that are wrong, are corrected or disagree.

use tickwheel::cron::Cron;
use tickwheel::jiff::{Timestamp, tz::TimeZone};
use tickwheel::{ManualClock, Timer};

use crate::world::*;

/// Asia/Almaty as zone data from before March 2024 has it: six hours east, for good.
fn almaty_as_it_was() -> TimeZone {
    let counts = [0_u32, 0, 0, 0, 1, 4].map(u32::to_be_bytes);
    let block = [&b"TZif2"[..], &[0; 15], counts.as_flattened(), &21_600_i32.to_be_bytes(), b"\0\0+06\0"].concat();
    TimeZone::tzif("Asia/Almaty", &[&block[..], &block, b"\n<+06>-6\n"].concat()).unwrap()
}

on_both_stores!(
    fn a_step_back_of_up_to_three_hours_repeats_no_cron_run(world: &World) {
        let node = world.node();
        node.put(cron("job", "quick", "0 0 * * * ?")).unwrap();
        (1..=3).for_each(|hour| world.jump_to(f64::from(hour) * HOUR));
        world.set_clock(10);
        world.run_to(12);
        (1..=4).for_each(|hour| world.jump_to(f64::from(hour) * HOUR));
        assert_eq!(world.runs("job"), [1.0, 2.0, 3.0, 4.0].map(|hour| hour * HOUR));
    }

    fn a_larger_step_back_is_a_correction(world: &World) {
        world.set_clock(365.0 * DAY);
        let node = world.node();
        node.put_all([cron("cron", "quick", "0/10 * * * * ?"), every("rate", "quick", 10)]).unwrap();
        node.put(once("once", "quick", 366.0 * DAY)).unwrap();
        world.settle();
        world.set_clock(1);
        world.run_to(20);
        assert_eq!([world.runs("cron"), world.runs("rate")], [[10.0, 20.0]; 2]);
        assert_eq!(node.next("once"), Some(366.0 * DAY), "a time that the user gave stays");
    }

    fn a_correction_made_while_no_node_ran_is_noticed(world: &World) {
        world.set_clock(365.0 * DAY);
        world.node().put(cron("job", "quick", "0/10 * * * * ?")).unwrap();
        world.set_clock(1);
        let _node = world.node();
        world.run_to(20);
        assert_eq!(world.runs("job"), [10.0, 20.0]);
    }

    fn a_manual_clock_that_is_set_is_followed_at_once(world: &World) {
        let node = world.node();
        node.put_all([once("once", "quick", HOUR), every("rate", "quick", HOUR)]).unwrap();
        world.run_to(1);
        world.set_clock(3.5 * HOUR);
        assert_eq!(["once", "rate"].map(|id| world.starts(id)), [[3.5 * HOUR]; 2]);
        assert_eq!(node.story("rate"), ["3600..7200 missed", "10800 succeeded"]);
    }

    fn thirty_days_ahead_for_half_a_second_stops_nothing_and_erases_nothing(world: &World) {
        let node = world.node();
        node.put_all([cron("cron", "quick", "0/10 * * * * ?"), every("rate", "quick", 10), once("once", "quick", 1)])
            .unwrap();
        world.run_to(11);
        world.set_clock(30.0 * DAY + 11.0);
        world.run_to(30.0 * DAY + 11.5);
        world.set_clock(11.5);
        world.run_to(40);
        for id in ["cron", "rate"] {
            assert!(world.runs(id).ends_with(&[20.0, 30.0, 40.0]), "{:?}", node.story(id));
            assert_eq!(node.story(id)[0], "10 succeeded");
        }
        assert_eq!(node.story("once"), ["1 succeeded"]);
        assert!(node.job("once").unwrap().is_some());
    }

    fn a_cadence_never_waits_longer_than_its_period(world: &World) {
        let node = world.node();
        let ids = ["rate", "skip", "start", "end"];
        for (id, cadence) in ids.into_iter().zip([FixedRate, SkipMissed, SinceStart, SinceEnd]) {
            node.put(Job::new(id, "quick", Schedule::Every(cadence(secs(600))))).unwrap();
        }
        for (step, runs) in [(12.0 * HOUR, 2), (HOUR, 4)] {
            world.run_to(world.now() + 1.0);
            world.set_clock(world.now() - step);
            world.run_to(world.now() + 1.0);
            (0..2).for_each(|_| world.jump_to(world.now() + 600.0));
            assert_eq!(ids.map(|id| world.runs(id).len()), [runs; 4], "after a step of {step} s");
        }
    }

    fn a_retry_keeps_its_wait_when_the_clock_goes_back(world: &World) {
        let node = world.node();
        node.put(once("job", "fail", 0).retry(1, secs(10))).unwrap();
        world.run_to(1);
        world.set_clock(-DAY);
        world.run_to(12.0 - DAY);
        assert_eq!(world.runs("job"), [0.0, 0.0]);
    }

    fn a_caller_whose_clock_lags_repeats_no_occurrence(world: &World) {
        let node = world.node();
        let jobs = |text| ["quick", "held"].map(|handler| cron(handler, handler, text));
        node.put_all(jobs("0 0 12 * * ?")).unwrap();
        world.jump_to(12.0 * HOUR);

        let lagging = ManualClock::new();
        lagging.set_wall(at(12.0 * HOUR - 0.1).try_into().unwrap());
        let (timer, _driver) = Timer::builder().clock(lagging).manual().unwrap();
        let caller = Scheduler::builder(world.database.store()).timer(timer).start().unwrap();
        caller.put_all(jobs("0 0 12,18 * * ?")).unwrap();
        world.run_to(12.0 * HOUR + 2.0);
        world.release();
        world.jump_to(18.0 * HOUR);
        assert_eq!([world.runs("quick"), world.runs("held")], [[12.0 * HOUR, 18.0 * HOUR]; 2]);
    }

    fn a_job_follows_new_zone_data(world: &World) {
        let job = |id, zone| Job::new(id, "quick", Schedule::Cron(Cron::unix("0 9 1 * *").unwrap(), zone));
        world.client().put_all([job("kept", almaty_as_it_was()), job("put again", almaty_as_it_was())]).unwrap();
        let node = world.node();
        node.put(job("put again", TimeZone::get("Asia/Almaty").unwrap())).unwrap();
        (3..=5).for_each(|hour| world.jump_to(f64::from(hour) * HOUR));
        assert_eq!([world.runs("kept"), world.runs("put again")], [[4.0 * HOUR]; 2]);
        assert_eq!(world.starts("kept"), [4.0 * HOUR]);
    }

    fn a_step_back_does_not_lengthen_the_lease_of_a_dead_node(world: &World) {
        let dead = world.node_with(&["held"], |builder| builder.lease(secs(2)));
        dead.put(once("job", "held", 0)).unwrap();
        wait_until(|| {
            world.settle();
            world.held().len() == 1
        });
        world.kill(&dead);
        // As the database sees a lease that was renewed just before its clock went back 12 hours.
        let expires_at = (Timestamp::now() + secs(12.0 * HOUR)).as_nanosecond();
        world.database.sql(&format!("UPDATE tickwheel_nodes SET expires_at = {expires_at}"));
        let _node = world.node();
        wait_until(|| {
            world.run_to(world.now() + 1.0);
            world.runs("job").len() >= 2
        });
        world.release();
    }

    fn a_passing_error_that_takes_a_job_past_its_end_does_not_finish_it(world: &World) {
        let node = world.node();
        node.put(cron("job", "quick", "0/10 * * * * ?").end_at(at(25)).misfire(Misfire::Skip)).unwrap();
        world.run_to(1);
        world.set_clock(30.0 * DAY);
        world.run_to(30.0 * DAY + 0.5);
        world.set_clock(1.5);
        world.run_to(30);
        assert_eq!(world.runs("job"), [10.0, 20.0]);
    }
);
