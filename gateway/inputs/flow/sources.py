"""Sources on the gateway itself: a file, a pipe or a live interface. Each gives the pieces of a capture."""

import os
import select
import socket
import stat
import struct
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

from gateway.errors import UsageError
from gateway.inputs.flow.capture import pcap_header, pcap_record
from gateway.inputs.flow.encoding import KEPT_FRAME_BYTES
from gateway.inputs.flow.packet import ETHERNET, RAW_IP
from gateway.inputs.flow.settings import FlowSettings
from gateway.inputs.intake import Intake, Job
from gateway.inputs.sample import Message
from gateway.inputs.source import Source
from gateway.process.lifetime import until

PIECE_BYTES = 256 * 1024
STDIN = "-"
STDIN_CLOSED = "standard input has closed, so no more packets will come; restart the gateway and its writer"
CLOSE_WITHIN_MS = 200
RETRY_S = 2.0  # for an interface that is down or unplugged

# From <linux/if_packet.h>, <linux/if_ether.h> and <linux/if_arp.h>.
SOL_PACKET, PACKET_ADD_MEMBERSHIP, PACKET_STATISTICS, PACKET_AUXDATA = 263, 1, 6, 8
PACKET_MR_PROMISC, TP_STATUS_VLAN_VALID, ETH_P_ALL = 1, 0x10, 3
ARPHRD_ETHER, ARPHRD_LOOPBACK = 1, 772
SO_RCVBUFFORCE = 33
AUXDATA = struct.Struct("I12xH2x")  # status, and the VLAN tag
KERNEL_BUFFER_BYTES = 16 * 1024 * 1024
FRAMES_IN_A_PIECE = 1024


def read_pieces(path: Path, closed: threading.Event | None = None) -> Iterator[bytes]:
    """Unbuffered, so that a pipe's packets are read as they come. It ends soon after `closed` is set."""
    stdin = path.name == STDIN
    # Without O_NONBLOCK, opening a named pipe would wait for a writer, and could not be interrupted.
    descriptor = 0 if stdin else os.open(path, os.O_RDONLY | (os.O_NONBLOCK if closed else 0))
    with open(descriptor, "rb", buffering=0, closefd=not stdin) as file:
        while (not closed or _has_input(file, closed)) and (piece := file.read(PIECE_BYTES)) != b"":
            if piece:  # None if another reader of the pipe was quicker
                yield piece


def _has_input(file: BinaryIO | socket.socket, closed: threading.Event) -> bool:
    """Waits for it. False once the source is closed."""
    poll = select.poll()
    poll.register(file, select.POLLIN)
    while not (poll.poll(CLOSE_WITHIN_MS) or closed.is_set()):
        pass
    return not closed.is_set()


class PacketSource(Source):
    """Reads the pieces of a capture on a thread of its own, and waits when the pipeline is behind."""

    def __init__(self, name: str, reopens: bool) -> None:
        self.name, self._reopens = name, reopens  # the name stands where a topic would
        self._closed = threading.Event()
        self._problem: str | None = None

    def pieces(self) -> Iterator[bytes]:
        """Raises `OSError` if the source fails."""
        raise NotImplementedError

    def start(self, pipeline: str, intake: Intake) -> None:
        self._pipeline, self._intake = pipeline, intake
        self._thread = threading.Thread(target=self._read, name=f"source {pipeline}", daemon=True)
        self._thread.start()

    async def close(self) -> None:
        self._closed.set()
        await until(lambda: not self._thread.is_alive(), 1)

    def problems(self) -> Mapping[str, str]:
        return {f"input {self._pipeline}": problem} if (problem := self._problem) else {}

    def _read(self) -> None:
        while not self._closed.is_set():
            failure = None
            try:
                for piece in self.pieces():
                    self._problem = None
                    self._hand_over(piece)
            except OSError as error:
                self._problem = failure = f"{self.name}: {error.strerror}"
            self._hand_over(b"")  # which marks the end of a capture
            if not self._reopens:
                self._problem = failure or (STDIN_CLOSED if self.name == STDIN else None)
                return
            self._closed.wait(RETRY_S if failure else 0)

    def _hand_over(self, piece: bytes) -> None:
        self._intake.feed(Job(Message(self.name, piece, time.time(), time.monotonic()), droppable=False))


