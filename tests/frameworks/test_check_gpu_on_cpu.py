from tests.support import perfhooks


def test_every_check_that_needs_no_gpu_passes():
    lines = perfhooks("check-gpu", "--cpu", check=True).stdout.splitlines()
    assert lines[-1] == "14 passed, 0 failed, 4 skipped"
    assert all(line.endswith("needs a GPU") for line in lines if line.startswith("skipped"))
