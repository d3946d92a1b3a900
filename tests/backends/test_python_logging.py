import logging
from datetime import datetime
from logging.handlers import BufferingHandler

from tf_perfhooks.backends import LoggingBackend
from tf_perfhooks.dllogger import Logger


def test_a_handler_gets_the_line_the_data_and_the_records_own_time():
    backend = LoggingBackend(handler := BufferingHandler(10), level=logging.WARNING)
    when = datetime(2020, 1, 2, 3, 4, 5, 6000)
    backend.metadata(when, 0, "done", {"unit": "%", "format": ":.1f"})
    backend.log(when, 0, "PARAMETER", {"run_final": True})
    backend.log(when, 0, (0, 1), {"done": 50})
    [record] = handler.buffer
    line = logging.Formatter("%(asctime)s %(levelname)s %(message)s").format(record)
    assert line == "2020-01-02 03:04:05,006 WARNING (0, 1) done : 50.0 %"
    assert (record.step, record.data, backend.inline) == ((0, 1), {"done": 50}, False)


def test_the_default_logger_obeys_the_programs_configuration(caplog):
    logger = Logger([LoggingBackend()])
    logger.log(1, {"loss": 1})
    with caplog.at_level(logging.INFO, "tf_perfhooks"):
        logger.log(2, {"loss": 2})
    assert caplog.record_tuples == [("tf_perfhooks", logging.INFO, "2 loss : 2")]


def test_a_text_file_is_appended_to(tmp_path):
    for step in (1, 2):
        Logger([LoggingBackend(tmp_path / "log.txt")]).log(step, {"größe": step})
    lines = (tmp_path / "log.txt").read_text(encoding="utf-8").splitlines()
    assert [line.partition(" - ")[2] for line in lines] == ["1 größe : 1 ", "2 größe : 2 "]
