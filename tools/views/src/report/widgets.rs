//! The parts of the page that need no script: tables, and tables with bars. Each holds plain text,
//! which its template escapes.

use askama::Template;

/// A class of `style/theme.css`.
pub type Colour = &'static str;

/// That of reads.
pub const READ: Colour = "blue";
/// That of writes.
pub const WRITE: Colour = "orange";
/// That of metadata calls.
pub const METADATA: Colour = "violet";
/// That of a figure which stands alone.
pub const NEUTRAL: Colour = "grey";
/// For things that are neither reads nor writes, in the order in which to take them.
pub const COLOURS: [Colour; 6] = ["green", "pink", METADATA, NEUTRAL, READ, WRITE];
/// The parts of a time in I/O.
pub const TIMES: [(&str, Colour); 3] = [("Read", READ), ("Write", WRITE), ("Metadata", METADATA)];

/// `Host to device` for `host_to_device`.
pub fn label(name: &str) -> String {
    crate::time::capitalised(&name.replace('_', " "))
}

/// Sentences in which what stands between backticks is set as code.
#[derive(Template)]
#[template(path = "report/html/prose.html")]
pub struct Prose<'a> {
    pieces: Vec<(&'a str, bool)>,
}

impl<'a> Prose<'a> {
    /// An odd backtick is part of a name, and then the pairs cannot be told.
    pub fn of(text: &'a str) -> Prose<'a> {
        let most = if text.matches('`').count().is_multiple_of(2) { usize::MAX } else { 1 };
        Prose { pieces: text.splitn(most, '`').zip([false, true].into_iter().cycle()).collect() }
    }
}

/// A table whose first columns are text and whose others are figures. Without rows it is nothing.
#[derive(Default, Template)]
#[template(path = "report/html/table.html")]
pub struct Table {
    /// One for each column.
    pub headings: Vec<&'static str>,
    /// How many of the columns are text.
    pub text_columns: usize,
    /// The cells.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// One with these headings of text, and then those of figures.
    pub fn new(
        texts: &[&'static str],
        figures: &[&'static str],
        rows: impl IntoIterator<Item = Vec<String>>,
    ) -> Table {
        let (headings, rows) = ([texts, figures].concat(), rows.into_iter().collect());
        Table { headings, text_columns: texts.len(), rows }
    }
}

/// Labelled rows, each with a figure and a bar for every part.
#[derive(Template)]
#[template(path = "report/html/bars.html")]
pub struct Bars {
    heading: &'static str,
    parts: Vec<(&'static str, Colour)>,
    is_stacked: bool,
    pub(super) rows: Vec<BarRow>,
}

pub(super) struct BarRow {
    pub label: String,
    pub figures: Vec<String>,
    pub shapes: Vec<Shape>,
}

/// A rectangle, in percent of its row.
pub(super) struct Shape {
    pub colour: Colour,
    pub x: f64,
    pub y: f64,
    pub width: f64,
    pub height: f64,
}

/// How a row's bars lie.
#[derive(Clone, Copy, PartialEq)]
pub enum Lie {
    /// One below the other.
    Apart,
    /// End to end, on a scale that reaches at least this far.
    Stacked(u64),
}

impl Bars {
    /// Rows of a label and each part's value, which `show` writes as a figure.
    pub fn new<const N: usize>(
        heading: &'static str,
        parts: [(&'static str, Colour); N],
        lie: Lie,
        show: fn(u64) -> String,
        rows: impl IntoIterator<Item = (String, [u64; N])>,
    ) -> Bars {
        let rows: Vec<_> = rows.into_iter().collect();
        let reach = |(_, values): &(String, [u64; N])| match lie {
            Lie::Apart => values.iter().copied().max().unwrap_or(0),
            Lie::Stacked(least) => values.iter().copied().fold(0, u64::saturating_add).max(least),
        };
        let whole = rows.iter().map(reach).max().unwrap_or(0) as f64;
        let row = |(label, values): (String, [u64; N])| {
            let (mut shapes, mut x) = (Vec::new(), 0.0);
            for (at, &value) in values.iter().enumerate().filter(|&(_, &value)| value > 0) {
                // A few among millions still leave a mark.
                let (colour, width) = (parts[at].1, (100.0 * value as f64 / whole).max(0.4));
                if lie == Lie::Apart {
                    let height = 100.0 / N as f64;
                    shapes.push(Shape { colour, x, y: height * at as f64, width, height });
                } else {
                    shapes.push(Shape { colour, x, y: 0.0, width, height: 100.0 });
                    x += width;
                }
            }
            BarRow { label, figures: values.map(show).into(), shapes }
        };
        Bars {
            heading,
            parts: parts.into(),
            is_stacked: lie != Lie::Apart,
            rows: rows.into_iter().map(row).collect(),
        }
    }
}

impl askama::filters::HtmlSafe for Prose<'_> {}
impl askama::filters::HtmlSafe for Table {}
impl askama::filters::HtmlSafe for Bars {}
