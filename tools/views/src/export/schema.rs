//! How a table is declared: each column once, with its name and the way to its value. Its type
//! follows from that value's, and so is known without any row.

use std::io;

use analysis::Certainty;
use logfile::{Counter, Counters, Job, Layer, Nanos, Rank, WallTime};
use text::seconds;

use super::source::Source;

/// A column's type. Any value may be null.
#[derive(Clone, Copy)]
pub enum Type {
    /// Signed, since Spark has no unsigned types.
    Integer,
    Float,
    Flag,
    Text,
    /// Microseconds since the Unix epoch: Spark has no finer time stamps.
    Date,
}

/// A value of the [`Type`] of the same name.
#[derive(Clone, PartialEq)]
pub enum Cell {
    Null,
    Integer(i64),
    Float(f64),
    Flag(bool),
    Text(String),
    Date(i64),
}

/// What a column can hold.
pub trait Value {
    const TYPE: Type;

    fn cell(self, job: &Job) -> Cell;
}

/// A duration, which is given in seconds. A [`WallTime`] is given in seconds since the job's start.
pub struct Seconds(pub Nanos);
/// When a rank did something, in seconds since the job's start. A large job's log rounds that down,
/// which must not put it before the start. Only a time bin may begin earlier.
pub struct Moment(pub WallTime);
/// A moment on the calendar.
pub struct Date(pub WallTime);

macro_rules! values {
    ($($value:ty => $kind:ident |$it:pat_param, $job:pat_param| $content:expr,)*) => {$(
        impl Value for $value {
            const TYPE: Type = Type::$kind;

            fn cell(self, $job: &Job) -> Cell {
                let $it = self;
                Cell::$kind($content)
            }
        }
    )*};
}

values! {
    u64 => Integer |number, _| number.try_into().unwrap_or(i64::MAX),
    u32 => Integer |number, _| number.into(),
    usize => Integer |number, _| number.try_into().unwrap_or(i64::MAX),
    Rank => Integer |rank, _| rank.0.into(),
    bool => Flag |flag, _| flag,
    String => Text |text, _| text,
    &'static str => Text |text, _| text.into(),
    Layer => Text |layer, _| text::key(layer),
    Seconds => Float |time, _| seconds(time.0),
    WallTime => Float |time, job| seconds(time.since(job.start)) - seconds(job.start.since(time)),
    Moment => Float |time, job| seconds(time.0.since(job.start)),
    Date => Date |date, _| (date.0.0 / 1000) as i64,
}

impl Value for f64 {
    const TYPE: Type = Type::Float;

    fn cell(self, _: &Job) -> Cell {
        if self.is_finite() { Cell::Float(self) } else { Cell::Null }
    }
}

impl<V: Value> Value for Option<V> {
    const TYPE: Type = V::TYPE;

    fn cell(self, job: &Job) -> Cell {
        self.map_or(Cell::Null, |value| value.cell(job))
    }
}

/// A user's bytes as text, or null if there are none.
pub fn name(bytes: impl AsRef<[u8]>) -> Option<String> {
    Some(text::to_unicode(bytes.as_ref())).filter(|name| !name.is_empty())
}

/// Takes one row.
pub type Emit<'a, R> = &'a mut dyn FnMut(&R) -> io::Result<()>;
type Getter<R> = Box<dyn Fn(&R, &Job) -> Cell>;
type Rows = Box<dyn Fn(&Source, Emit<'_, [Cell]>) -> io::Result<()>>;

/// A table. Its first column is `log_id`.
pub struct Table {
    pub columns: Vec<(String, Type)>,
    rows: Rows,
}

impl Table {
    /// Hands the rows of one log to `emit`.
    pub fn rows(&self, log: &Source, emit: Emit<'_, [Cell]>) -> io::Result<()> {
        (self.rows)(log, emit)
    }
}

/// The columns of a table that has a row for each `R`.
pub struct Columns<R>(Vec<(String, Type, Getter<R>)>);

impl<R: 'static> Columns<R> {
    pub fn new() -> Self {
        Columns(Vec::new())
    }

    pub fn column<V: Value>(mut self, name: &str, get: impl Fn(&R) -> V + 'static) -> Self {
        self.0.push((name.into(), V::TYPE, Box::new(move |row, job| get(row).cell(job))));
        self
    }

    /// A column for each counter, under the name that it has in the summary's JSON.
    pub fn counters(self, of: fn(&R) -> &Counters) -> Self {
        Counter::ALL.iter().fold(self, |columns, &counter| {
            let (rule, in_seconds) = (counter.rule(), format!("{}_s", counter.name()));
            let value = move |row: &R| analysis::calls::shown(of(row), counter);
            if rule.is_moment() {
                let moment = move |row: &R| {
                    Some(value(row)).filter(|&at| at != 0).map(|at| Moment(WallTime(at)))
                };
                columns.column(&in_seconds, moment)
            } else if rule.is_duration() {
                let is_known = move |row: &R| !Certainty::is_unknown(of(row), counter);
                columns.column(&in_seconds, move |row| is_known(row).then(|| Seconds(value(row))))
            } else {
                columns.column(counter.name(), value)
            }
        })
    }

    /// The table with a row for each item that `list` finds in a log.
    pub fn listing(self, list: fn(&Source) -> Box<dyn Iterator<Item = R> + '_>) -> Table {
        self.rows(move |log, emit| list(log).try_for_each(|row| emit(&row)))
    }

    /// The table whose rows `each` finds in a log.
    pub fn rows(self, each: impl Fn(&Source, Emit<'_, R>) -> io::Result<()> + 'static) -> Table {
        let own = self.0.iter().map(|(name, kind, _)| (name.clone(), *kind));
        let columns = [("log_id".into(), Type::Text)].into_iter().chain(own).collect();
        let rows: Rows = Box::new(move |log, emit| {
            let mut cells = vec![Cell::Text(log.id.clone())];
            each(log, &mut |row| {
                cells.truncate(1);
                cells.extend(self.0.iter().map(|(_, _, get)| get(row, &log.profile.job)));
                emit(&cells)
            })
        });
        Table { columns, rows }
    }
}

/// Writes one table in one format.
pub trait Sink {
    fn row(&mut self, cells: &[Cell]) -> io::Result<()>;

    fn finish(self: Box<Self>) -> io::Result<()>;
}
