//! The guest case as bars, one panel for each measure.

use crate::one_guest::{Figures, MEASURES};

const ROW: usize = 22;
const LONGEST_BAR: f64 = 400.0;

pub fn draw(figures: &Figures) -> String {
    let (mut shapes, mut y) = (Vec::new(), 0);
    for (measure, title) in MEASURES.iter().enumerate() {
        y += ROW + 10;
        shapes.push(format!(r#"<text x="12" y="{y}" font-weight="bold">{title}</text>"#));
        let largest = figures.iter().map(|(_, values)| values[measure]).fold(0.0, f64::max);
        for (name, values) in figures {
            y += ROW;
            let (value, colour) =
                (values[measure], if name.starts_with("Plimsoll") { "#1f6feb" } else { "#8c959f" });
            let (width, name) =
                (value / largest * LONGEST_BAR, name.replace('&', "&amp;").replace('<', "&lt;"));
            shapes.push(format!(r#"<text x="12" y="{y}">{name}</text>"#));
            shapes.push(format!(
                r#"<rect x="190" y="{}" width="{width:.0}" height="15" fill="{colour}"/>"#,
                y - 12
            ));
            shapes.push(format!(r#"<text x="{:.0}" y="{y}">{value:.0}</text>"#, 196.0 + width));
        }
    }
    let size = format!(r#"width="660" height="{}""#, y + ROW);
    let head =
        format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">"#);
    format!("{head}\n<rect {size} fill=\"white\"/>\n{}\n</svg>\n", shapes.join("\n"))
}
