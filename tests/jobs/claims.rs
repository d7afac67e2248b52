//! A claim leaves its row in the queue, where no index leads to it from its owner.

use crate::world::*;

/// More jobs than are searched at the front of a queue.
fn many(handler: &str, time: f64) -> impl Iterator<Item = Job> {
    (0..300).map(move |number| once(&format!("other {number}"), handler, time))
}

on_both_stores! {
    fn a_dead_nodes_run_is_repeated_once_the_older_jobs_that_were_put_ahead_of_it_have_run(world: &World) {
        let (dead, client) = (world.node(), world.client());
        dead.put(once("job", "held", 0)).unwrap();
        world.settle();
        world.kill(&dead);
        client.put_all(many("held", -1.0)).unwrap();
        let _node = world.node_with(&[], |builder| builder.handler("held", |_| Ok(())));
        world.run_to(2);
        assert_eq!(client.story("job"), ["0 interrupted", "0 succeeded"]);
    }

    fn a_run_that_lasted_is_found_wherever_it_was_in_its_queue(world: &World) {
        let (dead, client) = (world.node(), world.client());
        dead.put(once("job", "held", 0)).unwrap();
        world.run_to(1);
        world.kill(&dead);
        client.put_all(many("held", -1.0)).unwrap();
        world.run_to(3);
        assert_eq!(client.story("job"), ["0 interrupted"]);
    }

    fn a_dead_nodes_run_that_a_step_back_has_left_in_the_future_is_found(world: &World) {
        let (dead, client) = (world.node(), world.client());
        dead.put(every("job", "held", 60).start_at(at(0))).unwrap();
        world.settle();
        world.kill(&dead);
        client.put_all(many("held", -HOUR)).unwrap();
        world.set_clock(-DAY);
        world.run_to(2.0 - DAY);
        assert_eq!(client.story("job"), ["0 interrupted"]);
    }

    fn a_dead_nodes_one_off_runs_are_repeated_although_the_clock_has_gone_back_before_their_time(world: &World) {
        let (dead, client) = (world.node(), world.client());
        client.put_all(many("held", 60.0)).unwrap();
        dead.put_all((0..10).map(|number| once(&number.to_string(), "held", 0))).unwrap();
        world.settle();
        world.kill(&dead);
        world.set_clock(-DAY);
        world.run_to(2.0 - DAY);
        assert_eq!(world.database.count("tickwheel_history WHERE outcome = 'interrupted'"), 10);
    }

    fn all_of_a_large_claim_that_went_unanswered_is_found_once_part_of_it_is(world: &World) {
        let node = world.node();
        world.settle();
        node.put_all(many("quick", 0.0)).unwrap();
        let now = at(0).as_nanosecond();
        world.database.sql(&format!("UPDATE tickwheel_jobs SET owner = (SELECT id FROM tickwheel_nodes), claimed_at = {now}"));
        world.run_to(7);
        assert_eq!(world.all_calls().len(), 300);
    }

    fn a_run_is_recorded_although_its_row_has_moved(world: &World) {
        let node = world.node();
        node.put_all([once("a", "quick", 0), once("b", "held", 0), once("c", "quick", 9)]).unwrap();
        world.settle();
        world.database.sql(if world.database.address.contains("://") { "VACUUM FULL tickwheel_jobs" } else { "VACUUM" });
        world.release();
        assert_eq!([node.story("b"), node.story("c")], [vec!["0 succeeded"], vec![]]);
    }
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn postgres_adds_nothing_to_its_indexes_for_a_claim() {
    let world = World::new(crate::database::Database::postgres());
    let node = world.node();
    node.put_all(many("quick", 0.0)).unwrap();
    world.settle();
    // A session reports its counts when it ends, if not before.
    node.shutdown().unwrap();
    drop(node);
    let counts = "pg_stat_user_tables WHERE relid = 'tickwheel_jobs'::regclass";
    wait_until(|| world.database.count(&format!("{counts} AND n_tup_upd = 300")) == 1);
    assert_eq!(world.database.count(&format!("{counts} AND n_tup_hot_upd = 300")), 1);
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn the_end_of_a_run_does_not_lock_the_job_that_has_come_to_its_old_address() {
    let world = World::new(crate::database::Database::postgres());
    let node = world.node();
    // The two kinds end by different statements, so a commit that has both locks its rows first.
    let recurring = |id| every(id, "held", 60).start_at(at(0));
    node.put_all([once("a", "held", 0), once("b", "held", 0), recurring("c"), recurring("d")]).unwrap();
    world.settle();
    node.put_all(many("quick", DAY)).unwrap();
    world.database.sql("VACUUM FULL tickwheel_jobs");
    let mut call = world.database.client();
    call.batch_execute("BEGIN; SELECT FROM tickwheel_jobs WHERE id LIKE 'other%' FOR UPDATE").unwrap();
    world.release();
    assert_eq!(["a", "b", "c", "d"].map(|id| node.story(id)), [["0 succeeded"]; 4]);
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn the_search_for_claimed_rows_does_not_read_jobs_that_are_not_due() {
    let world = World::new(crate::database::Database::postgres());
    let node = world.node();
    let jobs = (0..3000).map(|number| once(&number.to_string(), &format!("handler {}", number % 10), DAY));
    node.put_all(jobs.chain([once("job", "held", 0)])).unwrap();
    world.run_to(10);
    world.release();
    // A session reports its counts when it ends, if not before.
    node.shutdown().unwrap();
    drop(node);
    wait_until(|| {
        world.database.count("pg_stat_user_tables WHERE relid = 'tickwheel_jobs'::regclass AND n_tup_upd > 1") == 1
    });
    let counts = "SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelid = 'tickwheel_jobs_waiting'::regclass";
    let read: i64 = world.database.client().query_one(counts, &[]).unwrap().get(0);
    assert!((1..10_000).contains(&read), "{read} rows were read");
}

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn a_job_that_was_due_long_ago_starts_on_another_node_before_the_next_poll() {
    let world = World::new(crate::database::Database::postgres());
    let (_node, client) = (world.node(), world.client());
    let starts = |id: &str| {
        world.settle();
        !world.runs(id).is_empty()
    };
    // Until the node listens.
    wait_until(|| {
        client.put(once("first", "quick", 0)).and_then(|()| client.trigger_now("first")).is_ok() && starts("first")
    });
    client.put(once("old", "quick", -HOUR)).unwrap();
    wait_until(|| starts("old"));
}
