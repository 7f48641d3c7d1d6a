//! HDF5's files and datasets. No HDF5 is linked: each call goes to the library that its caller was
//! linked with, of which a process may hold several, and questions go to that same library.

mod held;
mod library;
mod objects;

use core::ffi::{CStr, c_int};
use core::ptr::with_exposed_provenance as pointer;

use interpose::{Intercepted, Route, routes};
use logfile::Direction::{self, Read, Write};
use logfile::{Counter, Layer, Operation};
use recorder::calls::handle::{Effect, File, Timed};
use recorder::clock::{Span, Ticks};
use recorder::process;
use recorder::sys::{errno, set_errno};

use self::Naming::{Anonymous, Deprecated, Nameless, Path};
use self::held::Transfer;
use self::library::{H5S_PLIST, Id, Library, Selected};
use self::objects::{Extent, Object, Sort};

const LAYER: Layer = Layer::HDF5;
/// A plain function's own arguments come first.
const PLAIN: usize = 0;
/// An asynchronous one's follow its caller's file, function and line.
const ASYNC: usize = 3;

/// The routes of HDF5's functions.
pub static ROUTES: &[&Route] = routes! {
    usize::MAX;
    "H5Fcreate" => |call| open_file(call, PLAIN, 3),
    "H5Fcreate_async" => |call| open_file(call, ASYNC, 3),
    "H5Fopen" => |call| open_file(call, PLAIN, 2),
    "H5Fopen_async" => |call| open_file(call, ASYNC, 2),
    "H5Freopen" => |call| reopen_file(call, PLAIN),
    "H5Freopen_async" => |call| reopen_file(call, ASYNC),
    "H5Fflush" => |call| flush_file(call, PLAIN),
    "H5Fflush_async" => |call| flush_file(call, ASYNC),
    "H5Dcreate2" "H5Dopen2" "H5Oopen" "H5Oopen_by_idx" => |call| open_object(call, PLAIN, Path),
    "H5Dcreate_async" "H5Dopen_async" "H5Oopen_async" "H5Oopen_by_idx_async" =>
        |call| open_object(call, ASYNC, Path),
    "H5Dcreate1" "H5Dopen1" => |call| open_object(call, PLAIN, Deprecated),
    "H5Dcreate_anon" => |call| open_object(call, PLAIN, Anonymous),
    "H5Oopen_by_addr" "H5Oopen_by_token" "H5Rdereference" "H5Rdereference1"
        "H5Rdereference2" "H5Ropen_object" => |call| open_object(call, PLAIN, Nameless),
    "H5Gopen1" "H5Gopen2" "H5Gcreate1" "H5Gcreate2" => |call| open_object(call, PLAIN, Path),
    "H5Gcreate_anon" => |call| open_object(call, PLAIN, Nameless),
    "H5Olink" => link,
    "H5Dget_space" => overhear,
    "H5Dread" => |call| transfer(call, PLAIN, Read),
    "H5Dread_async" => |call| transfer(call, ASYNC, Read),
    "H5Dwrite" => |call| transfer(call, PLAIN, Write),
    "H5Dwrite_async" => |call| transfer(call, ASYNC, Write),
    "H5Dread_multi" => |call| transfer_many(call, PLAIN, Read),
    "H5Dread_multi_async" => |call| transfer_many(call, ASYNC, Read),
    "H5Dwrite_multi" => |call| transfer_many(call, PLAIN, Write),
    "H5Dwrite_multi_async" => |call| transfer_many(call, ASYNC, Write),
    "H5Dread_chunk" "H5Dread_chunk1" => |call| read_chunk(call, None),
    "H5Dread_chunk2" => |call| read_chunk(call, Some(5)),
    "H5Dwrite_chunk" => write_chunk,
    "H5Dset_extent" "H5Dextend" => |call| resize(call, PLAIN),
    "H5Dset_extent_async" => |call| resize(call, ASYNC),
    "H5Dflush" "H5Oflush" => |call| flush_dataset(call, PLAIN),
    "H5Oflush_async" => |call| flush_dataset(call, ASYNC),
    // h5py closes everything by dropping its last reference.
    "H5Fclose" "H5Dclose" "H5Gclose" "H5Oclose" "H5Idec_ref" => |call| close(call, PLAIN),
    "H5Fclose_async" "H5Dclose_async" "H5Oclose_async" => |call| close(call, ASYNC),
    "H5close" => |call| {
        let result = call.real();
        // Once it starts again, it hands out the same ids.
        objects::forget_all(|library| library.has(call.address));
        result
    },
};

