//! Taking medians, and writing them into `docs/benchmarks-jobs.md`.

use std::fs;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/benchmarks-jobs.md");

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median of each figure, from three trials. A trial has each contender in turn, so they share the machine's moods.
pub fn medians<const N: usize>(mut trial: impl FnMut() -> [f64; N]) -> [f64; N] {
    let trials = [(); 3].map(|()| {
        let figures = trial();
        eprintln!("  {figures:.2?}");
        figures
    });
    std::array::from_fn(|place| median(trials.map(|figures| figures[place]).to_vec()))
}

/// Two figures side by side, and how many times better the first is.
pub struct Table(String);

impl Table {
    pub fn new(first: &str, second: &str) -> Table {
        Table(format!("| | {first} | {second} | Ratio |\n|---|--:|--:|--:|\n"))
    }

    pub fn more_is_better(self, what: &str, figures: [f64; 2]) -> Table {
        self.row(what, figures, figures[0] / figures[1])
    }

    pub fn less_is_better(self, what: &str, figures: [f64; 2]) -> Table {
        self.row(what, figures, figures[1] / figures[0])
    }

    fn row(self, what: &str, figures: [f64; 2], ratio: f64) -> Table {
        let [first, second] = figures.map(|figure| match figure {
            f64::INFINITY => "falls behind".to_owned(),
            10_000.0.. => format!("{:.0},000", figure / 1000.0),
            10.0.. => format!("{figure:.0}"),
            _ => format!("{figure:.2}"),
        });
        let ratio = if ratio.is_normal() { format!("{ratio:.2}x") } else { "none".to_owned() };
        Table(format!("{}| {what} | {first} | {second} | {ratio} |\n", self.0))
    }

    /// Replaces what stands between `<!-- section -->` and `<!-- end -->`.
    pub fn publish(self, section: &str) {
        println!("{}", self.0);
        let (mut page, marker) = (fs::read_to_string(PAGE).unwrap(), format!("<!-- {section} -->\n"));
        let start = page.find(&marker).expect("the page has a place for each section") + marker.len();
        page.replace_range(start..start + page[start..].find("<!-- end -->").unwrap(), &format!("\n{}\n", self.0));
        fs::write(PAGE, page).unwrap();
    }
}
