//! Parsing cron text and finding matches, beside croner and the `cron` crate.
//!
//! ```text
//! cargo bench -p tickwheel-benches --features cron --bench cron
//! ```

use std::hint::black_box;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use chrono_tz::Europe::Berlin;
use croner::parser::CronParser;
use tickwheel::cron::Cron;
use tickwheel::jiff::{SignedDuration, Timestamp, tz::TimeZone};

const STARTS: usize = 256;

fn main() {
    let mut random = fastrand::Rng::with_seed(1);
    let starts = [(); STARTS].map(|()| Timestamp::from_second(random.i64(1_800_000_000..1_900_000_000)).unwrap());
    let (utc, berlin) = (TimeZone::UTC, TimeZone::get("Europe/Berlin").unwrap());
    // Each peer is handed its own kind of time, made beforehand. In UTC that is its kind with no zone to look up.
    let civil = starts.map(|start| utc.to_datetime(start));
    let zoned = starts.map(|start| start.to_zoned_datetime(berlin.clone()));
    let chrono_utc = starts.map(|start| DateTime::<Utc>::from_timestamp(start.as_second(), 0).unwrap());
    let chrono_berlin = chrono_utc.map(|start| start.with_timezone(&Berlin));
    let parser = CronParser::builder().sloppy_ranges(true).alternative_weekdays(true).build();

    let longest = format!("{}1 * * * * ?", "0-59,".repeat(200));
    println!("| Call | Expression | Tickwheel, ns | croner | cron | Best peer / ours |\n|---|---|--:|--:|--:|--:|");
    for text in [
        "* * * * * ?",
        "0 0/5 * * * ?",
        "0 0 9 * * ?",
        "0 0/30 9-17 ? * MON-FRI",
        "0 15 10 L * ?",
        "0 15 10 ? * FRI#3",
        "0 0 0 29 2 ?",
        "0 0 0 1 1 ? 2090",
        "0 0 0 30 2 ?",
        &longest,
    ] {
        let ours = Cron::quartz(text).unwrap();
        let (croner, cron) = (parser.parse(text).ok(), text.parse::<cron::Schedule>().ok());
        let expected = ours.next_after(starts[0], &utc).map(|next| next.as_second());
        if let Some(croner) = &croner {
            let next = croner.find_next_occurrence(&civil[0], false).ok();
            assert_eq!(next.map(|next| utc.to_timestamp(next).unwrap().as_second()), expected, "croner: {text}");
        }
        if let Some(cron) = &cron {
            assert_eq!(cron.after(&chrono_utc[0]).next().map(|next| next.timestamp()), expected, "cron: {text}");
        }
        let (croner, cron) = (croner.as_ref(), cron.as_ref());

        let peers = [
            croner.map(|_| time(|_| parser.parse(black_box(text)))),
            cron.map(|_| time(|_| black_box(text).parse::<cron::Schedule>())),
        ];
        report("parse", text, time(|_| Cron::quartz(black_box(text))), peers);
        let peers = [
            croner.map(|croner| time(|at| croner.find_next_occurrence(&civil[at], false))),
            cron.map(|cron| time(|at| cron.after(&chrono_utc[at]).next())),
        ];
        report("next, UTC", text, time(|at| ours.next_after(starts[at], &utc)), peers);
        let peers = [
            croner.map(|croner| time(|at| croner.find_next_occurrence(&zoned[at], false))),
            cron.map(|cron| time(|at| cron.after(&chrono_berlin[at]).next())),
        ];
        report("next, Berlin", text, time(|at| ours.next_after(starts[at], &berlin)), peers);
        let peers = [
            croner.map(|croner| time(|at| croner.find_previous_occurrence(&zoned[at], false))),
            cron.map(|cron| time(|at| cron.after(&chrono_berlin[at]).next_back())),
        ];
        report("last, Berlin", text, time(|at| ours.last_before(starts[at], &berlin)), peers);
        let a_year = |at: usize| starts[at]..=starts[at] + SignedDuration::from_hours(365 * 24);
        report("count a year, Berlin", text, time(|at| ours.count(a_year(at), &berlin)), [None; 2]);
    }
}

/// The median nanoseconds of `call`, which is given the index of a start time, over five rounds.
fn time<T>(mut call: impl FnMut(usize) -> T) -> f64 {
    let mut rounds = [(); 5].map(|()| {
        let (start, mut calls) = (Instant::now(), 0);
        while start.elapsed() < Duration::from_millis(4) {
            let batch = calls.max(1);
            (calls..calls + batch).for_each(|number| _ = black_box(call(black_box(number % STARTS))));
            calls += batch;
        }
        start.elapsed().as_nanos() as f64 / calls as f64
    });
    rounds.sort_by(f64::total_cmp);
    rounds[2]
}

/// A peer with no figure lacks the call or refuses the expression.
fn report(call: &str, text: &str, ours: f64, peers: [Option<f64>; 2]) {
    let [croner, cron] = peers.map(|peer| peer.map_or(String::new(), |nanos| format!("{nanos:.0}")));
    let ratio =
        peers.into_iter().flatten().reduce(f64::min).map_or(String::new(), |best| format!("{:.1}x", best / ours));
    println!("| {call} | `{text:.24}` | {ours:.0} | {croner} | {cron} | {ratio} |");
}
