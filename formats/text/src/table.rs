//! Aligned columns.

use std::iter;

use unicode_width::UnicodeWidthStr;

/// The side of its column that a cell keeps to.
#[derive(Clone, Copy)]
pub enum Align {
    /// For words.
    Left,
    /// For figures.
    Right,
}

/// A table's columns. A long table is measured in one pass and printed in a second, and so is
/// never held in memory.
pub struct Columns {
    titles: Vec<String>,
    layout: Vec<(Align, usize)>,
}

impl Columns {
    /// Columns as wide as their titles.
    pub fn new(columns: &[(&str, Align)]) -> Self {
        Columns {
            titles: columns.iter().map(|&(title, _)| title.into()).collect(),
            layout: columns.iter().map(|&(title, align)| (align, title.width())).collect(),
        }
    }

    /// Widens the columns to hold `row`.
    pub fn fit(&mut self, row: &[String]) {
        for ((_, width), cell) in self.layout.iter_mut().zip(row) {
            *width = cell.width().max(*width);
        }
    }

    /// The line of titles.
    pub fn heading(&self) -> String {
        self.line(&self.titles)
    }

    /// The line of `row`, with its line break.
    pub fn line(&self, row: &[String]) -> String {
        let mut line = String::new();
        // Spaces are owed until text follows, so that no line ends in them.
        let mut owed = 0;
        for (&(align, width), cell) in self.layout.iter().zip(row) {
            let padding = width.saturating_sub(cell.width());
            let before = if matches!(align, Align::Right) { padding } else { 0 };
            line.extend(iter::repeat_n(' ', owed + before));
            line.push_str(cell);
            owed = padding - before + 2;
        }
        line + "\n"
    }
}

/// A short table, whole.
pub fn table(columns: &[(&str, Align)], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let mut columns = Columns::new(columns);
    rows.iter().for_each(|row| columns.fit(row));
    iter::once(columns.heading()).chain(rows.iter().map(|row| columns.line(row))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_align_by_their_width_on_the_screen() {
        let columns = [("Who", Align::Left), ("Time", Align::Right), ("File", Align::Left)];
        let rows = [["日本", "10 µs", "/a"], ["b", "1 s", "/long"]];
        let text = table(&columns, rows.map(|row| row.map(String::from).to_vec()));
        assert_eq!(text, "Who    Time  File\n日本  10 µs  /a\nb       1 s  /long\n");
    }
}
