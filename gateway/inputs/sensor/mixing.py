"""Finds readings that come from different sensors, so that they never share a window."""

from collections.abc import Mapping, Sequence
from typing import Any

from gateway.errors import BadSample
from gateway.inputs.fields import MAX_ID_CHARACTERS, field_at

# Fields that name a message's sender. rtl_433 names it by "model" and "id" together.
SENDER_FIELDS = frozenset(
    {"bn", "name", "sensor", "sensor_id", "sensorId", "device", "device_id", "deviceId", "entity_id", "mac", "model"}
    | {"sensor_name", "device_name", "deviceName", "dev_id", "dev_eui", "devEUI", "node", "node_id", "serial", "src"}
)
# Among the rows of one message, these name a sensor too.
ROW_FIELDS = SENDER_FIELDS | {"type", "channel", "relay", "phase", "address"}
MOST_RELAYS = 8

Sender = dict[str, Any]  # the fields that name it


def is_chosen(row: Any, outer: Any, only: Mapping[str, object]) -> bool:
    """Whether a reading, or else the message around it, has the values that the setting `only` asks for."""
    return all(str(field_at(row, path, field_at(outer, path))) == str(value) for path, value in only.items())


def sender_of(document: dict[str, Any], fields: frozenset[str]) -> Sender:
    sender = {field: document[field] for field in fields.intersection(document)}
    if "model" in sender and "id" in document:
        sender["id"] = document["id"]
    return sender


def remembered(sender: Sender) -> Sender:
    """Only short names and numbers, so that devices cannot fill memory."""
    return {
        field: value
        for field, value in sender.items()
        if isinstance(value, str | int) and 0 < len(str(value)) <= MAX_ID_CHARACTERS
    }


def mixed_senders(earlier: Sender, later: Sender) -> BadSample | None:
    field = next((field for field in sorted(later) if earlier.get(field, later[field]) != later[field]), None)
    return None if field is None else _mixed("messages", field, earlier[field], later[field])


def check_one_sensor(rows: Sequence[dict[str, Any]], times: Sequence[float | None], ignored: frozenset[str]) -> None:
    """Raises `BadSample` if these rows of one message, all taken for one device's, come from several sensors."""
    in_sequence = None not in times and len(set(times)) == len(times)
    for field, first in rows[0].items():
        if field in ignored or not isinstance(first, str | int) or (in_sequence and field not in ROW_FIELDS):
            continue
        if field not in ROW_FIELDS and field != "id" and not isinstance(first, str):
            continue
        values = [str(row.get(field, first)) for row in rows]
        if (distinct := len(set(values))) == 1:
            continue
        if field == "id":  # relays count from 0 or 1 in every message, and readings each have a new id
            mixed = distinct < len(rows) or (len(rows) <= MOST_RELAYS and values[0] in ("0", "1"))
        else:
            mixed = field in ROW_FIELDS or len(set(zip(values, times, strict=True))) == len(rows) >= 2 * distinct
        if mixed:
            raise _mixed("rows", field, values[0], next(value for value in values if value != values[0]))


def _mixed(what: str, field: str, one: object, other: object) -> BadSample:
    field, one, other = (str(text)[:40].encode(errors="replace").decode() for text in (field, one, other))
    return BadSample(
        f'{what} from different sensors are mixed: "{field}" is "{one}" and "{other}"; choose one with '
        f'only = {{{field} = "{one}"}}, or keep them apart with device_field = "{field}"'
    )
