//! What text means, and what is said of text that means nothing.

use tickwheel::cron::Cron;
use tickwheel::jiff::{Timestamp, tz::TimeZone};

use crate::{assert_matches, matches};

#[test]
fn quartz_agrees_with_every_vector_however_it_is_typed() {
    let rows: Vec<_> = include_str!("../data/quartz.tsv").lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(rows.len(), 443);
    for row in rows {
        let [text, zone, start, expected] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let padded = text.replace(" 1", " 001").replace("-2", "-02").replace("/3", "/03").replace("#4", "#04");
        let untidy = format!(" \t{}\n", padded.to_lowercase().replace(' ', " \t "));
        assert_eq!(Cron::quartz(text).ok(), Cron::quartz(&untidy).ok());
        for text in [text, &untidy] {
            let found = Cron::quartz(text).map_or("error".to_owned(), |cron| {
                let times = matches(&cron, zone, start).map(|time| time.to_string());
                times.chain(["end".to_owned()]).take(6).collect::<Vec<_>>().join(" ")
            });
            assert_eq!(found, expected, "{text}");
        }
    }
}

#[test]
fn days_before_the_last_follow_leap_years_and_find_the_nearest_weekday() {
    let start = "2027-01-01T00:00Z";
    assert_matches(Cron::quartz("0 0 0 L-1 FEB ?"), "UTC", start, &["2027-02-27", "2028-02-28", "2029-02-27"]);
    assert_matches(Cron::quartz("0 0 0 L-28 FEB ?"), "UTC", start, &["2028-02-01", "2032-02-01"]);
    assert_matches(Cron::quartz("0 0 0 L-3W * ?"), "UTC", start, &["2027-01-28", "2027-02-25", "2027-03-29"]);
    assert_eq!(matches(&Cron::quartz("0 0 0 L-30 2,4 ?").unwrap(), "UTC", start).next(), None);
}

#[test]
fn unix_follows_crontab() {
    let monday = "2027-03-01T00:00Z";
    for (text, expected) in [
        ("*/20 9-17 * * *", &["2027-03-01T09:00:00", "2027-03-01T09:20:00"][..]),
        ("0 0 * * 1", &["2027-03-08"]),
        ("0 0 * * 0", &["2027-03-07"]),
        ("0 0 * * 7", &["2027-03-07"]),
        ("0 0 * * 0-7", &["2027-03-02", "2027-03-03"]),
        ("0 0 * * fri-Sun", &["2027-03-05", "2027-03-06", "2027-03-07", "2027-03-12"]),
        ("0 0 * * SUN-TUE", &["2027-03-02", "2027-03-07", "2027-03-08"]),
        ("0 0 * * */2", &["2027-03-02", "2027-03-04", "2027-03-06", "2027-03-07"]),
        ("0 0 1 jan,July *", &["2027-07-01", "2028-01-01"]),
        // Either day field matches, unless one starts with a star.
        ("30 4 1,15 * 5", &["2027-03-01", "2027-03-05", "2027-03-12", "2027-03-15"]),
        ("0 0 */2 * 5", &["2027-03-05", "2027-03-19"]),
        ("0 0 1-31 * 5", &["2027-03-02", "2027-03-03"]),
        // A step longer than its field leaves the first value, so this is the first Tuesday.
        ("0 9 */32,1-7 * 2", &["2027-03-02T09", "2027-04-06T09", "2027-05-04T09"]),
        ("0 */48 * * *", &["2027-03-02T00:00", "2027-03-03T00:00"]),
        ("*/4294967295 * * * *", &["2027-03-01T01:00", "2027-03-01T02:00"]),
        ("@hourly", &["2027-03-01T01:00"]),
        (" @DAILY ", &["2027-03-02T00:00"]),
        ("@midnight", &["2027-03-02T00:00"]),
        ("@weekly", &["2027-03-07T00:00"]),
        ("@monthly", &["2027-04-01T00:00"]),
        ("@yearly", &["2028-01-01T00:00"]),
        ("@annually", &["2028-01-01T00:00"]),
    ] {
        assert_matches(Cron::unix(text), "UTC", monday, expected);
    }
}

