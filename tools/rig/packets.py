"""Frames and captures made to order, and a tiny flow model."""

import io
import socket
import struct
from dataclasses import dataclass

import dpkt
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from gateway.inputs.flow.reader import FlowReader
from gateway.inputs.flow.settings import FlowSettings
from gateway.inputs.flow.spec import FlowInput
from gateway.inputs.sample import Message
from gateway.model.bundle import Bundle
from gateway.model.manifest import LocalRung, Manifest

SYN, ACK, PUSH = 0x02, 0x10, 0x08


@dataclass(frozen=True)
class End:
    mac: str
    ip: str
    ttl: int = 64


PLUG = End("50:c7:bf:00:fc:a3", "192.168.1.20")
CAMERA = End("74:da:38:80:7a:08", "192.168.1.21")
PHONE = End("38:0b:40:ef:85:41", "192.168.1.30")
ROUTER = End("00:b5:6d:06:08:ba", "192.168.1.1")
CLOUD = End(ROUTER.mac, "93.184.216.34", 52)
EVERYONE = End("ff:ff:ff:ff:ff:ff", "255.255.255.255")


def mac_bytes(mac):
    return bytes.fromhex(mac.replace(":", ""))


def frame(source, destination, segment, vlan=None, number=1):
    protocol = 6 if isinstance(segment, dpkt.tcp.TCP) else 17
    family = socket.AF_INET6 if ":" in source.ip else socket.AF_INET
    ends = {"src": socket.inet_pton(family, source.ip), "dst": socket.inet_pton(family, destination.ip)}
    if family == socket.AF_INET:
        kind, packet = 0x0800, dpkt.ip.IP(p=protocol, ttl=source.ttl, id=number, data=segment, **ends)
    else:
        kind, packet = 0x86DD, dpkt.ip6.IP6(nxt=protocol, hlim=source.ttl, plen=len(segment), data=segment, **ends)
    tag = struct.pack("!HH", 0x8100, vlan) if vlan else b""
    return mac_bytes(destination.mac) + mac_bytes(source.mac) + tag + struct.pack("!H", kind) + bytes(packet)


def udp(source, destination, ports=(40000, 9999), payload=b"hello", **more):
    segment = dpkt.udp.UDP(sport=ports[0], dport=ports[1], ulen=8 + len(payload), data=payload)
    return frame(source, destination, segment, **more)


def connection(client, server, ports=(40000, 443), request=b"hello", sequence=1000, vlan=None, answer=b"welcome"):
    """A handshake, a request and three more packets."""
    steps = [(True, SYN, b""), (False, SYN | ACK, b""), (True, ACK, b""), (True, ACK | PUSH, request)]
    steps += [(False, ACK, b""), (False, ACK | PUSH, answer), (True, ACK, b"")]
    frames, sent = [], {True: sequence, False: 7 * sequence}
    for number, (forward, flags, payload) in enumerate(steps, 1):
        source_port, destination_port = ports if forward else ports[::-1]
        segment = dpkt.tcp.TCP(sport=source_port, dport=destination_port, flags=flags, data=payload)
        segment.seq, segment.ack = sent[forward], sent[not forward] if flags & ACK else 0
        sent[forward] += len(payload) + bool(flags & SYN)
        frames.append(frame(*((client, server) if forward else (server, client)), segment, vlan, number))
    return frames


def dhcp_request(device, host_name, vendor=b"udhcp 1.2"):
    options = [(53, b"\x03"), (50, socket.inet_aton(device.ip)), (12, host_name), (60, vendor)]
    request = dpkt.dhcp.DHCP(chaddr=mac_bytes(device.mac), opts=options)
    return udp(End(device.mac, "0.0.0.0"), EVERYONE, (68, 67), bytes(request))


def capture(frames, link=1, start_s=1_700_000_000, step_s=0.001, writer=dpkt.pcap.Writer):
    file = io.BytesIO()
    opened = writer(file, snaplen=65535, linktype=link)
    for at, each in enumerate(frames):
        opened.writepkt(each, start_s + at * step_s)
    return file.getvalue()


def flows(*pieces, layout="packed", **settings):
    """What a reader makes of the pieces of one whole capture."""
    reader = FlowReader(FlowInput(layout=layout), FlowSettings(**settings))
    return [found for piece in (*pieces, b"") for found in reader.read(Message("tap", piece, 0, 0))]


def port_bundle(name="ports"):
    """Sure that a flow to port 443 is a plug's and one to port 554 a camera's; it cannot tell for port 955."""
    spec = FlowInput()
    weights = np.zeros((len(spec.blank()), 3), np.float32)
    weights[7, :2] = 0.04, -0.04  # the low byte of the peer's port, and the high byte below it
    weights[6, :2] = -2.5, 2.5
    weights[0, 2] = -0.05
    graph = helper.make_graph(
        [
            helper.make_node("Cast", ["row"], ["floats"], to=TensorProto.FLOAT),
            helper.make_node("MatMul", ["floats", "weights"], ["logits"]),
        ],
        "ports",
        [helper.make_tensor_value_info("row", TensorProto.UINT8, ["batch", len(weights)])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", 3])],
        [numpy_helper.from_array(weights, "weights")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    manifest = Manifest(name=name, labels=("plug", "camera", "bulb"), rungs=(LocalRung(input=spec),))
    return Bundle(manifest, (model.SerializeToString(),))
