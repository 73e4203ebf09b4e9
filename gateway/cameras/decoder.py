"""Decodes H.264 or H.265 only as far as is needed for the next picture."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress

import av
from av.video.codeccontext import VideoCodecContext

from gateway.cameras.rtp import H264, Codec, CodedFrame
from gateway.cameras.stream import LARGEST_FRAME_BYTES, LARGEST_FRAME_PIXELS, Feed

# A decoder paints over damage, which looks like motion. H.264's marks such a frame, and H.265's must be told to fail.
DECODER_OPTIONS = {"h264": {}, "hevc": {"err_detect": "explode"}}
# H.264's deblocking filter is a fifth of decoding. Without it, errors add up until the next key frame. It is left out
# only where that is soon and the stream is finely coded. A small picture must be finer, since its things are smaller.
SHORT_GROUP_FRAMES = 60
LEAST_BITS_PER_PIXEL = {1280 * 720: 0.04, 640 * 360: 0.1}  # from this many pixels up
H264_PARAMETER_SET = re.compile(rb"\0\0\x01[\x27\x47\x67]")


class VideoDecoder:
    """A decoder in which frames wait until a picture is due. Those that a key frame overtakes are never decoded."""

    def __init__(self, codec: Codec, parameter_sets: bytes, feed: Feed) -> None:
        self._codec, self._parameter_sets, self._feed = codec, parameter_sets, feed
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._in_step = False  # every frame since the last entry has been taken
        self._group_frames = self._group_bytes = self._usual_group_frames = 0  # a group runs from one reset to the next
        self._open(deblocks=True)

    @property
    def frames_to_reset(self) -> int:
        """How many frames are likely to come until the next key frame. 0 or less if one is waiting, or is overdue."""
        return 0 if len(self._waiting) >= self._group_frames else self._usual_group_frames - self._group_frames + 1

    @property
    def is_full(self) -> bool:
        return self._waiting_bytes > LARGEST_FRAME_BYTES

    def add(self, frame: CodedFrame) -> None:
        if frame.is_reset:
            self._begin_group(frame)
        self._group_frames, self._group_bytes = self._group_frames + 1, self._group_bytes + len(frame.data)
        if frame.is_reset or (frame.is_entry and self._feed.key_frames_only):
            self._waiting, self._waiting_bytes = [], 0
        if frame.is_entry:
            self._in_step = True
        elif frame.follows_loss or self._feed.key_frames_only:
            self._in_step = False
        if self._in_step:
            self._waiting.append(frame.data)
            self._waiting_bytes += len(frame.data)

    def newest(self) -> av.VideoFrame | None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        newest = None
        with suppress(av.FFmpegError):
            for newest in self._decoded(waiting):
                if newest.is_corrupt:
                    break
            else:
                return newest
        self._feed.broken += 1
        self._in_step = False
        self._context.flush_buffers()
        return None

    def _decoded(self, waiting: list[bytes]) -> Iterator[av.VideoFrame]:
        for data in waiting:
            yield from self._context.decode(av.Packet(data))
        if waiting and self._feed.key_frames_only:  # a decoder may hold frames back, to put them in order
            yield from self._context.decode(None)
            self._context.flush_buffers()

    def _begin_group(self, first: CodedFrame) -> None:
        frames, pixels = self._group_frames, self._context.width * self._context.height
        bits_per_pixel = 8 * self._group_bytes / max(frames * pixels, 1)
        self._usual_group_frames, self._group_frames, self._group_bytes = frames, 0, 0
        if self._codec is H264 and pixels:
            least_bits = next((bits for least, bits in LEAST_BITS_PER_PIXEL.items() if pixels >= least), math.inf)
            deblocks = frames > SHORT_GROUP_FRAMES or bits_per_pixel < least_bits * (1 if self._deblocks else 0.7)
            if has_sets := bool(H264_PARAMETER_SET.search(first.data, 0, 4096)):
                self._parameter_sets = b""  # those that the camera first described may be out of date
            if deblocks != self._deblocks and (has_sets or self._parameter_sets):
                self._open(deblocks)

    def _open(self, deblocks: bool) -> None:
        context = av.CodecContext.create(self._codec.decoder, "r")
        assert isinstance(context, VideoCodecContext)
        options = {"max_pixels": str(LARGEST_FRAME_PIXELS), "skip_loop_filter": "default" if deblocks else "nokey"}
        context.options = {**DECODER_OPTIONS[self._codec.decoder], **options}
        context.thread_count, context.extradata = 1, self._parameter_sets or None
        self._context, self._deblocks = context, deblocks
