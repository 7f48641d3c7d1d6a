//! Parquet. Rows are gathered by column, and written whenever they fill a row group. Most counters
//! are zero for every file, so a column that has one value throughout a group is encoded only once.

use std::io::{self, Write};
use std::sync::Arc;

use base::threads;
use bytes::Bytes;
use parquet::basic::{self, Compression, LogicalType, Repetition, TimeUnit};
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, get_column_writer};
use parquet::data_type::ByteArray;
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::reader::FileReader;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{self, ColumnDescPtr};

use super::schema::{Cell, Sink, Type};
use super::stored::Stored;

/// The rows of a group, unless they take more than about so many bytes of memory.
const GROUP_ROWS: usize = 1 << 15;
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

/// A column's part of a row group, encoded.
type Chunk = (Bytes, ColumnCloseResult);

#[derive(Default)]
struct Column {
    /// The group's first cell, and how many there are like it, as long as there is no other.
    run: Option<(Cell, usize)>,
    gathered: Gathered,
    /// The last group that was one run, and its chunk.
    last_run: Option<((Cell, usize), Chunk)>,
}

impl Column {
    /// Adds a cell, and returns the memory that it takes.
    #[inline]
    fn push(&mut self, cell: &Cell) -> usize {
        match &mut self.run {
            Some((first, count)) if first == cell => *count += 1,
            Some(_) => return self.end_run() + self.gathered.push(cell),
            None if self.gathered.present.is_empty() => self.run = Some((cell.clone(), 1)),
            None => return self.gathered.push(cell),
        }
        0
    }

    fn end_run(&mut self) -> usize {
        let Some((cell, count)) = self.run.take() else { return 0 };
        (0..count).map(|_| self.gathered.push(&cell)).sum()
    }

    /// Encodes its cells, and starts the next group.
    fn encode(&mut self, kind: &ColumnDescPtr, properties: &WriterPropertiesPtr) -> Result<Chunk> {
        if let Some((last, chunk)) = &self.last_run
            && self.run.take_if(|run| run == last).is_some()
        {
            return Ok(chunk.clone());
        }
        let (run, mut out) = (self.run.clone(), TrackedWrite::new(Vec::new()));
        let pages = Box::new(SerializedPageWriter::new(&mut out));
        let mut writer = get_column_writer(kind.clone(), properties.clone(), pages);
        self.end_run();
        std::mem::take(&mut self.gathered).write(&mut writer)?;
        let closed = writer.close()?;
        let chunk = (out.into_inner()?.into(), closed);
        self.last_run = run.map(|run| (run, chunk.clone()));
        Ok(chunk)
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
    columns: Vec<Column>,
    rows: usize,
    bytes: usize,
}

impl<W: Write + Send> Parquet<W> {
    pub fn new(out: W, columns: &[(String, Type)]) -> io::Result<Self> {
        let fields = columns.iter().map(field).collect::<Result<_>>().map_err(cause)?;
        let schema = types::Type::group_type_builder("schema").with_fields(fields).build();
        // A row group that is copied has no index of its pages, and all or none must have one.
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .build();
        let writer =
            SerializedFileWriter::new(out, schema.map_err(cause)?.into(), properties.into());
        let columns = columns.iter().map(|_| Column::default()).collect();
        Ok(Parquet { writer: writer.map_err(cause)?, columns, rows: 0, bytes: 0 })
    }

    /// Adds the rows of `old` whose `log_id` it `keeps`. A large row group that stays whole is not
    /// decoded. A column that `old` lacks is null.
    pub fn copy(
        &mut self,
        old: &Stored,
        columns: &[(String, Type)],
        keeps: impl Fn(&[u8]) -> bool,
    ) -> anyhow::Result<()> {
        let theirs = old.reader.metadata().file_metadata().schema_descr().columns();
        let is_alike = theirs == self.writer.schema_descr().columns();
        for group in old.groups() {
            let group = group?;
            let kept: Vec<_> = group.texts("log_id")?.iter().map(|id| keeps(id.as_ref())).collect();
            if is_alike && group.rows >= GROUP_ROWS / 4 && !kept.contains(&false) {
                let mut out = self.writer.next_row_group().map_err(cause)?;
                for chunk in group.reader.metadata().columns() {
                    let closed = ColumnCloseResult {
                        bytes_written: chunk.compressed_size() as u64,
                        rows_written: group.rows as u64,
                        metadata: chunk.clone(),
                        bloom_filter: None,
                        column_index: None,
                        offset_index: None,
                    };
                    out.append_column(&old.file, closed).map_err(cause)?;
                }
                out.close().map_err(cause)?;
            } else if kept.contains(&true) {
                for (column, (name, kind)) in self.columns.iter_mut().zip(columns) {
                    let cells = group.cells(name, *kind)?;
                    let cells = cells.iter().zip(&kept).filter(|(_, is_kept)| **is_kept);
                    self.bytes += cells.map(|(cell, _)| column.push(cell)).sum::<usize>();
                }
                self.rows += kept.iter().filter(|&&is_kept| is_kept).count();
                self.write_if_full()?;
            }
        }
        Ok(())
    }

    fn write_if_full(&mut self) -> io::Result<()> {
        let is_full = self.rows >= GROUP_ROWS || self.bytes >= GROUP_BYTES;
        if is_full { self.write_group().map_err(cause) } else { Ok(()) }
    }

    fn write_group(&mut self) -> Result<()> {
        let (kinds, properties) = (self.writer.schema_descr().columns(), self.writer.properties());
        let columns = self.columns.iter_mut().zip(kinds);
        let chunks = threads::map(columns, |(column, kind)| column.encode(kind, properties));
        let mut group = self.writer.next_row_group()?;
        for chunk in chunks {
            chunk.and_then(|(bytes, closed)| group.append_column(&bytes, closed))?;
        }
        (self.rows, self.bytes) = (0, 0);
        group.close().map(drop)
    }
}

impl<W: Write + Send> Sink for Parquet<W> {
    fn row(&mut self, cells: &[Cell]) -> io::Result<()> {
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            self.bytes += column.push(cell);
        }
        self.rows += 1;
        self.write_if_full()
    }

    fn finish(mut self: Box<Self>) -> io::Result<()> {
        if self.rows > 0 {
            self.write_group().map_err(cause)?;
        }
        self.writer.close().map(drop).map_err(cause)
    }
}
