// Every kernel takes an input, an output, and a size.

kernel void saxpy(global const float *x, global float *y, int n) {
    int i = get_global_id(0);
    if (i < n) y[i] = 0.5f * x[i] + y[i];
}

kernel void reduction(global const float *x, global float *y, int n) {
    local float sums[256];
    int own = get_local_id(0);
    float sum = 0;
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) sum += x[i];
    sums[own] = sum;
    for (int step = 128; step > 0; step >>= 1) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own < step) sums[own] += sums[own + step];
    }
    if (own == 0) y[get_group_id(0)] = sums[0];
}

kernel void branchy(global const float *x, global float *y, int n) {
    uint state = as_uint(x[get_global_id(0)]), total = 0;
    for (int i = 0; i < 64; i++) {
        state = state * 1664525u + 1013904223u;
        if (state >> 31) total += state >> 7;
        else if ((state >> 20 & 1) && total > 1000) total /= 3;
        else switch (state >> 12 & 3) {
            case 0: total ^= state; break;
            case 1: total -= i; break;
            default: total = total * 5 + 1;
        }
    }
    y[get_global_id(0)] = total;
}

#define TILE 16
kernel void gemm(global const float *x, global float *y, int n) {
    local float a[TILE][TILE], b[TILE][TILE];
    int column = get_local_id(0), row = get_local_id(1);
    float sum = 0;
    for (int tile = 0; tile < n; tile += TILE) {
        a[row][column] = x[get_global_id(1) * n + tile + column];
        b[row][column] = x[(n + tile + row) * n + get_global_id(0)];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TILE; k++) sum += a[row][k] * b[k][column];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    y[get_global_id(1) * n + get_global_id(0)] = sum;
}

kernel void transpose(global const float *x, global float *y, int n) {
    local float tile[TILE][TILE + 1];
    int column = get_local_id(0), row = get_local_id(1);
    tile[row][column] = x[get_global_id(1) * n + get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    y[(get_group_id(0) * TILE + row) * n + get_group_id(1) * TILE + column] = tile[column][row];
}

kernel void stencil(global const float *x, global float *y, int n) {
    int column = get_global_id(0), row = get_global_id(1), i = row * n + column;
    if (column == 0 || row == 0 || column == n - 1 || row == n - 1) return;
    y[i] = 0.25f * (x[i - 1] + x[i + 1] + x[i - n] + x[i + n]);
}

kernel void blur(global const float *x, global float *y, int n) {
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int down = -2; down <= 2; down++)
        for (int across = -2; across <= 2; across++)
            sum += x[clamp(row + down, 0, n - 1) * n + clamp(column + across, 0, n - 1)];
    y[row * n + column] = sum / 25;
}

kernel void mandelbrot(global const float *x, global float *y, int n) {
    float2 c = (float2)(3.0f * get_global_id(0) / n - 2, 3.0f * get_global_id(1) / n - 1.5f), z = 0;
    int turns = 0;
    while (turns < 128 && z.x * z.x + z.y * z.y < 4) {
        z = (float2)(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
        turns++;
    }
    y[get_global_id(1) * n + get_global_id(0)] = turns;
}

kernel void nbody(global const float4 *x, global float4 *y, int n) {
    float4 own = x[get_global_id(0)], force = 0;
    for (int i = 0; i < n; i++) {
        float4 apart = x[i] - own;
        float inverse = rsqrt(dot(apart, apart) + 0.01f);
        force += apart * (inverse * inverse * inverse);
    }
    y[get_global_id(0)] = force;
}

kernel void histogram(global const float *x, global uint *y, int n) {
    local uint bins[256];
    bins[get_local_id(0)] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) atomic_inc(&bins[(int)(x[i] * 255)]);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&y[get_local_id(0)], bins[get_local_id(0)]);
}

float normal(float d) {
    float k = 1 / (1 + 0.2316419f * fabs(d));
    float tail = 0.3989423f * exp(-0.5f * d * d) * k * (0.3193815f + k * (-0.3565638f + k * 1.781478f));
    return d > 0 ? 1 - tail : tail;
}

kernel void options(global const float *x, global float *y, int n) {
    int i = get_global_id(0);
    float price = 5 + 25 * x[i], d = (log(price / 15) + 0.065f) / 0.3f;
    y[i] = price * normal(d) - 14.7f * normal(d - 0.3f);
}

kernel void sparse(global const float *x, global float *y, int n) {
    uint row = get_global_id(0);
    float sum = 0;
    for (uint k = 0, length = 1 + (uint)(x[row] * 16); k < length; k++) sum += x[(row * 7 + k * 4099) & (n - 1)];
    y[row] = sum;
}

kernel void threshold(global const float *x, global float *y, int n) {
    int i = get_global_id(0);
    y[i] = x[i] > 0.5f ? x[i] : 0;
}
