// Each work-item counts in registers, and adds what is not zero to one of ROWS rows of totals when it ends.
// hotspots.py defines ROWS, SAMPLED_GROUPS and one of the ways to add, and reads the scratch:
//     a Head; the rows; and for each sampled work-item a mark and its probes' counts.

#define COUNTERS (GPULANE_PROBES + 2 * GPULANE_SITES)  // sites are those whose bytes or space only a run can tell
#define LINE 16                                        // counters in a cache line
#define ROW ((COUNTERS + LINE) / LINE * LINE)

GPULANE_STATE(ulong counts[COUNTERS + 1];)

GPULANE_INLINE void gpulane_probe(gpulane_context *c, uint probe) { c->state.counts[probe]++; }

GPULANE_INLINE void add_bytes(gpulane_context *c, uint site, uint space, ulong bytes) {
    c->state.counts[GPULANE_PROBES + 2 * site] += space == GPULANE_GLOBAL ? bytes : 0;
    c->state.counts[GPULANE_PROBES + 2 * site + 1] += space == GPULANE_LOCAL ? bytes : 0;
}

GPULANE_INLINE void gpulane_access(gpulane_context *c, uint site, ulong address, uint bytes, uint access, uint space) {
    add_bytes(c, site, space, bytes);
}

GPULANE_INLINE void gpulane_copy(
    gpulane_context *c, uint site, ulong address, uint bytes, ulong count, ulong stride, uint access, uint space) {
    add_bytes(c, site, space, gpulane_local_id() ? 0 : bytes * count);
}

#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
GPULANE_INLINE void add_total(__global ulong *total, ulong count) { atom_add(total, count); }
#else
GPULANE_INLINE void add_total(__global ulong *total, ulong count) {
    uint low = (uint)count;
    uint high = (uint)(count >> 32) + (atomic_add((__global uint *)total, low) > ~low);
    if (high) atomic_add((__global uint *)total + 1, high);
}
#endif

// One group from each of SAMPLED_GROUPS equal stretches, at an offset that does not follow the rows of an image.
GPULANE_INLINE void sample(gpulane_context *c) {
    ulong groups = (ulong)get_num_groups(0) * get_num_groups(1) * get_num_groups(2), group = gpulane_group_id();
    uint shift = 32 - clz((uint)((groups - 1) / SAMPLED_GROUPS)), slot = (uint)(group >> shift);
    if (((uint)group ^ ((slot + 1) * 0x9E3779B1u >> 8)) & (uint)((1ul << shift) - 1)) return;
    uint lanes = *(__global uint *)c->scratch, lane = gpulane_local_id();
    if (lane >= lanes || slot >= SAMPLED_GROUPS) return;
    __global uint *own = (__global uint *)((__global ulong *)c->scratch + LINE + ROWS * ROW);
    own += (slot * lanes + lane) * (GPULANE_PROBES + 1);
    own[0] = 1;
#pragma unroll
    for (int i = 0; i < GPULANE_PROBES; i++) own[1 + i] = (uint)c->state.counts[i];
}

GPULANE_INLINE void gpulane_exit(gpulane_context *c) {
    __global ulong *row = (__global ulong *)c->scratch + LINE + (uint)gpulane_group_id() % ROWS * ROW;
    if (GPULANE_PROBES) sample(c);
#ifdef BY_WARP
    uint active, below;
    __asm__ volatile("activemask.b32 %0;" : "=r"(active));
    __asm__("mov.u32 %0, %%lanemask_lt;" : "=r"(below));
#endif
#pragma unroll
    for (int i = 0; i < COUNTERS; i++) {
        ulong count = c->state.counts[i];
#ifdef BY_WARP
        uint small = count >> 27 ? 0 : (uint)count, sum;  // 32 of these fit the sum; larger ones go by themselves
        __asm__ volatile("redux.sync.add.u32 %0, %1, %2;" : "=r"(sum) : "r"(small), "r"(active));
        count += (active & below ? 0 : sum) - (ulong)small;
#endif
        if (count) add_total(row + i, count);
    }
}
