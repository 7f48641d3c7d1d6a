"""Real clients of S3 against a server on loopback, whose own count of bytes is the expected one."""

import sys
import textwrap

import pytest

from support import tools
from support.peers import S3, S3_ENVIRONMENT, serving

OBJECTS, SIZE, DELAY = 8, 300_000, 0.05
# libcurl, which pyarrow uses too, knows `localhost` without looking it up.
CURLS_LOCALHOST = "127.0.0.1"

# Each gets all the objects, and puts one.
BOTO3 = """
    import boto3
    s3 = boto3.client("s3", endpoint_url=url)
    for nth in range(objects):
        assert len(s3.get_object(Bucket="data", Key=str(nth))["Body"].read()) == size
    s3.put_object(Bucket="data", Key="out", Body=bytes(size))
"""
S3FS = """
    import s3fs
    s3 = s3fs.S3FileSystem(endpoint_url=url)
    got = s3.cat_ranges([f"data/{nth}" for nth in range(objects)], 0, size)
    assert list(map(len, got)) == [size] * objects
    s3.pipe_file("data/out", bytes(size))
"""
PYARROW = """
    from pyarrow import fs
    s3 = fs.S3FileSystem(endpoint_override=url, region="us-east-1")
    for nth in range(objects):
        assert len(s3.open_input_file(f"data/{nth}").read()) == size
"""


def check(job, scheme, command, host="localhost"):
    """Runs `command(url)`, holds its log against the server's counts, and returns the peer."""
    with serving(S3) as server:
        server.objects = {f"/data/{nth}": bytes(SIZE) for nth in range(OBJECTS)}
        server.delay = DELAY
        job.env |= S3_ENVIRONMENT
        if scheme == "https":
            certificate = str(server.use_tls(job.root))
            job.env |= {"AWS_CA_BUNDLE": certificate, "CURL_CA_BUNDLE": certificate}
        job.iolens("run", "--", *command(f"{scheme}://localhost:{server.port}"))
    peer = job.files("network")[f"{host}:{server.port}"]
    requests = server.counts.pop("requests")
    assert {name: peer[name] for name in server.counts} == server.counts
    assert peer["bytes_read"] > OBJECTS * SIZE
    assert peer["round_trips"] >= requests
    assert job.summary()["unseen"]["bytes_read"] == 0
    return peer


def script(code):
    head = f"import sys; url, objects, size = sys.argv[1], {OBJECTS}, {SIZE}\n"
    return lambda url: [sys.executable, "-c", head + textwrap.dedent(code), url]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_curl(job, scheme):
    def command(url):
        signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", "dummy:dummy"]
        return [tools.need("curl"), "-sf", *signed, f"{url}/data/[0-{OBJECTS - 1}]", "-o", "#1"]

    assert check(job, scheme, command, CURLS_LOCALHOST)["read_time_s"] > OBJECTS * DELAY / 2


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_boto3(job, scheme):
    assert check(job, scheme, script(BOTO3))["read_time_s"] > OBJECTS * DELAY / 2


def test_pyarrow(job):
    assert check(job, "http", script(PYARROW), CURLS_LOCALHOST)["read_time_s"] > OBJECTS * DELAY / 2


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_s3fs(job, scheme):
    assert check(job, scheme, script(S3FS))["read_time_s"] > DELAY / 2
