// Small programs with one planted problem each, and their fixed twins: `twins CASE planted|fixed [SCALE]`.
// Each runs on the first GPU, or else the first device, and prints the nanoseconds that its work took. SCALE
// multiplies the number of turns, and the length of kernels, host work and large transfers.
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(call) do { cl_int result = (call); if (result) { fprintf(stderr, "line %d: error %d\n", __LINE__, result); exit(1); } } while (0)
#define REPEAT(count) for (int turn = 0, turns = (count) * scale; turn < turns; turn++)
#define MIB (1 << 20)

static const char *source =
    "kernel void iterate(global float *data, int steps) {\n"
    "    float x = data[get_global_id(0)];\n"
    "    for (int step = 0; step < steps; step++) x = x * 0.999f + 0.5f;\n"
    "    data[get_global_id(0)] = x; }\n";
static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static cl_program program;
static cl_kernel iterate;
static cl_mem data;
static size_t items, group;
static bool fixed, gpu;
static double scale = 1;
static long began;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void begin(void) { CHECK(clFinish(queue)); began = now(); }
static void end(void) { CHECK(clFinish(queue)); printf("%ld\n", now() - began); }
static void compute_on_host(long microseconds) { for (long until = now() + 1000 * scale * microseconds; now() < until;) {} }
static int steps_for(int microseconds) { return scale * (gpu ? 25 * microseconds : microseconds / 2); }
static size_t megabytes(int count) { return (size_t)(count * scale + 1) * MIB; }
static cl_mem new_buffer(size_t size) { return clCreateBuffer(context, CL_MEM_READ_WRITE, size, NULL, NULL); }
static void *pageable(size_t size) { return memset(malloc(size), 1, size); }

static void *pinned(size_t size) {
    cl_mem memory = clCreateBuffer(context, CL_MEM_ALLOC_HOST_PTR, size, NULL, NULL);
    return memset(clEnqueueMapBuffer(queue, memory, CL_TRUE, CL_MAP_WRITE, 0, size, 0, NULL, NULL, NULL), 1, size);
}

static cl_program build(const char *options) {
    cl_program built = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    CHECK(clBuildProgram(built, 1, &device, options, NULL, NULL));
    return built;
}

static void launch(cl_kernel kernel, cl_mem buffer, size_t global, size_t local, int steps) {
    CHECK(clSetKernelArg(kernel, 0, sizeof buffer, &buffer));
    CHECK(clSetKernelArg(kernel, 1, sizeof steps, &steps));
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, &local, 0, NULL, NULL));
}

static void work(int microseconds) { launch(iterate, data, items, group, steps_for(microseconds)); }

static void finish_each(void) {
    REPEAT(15000) {
        launch(iterate, data, 2 * group, group, 1);
        if (!fixed) CHECK(clFinish(queue));
    }
}

static void read_each(void) {
    float *residuals = pinned(MIB);
    begin();
    REPEAT(100) {
        usleep(1000 * scale);  // for the next input
        work(2000);
        CHECK(clEnqueueReadBuffer(queue, data, !fixed, 0, sizeof(float), residuals + turn, 0, NULL, NULL));
        CHECK(clFlush(queue));
    }
}

static void tiny_kernels(void) {
    int steps = 1000;
    REPEAT(gpu ? 25 : 60)
        for (int step = 0; step < (fixed ? 1 : steps); step++) launch(iterate, data, 2 * group, group, fixed ? steps : 1);
    work(30000);
}

static void tiny_transfers(void) {
    char *rows = pageable(MIB);
    size_t size = fixed ? MIB : 256;
    REPEAT(gpu ? 6 : 10) {
        for (size_t at = 0; at < MIB; at += size) CHECK(clEnqueueWriteBuffer(queue, data, CL_TRUE, at, size, rows + at, 0, NULL, NULL));
        work(500);
    }
}

