//! The formats with a line for each row: CSV and JSON Lines.

use std::fmt::Write as _;
use std::io::{self, BufWriter, Write};

use jiff::Timestamp;

use super::schema::{Cell, Sink, Table};

const BUFFER: usize = 64 << 10;

/// Appends a cell as both formats spell it, quotes apart.
fn spell(cell: &Cell, out: &mut String) {
    let _ = match cell {
        Cell::Null => Ok(()),
        // Most cells are counters that stayed at zero.
        Cell::Integer(0) => out.write_char('0'),
        Cell::Float(number) if number.to_bits() == 0 => out.write_str("0.0"),
        Cell::Integer(number) => write!(out, "{number}"),
        // With a point or an exponent, so that no reader takes the column for integers.
        Cell::Float(number) => write!(out, "{number:?}"),
        Cell::Flag(flag) => write!(out, "{flag}"),
        Cell::Text(text) => out.write_str(text),
        Cell::Date(micros) => {
            write!(out, "{:.6}", Timestamp::from_microsecond(*micros).unwrap_or(Timestamp::MAX))
        }
    };
}

pub struct Csv<W: Write> {
    writer: csv::Writer<W>,
    field: String,
    to_terminal: bool,
}

impl<W: Write> Csv<W> {
    pub fn new(out: W, table: &Table, to_terminal: bool) -> io::Result<Self> {
        let mut writer = csv::WriterBuilder::new().buffer_capacity(BUFFER).from_writer(out);
        writer.write_record(table.columns.iter().map(|(name, _)| name)).map_err(cause)?;
        Ok(Csv { writer, field: String::new(), to_terminal })
    }
}

/// The crate's own conversion would hide a broken pipe.
fn cause(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

impl<W: Write> Sink for Csv<W> {
    fn row(&mut self, cells: &[Cell]) -> io::Result<()> {
        for cell in cells {
            self.field.clear();
            // A spreadsheet would take it for a formula, and some do so after spaces too.
            if let Cell::Text(text) = cell
                && text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n'])
            {
                self.field.push('\'');
            }
            spell(cell, &mut self.field);
            if self.to_terminal {
                self.field = text::tame(&self.field);
            }
            self.writer.write_field(&self.field).map_err(cause)?;
        }
        self.writer.write_record(None::<&[u8]>).map_err(cause)
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.writer.flush()
    }
}

pub struct JsonLines<W: Write> {
    out: BufWriter<W>,
    /// What stands before each value.
    keys: Vec<String>,
    line: String,
}

impl<W: Write> JsonLines<W> {
    pub fn new(out: W, table: &Table) -> Self {
        let key = |(at, (name, _))| format!("{}\"{name}\":", if at == 0 { '{' } else { ',' });
        let keys = table.columns.iter().cloned().enumerate().map(key).collect();
        JsonLines { out: BufWriter::with_capacity(BUFFER, out), keys, line: String::new() }
    }
}

impl<W: Write> Sink for JsonLines<W> {
    fn row(&mut self, cells: &[Cell]) -> io::Result<()> {
        let line = &mut self.line;
        line.clear();
        for (key, cell) in self.keys.iter().zip(cells) {
            line.push_str(key);
            match cell {
                Cell::Null => line.push_str("null"),
                Cell::Text(text) => line.push_str(&text::tame_json(serde_json::to_string(text)?)),
                Cell::Date(_) => {
                    line.push('"');
                    spell(cell, line);
                    line.push('"');
                }
                _ => spell(cell, line),
            }
        }
        line.push_str("}\n");
        self.out.write_all(line.as_bytes())
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        self.out.flush()
    }
}
