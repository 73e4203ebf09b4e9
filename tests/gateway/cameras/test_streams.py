"""Each kind of stream, from a server on loopback."""

import random
import socketserver
import ssl
import struct
import subprocess
import threading
from contextlib import closing, contextmanager
from itertools import islice

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.cameras import camera, rtsp
from gateway.cameras.camera import Camera, pictures
from gateway.cameras.decoded import DecodedPicture
from gateway.cameras.decoder import VideoDecoder
from gateway.cameras.local import VideoFile
from gateway.cameras.login import Login
from gateway.cameras.rtp import H264, H265, Assembler
from gateway.cameras.stream import CameraError, Feed
from gateway.errors import BadSample
from gateway.look.boxes import Box
from gateway.settings.camera import CameraSettings
from rig.pictures import gap
from rig.site import Site, free_port, wait_for
from rig.video import RED, HttpCamera, RtspServer, crossing, jpeg, write_video, yard

WHOLE = Box(0, 0, 320, 180)


def with_a_box(t):
    return yard(t, [(RED, 100, 60, 40, 50)])


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return [
        write_video(folder / "h264.mp4", with_a_box, 4),
        write_video(folder / "h265.mp4", with_a_box, 4, codec="libx265"),
    ]


@pytest.fixture(scope="module")
def server(clips, tmp_path_factory):
    with closing(Site(tmp_path_factory.mktemp("server"))) as site:
        yield RtspServer(site, clips, "--login", "viewer:s3cret")


def first_pictures(url, count=2, **settings):
    feed = Feed(10)
    with closing(pictures(CameraSettings(url=url, **settings), feed)) as stream:
        return list(islice(filter(None, stream), count)), feed


def assert_shows_the_box(picture):
    assert picture.size == (320, 180)
    assert gap(picture.rgb(WHOLE, picture.size), with_a_box(0)) < 4


@pytest.mark.parametrize("transport", ["tcp", "udp"])
@pytest.mark.parametrize(("stem", "codec"), [("h264", "H.264"), ("h265", "H.265")])
def test_rtsp_with_a_digest_login(server, stem, codec, transport):
    found, feed = first_pictures(server.url(stem, "viewer:s3cret"), transport=transport)
    assert_shows_the_box(found[-1])
    assert (feed.codec, feed.broken) == (codec, 0)


def test_rtsp_with_a_basic_login_from_a_file(site, clips):
    (site.folder / "password").write_text("p@ss/wörd\n")
    url = RtspServer(site, clips, "--login", "viewer:p@ss/wörd", "--basic").url("h264", "viewer")
    assert_shows_the_box(first_pictures(url, password_file=site.folder / "password")[0][-1])


@pytest.mark.parametrize(
    ("stem", "login", "words"),
    [
        ("h264", "viewer:wrong", "refuses the login"),
        ("h264", "", "needs a login"),
        ("x", "viewer:s3cret", "no stream at"),
    ],
)
def test_an_rtsp_refusal_says_what_to_do(server, stem, login, words):
    with pytest.raises(CameraError, match=words):
        first_pictures(server.url(stem, login))


def test_a_digest_login_matches_the_example_of_rfc_7616(monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda _: "f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ")
    login, nonce = Login("Mufasa", "Circle of Life"), "7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v"
    challenge = f'Digest realm="http-auth@example.org", qop="auth, auth-int", algorithm=SHA-256, nonce="{nonce}"'
    assert login.accept(['Basic realm="x"', challenge])
    expected = "753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1"
    assert f'response="{expected}"' in login.headers("GET", "/dir/index.html")["Authorization"]


@pytest.mark.parametrize(("path", "lengths"), [("snapshot?size=2", True), ("stream", True), ("stream", False)])
def test_snapshots_and_mjpeg_with_a_login(path, lengths):
    def ask_for_login(handler):
        is_known = handler.headers["Authorization"] == "Basic dmlld2VyOnMzY3JldA=="
        return not is_known and handler.answer(401, {"WWW-Authenticate": 'Basic realm="camera"'})

    with HttpCamera(lambda: jpeg(with_a_box(0)), ask_for_login, lengths) as served:
        found, feed = first_pictures(f"{served.url}/{path}", 3, username="viewer", password="s3cret")
    assert_shows_the_box(found[-1])
    assert (feed.codec, feed.broken) == ("JPEG", 0)


