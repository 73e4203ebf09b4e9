"""What the default network's samples hold: outlines of payloads, and the model names that a device announces."""

import ssl
import struct
from itertools import accumulate
from operator import xor

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.inputs.flow.encoding import HEADER, decode
from gateway.inputs.flow.spec import FlowInput
from rig.packets import CAMERA, CLOUD, PHONE, PLUG, ROUTER, End, capture, connection, dhcp_request, flows, udp

MDNS = End("01:00:5e:00:00:fb", "224.0.0.251")
SSDP = End("01:00:5e:7f:ff:fa", "239.255.255.250")
LATER = connection(PLUG, CLOUD, (40999, 8883))


def samples(frames):
    return flows(capture(frames), layout="outline")


def outlines(frames):
    return b"".join(packet[HEADER.size :] for packet in decode(samples(frames)[0].data).packets)


def names(frames):
    """What the plug has announced, as a flow that comes well after these carries it."""
    found = flows(capture(frames), capture(LATER, start_s=1_700_000_060), layout="outline")
    return set(decode(found[-1].data).names)


def sent(request, port=80):
    return connection(PLUG, CLOUD, (40000, port), request)


def answered(request, answer, port=80):
    return connection(PHONE, PLUG, (40000, port), request, answer=answer)


def labels(*parts):
    return b"".join(bytes([len(part)]) + part for part in parts)


def mdns(instance, text, flags=0x8400):
    owner = labels(instance, b"_hap", b"_tcp", b"local", b"")
    record = owner + struct.pack("!HHIH", 16, 1, 120, len(text) + 1) + labels(text)
    return [udp(PLUG, MDNS, (5353, 5353), struct.pack("!6H", 0, flags, 0, 1, 0, 0) + record)]


def ssdp(message):
    return [udp(PLUG, SSDP, (40000, 1900), message)]


def kasa(text):
    return bytes(accumulate(text, xor, initial=0xAB))[1:]


def edimax(text):
    return b">" + bytes((byte >> 2 | byte << 6) & 0xFF for byte in text[1:])


def client_hello(server):
    outgoing = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=server)
    with pytest.raises(ssl.SSLWantReadError):
        client.do_handshake()
    return outgoing.read()


PRIVATE = {
    "a key in a header": lambda secret: sent(b"GET /up HTTP/1.1\r\nAuthorization: Basic %s==\r\n\r\n" % secret),
    "a query": lambda secret: sent(b"GET /join?ssid=%s HTTP/1.1\r\n\r\n" % secret),
    "a key in a path": lambda secret: answered(b"GET /api/%s7/lights HTTP/1.1\r\n\r\n" % secret, b""),
    "a password in a URL": lambda secret: sent(b"PLAY rtsp://admin:%s@camera/live RTSP/1.0\r\n\r\n" % secret, 554),
    "a body": lambda secret: sent(b"POST /wifi HTTP/1.1\r\n\r\nhost: %s\nserver: %s" % (secret, secret)),
    "JSON": lambda secret: sent(b'{"id":"%s"}' % secret, 7000),
    "a command": lambda secret: sent(b"PASS %s\r\n" % secret, 21),
    "an MQTT login": lambda secret: sent(b"\x10\x30\0\x04MQTT\x04\xc2\0<" + secret.ljust(40), 1883),
    "the peer's message": lambda secret: answered(secret, b"", 23),
    "a service's name": lambda secret: mdns(secret, b"room=" + secret),
}


@pytest.mark.parametrize("frames", PRIVATE.values(), ids=PRIVATE)
def test_keys_and_owners_names_are_not_in_a_sample(frames):
    assert samples(frames(b"AnnasHomeWiFi"))[0].data == samples(frames(b"cGFzcwdvcmQxy"))[0].data


def test_another_unit_on_another_network_gives_the_same_bytes():
    def traffic(device, name, serial, port):
        request = f"GET /{serial}/state?mac={device.mac} HTTP/1.1\r\nHost: {device.ip}\r\n\r\n".encode()
        frames = [
            dhcp_request(device, name),
            udp(device, ROUTER, (port, 53), struct.pack("!H10x", port) + labels(b"cloud", b"example", b"")),
            udp(device, PHONE, (9999, port), kasa(b'{"system":{}}')),
            *connection(device, CLOUD, (port, 80), request),
            *connection(device, CLOUD, (port, 443), client_hello("cloud.example")),
        ]
        return [msgspec.structs.replace(decode(sample.data), start_s=0.0) for sample in samples(frames)]

    here = traffic(PLUG, b"HS110-kitchen", "221517K0101769", 40000)
    assert here == traffic(End("50:c7:bf:12:34:5e", "10.200.13.144"), b"HS110-annas-room", "99K88", 40123)
    assert [(flow.maker.hex(), flow.names) for flow in here] == [("50c7bf", (b"HS110",))] * 5