/// Counts what was held back. To be called before the image may end.
pub fn settle() {
    if !process::is_guest() {
        held::keys().for_each(objects::release);
    }
}

/// How a call finds the object that it opens.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    Path,
    Deprecated,
    /// It has no name yet.
    Anonymous,
    /// By a reference or an address.
    Nameless,
}

/// A call that has returned.
struct Done<'a> {
    library: &'static Library,
    /// Its own arguments.
    words: &'a [usize],
    /// The object that the first of them stood for before the call, if that is known.
    subject: Option<Object>,
    result: usize,
    span: Span,
    is_async: bool,
}

/// Makes the real call, and then lets `count` put its questions and count it.
fn timed(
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
    fn id(&self, index: usize) -> Id {
        self.library.id(self.words[index])
    }

    /// For a call that returns a status.
    fn succeeded(&self) -> bool {
        self.result as c_int >= 0
    }

    /// For a call that returns an id.
    fn opened(&self) -> Option<Id> {
        Some(self.library.id(self.result)).filter(|&id| id >= 0)
    }

    /// Whether questions about `id` would not make an asynchronous call wait.
    fn may_ask(&self, id: Id) -> bool {
        !self.is_async || self.library.quietly(|| self.library.is_native(id))
    }

    /// Counts a call on its subject, which does what `effect` says if it has succeeded.
    fn count(&self, effect: Effect<'_>) -> Option<()> {
        let effect = if self.succeeded() { effect } else { Effect::Failed(None) };
        self.subject?.record.count(self.span, effect)
    }

    /// The dataset that a read or write was on, with the bytes of its elements, if it succeeded.
    fn dataset(&self, id: Id, span: Span, direction: Direction) -> Option<(File, u64, Extent)> {
        let known = objects::get(self.library, id);
        if !self.succeeded() {
            known?.record.count(span, Effect::Failed(Some(direction)));
            return None;
        }
        if let Some(Object { record, sort: Sort::Dataset { element_size, extent }, .. }) = known {
            return Some((record, element_size, extent));
        }
        let (record, like) =
            self.may_ask(id).then(|| objects::add_dataset(self.library, id, false))??;
        held::describe(record, like);
        let extent = if like.is_virtual { Extent::Overheard(None) } else { Extent::Asked };
        Some((record, like.element_size, extent))
    }

    /// Counts a read or write of a dataset, by its memory and file dataspaces and transfer list.
    fn moved(&self, [id, memory, file, list]: [Id; 4], span: Span, way: Direction) -> Option<()> {
        let (library, (record, element_size, extent)) =
            (self.library, self.dataset(id, span, way)?);
        let Selected { elements, kind, shape } = library.selected(memory, file);
        let whole = || match extent {
            _ if file == H5S_PLIST => None,
            Extent::Asked => self.may_ask(id).then(|| library.quietly(|| library.extent(id).1)),
            Extent::Overheard(elements) => elements,
        };
        let selected = || Some(elements.or_else(whole)?.saturating_mul(element_size));
        let bytes = library.raw_chunk(list).unwrap_or_else(selected).unwrap_or_else(|| {
            record.add(&[(Counter::UnconfirmedTransfers, 1)]);
            0
        });
        let is_collective = library.asks_for_collective(list);
        Transfer { span, direction: way, bytes, kind, shape, is_collective }
            .count(library.key(id), record)
    }
}

