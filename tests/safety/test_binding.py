"""Each caller has the function that the loader gives it without the library, and is counted."""

import os
import re
from collections import defaultdict

import pytest

from support import tools
from support.binding import built, gaps, host, output, runtime, runtime_calls

on_x86 = pytest.mark.skipif(os.uname().machine != "x86_64", reason="it is written for x86-64")
DISABLED = {"IOLENS_DISABLE": "1"}


def user(*more, name="libuser.so", compiler="cc"):
    return built(name, "user.c", *more, compiler=compiler)


@pytest.mark.parametrize("env", [{}, DISABLED], ids=["profiled", "disabled"])
@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
def test_a_probe_finds_only_what_is_there(job, env, compiler):
    job.env.update(env)
    lines = output(
        job, built("probes", "probes.c", "-fPIE", "-pie", compiler=compiler)
    ).splitlines()
    assert {"cudaMemcpy 0 0", "MPI_Init 0 0", "io_setup 0 0", "write 1 1"} <= set(lines)


@pytest.mark.parametrize("env", [{}, DISABLED], ids=["profiled", "disabled"])
@pytest.mark.parametrize("addressing", ["-fPIC", "-fPIE"])
def test_a_variable_that_is_named_like_a_hooked_function_is_itself(job, addressing, env):
    library = built("libvariables.so", "variables.c")
    job.env.update(env)
    assert output(job, built("variables", "variables.c", "-DPROGRAM", addressing, library)) == (
        "54326 2 4001\n"
    )


@pytest.mark.parametrize("linking", ["-Wl,-z,now", "-Wl,-z,lazy", "-fno-plt"])
@pytest.mark.parametrize("how", ["now", "lazy"])
def test_every_way_to_a_function_is_counted(job, how, linking):
    plugin = user("-DPOINTERS", linking, runtime(1))
    ways = ("work", "by_table", "by_default", "by_next", "pointers_agree", "is_described")
    calls = [word for way in ways for word in ("call", 0, way)]
    argv = (host(), "open", how, plugin, *calls, "call", 0, "cudaDeviceSynchronize")
    assert output(job, *argv) == "1 " * 7
    assert (runtime_calls(job), gaps(job)) == (5, [])


@pytest.mark.parametrize(("env", "direct"), [({}, 0), (DISABLED, 2)])
def test_a_disabled_library_redirects_nothing(job, env, direct):
    argv = [host(), "open", "now", user("-DPOINTERS", runtime(1)), "call", 0, "is_direct"]
    assert job.run(argv, env=env).stdout == f"{direct} "


@pytest.mark.parametrize("how", ["now", "lazy"])
def test_a_first_call_returns_in_a_thread_that_a_constructor_waits_for(job, how):
    rival, plugin = runtime(2), user("-DEARLY", runtime(1))
    assert output(job, host(), "open", how, rival, "open", how, plugin) == "1 "
    assert (runtime_calls(job), gaps(job)) == (1, [])


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("open lazy {rival} open lazy {plugin} call 1 work call 1 by_default", "1 1 "),
        ("open global {rival} open lazy {plugin} call 1 work call 1 by_default", "2 2 "),
        ("open global {rival} open deep {plugin} call 1 work call 1 by_default", "1 1 "),
        ("open global {rival} open now,deep {plugin} call 1 work call 1 by_next", "1 1 "),
        # What counts for a lazy slot is what is global at its first call.
        ("open lazy {plugin} open global {rival} call 0 work call 0 by_default", "2 2 "),
        ("open now {plugin} open global {rival} call 0 work call 0 by_default", "1 2 "),
        ("open lazy {plugin} call 0 work open global {rival} call 0 work", "1 1 "),
        ("open lazy {rival} open lazy {plugin} open global {rival} call 1 work", "2 "),
        ("open lazy {unlinked} open global {rival} call 0 work", "2 "),
    ],
)
def test_of_several_libraries_a_caller_gets_the_loaders_choice(job, script, printed):
    paths = {"rival": runtime(2), "plugin": user(runtime(1)), "unlinked": user()}
    assert output(job, host(), *script.format(**paths).split()) == printed
    assert runtime_calls(job) == len(printed.split())


