//! The README's charts, drawn from a full run into `docs/charts`.

use std::error::Error;

use plotters::coord::Shift;
use plotters::prelude::*;

use crate::Outcome;
use crate::summary::{SIZES, wheel_mean};

type Drawn = Result<(), Box<dyn Error>>;
type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
/// A contender and its figure at each position.
type Series = (&'static str, Vec<f64>);

/// Okabe and Ito's palette, which readers with colour blindness can tell apart. Ours is first.
const COLOURS: [RGBColor; 6] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(90, 90, 90),
];

/// Each contender in the case named `like`, with `figure(position, contender)` at each of `positions`.
fn series(
    outcomes: &[Outcome],
    like: &str,
    positions: &[&str],
    figure: impl Fn(&str, usize) -> Option<f64>,
) -> Result<Vec<Series>, String> {
    let missing = || format!("the charts need a full run, with {like} at {positions:?}");
    let like = outcomes.iter().find(|outcome| outcome.name.starts_with(like)).ok_or_else(missing)?;
    let one = |(contender, &(name, _)): (usize, &(&'static str, f64))| {
        Some((name, positions.iter().map(|position| figure(position, contender)).collect::<Option<_>>()?))
    };
    like.figures.iter().enumerate().map(one).collect::<Option<_>>().ok_or_else(missing)
}

fn lines(area: &Area, title: &str, (x_axis, y_axis): (&str, &str), positions: &[&str], series: &[Series]) -> Drawn {
    let figures = || series.iter().flat_map(|(_, figures)| figures).copied();
    let (low, high) = (figures().fold(f64::MAX, f64::min), figures().fold(0.0, f64::max));
    // The top part is left to the legend.
    let y_range = (low * 0.7..high * (high / low).powf(0.45)).log_scale();
    let y_labels = (0..7).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10_f64.powi(power)));
    let y_range = y_range.with_key_points(y_labels.filter(|&y| y >= low * 0.7 && y <= high * 1.5).collect());
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 20))
        .margin(14)
        .x_label_area_size(44)
        .y_label_area_size(62)
        .build_cartesian_2d((0..positions.len() - 1).into_segmented(), y_range)?;
    let x_label = |x: &SegmentValue<usize>| match x {
        SegmentValue::CenterOf(position) => positions[*position].to_owned(),
        _ => String::new(),
    };
    chart
        .configure_mesh()
        .disable_x_mesh()
        .label_style(("sans-serif", 16))
        .x_desc(x_axis)
        .y_desc(y_axis)
        .x_label_formatter(&x_label)
        .y_label_formatter(&|y| format!("{y:.0}"))
        .draw()?;
    for (number, ((name, figures), colour)) in series.iter().zip(COLOURS).enumerate() {
        let style = colour.filled().stroke_width(if number == 0 { 4 } else { 2 });
        let points = figures.iter().enumerate().map(|(position, &y)| (SegmentValue::CenterOf(position), y));
        let key = move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style);
        chart.draw_series(LineSeries::new(points, style).point_size(3))?.label(*name).legend(key);
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 15)).draw()?)
}

fn file(name: &str, draw: impl FnOnce(&Area) -> Drawn) -> Drawn {
    let path = format!("{}/../docs/charts/{name}.svg", env!("CARGO_MANIFEST_DIR"));
    let area = SVGBackend::new(&path, (860, 400)).into_drawing_area();
    area.fill(&WHITE)?;
    draw(&area)?;
    Ok(area.present()?)
}

/// Two workloads side by side, each a `(title, case name up to its last part)`, with figures divided by `unit`.
fn pair(area: &Area, outcomes: &[Outcome], axes: (&str, &str), at: &[&str], unit: f64, of: [(&str, &str); 2]) -> Drawn {
    area.split_evenly((1, 2)).iter().zip(of).try_for_each(|(half, (title, case))| {
        let figure = |position: &str, contender: usize| {
            Some(outcomes.iter().find(|it| it.name == format!("{case}/{position}"))?.figures[contender].1 / unit)
        };
        lines(half, title, axes, at, &series(outcomes, case, at, figure)?)
    })
}

pub fn draw(outcomes: &[Outcome]) -> Drawn {
    file("wheel", |area| {
        let mean = |size: &str, contender: usize| wheel_mean(outcomes, size, |it| Some(it.figures[contender].1));
        let series = series(outcomes, "wheel/insert", &SIZES, mean)?;
        lines(area, "Wheel: geometric mean of six workloads", ("live timers", "ns per operation"), &SIZES, &series)
    })?;
    file("threads", |area| {
        let cases = [
            ("Schedule and cancel a closure", "timer/schedule+cancel, 1M pending"),
            ("Arm and drop a timeout", "time/timeout armed and dropped, 1 pending"),
        ];
        pair(area, outcomes, ("threads, on 2 cores", "wall ns per operation"), &["1", "2", "8", "64"], 1.0, cases)
    })?;
    file("lateness", |area| {
        let cases = [("1 ms tick", "time/lateness, 1 ms tick"), ("10 µs tick", "time/lateness, 10 us tick")];
        pair(area, outcomes, ("percentile", "µs late, when idle"), &["p50", "p99"], 1000.0, cases)
    })
}