#[test]
fn quartz_takes_what_xxl_job_takes() {
    for (text, expected) in [
        ("0/0 * * * * ?", &["2027-03-01T00:01:00", "2027-03-01T00:02:00"][..]),
        ("*/0 * * * * ?", &["2027-03-01T00:00:01", "2027-03-01T00:00:02"]),
        ("0 5-10/0 * * * ?", &["2027-03-01T00:05", "2027-03-01T01:05"]),
        ("0 5-59/90 * * * ?", &["2027-03-01T00:05", "2027-03-01T01:05"]),
        ("0 0 0 15,L * ?", &["2027-03-15", "2027-03-31", "2027-04-15", "2027-04-30"]),
        ("0 0 0 L-1,L,2 * ?", &["2027-03-02", "2027-03-30", "2027-03-31", "2027-04-02"]),
        ("0 0 0 6W,14W,LW 3,7 ?", &["2027-03-05", "2027-03-15", "2027-03-31", "2027-07-06"]),
    ] {
        assert_matches(Cron::quartz(text), "UTC", "2027-03-01T00:00Z", expected);
    }
}

#[test]
fn quartz_differs_as_the_manual_says() {
    let start = "2027-01-01T00:00Z";
    assert_matches(Cron::quartz("0 0 0 31W * ?"), "UTC", start, &["2027-01-29", "2027-03-31", "2027-05-31"]);
    assert_matches(Cron::quartz("0 0 0 30W * ?"), "UTC", start, &["2027-01-29", "2027-03-30", "2027-04-30"]);
    assert_matches(Cron::quartz("0 0 0 1 JAN/3 ?"), "UTC", start, &["2027-04-01", "2027-07-01"]);
    assert_matches(Cron::quartz("0 0 0 ? * MON-FRI/2"), "UTC", start, &["2027-01-04", "2027-01-06", "2027-01-08"]);
    assert_matches(Cron::quartz("0 0 0 1 JUNE-AUGUST ?"), "UTC", start, &["2027-06-01", "2027-07-01"]);
    assert_matches(Cron::quartz("0 0 0 29W FEB ?"), "UTC", start, &["2028-02-29", "2032-02-27"]);
    assert_matches(Cron::quartz("0 0 0 1W,15W * ?"), "UTC", start, &["2027-01-15", "2027-02-01"]);
    assert_matches(Cron::quartz("0 0/60 0/24 * * ?"), "UTC", start, &["2027-01-02T00:00", "2027-01-03T00:00"]);
    assert_matches(Cron::quartz("0 0 0 ? * MON-3"), "UTC", start, &["2027-01-04", "2027-01-05", "2027-01-11"]);
    assert_matches(Cron::quartz("0 0 0 ? * */2"), "UTC", start, &["2027-01-02", "2027-01-03", "2027-01-05"]);
    for text in ["0 0 0 ? * MON,FRI#3", "0 0 0 ? * MONKEY", "0 0 9x * * ?", "0 0 0 1 1 ? 2027 extra", "0 1,,2 * * * ?"]
    {
        assert!(Cron::quartz(text).is_err(), "{text}");
    }
}

