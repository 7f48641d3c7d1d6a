#!/usr/bin/env bash
# Provides what the given make targets need: scripts/setup.sh demo|examples|test|endurance|lint|bench|dist|release|frameworks|applications|spark...
#
# Debian packages are installed when this runs as root or sudo asks for no password; otherwise they
# are named. Python and conda-forge packages go into .venv. With nothing missing it prints and
# changes nothing.
set -euo pipefail
cd "$(dirname "$0")/.."

# The packages without which the target cannot run, and those that only some tests need.
required=()
optional=()

say() { echo "setup: $*" >&2; }
have() { command -v "$1" >/dev/null; }
have_daemon() { PATH=$PATH:/sbin:/usr/sbin have "$1"; }
have_header() { echo "#include <$1>" | "${2:-cc}" -E - >/dev/null 2>&1; }
have_library() { [[ $(PATH=$PATH:/sbin:/usr/sbin ldconfig -p) == *"$1"* ]]; }
have_libclang() { [[ -n ${LIBCLANG_PATH:-} ]] || have_library libclang-; }
# Debian's python3 has the venv module, but not the pip that it needs.
have_venv() { python3 -c 'import ensurepip' 2>/dev/null; }

# require PACKAGE CHECK...: the package is missing unless the check succeeds.
require() { "${@:2}" || required+=("$1"); }

# want PACKAGE CHECK...: the same, for a package whose tests may be skipped outside CI.
want() {
    if [[ -n ${CI:-} ]]; then require "$@"; else "${@:2}" || optional+=("$1"); fi
}

require_mpi() {
    require libopenmpi-dev have "${MPICC:-mpicc}"
    require openmpi-bin have "${MPIRUN:-mpirun}"
}

# What the mpi crate needs to generate its bindings.
require_mpi_crate() {
    require_mpi
    require libclang-dev have_libclang
    require pkg-config have pkg-config
}

survey() {
    required=()
    optional=()
    require gcc have cc
    require libc6-dev have_header stdio.h
    local goal
    for goal; do
        case $goal in
        demo) require_mpi_crate ;;
        examples)
            require python3 have python3
            require_mpi
            ;;
        dist | frameworks) require python3 have python3 ;;
        spark) require default-jre-headless have java ;;
        release)
            require gcc-aarch64-linux-gnu have aarch64-linux-gnu-gcc
            require libc6-dev-arm64-cross have_header stdio.h aarch64-linux-gnu-gcc
            require qemu-user have qemu-aarch64
            ;;
        bench)
            require python3 have python3
            require fio have fio
            ;;
        applications)
            require python3-venv have_venv
            require_mpi
            require cdo have cdo
            require fio have fio
            require lammps have lmp
            require nco have ncks
            require r-base-core have Rscript
            require sqlite3 have sqlite3
            ;;
        endurance) require python3-venv have_venv ;;
        lint)
            require_mpi_crate
            require python3-venv have_venv
            require shellcheck have shellcheck
            ;;
        test)
            require python3-venv have_venv
            if [[ -n ${CI:-} ]]; then
                require libopenmpi-dev have mpicc.openmpi
                require openmpi-bin have mpirun.openmpi
                require libmpich-dev have_header mpi.h mpicc.mpich
                require mpich have mpirun.mpich
            elif ! have mpicc || ! have mpirun; then
                optional+=(libopenmpi-dev openmpi-bin)
            fi
            want binutils have readelf
            want g++ have g++
            want gfortran have gfortran
            want golang-go have go
            want strace have strace
            want chromium have chromium
            want chromium-driver have chromedriver
            want fio have fio
            want valgrind have valgrind
            want sqlite3 have sqlite3
            want git have git
            want musl-tools have musl-gcc
            if [[ $(uname -m) == x86_64 ]]; then want libc6-i386 test -e /lib32/libc.so.6; fi
            want environment-modules have modulecmd
            want man-db have man
            want zsh have zsh
            want fish have fish
            want bubblewrap have bwrap
            want libaio-dev have_header libaio.h
            want liburing-dev have_header liburing.h
            want libfuse3-dev pkg-config --silence-errors --exists fuse3
            want libseccomp-dev have_header seccomp.h
            want ocl-icd-opencl-dev have_library libOpenCL.so
            want opencl-c-headers have_header CL/cl.h
            want pocl-opencl-icd have_library libpocl.so
            want pkg-config have pkg-config
            want libhdf5-dev pkg-config --silence-errors --exists hdf5-serial
            want libhdf5-openmpi-dev pkg-config --silence-errors --exists hdf5-openmpi
            want libpnetcdf-dev pkg-config --silence-errors --exists pnetcdf
            want libucx-dev have_header ucm/api/ucm.h
            want libjemalloc2 have_library libjemalloc.so.2
            want slurmctld have_daemon slurmctld
            want slurmd have_daemon slurmd
            want slurm-client have srun
            want iproute2 have_daemon ip
            want acl have setfacl
            want e2fsprogs have_daemon mkfs.ext4
            want bpftrace have bpftrace
            want curl have curl
            want openssl have openssl
            ;;
        *)
            say "unknown target '$goal'; the targets are demo, examples, test, endurance, lint, bench, dist, release, frameworks, applications and spark"
            exit 2
            ;;
        esac
    done
}

