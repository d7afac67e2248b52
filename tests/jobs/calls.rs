//! The scheduler's calls, their limits, and what is kept.

use std::time::Duration;

use tickwheel::cron::Cron;
use tickwheel::jiff::{civil::date, tz::TimeZone};

use crate::database;
use crate::world::*;

on_both_stores!(
    fn putting_an_unchanged_job_keeps_its_time_its_misses_and_its_pause(world: &World) {
        let daily = |text| Job::new("daily", "quick", Schedule::Cron(Cron::unix(text).unwrap(), TimeZone::UTC));
        let jobs = || {
            [every("rate", "quick", 10).misfire(Misfire::RunAll), every("paused", "quick", 1), once("once", "quick", 1)]
        };
        let node = world.node();
        node.put_all(jobs()).unwrap();
        node.put(daily("0 0 * * mon")).unwrap();
        node.pause("paused").unwrap();
        world.run_to(2);
        drop(node);
        world.jump_to(35);

        let node = world.node();
        node.put_all(jobs()).unwrap();
        node.put(daily(" 00 0\t* * MON")).unwrap();
        assert_eq!(world.database.count("tickwheel_jobs WHERE id = 'daily' AND revision = 0"), 1);
        world.settle();
        assert_eq!(["rate", "paused", "once"].map(|id| world.runs(id)), [vec![10.0, 20.0, 30.0], vec![], vec![1.0]]);
    }

    fn a_changed_job_keeps_its_time_unless_its_schedule_changed(world: &World) {
        let node = world.client();
        node.put_all([every("policy", "quick", 10), every("period", "quick", 10).start_at(at(10))]).unwrap();
        world.jump_to(25);
        node.put_all([every("policy", "quick", 10).payload("new"), every("period", "quick", 6).start_at(at(10))])
            .unwrap();
        assert_eq!((node.next("policy"), node.next("period")), (Some(10.0), Some(28.0)));
        assert_eq!(node.story("period"), ["10..20 skipped"]);
    }

    fn a_retry_outlives_a_change_and_has_the_new_payload(world: &World) {
        let node = world.node();
        let job = once("job", "fail", 0).retry(1, secs(2));
        node.put(job.clone()).unwrap();
        world.run_to(1);
        node.put(job.payload("new")).unwrap();
        world.run_to(10);
        assert_eq!((world.runs("job"), &*world.calls("job")[1].payload), (vec![0.0, 0.0], &b"new"[..]));
    }

    fn a_cron_job_with_no_future_is_accepted_and_finished(world: &World) {
        let node = world.node();
        let jobs = [cron("past", "quick", "0 0 0 1 1 ? 2020"), cron("never", "quick", "0 0 0 30 2 ?")];
        node.put_all(jobs.into_iter().chain([every("other", "quick", 1)])).unwrap();
        world.run_to(1);
        assert_eq!(["past", "never"].map(|id| node.state(id)), [const { JobState::Finished { outcome: None } }; 2]);
        assert_eq!((world.all_calls().len(), world.runs("other")), (1, vec![1.0]));
    }

    fn a_cron_job_that_has_finished_may_be_put_with_another_payload(world: &World) {
        let node = world.node();
        let job = Job::new("job", "quick", Schedule::Cron(Cron::quartz("1 0 0 1 1 ? 2030").unwrap(), TimeZone::UTC));
        node.put(job.clone()).unwrap();
        world.run_to(2);
        node.put(job.payload("new")).unwrap();
        world.run_to(3);
        assert_eq!(world.runs("job"), [1.0]);
    }

    fn a_trigger_queues_behind_a_retry_that_a_pause_holds(world: &World) {
        let node = world.node();
        node.put(once("job", "fail", 0).retry(1, secs(2))).unwrap();
        world.run_to(1);
        node.pause("job").unwrap();
        assert!(node.trigger_now("job").unwrap());
        world.run_to(5);
        node.resume("job").unwrap();
        world.settle();
        assert_eq!((world.runs("job"), world.starts("job")), (vec![0.0, 0.0, 1.0], vec![0.0, 5.0, 5.0]));
    }

    fn a_pause_skips_what_it_covers_but_only_delays_a_once(world: &World) {
        let node = world.node();
        node.put_all([every("rate", "quick", 2), once("once", "quick", 4), once("retry", "fail", 2).retry(1, secs(2))])
            .unwrap();
        world.run_to(3);
        let ids = ["rate", "once", "retry"];
        ids.iter().for_each(|id| node.pause(id).unwrap());
        world.run_to(9);
        ids.iter().for_each(|id| node.resume(id).unwrap());
        world.run_to(10);
        assert_eq!(node.story("rate"), ["2 succeeded", "4..8 skipped", "10 succeeded"]);
        assert_eq!((world.starts("once"), world.starts("retry")), (vec![9.0], vec![2.0, 9.0]));
    }

    fn trigger_now_is_durable_and_leaves_the_schedule_alone(world: &World) {
        let client = world.client();
        let slow = Job::new("slow", "quick", Schedule::Every(SinceEnd(secs(100)))).misfire(Misfire::Skip);
        client.put_all([slow, Job::new("paused", "quick", Schedule::Manual).overlap(Overlap::Queue(1))]).unwrap();
        client.pause("paused").unwrap();
        assert_eq!(
            ["slow", "paused", "paused", "paused"].map(|id| client.trigger_now(id).unwrap()),
            [true, true, true, false]
        );
        world.jump_to(60);
        let node = world.node();
        world.settle();
        assert_eq!((world.runs("slow"), node.next("slow")), (vec![0.0], Some(100.0)));
        assert_eq!(node.story("paused"), ["0..0 skipped", "0 succeeded", "0 succeeded"]);
        assert!(node.history("paused").unwrap().iter().all(|record| record.manual));
    }

    fn an_unknown_or_removed_job_is_not_found(world: &World) {
        let node = world.node();
        node.put(every("gone", "quick", 1)).unwrap();
        assert!(node.remove("gone").unwrap());
        for id in ["gone", "never"] {
            for result in [node.pause(id), node.resume(id), node.trigger_now(id).map(drop)] {
                assert!(matches!(result, Err(Error::NotFound(missing)) if missing == id));
            }
            assert_eq!(
                (node.remove(id).unwrap(), node.job(id).unwrap(), node.history(id).unwrap()),
                (false, None, vec![])
            );
        }
    }

    fn jobs_are_listed_in_order_and_in_pages(world: &World) {
        let node = world.client();
        let ids: Vec<_> = (0..1200).map(|n| format!("{n:04}")).collect();
        node.put_all(ids.iter().rev().map(|id| every(id, "old", 1)).chain([every("0000", "new", 1)])).unwrap();
        node.remove("0007").unwrap();
        let listed = |jobs: Vec<JobStatus>| jobs.iter().map(|status| status.job.id().to_owned()).collect::<Vec<_>>();
        assert_eq!(listed(node.jobs().unwrap()), [&ids[..7], &ids[8..]].concat());
        assert_eq!(listed(node.jobs_after("0005", 3).unwrap()), ["0006", "0008", "0009"]);
        assert!(matches!(node.jobs_after("a\0b", 1), Err(Error::Invalid(_))));
        assert_eq!(node.status("0000").job.handler(), "new");
    }

    fn ids_and_payloads_are_only_data(world: &World) {
        let node = world.node();
        let longest = "x".repeat(Job::MAX_NAME_LEN);
        let ids = [
            "'; DROP TABLE tickwheel_jobs; --",
            "$1 ?2 %_ \\ \"{a,b}\"",
            "NULL",
            "null",
            " 任务 ",
            "007",
            "7",
            &longest,
        ];
        let payload: Vec<u8> = (0..=255).cycle().take(Job::MAX_PAYLOAD_LEN).collect();
        node.put_all(ids.map(|id| once(id, "quick", 0).payload(&*payload))).unwrap();
        world.settle();
        for id in ids {
            assert_eq!(world.calls(id).iter().map(|call| call.payload == payload).collect::<Vec<_>>(), [true]);
            assert_eq!(node.story(id), ["0 succeeded"]);
        }
    }

    fn a_bad_job_is_refused_with_the_reason_and_so_is_its_batch(world: &World) {
        let node = world.node();
        for (job, reason) in [
            (every("", "quick", 1), "id is 0 bytes"),
            (every(&"x".repeat(256), "quick", 1), "256 bytes long, but must be 1 to 255"),
            (every("a\0b", "quick", 1), "NUL"),
            (every("z", "", 1), "job \"z\": the handler's name"),
            (every("z", "quick", 0), "period is 0ns"),
            (every("z", "quick", 1).payload(vec![0; 65_537]), "65537, but must be from 0 to 65536"),
            (every("z", "quick", 1).overlap(Overlap::Queue(usize::MAX)), "queue's bound"),
            (every("z", "quick", 1).timeout(Duration::ZERO), "timeout"),
            (every("z", "quick", 1).misfire_threshold(Duration::from_micros(999)), "misfire threshold"),
            (every("z", "quick", 1).start_at(at(2)).end_at(at(1)), "before it starts"),
            (Job::new("z", "quick", Schedule::Every(SinceEnd(secs(1)))).shards(2), "SinceStart or SinceEnd"),
            (every("z", "quick", 1).shards(0), "shards"),
            (every("z", "quick", 1).shards(1001), "1000"),
            (every("z", "quick", 1).spread(Duration::MAX), "spread"),
            (every("z", "quick", 1).then("z"), "itself"),
            (every("z", "quick", 1).then(""), "0 bytes"),
            ((0..17).fold(every("z", "quick", 1), |job, n| job.then(&n.to_string())), "16"),
            (every("z", "quick", 1).except((1000..2001).map(|year| date(year, 1, 1))), "1000"),
        ] {
            let error = node.put_all((0..600).map(|n| every(&n.to_string(), "quick", 1)).chain([job])).unwrap_err();
            assert!(matches!(&error, Error::Invalid(message) if message.contains(reason)), "{error}");
        }
        for (payload, reason) in [(0, "jobs in one put_all is 50001"), (65_536, "bytes in one put_all")] {
            let endless = (0..).map(|n: u64| every(&n.to_string(), "quick", 1).payload(vec![0; payload]));
            let error = node.put_all(endless).unwrap_err();
            assert!(error.to_string().contains(reason), "{error}");
        }
        assert_invalid(node.sync(&"x".repeat(256), [every("z", "quick", 1)]), "256 bytes long");
        assert_eq!(node.jobs().unwrap(), []);
    }

    fn a_bad_setting_is_refused_with_its_name(world: &World) {
        let builder = || Scheduler::builder(world.database.store()).handler("one", |_| Ok(()));
        for (builder, name) in [
            (builder().lease(Duration::MAX), "lease"),
            (builder().read_ahead(Duration::ZERO), "read_ahead"),
            (builder().batch(0), "batch"),
            (builder().threads(0), "threads"),
            (builder().concurrency("one", 0), "concurrency"),
            (builder().concurrency("two", 1), "\"two\""),
            (builder().name(""), "name"),
            (builder().keep_history(Duration::MAX, 0), "history"),
            (builder().handler("one", |_| Ok(())), "two handlers are named \"one\""),
        ] {
            assert!(builder.start().unwrap_err().to_string().contains(name), "{name}");
        }
    }

    fn a_long_list_that_ends_with_a_known_job_is_put_after_a_list_of_new_ones(world: &World) {
        let (client, job) = (world.client(), |number| manual(&format!("{number:04}"), "quick"));
        client.put_all((2999..4000).map(job)).unwrap();
        client.put_all((0..3000).map(|number| job(number).payload("new"))).unwrap();
        assert_eq!(
            (world.database.count("tickwheel_jobs"), client.status("2999").job.payload_bytes()),
            (4000, &b"new"[..])
        );
    }

    fn the_tables_share_a_database_and_a_newer_format_is_refused(world: &World) {
        world.database.sql("CREATE TABLE jobs (name text); INSERT INTO jobs VALUES ('mine')");
        world.client().put(every("job", "quick", 1)).unwrap();
        world.database.sql("UPDATE tickwheel_format SET version = 4");
        assert!(matches!(database::open(&world.database.address), Err(Error::Version { found: 4 })));
        assert_eq!(
            ["jobs", "tickwheel_jobs", "tickwheel_format WHERE version = 4"].map(|rows| world.database.count(rows)),
            [1; 3]
        );
    }

    fn nodes_that_start_together_on_an_empty_database_put_the_same_jobs(world: &World) {
        let (address, start) = (&world.database.address, std::sync::Barrier::new(4));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    start.wait();
                    let scheduler = Scheduler::builder(database::open(address).unwrap()).start().unwrap();
                    scheduler.put_all((0..1200).map(|n| every(&n.to_string(), "quick", 60))).unwrap();
                });
            }
        });
        assert_eq!(world.database.count("tickwheel_jobs"), 1200);
    }

    fn calls_made_at_the_same_time_each_get_their_own_answer(world: &World) {
        let client = world.client();
        std::thread::scope(|scope| {
            for thread in 0..16 {
                let client = &client;
                scope.spawn(move || {
                    for id in (0..20).map(|n| format!("{thread} {n}")) {
                        assert!(matches!(client.pause(&id), Err(Error::NotFound(missing)) if missing == id));
                        client.put(manual(&id, "quick")).unwrap();
                        assert_invalid(client.rerun(&id, at(DAY)), &id);
                        assert_eq!([(); 2].map(|()| client.remove(&id).unwrap()), [true, false]);
                    }
                });
            }
        });
    }

    fn every_call_works_inside_a_tokio_task(world: &World) {
        let address = world.database.address.clone();
        let task = async move {
            let (ran, has_run) = std::sync::mpsc::channel();
            let scheduler =
                Scheduler::builder(database::open(&address)?).handler("send", move |_| Ok(ran.send(())?)).start()?;
            scheduler.put(Job::new("job", "send", Schedule::Manual))?;
            // More calls than tokio lets a task make without yielding.
            for _ in 0..150 {
                scheduler.job("job")?;
            }
            scheduler.pause("job")?;
            scheduler.resume("job")?;
            scheduler.trigger_now("job")?;
            has_run.recv_timeout(PATIENCE).unwrap();
            scheduler.shutdown()?;
            Ok::<_, Error>((scheduler.jobs()?.len(), scheduler.history("job")?.len(), scheduler.remove("job")?))
        };
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        assert_eq!(runtime.block_on(runtime.spawn(task)).unwrap().unwrap(), (1, 1, true));
    }
);
