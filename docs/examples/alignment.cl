// Which lines of a kernel touch global memory away from a 16-byte boundary, and how far away?

GPULANE_STATE(uint accesses;)

GPULANE_BUFFER(ulong, unaligned, GPULANE_SITES)
GPULANE_BUFFER(uint, remainders, GPULANE_SITES, 16)
GPULANE_BUFFER(uint, busiest_item, 1)

void gpulane_access(gpulane_context *c, uint site, ulong address, uint bytes, uint access, uint space)
{
    if (space != GPULANE_GLOBAL)
        return;
    c->state.accesses++;
    atomic_inc(gpulane_buffer(c, remainders) + 16 * site + address % 16);
    if (address % min(bytes, 16u))
        gpulane_add64(gpulane_buffer(c, unaligned) + site, 1);
}

void gpulane_exit(gpulane_context *c)
{
    atomic_max(gpulane_buffer(c, busiest_item), c->state.accesses);
}
