"""Decodes H.264 or H.265 only as far as is needed for the next picture."""

import av
from av.video.codeccontext import VideoCodecContext

from gateway.cameras.rtp import Codec, CodedFrame
from gateway.cameras.stream import LARGEST_FRAME_BYTES, LARGEST_FRAME_PIXELS, Feed

# With `explode`, a damaged frame is an error. Otherwise the decoder paints over the damage, which looks like motion.
DECODER_OPTIONS = {"err_detect": "explode", "max_pixels": str(LARGEST_FRAME_PIXELS), "threads": "1"}


class Decoder:
    """A decoder in which frames wait until a picture is due. Those that a key frame overtakes are never decoded."""

    def __init__(self, codec: Codec, parameter_sets: bytes, feed: Feed) -> None:
        context = av.CodecContext.create(codec.decoder, "r")
        assert isinstance(context, VideoCodecContext)
        context.options, context.thread_count = dict(DECODER_OPTIONS), 1
        context.extradata = parameter_sets or None
        self._context, self._feed = context, feed
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        self._in_step = False  # every frame since the last entry has been taken

    @property
    def is_full(self) -> bool:
        return self._waiting_bytes > LARGEST_FRAME_BYTES

    def add(self, frame: CodedFrame) -> None:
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
        frames: list[av.VideoFrame] = []
        try:
            for data in waiting:
                frames = self._context.decode(av.Packet(data))[-1:] or frames
            if waiting and self._feed.key_frames_only:  # a decoder may hold frames back, to put them in order
                frames = self._context.decode(None)[-1:] or frames
                self._context.flush_buffers()
            if not (frames and frames[0].is_corrupt):
                return frames[0] if frames else None
        except av.FFmpegError:
            pass
        self._feed.broken += 1
        self._in_step = False
        self._context.flush_buffers()
        return None
