//! Making and timing a call of PnetCDF's.

use core::ffi::c_int;

use interpose::Intercepted;
use logfile::{Layer, Operation};
use recorder::calls::handle::{Effect, File, Timed};
use recorder::process;
use sys::clock::Span;
use sys::keeping_errno;

use super::handles::OpenFile;
use super::library::{Library, SUCCESS};

pub const LAYER: Layer = Layer::PNETCDF;

/// A call that has returned.
#[derive(Clone, Copy)]
pub struct Done {
    pub status: c_int,
    pub span: Span,
}

impl Done {
    /// Counts it in `record`, with `effect` if it has succeeded.
    pub fn count(self, record: File, effect: Effect<'_>) -> Option<()> {
        record.count(self.span, if self.status == SUCCESS { effect } else { Effect::Failed(None) })
    }
}

/// The library that a call goes to, if calls are being counted.
pub fn library_of(call: &Intercepted<'_>) -> Option<&'static Library> {
    process::is_recording().then(|| keeping_errno(|| Library::of(call)))?
}

/// The open file that a call's first argument stands for.
pub fn file_of(call: &Intercepted<'_>) -> Option<OpenFile> {
    OpenFile::get(library_of(call)?, call.words[0] as c_int)
}

/// Makes the real call, on `subject` if that is known, and then lets `count` count it.
pub fn timed(
    call: &Intercepted<'_>,
    operation: Operation,
    subject: Option<File>,
    count: impl FnOnce(Done) -> Option<()>,
) -> usize {
    let timed = Timed::begin(LAYER, operation, subject);
    let result = call.real();
    if let Some(span) = timed.map(Timed::stop) {
        keeping_errno(|| count(Done { status: result as c_int, span }));
    }
    result
}

/// The same for a call whose first argument is a file. One on no open file is only made.
pub fn timed_on_file(
    call: &Intercepted<'_>,
    operation: Operation,
    count: impl FnOnce(OpenFile, Done) -> Option<()>,
) -> usize {
    match file_of(call) {
        Some(file) => timed(call, operation, Some(file.record), |done| count(file, done)),
        None => call.real(),
    }
}