# Fails where this user may not install, or where apt does.
apt_install() {
    have apt-get || return 1
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    if ((EUID != 0)); then
        sudo -n true 2>/dev/null || return 1
        apt=(sudo -n "${apt[@]}")
    fi
    say "installing $*"
    # One unreachable source fails the update, though the others may have all that we need.
    "${apt[@]}" update || true
    "${apt[@]}" install -y --no-install-recommends "$@" >/dev/null
}

provide_packages() {
    survey "$@"
    ((${#required[@]} + ${#optional[@]})) || return 0
    local missing
    mapfile -t missing < <(printf '%s\n' "${required[@]}" "${optional[@]}" | sort -u)
    if apt_install "${missing[@]}"; then survey "$@"; fi
    if ((${#optional[@]})); then
        say "some tests will be skipped; to run them: sudo apt-get install ${optional[*]}"
    fi
    if ((${#required[@]})); then
        mapfile -t missing < <(printf '%s\n' "${required[@]}" | sort -u)
        say "install these Debian packages, or your system's like, and try again:"
        say "    sudo apt-get install ${missing[*]}"
        exit 1
    fi
}

provide_venv() {
    # The copy is made last, so an install that was interrupted is done again.
    local installed=.venv/requirements.txt
    if cmp -s tests/requirements.txt $installed && .venv/bin/python -c '' 2>/dev/null; then
        return
    fi
    if ! python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        say "the tests need Python 3.11 or later as python3, and this is $(python3 --version)"
        exit 1
    fi
    say "installing the tests' Python packages into .venv"
    python3 -m venv --clear .venv
    .venv/bin/pip install --quiet --requirement tests/requirements.txt
    cp tests/requirements.txt $installed
}

# NVIDIA's headers and libraries, which the tests use without a GPU.
provide_nvidia_wheels() {
    local wanted=tests/requirements-nvidia.txt installed=.venv/requirements-nvidia.txt
    if cmp -s $wanted $installed; then return; fi
    say "installing NVIDIA's wheels into .venv"
    if .venv/bin/pip install --quiet --no-deps --requirement $wanted; then
        cp $wanted $installed
    elif [[ -n ${CI:-} ]]; then
        exit 1
    else
        say "the tests that need them will be skipped"
    fi
}

# Intel MPI, in a prefix of its own, since its mpirun must not be found in place of the system's.
provide_intel_mpi() {
    local prefix=.venv/intel-mpi wheels=(impi-rt==2021.18.1 impi-devel==2021.18.1)
    local installed=$prefix/.installed
    if [[ $(uname -m) != x86_64 || (-f $installed && $(<$installed) == "${wheels[*]}") ]]; then return; fi
    say "installing Intel MPI into $prefix"
    rm -rf $prefix
    if .venv/bin/pip install --quiet --no-deps --no-warn-script-location --prefix $prefix "${wheels[@]}"; then
        echo "${wheels[*]}" >$installed
    elif [[ -n ${CI:-} ]]; then
        exit 1
    else
        say "the tests that need it will be skipped"
    fi
}

# User-mode Linux and the programs of an NFS server, in .venv/nfs. They are only unpacked, since
# installing them would start that server on this machine.
provide_nfs() {
    local prefix=.venv/nfs archive
    if [[ -f $prefix/.installed || $(uname -m) != x86_64 ]]; then return; fi
    say "unpacking user-mode Linux and an NFS server into $prefix"
    mkdir -p $prefix
    if ! (cd $prefix && apt-get download -qq user-mode-linux nfs-kernel-server nfs-common rpcbind \
        kmod libkmod2 keyutils libnfsidmap1 libwrap0 2>/dev/null); then
        say "the tests on NFS will be skipped"
        return
    fi
    for archive in "$prefix"/*.deb; do dpkg-deb --extract "$archive" $prefix && rm "$archive"; done
    touch $prefix/.installed
}

# Prometheus, promtool and the node exporter, in .venv/prometheus. They too are only unpacked.
provide_prometheus() {
    local prefix=.venv/prometheus archive
    if [[ -f $prefix/.installed ]]; then return; fi
    say "unpacking Prometheus and its node exporter into $prefix"
    mkdir -p $prefix
    if ! (cd $prefix && apt-get download -qq prometheus prometheus-node-exporter 2>/dev/null); then
        say "the tests with Prometheus will be skipped"
        return
    fi
    for archive in "$prefix"/*.deb; do dpkg-deb --extract "$archive" $prefix && rm "$archive"; done
    touch $prefix/.installed
}

# provide_conda NAME PACKAGE...: an environment of conda-forge's packages in .venv/conda/NAME.
provide_conda() {
    local packages=${*:2} prefix
    prefix=$(realpath .venv)/conda/$1
    # The list is written last, so an install that was interrupted is done again.
    local installed=$prefix/.installed
    if [[ -f $installed && $(<"$installed") == "$packages" ]]; then return; fi
    if have micromamba; then
        say "installing $packages from conda-forge into .venv/conda/$1"
        rm -rf "$prefix"
        if micromamba create --yes --quiet --prefix "$prefix" --override-channels \
            --channel conda-forge "${@:2}" >/dev/null; then
            echo "$packages" >"$installed"
            return
        fi
    else
        say "micromamba is needed to install $packages from conda-forge"
    fi
    if [[ -n ${CI:-} ]]; then exit 1; fi
    say "the tests that need $packages will be skipped"
}

provide_conda_environments() {
    provide_old_glibc
    provide_conda julia julia=1.12.5
    provide_conda openmpi5 openmpi=5.0.11
    # Later builds have Fortran modules that only gfortran 15 reads.
    provide_conda mpich5 mpich=5.0.1=h6f9170e_1
}

provide_frameworks() {
    local prefix=.venv/conda/frameworks wanted=tests/requirements-frameworks.txt
    if [[ -n ${FRAMEWORKS_PYTHON:-} ]]; then return; fi
    provide_conda frameworks python=3.12 pytorch-cpu=2.13.0 pip
    if [[ ! -f $prefix/.installed ]] || cmp -s $wanted $prefix/requirements.txt; then return; fi
    say "installing the frameworks into $prefix"
    $prefix/bin/pip install --quiet --requirement $wanted
    cp $wanted $prefix/requirements.txt
}

provide_applications() {
    provide_venv
    .venv/bin/pip install --quiet --requirement tests/suites/requirements-applications.txt
}

provide_spark() {
    local prefix=.venv/spark wanted=tests/requirements-spark.txt
    if cmp -s $wanted $prefix/requirements.txt; then return; fi
    say "installing PySpark into $prefix"
    python3 -m venv --clear $prefix
    $prefix/bin/pip install --quiet --requirement $wanted
    cp $wanted $prefix/requirements.txt
}

# glibc 2.17 with its loader, and a libgcc_s that runs on it.
provide_old_glibc() {
    local platform
    platform=linux-$(uname -m)
    provide_conda glibc217 "sysroot_${platform/x86_64/64}=2.17" libgcc
}

# rustup's own targets would do as well, but not every machine can fetch them.
provide_cross_rust() {
    provide_conda rust-aarch64 --no-deps rust=1.94.0 rust-std-{aarch64,x86_64}-unknown-linux-gnu=1.94.0
}

provide_rust_linters() {
    if cargo fmt --version >/dev/null 2>&1 && cargo clippy --version >/dev/null 2>&1; then
        return
    fi
    if ! { have rustup && rustup component add rustfmt clippy; }; then
        say "install rustfmt and clippy for your Rust toolchain, and try again"
        exit 1
    fi
}

provide_packages "$@"
if [[ " $* " == *" test "* || " $* " == *" lint "* || " $* " == *" endurance "* ]]; then provide_venv; fi
if [[ " $* " == *" test "* ]]; then provide_nvidia_wheels; fi
if [[ " $* " == *" test "* ]]; then provide_intel_mpi; fi
if [[ " $* " == *" test "* ]]; then provide_conda_environments; fi
if [[ " $* " == *" test "* ]]; then provide_nfs; fi
if [[ " $* " == *" test "* ]]; then provide_prometheus; fi
if [[ " $* " == *" lint "* ]]; then provide_rust_linters; fi
if [[ " $* " == *" dist "* ]] && have micromamba; then provide_old_glibc; fi
if [[ " $* " == *" release "* ]]; then provide_cross_rust; fi
if [[ " $* " == *" frameworks "* ]]; then provide_frameworks; fi
if [[ " $* " == *" applications "* ]]; then provide_applications; fi
if [[ " $* " == *" spark "* ]]; then provide_spark; fi
