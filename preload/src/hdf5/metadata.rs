//! The calls that open, name, resize, flush and close files and datasets.

use core::ffi::CStr;
use core::ptr::with_exposed_provenance as pointer;

use interpose::Intercepted;
use logfile::{Counter, Operation};
use recorder::calls::handle::{Effect, File};

use self::Naming::{Anonymous, Deprecated, Path};
use super::call::{LAYER, PLAIN, timed};
use super::held;
use super::objects::{self, Extent, Object, Sort};

/// How a call finds the object that it opens.
#[derive(Clone, Copy, PartialEq)]
pub enum Naming {
    Path,
    Deprecated,
    /// It has no name yet.
    Anonymous,
    /// By a reference or an address.
    Nameless,
}

pub fn open_file(call: &Intercepted<'_>, first: usize, access_list: usize) -> usize {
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

pub fn reopen_file(call: &Intercepted<'_>, first: usize) -> usize {
    timed(call, first, Operation::OPEN, |done| {
        let (library, id) = (done.library, done.opened().filter(|&id| done.may_ask(id))?);
        let add = |name: &[u8]| {
            objects::file_named(name)
                .inspect(|&record| objects::add_file(library, id, name, record))
        };
        library.quietly(|| library.file_name(id, add))?.count(done.span, Effect::Opened(0, &[]))
    })
}

pub fn flush_file(call: &Intercepted<'_>, first: usize) -> usize {
    timed(call, first, Operation::SYNC, |done| {
        let effect = Effect::Other(&[Counter::Flushes]);
        if !done.succeeded() || !done.may_ask(done.id(0)) {
            return done.count(effect);
        }
        objects::file_of(done.library, done.id(0))?.count(done.span, effect)
    })
}

pub fn flush_dataset(call: &Intercepted<'_>, first: usize) -> usize {
    timed(call, first, Operation::SYNC, |done| done.count(Effect::Other(&[Counter::Flushes])))
}

pub fn open_object(call: &Intercepted<'_>, first: usize, naming: Naming) -> usize {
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
pub fn link(call: &Intercepted<'_>) -> usize {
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

pub fn resize(call: &Intercepted<'_>, first: usize) -> usize {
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
pub fn overhear(call: &Intercepted<'_>) -> usize {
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

pub fn close(call: &Intercepted<'_>, first: usize) -> usize {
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
