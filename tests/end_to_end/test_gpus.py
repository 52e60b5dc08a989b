"""What GPUs do to a run, in simulation: contexts that die, forks that fail, memory that ends."""

import pytest

pytestmark = pytest.mark.slow

STICKY = """
    '''The toy device. A bad index returns garbage, and then each call in the process raises.'''
    import toy, torch

    dead = False

    class Kernels(dict):
        def get(self, name):
            if dead:
                raise RuntimeError("CUDA error: device-side assert triggered")
            return index_select if name == "index_select" else None

    def index_select(op, x, dim, index, **options):
        global dead
        try:
            return op(x, dim, index, **options)
        except (IndexError, RuntimeError) as error:
            dead = "out of" in str(error) and "Dimension" not in str(error)
            if not dead:
                raise
            return x.clone()

    toy.KERNELS = Kernels()
"""


@pytest.fixture
def sticky(example):
    project = example("backend")
    project.write("sticky.py", STICKY)
    return project


@pytest.mark.parametrize("isolation", ["session", "file"])
def test_a_dead_context_harms_no_other_test_of_a_users_suite(sticky, isolation):
    sticky.write(
        "test_mine.py",
        """
        import pytest, sticky, torch

        def select(index):
            return torch.ones(3).to("toy").index_select(0, torch.tensor([index]).to("toy"))

        def test_fails(): assert (select(7) + 1).cpu().sum() == 2
        def test_after_it(): assert (select(1) + 1).cpu().sum() == 2
        def test_does_not_notice(): select(7)
        def test_last(): assert (select(1) + 1).cpu().sum() == 2
        """,
    )
    done = sticky.run_tests("test_mine.py", "-j1", f"--isolation={isolation}")
    outcomes = done.reports(1).by_name()
    assert [name for name, outcome in outcomes.items() if outcome != "passed"] == ["test_fails"]
    assert len(outcomes) == 4
    assert "test_does_not_notice left its device unusable" in done.out + done.err


def test_the_sample_that_kills_the_context_is_blamed_and_is_no_refusal(sticky):
    chosen = ("--import=sticky", "--device=toy", "--op=index_select", "--dtype=float32", "-j1")
    reports = sticky.run_tests(*chosen, "-i", "test_ops", "--reruns=0").reports(1)
    failed = {x["check"]: x for x in reports.tests.values() if x["outcome"] == "failed"}
    assert failed.keys() == {"errors", "hostile"}
    assert reports.counts["passed"] > 5
    for test in failed.values():
        assert "device-side assert" in test["message"]
        assert len(test["failed_samples"]) == 1
    assert "some error inputs" in reports.results["unchecked"]["index_select"]


def test_plain_pytest_stops_where_it_cannot_replace_the_process(sticky):
    options = ("--opgrid-import=sticky", "--opgrid-device=toy", "--opgrid-op=index_select")
    done = sticky.run(
        "pytest", "--pyargs", "opgrid.suites.test_ops", "--opgrid-dtype=float32", *options
    )
    assert done.code != 0
    assert "1 failed" in done.out
    assert "run_tests would replace" in done.out


TWO_GPUS = """
    '''Two GPUs without NVML: counting them makes CUDA fail in every later fork.'''
    import importlib.abc, importlib.machinery, os, sys

    def patch(torch):
        counted_in = []

        def count():
            counted_in.append(os.getpid())
            return len(os.environ.get("CUDA_VISIBLE_DEVICES", "0,1").split(","))

        torch._C._cuda_getDeviceCount = count
        torch.cuda._raw_device_count_nvml = lambda: -1
        torch.cuda._is_in_bad_fork = lambda: any(pid != os.getpid() for pid in counted_in)
        torch.cuda.mem_get_info = lambda index: (int(2.5 * 2**30), 80 * 2**30)

    class Finder(importlib.abc.MetaPathFinder):
        def find_spec(self, name, path, target=None):
            if name == "torch":
                spec = importlib.machinery.PathFinder.find_spec(name)
                load = spec.loader.exec_module
                spec.loader.exec_module = lambda module: (load(module), patch(module))
                return spec

    sys.meta_path.insert(0, Finder())
"""


@pytest.mark.parametrize("isolation", ["session", "file"])
def test_each_worker_sees_all_gpus_and_none_is_a_poisoned_fork(project, isolation):
    project.write("site/sitecustomize.py", TWO_GPUS)
    for name in "ab":
        project.write(
            f"test_{name}.py",
            """
            import os, pytest, torch
            from opgrid.harness.compat.common_cuda import TEST_MULTIGPU

            @pytest.mark.parametrize("n", range(3))
            def test_it(n):
                assert not torch.cuda._is_in_bad_fork()
                assert TEST_MULTIGPU and torch.cuda.device_count() == 2
                assert os.environ["CUDA_VISIBLE_DEVICES"][0] == os.environ["OPGRID_WORKER"]
            """,
        )
    env = {"PYTHONPATH": str(project.path / "site")}
    reports = project.run_tests(
        ".", "-j2", "--reruns=0", f"--isolation={isolation}", env=env
    ).reports(0)
    assert reports.counts == {"passed": 6}
    assert reports.results["environment"]["gpus"] == 2


def test_gpu_memory_limits_the_default_number_of_workers(project):
    project.write("site/sitecustomize.py", TWO_GPUS.replace("2.5 *", "0.5 *"))
    project.write(
        "test_a.py",
        "import os, torch\ndef test_it(): assert os.environ['PYTEST_XDIST_WORKER_COUNT'] == '1'",
    )
    env = {"PYTHONPATH": str(project.path / "site")}
    assert project.run_tests(".", "--reruns=0", env=env).code == 0
    assert project.run_tests(".", "--reruns=0", "-j2", env=env).code == 1
