import sys
from types import SimpleNamespace

import pytest

from tf_perfhooks.frameworks.versions import UnsupportedVersion, check_versions


def model_of(module):
    """A user's subclass of that module's model."""
    return type("Mine", (type("Model", (), {"__module__": module}),), {})()


@pytest.fixture
def loaded(monkeypatch):
    def load(**versions):
        for name, version in versions.items():
            monkeypatch.setitem(sys.modules, name, SimpleNamespace(__version__=version))

    return load


@pytest.mark.parametrize(
    ("tensorflow", "keras", "message"),
    [
        ("1.15.5+nv23.03", "2.2.4", "TensorFlow 2.8 or later, and this is TensorFlow 1.15.5"),
        ("2.7.4", "2.7.0", "TensorFlow 2.8 or later"),
        ("2.16.1", "3.2.1", "Keras 3.3 or later, and this is Keras 3.2.1"),
    ],
)
def test_an_old_version_is_refused(loaded, tensorflow, keras, message):
    loaded(tensorflow=tensorflow, keras=keras)
    with pytest.raises(UnsupportedVersion, match=message):
        check_versions(model_of("keras.src.models.model"))


@pytest.mark.parametrize(
    ("tensorflow", "keras", "module"),
    [
        ("2.8.0rc1", "2.8.0", "keras.engine.training"),
        ("2.10.1", "3.10.0", "keras.src.models.model"),
        ("2.16.1", "3.0.5", "tf_keras.src.engine.training"),
    ],
)
def test_only_what_the_model_uses_has_to_be_new_enough(loaded, tensorflow, keras, module):
    loaded(tensorflow=tensorflow, keras=keras)
    assert check_versions(model_of(module)) is None
