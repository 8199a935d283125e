//! Charts with no script. The plot is SVG that stretches, and its labels are text that does not.

use std::ops::Range;

use maud::{Markup, html};

use crate::report::words::{moment, number};

const MAX_COLUMNS: u64 = 150;

pub(crate) struct Chart<'a> {
    pub(crate) title: &'a str,
    pub(crate) caption: String,
    /// The class that gives it its colour.
    pub(crate) tone: &'static str,
    pub(crate) shape: Shape,
    /// A value for each column, where there is one.
    pub(crate) values: Vec<Option<f64>>,
    pub(crate) limit: Option<f64>,
    /// What to say in place of a plot with nothing in it.
    pub(crate) if_empty: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Area,
    Bars,
    Dots,
}

/// The time range, cut into columns of whole seconds.
pub(crate) struct Columns {
    span: Range<u64>,
    pub(crate) width: u64,
}

impl Columns {
    pub(crate) fn of(span: &Range<u64>) -> Self {
        Self { span: span.clone(), width: (span.end - span.start).div_ceil(MAX_COLUMNS).max(1) }
    }

    pub(crate) fn each(&self, value: impl Fn(Range<u64>) -> Option<f64>) -> Vec<Option<f64>> {
        let starts = self.span.clone().step_by(self.width as usize);
        starts.map(|start| value(start..(start + self.width).min(self.span.end))).collect()
    }
}

impl Chart<'_> {
    pub(crate) fn draw(&self, columns: &Columns) -> Markup {
        let is_empty =
            !self.values.iter().flatten().any(|value| *value > 0.0 || self.shape == Shape::Dots);
        let top = round_above(
            self.values.iter().flatten().copied().chain(self.limit).fold(0.0, f64::max),
        );
        let height = |value: f64| 100.0 - 100.0 * (value / top).clamp(0.0, 1.0);
        let Range { start, end } = columns.span;
        let clock = |at: u64| moment(at).get(11..19).unwrap_or_default().to_owned();
        html! {
            figure class=(self.tone) {
                figcaption { h4 { (self.title) } span { (self.caption) } }
                @if is_empty {
                    p.empty { (self.if_empty) }
                } @else {
                    div.chart {
                        div.y aria-hidden="true" { @for share in [1.0, 0.5, 0.0] { span { (number(top * share)) } } }
                        div.plot {
                            svg viewBox=(format!("0 0 {} 100", self.values.len())) preserveAspectRatio="none"
                                role="img" aria-label=(format!("{}: {}", self.title, self.caption)) {
                                path class=(self.shape.class()) d=(self.path(height)) {}
                            }
                            @if let Some(limit) = self.limit {
                                div.limit style=(format!("top:{:.2}%", height(limit))) { span { "limit " (number(limit)) } }
                            }
                        }
                        div.x aria-hidden="true" { @for at in [start, start.midpoint(end), end] { span { (clock(at)) } } }
                    }
                }
            }
        }
    }

    fn path(&self, height: impl Fn(f64) -> f64) -> String {
        let points =
            self.values.iter().enumerate().filter_map(|(x, value)| Some((x, height((*value)?))));
        match self.shape {
            Shape::Area => {
                let steps: String = points.map(|(_, y)| format!("V{y:.1}h1")).collect();
                format!("M0 100{steps}V100")
            }
            // The smallest count must still show.
            Shape::Bars => (points.filter(|(_, y)| *y < 100.0))
                .map(|(x, y)| format!("M{x}.1 100V{:.1}h.8V100z", y.min(98.0)))
                .collect(),
            Shape::Dots => points.map(|(x, y)| format!("M{x}.5 {y:.1}h.001")).collect(),
        }
    }
}

impl Shape {
    fn class(self) -> &'static str {
        match self {
            Self::Area => "area",
            Self::Bars => "bars",
            Self::Dots => "dots",
        }
    }
}

/// A round number with some room above `value`, whose half is round too.
fn round_above(value: f64) -> f64 {
    let least = (value * 1.1).clamp(1e-3, 1e18);
    let power = 10f64.powf(least.log10().floor());
    let mut steps = [1.0, 1.2, 1.6, 2.0, 3.0, 4.0, 6.0, 8.0].into_iter().map(|step| step * power);
    steps.find(|top| *top >= least).unwrap_or(10.0 * power)
}
