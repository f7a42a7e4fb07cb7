"""What a run says about its output: to the user, and in the record that the output carries."""

import json
import logging
import warnings

from sparsenb.engine.notes import log_doubts
from sparsenb.errors import InputError, MetadataWarning
from sparsenb.files.conversion import Conversion
from sparsenb.io.reading import read_source
from sparsenb.io.writer import Writer
from sparsenb.labels.attributes import RECORD_FORMAT
from sparsenb.version import __version__

logger = logging.getLogger(__name__)


def announce(conversion: Conversion, writer: Writer) -> None:
    """Name what is copied, and what the output will lack."""
    name = conversion.source.name
    for part in conversion.parts:
        if note := part.note():
            logger.info("%s", note)
    if len(conversion.parts) > 1:
        log_doubts([(part.plan, repr(part.image.name)) for part in conversion.parts if part.plan], name)
    else:
        log_doubts([(part.plan, name) for part in conversion.parts if part.plan])
    if lost := _not_kept(conversion, writer):
        message = f"{conversion.output.name} ({writer.title}) will not have the input's {'; '.join(lost)}"
        warnings.warn(message, MetadataWarning, stacklevel=2)


def record_of(conversion: Conversion, writer: Writer) -> str:
    record = {
        "format": RECORD_FORMAT,
        "version": __version__,
        "input": conversion.source.name,
        "identity": conversion.identity,
        "images": conversion.described_parts,
        "not_kept": _not_kept(conversion, writer),
    }
    if conversion.source.record:
        record["input_record"] = conversion.source.record
    return json.dumps(record)


def is_done(conversion: Conversion) -> bool:
    """Whether the output is there already. One that would come out otherwise is refused."""
    output = conversion.output
    if not output.exists():
        return False
    made_with = _identity_in(read_source(output.url).record)
    changed = [name for name, value in conversion.identity.items() if made_with.get(name) != value]
    if changed:
        cause = f" (the {changed[0]} changed)" if made_with else ""
        raise InputError(
            f"{output.name} exists, but not from this input and these settings{cause}: pass --overwrite"
        )
    if not conversion.writer().is_whole(output):
        raise InputError(f"{output.name} exists, but has lost some of its files: pass --overwrite")
    return True


def _identity_in(record: str | None) -> dict[str, object]:
    try:
        return dict(json.loads(record or "")["identity"])
    except (ValueError, KeyError, TypeError):
        return {}


def _not_kept(conversion: Conversion, writer: Writer) -> list[str]:
    features = [name for image in writer.source.images for name in image.features()]
    features += conversion.source.extras
    return [*(str(name) for name in dict.fromkeys(features) if not writer.keeps(name)), *conversion.left_out]