def test_a_lazy_slot_takes_the_version_that_it_was_linked_with(job):
    rival, own = (runtime(number, "-Wl,--default-symver") for number in (2, 1))
    argv = (host(), "open", "global", rival, "open", "lazy", user(own), "call", 1, "work")
    assert output(job, *argv) == "1 "
    assert runtime_calls(job) == 1


def test_a_call_that_nothing_defines_ends_in_the_loaders_own_words(job):
    argv = [host(), "open", "lazy", user(), "call", 0, "work"]
    bare, profiled = (job.run(argv, preload=it, status=127).stderr for it in (False, True))
    assert "undefined symbol: cudaDeviceSynchronize" in bare
    assert profiled == bare


@pytest.mark.parametrize("how", ["now", "lazy", "global"])
def test_a_library_that_was_called_is_unloaded(job, how):
    plugin = user(runtime(1, "-DNOISY"))
    once = ("open", how, plugin, "call")
    argv = (host(), *once, 0, "work", "close", 0, *once, 1, "work", "close", 1)
    assert output(job, *argv) == "1 gone 1 gone "


def test_a_library_that_a_lazy_slot_has_borrowed_stays_loaded(job):
    script = ("open", "global", runtime(1, "-DNOISY"), "open", "lazy", user(), "call", 1, "work")
    assert output(job, host(), *script, "close", 0, "call", 1, "work") == "1 1 gone "


def test_a_borrowed_library_goes_with_its_last_borrower(job):
    script = ("open", "global", runtime(1, "-DNOISY"), "open", "lazy", user(), "call", 1, "work")
    script += ("open", "lazy", runtime(2), "close", 2, "close", 0, "close", 1)
    assert (
        output(job, host(), *script, "open", "lazy", user(runtime(2)), "call", 3, "work")
        == "1 gone 2 "
    )


def test_a_library_that_only_came_with_its_caller_outlasts_their_group(job):
    group = runtime(2, "-DcudaDeviceSynchronize=other", user(), runtime(1, "-DNOISY"))
    script = ("open", "lazy", group, "open", "lazy", user(), "call", 1, "work", "close", 0)
    assert output(job, host(), *script, "call", 1, "work") == "1 1 gone "


@pytest.mark.parametrize("how", ["lazy", "global"])
def test_a_lender_that_needs_its_borrower_is_unloaded_with_it(job, how):
    lender = runtime(1, user())
    script = (
        "open",
        how,
        lender,
        "call",
        0,
        "work",
        "close",
        0,
        "loaded",
        lender,
        "loaded",
        user(),
    )
    assert output(job, host(), *script) == "1 0 0 "
    assert (runtime_calls(job), gaps(job)) == (1, [])


@pytest.mark.parametrize("holder", ["handle", "library"])
def test_such_a_lender_stays_while_anything_else_holds_the_borrower(job, holder):
    lender = runtime(1, user())
    other = user() if holder == "handle" else runtime(2, "-DcudaDeviceSynchronize=other", user())
    script = ("open", "lazy", lender, "call", 0, "work", "open", "lazy", other, "close", 0)
    assert output(job, host(), *script, "loaded", lender, "call", 1, "work") == "1 1 1 "
    assert runtime_calls(job) == 2


def test_a_library_that_was_found_by_default_goes_with_its_finder(job):
    lender = runtime(1)
    script = ("open", "global", lender, "open", "lazy", user(), "call", 1, "by_default")
    script += ("close", 0, "loaded", lender, "close", 1, "loaded", lender)
    assert output(job, host(), *script) == "1 1 0 "
    assert runtime_calls(job) == 1


@pytest.mark.parametrize("way", ["work", "by_default"])
@pytest.mark.parametrize("closes", ["", "close 0", "close 0 close 1"])
def test_a_borrowers_destructor_runs_before_its_lenders(job, way, closes):
    script = ("open", "global", runtime(1, "-DNOISY"), "open", "lazy", user(f"-DLAST={way}"))
    assert output(job, host(), *script, "call", 1, way, *closes.split()) == "1 1 gone "
    assert (runtime_calls(job), gaps(job)) == (2, [])


