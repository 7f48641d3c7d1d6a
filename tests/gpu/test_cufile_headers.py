"""What the library takes cuFile and OpenCL to be, against their headers."""

import re
from pathlib import Path

import pytest

from support import cuda, process, tools

CUFILE = tools.ROOT / "cuda-shim" / "src" / "cufile"
LATE = "CUfileHandle_t, void *, size_t *, off_t *, off_t *, ssize_t *, CUstream"
VECTOR = "CUfileHandle_t, const CUfileIOVec_t *, size_t, off_t, unsigned"
SIGNATURES = {
    "cuFileDriverOpen": "CUfileError_t(void)",
    "cuFileDriverClose": "CUfileError_t(void)",
    "cuFileDriverClose_v2": "CUfileError_t(void)",
    "cuFileHandleRegister": "CUfileError_t(CUfileHandle_t *, CUfileDescr_t *)",
    "cuFileHandleDeregister": "void(CUfileHandle_t)",
    "cuFileBufRegister": "CUfileError_t(const void *, size_t, int)",
    "cuFileBufDeregister": "CUfileError_t(const void *)",
    "cuFileRead": "ssize_t(CUfileHandle_t, void *, size_t, off_t, off_t)",
    "cuFileWrite": "ssize_t(CUfileHandle_t, const void *, size_t, off_t, off_t)",
    "cuFileReadv": f"ssize_t({VECTOR})",
    "cuFileWritev": f"ssize_t({VECTOR})",
    "cuFileBatchIOSubmit": "CUfileError_t(void *, unsigned, CUfileIOParams_t *, unsigned)",
    "cuFileBatchIOGetStatus": (
        "CUfileError_t(void *, unsigned, unsigned *, CUfileIOEvents_t *, struct timespec *)"
    ),
    "cuFileBatchIOCancel": "CUfileError_t(CUfileBatchHandle_t)",
    "cuFileBatchIODestroy": "void(CUfileBatchHandle_t)",
    "cuFileReadAsync": f"CUfileError_t({LATE})",
    "cuFileWriteAsync": f"CUfileError_t({LATE})",
    "cuFileStreamRegister": "CUfileError_t(CUstream, unsigned)",
    "cuFileStreamDeregister": "CUfileError_t(CUstream)",
}
# The header's name of each field of each structure in layouts.rs.
FIELDS = {
    "CUfileDescr_t": "type handle fs_ops",
    "CUfileIOParams_t": "mode u.batch.devPtr_base u.batch.file_offset u.batch.devPtr_offset"
    " u.batch.size fh opcode cookie",
    "CUfileIOEvents_t": "cookie status ret",
    "CUfileIOVec_t": "base len",
}
ONLY_IN_13 = {"cuFileReadv", "cuFileWritev", "CUfileIOVec_t"}


def assert_holds(job, prelude, facts, flags=()):
    source = prelude + "".join(f'\n_Static_assert({fact}, "");' for fact in facts)
    argv = [tools.need("cc"), "-D_GNU_SOURCE", "-fsyntax-only", "-xc", *flags, "-"]
    process.run(argv, job.env, job.data, stdin=source.encode())


@pytest.mark.parametrize("major", [12, 13])
def test_cufiles_signatures_layouts_and_constants(job, major):
    absent = ONLY_IN_13 if major == 12 else set()
    assert set(re.findall(r'"(cuFile\w+)"', (CUFILE / "mod.rs").read_text())) == set(SIGNATURES)
    facts = [
        f"__builtin_types_compatible_p(__typeof__({name}), {signature})"
        for name, signature in SIGNATURES.items()
        if name not in absent
    ]
    facts += ["offsetof(CUfileError_t, err) == 0 && sizeof(CUfileError_t) == 8"]
    facts += ["CU_FILE_STREAM_FIXED_BUF_OFFSET == 1 && CU_FILE_STREAM_FIXED_FILE_OFFSET == 2"]
    facts += ["CU_FILE_STREAM_FIXED_FILE_SIZE == 4"]
    layouts = (CUFILE / "layouts.rs").read_text()
    constants = re.findall(r"`(\w+)`\.\npub const \w+: \w+ = (\w+);", layouts)
    assert len(constants) == layouts.count("pub const")
    facts += [f"{name} == {value}" for name, value in constants]
    structures = dict(re.findall(r"`(\w+)`\.\n#\[repr\(C\)\][^{]*\{([^}]*)\}", layouts))
    assert structures.keys() == FIELDS.keys()
    prelude = "#include <stddef.h>\n#include <cufile.h>\n"
    for name in FIELDS.keys() - absent:
        types = re.findall(r"pub \w+: (\w+),", structures[name])
        fields = FIELDS[name].split()
        ours = [f"{'int' if kind == 'u32' else 'long'} f{at};" for at, kind in enumerate(types)]
        prelude += f"struct our_{name} {{ {' '.join(ours)} }};\n"
        facts += [f"sizeof({name}) == sizeof(struct our_{name})"]
        facts += [
            f"offsetof({name}, {field}) == offsetof(struct our_{name}, f{at})"
            f" && sizeof((({name} *)0)->{field}) == {4 if kind == 'u32' else 8}"
            for at, (field, kind) in enumerate(zip(fields, types, strict=True))
        ]
    assert_holds(job, prelude, facts, cuda.includes(major))


def test_opencls_constants(job):
    if not Path("/usr/include/CL/cl_ext.h").exists():
        tools.lacking("OpenCL's headers are not installed")
    source = (tools.ROOT / "preload" / "src" / "opencl" / "query.rs").read_text()
    constants = re.findall(r"const (CL_\w+): usize = (\w+);", source)
    assert len(constants) == source.count("const CL_") > 0
    facts = [f"{name} == {int(value, 0)}" for name, value in constants]
    assert_holds(job, "#define CL_TARGET_OPENCL_VERSION 300\n#include <CL/cl_ext.h>", facts)
