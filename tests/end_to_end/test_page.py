"""`index.html` in a real browser, and the step summary."""

import shutil

import pytest
from projects import Project

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")

NASTY = "</script><img src=x onerror=alert(1)><!-- $data &amp; `x`"
SUITE = f"""
    import os, time, numpy as np, pytest, torch
    from opgrid import *

    def negate(x): return -x * (1.001 if x.dtype == torch.float64 else 1)
    dtypes = {{torch.float32, torch.float64}}
    OPS = [OpInfo(name, function=f, family=unary, dtypes=dtypes, reference=np.negative)
           for name, f in [("good", torch.neg), ("bad", negate), ("worse", negate)]]

    @ops(OPS)
    def test_values(op, device, dtype):
        run_check(check_reference, op, (s for s in op.sample_inputs(device, dtype) if s.label == "vector"))

    @pytest.mark.parametrize("text", [{NASTY!r}])
    def test_nasty(text):
        print(text, "\\x1b\\x00")
        raise ValueError(text + "\\n\\n# heading")

    def test_slow(record_property):
        record_property("op", "rms_norm")
        record_property("unchecked", [{NASTY!r}])
        record_property("absorbed", {{"known.toml, entry 1": {{{NASTY!r}: 2}}}})
        time.sleep(0.5)

    def test_dies(): os.abort()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("page") / "project")
    project.write("test_it.py", SUITE)
    project.run_tests(".", "-j2", env={"GITHUB_STEP_SUMMARY": "summary.md"}).reports(1)
    return project.path


def test_the_step_summary_holds_names_as_text(folder):
    summary = (folder / "summary.md").read_text()
    assert summary.startswith("<h3>opgrid: 5 passed, 3 failed, 1 crashed")
    assert "&lt;/script&gt;&lt;img" in summary
    assert "<img" not in summary
    assert "--op bad --sample vector" in summary
    assert "\n\n" not in summary.rstrip()


@needs_chromium
def test_the_page_in_a_browser(folder):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page, surprises = browser.new_page(offline=True), []
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda what: surprises.append(what))
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((folder / "test-reports/index.html").as_uri())

        def texts(selector):
            return page.locator(selector).all_text_contents()

        assert texts("h1") == ["Failed"]
        assert "cpu_capability" in texts("#environment dt")
        assert texts("#failures h3") == [
            "Crash: the process was killed by SIGABRT (signal 6)",
            f"ValueError: {NASTY}",
            "bad: wrong values (relative error up to 0.001)",
            "worse: wrong values (relative error up to 0.001)",
        ]
        assert page.locator("#failures .rerun:visible").count() == 4
        assert "--op bad --sample vector" in texts("#failures .rerun")[2]
        assert texts("#unchecked p") == [f"rms_norm: {NASTY} not checked"]
        assert texts("#absorbed .row") == ["known.toml, entry 1" + f"2 samples{NASTY}"]

        assert texts("#cells tbody tr") == ["bad✓✗1", "good✓✓", "worse✓✗1"]
        page.locator("#cells button.failed").last.click()
        assert texts("#results code") == ["test_it.py::test_values[worse-cpu-float64]"]

        page.fill("#search", "ONERROR nasty")
        assert texts("#results code") == [f"test_it.py::test_nasty[{NASTY}]"]
        page.click("#results summary")
        page.wait_for_selector("#results pre")
        (attempts,) = texts("#results .attempt p")
        assert attempts.startswith("Attempts 1 to 4 of 4, all alike: failed")
        assert texts("#results pre")[0].startswith(f"ValueError: {NASTY}")
        assert texts("#results .attempt summary") == ["Traceback", "Output"]
        page.click("#results .attempt summary >> text=Output")
        page.wait_for_selector("#results .attempt details pre")
        assert f"{NASTY} \\x1b\\x00\n" in texts("#results pre")

        assert "test_it.py::test_slow" in texts("#slowest code")[:3]
        page.locator("canvas").hover(position={"x": 600, "y": 10})
        assert page.locator("#timeline").is_visible()

        backgrounds = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2
        assert (surprises, len(requests), texts("img")) == ([], 1, [])
        browser.close()
