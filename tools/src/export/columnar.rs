//! Parquet. Rows are gathered by column, and written whenever they fill a row group.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::{self, Compression, LogicalType, Repetition, TimeUnit};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types;

use super::schema::{Cell, Sink, Table, Type};

/// About the memory at which a row group is written.
const GROUP_BYTES: usize = 32 << 20;

/// The gathered cells of a column. Only the list of its own type is used.
#[derive(Default)]
struct Gathered {
    /// For each row, 1 if it has a value.
    present: Vec<i16>,
    integers: Vec<i64>,
    floats: Vec<f64>,
    flags: Vec<bool>,
    texts: Vec<ByteArray>,
}

impl Gathered {
    /// Adds a cell, and returns the memory that it takes.
    fn push(&mut self, cell: &Cell) -> usize {
        self.present.push((!matches!(cell, Cell::Null)).into());
        match cell {
            Cell::Null => return size_of::<i16>(),
            Cell::Integer(number) | Cell::Date(number) => self.integers.push(*number),
            Cell::Float(number) => self.floats.push(*number),
            Cell::Flag(flag) => self.flags.push(*flag),
            Cell::Text(text) => {
                // Neighbours often have the same text, and then share its bytes.
                let same = self.texts.last().filter(|last| last.data() == text.as_bytes()).cloned();
                let own = if same.is_some() { 0 } else { text.len() };
                self.texts.push(same.unwrap_or_else(|| text.as_str().into()));
                return size_of::<ByteArray>() + own;
            }
        }
        size_of::<i16>() + size_of::<i64>()
    }

    fn write(self, writer: &mut ColumnWriter<'_>) -> Result<usize> {
        let present = Some(&self.present[..]);
        match writer {
            ColumnWriter::Int64ColumnWriter(to) => to.write_batch(&self.integers, present, None),
            ColumnWriter::DoubleColumnWriter(to) => to.write_batch(&self.floats, present, None),
            ColumnWriter::BoolColumnWriter(to) => to.write_batch(&self.flags, present, None),
            ColumnWriter::ByteArrayColumnWriter(to) => to.write_batch(&self.texts, present, None),
            _ => unreachable!("`field` declares no other type"),
        }
    }
}

fn field((name, kind): &(String, Type)) -> Result<types::TypePtr> {
    let (physical, logical) = match kind {
        Type::Integer => (basic::Type::INT64, None),
        Type::Float => (basic::Type::DOUBLE, None),
        Type::Flag => (basic::Type::BOOLEAN, None),
        Type::Text => (basic::Type::BYTE_ARRAY, Some(LogicalType::String)),
        Type::Date => (basic::Type::INT64, Some(LogicalType::timestamp(true, TimeUnit::MICROS))),
    };
    let field = types::Type::primitive_type_builder(name, physical);
    field.with_logical_type(logical).with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
}

/// The failure to write that lies behind an error, such as a full disk or a broken pipe.
fn cause(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(inner) => inner.downcast().map_or_else(io::Error::other, |it| *it),
        other => io::Error::other(other),
    }
}

pub struct Parquet<W: Write + Send> {
    writer: SerializedFileWriter<W>,
    columns: Vec<Gathered>,
    bytes: usize,
}

impl<W: Write + Send> Parquet<W> {
    pub fn new(out: W, table: &Table) -> io::Result<Self> {
        let fields = table.columns.iter().map(field).collect::<Result<_>>().map_err(cause)?;
        let schema = types::Type::group_type_builder("schema").with_fields(fields).build();
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let writer =
            SerializedFileWriter::new(out, schema.map_err(cause)?.into(), properties.into());
        let columns = table.columns.iter().map(|_| Gathered::default()).collect();
        Ok(Parquet { writer: writer.map_err(cause)?, columns, bytes: 0 })
    }

    fn write_group(&mut self) -> Result<()> {
        let mut group = self.writer.next_row_group()?;
        for gathered in &mut self.columns {
            if let Some(mut column) = group.next_column()? {
                std::mem::take(gathered).write(column.untyped())?;
                column.close()?;
            }
        }
        self.bytes = 0;
        group.close().map(drop)
    }
}

impl<W: Write + Send> Sink for Parquet<W> {
    fn row(&mut self, cells: &[Cell]) -> io::Result<()> {
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            self.bytes += column.push(cell);
        }
        if self.bytes >= GROUP_BYTES { self.write_group().map_err(cause) } else { Ok(()) }
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        if self.bytes > 0 {
            self.write_group().map_err(cause)?;
        }
        self.writer.close().map(drop).map_err(cause)
    }
}
