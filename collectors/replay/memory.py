"""A captured launch's arguments on a device."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl import _cl  # enqueue_copy knows only 2D and 3D images

from collectors.replay.checking import BLOCK_BYTES
from trace_store.captured_launches import CapturedArgument, CapturedLaunch, Image, contents
from trace_store.data import TraceData
from trace_store.errors import GpulaneError
from trace_store.model import Array

_Types = cl.mem_object_type


class Arguments:
    """`values` are as set_arg takes them. Arguments that overlapped in the program overlap here."""

    def __init__(self, data: TraceData, launch: CapturedLaunch, queue: cl.CommandQueue) -> None:
        self._data, self._queue, self._arguments = data, queue, launch.arguments
        self._made: dict[object, Any] = {}
        # One index for each distinct piece of memory.
        pieces = {(one.memory, one.offset, one.size, one.image): index for index, one in self._memory()[::-1]}
        self.pieces = sorted(pieces.values())
        self._before = {index: contents(data, launch.arguments[index].before) for index in self.pieces}
        self.values = [self._value(argument) for argument in launch.arguments]

    def restore(self, indices: list[int]) -> None:
        for index in indices:
            for start, block in self._blocks(index, self._before[index]):
                if image := self._arguments[index].image:
                    _cl._enqueue_write_image(self._queue, self.values[index], (0, 0, 0), image.size, block.data)
                else:
                    cl.enqueue_copy(self._queue, self.values[index], block, dst_offset=start)
                self._data.release_pages()

    def read(self, index: int, beside: Array) -> Iterator[tuple[Array, Array]]:
        """Blocks of `beside`, each with what the device has there."""
        for start, block in self._blocks(index, beside):
            found = np.empty_like(block)
            if image := self._arguments[index].image:
                _cl._enqueue_read_image(self._queue, self.values[index], (0, 0, 0), image.size, found.data)
            else:
                cl.enqueue_copy(self._queue, found, self.values[index], src_offset=start)
            yield block, found
            self._data.release_pages()

    def _memory(self) -> list[tuple[int, CapturedArgument]]:
        return [(index, one) for index, one in enumerate(self._arguments) if one.before]

    def _blocks(self, index: int, whole: Array) -> Iterator[tuple[int, Array]]:
        step = len(whole) if self._arguments[index].image else BLOCK_BYTES
        return ((start, whole[start : start + step]) for start in range(0, len(whole), step))

    def _value(self, argument: CapturedArgument) -> Any:
        match argument.kind:
            case "value":
                return argument.value
            case "local":
                return cl.LocalMemory(argument.size)
            case "sampler":
                is_normalized, addressing, filtering = np.frombuffer(argument.value, "<u4").tolist()
                return cl.Sampler(self._queue.context, bool(is_normalized), addressing, filtering)
            case "buffer":
                return self._buffer(argument)
            case "image" if argument.image:
                if (key := (argument.memory, argument.offset, argument.image)) not in self._made:
                    self._made[key] = self._image(argument, argument.image)
                return self._made[key]
        return None

    def _buffer(self, argument: CapturedArgument) -> cl.Buffer:
        # What does not overlap gets a buffer of its own, which frees it from this device's rule on alignment.
        start, end = argument.offset, argument.offset + argument.size
        related = [one for _, one in self._memory() if one.memory == argument.memory]
        for _ in related:
            for one in related:
                if one.offset < end and start < one.offset + one.size:
                    start, end = min(start, one.offset), max(end, one.offset + one.size)
        if (key := (argument.memory, start)) not in self._made:
            self._made[key] = cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, end - start)
        whole: cl.Buffer = self._made[key]
        if argument.size == end - start:
            return whole
        if (argument.offset - start) % (alignment := self._queue.device.mem_base_addr_align // 8):
            raise GpulaneError(
                f"two of its buffers overlap at {argument.offset - start:,} bytes, "
                f"and this device takes only multiples of {alignment:,}"
            )
        return whole.get_sub_region(argument.offset - start, argument.size)

    def _image(self, argument: CapturedArgument, image: Image) -> cl.Image:
        width, height, depth = image.size
        description: Any = cl.ImageDescriptor()
        description.image_type = image.type
        description.shape = (width, 1, height) if image.type == _Types.IMAGE1D_ARRAY else (width, height, depth)
        description.pitches, description.num_mip_levels, description.num_samples = (0, 0), 0, 0
        if image.type == _Types.IMAGE1D_BUFFER:
            description.buffer = self._made[description] = self._buffer(argument)
        layout = cl.ImageFormat(image.channel_order, image.channel_type)
        try:
            return cl.Image(self._queue.context, cl.mem_flags.READ_WRITE, layout, desc=description)
        except cl.Error as error:
            raise GpulaneError(
                f"this device cannot make a {width}×{height}×{depth} image of {layout}: {error}"
            ) from error
