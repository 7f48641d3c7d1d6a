//! Making and timing a call of HDF5's, and what is known of it afterwards.

use core::ffi::c_int;

use interpose::Intercepted;
use logfile::{Layer, Operation};
use recorder::calls::handle::{Effect, Timed};
use recorder::process;
use sys::clock::Span;
use sys::{errno, set_errno};

use super::library::{Id, Library};
use super::objects::{self, Object};

pub const LAYER: Layer = Layer::HDF5;
/// A plain function's own arguments come first.
pub const PLAIN: usize = 0;
/// An asynchronous one's follow its caller's file, function and line.
pub const ASYNC: usize = 3;

/// A call that has returned.
pub struct Done<'a> {
    pub library: &'static Library,
    /// Its own arguments.
    pub words: &'a [usize],
    /// The object that the first of them stood for before the call, if that is known.
    pub subject: Option<Object>,
    result: usize,
    pub span: Span,
    is_async: bool,
}

/// Makes the real call, and then lets `count` put its questions and count it.
pub fn timed(
    call: &Intercepted<'_>,
    first: usize,
    operation: Operation,
    count: impl FnOnce(&Done<'_>) -> Option<()>,
) -> usize {
    let (words, before) = (&call.words[first..], errno());
    let is_wanted = process::is_recording() && !process::skips(LAYER);
    let begun = is_wanted.then(|| Library::of(call)).flatten().and_then(|library| {
        let subject = objects::get(library, library.id(words[0]));
        // Most ids that are let go of are neither files nor datasets.
        let is_timed = subject.is_some() || operation != Operation::CLOSE;
        let record = subject.map(|object| object.record);
        Some((library, subject, is_timed.then(|| Timed::begin(LAYER, operation, record))??))
    });
    set_errno(before);
    let result = call.real();
    if let Some((library, subject, timed)) = begun {
        let (span, after) = (timed.stop(), errno());
        count(&Done { library, words, subject, result, span, is_async: first == ASYNC });
        set_errno(after);
    }
    result
}

impl Done<'_> {
    pub fn id(&self, index: usize) -> Id {
        self.library.id(self.words[index])
    }

    /// For a call that returns a status.
    pub fn succeeded(&self) -> bool {
        self.result as c_int >= 0
    }

    /// For a call that returns an id.
    pub fn opened(&self) -> Option<Id> {
        Some(self.library.id(self.result)).filter(|&id| id >= 0)
    }

    /// Whether questions about `id` would not make an asynchronous call wait.
    pub fn may_ask(&self, id: Id) -> bool {
        !self.is_async || self.library.quietly(|| self.library.is_native(id))
    }

    /// Counts a call on its subject, which does what `effect` says if it has succeeded.
    pub fn count(&self, effect: Effect<'_>) -> Option<()> {
        let effect = if self.succeeded() { effect } else { Effect::Failed(None) };
        self.subject?.record.count(self.span, effect)
    }
}
