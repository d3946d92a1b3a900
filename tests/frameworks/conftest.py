import importlib

import pytest

from tests.frameworks.stacks import KERASES
from tf_perfhooks import ProfilerCallback


@pytest.fixture(params=KERASES)
def keras(request):
    return importlib.import_module(request.param)


@pytest.fixture
def callback(tmp_path):
    return lambda **options: ProfilerCallback(
        **{"out_dir": tmp_path, "warmup_steps": 0, "backends": [], **options}
    )