fn open_file(call: &Intercepted<'_>, first: usize, access_list: usize) -> usize {
    timed(call, first, Operation::OPEN, |done| {
        // SAFETY: HDF5 reads any name but a null one, as a C string.
        let name = (done.words[0] != 0).then(|| unsafe { CStr::from_ptr(pointer(done.words[0])) });
        let name = name.map(CStr::to_bytes).filter(|name| !name.is_empty())?;
        let record = File::named(LAYER, mpi_shim::without_driver(name), done.opened().is_some())?;
        let Some(id) = done.opened() else { return record.count(done.span, Effect::Failed(None)) };
        objects::add_file(done.library, id, name, record);
        let is_parallel = done.library.asks_for_mpiio(done.id(access_list));
        record.describe(&[(Counter::UsesMpiio, is_parallel.into())]);
        record.count(done.span, Effect::Opened(0, &[]))
    })
}

fn reopen_file(call: &Intercepted<'_>, first: usize) -> usize {
    timed(call, first, Operation::OPEN, |done| {
        let (library, id) = (done.library, done.opened().filter(|&id| done.may_ask(id))?);
        let add = |name: &[u8]| {
            objects::file_named(name)
                .inspect(|&record| objects::add_file(library, id, name, record))
        };
        library.quietly(|| library.file_name(id, add))?.count(done.span, Effect::Opened(0, &[]))
    })
}

fn flush_file(call: &Intercepted<'_>, first: usize) -> usize {
    timed(call, first, Operation::SYNC, |done| {
        let effect = Effect::Other(&[Counter::Flushes]);
        if !done.succeeded() || !done.may_ask(done.id(0)) {
            return done.count(effect);
        }
        objects::file_of(done.library, done.id(0))?.count(done.span, effect)
    })
}

fn flush_dataset(call: &Intercepted<'_>, first: usize) -> usize {
    timed(call, first, Operation::SYNC, |done| done.count(Effect::Other(&[Counter::Flushes])))
}

fn open_object(call: &Intercepted<'_>, first: usize, naming: Naming) -> usize {
    timed(call, first, Operation::OPEN, |done| {
        let Some(id) = done.opened() else {
            return done.subject?.record.count(done.span, Effect::Failed(None));
        };
        let is_relative = || {
            // SAFETY: HDF5 has read the name.
            (unsafe { pointer::<u8>(done.words[1]).read() }) != b'/'
        };
        let is_below_nameless = matches!(done.subject, Some(Object { sort: Sort::Nameless, .. }));
        let has_path = matches!(naming, Path | Deprecated) && !(is_below_nameless && is_relative());
        if !done.library.is_dataset(id) {
            let file =
                (!has_path && done.may_ask(id)).then(|| objects::file_of(done.library, id))??;
            objects::add(done.library, id, file, Sort::Nameless);
            return Some(());
        }
        done.may_ask(id).then_some(())?;
        let (record, description) = objects::add_dataset(done.library, id, has_path)?;
        if naming == Anonymous && held::hold(done.library.key(id), done.span, description) {
            return Some(());
        }
        held::describe(record, description);
        record.describe(&[(Counter::UsesDeprecated, (naming == Deprecated).into())]);
        record.count(done.span, Effect::Opened(0, &[]))
    })
}

/// An object that was made without a name gets one.
fn link(call: &Intercepted<'_>) -> usize {
    timed(call, PLAIN, Operation::METADATA, |done| {
        let (library, id) = (done.library, done.id(0));
        let subject = done.subject.filter(|_| done.succeeded())?;
        let place = objects::get(library, done.id(1));
        matches!(place, None | Some(Object { sort: Sort::File { .. }, .. })).then_some(())?;
        if let Sort::Nameless = subject.sort {
            objects::forget(library, id);
            return Some(());
        }
        let (record, description) = objects::add_dataset(library, id, true)?;
        held::describe(record, description);
        record.count(done.span, Effect::Other(&[Counter::OtherMetadata]))
    })
}