class CaptureFile(PacketSource):
    """A file, read once; or a named pipe, which waits for its next writer. `-` is standard input."""

    def __init__(self, path: Path) -> None:
        stdin = path.name == STDIN
        if not stdin and (path.is_dir() or not os.access(path, os.R_OK)):
            raise UsageError(f"capture: {path} is not a file or a named pipe that can be read")
        named_pipe = not stdin and stat.S_ISFIFO(path.stat().st_mode) and not path.resolve().is_relative_to("/proc")
        super().__init__(STDIN if stdin else str(path), reopens=named_pipe)
        self._path = path

    def pieces(self) -> Iterator[bytes]:
        return read_pieces(self._path, self._closed)

    def shares_a_stream_with(self, other: Source) -> bool:
        return isinstance(other, CaptureFile) and other.name == self.name


class LiveInterface(PacketSource):
    """All that a Linux interface hears, in promiscuous mode, as a mirror port needs."""

    def __init__(self, name: str) -> None:
        super().__init__(name, reopens=True)
        self._drops = 0
        if not hasattr(socket, "AF_PACKET"):
            raise UsageError('interface: live capture needs Linux; pipe `tcpdump -U -w -` into capture = "-" instead')
        try:
            socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0).close()
        except PermissionError:
            advice = "give the service AmbientCapabilities=CAP_NET_RAW, or pipe tcpdump into `capture`"
            raise UsageError(f"interface: this user may not capture packets; {advice}") from None
        if name not in (names := [each for _, each in socket.if_nameindex()]):
            raise UsageError(f'interface: there is no "{name}"; this machine has {", ".join(names)}')

    def pieces(self) -> Iterator[bytes]:
        # With protocol 0 it hears nothing until it is bound, and so nothing from any other interface.
        with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as listener:
            try:
                listener.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, KERNEL_BUFFER_BYTES)
            except PermissionError:  # without CAP_NET_ADMIN, net.core.rmem_max is the limit
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, KERNEL_BUFFER_BYTES)
            listener.setsockopt(SOL_PACKET, PACKET_AUXDATA, 1)
            listener.bind((self.name, ETH_P_ALL))
            promiscuous = struct.pack("iHH8x", socket.if_nametoindex(self.name), PACKET_MR_PROMISC, 0)
            listener.setsockopt(SOL_PACKET, PACKET_ADD_MEMBERSHIP, promiscuous)
            ethernet = listener.getsockname()[3] in (ARPHRD_ETHER, ARPHRD_LOOPBACK)
            if problem := listener.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):  # it is down
                raise OSError(problem, os.strerror(problem))
            yield pcap_header(ETHERNET if ethernet else RAW_IP)
            while _has_input(listener, self._closed):
                piece = b"".join(_records(listener))
                self._drops += struct.unpack("II", listener.getsockopt(SOL_PACKET, PACKET_STATISTICS, 8))[1]
                if piece:  # an empty one would end the capture
                    yield piece

    def status(self) -> Mapping[str, object]:
        return {"kernel_drops": self._drops}


def _records(listener: socket.socket) -> Iterator[bytes]:
    """The frames that are waiting."""
    room = socket.CMSG_SPACE(AUXDATA.size)
    for _ in range(FRAMES_IN_A_PIECE):
        try:
            frame, notes, _, _ = listener.recvmsg(KEPT_FRAME_BYTES, room, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return
        status, tag = AUXDATA.unpack_from(notes[0][2])
        if status & TP_STATUS_VLAN_VALID:  # the kernel has taken the tag out of the frame
            frame = frame[:12] + struct.pack("!HH", 0x8100, tag) + frame[12:]
        yield pcap_record(time.monotonic(), frame)  # only intervals matter, and the wall clock can jump


def open_source(settings: FlowSettings) -> Source | None:
    """Checks the source, and reads nothing yet. Raises `UsageError("key: what is wrong")`."""
    if sum(map(bool, (settings.topics, settings.interface, settings.capture))) != 1:
        raise UsageError("topics, interface, capture: give exactly one; a second source needs a second pipeline")
    if settings.interface:
        return LiveInterface(settings.interface)
    return CaptureFile(settings.capture) if settings.capture else None
