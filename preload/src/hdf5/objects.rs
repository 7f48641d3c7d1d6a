//! The files and datasets that the job has open, by their ids.

use core::sync::atomic::AtomicIsize;
use core::sync::atomic::Ordering::Relaxed;

use logfile::Layer;
use recorder::calls::handle::File;
use sys::registry::Registry;
use xxhash_rust::xxh3::xxh3_64;

use super::held;
use super::library::{Description, Id, Library};

/// The path of a dataset that has none, or that was reached by a reference or an address.
const UNNAMED: &[u8] = b"/<unnamed>";

static OBJECTS: Registry<Object> = Registry::new();
/// The open files by a hash of the name that they were opened by, each with its key. That name is
/// all that HDF5 tells of a dataset's file, and the working folder may have changed since.
static BY_NAME: Registry<(u64, File)> = Registry::new();

/// How many more ids may be added before those that HDF5 has closed by itself are looked for.
/// Relaxed: a lost update only moves the sweep.
static UNTIL_SWEEP: AtomicIsize = AtomicIsize::new(SWEEP);
const SWEEP: isize = 1024;

/// An open file, dataset or group.
#[derive(Clone, Copy)]
pub struct Object {
    /// Its record; for a group, its file's.
    pub record: File,
    /// What it is.
    pub sort: Sort,
    library: &'static Library,
    id: Id,
}

#[derive(Clone, Copy)]
pub enum Sort {
    File {
        name_hash: u64,
    },
    Dataset {
        element_size: u64,
        extent: Extent,
    },
    /// A group whose path HDF5 does not know, nor that of anything opened from it.
    Nameless,
}

/// How a dataset's number of elements is found.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// By asking, since any of its ids may have changed it.
    Asked,
    /// It is virtual, and this is what the program was last told.
    Overheard(Option<u64>),
}

impl Extent {
    /// That of a dataset which has just been opened.
    pub fn of(description: Description) -> Extent {
        if description.is_virtual { Extent::Overheard(None) } else { Extent::Asked }
    }
}

/// Notes an object, in the place of any that had its id.
pub fn add(library: &'static Library, id: Id, record: File, sort: Sort) {
    forget(library, id);
    OBJECTS.insert(library.key(id), Object { record, sort, library, id });
    UNTIL_SWEEP.fetch_sub(1, Relaxed);
}

/// The object with this id.
pub fn get(library: &Library, id: Id) -> Option<Object> {
    OBJECTS.get(library.key(id))
}

/// Drops an id that has been closed.
pub fn forget(library: &Library, id: Id) {
    forget_key(library.key(id));
}

/// Counts what was held back for the dataset with `key`, under no name.
pub fn release(key: u64) {
    OBJECTS.get(key).inspect(|object| held::release(key, object.record));
}

fn forget_key(key: u64) {
    match OBJECTS.remove(key) {
        Some(Object { sort: Sort::File { name_hash }, .. }) => {
            BY_NAME.entries(name_hash).find(|entry| entry.value.0 == key).map(|entry| entry.take());
        }
        Some(Object { record, .. }) => held::release(key, record),
        None => {}
    }
}

/// Drops the ids of the libraries that `is_over` picks.
pub fn forget_all(is_over: impl Fn(&Library) -> bool) {
    OBJECTS
        .all()
        .filter(|entry| is_over(entry.value.library))
        .for_each(|entry| forget_key(entry.key));
}

/// Now and then drops the ids that a file's close has taken with it.
pub fn sweep(library: &Library) {
    if UNTIL_SWEEP.load(Relaxed) < 0 {
        let own = OBJECTS.all().filter(|entry| entry.value.library.is(library));
        own.filter(|entry| !library.is_valid(entry.value.id))
            .for_each(|entry| forget_key(entry.key));
        UNTIL_SWEEP.store(SWEEP + OBJECTS.all().count() as isize, Relaxed);
    }
}

/// Notes a file that has been opened by `name`.
pub fn add_file(library: &'static Library, id: Id, name: &[u8], record: File) {
    let name_hash = xxh3_64(name);
    add(library, id, record, Sort::File { name_hash });
    BY_NAME.insert(name_hash, (library.key(id), record));
}

/// The file that was opened by `name`. The working folder decides where two were.
pub fn file_named(name: &[u8]) -> Option<File> {
    let mut open = BY_NAME.entries(xxh3_64(name)).map(|entry| entry.value.1);
    let only = open.next().filter(|&first| open.all(|other| other == first));
    only.or_else(|| File::named(Layer::HDF5, mpi_shim::without_driver(name), true))
}

/// The file of any object.
pub fn file_of(library: &Library, id: Id) -> Option<File> {
    match get(library, id) {
        Some(Object { record, sort: Sort::File { .. } | Sort::Nameless, .. }) => Some(record),
        _ => library.quietly(|| library.file_name(id, file_named)),
    }
}

/// Notes a dataset. What was held back for its id until it had a name is counted now.
pub fn add_dataset(
    library: &'static Library,
    id: Id,
    has_path: bool,
) -> Option<(File, Description)> {
    let (record, description) = library.quietly(|| {
        let file = library.file_name(id, file_named)?;
        let named = |path: &[u8]| (!path.is_empty()).then(|| file.array(path))?;
        let record = has_path.then(|| library.path(id, named)).flatten();
        Some((record.or_else(|| file.array(UNNAMED))?, library.describe(id)))
    })?;
    let extent = Extent::of(description);
    held::release(library.key(id), record);
    add(library, id, record, Sort::Dataset { element_size: description.element_size, extent });
    Some((record, description))
}
