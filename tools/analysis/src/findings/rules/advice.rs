//! The cure for a fault in a file of a known format.

use logfile::Direction::{self, Read, Write};
use logfile::{Counter, Layer};

use super::model::MANY;
use super::program::Format::{self, *};
use crate::File;
use crate::findings::tally::Stake;

/// The faults whose cure depends on the format.
#[derive(Clone, Copy)]
pub enum Fault {
    SmallCalls(Direction),
    Jumps,
    Misaligned,
    Rereads,
    SmallFiles,
    Reopens,
    Syncs,
    /// One rank does the I/O of all.
    OneRank,
}

use Fault::*;

/// The advice for the file with the largest claim, if its format has any of its own.
pub fn for_worst(fault: Fault, stake: &Stake) -> Option<&'static str> {
    let (file, _) = stake.worst.first()?;
    let is_flushed =
        file.layer(Layer::HDF5).is_some_and(|of| of.counters[Counter::Flushes] >= MANY);
    let is_journal = [&b"wal"[..], b"journal"].iter().any(|ending| file.name.ends_with(ending));
    let is_written_once = !is_journal && file.most(Counter::BytesWritten) / 2 < file.extent();
    match (Format::of(file)?, fault) {
        (NetCdf, SmallCalls(_)) if is_buffered(file) => Some(
            "A classic NetCDF file passes through a small buffer, however large the slab. Ask for \
             1 MiB or more (`nc__open`, `nc__create`, `--bfr` in NCO), or use NetCDF-4.",
        ),
        (Hdf5 | NetCdf, SmallCalls(Write) | Jumps) if is_flushed => Some(
            "Each flush writes HDF5's metadata anew. Flush once for each checkpoint, not after each \
             record (`H5Fflush`, `flush` in h5py, `nc_sync`), and write many records at a time.",
        ),
        (Database, SmallCalls(Write)) if is_written_once => Some(
            "A database writes one page at a time. Create it with larger pages (`PRAGMA page_size = \
             65536` in SQLite).",
        ),
        (format, _) => for_format(fault, format),
    }
}

/// Whether most of a file's calls are in order and of one number of pages, with no library seen above.
fn is_buffered(file: &File) -> bool {
    // NetCDF tries to read each block before it writes it, so the directions are not added up.
    let half = file.most(Counter::Reads).max(file.most(Counter::Writes)) / 2;
    let commonest = file.layer(Layer::POSIX).and_then(|of| of.sizes.ranked().first());
    !file.layers.iter().any(|of| of.layer.is_upper())
        && commonest.is_some_and(|&(size, calls)| size % 4096 == 0 && calls > half)
        && file.most(Counter::ConsecutiveReads).max(file.most(Counter::ConsecutiveWrites)) > half
}

pub fn for_format(fault: Fault, format: Format) -> Option<&'static str> {
    Some(match (format, fault) {
        (Parquet, SmallCalls(Read) | Jumps) => {
            "Parquet is read one column of one row group at a time, so these row groups are too \
             small. Write the file again with 100,000 rows or more in each (`row_group_size` in \
             pyarrow, `ROW_GROUP_SIZE` in DuckDB), and read only the columns that are needed."
        }
        (Parquet, SmallCalls(Write)) => {
            "Each Parquet row group is written one column at a time. Collect 100,000 rows or more for \
             each (`row_group_size` and one `write_table` in pyarrow, `ROW_GROUP_SIZE` in DuckDB)."
        }
        (Parquet, SmallFiles) => {
            "Compact them into Parquet files of 100 MiB or more, and partition by fewer columns or by \
             coarser values."
        }
        (Parquet, Reopens | Rereads) => {
            "Each open of a Parquet file parses its footer, and a row costs its whole row group. \
             Open it once, and go through it by row groups or load it into a table."
        }

        (Zarr, SmallFiles | SmallCalls(_) | Jumps) => {
            "Each Zarr chunk is a file or a call of its own. Rechunk the array to 1 MiB or more for \
             each chunk (`chunks=`). If chunks must stay small, put many into one file (`shards=` in \
             Zarr 3)."
        }
        (Zarr, Rereads | Reopens) => {
            "Zarr reads and decodes a whole chunk for any part of it, and keeps none. Use whole \
             chunks at a time, or rechunk the array to the shape in which it is used."
        }

        (Hdf5, SmallCalls(_) | Jumps) => {
            "HDF5 makes a call for each chunk and each piece of metadata. Use chunks of about 1 MiB \
             (`H5Pset_chunk`, `chunks=` in h5py, `h5repack -l`) and fewer, larger datasets, and go \
             through them in the order in which they are stored."
        }
        (Hdf5, Misaligned) => {
            "Have HDF5 start large objects on a boundary, with `H5Pset_alignment`."
        }
        (Hdf5, Reopens) => {
            "Open the file and its datasets once in each process, and keep the handles: a close also \
             empties HDF5's caches. In a data loader, open them at each worker's first sample."
        }
        (Hdf5, Syncs) => "Flush the file once for each checkpoint, not after each record.",
        (NetCdf, SmallCalls(_) | Jumps) => {
            "Use whole records or large slabs of a variable at a time. If the file is used along \
             another dimension than it is stored, rechunk it to fit (`nccopy -c`, `ncks --cnk_dmn`)."
        }
        (NetCdf, Misaligned) => {
            "Have the variables start on a boundary, with `nc__enddef` or PnetCDF's \
             `nc_var_align_size` hint."
        }
        (NetCdf, SmallFiles) => {
            "Join them along their record dimension (`ncrcat`, `cdo mergetime`), and write many steps \
             to each file."
        }

        (Checkpoint, SmallCalls(_) | Jumps | Misaligned) => {
            "A checkpoint is saved and loaded one tensor at a time. Join many small tensors into a \
             few large ones, or pass the whole file through a buffer in memory."
        }
        (Checkpoint, SmallFiles) => "Save many tensors in each file, not one file for each.",
        (Checkpoint, Rereads) => {
            "Load the checkpoint on one rank or one per node and broadcast it, or shard it so that \
             each rank reads its own part (`torch.distributed.checkpoint`)."
        }
        (Checkpoint, OneRank) => {
            "Shard the checkpoint, so that each rank saves and loads its own part \
             (`torch.distributed.checkpoint`, Orbax), or save it in the background (`async_save`)."
        }

        (Shard, SmallCalls(_)) => {
            "Go through the archive from start to end in blocks of 1 MiB or more: `tar -b 2048`, or \
             a stream mode with `bufsize` in Python's tarfile."
        }
        (Shard, Jumps | Reopens) => {
            "A shard is made to be read from start to end. Shuffle the order of the shards, and then \
             the samples in a buffer in memory, instead of seeking to each sample."
        }
        (Shard, SmallFiles) => "Make the shards larger, with 100 MiB to 1 GiB in each.",

        (Database, SmallCalls(Read) | Jumps | Rereads) => {
            "A database moves one page at a time. Add an index for the query, or give it a larger \
             cache and larger pages (`PRAGMA cache_size` and `page_size` in SQLite, `memory_limit` in \
             DuckDB)."
        }
        (Database, SmallCalls(Write) | Syncs | Reopens) => {
            "Each transaction writes and syncs the database's journal. Keep one connection, and put \
             many changes between one `BEGIN` and its `COMMIT`."
        }
        _ => return None,
    })
}
