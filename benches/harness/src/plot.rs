use plotters::prelude::*;

/// How an axis is spaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    /// Evenly, from zero.
    Linear,
    /// By powers of ten.
    Log,
    /// By powers of two, as suits thread counts.
    Doubling,
}

impl Scale {
    fn position(self, value: f64) -> f64 {
        match self {
            Self::Linear => value,
            Self::Log => value.log10(),
            Self::Doubling => value.log2(),
        }
    }

    fn label(self, position: f64) -> String {
        let value = match self {
            Self::Linear => position,
            _ if position.fract() != 0.0 => return String::new(),
            Self::Log => 10_f64.powf(position),
            Self::Doubling => position.exp2(),
        };
        (value as f32).to_string()
    }

    fn range(self, positions: impl Iterator<Item = f64> + Clone) -> std::ops::Range<f64> {
        let (low, high) =
            (positions.clone().fold(f64::MAX, f64::min), positions.fold(0.0, f64::max));
        if self == Self::Linear { 0.0..high * 1.05 } else { low.floor()..high.ceil() }
    }
}

/// A line chart.
#[derive(Clone, Debug)]
pub struct Plot {
    /// The caption.
    pub title: String,
    /// How the x axis is spaced.
    pub x_scale: Scale,
    /// How the y axis is spaced.
    pub y_scale: Scale,
    labels: [&'static str; 2],
    lines: Vec<(String, Vec<(f64, f64)>)>,
}

impl Plot {
    /// An empty chart with linear axes.
    pub fn new(title: String, x_label: &'static str, y_label: &'static str) -> Self {
        Self {
            title,
            x_scale: Scale::Linear,
            y_scale: Scale::Linear,
            labels: [x_label, y_label],
            lines: Vec::new(),
        }
    }

    /// Adds a line.
    pub fn add(&mut self, name: &str, points: impl IntoIterator<Item = (f64, f64)>) {
        self.lines.push((name.into(), points.into_iter().collect()));
    }

    /// Draws the chart, with its legend to the right.
    pub fn svg(&self) -> String {
        let mut svg = String::new();
        self.draw(SVGBackend::with_string(&mut svg, (820, 380))).expect("drawing to memory works");
        svg
    }

    fn draw(&self, backend: SVGBackend) -> Result<(), Box<dyn std::error::Error>> {
        /// Okabe and Ito's colours, which colour-blind readers can tell apart.
        const COLOURS: [(u8, u8, u8); 8] = [
            (213, 94, 0),
            (0, 114, 178),
            (0, 158, 115),
            (204, 121, 167),
            (230, 159, 0),
            (86, 180, 233),
            (0, 0, 0),
            (150, 150, 150),
        ];
        let Self { x_scale, y_scale, labels: [x_label, y_label], .. } = *self;
        let place = |&(x, y): &(f64, f64)| (x_scale.position(x), y_scale.position(y));
        let all = self.lines.iter().flat_map(|(_, points)| points).map(place);
        let canvas = backend.into_drawing_area();
        canvas.fill(&WHITE)?;
        let (area, legend) =
            canvas.titled(&self.title, ("sans-serif", 20))?.split_horizontally(630);
        let mut chart = ChartBuilder::on(&area)
            .margin(12)
            .x_label_area_size(40)
            .y_label_area_size(64)
            .build_cartesian_2d(
                x_scale.range(all.clone().map(|p| p.0)),
                y_scale.range(all.map(|p| p.1)),
            )?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .label_style(("sans-serif", 15))
            .x_desc(x_label)
            .y_desc(y_label)
            .x_label_formatter(&|&x| x_scale.label(x))
            .y_label_formatter(&|&y| y_scale.label(y))
            .draw()?;
        for (((name, points), &(r, g, b)), y) in
            self.lines.iter().zip(COLOURS.iter().cycle()).zip((24..).step_by(22))
        {
            let stroke = RGBColor(r, g, b).stroke_width(2);
            chart.draw_series(LineSeries::new(points.iter().map(place), stroke))?;
            legend.draw(&PathElement::new([(0, y), (18, y)], stroke))?;
            legend.draw(&Text::new(name.as_str(), (24, y - 6), ("sans-serif", 15)))?;
        }
        Ok(canvas.present()?)
    }
}