def test_that_holds_for_a_first_call_before_the_program_has_started(job):
    program = built("early", "early.c", built("libearly.so", "early.c", "-DLIBRARY"))
    assert output(job, program, runtime(1, "-DNOISY"), user("-DLAST=work")) == "1 gone "


def test_no_call_reads_a_module_that_iconv_may_be_unloading(job):
    mpi = built("libserial.so", "mpi.c", "-DSTUB", "-DMPI_Comm_rank=PMPI_Comm_rank")
    argv = [built("modules", "modules.c"), built("libafter.so", "modules.c", "-DLIBRARY", mpi)]
    assert output(job, *argv) == ""


@pytest.mark.parametrize(
    ("function", "count", "mark"),
    [
        ("MPI_Recv", 7, "PMPI_Comm_rank"),
        ("MPI_Alltoallv", 9, "PMPI_Comm_rank"),
        ("cuStreamQuery", 6, "unused"),
        ("cudaMemcpy2DToArrayAsync", 9, "unused"),
        ("clEnqueueCopyBuffer", 9, "unused"),
    ],
)
def test_a_call_at_the_end_of_a_stack_gets_all_its_arguments(job, function, count, mark):
    flags = ("-O2", f"-DFUNCTION={function}", f"-DCOUNT={count}")
    library = built("libsum.so", "stack_end.c", *flags, "-DLIBRARY", f"-DMARKS={mark}")
    assert output(job, built("sum", "stack_end.c", *flags, library)) == str(sum(range(count + 1)))


@pytest.mark.parametrize("env", [{}, DISABLED], ids=["profiled", "disabled"])
@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
def test_a_descriptor_is_passed_whatever_the_padding_holds(job, compiler, env):
    job.run([built("passing", "passing.c", compiler=compiler)], env=env)
    assert env or job.files()["passed"]["bytes_written"] == 10


@pytest.mark.parametrize(
    ("thread", "counted", "admitted"), [(0, 1, []), (1, 0, ["unhooked_libraries"])]
)
def test_a_first_call_returns_while_a_destructor_runs(job, thread, counted, admitted):
    plugin = user(f"-DLATE={thread}", runtime(1))
    assert output(job, host(), "open", "lazy", plugin, "close", 0) == "1 "
    assert (runtime_calls(job), gaps(job)) == (counted, admitted)


@pytest.mark.parametrize("where", ["here", "fork", "_Fork", "clone"])
@pytest.mark.parametrize("scene", ["exported", "routed", "plain", "reopen", "close", "aio"])
def test_nothing_waits_for_a_thread_that_is_in_dl_iterate_phdr(job, scene, where):
    argv = [built("held", "held.c", "-lrt"), where, scene, user(runtime(1))]
    job.run(argv, env=DISABLED)
    job.run(argv)
    assert (runtime_calls(job), gaps(job)) == (1, [])


@pytest.mark.parametrize("scene", ["close", "fork", "fibre"])
def test_threads_forks_and_fibres_are_unharmed(job, scene):
    job.run([built("threads", "threads.c"), scene, runtime(1), user(), user(name="libother.so")])
    if scene != "fork":
        assert runtime_calls(job) == (3000 if scene == "close" else 1)


@pytest.mark.parametrize("env", [{}, DISABLED], ids=["profiled", "disabled"])
@pytest.mark.parametrize("how", ["now", "lazy"])
def test_each_library_keeps_its_own_function_of_a_name_that_libc_lacks(job, how, env):
    one, two = (built(f"libown{number}.so", "odd.c", f"-DOWN={number}") for number in (1, 2))
    script = ("open", how, one, "open", how, two, "call", 0, "work", "call", 1, "work", "close", 0)
    job.env.update(env)
    assert output(job, host(), *script, "call", 1, "work", "call", 1, "by_default") == "1 2 2 2 "