static void serial_transfers(void) {
    size_t size = megabytes(gpu ? 64 : 8);
    void *batch = pinned(size);
    cl_mem inputs[] = {new_buffer(size), new_buffer(size)};
    cl_command_queue uploads = fixed ? clCreateCommandQueue(context, device, 0, NULL) : queue;
    cl_event uploaded, used[2] = {0};
    begin();
    REPEAT(100) {
        int side = turn % 2;
        CHECK(clEnqueueWriteBuffer(uploads, inputs[side], CL_FALSE, 0, size, batch, turn > 1, turn > 1 ? &used[side] : NULL, &uploaded));
        CHECK(clFlush(uploads));
        CHECK(clEnqueueBarrierWithWaitList(queue, 1, &uploaded, NULL));
        launch(iterate, inputs[side], items, group, steps_for(2500));
        if (used[side]) CHECK(clReleaseEvent(used[side]));
        CHECK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &used[side]));
        CHECK(clFlush(queue));
        CHECK(clReleaseEvent(uploaded));
    }
}

static void pageable_memory(void) {
    size_t size = megabytes(32);
    void *input = pinned(size), *output = fixed ? pinned(size) : pageable(size);
    cl_mem buffer = new_buffer(size);
    begin();
    REPEAT(80) {
        CHECK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, size, input, 0, NULL, NULL));
        CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, size, output, 0, NULL, NULL));
    }
}

static void strided_transfers(void) {
    size_t size = 4 * MIB, origin[3] = {0}, column[3] = {4, size / 4, 1};
    void *table = pinned(4 * size);
    begin();
    REPEAT(gpu ? 30 : 80) {
        CHECK(clEnqueueReadBuffer(queue, data, CL_TRUE, 0, size, table, 0, NULL, NULL));
        CHECK(fixed ? clEnqueueWriteBuffer(queue, data, CL_TRUE, 0, size, table, 0, NULL, NULL)
                    : clEnqueueWriteBufferRect(queue, data, CL_TRUE, origin, origin, column, 4, 0, 16, 0, table, 0, NULL, NULL));
    }
}

static void rebuilds(void) {
    REPEAT(gpu ? 40 : 15) {
        cl_program own = fixed ? program : build("");
        cl_kernel kernel = fixed ? iterate : clCreateKernel(own, "iterate", NULL);
        for (int pass = 0; pass < 3; pass++) launch(kernel, data, items, group, steps_for(gpu ? 50 : 1000));
        CHECK(clFinish(queue));
        if (!fixed) CHECK(clReleaseKernel(kernel) || clReleaseProgram(own));
    }
}

// It builds variants that it never runs, with an option that defeats the driver's cache. The twin builds none of them:
// PoCL takes so long over a cached build that those alone could outlast the work.
static void slow_startup(void) {
    REPEAT(fixed ? 0 : gpu ? 6 : 4) {
        char options[64];
        snprintf(options, sizeof options, "-DVARIANT=%d -DSTARTED=%ld", turn, began);
        CHECK(clReleaseProgram(build(options)));
    }
    for (int pass = 0; pass < 30; pass++) work(5000);
}

static void buffers_in_loop(void) {
    size_t size = megabytes(64);
    cl_mem kept = new_buffer(size);
    float zero = 0;
    REPEAT(gpu ? 200 : 25) {
        cl_mem scratch = fixed ? kept : new_buffer(size);
        CHECK(clEnqueueFillBuffer(queue, scratch, &zero, sizeof zero, 0, size, 0, NULL, NULL));
        for (int pass = 0; pass < 3; pass++) launch(iterate, scratch, items, group, steps_for(gpu ? 500 : 15000));
        CHECK(clFinish(queue));
        if (!fixed) CHECK(clReleaseMemObject(scratch));
    }
}

static void kernels_in_loop(void) {
    REPEAT(300) {
        cl_kernel kernel = fixed ? iterate : clCreateKernel(program, "iterate", NULL);
        launch(kernel, data, items, group, steps_for(1000));
        if (!fixed) CHECK(clReleaseKernel(kernel));
    }
}

