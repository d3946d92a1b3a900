"""Results as the documents that `--json` prints."""

from __future__ import annotations

import msgspec

from ...core.values import to_builtin, to_strict_json
from ..finding_types import Straggler
from ..summary_types import Summary, Throughput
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
    for found, fields in zip(summary.findings, document["findings"]):
        fields["finding"], fields["advice"] = finding_and_advice(found, summary)
        if found is summary.diagnosis:
            document["diagnosis"] = {
                "bottleneck": found.part,
                "straggler": _straggler(found) if isinstance(found, Straggler) else None,
                **{key: fields[key] for key in ("best_throughput", "finding", "advice")},
            }
    return dict(to_strict_json(document))


def _straggler(found: Straggler) -> dict[str, object]:
    fields = {key: getattr(found, key) for key in ("rank", "hostname", "lateness", "share", "also_late")}
    return {**fields, "cause": found.part}
