//! One of the process's PnetCDF libraries, and the questions that are put to it.
//!
//! PnetCDF answers them all from memory, on one rank alone, and keeps no state of errors.

use alloc::vec::Vec;
use core::ffi::{CStr, c_int};

use interpose::{Intercepted, Loaded, Object};
use mpi_shim::Datatypes;

use super::function::Function;

/// `NC_NOERR`.
pub const SUCCESS: c_int = 0;
/// Three times `NC_MAX_NAME`, since PnetCDF normalises a name after it has checked its length, and
/// the NUL.
const NAME_ROOM: usize = 3 * 256 + 1;

/// A question about a file, which stores its answer.
type OfFile<T> = unsafe extern "C" fn(c_int, *mut T) -> c_int;
/// The same about a variable or a dimension of it.
type OfPart<T> = unsafe extern "C" fn(c_int, c_int, *mut T) -> c_int;

macro_rules! questions {
    ($($name:ident: $type:ty,)*) => {
        struct Questions {
            $($name: $type,)*
        }

        impl Questions {
            fn of(library: &Loaded) -> Option<Questions> {
                let find = |name| library.find(interpose::c_name(name));
                // SAFETY: the function of each name has this signature.
                #[allow(clippy::missing_transmute_annotations)]
                Some(unsafe {
                    Questions { $($name: core::mem::transmute(find(concat!(stringify!($name), "\0"))?),)* }
                })
            }
        }
    };
}

questions! {
    ncmpi_inq_get_size: OfFile<i64>,
    ncmpi_inq_put_size: OfFile<i64>,
    ncmpi_inq_unlimdim: OfFile<c_int>,
    ncmpi_inq_dimlen: OfPart<i64>,
    ncmpi_inq_varname: OfPart<u8>,
    ncmpi_inq_vartype: OfPart<c_int>,
    ncmpi_inq_varndims: OfPart<c_int>,
    ncmpi_inq_vardimid: OfPart<c_int>,
}

/// Whether an object is a PnetCDF, and not a tool that stands in for some of its functions.
pub fn is_pnetcdf(object: &Object) -> bool {
    object.defines_all(&[c"ncmpi_inq_vardimid"])
}

/// A PnetCDF, as the calls of one of its functions see it.
pub struct Library {
    questions: Questions,
    /// The datatypes of the MPI that it was linked with, if that is one that is known.
    pub datatypes: Option<Datatypes>,
    /// That function, if it reads or writes variables.
    pub function: Option<Function>,
}

/// What a variable is like.
#[derive(Clone, Copy)]
pub struct Description {
    pub element_size: u64,
    pub dimensions: usize,
    /// Of a record variable, those of one record.
    pub elements: u64,
    /// The id of the unlimited dimension, if it is a record variable.
    pub unlimited: Option<c_int>,
}

/// What `question` stores, if it succeeds.
fn answer<T: Default>(question: impl FnOnce(*mut T) -> c_int) -> Option<T> {
    let mut answer = T::default();
    (question(&mut answer) == SUCCESS).then_some(answer)
}

impl Library {
    /// The library that a call goes to; none if it cannot answer every question.
    pub fn of(call: &Intercepted<'_>) -> Option<&'static Library> {
        let learn = |loaded: Loaded| {
            let function = loaded
                .object
                .names_at(call.address)
                .find_map(|name| Function::named(name.to_bytes()));
            let (questions, datatypes) = (Questions::of(&loaded)?, Datatypes::used_by(&loaded));
            Some(Library { questions, datatypes, function })
        };
        // SAFETY: this is all that PnetCDF's handlers ask for.
        unsafe { call.library(|loaded| Some(learn(loaded))) }?.as_ref()
    }

    /// Tells a pair of ids from all others of the process: two libraries hand out the same numbers.
    pub fn key(&self, file: c_int, variable: c_int) -> u64 {
        let own = self.questions.ncmpi_inq_varname as usize as u64;
        (u64::from(file as u32) << 32 | u64::from(variable as u32))
            ^ own.wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    /// The bytes that it has read from an open file and written to it, its header included.
    pub fn moved(&self, file: c_int) -> [u64; 2] {
        [self.questions.ncmpi_inq_get_size, self.questions.ncmpi_inq_put_size]
            // SAFETY: it checks the id, and stores one offset.
            .map(|ask| answer(|to| unsafe { ask(file, to) }).map_or(0, |size| size.max(0) as u64))
    }

    /// A dimension's length; for the unlimited one, the number of records so far.
    pub fn length(&self, file: c_int, dimension: c_int) -> Option<u64> {
        // SAFETY: it checks the ids, and stores one offset.
        answer(|to| unsafe { (self.questions.ncmpi_inq_dimlen)(file, dimension, to) })?
            .try_into()
            .ok()
    }

    /// Lends `work` a variable's name.
    pub fn name<T>(
        &self,
        file: c_int,
        variable: c_int,
        work: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Option<T> {
        let mut room = [0; NAME_ROOM];
        // SAFETY: it checks the ids, and neither defines nor opens a name that would not fit.
        let status =
            unsafe { (self.questions.ncmpi_inq_varname)(file, variable, room.as_mut_ptr()) };
        work(CStr::from_bytes_until_nul(&room).ok().filter(|_| status == SUCCESS)?.to_bytes())
    }

    /// What a variable is like.
    pub fn describe(&self, file: c_int, variable: c_int) -> Option<Description> {
        let of = &self.questions;
        // SAFETY: each checks the ids, and stores one integer.
        let [kind, count, unlimited] = unsafe {
            [
                answer(|to| (of.ncmpi_inq_vartype)(file, variable, to))?,
                answer(|to| (of.ncmpi_inq_varndims)(file, variable, to))?,
                answer(|to| (of.ncmpi_inq_unlimdim)(file, to))?,
            ]
        };
        let (dimensions, mut ids) = (usize::try_from(count).ok()?, Vec::new());
        ids.try_reserve_exact(dimensions).ok()?;
        ids.resize(dimensions, 0);
        // SAFETY: it stores an id for each dimension.
        if unsafe { (of.ncmpi_inq_vardimid)(file, variable, ids.as_mut_ptr()) } != SUCCESS {
            return None;
        }
        let unlimited = ids.first().copied().filter(|&first| first == unlimited);
        let mut fixed = ids.iter().skip(unlimited.is_some().into());
        let elements =
            fixed.try_fold(1u64, |all, &id| Some(all.saturating_mul(self.length(file, id)?)))?;
        Some(Description { element_size: size_of_type(kind), dimensions, elements, unlimited })
    }
}

/// The bytes that an element of an `nc_type` takes in a file.
fn size_of_type(kind: c_int) -> u64 {
    match kind {
        // `NC_BYTE`, `NC_CHAR` and `NC_UBYTE`.
        1 | 2 | 7 => 1,
        // `NC_SHORT` and `NC_USHORT`.
        3 | 8 => 2,
        // `NC_INT`, `NC_FLOAT` and `NC_UINT`.
        4 | 5 | 9 => 4,
        _ => 8,
    }
}
