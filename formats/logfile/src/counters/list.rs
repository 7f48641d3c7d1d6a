//! The list of counters. A counter's place in it is its number in logs and segments, so a new one
//! goes at the end.
//!
//! Each has its variant, its name in JSON, its [`Rule`], and as far as they apply: Darshan's name for
//! it, and what one metadata `call` that it counts is called.

use super::Rule;

macro_rules! counters {
    ($(
        $(#[$doc:meta])* $counter:ident $name:literal $rule:ident $($darshan:literal)?
        $(call $call:literal)?,
    )*) => {
        /// A counter. All layers draw on the one list, and leave at zero those that do not apply.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[repr(u16)]
        pub enum Counter {
            $($(#[$doc])* $counter,)*
        }

        impl Counter {
            /// Every counter, at the index of its number.
            pub const ALL: &[Counter] = &[$(Counter::$counter),*];

            /// The name in JSON. Durations and moments add `_s` to it, and are in seconds there.
            pub fn name(self) -> &'static str {
                match self {
                    $(Counter::$counter => $name,)*
                }
            }

            /// How it merges.
            #[inline]
            pub const fn rule(self) -> Rule {
                const RULES: &[Rule] = &[$(Rule::$rule),*];
                RULES[self as usize]
            }

            /// Darshan's name for it, less the module's prefix.
            pub fn darshan_name(self) -> Option<&'static str> {
                match self {
                    $($(Counter::$counter => Some($darshan),)?)*
                    _ => None,
                }
            }

            /// If it counts a kind of call that moves no data, the noun for one.
            pub fn metadata_call(self) -> Option<&'static str> {
                match self {
                    $($(Counter::$counter => Some($call),)?)*
                    _ => None,
                }
            }
        }
    };
}

