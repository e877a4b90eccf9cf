"""Three kernels whose character is known, and an upload, in turn. Prints the seconds that its rounds took."""

import argparse
import time
import warnings

import numpy as np
import pyopencl as cl

COPY_BYTES = 2 << 30
UPLOAD_BYTES = 16 << 20
SOURCE = """
kernel void copy(global const float4 *from, global float4 *to) { to[get_global_id(0)] = from[get_global_id(0)]; }

void spin(global float *out, int steps) {
    float4 x = (float4)(0, 1, 2, 3) + get_global_id(0);
    #pragma unroll 16
    for (int i = 0; i < steps; i++) x = fma(x, 0.999f, 0.1f);
    out[get_global_id(0)] = x.x + x.y + x.z + x.w;
}
kernel void arithmetic(global float *out, int steps) { spin(out, steps); }
kernel void few_groups(global float *out, int steps) { spin(out, steps); }
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--pause", type=float, default=0, help="seconds of idleness after each command")
    parser.add_argument("--tiny", action="store_true", help="only a tiny kernel, to show the cost of a launch")
    parser.add_argument(
        "--no-upload", action="store_true", help="leave out the upload, whose time varies with the host"
    )
    arguments = parser.parse_args()

    warnings.simplefilter("ignore", cl.CompilerWarning)
    device = next(d for platform in cl.get_platforms() for d in platform.get_devices() if d.type & cl.device_type.GPU)
    context = cl.Context([device])
    queue = cl.CommandQueue(context)
    kernels = {kernel.function_name: kernel for kernel in cl.Program(context, SOURCE).build().all_kernels()}
    source, target = (cl.Buffer(context, cl.mem_flags.READ_WRITE, COPY_BYTES) for _ in range(2))
    for buffer in (source, target):
        cl.enqueue_fill_buffer(queue, buffer, np.float32(1), 0, COPY_BYTES)
    host = np.ones(UPLOAD_BYTES, np.uint8)
    commands = [
        lambda: cl.enqueue_copy(queue, source, host, is_blocking=False),
        lambda: kernels["copy"](queue, (COPY_BYTES // 16,), (256,), source, target),
        lambda: kernels["arithmetic"](queue, (device.max_compute_units * 8192,), (256,), target, np.int32(12_000)),
        lambda: kernels["few_groups"](queue, (8 * 256,), (256,), target, np.int32(300_000)),
    ][arguments.no_upload :]
    if arguments.tiny:
        commands = [lambda: kernels["copy"](queue, (1,), (1,), source, target)]
    queue.finish()
    began = time.perf_counter()
    for _ in range(arguments.rounds):
        pending = []
        for command in commands:
            pending.append(command())  # an upload's event waits for it when it is dropped
            if arguments.pause:
                queue.finish()
                time.sleep(arguments.pause)
        queue.finish()
    print(time.perf_counter() - began)


if __name__ == "__main__":
    main()