#[test]
fn spring_counts_from_monday_and_needs_both_days_to_match() {
    let monday = "2027-03-01T00:00Z";
    for (text, expected) in [
        ("*/10 * * * * *", &["2027-03-01T00:00:10", "2027-03-01T00:00:20"][..]),
        ("0 0/30 8-10 * * *", &["2027-03-01T08:00", "2027-03-01T08:30"]),
        ("0 */90 * * * *", &["2027-03-01T01:00", "2027-03-01T02:00"]),
        ("0 0 9 * * 1", &["2027-03-01T09", "2027-03-08T09"]),
        ("0 0 9 ? * 1", &["2027-03-01T09", "2027-03-08T09"]),
        ("0 0 0 * * 0", &["2027-03-07"]),
        ("0 0 0 * * 7", &["2027-03-07"]),
        ("0 0 0 ? * ?", &["2027-03-02", "2027-03-03"]),
        ("0 0 0 13 * FRI", &["2027-08-13", "2028-10-13"]),
        ("0 0 0 25 12 ?", &["2027-12-25", "2028-12-25"]),
        // A star runs from Monday to Sunday, but Sunday is 0 at the start of a range.
        ("0 0 0 * * */2", &["2027-03-03", "2027-03-05", "2027-03-07", "2027-03-08"]),
        ("0 0 0 * * 0/2", &["2027-03-02", "2027-03-04", "2027-03-06", "2027-03-07"]),
        ("0 0 0 * * SUN/2", &["2027-03-07", "2027-03-14"]),
        ("0 0 0 * * SAT-SUN", &["2027-03-06", "2027-03-07", "2027-03-13"]),
        ("0 0 0 * * 7-2", &["2027-03-02", "2027-03-07", "2027-03-08"]),
        ("0 0 0 * * SUN-SUN", &["2027-03-02", "2027-03-03"]),
        ("0 0 0 L * *", &["2027-03-31", "2027-04-30"]),
        ("0 0 0 1,L-3 * *", &["2027-03-28", "2027-04-01", "2027-04-27"]),
        ("0 0 0 1W * *", &["2027-04-01", "2027-05-03"]),
        ("0 0 0 LW 7 *", &["2027-07-30"]),
        ("0 0 0 31W 10 *", &["2027-10-29"]),
        ("0 0 0 * * 5L", &["2027-03-26", "2027-04-30"]),
        ("0 0 0 * * 0L,THUL", &["2027-03-25", "2027-03-28"]),
        ("0 0 0 ? * 5#2,MON#1", &["2027-03-12", "2027-04-05"]),
        ("0 0 0 ? * MON#5", &["2027-03-29", "2027-05-31"]),
        ("0 0 0 L * FRI", &["2027-04-30", "2027-12-31"]),
        ("@weekly", &["2027-03-07T00:00:00"]),
        // Spring itself refuses these.
        ("0 0 0 L-0 * *", &["2027-03-31", "2027-04-30"]),
        ("0 0 0 L-3W * *", &["2027-03-29", "2027-04-27"]),
        ("/5 * * * * *", &["2027-03-01T00:00:05", "2027-03-01T00:00:10"]),
        ("0 0 0 * April Friday", &["2027-04-02", "2027-04-09"]),
    ] {
        assert_matches(Cron::spring(text), "UTC", monday, expected);
    }
    assert!(Cron::spring("-").is_err());
}

#[test]
fn text_of_another_kind_is_sent_to_the_call_that_reads_it() {
    let [quartz, unix, spring] = [Cron::quartz, Cron::unix, Cron::spring];
    for (result, call) in [
        (quartz("0 0 9 * * 1"), "`Cron::spring`"),
        (quartz("0 0 9 * * 0"), "`Cron::spring`"),
        (unix("0 0 9 * * 1"), "`Cron::spring`"),
        (quartz("@daily"), "`Cron::unix`"),
        (spring("0 9 * * 1"), "`Cron::unix`"),
        (spring("0 0 9 ? * 1 2027"), "`Cron::quartz`"),
        (unix("CRON_TZ=Asia/Tokyo 0 9 * * *"), "`Schedule::parse`"),
        (quartz("CRON_TZ=Asia/Tokyo 0 9 * * *"), "`Schedule::parse`"),
        (spring(" tz = Asia/Tokyo 0 9 * * *"), "`Schedule::parse`"),
        (unix("@every 1h30m"), "`Schedule::parse`"),
    ] {
        let message = result.unwrap_err().to_string();
        assert_eq!(message.find(call), message.find("`Cron::").or(message.find("`Schedule::")), "{message}");
        assert!(message.contains(call), "{message}");
    }
}

#[test]
fn spaces_inside_a_list_or_range_make_no_difference() {
    let typed = Cron::unix("00, 30\u{a0}09 - 17/ 02\u{3000}* * mon - wed , Fri\r\n").unwrap();
    assert_eq!(typed.to_string(), "0,30 9-17/2 * * MON-WED,FRI");
    assert_eq!(Cron::quartz("0 /5 * ? * fri # 3 02000").unwrap().to_string(), "0 /5 * ? * FRI#3 2000");
}

