//! Changes made in the caller's own transaction. tests/sqlx makes them through sqlx as well.

use std::thread;

use tickwheel::jiff::Timestamp;

use crate::database::Database;
use crate::world::*;

/// Sends each text through the database's own driver, in one transaction.
fn send(database: &Database, texts: &[&str], commit: bool) {
    #[cfg(feature = "postgres")]
    if database.address.starts_with("postgres://") {
        let mut client = database.client();
        let mut transaction = client.transaction().unwrap();
        texts.iter().for_each(|text| _ = transaction.execute(Command::SQL, &[text]).unwrap());
        return if commit { transaction.commit() } else { transaction.rollback() }.unwrap();
    }
    let mut connection = rusqlite::Connection::open(&database.address).unwrap();
    let transaction = connection.transaction().unwrap();
    texts.iter().for_each(|text| _ = transaction.execute(Command::SQL, [text]).unwrap());
    if commit { transaction.commit() } else { transaction.rollback() }.unwrap();
}

fn commit(world: &World, commands: &[Command]) {
    send(&world.database, &commands.iter().map(Command::as_str).collect::<Vec<_>>(), true);
}

fn put(job: Job) -> Command {
    Command::put(job).unwrap()
}

fn remove(id: &str) -> Command {
    Command::remove(id).unwrap()
}

/// A command's text, as if it had been made at another time.
fn made_at(time: Timestamp, command: Command) -> String {
    let text = command.as_str();
    let made = text.split('"').rfind(|part| part.parse::<Timestamp>().is_ok()).expect("it says when it was made");
    text.replace(made, &time.to_string())
}

/// On the system's clock, which is the one that a command reads.
fn real_node(world: &World) -> Scheduler {
    Scheduler::builder(world.database.store()).handler("quick", |_| Ok(())).start().unwrap()
}

/// Each record of a job, oldest first, as its scheduled time in hours after `from` and how many occurrences did not run.
fn hours(node: &Scheduler, id: &str, from: Timestamp) -> Vec<(f64, u64)> {
    let tell = |record: &Record| {
        let dropped = match record.outcome {
            Outcome::Missed { count, .. } | Outcome::Skipped { count, .. } => count.unwrap(),
            _ => 0,
        };
        (record.scheduled_at.duration_since(from).as_secs_f64() / HOUR, dropped)
    };
    node.history(id).unwrap().iter().rev().map(tell).collect()
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn a_backlog_of_commands_that_is_too_large_to_read_in_time_is_read_in_parts() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use crate::relay::{Fate, relay};

    // As a slow link does when the time for an answer runs out.
    let (mut database, since_commit) = (Database::postgres(), AtomicUsize::new(0));
    relay(&mut database.address, move |answer| {
        let is_too_much = since_commit.fetch_add(answer.len(), SeqCst) > 24 << 20;
        if is_too_much || answer.ends_with(b"Z\0\0\0\x05I") {
            since_commit.store(0, SeqCst);
        }
        if is_too_much { Fate::EndsConnection } else { Fate::ArrivesAfter(std::time::Duration::ZERO) }
    });
    let world = World::new(database);
    let client = world.client();
    commit(&world, &vec![put(once("job", "quick", 1).payload([255; Job::MAX_PAYLOAD_LEN])); 128]);
    assert!(client.jobs().unwrap_err().is_transient());
    assert_eq!(client.ids(), ["job"]);
}

