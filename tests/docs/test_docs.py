"""The manual against the product: its links, commands, flags, variables and findings."""

import re

from support.tools import ROOT

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *(ROOT / "examples").rglob("*.md")]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def sources(*groups):
    paths = (path for group in groups for path in (ROOT / group).glob("*/src/**/*.rs"))
    return "\n".join(path.read_text() for path in paths)


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", one.lower()).replace(" ", "-") for one in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^:)#]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_page_that_the_code_cites_exists():
    cited = set(re.findall(r"docs/\w+\.md", sources("tools", "runtime", "formats")))
    assert {path for path in cited if not (ROOT / path).exists()} == set()


def test_the_manual_has_each_command_and_flag_and_no_other(job):
    listing = job.iolens("--help").stdout.partition("Commands:")[2].partition("Options:")[0]
    commands = set(re.findall(r"^  ([a-z-]+) ", listing, re.MULTILINE)) - {"help"}
    assert set(re.findall(r"`iolens ([a-z][a-z-]+)", MANUAL)) == commands
    # These two pass their flags on.
    for command in commands - {"run", "srun"}:
        text = job.iolens(command, "--help").stdout
        options = re.findall(r"^ +(?:(-\w), )?(--[a-z-]+)", text, re.MULTILINE)
        for short, long in options[:-1]:
            assert long in MANUAL or (short and f" {short} " in MANUAL), (command, long)
        for line in re.findall(rf"iolens {command} ([^`#|\n]*)", MANUAL):
            shown = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", line))
            assert shown <= {flag for pair in options for flag in pair}, (command, line)


def test_the_manual_has_each_variable_and_finding():
    code = sources("runtime", "tools")
    variables = set(re.findall(r'"(IOLENS_[A-Z_]+)"', code))
    assert variables <= set(re.findall(r"IOLENS_[A-Z_]+", MANUAL))
    findings = set(re.findall(r'code: "([a-z-]+)"', code))
    assert len(findings) >= 20
    assert findings <= set(re.findall(r"`([a-z-]+)`", (ROOT / "docs/findings.md").read_text()))
