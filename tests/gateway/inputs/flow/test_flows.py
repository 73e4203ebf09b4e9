import contextlib
import struct
import subprocess
from dataclasses import replace
from ipaddress import ip_address
from itertools import pairwise

import dpkt
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.errors import BadSample
from gateway.inputs.flow.capture import CaptureParser
from gateway.inputs.flow.encoding import HEADER, decode
from gateway.inputs.flow.reader import FlowReader
from gateway.inputs.flow.settings import FlowSettings
from gateway.inputs.flow.spec import FlowInput
from gateway.inputs.sample import Message, Refusal, Sample
from rig.packets import CAMERA, CLOUD, PHONE, PLUG, ROUTER, End, capture, connection, dhcp_request, flows, udp

TRAFFIC = [dhcp_request(PLUG, b"HS110"), *connection(PLUG, CLOUD), *connection(CLOUD, CAMERA, (50000, 554))]


def devices(frames, **settings):
    return [sample.device for sample in flows(capture(frames), **settings)]


def timeless(sample):
    return msgspec.msgpack.encode(msgspec.structs.replace(decode(sample.data), start_s=0.0))


def data(*pieces):
    return [timeless(sample) for sample in flows(*pieces)]


def payloads(frames):
    return [packet[HEADER.size :] for packet in decode(data(capture(frames))[0]).packets]


# Formats


@pytest.mark.parametrize("form", ["nsecpcap", "pcapng"])
def test_wiresharks_formats_give_the_same_flows(form):
    command = ["editcap", "-F", form, "-", "-"]
    converted = subprocess.run(command, input=capture(TRAFFIC), capture_output=True, check=True).stdout
    assert data(converted) == data(capture(TRAFFIC))


