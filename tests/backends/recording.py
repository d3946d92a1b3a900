"""A user's backend, for tests of what reaches one."""

from tf_perfhooks.backends import Backend


class Recording(Backend):
    def __init__(self, verbosity=1, before_log=lambda step: None):
        super().__init__(verbosity)
        self.steps, self.data, self.calls = [], [], []
        self._before_log = before_log

    def log(self, timestamp, elapsedtime, step, data):
        self._before_log(step)
        self.steps.append(step)
        self.data.append(data)

    def metadata(self, timestamp, elapsedtime, metric, metadata):
        self.calls.append(metric)

    def flush(self):
        self.calls.append("flush")

    def close(self):
        self.calls.append("close")
