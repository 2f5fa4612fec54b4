import os
import shutil

import pytest


def require(program):
    """The path of a program that some tests need. Without it they skip, except in CI."""
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return shutil.which(program) or give_up(f"this test needs {program}; .ci/run shows how to install it")
