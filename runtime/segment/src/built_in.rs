//! Which files count when the settings say nothing (`docs/settings.md`).

/// Folders whose files are the system's, not the job's.
pub(crate) const SYSTEM_FOLDERS: &str = "/bin /boot /etc /lib /lib32 /lib64 /libx32 /proc /sbin \
    /sys /usr \
    /run/credentials /run/dbus /run/iolens /run/lock /run/log /run/mount /run/munge /run/nscd \
    /run/nvidia /run/palsd /run/secrets /run/slurm /run/systemd /run/udev \
    /var/cache/fontconfig /var/cache/ldconfig /var/cache/man /var/cache/nscd /var/db \
    /var/lib/dbus /var/lib/dpkg /var/lib/rpm /var/lib/sss /var/lock /var/log /var/opt/cray \
    /var/run/nscd /var/run/secrets /var/spool";

/// Folders that hold both software and jobs' data. All in them counts but [software](is_software).
pub(crate) const MIXED_FOLDERS: &str = "/opt /run /var";

/// Folders inside those in which every name counts. On image-based systems `/home` leads to
/// `/var/home`.
pub(crate) const DATA_FOLDERS: &str =
    "/opt/ml /run/media /var/home /var/lib/kubelet /var/opt/cray/dws/mounts /var/tmp";

/// Names that lead to some other file.
pub(crate) const ALIASES: &str =
    "/dev/fd /dev/stdin /dev/stdout /dev/stderr /proc/self/cwd /proc/self/fd /proc/self/root";

/// How MPI, OpenMP, NCCL, 3FS, PyTorch, Python and libc begin the names of their shared memory in
/// `/dev/shm`.
const RUNTIME_MEMORY: [&str; 15] = [
    "__KMP_REGISTERED_LIB_",
    "hf3fs-iov-",
    "mpich_shar_tmp",
    "mpich_shm_",
    "nccl-",
    "open_mpi.",
    "osc_rdma.",
    "osc_sm.",
    "psm2_shm",
    "psm_",
    "pym-",
    "sem.",
    "sm_segment.",
    "ucx_shm_posix_",
    "vader_segment.",
];

/// The paths of one of the lists above.
pub(crate) fn paths<'a>(list: &'static str) -> impl Iterator<Item = &'a [u8]> {
    list.as_bytes().split(|&byte| byte == b' ')
}

/// Whether it is a name under which software is installed. `share` is not, since it often holds
/// data.
#[inline]
pub(crate) fn is_software(name: &[u8]) -> bool {
    matches!(
        name,
        b"bin"
            | b"conda-meta"
            | b"condabin"
            | b"etc"
            | b"include"
            | b"lib"
            | b"lib32"
            | b"lib64"
            | b"libexec"
            | b"locale"
            | b"modulefiles"
            | b"pyvenv.cfg"
            | b"sbin"
            | b"site-packages"
            | b"ssl"
            | b"terminfo"
            | b"zoneinfo"
    )
}

/// Whether a name in `/dev/shm` is that of a runtime's memory.
pub(crate) fn is_runtime_memory(name: &[u8]) -> bool {
    // PyTorch's are `torch_PID_…`; `torch_cache` would be the user's.
    let is_tensor = name
        .strip_prefix(b"torch_")
        .is_some_and(|rest| rest.first().is_some_and(u8::is_ascii_digit));
    is_tensor || RUNTIME_MEMORY.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}
