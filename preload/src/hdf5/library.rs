//! One of the process's HDF5 libraries, and the questions that are put to it.
//!
//! Questions are put only after a call of the program's own has succeeded, so the ids are known to
//! be good and the error stack has nothing that the program is about to read. Each id that a
//! question makes is closed again. None reads from the file or is collective, bar the size of a raw
//! chunk.

use alloc::vec::Vec;
use core::ffi::{CStr, c_int, c_uint};
use core::ptr::NonNull;

use interpose::{Intercepted, Loaded, object_at};
use logfile::{Counter, Shape};

/// A `hid_t`. Before HDF5 1.10 it has 32 bits.
pub type Id = i64;

/// `H5P_DEFAULT`, `H5E_DEFAULT` and `H5S_ALL`.
const DEFAULT: Id = 0;
/// The highest value that stands in for a dataspace. It says that the transfer list has the
/// selection.
pub const H5S_PLIST: Id = 2;
const MAX_RANK: usize = 32;
const H5I_DATASET: c_int = 5;
const H5D_CHUNKED: c_int = 2;
const H5D_VIRTUAL: c_int = 3;
const H5S_SEL_POINTS: c_int = 1;
const H5S_SEL_HYPERSLABS: c_int = 2;
const H5FD_MPIO_COLLECTIVE: c_int = 1;

/// Any of HDF5's functions below. All take at most five integers or pointers.
type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> isize;

macro_rules! functions {
    (required: $($required:ident)*; optional: $($optional:ident)*;) => {
        #[allow(non_snake_case)]
        struct Functions {
            $($required: Function,)*
            $($optional: Option<Function>,)*
        }

        impl Functions {
            fn find(find: impl Fn(&CStr) -> Option<Function>) -> Option<Functions> {
                let find = |name| find(interpose::c_name(name));
                Some(Functions {
                    $($required: find(concat!(stringify!($required), "\0"))?,)*
                    $($optional: find(concat!(stringify!($optional), "\0")),)*
                })
            }
        }
    };
}

functions! {
    required: H5get_libversion H5Iget_type H5Iis_valid H5Iget_name H5Fget_name H5Dget_type
        H5Dget_space H5Dget_create_plist H5Tget_size H5Tclose H5Sclose H5Pclose H5Pget_layout
        H5Pget H5Pget_chunk H5Sget_simple_extent_ndims H5Sget_simple_extent_npoints H5Sget_select_npoints
        H5Sget_select_type H5Eauto_is_v2 H5Eget_auto2 H5Eset_auto2 H5Eclear2;
    optional: H5Eget_auto1 H5Eset_auto1 H5Sis_regular_hyperslab H5Sget_regular_hyperslab
        H5Pget_fapl_mpio H5Pget_dxpl_mpio H5Dget_chunk_storage_size H5VLobject_is_native;
}

/// Calls one of HDF5's functions, and returns its result as a word.
macro_rules! call {
    ($function:expr $(, $argument:expr)*) => {{
        let (function, given): (Function, &[usize]) = ($function, &[$($argument as usize),*]);
        let word = |index: usize| given.get(index).copied().unwrap_or(0);
        // SAFETY: each use passes what HDF5's header declares, and a C function ignores the rest.
        unsafe { function(word(0), word(1), word(2), word(3), word(4)) }
    }};
}

/// An HDF5.
pub struct Library {
    functions: Functions,
    version: [c_uint; 3],
}

/// What a read or write selected.
pub struct Selected {
    /// How many elements, unless it is the whole dataset.
    pub elements: Option<u64>,
    /// Its kind, unless it is the whole dataset or nothing.
    pub kind: Option<Counter>,
    /// Its shape but for the bytes, if it is a regular hyperslab.
    pub shape: Option<Shape>,
}

/// What a dataset is like.
#[derive(Clone, Copy, Default)]
pub struct Description {
    pub element_size: u64,
    pub dimensions: u64,
    pub elements: u64,
    /// A chunk's lengths, last dimension first.
    pub chunk: [u64; Shape::DIMENSIONS],
    /// Whether it is made of other datasets. Its dimensions and elements are then left at zero.
    pub is_virtual: bool,
}

