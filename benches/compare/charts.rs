//! The charts in `docs/charts`: a panel of bars for each row, each bar named beside it so that no legend is needed.

use std::error::Error;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::bench::{BARE, Measure, Row};
use crate::report;
use crate::suite::OURS;

type Drawn = Result<(), Box<dyn Error>>;

const WIDTH: u32 = 900;
const HEADING_HEIGHT: u32 = 44;
const LINE_HEIGHT: i32 = 22;
/// Generous, since the reader's font is not known.
const LETTER_WIDTH: i32 = 7;

/// From Okabe and Ito's palette, which readers with colour blindness can tell apart.
fn colour(contender: &str) -> RGBColor {
    match contender {
        OURS => RGBColor(213, 94, 0),
        BARE => RGBColor(190, 190, 190),
        _ if contender.starts_with(OURS) => RGBColor(230, 159, 0),
        _ => RGBColor(0, 114, 178),
    }
}

fn text(size: u32, weight: FontStyle, anchor: HPos) -> TextStyle<'static> {
    TextStyle::from(("sans-serif", size, weight).into_font()).pos(Pos::new(anchor, VPos::Center))
}

/// The bars start at zero, and the longest fills the panel.
fn panel(area: &DrawingArea<SVGBackend, Shift>, title: &str, row: &Row) -> Drawn {
    let left = 18 + LETTER_WIDTH * row.contenders().map(str::len).max().unwrap_or(0) as i32;
    let room = area.dim_in_pixel().0 as i32 - left - 8 * LETTER_WIDTH;
    let longest = row.figures.iter().map(|&(_, value)| value).fold(0.0, f64::max);
    area.draw_text(title, &text(16, FontStyle::Bold, HPos::Left), (12, LINE_HEIGHT / 2))?;
    for (line, &(contender, value)) in (1..).zip(&row.figures) {
        let (y, right) =
            (line * LINE_HEIGHT + LINE_HEIGHT / 2, left + (f64::from(room) * value / longest).ceil() as i32);
        area.draw_text(contender, &text(15, FontStyle::Normal, HPos::Right), (left - 6, y))?;
        area.draw(&Rectangle::new([(left, y - 8), (right, y + 8)], colour(contender).filled()))?;
        area.draw_text(&report::figure(value), &text(15, FontStyle::Normal, HPos::Left), (right + 5, y))?;
    }
    Ok(())
}

fn chart(section: &str, heading: &str, columns: usize, rows: &[Row]) -> Drawn {
    let path = format!("{}/../docs/charts/{section}.svg", env!("CARGO_MANIFEST_DIR"));
    let (lines, panel_height) = (rows.len().div_ceil(columns), (rows[0].figures.len() + 2) * LINE_HEIGHT as usize);
    let area = SVGBackend::new(&path, (WIDTH, HEADING_HEIGHT + (lines * panel_height) as u32)).into_drawing_area();
    area.fill(&WHITE)?;
    let better = if matches!(rows[0].measure, Measure::Cost(_)) { "shorter" } else { "longer" };
    let heading = format!("{heading} ({better} is better)");
    area.draw_text(&heading, &text(20, FontStyle::Normal, HPos::Left), (12, HEADING_HEIGHT as i32 / 2))?;

    // One measure's panels stand side by side.
    let mut rows: Vec<_> = rows.iter().collect();
    let first = rows[0].measure;
    rows.sort_by_key(|row| row.measure != first);
    let mixed = rows.iter().any(|row| row.measure != first);
    for (area, row) in area.margin(HEADING_HEIGHT, 0, 0, 0).split_evenly((lines, columns)).iter().zip(rows) {
        panel(area, &report::title(section, row, mixed), row)?;
    }
    Ok(area.present()?)
}

/// Each contender's geometric mean, in a row for each size.
fn wheel_summary(rows: &[Row]) -> Vec<Row> {
    let row = |size| {
        let mean =
            |(index, name): (usize, _)| Some((name, report::wheel_mean(rows, size, |row| Some(row.figures[index].1))?));
        let figures = rows[0].contenders().enumerate().map(mean).collect::<Option<_>>()?;
        Some(Row { name: format!("{size} timers"), measure: rows[0].measure, figures })
    };
    report::WHEEL_SIZES.into_iter().filter_map(row).collect()
}

/// Redraws the section's chart, if it has one.
pub fn draw(section: &str, rows: &[Row]) -> Drawn {
    match section {
        "calls" => chart(section, "Calls with a timeout at each end: millions a second, by clients", 3, rows),
        "heartbeats" => chart(section, "Tasks that loop on a sleep: CPU ns a wake, by tasks", 3, rows),
        "purgatory" => chart(section, "Timeouts set on one thread and cancelled on another: time for each", 2, rows),
        "lateness" => chart(section, "How late a task resumes, by length of sleep", 3, rows),
        "wheel" => chart(section, "Wheel: ns an operation, geometric mean of six workloads", 2, &wheel_summary(rows)),
        _ => Ok(()),
    }
}