counters! {
    /// Successful opens. As in Darshan, POSIX includes `dup` and `fileno`, and STDIO `fdopen`.
    /// [`Counters::opens`](super::Counters::opens) leaves those out.
    Opens "opens" Sum "OPENS" call "open",
    /// Successful reads, those of no bytes included.
    Reads "reads" Sum "READS",
    /// Successful writes.
    Writes "writes" Sum "WRITES",
    /// Bytes that reads returned.
    BytesRead "bytes_read" Sum "BYTES_READ",
    /// Bytes that writes accepted.
    BytesWritten "bytes_written" Sum "BYTES_WRITTEN",
    /// Time in reads, and in hints to the page cache.
    ReadTime "read_time" Duration "F_READ_TIME",
    /// Time in writes, flushes and syncs.
    WriteTime "write_time" Duration "F_WRITE_TIME",
    /// Time in all other calls.
    MetaTime "meta_time" Duration "F_META_TIME",
    /// Start of the first open.
    FirstOpen "first_open" First "F_OPEN_START_TIMESTAMP",
    /// End of the last open.
    LastOpen "last_open" Last "F_OPEN_END_TIMESTAMP",
    /// Start of the first read.
    FirstRead "first_read" First "F_READ_START_TIMESTAMP",
    /// End of the last timed read.
    LastRead "last_read" Last "F_READ_END_TIMESTAMP",
    /// Start of the first write.
    FirstWrite "first_write" First "F_WRITE_START_TIMESTAMP",
    /// End of the last timed write.
    LastWrite "last_write" Last "F_WRITE_END_TIMESTAMP",
    /// Start of the first close.
    FirstClose "first_close" First "F_CLOSE_START_TIMESTAMP",
    /// End of the last close.
    LastClose "last_close" Last "F_CLOSE_END_TIMESTAMP",
    /// Time of the slowest read.
    SlowestReadTime "slowest_read_time" Longest "F_MAX_READ_TIME",
    /// Bytes of the slowest read.
    SlowestReadSize "slowest_read_size" OfLongest "MAX_READ_TIME_SIZE",
    /// Time of the slowest write.
    SlowestWriteTime "slowest_write_time" Longest "F_MAX_WRITE_TIME",
    /// Bytes of the slowest write.
    SlowestWriteSize "slowest_write_size" OfLongest "MAX_WRITE_TIME_SIZE",
    /// One more than the highest offset read.
    ReadExtent "read_extent" Max,
    /// One more than the highest offset written.
    WriteExtent "write_extent" Max,
    /// Reads that start beyond the last byte of the read before.
    SequentialReads "sequential_reads" Sum "SEQ_READS",
    /// Writes that start beyond the last byte of the write before.
    SequentialWrites "sequential_writes" Sum "SEQ_WRITES",
    /// Reads that start where the read before ended.
    ConsecutiveReads "consecutive_reads" Sum "CONSEC_READS",
    /// Writes that start where the write before ended.
    ConsecutiveWrites "consecutive_writes" Sum "CONSEC_WRITES",
    /// Changes from reading to writing or back.
    Switches "read_write_switches" Sum "RW_SWITCHES",
    /// Reads and writes with a buffer that is not aligned.
    MemoryUnaligned "memory_unaligned" Sum "MEM_NOT_ALIGNED",
    /// What an aligned buffer's address is a multiple of.
    MemoryAlignment "memory_alignment" Max "MEM_ALIGNMENT",
    /// Reads and writes at an offset that is not aligned.
    FileUnaligned "file_unaligned" Sum "FILE_NOT_ALIGNED",
    /// What an aligned offset is a multiple of: the file's block size.
    FileAlignment "file_alignment" Max "FILE_ALIGNMENT",
    /// POSIX: the permissions asked for at creation. MPI-IO: the access mode, in Open MPI's and MPICH's bits.
    Mode "mode" Max "MODE",
    /// Seeks.
    Seeks "seeks" Sum "SEEKS" call "seek",
    /// Calls of the `stat` family.
    Stats "stats" Sum "STATS" call "stat",
    /// Reads of up to 100 bytes.
    ReadSize0 "reads_0_100" Sum "SIZE_READ_0_100",
    /// Reads of up to 1 KiB.
    ReadSize1 "reads_100_1k" Sum "SIZE_READ_100_1K",
    /// Reads of up to 10 KiB.
    ReadSize2 "reads_1k_10k" Sum "SIZE_READ_1K_10K",
    /// Reads of up to 100 KiB.
    ReadSize3 "reads_10k_100k" Sum "SIZE_READ_10K_100K",
    /// Reads of up to 1 MiB.
    ReadSize4 "reads_100k_1m" Sum "SIZE_READ_100K_1M",
    /// Reads of up to 4 MiB.
    ReadSize5 "reads_1m_4m" Sum "SIZE_READ_1M_4M",
    /// Reads of up to 10 MiB.
    ReadSize6 "reads_4m_10m" Sum "SIZE_READ_4M_10M",
    /// Reads of up to 100 MiB.
    ReadSize7 "reads_10m_100m" Sum "SIZE_READ_10M_100M",
    /// Reads of up to 1 GiB.
    ReadSize8 "reads_100m_1g" Sum "SIZE_READ_100M_1G",
    /// Reads of over 1 GiB.
    ReadSize9 "reads_1g_plus" Sum "SIZE_READ_1G_PLUS",
    /// Writes of up to 100 bytes.
    WriteSize0 "writes_0_100" Sum "SIZE_WRITE_0_100",
    /// Writes of up to 1 KiB.
    WriteSize1 "writes_100_1k" Sum "SIZE_WRITE_100_1K",
    /// Writes of up to 10 KiB.
    WriteSize2 "writes_1k_10k" Sum "SIZE_WRITE_1K_10K",
    /// Writes of up to 100 KiB.
    WriteSize3 "writes_10k_100k" Sum "SIZE_WRITE_10K_100K",
    /// Writes of up to 1 MiB.
    WriteSize4 "writes_100k_1m" Sum "SIZE_WRITE_100K_1M",
    /// Writes of up to 4 MiB.
    WriteSize5 "writes_1m_4m" Sum "SIZE_WRITE_1M_4M",
    /// Writes of up to 10 MiB.
    WriteSize6 "writes_4m_10m" Sum "SIZE_WRITE_4M_10M",
    /// Writes of up to 100 MiB.
    WriteSize7 "writes_10m_100m" Sum "SIZE_WRITE_10M_100M",
    /// Writes of up to 1 GiB.
    WriteSize8 "writes_100m_1g" Sum "SIZE_WRITE_100M_1G",
    /// Writes of over 1 GiB.
    WriteSize9 "writes_1g_plus" Sum "SIZE_WRITE_1G_PLUS",
    /// Duplications of a descriptor.
    Dups "dups" Sum "DUPS",
    /// `fileno` calls.
    Filenos "filenos" Sum "FILENOS",
    /// `fdopen` calls.
    Fdopens "fdopens" Sum "FDOPENS",
    /// `fflush` calls.
    Flushes "flushes" Sum "FLUSHES",
    /// `fsync` calls.
    Fsyncs "fsyncs" Sum "FSYNCS",
    /// `fdatasync` and `sync_file_range` calls.
    Fdatasyncs "fdatasyncs" Sum "FDSYNCS",
    /// The part of the write time that flushes and syncs took.
    SyncTime "sync_time" Duration,
    /// Mappings made.
    Mmaps "mmaps" Sum "MMAPS",
    /// Their length, however often a range was mapped and whether or not it was touched.
    BytesMapped "bytes_mapped" Sum,
    /// Renames from this name.
    RenameSources "rename_sources" Sum "RENAME_SOURCES" call "rename",
    /// Renames to this name.
    RenameTargets "rename_targets" Sum "RENAME_TARGETS",
    /// Removals of a file or a folder.
    Unlinks "unlinks" Sum call "removal",
    /// Folders made.
    Mkdirs "mkdirs" Sum call "mkdir",
    /// Changes of length, and allocations of space.
    Truncates "truncates" Sum call "truncation",
    /// Calls of the `access` family.
    Accesses "accesses" Sum call "access check",
    /// Calls that read a folder's entries.
    Listings "listings" Sum call "listing",
    /// Links, locks, extended attributes, and changes of owner, mode or times.
    OtherMetadata "other_metadata" Sum call "other call",
    /// Clones into this file, which move no data.
    Clones "clones" Sum,
    /// Their length.
    BytesCloned "bytes_cloned" Sum,
    /// Calls that failed because the name does not exist.
    FailedLookups "failed_lookups" Sum call "failed look-up",
    /// The part of the metadata time that those took.
    FailedLookupTime "failed_lookup_time" Duration,
    /// Reads that failed.
    FailedReads "failed_reads" Sum,
    /// Writes that failed.
    FailedWrites "failed_writes" Sum,
    /// All other calls that failed.
    FailedOther "failed_other" Sum,
    /// MPI-IO opens by one rank.
    IndependentOpens "independent_opens" Sum "INDEP_OPENS",
    /// MPI-IO opens by several ranks.
    CollectiveOpens "collective_opens" Sum "COLL_OPENS",
    /// Blocking independent reads.
    IndependentReads "independent_reads" Sum "INDEP_READS",
    /// Blocking independent writes.
    IndependentWrites "independent_writes" Sum "INDEP_WRITES",
    /// Blocking collective reads.
    CollectiveReads "collective_reads" Sum "COLL_READS",
    /// Blocking collective writes.
    CollectiveWrites "collective_writes" Sum "COLL_WRITES",
    /// Split collective reads.
    SplitReads "split_reads" Sum "SPLIT_READS",
    /// Split collective writes.
    SplitWrites "split_writes" Sum "SPLIT_WRITES",
    /// Non-blocking reads.
    NonblockingReads "nonblocking_reads" Sum "NB_READS",
    /// Non-blocking writes.
    NonblockingWrites "nonblocking_writes" Sum "NB_WRITES",
    /// `MPI_File_sync` or `ncmpi_sync` calls.
    Syncs "syncs" Sum "SYNCS",
    /// Calls that passed hints.
    Hints "hints" Sum "HINTS",
    /// `MPI_File_set_view` calls.
    Views "views" Sum "VIEWS" call "view",
    /// Program images that made a counted call.
    Processes "processes" Sum,
    /// Those that died without exiting.
    KilledProcesses "killed_processes" Sum,
    /// Calls that had not returned when they died.
    UnfinishedCalls "unfinished_calls" Sum,
    /// Calls that were not counted for want of memory.
    LostCalls "lost_calls" Sum,
    /// Killed processes whose counters had outgrown the spool, and were partly lost.
    PartialSegments "partial_segments" Sum,
    /// io_uring rings whose I/O was wholly or partly not seen.
    UnseenRings "unseen_rings" Sum,
    /// Bytes read from pipes, sockets and devices, and by iolens itself.
    OtherBytesRead "other_bytes_read" Sum,
    /// Bytes written to them.
    OtherBytesWritten "other_bytes_written" Sum,
    /// The kernel's count of bytes that read calls of any kind returned (`rchar`).
    KernelBytesRead "kernel_bytes_read" Sum,
    /// The same for writes (`wchar`).
    KernelBytesWritten "kernel_bytes_written" Sum,
    /// The kernel's count of read calls (`syscr`).
    KernelReads "kernel_reads" Sum,
    /// The same for writes (`syscw`).
    KernelWrites "kernel_writes" Sum,
    /// The kernel's count of bytes fetched from storage (`read_bytes`).
    StorageBytesRead "storage_bytes_read" Sum,
    /// The same for bytes bound for storage (`write_bytes`).
    StorageBytesWritten "storage_bytes_written" Sum,
    /// cuFile: bytes that it moved by POSIX calls, and so not by GPUDirect Storage.
    FallbackBytes "fallback_bytes" Sum,
    /// cuFile: vectored reads and writes.
    VectoredTransfers "vectored_transfers" Sum,
    /// cuFile: reads and writes that were part of a batch.
    BatchTransfers "batch_transfers" Sum,
    /// cuFile: stream-ordered reads and writes.
    StreamTransfers "stream_transfers" Sum,
    /// Their bytes. How long those took is not seen, so no time goes with them.
    StreamBytes "stream_bytes" Sum,
    /// cuFile, USRBIO: reads and writes whose result was never seen, and which count as they were requested.
    /// HDF5, PnetCDF: those whose size could not be told, and which count with no bytes.
    UnconfirmedTransfers "unconfirmed_transfers" Sum,
    /// Their bytes.
    UnconfirmedBytes "unconfirmed_bytes" Sum,
    /// cuFile, USRBIO: requests that were in flight when their process died. They are in no other count.
    PendingTransfers "pending_transfers" Sum,
    /// The bytes that they asked for.
    PendingBytes "pending_bytes" Sum,
    /// cuFile: requests that were canceled. They are in no other count.
    CanceledTransfers "canceled_transfers" Sum,
    /// cuFile: requests that were captured into a graph, which runs unseen. They are in no other count.
    CapturedTransfers "captured_transfers" Sum,
    /// cuFile: buffers registered.
    BufferRegistrations "buffer_registrations" Sum,
    /// Their length.
    BytesRegistered "bytes_registered" Sum,
    /// Registrations of buffers that failed.
    FailedRegistrations "failed_registrations" Sum,
    /// Time in registering and deregistering buffers.
    RegistrationTime "registration_time" Duration,
    /// cuFile: time in opening and closing its driver.
    DriverTime "driver_time" Duration,
    /// HDF5: reads and writes of a regular hyperslab.
    RegularSelections "regular_selections" Sum "REGULAR_HYPERSLAB_SELECTS",
    /// HDF5: those of an irregular hyperslab.
    IrregularSelections "irregular_selections" Sum "IRREGULAR_HYPERSLAB_SELECTS",
    /// HDF5: those of a list of points.
    PointSelections "point_selections" Sum "POINT_SELECTS",
    /// HDF5: 1 if the file was opened through MPI-IO.
    UsesMpiio "uses_mpiio" Max "USE_MPIIO",
    /// HDF5: 1 if a read or write asked to be collective.
    UsesCollective "uses_collective" Max "USE_MPIIO_COLLECTIVE",
    /// HDF5: 1 if the dataset was opened by a deprecated function.
    UsesDeprecated "uses_deprecated" Max "USE_DEPRECATED",
    /// The number of dimensions of an HDF5 dataset or a PnetCDF variable.
    Dimensions "dimensions" Max "DATASPACE_NDIMS",
    /// Its number of elements; of a record variable, those of one record.
    Elements "elements" Max "DATASPACE_NPOINTS",
    /// The bytes of an element.
    ElementSize "element_size" Max "DATATYPE_SIZE",
    /// HDF5: a chunk's elements along the last dimension.
    Chunk1 "chunk_1" Max "CHUNK_SIZE_D1",
    /// HDF5: along the last but one.
    Chunk2 "chunk_2" Max "CHUNK_SIZE_D2",
    /// HDF5: along the last but two.
    Chunk3 "chunk_3" Max "CHUNK_SIZE_D3",
    /// HDF5: along the last but three.
    Chunk4 "chunk_4" Max "CHUNK_SIZE_D4",
    /// HDF5: along the last but four.
    Chunk5 "chunk_5" Max "CHUNK_SIZE_D5",
    /// Calls that a trace lacks for want of memory. They are counted all the same.
    DroppedEvents "dropped_events" Sum,
    /// A Darshan log's modules that ran out of memory, and so lack an unknown number of calls.
    PartialModules "partial_modules" Max,
    /// Libraries whose calls could not be redirected to the hooks, once for each process.
    UnhookedLibraries "unhooked_libraries" Sum,
    /// Processes that forbade themselves system calls that counting needs.
    ConfinedProcesses "confined_processes" Sum,
    /// Descriptors that were found to have been closed and reused without passing a hook.
    ReusedDescriptors "reused_descriptors" Sum,
    /// Calls of `exec` for a program that would not load the library, with no process left to
    /// count the kernel's totals for it.
    UnprofiledPrograms "unprofiled_programs" Sum,
    /// Calls that never came back to their hook, and may have taken effect.
    AbandonedCalls "abandoned_calls" Sum,
    /// Streams whose inlined `getc` and `putc` could not all be told.
    UnsettledStreams "unsettled_streams" Sum,
    /// Those of `unprofiled_programs` whose `exec` then failed.
    UnstartedPrograms "unstarted_programs" Sum,
    /// Those of `abandoned_calls` that were counted after all: an `exec` failed, or a handler returned.
    ResumedCalls "resumed_calls" Sum,
    /// Programs whose own calls pass no hook, and show only in the kernel's totals.
    UnseenPrograms "unseen_programs" Sum,
    /// Signs that a file system in another preload took calls that could not be counted.
    ForeignFileSystems "foreign_file_systems" Sum,
    /// Those of `killed_processes` that left nothing uncounted, and whose end was not the job's.
    StoppedProcesses "stopped_processes" Sum,
    /// Children that their parent saw crash, or get a `SIGKILL` that the job had not sent.
    FailedProcesses "failed_processes" Sum,
    /// Set in a Darshan log that was converted from an incomplete log.
    IncompleteSources "incomplete_sources" Max,
    /// PnetCDF: those of `opens` that made the file.
    Creates "creates" Sum "CREATES",
    /// PnetCDF: returns to define mode.
    Redefinitions "redefinitions" Sum "REDEFS" call "redefinition",
    /// PnetCDF: independent waits for non-blocking requests.
    IndependentWaits "independent_waits" Sum "INDEP_WAITS",
    /// PnetCDF: collective waits.
    CollectiveWaits "collective_waits" Sum "COLL_WAITS",
    /// PnetCDF: waits that failed.
    FailedWaits "failed_waits" Sum "WAIT_FAILURES",
    /// The part of the read and write time that all those waits took.
    WaitTime "wait_time" Duration "F_WAIT_TIME",
    /// Start of the first wait.
    FirstWait "first_wait" First "F_WAIT_START_TIMESTAMP",
    /// End of the last wait.
    LastWait "last_wait" Last "F_WAIT_END_TIMESTAMP",
    /// PnetCDF's own count of the bytes that it had read from a file when that was closed, its
    /// header included.
    LibraryBytesRead "library_bytes_read" Sum,
    /// The same for the bytes written.
    LibraryBytesWritten "library_bytes_written" Sum,
    /// PnetCDF: calls of `ncmpi_put_var`, with any type.
    PutVar "put_var" Sum "PUT_VAR",
    /// PnetCDF: calls of `ncmpi_put_var1`, with any type.
    PutVar1 "put_var1" Sum "PUT_VAR1",
    /// PnetCDF: calls of `ncmpi_put_vara`, with any type.
    PutVara "put_vara" Sum "PUT_VARA",
    /// PnetCDF: calls of `ncmpi_put_vars`, with any type.
    PutVars "put_vars" Sum "PUT_VARS",
    /// PnetCDF: calls of `ncmpi_put_varm`, with any type.
    PutVarm "put_varm" Sum "PUT_VARM",
    /// PnetCDF: calls of `ncmpi_put_varn`, with any type.
    PutVarn "put_varn" Sum "PUT_VARN",
    /// PnetCDF: calls of `ncmpi_put_vard`, with any type.
    PutVard "put_vard" Sum "PUT_VARD",
    /// PnetCDF: calls of `ncmpi_get_var`, with any type.
    GetVar "get_var" Sum "GET_VAR",
    /// PnetCDF: calls of `ncmpi_get_var1`, with any type.
    GetVar1 "get_var1" Sum "GET_VAR1",
    /// PnetCDF: calls of `ncmpi_get_vara`, with any type.
    GetVara "get_vara" Sum "GET_VARA",
    /// PnetCDF: calls of `ncmpi_get_vars`, with any type.
    GetVars "get_vars" Sum "GET_VARS",
    /// PnetCDF: calls of `ncmpi_get_varm`, with any type.
    GetVarm "get_varm" Sum "GET_VARM",
    /// PnetCDF: calls of `ncmpi_get_varn`, with any type.
    GetVarn "get_varn" Sum "GET_VARN",
    /// PnetCDF: calls of `ncmpi_get_vard`, with any type.
    GetVard "get_vard" Sum "GET_VARD",
    /// PnetCDF: calls of `ncmpi_iput_var`, with any type.
    IputVar "iput_var" Sum "IPUT_VAR",
    /// PnetCDF: calls of `ncmpi_iput_var1`, with any type.
    IputVar1 "iput_var1" Sum "IPUT_VAR1",
    /// PnetCDF: calls of `ncmpi_iput_vara`, with any type.
    IputVara "iput_vara" Sum "IPUT_VARA",
    /// PnetCDF: calls of `ncmpi_iput_vars`, with any type.
    IputVars "iput_vars" Sum "IPUT_VARS",
    /// PnetCDF: calls of `ncmpi_iput_varm`, with any type.
    IputVarm "iput_varm" Sum "IPUT_VARM",
    /// PnetCDF: calls of `ncmpi_iput_varn`, with any type.
    IputVarn "iput_varn" Sum "IPUT_VARN",
    /// PnetCDF: calls of `ncmpi_iget_var`, with any type.
    IgetVar "iget_var" Sum "IGET_VAR",
    /// PnetCDF: calls of `ncmpi_iget_var1`, with any type.
    IgetVar1 "iget_var1" Sum "IGET_VAR1",
    /// PnetCDF: calls of `ncmpi_iget_vara`, with any type.
    IgetVara "iget_vara" Sum "IGET_VARA",
    /// PnetCDF: calls of `ncmpi_iget_vars`, with any type.
    IgetVars "iget_vars" Sum "IGET_VARS",
    /// PnetCDF: calls of `ncmpi_iget_varm`, with any type.
    IgetVarm "iget_varm" Sum "IGET_VARM",
    /// PnetCDF: calls of `ncmpi_iget_varn`, with any type.
    IgetVarn "iget_varn" Sum "IGET_VARN",
    /// PnetCDF: calls of `ncmpi_bput_var`, with any type.
    BputVar "bput_var" Sum "BPUT_VAR",
    /// PnetCDF: calls of `ncmpi_bput_var1`, with any type.
    BputVar1 "bput_var1" Sum "BPUT_VAR1",
    /// PnetCDF: calls of `ncmpi_bput_vara`, with any type.
    BputVara "bput_vara" Sum "BPUT_VARA",
    /// PnetCDF: calls of `ncmpi_bput_vars`, with any type.
    BputVars "bput_vars" Sum "BPUT_VARS",
    /// PnetCDF: calls of `ncmpi_bput_varm`, with any type.
    BputVarm "bput_varm" Sum "BPUT_VARM",
    /// PnetCDF: calls of `ncmpi_bput_varn`, with any type.
    BputVarn "bput_varn" Sum "BPUT_VARN",
    /// PnetCDF: 1 if the variable grows along the unlimited dimension.
    IsRecordVariable "is_record_variable" Max "IS_RECORD_VAR",
    /// Network: connections that were made.
    Connections "connections" Sum,
    /// Network: look-ups of a name that found an address.
    Lookups "lookups" Sum,
    /// Network: the part of the metadata time that look-ups took, failed ones included.
    LookupTime "lookup_time" Duration,
    /// Network: the times that data came after something had been sent.
    RoundTrips "round_trips" Sum,
    /// Network: the time from the last send of each to its first receive. Those of one thread may overlap.
    RoundTripTime "round_trip_time" Duration,
    /// The part of the time in calls that was not the lead thread's.
    WorkersTime "workers_time" Duration,
    /// mmap: one more than the highest offset that was mapped, as far as the file reached.
    MappedExtent "mapped_extent" Max,
    /// mmap: `msync` calls.
    Msyncs "msyncs" Sum,
    /// mmap: the faults among its reads that no event showed, and that are a share of their process's total.
    EstimatedFaults "estimated_faults" Sum,
    /// mmap: those that an event showed, at an address shortly after that of their thread's last.
    ForwardFaults "forward_faults" Sum,
    /// mmap: those that were timed. The read time takes their mean for the others of their process.
    TimedFaults "timed_faults" Sum,
    /// mmap: those of processes in which none was. The read time lacks them.
    UntimedFaults "untimed_faults" Sum,
    /// Hints to the page cache: `posix_fadvise`, `readahead`, and `madvise` on a mapped file.
    Advice "advice" Sum,
    /// The part of the read time that those took.
    AdviceTime "advice_time" Duration,
    /// A Darshan log's modules that iolens does not read.
    SkippedModules "skipped_modules" Max,
    /// When the process that had written the file last renamed it to this name.
    LastRename "last_rename" Last,
}
