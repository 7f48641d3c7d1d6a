//! Reading a Parquet table back, one column of one row group at a time.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::reader::{FileReader, RowGroupReader, SerializedFileReader};

use super::schema::{Cell, Type};

/// A Parquet file. Every error names it.
pub struct Stored {
    pub(super) reader: SerializedFileReader<File>,
    pub(super) file: File,
    failure: String,
}

impl Stored {
    /// Reads the file's footer.
    pub fn open(path: &Path) -> Result<Stored> {
        let failure = format!("cannot read the table {}", text::path(path));
        let open = || {
            let file = File::open(path)?;
            anyhow::Ok((SerializedFileReader::new(file.try_clone()?)?, file))
        };
        let (reader, file) = open().with_context(|| failure.clone())?;
        Ok(Stored { reader, file, failure })
    }

    fn place(&self, name: &str) -> Option<usize> {
        let columns = self.reader.metadata().file_metadata().schema_descr().columns();
        columns.iter().position(|column| column.name() == name)
    }

    /// Its row groups, in order.
    pub fn groups(&self) -> impl Iterator<Item = Result<Group<'_>>> {
        (0..self.reader.num_row_groups()).map(|at| {
            let reader = self.reader.get_row_group(at).with_context(|| self.failure.clone())?;
            Ok(Group { rows: reader.metadata().num_rows().max(0) as usize, reader, of: self })
        })
    }
}

/// Some rows of a table. A null reads as zero or as empty, and so does a column that is absent.
pub struct Group<'a> {
    /// Their number.
    pub rows: usize,
    pub(super) reader: Box<dyn RowGroupReader + 'a>,
    of: &'a Stored,
}

impl Group<'_> {
    /// Whether it has a column of this name.
    pub fn has(&self, name: &str) -> bool {
        self.of.place(name).is_some()
    }

    /// A column of integers, or of time stamps in microseconds.
    pub fn integers(&self, name: &str) -> Result<Vec<i64>> {
        self.filled::<Int64Type>(name, 0)
    }

    /// A column of doubles.
    pub fn floats(&self, name: &str) -> Result<Vec<f64>> {
        self.filled::<DoubleType>(name, 0.0)
    }

    /// A column of booleans.
    pub fn flags(&self, name: &str) -> Result<Vec<bool>> {
        self.filled::<BoolType>(name, false)
    }

    /// A column of text.
    pub fn texts(&self, name: &str) -> Result<Vec<impl AsRef<[u8]> + use<>>> {
        self.filled::<ByteArrayType>(name, ByteArray::from(""))
    }

    /// For each row, whether a column of integers has a value.
    pub fn has_integers(&self, name: &str) -> Result<Vec<bool>> {
        Ok(self.read::<Int64Type>(name)?.0.iter().map(|&level| level > 0).collect())
    }

    /// A column as it was written.
    pub(super) fn cells(&self, name: &str, kind: Type) -> Result<Vec<Cell>> {
        let text = |it: ByteArray| Cell::Text(String::from_utf8_lossy(it.data()).into());
        Ok(match kind {
            Type::Integer => spaced(self.read::<Int64Type>(name)?, Cell::Integer, Cell::Null),
            Type::Date => spaced(self.read::<Int64Type>(name)?, Cell::Date, Cell::Null),
            Type::Float => spaced(self.read::<DoubleType>(name)?, Cell::Float, Cell::Null),
            Type::Flag => spaced(self.read::<BoolType>(name)?, Cell::Flag, Cell::Null),
            Type::Text => spaced(self.read::<ByteArrayType>(name)?, text, Cell::Null),
        })
    }

    fn filled<T: DataType>(&self, name: &str, null: T::T) -> Result<Vec<T::T>> {
        let column = self.read::<T>(name)?;
        Ok(if column.1.len() == self.rows { column.1 } else { spaced(column, |it| it, null) })
    }

    /// For each row 1 if it has a value, and the values.
    fn read<T: DataType>(&self, name: &str) -> Result<(Vec<i16>, Vec<T::T>)> {
        let Some(place) = self.of.place(name) else { return Ok((vec![0; self.rows], Vec::new())) };
        let read = || {
            let reader = T::get_column_reader(self.reader.get_column_reader(place)?);
            let mut reader = reader.context("it has another type than iolens gives it")?;
            let (mut levels, mut values) = (Vec::new(), Vec::new());
            let (rows, ..) =
                reader.read_records(self.rows, Some(&mut levels), None, &mut values)?;
            ensure!(rows == self.rows, "it is cut short");
            // A column that may have no nulls has no levels.
            levels.resize(rows, 1);
            Ok((levels, values))
        };
        read().with_context(|| format!("{}: column {name}", self.of.failure))
    }
}

fn spaced<T, U: Clone>(
    (levels, values): (Vec<i16>, Vec<T>),
    of: impl Fn(T) -> U,
    null: U,
) -> Vec<U> {
    let mut values = values.into_iter().map(of);
    let next = |level: &i16| if *level > 0 { values.next() } else { None };
    levels.iter().map(next).map(|value| value.unwrap_or_else(|| null.clone())).collect()
}