on_both_stores!(
    fn a_command_takes_effect_only_if_its_transaction_commits(world: &World) {
        let node = world.node();
        commit(world, &[put(once("committed", "quick", 2))]);
        send(&world.database, &[put(once("rolled back", "quick", 2)).as_str(), remove("committed").as_str()], false);
        assert_eq!(node.ids(), ["committed"]);
        world.run_to(3);
        assert_eq!((world.starts("committed"), world.all_calls().len()), (vec![2.0], 1));
    }

    fn commands_apply_in_order(world: &World) {
        let node = world.node();
        commit(world, &[put(once("gone", "quick", 0)), remove("gone"), remove("back"), put(once("back", "quick", 0))]);
        commit(world, &[put(once("moved", "quick", 0))]);
        commit(world, &[put(once("moved", "quick", 2))]);
        world.run_to(3);
        assert_eq!(["gone", "back", "moved"].map(|id| world.runs(id)), [vec![], vec![0.0], vec![2.0]]);

        // A call that is made after the commit comes after the command.
        commit(world, &[put(once("called", "quick", 4))]);
        assert!(node.remove("called").unwrap());
        world.run_to(5);
        assert_eq!(world.runs("called").len(), 0);
    }

    fn a_remove_at_the_end_of_a_long_list_wins(world: &World) {
        let _node = world.node();
        let others = (0..6000).map(|n| put(manual(&n.to_string(), "quick")));
        commit(
            world,
            &[put(once("job", "quick", 0))].into_iter().chain(others).chain([remove("job")]).collect::<Vec<_>>(),
        );
        world.run_to(2);
        assert_eq!((world.runs("job"), world.database.count("tickwheel_commands")), (vec![], 0));
    }

    fn commands_that_are_too_large_for_one_transaction_all_apply_in_order(world: &World) {
        let large =
            |number: u8| put(once(&(number % 8).to_string(), "quick", 1).payload(vec![number; Job::MAX_PAYLOAD_LEN]));
        world.database.store();
        // These bytes are not text, so each takes four in a command.
        commit(world, &(128..224).map(large).collect::<Vec<_>>());
        let firsts: Vec<_> =
            world.client().jobs().unwrap().iter().map(|status| status.job.payload_bytes()[0]).collect();
        assert_eq!(firsts, Vec::from_iter(216..224));
    }

    fn no_start_ignores_a_command_that_has_committed(world: &World) {
        let node = world.node();
        node.put_all([once("paid", "quick", 2), once("reworded", "quick", 2), every("queued", "held", 0.5)]).unwrap();
        world.run_to(1.999);
        commit(world, &[remove("paid"), remove("queued"), put(once("reworded", "quick", 2).payload("new"))]);
        world.release();
        world.jump_to(2);
        world.run_to(3);
        assert_eq!((world.runs("paid"), world.runs("queued")), (vec![], vec![0.5]));
        assert_eq!(world.calls("reworded").iter().map(|call| &*call.payload).collect::<Vec<_>>(), [b"new"]);
    }

    fn a_node_polls_four_times_a_second_and_four_times_in_its_read_ahead(world: &World) {
        for (id, read_ahead, poll) in [("default", 5.0, 0.25), ("short", 0.2, 0.05)] {
            let _node = world.node_with(&["quick"], |builder| builder.read_ahead(secs(read_ahead)));
            world.settle();
            commit(world, &[put(once(id, "quick", 0))]);
            world.jump_to(world.now() + poll);
            assert_eq!(world.runs(id), [0.0]);
        }
    }

    fn a_command_waits_for_a_node(world: &World) {
        drop(world.database.store());
        commit(world, &[put(once("job", "quick", 1))]);
        world.jump_to(HOUR);
        let _node = world.node();
        world.settle();
        assert_eq!(world.runs("job"), [1.0]);
    }

    fn a_recurring_job_counts_from_its_command_and_not_from_the_next_node(world: &World) {
        drop(world.database.store());
        commit(world, &[put(every("job", "quick", 0.01))]);
        let committed = Timestamp::now();
        thread::sleep(secs(0.05));
        let node = real_node(world);
        wait_until(|| !node.history("job").unwrap().is_empty());
        let first = node.history("job").unwrap().pop().unwrap();
        assert!(first.scheduled_at <= committed + secs(0.01), "{first:?} is not the first after {committed}");
    }

    fn what_fell_due_while_a_command_waited_is_under_the_misfire_policy(world: &World) {
        drop(world.database.store());
        let then = Timestamp::now() - secs(3.5 * HOUR);
        let policies = [("once", Misfire::FireOnce), ("skip", Misfire::Skip), ("all", Misfire::RunAll)];
        let texts = policies.map(|(id, policy)| made_at(then, put(every(id, "quick", HOUR).misfire(policy))));
        send(&world.database, &texts.each_ref().map(String::as_str), true);
        let node = real_node(world);
        wait_until(|| world.database.count("tickwheel_history") == 6);
        assert_eq!(hours(&node, "once", then), [(1.0, 2), (3.0, 0)]);
        assert_eq!(hours(&node, "skip", then), [(1.0, 3)]);
        assert_eq!(hours(&node, "all", then), [(1.0, 0), (2.0, 0), (3.0, 0)]);
    }

    fn commands_that_waited_together_each_apply_as_of_their_own_time(world: &World) {
        drop(world.database.store());
        let then = Timestamp::now() - secs(10.5 * HOUR);
        let job = |hours: f64| put(every("job", "quick", hours * HOUR).misfire(Misfire::RunAll));
        let commands = [(0.0, job(1.0)), (2.5, job(2.0)), (5.0, remove("job")), (6.0, job(2.0))];
        let texts = commands.map(|(hours, command)| made_at(then + secs(hours * HOUR), command));
        send(&world.database, &texts.each_ref().map(String::as_str), true);
        let node = real_node(world);
        wait_until(|| world.database.count("tickwheel_history") == 4);
        assert_eq!(hours(&node, "job", then), [(1.0, 2), (4.5, 1), (8.0, 0), (10.0, 0)]);
    }

    /// As when it was made long before its commit, or by a caller whose clock is wrong.
    fn a_command_counts_from_no_time_at_which_it_cannot_have_committed(world: &World) {
        let node = real_node(world);
        for (id, made) in [("behind", Timestamp::now() - secs(DAY)), ("ahead", Timestamp::now() + secs(DAY))] {
            let before = Timestamp::now();
            node.jobs().unwrap();
            send(&world.database, &[&made_at(made, put(every(id, "quick", HOUR)))], true);
            let from = node.job(id).unwrap().unwrap().next_at.unwrap() - secs(HOUR);
            assert!((before - PATIENCE..=Timestamp::now()).contains(&from), "{id} counts from {from}");
        }
        assert_eq!(world.database.count("tickwheel_history"), 0);
    }

    fn a_command_of_release_0_2_counts_from_when_it_is_applied(world: &World) {
        let node = real_node(world);
        let put = r#"[{"Put":{"spec":{"schedule":{"Every":{"FixedRate":"PT1H"}}},"payload":{"Text":""}}},"quick"]"#;
        let before = Timestamp::now();
        send(&world.database, &[&format!("{put}\nkept"), &format!("{put}\ngone"), "[\"Remove\",\"\"]\ngone"], true);
        let [kept] = &node.jobs().unwrap()[..] else { panic!("{:?}", node.jobs()) };
        assert_eq!(kept.job, every("kept", "quick", HOUR));
        assert!((before - secs(1)..=Timestamp::now()).contains(&(kept.next_at.unwrap() - secs(HOUR))));
    }

    fn a_manual_clock_takes_no_time_from_a_command(world: &World) {
        drop(world.database.store());
        commit(world, &[put(every("job", "quick", 2))]);
        let node = world.node();
        world.run_to(2);
        assert_eq!(node.story("job"), ["2 succeeded"]);
    }

    fn a_once_that_a_command_put_runs_however_long_the_nodes_were_away(world: &World) {
        let node = world.node();
        world.run_to(11);
        drop(node);
        commit(world, &[put(once("job", "quick", 60)), put(once("old", "quick", -8.0 * DAY))]);
        world.jump_to(8.0 * DAY);
        let _node = world.node();
        world.settle();
        assert_eq!((world.runs("job"), world.runs("old")), (vec![60.0], vec![]));
    }

    fn a_command_that_cannot_be_read_is_set_aside_and_holds_up_no_other(world: &World) {
        let node = world.node();
        node.put(once("job", "quick", 1)).unwrap();
        let good = put(once("other", "quick", 1));
        send(&world.database, &["", "nonsense", "{}\njob", &good.as_str()[1..], good.as_str()], true);
        world.run_to(2);
        assert_eq!([world.starts("job"), world.starts("other")], [[1.0]; 2]);
        assert_eq!(world.database.count("tickwheel_refused_commands"), 4);
        assert!(world.log.has(&["ERROR", "command"]), "{}", world.log);
    }

    fn a_command_carries_any_id_and_payload(world: &World) {
        let node = world.node();
        let payload: Vec<u8> = (0..=255).cycle().take(Job::MAX_PAYLOAD_LEN).collect();
        let ids = ["\n", "'); DROP TABLE tickwheel_jobs; --", "a\nb\r\n", "任务 $1 \\"];
        let jobs = ids.map(|id| once(id, "quick", 1).payload(&*payload).retry(2, secs(1)).shards(2));
        commit(world, &jobs.clone().map(put));
        assert!(node.jobs().unwrap().into_iter().map(|status| status.job).eq(jobs));
        world.run_to(0.999);
        commit(world, &ids.map(remove));
        world.run_to(2);
        assert_eq!((node.ids(), world.all_calls().len()), (vec![], 0));
    }
);

#[test]
fn a_bad_command_is_refused_when_it_is_made() {
    assert_invalid(Command::put(every("job", "quick", 0)), "period");
    assert_invalid(Command::remove("a\0b"), "NUL");
}
