//! The README's chart: groups of bars, each group on its own scale. A line gives a bar's interval.

use crate::report::Estimate;

const WIDTH: u32 = 720;
const ROW: u32 = 22;
const BARS_FROM: u32 = 150;
const LONGEST_BAR: f64 = 470.0;

#[derive(Default)]
pub struct Chart {
    shapes: String,
    bottom: u32,
}

impl Chart {
    pub fn add<'a>(
        &mut self,
        title: &str,
        rates: impl Iterator<Item = (&'a str, Estimate)> + Clone,
    ) {
        self.bottom += ROW + 8;
        self.shapes += &format!(
            "<text x=\"16\" y=\"{}\" font-weight=\"bold\">{title}, messages a second</text>\n",
            self.bottom
        );
        let fastest = rates.clone().map(|(_, rate)| rate.high).fold(0.0, f64::max);
        let length = |rate: f64| (LONGEST_BAR * rate / fastest).ceil() as u32;
        for (name, rate) in rates {
            self.bottom += ROW;
            let (y, width) = (self.bottom, length(rate.median));
            let (low, high) = (BARS_FROM + length(rate.low), BARS_FROM + length(rate.high));
            let colour = if name == "surehop" { "#1f6feb" } else { "#afb8c1" };
            self.shapes += &format!(
                "<text x=\"16\" y=\"{y}\">{name}</text>\
                 <rect x=\"{BARS_FROM}\" y=\"{}\" width=\"{width}\" height=\"16\" fill=\"{colour}\"/>\
                 <path d=\"M{low} {}v8m0-4H{high}m0-4v8\" stroke=\"#1f2328\"/>\
                 <text x=\"{}\" y=\"{y}\">{:.0}</text>\n",
                y - 13,
                y - 9,
                high + 8,
                rate.median
            );
        }
    }

    pub fn svg(&self) -> String {
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{}\" font-family=\"sans-serif\" \
             font-size=\"13\" fill=\"#1f2328\">\n<rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{}</svg>\n",
            self.bottom + ROW,
            self.shapes
        )
    }
}