@pytest.mark.parametrize(
    ("frames", "kept"),
    [
        (sent(b"GET /dst?a=b HTTP/1.1\r\nHost: tz.example\r\nUser-Agent: Wget\r\n\r\n"), b"GET /dst tz.example Wget"),
        (sent(client_hello("api.example.net"), 443), b"api.example.net"),
        ([udp(PLUG, ROUTER, (40000, 53), bytes(12) + labels(b"api", b"example", b""))], b"\x03api\x07example"),
        (mdns(b"Lamp", b"a=b"), b"_hap"),
        (answered(b"GET /lights HTTP/1.1\r\n\r\n", b""), b"GET /lights"),
    ],
)
def test_servers_paths_and_services_are_kept(frames, kept):
    assert kept in outlines(frames)


SYSINFO = kasa(b'{"system":{"get_sysinfo":{"alias":"Lamp","model":"HS110(US)"}}}')


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        ([dhcp_request(PLUG, b"DCS-935L")], {b"935L"}),
        (ssdp(b"NOTIFY * HTTP/1.1\r\nUSN: uuid:Socket-1_0-22K01::urn:Belkin:device:plug:1"), {b"SOCKET", b"PLUG"}),
        (mdns(b"Lamp", b"md=Chromecast"), {b"CHROMECAST"}),
        (sent(b"GET /fw?model=DCH-S220_A HTTP/1.1\r\n\r\n"), {b"DCHS220", b"S220"}),
        (answered(b"GET /setup.xml HTTP/1.1\r\n\r\n", b"<modelName>Insight</modelName>"), {b"INSIGHT"}),
        ([udp(PLUG, PHONE, (9999, 40000), SYSINFO)], {b"HS110"}),
        (answered(b"?", struct.pack("!I", len(SYSINFO)) + SYSINFO, 9999), {b"HS110"}),
        ([udp(PLUG, CLOUD, (40000, 8765), edimax(b'<param><model value="SP-1101W" />'))], {b"SP1101W", b"1101W"}),
    ],
    ids=["DHCP", "SSDP", "mDNS", "HTTP", "UPnP after five packets", "Kasa on UDP", "Kasa on TCP", "Edimax"],
)
def test_a_model_name_goes_with_the_devices_later_flows(frames, expected):
    assert names(frames) == expected


@pytest.mark.parametrize(
    "frames",
    [
        ssdp(b"M-SEARCH * HTTP/1.1\r\nST: urn:Belkin:device:insight:1\r\n\r\n"),
        mdns(b"DCH-S220", b"md=Siren", flags=0),
        answered(b"GET / HTTP/1.1\r\nUser-Agent: SM-N7505\r\n\r\n", b'{"lights": [{"modelid": "LWB006"}]}'),
        sent(b'\x30\x20{"model":"HS110"}', 1883),
        ssdp(b"NOTIFY * HTTP/1.1\r\nUSN: uuid:2F402F80-DA50-B123-8824AB12::urn:schemas-upnp-org:device:Basic:1"),
        [dhcp_request(CAMERA, b"DCS-935L")],
    ],
    ids=["a search", "a query", "a hub's list", "a hub's report", "a UUID", "another device"],
)
def test_a_name_that_is_not_the_devices_own_model_is_ignored(frames):
    assert names(frames) == set()


def test_a_device_keeps_only_its_latest_names():
    kept = names([udp(PLUG, CLOUD, (40000, 2000 + n), b"AB%d" % (100 + n)) for n in range(50)])
    assert kept == {b"AB%d" % number for number in range(142, 150)}


@pytest.mark.parametrize("own_port", [33000, 60000])
def test_a_connection_to_the_internet_that_began_earlier_keeps_its_servers_port(own_port):
    (sample,) = samples(connection(PLUG, CLOUD, (own_port, 50443))[2:])
    assert HEADER.unpack_from(decode(sample.data).packets[0])[5] == 50443


@given(
    st.sampled_from([b"", b"\0\0", b"\x16\x03\x01\0\0\x01", b"GET ", b"HTTP/1.1 200", b"?"]),
    st.binary(max_size=120),
    st.sampled_from([53, 67, 80, 123, 5353, 8765, 9999]),
)
def test_any_payload_gives_a_tensor(start, noise, port):
    spec, payload = FlowInput(layout="outline"), start + noise
    found = samples([udp(PLUG, CLOUD, (40000, port), payload), *answered(payload, payload, 9999)])
    assert [spec.decode(sample.data).shape for sample in found] == [spec.blank().shape] * 2


@pytest.mark.parametrize(("made_for", "read_by"), [("outline", "packed"), ("outline", "hex"), ("packed", "outline")])
def test_a_cloud_model_of_another_layout_can_read_a_sample(made_for, read_by):
    (sample,) = flows(capture(sent(b"hello")), layout=made_for)
    assert FlowInput(layout=read_by).decode(sample.data).any()
