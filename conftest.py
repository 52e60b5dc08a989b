"""Set-up for this checkout's own tests."""

import os
import shutil
from pathlib import Path

import pytest

# The tests run side by side, and torch's idle threads would spin on the other test's core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # for the commands, which choose their own

pytest_plugins = ["pytester"]
pytest.register_assert_rewrite("projects")


@pytest.fixture
def project(tmp_path):
    """An empty folder in which to write test files and run the real commands."""
    from projects import Project

    return Project(tmp_path / "project")


@pytest.fixture
def example(project):
    """Takes the name of a folder of `examples/`, and returns a project that is a copy of it."""

    def copy(name):
        shutil.copytree(Path(__file__).parent / "examples" / name, project.path, dirs_exist_ok=True)
        return project

    return copy


@pytest.fixture
def simulated(example):
    """A project with the toy device, and the devices of `tests/devices` that are built on it."""
    project = example("backend")
    shutil.copytree(Path(__file__).parent / "tests/devices", project.path, dirs_exist_ok=True)
    return project
