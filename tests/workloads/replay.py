"""Makes the calls listed in the JSON on standard input, and checks what each returns."""

import ctypes
import fcntl
import json
import os
import sys

libc = ctypes.CDLL(None)
libc.fopen.restype = ctypes.c_void_p
memory = (ctypes.c_uint64 * 8192)()
handles = {}


def buffer(size, skew):
    return memoryview(memory).cast("B")[skew : skew + size]


def transfer(slot, writes, size, offset, skew):
    vector = [buffer(size, skew)]
    if offset is None:
        return (os.writev if writes else os.readv)(handles[slot], vector)
    return (os.pwritev if writes else os.preadv)(handles[slot], vector, offset)


def fork(calls):
    if os.fork() == 0:
        replay(calls)
        os._exit(0)
    return os.wait()[1]


def keep(slot, handle):
    handles[slot] = handle


CALLS = {
    "open": lambda slot, name, flags: keep(slot, os.open(name, flags, 0o640)),
    "close": lambda slot: os.close(handles[slot]),
    "dup": lambda slot, new: keep(new, os.dup(handles[slot])),
    "dup2": lambda slot, new: keep(new, os.dup2(handles[slot], handles[new])),
    "append": lambda slot, on: fcntl.fcntl(handles[slot], fcntl.F_SETFL, on * os.O_APPEND),
    "seek": lambda slot, by, whence: os.lseek(handles[slot], by, whence),
    "truncate": lambda slot, size: os.ftruncate(handles[slot], size),
    "fstat": lambda slot: os.fstat(handles[slot]).st_size,
    "access": lambda name: os.access(name, os.F_OK),
    "chdir": os.chdir,
    "transfer": transfer,
    "fork": fork,
    "fopen": lambda slot, name, mode: keep(
        slot, ctypes.c_void_p(libc.fopen(name.encode(), mode.encode()))
    ),
    "fclose": lambda slot: libc.fclose(handles[slot]),
    "fflush": lambda slot: libc.fflush(handles[slot]),
    "fseek": lambda slot, by, whence: libc.fseek(handles[slot], ctypes.c_long(by), whence),
    "fread": lambda slot, size: libc.fread(memory, 1, size, handles[slot]),
    "fwrite": lambda slot, size: libc.fwrite(memory, 1, size, handles[slot]),
}


def replay(calls):
    for expected, name, *arguments in calls:
        result = CALLS[name](*arguments)
        assert result == expected, (name, arguments, result, expected)


replay(json.load(sys.stdin))