static void leak(void) {
    REPEAT(40) {
        cl_mem scratch = new_buffer(4096);
        work(6000);
        if (fixed) CHECK(clReleaseMemObject(scratch));
    }
}

static void failed_calls(void) {
    size_t too_large = 1 << 20;
    REPEAT(50) {
        if (!fixed) clEnqueueNDRangeKernel(queue, iterate, 1, NULL, &too_large, &too_large, 0, NULL, NULL);
        work(5000);
    }
}

static void few_groups(void) {
    size_t few = gpu ? 8 * group : group, spread = fixed ? items / few : 1;
    REPEAT(20) launch(iterate, data, few * spread, group, steps_for(gpu ? 400 : 8000) * (items / few) / spread);
}

static void small_groups(void) { REPEAT(20) launch(iterate, data, items, fixed ? group : gpu ? 4 : 1, steps_for(gpu ? 2000 : 10000)); }

static void memory_bound(void) {
    size_t count = megabytes(gpu ? 128 : 4), passes = 64;
    cl_mem large = new_buffer(4 * count);
    launch(iterate, large, count, group, 1);
    begin();
    REPEAT(gpu ? 10 : 1)
        for (size_t pass = 0; pass < (fixed ? 1 : passes); pass++) launch(iterate, large, count, group, fixed ? 4 * passes : 4);
}

static void hitches(void) {
    REPEAT(60) {
        for (int pass = 0; pass < 4; pass++) work(1000);
        if (!fixed && turn % 20 == 10) work(40000);
        CHECK(clFinish(queue));
    }
}

static void host_code(void) {
    REPEAT(40) {
        if (!fixed || turn == 0) compute_on_host(8000);  // a table that never changes
        for (int pass = 0; pass < 3; pass++) work(700);
        CHECK(clFinish(queue));
    }
}

// The twin's kernel is four times faster, but the host's work hides part of the gain.
static void hidden_gain(void) {
    REPEAT(40) {
        for (int pass = 0; pass < 4; pass++) work(fixed ? 500 : 2000);
        CHECK(clFlush(queue));
        usleep(4000 * scale);
        CHECK(clFinish(queue));
    }
}

#define CASE(name) {#name, name}
static const struct { const char *name; void (*run)(void); } cases[] = {
    CASE(finish_each), CASE(read_each), CASE(tiny_kernels), CASE(tiny_transfers), CASE(serial_transfers),
    CASE(pageable_memory), CASE(strided_transfers), CASE(rebuilds), CASE(slow_startup), CASE(buffers_in_loop),
    CASE(kernels_in_loop), CASE(leak), CASE(failed_calls), CASE(few_groups), CASE(small_groups), CASE(memory_bound),
    CASE(hitches), CASE(host_code), CASE(hidden_gain),
};

static void set_up(void) {
    cl_platform_id platforms[8];
    cl_uint count;
    CHECK(clGetPlatformIDs(8, platforms, &count));
    for (cl_uint index = 0; index < count && !gpu; index++) gpu = !clGetDeviceIDs(platforms[index], CL_DEVICE_TYPE_GPU, 1, &device, NULL);
    if (!gpu) CHECK(clGetDeviceIDs(platforms[0], CL_DEVICE_TYPE_ALL, 1, &device, NULL));
    items = gpu ? MIB : 4096, group = gpu ? 256 : 64;
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, 0, NULL);
    iterate = clCreateKernel(program = build(""), "iterate", NULL);
    data = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 4 * MIB, pageable(4 * MIB), NULL);
}

int main(int count, char **arguments) {
    for (size_t index = 0; count > 2 && index < sizeof cases / sizeof *cases; index++) {
        if (strcmp(arguments[1], cases[index].name)) continue;
        fixed = !strcmp(arguments[2], "fixed");
        if (count > 3) scale = atof(arguments[3]);
        set_up();
        if (cases[index].run != slow_startup) work(10);
        begin();
        cases[index].run();
        end();
        return 0;
    }
    fputs("usage: twins CASE planted|fixed [SCALE]\n", stderr);
    return 2;
}
