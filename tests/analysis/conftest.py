import pytest

from tests.analysis.jobs import job_writer


@pytest.fixture
def job(tmp_path):
    return job_writer(tmp_path)
