import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from run_repros import ending

from opgrid import suites
from opgrid.cli import bugs
from opgrid.harness.expectations import files as expectations
from opgrid.harness.parsing.patterns import matches

TESTS = Path(__file__).parents[1]
NATIVE = torch.backends.cpu.get_cpu_capability().lower()
LOWER = {"avx512": ["avx2", "default"], "avx2": ["default"]}.get(NATIVE, [])
LIMITS = [{}, *({"ATEN_CPU_CAPABILITY": capability} for capability in LOWER)]
if NATIVE == "avx512":
    LIMITS += [
        {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_VNNI"},
        {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"},
    ]
ENDINGS = {
    "xfail": {"fails"},
    "tolerance": {"fails"},
    "crash": {"crashes", "fails"},  # a write out of bounds does not always hit something
    "skip": {"hangs", "crashes", "fails"},
}


def shipped():
    return expectations.load(Path(suites.__file__).with_name("expectations"))


def names_of_cpu_kernels():
    """Each name by which `kernel` can select an overload that has a kernel for the CPU."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for qualified in torch._C._dispatch_get_all_op_names():
        overload = qualified.removeprefix("aten::")
        keys = "CPU", "SparseCPU", "SparseCsrCPU", "QuantizedCPU"
        if qualified.startswith(("aten::", "quantized::")) and any(
            has_kernel(qualified, key) for key in keys
        ):
            operator = overload.partition(".")[0]
            yield from (overload, operator, operator.removesuffix("_"))


def printed(capsys, *flags):
    parser = argparse.ArgumentParser()
    bugs.add_arguments(parser)
    assert bugs.run(parser.parse_args(flags)) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize("limits", LIMITS, ids=lambda limits: "-".join(limits.values()) or "none")
@pytest.mark.slow
def test_each_repro_shows_its_bug(limits):
    flags = ["--only-specific"] if limits else []
    environment = {**os.environ, "OMP_NUM_THREADS": "1", **limits}
    command = [sys.executable, TESTS / "run_repros.py", *flags]
    endings = json.loads(subprocess.check_output(command, env=environment))
    outcomes = {bug.key: bug.outcome for bug in bugs.known_bugs()}
    assert endings or flags
    assert {key: end for key, end in endings.items() if end not in ENDINGS[outcomes[key]]} == {}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("assert 1 == 1", "passes"),
        ("assert 1 == 2", "fails"),
        ("torch.no_such_op", "is broken"),
        ("assert (", "is broken"),
        ("import signal; signal.raise_signal(signal.SIGKILL)", "crashes"),
        ("while True: pass", "hangs"),
    ],
)
def test_endings_are_told_apart(code, expected):
    assert ending(code, 0.2) == expected


def test_each_expected_failure_has_a_repro():
    assert [e.key for e in shipped() if e.outcome in ("xfail", "crash") and not e.repro] == []


def test_each_entry_is_for_every_device_or_names_its_cpu_kernels():
    assert [e.key for e in shipped() if e.device and not (e.device == ("cpu",) and e.kernel)] == []


def test_a_bug_of_some_cpus_names_its_kernels():
    assert [e.key for e in shipped() if (e.cpu_capability or e.cpu_feature) and not e.kernel] == []


def test_each_kernel_is_one_that_the_cpu_has():
    # Convolution picks its CPU kernel inside a composite, and a backend supplies this in its place.
    names = {*names_of_cpu_kernels(), "convolution_overrideable"}
    patterns = {pattern for entry in shipped() if entry.device for pattern in entry.kernel}
    assert {p for p in patterns if not any(matches(name, (p,)) for name in names)} == set()


def test_the_page_is_current(capsys):
    page = (TESTS.parent / "docs" / "known-bugs.md").read_text()
    assert page == printed(capsys, "--index"), "run: make pages"


def test_each_form_lists_every_bug(capsys):
    known = bugs.known_bugs()
    records = json.loads(printed(capsys, "--json"))
    assert [(r["op"], r["repro"]) for r in records] == [(list(b.op), b.repro) for b in known]
    text = "".join(printed(capsys).split())
    assert all("".join(bug.reason.split()) in text for bug in known)


def test_the_silent_bugs_come_first_and_the_readme_counts_the_clear_ones(capsys):
    assert printed(capsys).startswith("SILENT")
    clear = json.loads(printed(capsys, "--json", "--severity=silent", "--severity=loud"))
    assert {record["severity"] for record in clear} == {"silent", "loud"}
    count = sum(x.severity in ("silent", "loud") and bugs.is_current(x) for x in bugs.known_bugs())
    assert f"**{count} clear [bugs" in (TESTS.parent / "README.md").read_text()


def test_a_reason_stays_text_in_markdown(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text(
        '[[expect]]\noutcome = "crash"\nseverity = "loud"\nreason = "2**53 <b> `a*b`"\nrepro = "f(2*3)"'
    )
    page = bugs.as_markdown(expectations.load(file))
    assert r"2\*\*53 \<b> `a*b`" in page
    assert "```python\nf(2*3)\n```" in page
    assert "on a valid call | 1 | 0 |" in page


def test_a_bug_is_listed_with_its_kernels_or_without_a_device(tmp_path):
    file = tmp_path / "mine.toml"
    entry = '[[expect]]\noutcome = "crash"\nseverity = "loud"\nreason = "r"\nrepro = "f()"\n'
    file.write_text(f'{entry}device = "cpu"\nkernel = ["mm", "_fft_*"]\n{entry}check = "meta"')
    entries = expectations.load(file)
    assert "(device cpu; kernel mm, _fft_*; kills the process)" in bugs.as_text(entries)
    assert "(check meta; kills the process)" in bugs.as_text(entries)
    assert "device `cpu`; kernel `mm`, `_fft_*`;" in bugs.as_markdown(entries)
    records = json.loads(bugs.as_json(entries))
    assert [(r["device"], r["kernel"]) for r in records] == [(["cpu"], ["mm", "_fft_*"]), ([], [])]


def test_listing_imports_no_torch():
    code = "import sys, opgrid.cli.bugs as b; b.known_bugs(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
