//! What a benchmark is: one workload at one size, the contenders that run it, and the figures that a run gives.

use crate::suite::Case;

/// One run with the given seed. It checks its own result, and returns a figure for each measure.
pub type Run = Box<dyn Fn(u64) -> Vec<f64>>;

/// What a figure is, with its unit.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    /// Less is better.
    Cost(&'static str),
    /// More is better.
    Rate(&'static str),
}

pub const NANOS: &[Measure] = &[Measure::Cost("ns")];

impl Measure {
    pub fn label(self) -> &'static str {
        let (Measure::Cost(label) | Measure::Rate(label)) = self;
        label
    }

    /// How many times better the figure `ours` is than `theirs`.
    pub fn ratio(self, ours: f64, theirs: f64) -> f64 {
        match self {
            Measure::Cost(_) => theirs / ours,
            Measure::Rate(_) => ours / theirs,
        }
    }
}

pub struct Bench {
    /// Parts joined by `/`, from the general to the particular.
    pub name: String,
    pub measures: &'static [Measure],
    /// Ours comes first.
    pub contenders: Vec<(&'static str, Run)>,
}

impl Bench {
    pub fn new(name: impl Into<String>, measures: &'static [Measure]) -> Bench {
        Bench { name: name.into(), measures, contenders: Vec::new() }
    }

    pub fn with<F: Into<Vec<f64>>>(mut self, contender: &'static str, run: impl Fn(u64) -> F + 'static) -> Bench {
        self.contenders.push((contender, Box::new(move |seed| run(seed).into())));
        self
    }
}

impl From<Case> for Bench {
    fn from(case: Case) -> Bench {
        let add =
            |bench: Bench, (contender, run): (_, crate::suite::Run)| bench.with(contender, move |seed| [run(seed)]);
        case.contenders.into_iter().fold(Bench::new(case.name, NANOS), add)
    }
}

/// The contender that does a workload with no timer at all, to show the most that any could gain.
pub const BARE: &str = "no timeout";

/// Each contender's median for one measure of one benchmark.
pub struct Row {
    pub name: String,
    pub measure: Measure,
    pub figures: Vec<(&'static str, f64)>,
}

impl Row {
    pub fn contenders(&self) -> impl Iterator<Item = &'static str> {
        self.figures.iter().map(|&(name, _)| name)
    }
}
