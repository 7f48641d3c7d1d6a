//! HDF5's files and datasets. No HDF5 is linked: each call goes to the library that its caller was
//! linked with, of which a process may hold several, and questions go to that same library.

mod call;
mod held;
mod library;
mod metadata;
mod objects;
mod transfers;

use interpose::{Table, routes};
use logfile::Direction::{Read, Write};
use recorder::process;

use self::call::{ASYNC, PLAIN};
use self::metadata::Naming::{Anonymous, Deprecated, Nameless, Path};
use self::metadata::{
    close, flush_dataset, flush_file, link, open_file, open_object, overhear, reopen_file, resize,
};
use self::transfers::{read_chunk, transfer, transfer_many, write_chunk};

/// The routes of HDF5's functions. A tool that stands in for some is seen where it calls the real
/// ones.
pub static ROUTES: Table = FUNCTIONS.only_in(|object| object.defines_all(&[c"H5Iis_valid"]));

const FUNCTIONS: Table = routes! {
    "H5Fcreate" => |call| open_file(call, PLAIN, 3),
    "H5Fcreate_async"/8 => |call| open_file(call, ASYNC, 3),
    "H5Fopen" => |call| open_file(call, PLAIN, 2),
    "H5Fopen_async"/7 => |call| open_file(call, ASYNC, 2),
    "H5Freopen" => |call| reopen_file(call, PLAIN),
    "H5Freopen_async" => |call| reopen_file(call, ASYNC),
    "H5Fflush" => |call| flush_file(call, PLAIN),
    "H5Fflush_async" => |call| flush_file(call, ASYNC),
    "H5Dcreate2"/7 "H5Dopen2" "H5Oopen" "H5Oopen_by_idx" => |call| open_object(call, PLAIN, Path),
    "H5Dcreate_async"/11 "H5Dopen_async"/7 "H5Oopen_async"/7 "H5Oopen_by_idx_async"/10 =>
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
    "H5Dread_async"/10 => |call| transfer(call, ASYNC, Read),
    "H5Dwrite" => |call| transfer(call, PLAIN, Write),
    "H5Dwrite_async"/10 => |call| transfer(call, ASYNC, Write),
    "H5Dread_multi"/7 => |call| transfer_many(call, PLAIN, Read),
    "H5Dread_multi_async"/11 => |call| transfer_many(call, ASYNC, Read),
    "H5Dwrite_multi"/7 => |call| transfer_many(call, PLAIN, Write),
    "H5Dwrite_multi_async"/11 => |call| transfer_many(call, ASYNC, Write),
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
        objects::forget_all(|library| library.has(call));
        result
    },
};

/// Counts what was held back. To be called before the image may end.
pub fn settle() {
    if !process::is_guest() {
        held::keys().for_each(objects::release);
    }
}