def test_big_endian_pcap_gives_the_same_flows():
    records = [struct.pack(">IIII", 5, at, len(frame), len(frame)) + frame for at, frame in enumerate(TRAFFIC)]
    assert data(struct.pack(">IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1) + b"".join(records)) == data(capture(TRAFFIC))


def test_pcapng_may_mix_sections_byte_orders_links_and_simple_packets():
    def block(order, kind, body):
        body += bytes(-len(body) % 4)
        return struct.pack(order + "II", kind, len(body) + 12) + body + struct.pack(order + "I", len(body) + 12)

    def section(order, *links):
        head = block(order, 0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1))
        return head + b"".join(block(order, 1, struct.pack(order + "HHI", link, 0, 0)) for link in links)

    first, second = udp(PLUG, CLOUD), udp(CAMERA, CLOUD)[14:]
    file = section(">", 1) + block(">", 3, struct.pack(">I", len(first)) + first) + section("<", 1, 101)
    file += block("<", 6, struct.pack("<IIIII", 1, 0, 0, len(second), len(second)) + second)
    assert [sample.device for sample in flows(file)] == [PLUG.mac, CAMERA.ip]


@pytest.mark.parametrize(
    ("link", "relink", "device"),
    [
        (1, lambda f: f[:12] + b"\x88\xa8\0\x05\x81\0\0\x07" + f[12:], PLUG.mac),
        (1, lambda f: f + bytes(20), PLUG.mac),
        (113, lambda f: b"\0\0\0\x01\0\x06" + f[6:12] + b"\0\0" + f[12:], PLUG.mac),
        (276, lambda f: f[12:14] + b"\0\0\0\0\0\x02\0\x01\0\x06" + f[6:12] + b"\0\0" + f[14:], PLUG.mac),
        (101, lambda f: f[14:], PLUG.ip),
    ],
    ids=["two tags", "padding", "cooked", "cooked 2", "raw"],
)
def test_the_link_does_not_change_a_flow(link, relink, device):
    frames = connection(PLUG, CLOUD)
    (sample,) = flows(capture(map(relink, frames), link))
    assert ([timeless(sample)], sample.device, sample.address) == (data(capture(frames)), device, PLUG.ip)


@given(st.lists(st.integers(1, 1500), max_size=20), st.sampled_from([dpkt.pcap.Writer, dpkt.pcapng.Writer]))
def test_a_capture_may_be_cut_into_pieces_anywhere(cuts, writer):
    whole = capture(TRAFFIC, writer=writer)
    edges = sorted({0, len(whole), *(cut for cut in cuts if cut < len(whole))})
    assert data(*(whole[start:end] for start, end in pairwise(edges))) == data(whole)


def test_a_flow_may_span_files_whether_sent_apart_or_joined():
    first, second = capture(TRAFFIC[:3]), capture(TRAFFIC[3:], start_s=1_700_000_001)
    assert data(first, second) == data(first + second) == data(capture(TRAFFIC))


def test_a_recording_sent_again_is_classified_again():
    recording = capture(TRAFFIC, step_s=0.2)
    assert data(recording, recording) == 2 * data(recording)


def test_a_cut_off_capture_gives_what_it_holds_and_says_so():
    *samples, refusal = flows(capture(TRAFFIC)[:-10])
    assert list(map(timeless, samples)) == data(capture(TRAFFIC))
    assert "cut off" in str(refusal.error)


def test_after_a_lost_piece_nothing_is_read_until_a_file_header():
    reader, whole = FlowReader(FlowInput(), FlowSettings()), capture(connection(PLUG, CLOUD))
    assert not list(reader.read(Message("tap", whole[:50], 0, 0)))
    reader.interrupt()
    with pytest.raises(BadSample, match="file header"):
        list(reader.read(Message("tap", whole[90:], 0, 0)))
    assert len(list(reader.read(Message("tap", whole, 0, 0)))) == 1


def test_an_absurd_length_is_refused_and_not_waited_for():
    with pytest.raises(BadSample, match="damaged at byte 24"):
        list(CaptureParser().feed(capture([]) + b"\xf0" * 16))


@given(
    st.lists(st.tuples(st.integers(0, 10_000), st.integers(0, 255)), min_size=1, max_size=30),
    st.sampled_from([dpkt.pcap.Writer, dpkt.pcapng.Writer]),
)
def test_damage_gives_flows_or_a_refusal(changes, writer):
    damaged = bytearray(capture(TRAFFIC, writer=writer))
    for at, value in changes:
        damaged[at % len(damaged)] = value
    with contextlib.suppress(BadSample):
        for found in flows(bytes(damaged)):
            assert isinstance(found, Refusal) or FlowInput().decode(found.data).shape == FlowInput().blank().shape


@given(st.binary(max_size=80), st.integers(12, 70), st.sampled_from([53, 67, 443, 5353]), st.booleans())
def test_any_frame_gives_a_flow_or_nothing(noise, at, port, ipv6):
    ends = (End(PLUG.mac, "fd00::2"), End(ROUTER.mac, "2600::1")) if ipv6 else (PLUG, CLOUD)
    frame = udp(*ends, (68, port), bytes(240) + noise)
    for found in flows(capture([frame[:at] + noise, frame])):
        assert isinstance(found, Sample)
        assert FlowInput(layout="hex").decode(found.data).max() < 16


# The table


def test_a_flow_is_its_first_five_packets_once():
    (sample,) = flows(capture(connection(PLUG, CLOUD)))
    assert [packet[3] for packet in decode(sample.data).packets] == [0x02, 0x12, 0x10, 0x18, 0x10]
    assert not sample.midstream


def test_a_flow_without_its_start_is_marked():
    (sample,) = flows(capture(connection(PLUG, CLOUD)[2:]))
    assert (sample.midstream, sample.device) == (True, PLUG.mac)


def test_a_quiet_connection_counts_once_the_device_speaks():
    frames = connection(PLUG, CLOUD)
    assert [sample.device for sample in flows(capture([frames[4], frames[6]], step_s=30))] == [PLUG.mac]


def test_a_mirror_ports_copies_count_once():
    inside, outside = connection(PLUG, CLOUD, vlan=10), connection(replace(PLUG, ttl=63), CLOUD, vlan=99)
    for copies in (inside, outside, connection(PLUG, CLOUD)):
        mirrored = [frame for pair in zip(inside, copies, strict=True) for frame in pair]
        assert data(capture(mirrored)) == data(capture(inside))


def test_ports_that_are_used_again_are_a_new_flow():
    assert len(devices(connection(PLUG, CLOUD) + connection(PLUG, CLOUD, sequence=5000))) == 2
    assert len(flows(capture([udp(PLUG, CLOUD)] * 2, step_s=60))) == 1
    assert len(flows(capture([udp(PLUG, CLOUD)] * 2, step_s=200))) == 2


def test_a_short_flow_is_given_up_on_when_the_capture_falls_silent():
    reader = FlowReader(FlowInput(), FlowSettings())
    assert not list(reader.read(Message("tap", capture([udp(PLUG, CLOUD)]), 0, 100)))
    assert not list(reader.expire(109))
    assert len(list(reader.expire(111))) == 1


def test_a_full_table_forgets_old_flows_and_loses_no_new_one():
    reader = FlowReader(FlowInput(), FlowSettings(max_flows=64))
    scan = capture([udp(PLUG, CLOUD, (40000, port)) for port in range(2000, 3000)])
    assert len([*reader.read(Message("tap", scan, 0, 0)), *reader.end("tap")]) == 1000
    assert reader.status()["flows_forgotten"] >= 1000 - 64


# Crediting


def test_a_flow_goes_to_the_local_device_whichever_end_opened_it():
    assert devices(connection(PLUG, CLOUD) + connection(CLOUD, CAMERA)) == [PLUG.mac, CAMERA.mac]
    assert devices(connection(PHONE, CAMERA)) == [CAMERA.mac]


def test_the_router_is_never_the_device():
    lookup = [udp(PLUG, ROUTER, (40000, 53)), udp(ROUTER, PLUG, (53, 40000))]
    offer = [udp(ROUTER, CAMERA, (67, 68))]
    assert devices(lookup + offer) == [PLUG.mac]
    assert devices(connection(ROUTER, CAMERA) + connection(PLUG, ROUTER, (40001, 80))) == [CAMERA.mac, PLUG.mac]
    odd = End(ROUTER.mac, "192.168.1.77")
    assert devices(connection(PLUG, odd), routers=[odd.ip]) == [PLUG.mac]


def test_a_scan_of_empty_addresses_invents_no_devices():
    assert devices([udp(CLOUD, End(PLUG.mac, f"192.168.1.{n}")) for n in range(2, 50)]) == []


def test_a_local_server_does_not_take_its_clients_flows():
    clients = [End(f"02:00:00:00:00:{n:02x}", f"192.168.1.{n}") for n in range(100, 110)]
    credited = devices([frame for client in clients for frame in connection(client, PHONE, (40000, 1883))])
    assert credited[3:] == [client.mac for client in clients[3:]]


def test_local_networks_are_a_setting():
    public = End(PLUG.mac, "130.1.2.3")
    assert devices(connection(public, CLOUD)) == []
    assert devices(connection(public, CLOUD), local_networks=["130.1.0.0/16"]) == [PLUG.mac]


def test_a_devices_public_ipv6_address_is_its_own():
    public, remote = End(PLUG.mac, "2a02:1::20"), End(ROUTER.mac, "2600::1", 55)
    assert devices(connection(PLUG, CLOUD) + connection(public, remote)) == [PLUG.mac] * 2


@pytest.mark.parametrize("ttl", [63, 64])
def test_devices_behind_a_router_are_told_apart_by_vlan_and_address(ttl):
    places = [(10, "10.1.0.5"), (20, "10.1.0.5"), (20, "10.1.0.6")]
    frames = [frame for vlan, ip in places for frame in connection(End(ROUTER.mac, ip, ttl), CLOUD, vlan=vlan)]
    assert devices(frames) == ["vlan10-10.1.0.5", "vlan20-10.1.0.5", "vlan20-10.1.0.6"]


def test_a_device_that_moves_keeps_its_name():
    assert devices(connection(PLUG, CLOUD) + connection(replace(PLUG, ip="192.168.1.99"), CLOUD)) == [PLUG.mac] * 2


@pytest.mark.parametrize(("other", "last"), [("192.168.20.3", PLUG.mac), ("192.168.1.99", PLUG.ip)])
def test_a_second_address_in_use_is_another_device_only_within_the_subnet(other, last):
    turns = [PLUG, replace(PLUG, ip=other), PLUG]
    frames = [frame for at, end in enumerate(turns) for frame in connection(end, CLOUD, (40000 + at, 443))]
    assert devices(frames) == [PLUG.mac, PLUG.mac, last]


def test_a_device_with_no_lease_yet_has_the_address_that_it_asked_for():
    assert flows(capture([dhcp_request(PLUG, b"plug")]))[0].address == PLUG.ip


# The encoding


def test_another_unit_on_another_network_gives_the_same_bytes():
    def traffic(device, cloud, name, serial, port, vlan):
        digits = device.mac.replace(":", "").upper()
        request = f"GET /{serial}?mac={device.mac}&id={digits}&ip={device.ip}&ssid=HS110-{digits[-4:]}".encode()
        announcement = bytes(12) + bytes([len(name)]) + name + b"\x05local\x00"
        return [
            dhcp_request(device, name),
            udp(device, End("01:00:5e:00:00:fb", "224.0.0.251"), (5353, 5353), announcement, vlan=vlan),
            *connection(device, cloud, (port, 80), request, sequence=port, vlan=vlan),
        ]

    here = traffic(PLUG, CLOUD, b"HS110-kitchen", "221517K0101769", 40000, None)
    other = End("50:c7:bf:12:34:5e", "10.200.13.144")
    there = traffic(other, End("02:00:00:00:00:01", "8.8.4.4", 117), b"HS110-annas-room", "993411K88120", 40123, 7)
    assert len(data(capture(here))) == 3
    assert data(capture(here)) == data(capture(there))


def test_an_announcement_loses_a_compressed_host_name_and_every_address():
    def announced(name, ipv4, ipv6):
        def record(owner, kind, value):
            return owner + struct.pack("!HHIH", kind, 0x8001, 120, len(value)) + value

        host = bytes([len(name)]) + name + b"\xc0\x17"  # "local" is at byte 23
        message = bytes(12) + record(b"\x05_http\x04_tcp\x05local\x00", 12, b"\x06Webcam\xc0\x0c")
        message += record(host, 1, ip_address(ipv4).packed) + record(host, 28, ip_address(ipv6).packed)
        return payloads([udp(PLUG, End("01:00:5e:00:00:fb", "224.0.0.251"), (5353, 5353), message)])[0]

    here = announced(b"HS110-kitchen", "10.10.10.58", "fe80::7c87:61ff:feac:650a")
    assert here == announced(b"HS110-annas-room", "172.16.4.9", "2001:db8::17")
    assert (b"HS110" in here, b"Webcam" in here) == (True, True)


def test_what_names_a_model_is_kept():
    assert payloads(connection(PLUG, CLOUD, request=b"DCS-935L udhcp 1.22.1"))[3] == b"DCS-935L udhcp 1.22.1"
    introductions = [
        decode(each).introduction for each in data(capture([dhcp_request(PLUG, b"HS110(EU)"), *TRAFFIC[1:]]))
    ]
    assert [b"HS110" in each for each in introductions] == [True, False, True]  # the camera's flow is the second


def test_a_devices_long_message_goes_with_its_later_flows():
    registration = connection(PLUG, CLOUD, request=b"model=SP2101 ".ljust(300))
    later = [*connection(CAMERA, CLOUD), *connection(PLUG, CLOUD, (40001, 443))]
    assert [decode(each).recent[:5] for each in data(capture(registration + later))] == [b"", b"", b"model"]


def test_the_papers_encoding_is_squares_of_hexadecimal_digits():
    (sample,) = data(capture([udp(PLUG, CLOUD, payload=b"\xab" * 1400)]))
    squares = FlowInput(layout="hex").decode(sample)
    assert squares.shape == (5, 56, 56)
    assert squares[0].ravel()[2 * HEADER.size :][:2802].tolist() == [0xA, 0xB] * 1400 + [0, 0]
    assert not squares[1:].any()


@pytest.mark.parametrize("bad", [b"", b"\xff\xd8\xff", b"\x94\xc4\x00\xc4\x00\x90\x00"])
def test_bytes_that_are_no_flow_are_refused(bad):
    with pytest.raises(BadSample, match="not an encoded flow"):
        FlowInput().decode(bad)