impl Library {
    /// The library that a call goes to; none if it lacks something that every HDF5 since 1.8 has.
    pub fn of(call: &Intercepted<'_>) -> Option<&'static Library> {
        // SAFETY: this is all that HDF5's handlers ask for.
        unsafe { call.library(|loaded| Some(Library::learn(loaded))) }?.as_ref()
    }

    fn learn(loaded: Loaded) -> Option<Library> {
        // SAFETY: these are functions.
        let find = |name: &CStr| unsafe {
            core::mem::transmute::<Option<NonNull<_>>, _>(loaded.find(name))
        };
        let functions = Functions::find(find)?;
        let mut version: [c_uint; 3] = [0; 3];
        let [major, minor, release] = version.each_mut().map(core::ptr::from_mut);
        call!(functions.H5get_libversion, major, minor, release);
        Some(Library { functions, version })
    }

    /// An argument or a result that is an id.
    pub fn id(&self, word: usize) -> Id {
        if self.version < [1, 10, 0] { (word as i32).into() } else { word as Id }
    }

    /// Tells an id from all others of the process: two libraries hand out the same numbers.
    pub fn key(&self, id: Id) -> u64 {
        id as u64 ^ (self.functions.H5Iis_valid as usize as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    /// Runs questions that may fail, unheard by the program's error handler, and leaves no error.
    pub fn quietly<T>(&self, ask: impl FnOnce() -> T) -> T {
        let of = &self.functions;
        let (mut is_new, mut handler, mut data): (c_uint, usize, usize) = (1, 0, 0);
        call!(of.H5Eauto_is_v2, DEFAULT, &raw mut is_new);
        let old = of.H5Eget_auto1.zip(of.H5Eset_auto1).filter(|_| is_new == 0);
        match old {
            Some((get, _)) => call!(get, &raw mut handler, &raw mut data),
            None => call!(of.H5Eget_auto2, DEFAULT, &raw mut handler, &raw mut data),
        };
        let set = |handler: usize, data: usize| match old {
            Some((_, set)) => call!(set, handler, data),
            None => call!(of.H5Eset_auto2, DEFAULT, handler, data),
        };
        set(0, 0);
        let answer = ask();
        set(handler, data);
        call!(of.H5Eclear2, DEFAULT);
        answer
    }

    /// Whether an id still stands for something.
    pub fn is_valid(&self, id: Id) -> bool {
        call!(self.functions.H5Iis_valid, id) as c_int > 0
    }

    /// Whether it is a dataset's.
    pub fn is_dataset(&self, id: Id) -> bool {
        call!(self.functions.H5Iget_type, id) as c_int == H5I_DATASET
    }

    /// Whether an object is in a plain HDF5 file, where no call goes on after it has returned.
    pub fn is_native(&self, id: Id) -> bool {
        let mut answer = 0u32;
        let ask = |function| call!(function, id, &raw mut answer) as c_int >= 0 && answer != 0;
        self.functions.H5VLobject_is_native.is_none_or(ask)
    }

    /// Whether a file access list asks for MPI-IO. If it does not, the question fails.
    pub fn asks_for_mpiio(&self, list: Id) -> bool {
        let ask = |function| self.quietly(|| call!(function, list, 0, 0) as c_int >= 0);
        list != DEFAULT && self.functions.H5Pget_fapl_mpio.is_some_and(ask)
    }

    /// Whether a transfer list asks for collective I/O.
    pub fn asks_for_collective(&self, list: Id) -> bool {
        let mut mode: c_int = 0;
        let function = self.functions.H5Pget_dxpl_mpio.filter(|_| list != DEFAULT);
        function.map(|function| call!(function, list, &raw mut mode));
        mode == H5FD_MPIO_COLLECTIVE
    }

    /// Hands `take` the name by which an object's file was opened.
    pub fn file_name<T>(&self, id: Id, take: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        name(self.functions.H5Fget_name, id, take)
    }

    /// Hands `take` an object's path. For one that was not opened by a path, HDF5 would search the
    /// file.
    pub fn path<T>(&self, id: Id, take: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        name(self.functions.H5Iget_name, id, take)
    }

    /// Asks about a part of a dataset that has an id of its own.
    fn part<T: Default>(
        &self,
        [get, close]: [Function; 2],
        of: Id,
        ask: impl FnOnce(Id) -> T,
    ) -> T {
        let part = self.id(call!(get, of) as usize);
        if part < 0 {
            return T::default();
        }
        let answer = ask(part);
        call!(close, part);
        answer
    }

    /// Whether it is the same HDF5, whichever function it was found by.
    pub fn is(&self, other: &Library) -> bool {
        self.key(0) == other.key(0)
    }

    /// Whether a call goes to it. That is told without calling it, which would start it again.
    pub fn has(&self, call: &Intercepted<'_>) -> bool {
        // SAFETY: the job is calling into that object.
        let mark =
            unsafe { object_at(call.address.addr().get()) }.and_then(|it| it.find(c"H5Iis_valid"));
        mark.is_some_and(|mark| mark.addr().get() == self.functions.H5Iis_valid as usize)
    }

    /// A dataspace's dimensions and elements.
    pub fn measure(&self, space: Id) -> (u64, u64) {
        let of = &self.functions;
        let dimensions = call!(of.H5Sget_simple_extent_ndims, space) as c_int;
        (dimensions.max(0) as u64, call!(of.H5Sget_simple_extent_npoints, space).max(0) as u64)
    }

    /// Those of a dataset as it is now. It must not be virtual: the question would make it grow
    /// with its sources, and the program's next read of all of it would overrun its buffer.
    pub fn extent(&self, dataset: Id) -> (u64, u64) {
        let of = &self.functions;
        self.part([of.H5Dget_space, of.H5Sclose], dataset, |space| self.measure(space))
    }

    /// What a dataset is like.
    pub fn describe(&self, dataset: Id) -> Description {
        let of = &self.functions;
        let size = |datatype| call!(of.H5Tget_size, datatype) as u64;
        let element_size = self.part([of.H5Dget_type, of.H5Tclose], dataset, size);
        let (layout, chunk) = self.part([of.H5Dget_create_plist, of.H5Pclose], dataset, |list| {
            let (layout, mut lengths) = (call!(of.H5Pget_layout, list) as c_int, [0u64; MAX_RANK]);
            if layout == H5D_CHUNKED {
                call!(of.H5Pget_chunk, list, MAX_RANK, &raw mut lengths);
            }
            let mut last_first = lengths.into_iter().rev().filter(|&length| length != 0);
            (Some(layout), core::array::from_fn(|_| last_first.next().unwrap_or(0)))
        });
        let is_virtual = layout.is_none_or(|layout| !(0..H5D_VIRTUAL).contains(&layout));
        let (dimensions, elements) = if is_virtual { (0, 0) } else { self.extent(dataset) };
        Description { element_size, dimensions, elements, chunk, is_virtual }
    }

    /// Before 1.10.3, a raw chunk goes through `H5Dwrite` or `H5Dread`, as told by the transfer
    /// list. This gives its bytes, which only a write tells.
    pub fn raw_chunk(&self, list: Id) -> Option<Option<u64>> {
        (self.version < [1, 10, 3] && list != DEFAULT).then_some(())?;
        let get = |name: &CStr| {
            let mut value = 0u64;
            self.quietly(|| call!(self.functions.H5Pget, list, name.as_ptr(), &raw mut value));
            value
        };
        if get(c"direct_chunk_flag") != 0 {
            return Some(Some(get(c"direct_chunk_datasize")));
        }
        (get(c"direct_chunk_read_flag") != 0).then_some(None)
    }

    /// What a read or write with these dataspaces selected. Both have as many elements.
    pub fn selected(&self, memory: Id, file: Id) -> Selected {
        let of = &self.functions;
        let space = [file, memory].into_iter().find(|&space| space > H5S_PLIST);
        let elements = space.map(|space| call!(of.H5Sget_select_npoints, space).max(0) as u64);
        let sort = (file > H5S_PLIST).then(|| call!(of.H5Sget_select_type, file) as c_int);
        let (kind, shape) = match sort {
            Some(H5S_SEL_POINTS) => (Some(Counter::PointSelections), None),
            Some(H5S_SEL_HYPERSLABS) => self.hyperslab(file).unzip(),
            _ => (None, None),
        };
        Selected { elements, kind, shape: shape.flatten() }
    }

    /// A hyperslab's kind and shape. HDF5 1.8 cannot tell them.
    fn hyperslab(&self, space: Id) -> Option<(Counter, Option<Shape>)> {
        let of = &self.functions;
        if call!(of.H5Sis_regular_hyperslab?, space) as c_int <= 0 {
            return Some((Counter::IrregularSelections, None));
        }
        let [mut strides, mut counts, mut blocks] = [[0u64; MAX_RANK]; 3];
        let get = of.H5Sget_regular_hyperslab?;
        call!(get, space, 0, &raw mut strides, &raw mut counts, &raw mut blocks);
        let dimensions = strides.iter().take_while(|&&stride| stride != 0).count();
        let first = dimensions.saturating_sub(Shape::DIMENSIONS);
        let shape = Shape {
            bytes: 0,
            lengths: core::array::from_fn(|n| counts[first + n].saturating_mul(blocks[first + n])),
            strides: core::array::from_fn(|n| strides[first + n]),
        };
        Some((Counter::RegularSelections, Some(shape)))
    }

    /// The stored bytes of the chunk that was just read, at the coordinates that `offset` points
    /// at.
    pub fn chunk_size(&self, dataset: Id, offset: usize) -> u64 {
        let mut size = 0u64;
        let ask = |function| self.quietly(|| call!(function, dataset, offset, &raw mut size));
        self.functions.H5Dget_chunk_storage_size.map(ask);
        size
    }
}

fn name<T>(function: Function, id: Id, take: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
    let mut short = [0u8; 512];
    let len = usize::try_from(call!(function, id, &raw mut short, short.len())).ok()?;
    if len < short.len() {
        return take(&short[..len]);
    }
    let mut long = Vec::new();
    long.try_reserve_exact(len + 1).ok()?;
    long.resize(len + 1, 0u8);
    call!(function, id, long.as_mut_ptr(), long.len());
    take(&long[..len])
}
