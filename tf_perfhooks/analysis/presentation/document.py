"""Results as the documents that `--json` prints."""

from __future__ import annotations

import msgspec

from ...core.values import to_builtin, to_strict_json
from ..summary_types import Straggler, Summary, Throughput
from . import incident_text
from .finding_text import finding_and_advice
from .notes import notes


def as_document(result: object) -> dict[str, object]:
    """Dictionaries and lists that strict JSON can hold."""
    return dict(to_strict_json(msgspec.to_builtins(result, enc_hook=_encoded)))


def _encoded(value: object) -> object:
    if not isinstance(value, Throughput):
        return to_builtin(value)
    low, high = value.interval
    origin = {"metric": value.metric, "source": value.source} if value.metric else {}
    return {"value": value.value, "unit": value.unit, "low": low, "high": high, **origin}


def summary_document(summary: Summary) -> dict[str, object]:
    document = msgspec.to_builtins(summary, enc_hook=_encoded)
    document["notes"] = notes(summary)
    if summary.incident:
        finding, advice = incident_text.finding_and_advice(summary.incident)
        document["incident"].update(finding=finding, advice=advice)
    if found := summary.diagnosis:
        fields = document["diagnosis"]
        finding, advice = finding_and_advice(found, summary)
        document["diagnosis"] = {
            "bottleneck": found.cause if isinstance(found, Straggler) else found.part,
            "straggler": fields if isinstance(found, Straggler) else None,
            "best_throughput": fields.pop("best_throughput"),
            "finding": finding,
            "advice": advice,
        }
    return dict(to_strict_json(document))
