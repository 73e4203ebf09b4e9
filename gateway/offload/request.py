"""One try at sending a waiting sample to the cloud, and what a failed try counts as."""

from collections.abc import Awaitable
from functools import partial
from typing import Literal

from gateway.errors import BadSample
from gateway.mqtt.client import Receipt
from gateway.mqtt.requests import HEADER_BYTES, Reply, pack_request
from gateway.offload.outbox import Outbox
from gateway.offload.permissions import Permissions
from gateway.offload.queue import CloudQueue
from gateway.offload.uplink import OVER_BUDGET, WITHDRAWN, CrashingSample, Uplink, Upload
from gateway.offload.waiting import WaitingSample
from gateway.policy.account import Priority
from gateway.process.alarms import Alarms
from gateway.process.logs import log

MOST_FAILURES = 4  # a try follows only once a worker is heard again, so an outage counts once
MISMATCH_SHOWN_S = 60  # a good reply may be from another worker, so it does not clear the alarm at once
MOST_WRONG_REPLIES = 32  # while some workers have the right labels, and others do not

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


Sending = Awaitable[Receipt | Reason]  # the broker's receipt, or why the sample can never be sent


def send_request(sample: WaitingSample, outbox: Outbox, uplink: Uplink, permissions: Permissions) -> Sending:
    """It takes its room on the uplink at once."""
    row, route, token, rung = sample.row, sample.route, sample.row.token, sample.row.rung
    barred = partial(permissions.bars_request, row.pipeline, route)

    async def pack(limit_bytes: int) -> bytes:
        if (data := sample.data or await outbox.payload(row)) is None:
            raise FileNotFoundError
        encode = partial(route.payload, data, rung, limit_bytes - HEADER_BYTES)
        if not route.input.encodes_slowly:
            return pack_request(token, encode())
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
    priority: Priority = "important" if row.important else "ordinary"
    return outcome(uplink.upload(Upload(topic, pack, row.size_bytes, lambda: not barred(), priority, count)))


def count_no_reply(
    sample: WaitingSample, queue: CloudQueue, receipt: Receipt, timed_out: bool, sent_s: float, now_s: float
) -> Reason | None:
    """After a try that brought no answer. Gives a reason if it was the last."""
    if timed_out and queue.heard_s > sent_s:  # it was lost with a worker, or it is a sample that kills them
        queue.overloaded(now_s)
    elif timed_out or receipt.refusal or not receipt.heard:  # a refusal is an outage too, until a probe passes
        queue.unheard(now_s)
    sample.row.failures += bool(timed_out or receipt.refusal)
    if sample.row.failures < MOST_FAILURES:
        return None
    return "uplink_refused" if receipt.refusal else "no_answer"


def report_mismatch(sample: WaitingSample, reply: Reply, alarms: Alarms) -> None:
    if mismatch := sample.route.mismatch(reply):
        alarms.set(f"cloud model {sample.model}", mismatch)
    else:
        alarms.clear_after(f"cloud model {sample.model}", MISMATCH_SHOWN_S)


def count_wrong_reply(
    sample: WaitingSample, queue: CloudQueue, reply: Reply, problem: str, now_s: float
) -> Reason | None:
    """After a reply with no usable scores. Gives a reason if it was the last try."""
    other_labels = reply.labels_hash != sample.route.labels_hash
    if other_labels:  # the worker is at fault, so the sample goes on trying while another one answers well
        sample.wrong_in_a_row = 1 if queue.answered_s > sample.wrong_reply_s else sample.wrong_in_a_row + 1
        sample.wrong_replies, sample.wrong_reply_s = sample.wrong_replies + 1, now_s
        queue.answered_wrongly(now_s, again=sample.wrong_in_a_row > 1)
    else:
        sample.row.failures += 1
    if max(sample.row.failures, sample.wrong_in_a_row) < MOST_FAILURES and sample.wrong_replies < MOST_WRONG_REPLIES:
        return None
    log.warning("the cloud cannot answer for a sample", pipeline=sample.row.pipeline, problem=reply.error or problem)
    return "other_labels" if other_labels else "worker_failed"
