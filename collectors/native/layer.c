// The entry points of an OpenCL layer (cl_loader_layers), and the routes that lead from a wrapper to its driver.
#include <dlfcn.h>

#include "hooks.h"
#include "libraries.h"

pthread_mutex_t state_lock = PTHREAD_MUTEX_INITIALIZER;
union table routes[ROUTES];
static int route_count;

static void after_fork_in_child(void) {
    reset_records_after_fork();
    reset_memory_after_fork();
    reset_harvest_after_fork();
    reset_inspection_after_fork();
    unlock();
}

static void attach(void) {
    if (attach_pool()) pthread_atfork(lock, unlock, after_fork_in_child);
}

bool start_capture(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, attach);
    return pool;
}

void *symbol_beside(void *function, const char *name) {
    void *library = pin_library_of(function);
    return library ? dlsym(library, name) : NULL;
}

EXPORT int32_t clGetLayerInfo(uint32_t parameter, size_t size, void *answer, size_t *answer_size) {
    static const uint32_t version = CL_LAYER_API_VERSION_100;
    static const char name[] = "gpulane";
    bool wants_name = parameter == CL_LAYER_NAME;
    size_t needed = wants_name ? sizeof name : sizeof version;
    if ((!wants_name && parameter != CL_LAYER_API_VERSION) || (answer && size < needed)) return CL_INVALID_VALUE;
    if (answer) memcpy(answer, wants_name ? (const void *)name : &version, needed);
    if (answer_size) *answer_size = needed;
    return CL_SUCCESS;
}

// On an error, the loader goes on without the layer.
static int32_t init_layer(uint32_t slots, void *const *target, uint32_t *own_slots, const void **own_table) {
    if (!start_capture() || !slots || !target || !own_slots || !own_table) return CL_INVALID_VALUE;
    if (slots > LOADER_SLOTS) slots = LOADER_SLOTS;
    lock();
    int route = route_count < ROUTES ? route_count++ : -1;
    if (route >= 0) memcpy(routes[route].slots, target, slots * sizeof *target);
    unlock();
    if (route < 0) return CL_OUT_OF_RESOURCES;
    pin_library_of(target[0]);  // the sweeper calls through the loader
    ADD(pool->loaded, 1);
    *own_slots = slots;
    *own_table = &entry_points[route];
    return CL_SUCCESS;
}

EXPORT int32_t clInitLayer(uint32_t slots, void *const *target, uint32_t *own_slots, const void **own_table) {
    return init_layer(slots, target, own_slots, own_table);
}

EXPORT int32_t clInitLayerWithProperties(uint32_t slots, void *const *target, uint32_t *own_slots,
                                         const void **own_table, const void *properties) {
    (void)properties;
    return init_layer(slots, target, own_slots, own_table);
}

// A route of the same loader whose `slot` is free or leads to `function` already, or else a new one.
static int extension_route(Next next, int slot, void *function) {
    size_t core = LOADER_SLOTS * sizeof(void *);
    for (int route = 0; route < ROUTES; route++) {
        if (route == route_count) memcpy(routes[route_count++].slots, next, core);
        void **place = &routes[route].slots[slot];
        if (memcmp(routes[route].slots, next, core) || (*place && *place != function)) continue;
        if (!*place) *place = function;
        return route;
    }
    return -1;
}

void *route_extension(Next next, const char *name, void *function) {
    if (!function || !name) return function;
    for (int slot = 0; slot < FUNCTION_SLOTS; slot++) {
        if (function_apis[slot] != API_OPENCL || strcmp(name, function_names[slot])) continue;
        // For these, loaders hand out their own exports, which come through the layer anyway.
        if (slot < LOADER_SLOTS) return function;
        lock();
        int route = extension_route(next, slot, function);
        unlock();
        if (route >= 0) return entry_points[route].slots[slot];
    }
    if (!strncmp(name, "clEnqueue", strlen("clEnqueue"))) intern_text(NOTE_UNTRACED, name, strlen(name));
    return function;
}

// The other APIs have no table to share, so each function has its own routes. What is not traced comes back as it is.
void *route_function(int api, const char *name, void *function) {
    for (int slot = LOADER_SLOTS; function && name && slot < FUNCTION_SLOTS; slot++) {
        if (function_apis[slot] != api || !entry_points[0].slots[slot] || strcmp(name, function_names[slot])) continue;
        for (int route = 0; route < ROUTES; route++) {
            void *found = NULL, *entry = entry_points[route].slots[slot];
            if (function == entry) return entry;
            __atomic_compare_exchange_n(&routes[route].slots[slot], &found, function, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
            if (!found || found == function) return entry;
        }
    }
    return function;
}

// For the preloaded library.
EXPORT void *gpulane_route(int api, const char *name, void *function) {
    return start_capture() ? route_function(api, name, function) : function;
}
