//! Writing a section's tables into `docs/benchmarks.md`, between `<!-- NAME -->` and `<!-- end -->`.

use std::error::Error;
use std::process::Command;
use std::{fs, thread};

use crate::bench::{BARE, Row};
use crate::report;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/benchmarks.md");

fn table(heads: &[&str], lines: impl Iterator<Item = Vec<String>>) -> String {
    let lines: String = lines.map(|cells| format!("| {} |\n", cells.join(" | "))).collect();
    format!("| {} |\n|---|{}\n{lines}\n", heads.join(" | "), "--:|".repeat(heads.len() - 1))
}

/// Rows that all have the same contenders.
fn comparison(section: &str, rows: &[&Row]) -> String {
    let measure = Some(rows[0].measure).filter(|&first| rows.iter().all(|row| row.measure == first));
    let line = |row: &&Row| {
        let timers = || row.figures.iter().filter(|(name, _)| *name != BARE);
        let cell = |&(name, value): &(&str, f64)| {
            let is_best = name != BARE && timers().all(|&(_, other)| row.measure.ratio(value, other) >= 1.0);
            let bold = if is_best && report::is_contest(row) { "**" } else { "" };
            format!("{bold}{}{bold}", report::cell(row, (name, value)))
        };
        [report::title(section, row, measure.is_none())].into_iter().chain(row.figures.iter().map(cell)).collect()
    };
    let heads: Vec<_> = [measure.map_or("Case", |it| it.label())].into_iter().chain(rows[0].contenders()).collect();
    table(&heads, rows.iter().map(line))
}

/// One table for each set of contenders, so that no cell is blank.
pub fn write_tables(section: &str, rounds: u64, rows: &[Row]) -> Result<(), Box<dyn Error>> {
    let mut text = String::new();
    let means = report::wheel_ratios(rows);
    if !means.is_empty() {
        let line =
            |(size, [any, heap]): (&str, [f64; 2])| vec![size.into(), format!("{any:.2}x"), format!("{heap:.2}x")];
        text += &table(
            &["Geometric mean, timers", "to the best peer on each", "to the better heap"],
            means.into_iter().map(line),
        );
    }
    let mut rest: Vec<_> = rows.iter().collect();
    while let Some(&first) = rest.first() {
        let alike: Vec<_> = rest.extract_if(.., |row| row.contenders().eq(first.contenders())).collect();
        text += &comparison(section, &alike);
    }
    text +=
        &if rounds == 1 { "<sub>One round.</sub>".into() } else { format!("<sub>Median of {rounds} rounds.</sub>") };
    replace(section, &text)
}

pub fn write_machine() -> Result<(), Box<dyn Error>> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let field = |name| {
        let mut fields = cpus.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map_or("unknown", |(_, value)| value.trim())
    };
    let rustc = String::from_utf8(Command::new("rustc").arg("--version").output()?.stdout)?;
    let rust = rustc.split_whitespace().nth(1).ok_or("rustc gave no version")?;
    let (cores, model, family) = (thread::available_parallelism()?, field("model name"), field("cpu family"));
    replace("machine", &format!("**Machine.** {cores} cores of {model} (family {family}), Linux, Rust {rust}."))
}

fn replace(name: &str, text: &str) -> Result<(), Box<dyn Error>> {
    let (page, marker) = (fs::read_to_string(PAGE)?, format!("<!-- {name} -->\n"));
    let missing = || format!("{PAGE} needs a line `{}`, and a line `<!-- end -->` after it", marker.trim());
    let (before, rest) = page.split_once(&marker).ok_or_else(missing)?;
    let (_, after) = rest.split_once("<!-- end -->").ok_or_else(missing)?;
    Ok(fs::write(PAGE, format!("{before}{marker}{text}\n<!-- end -->{after}"))?)
}
