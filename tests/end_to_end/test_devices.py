"""A PrivateUse1 backend that is present gets its own tests."""

from marks import needs_python_devices

BACKEND = """
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend
    _setup_privateuseone_for_python_backend("toy")
"""
SUITE = """
    import torch
    from opgrid import TestCase, dtypes, instantiate_device_type_tests

    @dtypes(torch.int8)
    def test_function(device, dtype): assert torch.device(device).type in ("cpu", "toy")

    class TestIt(TestCase):
        def test_method(self, device): assert torch.device(device).type == self.device_type

    instantiate_device_type_tests(TestIt, globals())
"""


@needs_python_devices
def test_a_registered_backend_is_a_device_of_the_grid(project):
    project.write("backend.py", BACKEND)
    project.write("test_it.py", SUITE)
    reports = project.run_tests(".", "--import", "backend", "--device", "toy").reports(0)
    assert list(reports.tests) == [
        "test_it.py::test_function[toy-int8]",
        "test_it.py::TestItTOY::test_method_toy",
    ]
    assert {test["device"] for test in reports.tests.values()} == {"toy"}