fn resize(call: &Intercepted<'_>, first: usize) -> usize {
    timed(call, first, Operation::METADATA, |done| {
        let (library, id) = (done.library, done.id(0));
        let is_asked = matches!(done.subject?.sort, Sort::Dataset { extent: Extent::Asked, .. });
        if done.succeeded() && is_asked && done.may_ask(id) {
            let (_, elements) = library.quietly(|| library.extent(id));
            done.subject?.record.describe(&[(Counter::Elements, elements)]);
        }
        done.count(Effect::Other(&[Counter::Truncates]))
    })
}

/// Notes what the program is told of a virtual dataset's extent.
fn overhear(call: &Intercepted<'_>) -> usize {
    timed(call, PLAIN, Operation::METADATA, |done| {
        let Object { record, sort, .. } = done.subject?;
        let Sort::Dataset { element_size, extent: Extent::Overheard(_) } = sort else {
            return None;
        };
        let (dimensions, elements) = done.library.measure(done.opened()?);
        let extent = Extent::Overheard(Some(elements));
        objects::add(done.library, done.id(0), record, Sort::Dataset { element_size, extent });
        record.describe(&[(Counter::Dimensions, dimensions), (Counter::Elements, elements)]);
        Some(())
    })
}

fn transfer(call: &Intercepted<'_>, first: usize, direction: Direction) -> usize {
    timed(call, first, direction.into(), |done| {
        done.moved([0, 2, 3, 4].map(|index| done.id(index)), done.span, direction)
    })
}

/// One call on several datasets, each of which is charged an equal part of its time.
fn transfer_many(call: &Intercepted<'_>, first: usize, direction: Direction) -> usize {
    timed(call, first, direction.into(), |done| {
        let count = Some(done.words[0]).filter(|_| done.succeeded())?;
        let edge = |n: usize| {
            let part = u128::from(done.span.ticks()) * n as u128 / count as u128;
            Ticks(done.span.start.0 + part as u64)
        };
        for n in 0..count {
            // SAFETY: the call has read `count` ids from each array. These functions have wide ones.
            let [id, memory, file] =
                [1, 3, 4].map(|array| unsafe { pointer::<Id>(done.words[array]).add(n).read() });
            let span = Span { start: edge(n), end: edge(n + 1) };
            done.moved([id, memory, file, done.id(5)], span, direction);
        }
        Some(())
    })
}

/// With `room`, that argument points at the buffer's size, and a buffer too small is left alone.
unsafe fn read_chunk(call: &Intercepted<'_>, room: Option<usize>) -> usize {
    // SAFETY: the function reads through that pointer unless it is null.
    let size = || room.filter(|&at| call.words[at] != 0).map(|at| unsafe { call.read::<u64>(at) });
    let offered = size();
    timed(call, PLAIN, Read.into(), |done| {
        let (record, ..) = done.dataset(done.id(0), done.span, Read)?;
        let bytes = size().unwrap_or_else(|| done.library.chunk_size(done.id(0), done.words[2]));
        if done.words[4] == 0 || offered.is_some_and(|offered| offered < bytes) {
            return record.count(done.span, Effect::Other(&[Counter::Stats]));
        }
        Transfer::plain(done.span, Read, bytes).count(done.library.key(done.id(0)), record)
    })
}

fn write_chunk(call: &Intercepted<'_>) -> usize {
    timed(call, PLAIN, Write.into(), |done| {
        let (record, ..) = done.dataset(done.id(0), done.span, Write)?;
        Transfer::plain(done.span, Write, done.words[4] as u64)
            .count(done.library.key(done.id(0)), record)
    })
}

fn close(call: &Intercepted<'_>, first: usize) -> usize {
    timed(call, first, Operation::CLOSE, |done| {
        if done.succeeded() {
            // The id lives on while it has other references.
            (!done.library.is_valid(done.id(0)))
                .then(|| objects::forget(done.library, done.id(0)))?;
        }
        match done.subject?.sort {
            Sort::Nameless => return None,
            Sort::File { .. } if done.succeeded() => objects::sweep(done.library),
            _ => {}
        }
        done.count(Effect::Closed)
    })
}
