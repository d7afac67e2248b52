//! Jobs that compete for threads, and nodes that share them.

use crate::world::*;

fn burst(name: &str, count: usize, time: impl Into<f64> + Copy) -> impl Iterator<Item = Job> {
    (0..count).map(move |n| once(&format!("{name} {n}"), "held", time))
}

fn held_on<const N: usize>(world: &World, nodes: &[Node; N]) -> [usize; N] {
    nodes.each_ref().map(|node| world.held().iter().filter(|call| call.node == node.number).count())
}

on_both_stores!(
    fn jobs_that_are_due_together_spread_over_idle_nodes(world: &World) {
        let nodes = [world.node(), world.node(), world.node()];
        nodes[0].put_all(burst("job", 16, 2)).unwrap();
        world.run_to(2);
        let held = held_on(world, &nodes);
        assert!(held.iter().sum::<usize>() == 16 && held.iter().all(|held| (4..=6).contains(held)), "{held:?}");
    }

    fn what_a_frozen_node_does_not_take_is_left_to_it_only_briefly(world: &World) {
        let nodes = [world.node(), world.node()];
        nodes[0].put_all(burst("job", 16, 2)).unwrap();
        world.run_to(1.5);
        world.freeze(&nodes[1], || world.run_to(3));
        assert_eq!(held_on(world, &nodes), [16, 0]);
    }

    fn threads_bounds_the_runs_of_a_handler_whatever_their_pace(world: &World) {
        let nodes = [(); 2].map(|()| world.node_with(&["held"], |builder| builder.threads(4)));
        let recurring = |name, first: u32| {
            (0..8).map(move |n| every(&format!("{name} {n}"), "held", 10 - first).start_at(at(first)))
        };
        nodes[0].put_all(recurring("quick", 1).chain(recurring("slow", 2)).chain(burst("new", 8, 10))).unwrap();
        world.run_to(1);
        world.release();
        world.run_to(4);
        world.release();
        world.run_to(12);
        assert_eq!(held_on(world, &nodes), [4, 4]);
    }

    fn concurrency_takes_the_place_of_threads_for_one_handler(world: &World) {
        for (threads, runs) in [(2, 5), (5, 1)] {
            let node = world.node_with(&["held"], |builder| builder.threads(threads).concurrency("held", runs));
            node.put_all(burst(&runs.to_string(), 10, 0)).unwrap();
            world.settle();
            assert_eq!(world.held().len(), runs);
            (0..10).for_each(|_| world.release());
        }
        assert_eq!(world.all_calls().len(), 20);
    }

    fn a_handler_with_a_backlog_does_not_starve_another(world: &World) {
        let node = world.node_with(&["quick", "held"], |builder| builder.threads(2).batch(5));
        node.put_all(burst("slow", 50, 0).chain([every("quick", "quick", 1)])).unwrap();
        world.run_to(3);
        assert_eq!(world.starts("quick"), [1.0, 2.0, 3.0]);
        assert_eq!(world.all_calls().len(), 3 + 2);
        assert_eq!(world.database.count("tickwheel_jobs WHERE owner IS NOT NULL"), 2, "the rest is for other nodes");
    }

    fn slow_and_new_jobs_do_not_starve_quick_ones_of_the_same_handler(world: &World) {
        let node = world.node_with(&["held"], |builder| builder.threads(4));
        node.put(every("quick", "held", 10).start_at(at(0))).unwrap();
        world.settle();
        world.release();
        node.put_all((0..4).map(|n| every(&format!("slow {n}"), "held", 1))).unwrap();
        for time in [2, 3, 4] {
            world.run_to(time);
            world.release();
        }
        node.put_all(burst("new", 20, 5)).unwrap();
        world.run_to(10);
        assert_eq!((world.starts("quick"), world.held().len()), (vec![0.0, 10.0], 4));
    }

    fn a_node_holds_at_most_64_mib_of_payloads(world: &World) {
        let node = world.node_with(&["held"], |builder| builder.threads(2000));
        for name in ["first", "second"] {
            node.put_all(burst(name, 550, 0).map(|job| job.payload(vec![0; Job::MAX_PAYLOAD_LEN]))).unwrap();
        }
        world.run_to(1);
        let claimed = world.database.count("tickwheel_jobs WHERE owner IS NOT NULL");
        assert!((512..=1024).contains(&claimed), "{claimed}");
        world.release();
        world.release();
        assert_eq!(world.database.count("tickwheel_history"), 1100);
    }
);
