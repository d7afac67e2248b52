//! `sync`.

use crate::world::*;

fn jobs<const N: usize>(ids: [&str; N]) -> [Job; N] {
    ids.map(|id| every(id, "quick", 2))
}

on_both_stores!(
    fn sync_removes_the_others_of_its_group_only(world: &World) {
        let node = world.node();
        node.sync("app", jobs(["kept", "dropped"])).unwrap();
        node.sync("other'; --", jobs(["theirs"])).unwrap();
        node.put_all(jobs(["loose"])).unwrap();
        world.run_to(3);
        node.sync("app", jobs(["kept", "added"])).unwrap();
        world.run_to(5);
        assert_eq!(node.ids(), ["added", "kept", "loose", "theirs"]);
        assert_eq!(["kept", "dropped", "added"].map(|id| world.runs(id)), [vec![2.0, 4.0], vec![2.0], vec![5.0]]);
        node.sync("app", []).unwrap();
        assert_eq!(node.ids(), ["loose", "theirs"]);
    }

    fn a_put_keeps_the_group_and_a_sync_takes_the_job_over(world: &World) {
        let node = world.node();
        node.put_all(jobs(["job"])).unwrap();
        world.run_to(1);
        node.sync("first", jobs(["job"])).unwrap();
        node.put(every("job", "quick", 2).payload("new")).unwrap();
        assert_eq!(node.status("job").group.as_deref(), Some("first"));
        node.pause("job").unwrap();
        node.sync("second", jobs(["job"])).unwrap();
        node.sync("first", []).unwrap();
        assert_eq!((node.status("job").group.as_deref(), node.state("job")), (Some("second"), JobState::Paused));
        node.resume("job").unwrap();
        assert_eq!(node.next("job"), Some(2.0));
    }

    fn sync_is_all_or_nothing(world: &World) {
        let node = world.client();
        node.sync("app", jobs(["old"])).unwrap();
        assert_invalid(node.sync("app", jobs(["new", ""])), "0 bytes");
        assert_invalid(node.sync("", jobs(["new"])), "group");
        assert_invalid(node.sync("app", (0..).map(|n: u64| manual(&n.to_string(), "quick"))), "50000");
        assert_eq!(node.ids(), ["old"]);
    }

    fn sync_cancels_the_run_of_a_job_that_it_removes(world: &World) {
        let node = world.node();
        node.sync("app", [once("job", "held", 0)]).unwrap();
        world.settle();
        world.client().sync("app", []).unwrap();
        world.run_to(1);
        world.release();
        assert_eq!(node.story("job"), ["0 cancelled"]);
    }

    fn of_two_syncs_at_once_one_list_stands_whole(world: &World) {
        let clients = [world.client(), world.client()];
        for round in 0..10 {
            std::thread::scope(|scope| {
                for client in &clients {
                    let ids = (0..50).map(move |n| format!("{round} {} {n}", client.number));
                    scope.spawn(move || client.sync("app", ids.map(|id| manual(&id, "quick"))).unwrap());
                }
            });
            let ids = clients[0].ids();
            assert!(ids.len() == 50 && ids.iter().all(|id| id[..3] == ids[0][..3]), "{ids:?}");
        }
    }

    fn a_job_that_leaves_the_list_and_comes_back_repeats_nothing_since_its_start(world: &World) {
        let node = world.node();
        let jobs = [every("rate", "quick", 10), cron("cron", "quick", "0/10 * * * * ?")].map(|job| job.start_at(at(0)));
        node.sync("app", jobs.clone()).unwrap();
        world.run_to(11);
        node.sync("app", []).unwrap();
        node.sync("app", jobs).unwrap();
        world.run_to(21);
        assert_eq!(["rate", "cron"].map(|id| world.runs(id)), [[0.0, 10.0, 20.0]; 2]);
    }
);
