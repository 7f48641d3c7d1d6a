//! The files that the job has open and their variables, by their ids.
//!
//! PnetCDF lets only one thread at a time use a file, so an entry may be taken out and put back.

use core::ffi::c_int;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use logfile::{Counter, Direction};
use recorder::calls::handle::File;
use sys::registry::Registry;

use super::library::{Description, Library};

/// In the place of a variable's id, in the key of a file. It is `NC_GLOBAL`.
const NO_VARIABLE: c_int = -1;

static FILES: Registry<OpenFile> = Registry::new();
/// Each with the serial number of its file. Those of a closed file stay until their ids come again.
static VARIABLES: Registry<(u64, Variable)> = Registry::new();

/// An open file.
#[derive(Clone, Copy)]
pub struct OpenFile {
    pub record: File,
    pub id: c_int,
    pub library: &'static Library,
    /// Tells it from the earlier files that had its id.
    serial: u64,
    /// The bytes that its latest non-blocking requests read and write.
    requested: [u64; 2],
    /// Whether a wait has come since those.
    has_waited: bool,
}

/// A variable of an open file.
#[derive(Clone, Copy)]
pub struct Variable {
    pub record: File,
    pub description: Description,
}

impl OpenFile {
    /// Notes a file that has been opened, mainly for `purpose`.
    pub fn add(library: &'static Library, id: c_int, record: File, purpose: Direction) {
        /// Relaxed: the numbers need only differ.
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let (serial, requested) = (SERIAL.fetch_add(1, Relaxed), purpose.pick([1, 0], [0, 1]));
        OpenFile { record, id, library, serial, requested, has_waited: true }.store();
    }

    /// The file with this id.
    pub fn get(library: &Library, id: c_int) -> Option<OpenFile> {
        FILES.get(library.key(id, NO_VARIABLE))
    }

    /// Drops a file that has been closed.
    pub fn forget(&self) {
        FILES.remove(self.library.key(self.id, NO_VARIABLE));
    }

    fn store(self) {
        self.forget();
        FILES.insert(self.library.key(self.id, NO_VARIABLE), self);
    }

    /// Notes a non-blocking request.
    pub fn request(self, direction: Direction, bytes: u64) {
        let mut requested = if self.has_waited { [0; 2] } else { self.requested };
        // A request of no bytes still tells the direction.
        requested[direction as usize] = requested[direction as usize].saturating_add(bytes.max(1));
        OpenFile { requested, has_waited: false, ..self }.store();
    }

    /// Notes a wait, and returns the bytes read and written by the requests that it is taken to be
    /// for. With none since the last wait, those are the earlier ones.
    pub fn wait(self) -> [u64; 2] {
        OpenFile { has_waited: true, ..self }.store();
        self.requested
    }

    /// The variable with this id, if it has been used since the file was opened.
    pub fn known_variable(&self, id: c_int) -> Option<Variable> {
        let (serial, variable) = VARIABLES.get(self.library.key(self.id, id))?;
        (serial == self.serial).then_some(variable)
    }

    /// The variable with this id, which is asked about at its first use.
    pub fn variable(&self, id: c_int) -> Option<Variable> {
        self.known_variable(id).or_else(|| self.learn_variable(id))
    }

    /// Drops what is known of a variable.
    pub fn forget_variable(&self, id: c_int) {
        VARIABLES.remove(self.library.key(self.id, id));
    }

    #[cold]
    fn learn_variable(&self, id: c_int) -> Option<Variable> {
        let description = self.library.describe(self.id, id)?;
        let record = self.library.name(self.id, id, |name| self.record.array(name))?;
        record.describe(&[
            (Counter::ElementSize, description.element_size),
            (Counter::Dimensions, description.dimensions as u64),
            (Counter::Elements, description.elements),
            (Counter::IsRecordVariable, description.unlimited.is_some().into()),
        ]);
        let variable = Variable { record, description };
        self.forget_variable(id);
        VARIABLES.insert(self.library.key(self.id, id), (self.serial, variable));
        Some(variable)
    }
}