#[test]
fn an_error_names_the_field_the_text_and_the_range() {
    for (result, expected) in [
        (Cron::quartz("60 0 0 * * ?"), ["second", "`60`", "0-59"]),
        (Cron::quartz("0 0/90 0 * * ?"), ["minute", "`0/90`", "1-60"]),
        (Cron::unix("*/0 * * * *"), ["minute", "`*/0`", "1 or more"]),
        (Cron::spring("0/0 * * * * *"), ["second", "`0/0`", "1 or more"]),
        (Cron::spring("0 0 22-2 * * *"), ["hour", "`22-2`", "upward"]),
        (Cron::spring("0 0 0 * * SAT-MON"), ["day of week", "`SAT-MON`", "upward"]),
        (Cron::spring("0 0 0 * * L"), ["day of week", "`L`", "0-7 or MON-SUN"]),
        (Cron::quartz("0 0 0 ? * 6#3,2#1"), ["day of week", "`6#3,2#1`", "alone"]),
        (Cron::quartz("0 0 0 1 * ? 2030-2027"), ["year", "`2030-2027`", "upward"]),
        (Cron::quartz("0 0 0 L+5 * ?"), ["day of month", "`L+5`", "1-31"]),
        (Cron::quartz("0 0 0 1 smarch ?"), ["month", "`smarch`", "1-12 or JAN-DEC"]),
        (Cron::quartz("0 0 0 ? * 0"), ["day of week", "`0`", "1-7 or SUN-SAT"]),
        (Cron::quartz("0 0 0 1 * MON"), ["day of week", "`MON`", "`?`"]),
        (Cron::quartz("0 0 0 ? * ?"), ["day of week", "`?`", "1-7"]),
        (Cron::quartz("0 0 0 1 * ? 27"), ["year", "`27`", "1970-2199"]),
        (Cron::quartz("0 0 * * *"), ["6 or 7", "has 5", "Cron::unix"]),
        (Cron::unix("0 0 0 * * ?"), ["5 fields", "has 6", "Cron::quartz"]),
        (Cron::unix("0 22-2 * * *"), ["hour", "`22-2`", "0-23"]),
        (Cron::unix("0 0 L * *"), ["day of month", "`L`", "1-31"]),
        (Cron::unix("0 0 * * 8"), ["day of week", "`8`", "0-7"]),
        (Cron::unix("@reboot"), ["nickname", "`@reboot`", "@daily"]),
        (Cron::unix(""), ["Unix", "5 fields", "has 0"]),
        (Cron::unix(&format!("{:1025}", "* * * * *")), ["1025", "limit", "1024"]),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(expected.iter().all(|part| message.contains(part)), "{message}");
    }
    assert!(Cron::unix(&format!("{:1024}", "* * * * *")).is_ok());
}

#[test]
fn any_text_is_refused_or_makes_progress_and_survives_display() {
    let pieces = ["*", "*", "*", "1", "2", "7", "0", "30", "L", "W", "-", "/", ",", "#", "?", "FEB", "sun", "é", "+"];
    let zones = ["UTC", "Europe/Dublin", "Australia/Lord_Howe"].map(|name| TimeZone::get(name).unwrap());
    let mut random = fastrand::Rng::with_seed(5);
    let mut accepted = 0;
    for _ in 0..40_000 {
        let mut fields = ["0", "30", "2", "*", "*", "?", "*"].map(String::from);
        if random.bool() {
            fields.swap(3, 5);
        }
        for _ in 0..2 {
            fields[random.usize(..7)] = (0..random.usize(1..4)).map(|_| random.choice(pieces).unwrap()).collect();
        }
        let unix = fields[1..6].join(" ").replace('?', "*");
        for cron in [Cron::quartz(&fields.join(" ")), Cron::spring(&fields[..6].join(" ")), Cron::unix(&unix)]
            .into_iter()
            .flatten()
        {
            accepted += 1;
            let after = Timestamp::new(random.i64(-100_000_000..2_000_000_000), random.i32(0..1_000_000_000)).unwrap();
            let zone = random.choice(&zones).unwrap();
            let next = cron.next_after(after, zone);
            assert!(next.is_none_or(|next| next > after && next.subsec_nanosecond() == 0), "{cron} after {after}");
            assert_eq!(Cron::parse(cron.dialect(), &cron.to_string()).unwrap().next_after(after, zone), next);
        }
    }
    assert!(accepted > 1000, "{accepted}");
}
