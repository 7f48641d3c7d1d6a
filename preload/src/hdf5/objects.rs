//! The files and datasets that the job has open, by their ids.

use logfile::Layer;
use recorder::calls::handle::File;
use recorder::sys::registry::Registry;

use super::held;
use super::library::{Description, Id, Library};

/// The path of a dataset that has none, or that was reached by a reference or an address.
const UNNAMED: &[u8] = b"<unnamed>";

static OBJECTS: Registry<Object> = Registry::new();
/// The open files by a hash of the name that they were opened by, each with its key. That name is all
/// that HDF5 tells of a dataset's file, and the working folder may have changed since.
static BY_NAME: Registry<(u64, File)> = Registry::new();

/// An open file or dataset.
#[derive(Clone, Copy)]
pub struct Object {
    /// Its record.
    pub record: File,
    /// What it is.
    pub sort: Sort,
}

#[derive(Clone, Copy)]
pub enum Sort {
    File { name_hash: u64 },
    Dataset { element_size: u64 },
}

fn hash(name: &[u8]) -> u64 {
    name.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// The object with this id.
pub fn get(library: &Library, id: Id) -> Option<Object> {
    OBJECTS.get(library.key(id))
}

/// Drops an id that has been closed.
pub fn forget(library: &Library, id: Id) {
    forget_key(library.key(id));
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

/// Drops all ids, since a library that was closed hands out the same again. Another library's are
/// learned anew when they are next used.
pub fn forget_all() {
    OBJECTS.keys().for_each(forget_key);
}

/// Notes a file that has been opened by `name`.
pub fn add_file(library: &Library, id: Id, name: &[u8], record: File) {
    let (key, name_hash) = (library.key(id), hash(name));
    forget_key(key);
    OBJECTS.insert(key, Object { record, sort: Sort::File { name_hash } });
    BY_NAME.insert(name_hash, (key, record));
}

/// The file that was opened by `name`. The working folder decides where two were.
pub fn file_named(name: &[u8]) -> Option<File> {
    let mut open = BY_NAME.entries(hash(name)).map(|entry| entry.value.1);
    let only = open.next().filter(|&first| open.all(|other| other == first));
    only.or_else(|| File::named(Layer::HDF5, mpi_shim::without_driver(name), true))
}

/// The file of any object.
pub fn file_of(library: &Library, id: Id) -> Option<File> {
    match get(library, id) {
        Some(Object { record, sort: Sort::File { .. } }) => Some(record),
        _ => library.quietly(|| library.file_name(id, file_named)),
    }
}

/// Notes a dataset. What was held back for its id until it had a name is counted now.
pub fn add_dataset(library: &Library, id: Id, has_path: bool) -> Option<(File, Description)> {
    let (record, description) = library.quietly(|| {
        let file = library.file_name(id, file_named)?;
        let named = |path: &[u8]| (!path.is_empty()).then(|| file.dataset(path))?;
        let record = has_path.then(|| library.path(id, named)).flatten();
        Some((record.or_else(|| file.dataset(UNNAMED))?, library.describe(id)))
    })?;
    let (key, element_size) = (library.key(id), description.element_size);
    held::release(key, record);
    forget_key(key);
    OBJECTS.insert(key, Object { record, sort: Sort::Dataset { element_size } });
    Some((record, description))
}
