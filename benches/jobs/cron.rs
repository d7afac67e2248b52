//! Parsing and searching, from the usual expression to the worst.

use std::hint::black_box;

use tickwheel::cron::Cron;
use tickwheel::jiff::{Timestamp, tz::TimeZone};

use crate::report;

pub fn measure() {
    let zone = TimeZone::get("Europe/Berlin").unwrap();
    let start: Timestamp = "2027-03-01T00:00Z".parse().unwrap();
    let longest = format!("{}1 * * * * ?", "0-59,".repeat(200));
    println!("cron");
    for text in ["* * * * * ?", "0 0/30 9-17 ? * MON-FRI", "0 0 0 L-3 * ?", "0 0 0 29 2 ?", "0 0 0 30 2 ?", &longest] {
        let cron = Cron::quartz(text).unwrap();
        report(&format!("parse       {text:.24}"), 501, |_| _ = black_box(Cron::quartz(black_box(text))));
        report(&format!("next_after  {text:.24}"), 501, |_| _ = black_box(cron.next_after(black_box(start), &zone)));
    }
}