@on_x86
def test_a_look_up_in_the_midst_of_relocation_is_harmless(job):
    plugin = built("libindirect.so", "odd.c", "-Wl,-z,now", runtime(1))
    assert output(job, host(), "open", "now", plugin, "call", 0, "work") == "1 "
    assert (runtime_calls(job), gaps(job)) == (1, [])


@on_x86
def test_a_library_that_lies_below_the_address_it_was_linked_for_is_read(job):
    """The vDSO of old kernels is such a one."""
    high = "-Wl,-Ttext-segment=0xffffffffff000000"
    assert (
        output(job, host(), "open", "lazy", user(high, runtime(1, high)), "call", 0, "work") == "1 "
    )
    assert runtime_calls(job) == 1


@on_x86
@pytest.mark.parametrize("path", ["libnothere.so", "libc.so.6"])
def test_a_dlopen_that_loads_nothing_makes_no_look_up_dearer(job, path):
    before, after = map(int, job.run([built("steps", "steps.c"), path]).stdout.split())
    assert after == before > 0


def test_dlvsym_finds_no_version_that_is_not_there(job):
    plugin = user(runtime(1, "-DNOISY"))
    assert output(job, host(), "open", "lazy", plugin, "call", 0, "by_unknown_version") == "0 gone "


def test_loading_for_ever_uses_up_no_stubs(job):
    job.run([host(), "cycle", 5000, user(runtime(1))])
    assert (runtime_calls(job), gaps(job)) == (5000, [])


@pytest.mark.parametrize("kind", ["no start files", "gprof", "musl"])
def test_a_library_that_does_not_announce_itself_is_counted(job, kind):
    options = {"compiler": "musl-gcc"} if kind == "musl" else {}
    flags = ["-nostartfiles"] if kind == "no start files" else []
    plugin = user(*flags, runtime(1, *flags, **options), **options)
    program = host(*(["-pg"] if kind == "gprof" else []), **options)
    assert output(job, program, "open", "lazy", plugin, "call", 0, "work") == "1 "
    assert (runtime_calls(job), gaps(job)) == (1, [])


@pytest.mark.parametrize("calls", [0, 1])
def test_a_library_with_an_init_of_its_own_is_counted_from_its_first_use(job, calls):
    script = ("open", "global", runtime(1), "open", "now", user("-Wl,-init,other_init"))
    assert output(job, host(), *script, *("call", 1, "work") * calls) == "1 " * calls
    # That function has run unseen.
    assert (runtime_calls(job), gaps(job)) == (calls, ["unhooked_libraries"])


def test_calls_that_came_before_such_a_library_was_seen_are_admitted(job):
    plugin = user("-DEARLY", "-nostartfiles", runtime(1, "-nostartfiles"))
    assert output(job, host(), "open", "lazy", plugin) == "1 "
    assert gaps(job) == ["unhooked_libraries"]


@on_x86
@pytest.mark.parametrize("linking", ["-Wl,-z,now", "-Wl,-z,lazy"])
@pytest.mark.parametrize(
    ("flags", "printed"), [([], "8/0 8/0 -1 0\n"), (["-DOLD"], "0/7 0/7 0 0\n")], ids=["new", "old"]
)
def test_each_version_of_a_function_keeps_its_meaning(job, flags, printed, linking):
    (job.data / "script").write_text("exit 7\n")
    (job.data / "script").chmod(0o755)
    assert output(job, built("versions", "versions.c", *flags, linking, "-lrt")) == printed
    assert job.files()["out"]["bytes_written"] == 5


def test_no_exported_name_has_two_meanings_in_glibc(job):
    def addresses(library):
        listing = job.run([tools.need("nm"), "-D", "--defined-only", library], preload=False).stdout
        found = defaultdict(set)
        for address, name in re.findall(r"^(\w+) \w (\w+)", listing, re.MULTILINE):
            found[name].add(address)
        return found

    libc = job.run([tools.need("cc"), "-print-file-name=libc.so.6"], preload=False).stdout.strip()
    theirs = addresses(libc)
    assert len(theirs["realpath"]) > 1 or os.uname().machine != "x86_64"
    assert [name for name in addresses(tools.library()) if len(theirs[name]) > 1] == []
