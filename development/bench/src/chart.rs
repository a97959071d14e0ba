//! The README's chart: groups of bars, each group on its own scale.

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
    pub fn add<'a>(&mut self, title: &str, rates: impl Iterator<Item = (&'a str, f64)> + Clone) {
        self.bottom += ROW + 8;
        self.shapes += &format!(
            "<text x=\"16\" y=\"{}\" font-weight=\"bold\">{title}, messages a second</text>\n",
            self.bottom
        );
        let fastest = rates.clone().map(|(_, rate)| rate).fold(0.0, f64::max);
        for (name, rate) in rates {
            self.bottom += ROW;
            let (y, width) = (self.bottom, (LONGEST_BAR * rate / fastest).ceil() as u32);
            let colour = if name == "surehop" { "#1f6feb" } else { "#afb8c1" };
            self.shapes += &format!(
                "<text x=\"16\" y=\"{y}\">{name}</text>\
                 <rect x=\"{BARS_FROM}\" y=\"{}\" width=\"{width}\" height=\"16\" fill=\"{colour}\"/>\
                 <text x=\"{}\" y=\"{y}\">{rate:.0}</text>\n",
                y - 13,
                BARS_FROM + width + 8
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