def test_a_certificate_is_verified_unless_that_is_turned_off(tmp_path):
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=camera"
    subprocess.run(
        [*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    with HttpCamera(lambda: jpeg(with_a_box(0)), tls=tls) as served:
        with pytest.raises(CameraError, match="not trusted"):
            first_pictures(f"{served.url}/snapshot")
        for setting in ({"ca_file": tmp_path / "cert"}, {"verify_certificate": False}):
            assert_shows_the_box(first_pictures(f"{served.url}/snapshot", 1, **setting)[0][0])


@contextmanager
def answering(reply):
    """The port of a server that gives this reply to every request."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            while self.request.recv(4096):
                self.request.sendall(reply)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@pytest.mark.parametrize(
    ("scheme", "reply", "words"),
    [
        ("rtsp", "RTSP/1.0 302 s3cret\r\nCSeq: 1\r\nLocation: rtsp://{other}/x\r\n\r\n", "redirects"),
        ("http", "HTTP/1.0 302 s3cret\r\nLocation: http://{other}/stream\r\n\r\n", "redirects"),
        (
            "http",
            "HTTP/1.0 200 OK\r\nContent-Length: 60\r\n\r\n#EXTM3U\n#EXTINF:1,\nhttp://{other}/stream\n" + "\n" * 60,
            "neither",
        ),
        ("rtsp", "HTTP/1.0 400 s3cret\r\n\r\n", "does not answer in RTSP"),
        ("http", "RTSP/1.0 400 s3cret\r\n\r\n", "does not answer in HTTP"),
        ("rtsp", "RTSP/1.0 200 OK\r\nContent-Length: 22\r\n\r\nm=video 0 RTP/AVP 26\r\n", "no H.264 or H.265"),
    ],
)
def test_a_reply_opens_no_other_address_and_is_not_quoted(scheme, reply, words):
    with (
        HttpCamera(bytes) as other,
        answering(reply.format(other=other.url.removeprefix("http://")).encode()) as port,
    ):
        other.verify_request = lambda *request: other.requests.append(request)
        with pytest.raises(CameraError, match=words) as raised:
            first_pictures(f"{scheme}://viewer:s3cret@127.0.0.1:{port}/x")
    assert not other.requests and "s3cret" not in str(raised.value)


def test_a_silent_server_is_given_up_on(monkeypatch):
    monkeypatch.setattr(rtsp, "PATIENCE_S", 0.1)
    with answering(b"") as port, pytest.raises(CameraError, match="no answer"):
        first_pictures(f"rtsp://127.0.0.1:{port}/x")


def test_only_broken_frames_are_reported(monkeypatch):
    monkeypatch.setattr(camera, "BROKEN_FOR_S", 0.2)
    with HttpCamera(lambda: b"\xff\xd8\xff junk") as served, pytest.raises(CameraError, match="only broken frames"):
        first_pictures(f"{served.url}/stream")


@pytest.mark.parametrize(
    ("url", "words"), [("/dev/video-none", "plugged in"), ("/dev/null", "no video"), ("none.mp4", "be read")]
)
def test_a_missing_device_or_file_says_so(url, words):
    with pytest.raises(CameraError, match=words):
        first_pictures(url)


def test_a_camera_reconnects_and_reports_the_loss(site, clips):
    server, delivered = RtspServer(site, clips), []
    watched = Camera(
        "gate", CameraSettings(url=server.url("h264", "viewer:s3cret") + "?pw=s3cret"), lambda _, p: delivered.append(p)
    )
    with closing(watched):
        watched.start()
        wait_for(lambda: delivered)
        server.kill()
        problem = wait_for(lambda: watched.problem)
        assert problem.startswith(f"rtsp://127.0.0.1:{server.port} ") and "s3cret" not in problem
        wait_for(lambda: delivered[-1] is None)
        server.start()
        wait_for(lambda: delivered[-1] and watched.problem is None)


@pytest.mark.parametrize(
    "url",
    [
        *("rtsp://a:12/3x@host/", "rtsp://a:3x#y@host/", "rtsp://a:3x?@host", "rtsp://a:y@3x/z@host/"),
        *("ftp://a:3x@host", "a:3x@host", "camera.lan/video?user=a&password=3x", "127.0.0.1/user=a_password=3x"),
    ],
)
def test_a_bad_url_is_refused_without_showing_its_password(url):
    with pytest.raises(ValueError, match="must") as raised:
        CameraSettings(url=url)
    assert "3x" not in raised.value.errors()[0]["msg"]


def test_nothing_listening_says_so():
    with pytest.raises(CameraError, match="refuses the connection"):
        first_pictures(f"rtsp://127.0.0.1:{free_port()}/x")


def rtp_frames(path, mark_slices=False):
    """For each frame of an H.264 file, its RTP packets."""
    number, frames = 65500, []  # the number wraps
    with av.open(str(path)) as container:
        for packet in filter(lambda packet: packet.size, container.demux()):
            frames.append([])
            units = [unit.rstrip(b"\0") for unit in bytes(packet).split(b"\0\0\1")[1:]]
            for unit in units:
                pieces = [unit[at : at + 200] for at in range(1, len(unit), 200)]
                for n, piece in enumerate(pieces):
                    is_last = n == len(pieces) - 1
                    fragment = bytes([unit[0] & 0xE0 | 28, (n == 0) << 7 | is_last << 6 | unit[0] & 0x1F]) + piece
                    marker, number = is_last and (mark_slices or unit is units[-1]), (number + 1) % 65536
                    header = struct.pack(">BBHII", 0x80, marker << 7 | 96, number, random.getrandbits(32), 1)
                    frames[-1].append(header + (fragment if len(pieces) > 1 else unit))
    return frames


def decode_each(frames, feed):
    assembler, decoder, found = Assembler(H264, 96), VideoDecoder(H264, b"", feed), {}
    for n, packets in enumerate(frames):
        for packet in packets:
            assembler.add(packet)
        for coded in assembler.take():
            decoder.add(coded)
        if frame := decoder.newest():
            found[n] = DecodedPicture(frame).grey(WHOLE, (frame.width, frame.height))
    return found


@pytest.fixture(scope="module")
def moving(tmp_path_factory):
    path = tmp_path_factory.mktemp("raw") / "moving.h264"
    return write_video(path, lambda t: yard(t, crossing(t, 0, 4)), 4, slices="2")


def test_a_late_start_and_a_lost_packet_cost_the_frames_until_the_next_key_frame(moving):
    frames = rtp_frames(moving)
    whole = decode_each(frames, Feed(10))
    del frames[23][0]
    found = decode_each([[]] * 4 + frames[4:], Feed(10))
    assert list(found) == [*range(10, 23), *range(30, 40)]
    assert all(np.array_equal(pixels, whole[n]) for n, pixels in found.items())


def test_damage_inside_a_frame_is_not_shown_and_a_malformed_extra_unit_is_harmless(moving):
    frames = rtp_frames(moving)
    frames[12][0] = frames[12][0][:20] + bytes(range(1, 40))
    assembler, decoder, shown = Assembler(H264, 96), VideoDecoder(H264, b"", Feed(10)), []
    for n, packets in enumerate(frames[:25]):
        for packet in packets:
            assembler.add(packet)
        for coded in assembler.take():
            decoder.add(coded._replace(data=b"\0\0\1\x06\x05\xf0cut short" + coded.data))
        shown += [n] * bool(decoder.newest())
    assert shown == [*range(12), *range(20, 25)]


def test_a_camera_that_marks_every_slice_is_understood(moving):
    assert len(decode_each(rtp_frames(moving, mark_slices=True), Feed(10))) >= 29


def test_key_frames_alone_can_be_decoded(moving):
    assert list(decode_each(rtp_frames(moving), Feed(10, key_frames_only=True))) == [0, 10, 20, 30]


def test_a_large_stream_is_decoded_almost_exactly_without_its_deblocking_filter(tmp_path):
    size = (1280, 720)
    path = write_video(
        tmp_path / "large.h264", lambda t: yard(t, size=size), 0.9, key_every=3, preset="superfast", bf="0", crf="20"
    )
    found = decode_each(rtp_frames(path), Feed(10))
    exact = [DecodedPicture(frame).grey(WHOLE, size) for _, frame in VideoFile(path).frames()]
    errors = [gap(found[n], pixels) for n, pixels in enumerate(exact)]
    assert errors[:4] == [0] * 4 and 0 < max(errors) < 1


def test_a_new_resolution_is_followed(moving, tmp_path):
    small = write_video(tmp_path / "small.h264", lambda t: yard(t, size=(160, 96)), 1)
    (tmp_path / "both.h264").write_bytes(moving.read_bytes() + small.read_bytes())
    found = decode_each(rtp_frames(tmp_path / "both.h264"), Feed(10))
    assert len(found) == 50 and found[49].shape == (96, 160)


@given(st.sampled_from([H264, H265]), st.lists(st.tuples(st.sampled_from([0x80, 0xB1]), st.binary(max_size=30))))
def test_no_packet_breaks_the_decoder(codec, packets):
    assembler, decoder = Assembler(codec, 96), VideoDecoder(codec, b"", Feed(10))
    for number, (flags, payload) in enumerate(packets):
        assembler.add(struct.pack(">BBHII", flags, 0x80 | 96, number, 0, 1) + payload)
    for coded in assembler.take():
        decoder.add(coded)
    assert decoder.newest() is None


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "libx264"), ("a.ts", "libx264"), ("a.avi", "mpeg4")])
def test_a_file_gives_frames_at_the_rate_asked_for(tmp_path, name, codec):
    path = write_video(tmp_path / name, with_a_box, 2, fps=15, codec=codec)
    assert [time_s for time_s, _ in VideoFile(path).pictures(5)] == pytest.approx(np.arange(10) / 5, abs=0.01)


def test_a_frame_past_the_size_limit_is_not_decoded(moving, monkeypatch):
    coded = rtp_frames(moving)
    for module in ("decoder", "local"):
        monkeypatch.setattr(f"gateway.cameras.{module}.LARGEST_FRAME_PIXELS", 10_000)
    assert not decode_each(coded, Feed(10))
    with pytest.raises(BadSample, match="none of the video's frames can be decoded"):
        list(VideoFile(moving).frames())


def test_a_playlist_is_not_followed_to_another_file(clips, tmp_path):
    (tmp_path / "clip.mp4").write_bytes(clips[0].read_bytes())
    (path := tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile clip.mp4\n")
    with pytest.raises(BadSample, match="not a video"):
        list(VideoFile(path).frames())


def test_a_device_may_be_named_by_the_socket_that_it_is_plugged_into():
    path = "/dev/v4l/by-path/platform-xhci-hcd.0-usb-0:1:1.0-video-index0"
    assert CameraSettings(url=path).address == path


def test_a_phone_s_video_is_turned_upright(tmp_path):
    stored = with_a_box(0)
    with av.open(str(tmp_path / "phone.mp4"), "w") as container:
        stream = container.add_stream("libx264", 10, options={"crf": "10"})
        stream.codec_context.height, stream.codec_context.width = stored.shape[:2]
        stream.set_display_rotation(90)  # anticlockwise
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(stored, "rgb24")), *stream.encode()])
    ((_, picture),) = VideoFile(tmp_path / "phone.mp4").pictures(5)
    assert picture.size == (180, 320)
    assert gap(picture.rgb(Box(0, 0, 180, 320), picture.size), np.rot90(stored)) < 4
