"""One try at sending a waiting sample to the cloud."""

from collections.abc import Awaitable
from functools import partial
from typing import Literal

from gateway.errors import BadSample
from gateway.mqtt.client import Receipt
from gateway.mqtt.requests import HEADER_BYTES, pack_request
from gateway.offload.outbox import Outbox
from gateway.offload.permissions import Permissions
from gateway.offload.uplink import OVER_BUDGET, WITHDRAWN, CrashingSample, Uplink, Upload
from gateway.offload.waiting import WaitingSample
from gateway.process.logs import log

# Why a sample was given up.
Reason = Literal[
    "offload_off",
    "other_region",
    "budget",
    "outbox_full",
    "outbox_failed",
    "too_old",
    "too_large",
    "crashes",
    "uplink_refused",
    "other_labels",
    "worker_failed",
    "no_answer",
]


def send_request(
    sample: WaitingSample, outbox: Outbox, uplink: Uplink, permissions: Permissions
) -> Awaitable[Receipt | Reason]:
    """The broker's receipt, or why the sample can never be sent. It takes its room on the uplink at once."""
    row, route, token, rung = sample.row, sample.route, sample.row.token, sample.row.rung
    barred = partial(permissions.bars_request, row.pipeline, route)

    async def pack(limit_bytes: int) -> bytes:
        if (data := sample.data or await outbox.payload(row)) is None:
            raise FileNotFoundError
        encode = partial(route.payload, data, rung, limit_bytes - HEADER_BYTES)
        return pack_request(token, await uplink.encode(encode, suspect=row.key if row.late else None))

    def count(size_bytes: int) -> None:
        row.sent_bytes += size_bytes - HEADER_BYTES

    async def outcome(sending: Awaitable[Receipt]) -> Receipt | Reason:
        try:
            receipt = await sending
        except FileNotFoundError:
            return "outbox_failed"
        except BadSample as error:
            log.warning("a sample cannot be sent", pipeline=row.pipeline, problem=str(error))
            return "crashes" if isinstance(error, CrashingSample) else "too_large"
        if receipt is WITHDRAWN:
            return barred() or "offload_off"
        return "budget" if receipt is OVER_BUDGET else receipt

    topic = uplink.request_topic(sample.model)
    upload = Upload(
        topic, pack, row.size_bytes, lambda: not barred(), "important" if row.important else "ordinary", count
    )
    return outcome(uplink.upload(upload))
