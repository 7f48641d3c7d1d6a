//! The comments that explain the rows.

use std::io::{self, Write};

use super::rows;
use crate::layout::{FileModule, LUSTRE, Module, POSIX};

pub const COLUMNS: &str = "
# description of columns:
#   <module>: the interface that was counted.
#   <rank>: the rank, or -1 for a record of all ranks together.
#   <record id>: a hash of the name.
#   <counter name> and <counter value>: a counter; -1 where it was not measured.
#   <file name>: the file's path.
#   <mount pt>: where its file system is mounted.
#   <fs type>: that file system's type.
";

pub const HEADING: &str =
    "\n#<module>\t<rank>\t<record id>\t<counter>\t<value>\t<file name>\t<mount pt>\t<fs type>\n";

/// A counter's name, the pattern of its family, and what that means.
#[rustfmt::skip]
const FAMILIES: &[(&str, &str, &str)] = &[
    ("OPENS", "OPENS and other plurals", "calls of that kind"),
    ("DUPS", "DUPS, FILENOS", "these are in OPENS too"),
    ("FDOPENS", "FDOPENS", "these are in OPENS too"),
    ("COLL_OPENS", "INDEP_*, COLL_*, SPLIT_*, NB_*", "independent, collective, split collective and non-blocking calls"),
    ("RENAMED_FROM", "RENAMED_FROM", "the record id of a name that was renamed to this one"),
    ("MODE", "MODE", "the mode given to open"),
    ("BYTES_READ", "BYTES_*", "bytes moved"),
    ("MAX_BYTE_READ", "MAX_BYTE_*", "the highest offset reached"),
    ("SEQ_READS", "SEQ_*, CONSEC_*", "accesses that start beyond the one before, and right at its end"),
    ("RW_SWITCHES", "RW_SWITCHES", "changes between reading and writing"),
    ("MEM_ALIGNMENT", "*_NOT_ALIGNED", "accesses whose buffer or offset is no multiple of *_ALIGNMENT"),
    ("POINT_SELECTS", "*_SELECTS", "accesses by their kind of selection"),
    ("ACCESS1_ACCESS", "SIZE_*", "accesses by size"),
    ("ACCESS1_ACCESS", "ACCESS*", "the four commonest sizes, and how often each came"),
    ("STRIDE1_STRIDE", "STRIDE*", "the same for the gaps between accesses"),
    ("DATASPACE_NDIMS", "DATASPACE_*, DATATYPE_SIZE, CHUNK_SIZE_*", "the dataset's shape"),
    ("DATASPACE_NDIMS", "FILE_REC_ID", "the record id of the dataset's file"),
    ("F_META_TIME", "F_*_TIMESTAMP", "seconds from the job's start to the first call's start, or the last one's end"),
    ("F_META_TIME", "F_*_TIME", "seconds in calls"),
    ("F_MAX_READ_TIME", "F_MAX_*_TIME, MAX_*_TIME_SIZE", "the slowest call's seconds and bytes"),
    ("SLOWEST_RANK", "*_RANK*", "for rank -1, the fastest and the slowest rank, and the variance over ranks"),
];

/// Explains a module's counters, and warns of those that cannot be trusted.
pub fn write(
    out: &mut impl Write,
    module: Module,
    of_files: Option<&FileModule>,
    big_endian: bool,
) -> io::Result<()> {
    let title = of_files.map_or_else(|| module.name(), |of| of.prefix.into());
    writeln!(out, "\n# description of {title} counters:")?;
    let Some(of) = of_files else {
        return out.write_all(if module.id == LUSTRE.id {
            b"#   LUSTRE_COMP*: a range of the file, its stripes, and each stripe's target (OST_ID).\n"
        } else {
            b"#   HEATMAP_*_BIN_*: bytes moved in each span of HEATMAP_F_BIN_WIDTH_SECONDS.\n"
        });
    };
    let usual = FAMILIES.iter().filter(|(field, ..)| of.place(field).is_some());
    let usual = usual.map(|&(_, family, meaning)| (family, meaning));
    for (family, meaning) in usual.chain(of.legend.iter().copied()) {
        writeln!(out, "#   {title}_{family}: {meaning}.")?;
    }
    let lacking: Vec<_> = of.fields().filter(|field| !of.has(field, module.version)).collect();
    let (lost, unswapped) = rows::misread(module, big_endian);
    for (fields, fault) in [
        (&lacking[..], "this version of the module does not have"),
        (lost, "as in darshan-parser 3.5.0, and wrongly, these are zero:"),
        (unswapped, "as in darshan-parser 3.5.0, these are in the wrong byte order:"),
    ] {
        if !fields.is_empty() {
            writeln!(out, "# WARNING: {fault} {}.", fields.join(", "))?;
        }
    }
    if module.id == POSIX.module.id && module.version == 1 {
        writeln!(out, "# WARNING: files that were opened with fopen are left out.")?;
    }
    Ok(())
}
