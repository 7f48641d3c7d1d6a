"""The driver is asked about pinned and device memory once, until that changes."""

from collections import Counter

from support import cuda


def test_known_memory_is_not_asked_about_again_until_it_is_released(job):
    trace = job.root / "trace"
    job.env.update(cuda.environment(), STANDIN_CUDA_TRACE=str(trace), STANDIN_CUDA_DEVICES="2")
    flags = (*cuda.includes(), "-Wno-unused", "-ldl")
    job.run([cuda.compiled("repeats", "repeats.c", *flags), "handle", "run"])
    pinned, _, pageable = trace.read_text().partition("cuMemHostUnregister")
    asked = [Counter(part.split())["cuPointerGetAttributes"] for part in (pinned, pageable)]
    # Three buffers, and two after the registration. Pageable memory is asked about each time.
    assert asked == [5, 101]
    copies = job.summary()["transfers"]["cuda"]["host_to_device"]
    assert (copies["pinned_bytes"], copies["pageable_bytes"]) == (11_100, 100_000)
