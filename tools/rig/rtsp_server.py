"""GStreamer's RTSP server on loopback. It runs on Debian's own Python, which has the bindings.

Usage: rtsp_server.py PORT [--login USER:PASSWORD] [--basic] FILE...

Each file is played once to each client, at rtsp://127.0.0.1:PORT/STEM. A stem that holds "h265" is taken to be H.265.
"""

import argparse
from pathlib import Path

import gi

gi.require_versions({"Gst": "1.0", "GstRtsp": "1.0", "GstRtspServer": "1.0"})
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

parser = argparse.ArgumentParser()
parser.add_argument("port")
parser.add_argument("--login")
parser.add_argument("--basic", action="store_true")
parser.add_argument("files", nargs="+", type=Path)
arguments = parser.parse_args()

Gst.init(None)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=arguments.port, backlog=64)
permissions = GstRtspServer.RTSPPermissions()
if arguments.login:
    auth, token = GstRtspServer.RTSPAuth(), GstRtspServer.RTSPToken()
    token.set_string("media.factory.role", "viewer")
    user, password = arguments.login.split(":", 1)
    if arguments.basic:
        auth.add_basic(GstRtspServer.RTSPAuth.make_basic(user, password), token)
    else:
        auth.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
        auth.add_digest(user, password, token)
    server.set_auth(auth)
    for permission in ("access", "construct"):
        permissions.add_permission_for_role("viewer", f"media.factory.{permission}", True)
for file in arguments.files:
    codec, factory = "h265" if "h265" in file.stem else "h264", GstRtspServer.RTSPMediaFactory()
    factory.set_launch(f'( filesrc location="{file}" ! qtdemux ! rtp{codec}pay name=pay0 pt=96 config-interval=-1 )')
    factory.set_permissions(permissions)
    server.get_mount_points().add_factory(f"/{file.stem}", factory)
server.attach(None)
GLib.MainLoop().run()
