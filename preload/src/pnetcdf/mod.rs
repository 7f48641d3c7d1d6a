//! PnetCDF's files and variables. No PnetCDF is linked: each call goes to the library that its
//! caller was linked with, and questions go to that same library. Its Fortran and C++ interfaces
//! call the C functions, and are counted there.

mod call;
mod function;
mod handles;
mod library;
mod metadata;
mod transfers;

use interpose::{Table, routes};
use logfile::Counter::{
    CollectiveWaits, Creates, IndependentWaits, OtherMetadata, Redefinitions, Syncs,
};

use self::function::Function;
use self::metadata::{close, on_file, open, open_variable, rename_variable, wait};

/// The routes of PnetCDF's functions. A tool that stands in for some is seen where it calls the
/// real ones.
pub static ROUTES: Table = FUNCTIONS.only_in(library::is_pnetcdf).with_family(|name| {
    // A row for each of these 810 functions would cost every process ten pages of relocations.
    // They share one route for each number of arguments.
    static TRANSFERS: Table = routes! {
        "ncmpi_put_var" "ncmpi_put_var"/7 "ncmpi_put_var"/8 "ncmpi_put_var"/9 "ncmpi_put_var"/10
            => transfers::transfer,
    };
    let arguments = Function::named(name.to_bytes())?.arguments();
    TRANSFERS.routes.iter().find(|route| route.arguments >= arguments)
});

const FUNCTIONS: Table = routes! {
    "ncmpi_create" => |call| open(call, &[Creates]),
    "ncmpi_open" => |call| open(call, &[]),
    "ncmpi_close" "ncmpi_abort" => close,
    "ncmpi_redef" => |call| on_file(call, Redefinitions),
    "ncmpi_sync" => |call| on_file(call, Syncs),
    "ncmpi_enddef" "ncmpi__enddef" => |call| on_file(call, OtherMetadata),
    "ncmpi_wait" => |call| wait(call, IndependentWaits),
    "ncmpi_wait_all" => |call| wait(call, CollectiveWaits),
    "ncmpi_def_var" => |call| open_variable(call, 5),
    "ncmpi_inq_varid" => |call| open_variable(call, 2),
    "ncmpi_rename_var" => rename_variable,
};
