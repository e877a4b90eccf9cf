// Preloaded into every process, because OpenGL and VA-API have no layers. It does nothing until the program binds or
// looks up one of their functions; only then is the layer loaded.
//
// The exports have a hidden symbol version. glibc binds references to it, but dlsym does not see it, so a program
// that asks whether it has OpenGL still gets the true answer.
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "libraries.h"
#include "wire.h"

#define EXPORT __attribute__((visibility("default")))
#define CALL_SITES 1021

typedef void *(*Lookup)(void *handle, const char *name);
struct symbol {
    const char *name;
    void *target;  // set if it is the same for every caller
};
struct call_site {
    struct symbol *symbol;
    void *caller, *target;
    struct call_site *next;
};

// AddressSanitizer stops unless it is the first library, lest another replace malloc. This one replaces nothing of its.
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static Lookup real_dlsym(void) {
    static Lookup known;
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17", "GLIBC_2.27", "GLIBC_2.0"};
    Lookup found = __atomic_load_n(&known, __ATOMIC_RELAXED);
    for (size_t index = 0; !found && index < sizeof versions / sizeof *versions; index++)
        __atomic_store_n(&known, found = (Lookup)dlvsym(RTLD_NEXT, "dlsym", versions[index]), __ATOMIC_RELAXED);
    return found;
}

// Sanitizers call dlsym before their own string functions work.
static bool has_prefix(const char *name, const char *prefix) {
    while (*prefix && *name == *prefix) name++, prefix++;
    return !*prefix && *name >= 'A' && *name <= 'Z';
}

static int api_of(const char *name) {
    return has_prefix(name, "gl") || has_prefix(name, "egl") ? API_OPENGL : has_prefix(name, "va") ? API_VAAPI : 0;
}

static void *traced(const char *name, void *function) {
    static void *(*known)(int, const char *, void *);
    const char *wanted = getenv(APIS_VARIABLE), *path = getenv(LAYER_VARIABLE);
    int api = api_of(name);
    if (!wanted || !path || !strstr(wanted, api == API_OPENGL ? "opengl" : "vaapi")) return function;
    __auto_type route = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
    void *layer = route ? NULL : dlopen(path, RTLD_LAZY);
    if (layer) __atomic_store_n(&known, route = real_dlsym()(layer, "gpulane_route"), __ATOMIC_RELEASE);
    return route ? route(api, name, function) : function;
}

static void *in_library(const char *path, const char *name) {
    void *library = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    void *found = library ? real_dlsym()(library, name) : NULL;
    if (library) dlclose(library);
    return found;
}

// What a library that was opened with RTLD_LOCAL sees beyond the global scope.
static void *in_scope_of(void *caller, const char *name) {
    Dl_info library;
    return dladdr(caller, &library) ? in_library(library.dli_fname, name) : NULL;
}

static void (*before_lookup)(void *library, void *caller);

// For the layer; see loaders.c.
EXPORT void gpulane_watch_lookups(void (*watcher)(void *, void *)) { __atomic_store_n(&before_lookup, watcher, __ATOMIC_RELEASE); }

// The dynamic linker takes RTLD_NEXT and RTLD_DEFAULT to be relative to the return address, so the real dlsym must be
// reached by a jump. build.py turns that optimization on, and a test checks it.
EXPORT void *dlsym(void *handle, const char *name) {
    Lookup real = real_dlsym();
    __auto_type watcher = __atomic_load_n(&before_lookup, __ATOMIC_ACQUIRE);
    if (watcher && handle != RTLD_NEXT && handle != RTLD_DEFAULT) watcher(handle, __builtin_return_address(0));
    if (handle != RTLD_NEXT && api_of(name)) {
        void *found = real(handle, name);
        if (!found && handle == RTLD_DEFAULT) found = in_scope_of(__builtin_return_address(0), name);
        if (found) {
            found = traced(name, found);
            dlerror();
            return found;
        }
    }
    return real(handle, name);
}

// Only a weak reference gets here: it would have been null.
static long absent(void) { return 0; }

// Libraries opened with RTLD_LOCAL may each bring their own OpenGL, so there the target depends on the caller.
static __attribute__((noinline)) void *find_target(struct symbol *symbol, void *caller) {
    static struct call_site *sites[CALL_SITES];
    struct call_site **bucket = &sites[(uintptr_t)caller % CALL_SITES], *site = __atomic_load_n(bucket, __ATOMIC_ACQUIRE);
    for (; site; site = site->next)
        if (site->caller == caller && site->symbol == symbol) return site->target;

    void *global = real_dlsym()(RTLD_NEXT, symbol->name);
    // The last is for a caller that jumped here, or that relies on its neighbours' libraries.
    void *function = global ?: in_scope_of(caller, symbol->name) ?: search_libraries(in_library, symbol->name);
    if (function) pin_library_of(function);
    void *target = function ? traced(symbol->name, function) : absent;
    dlerror();
    if (global) {
        __atomic_store_n(&symbol->target, target, __ATOMIC_RELEASE);
    } else if (function && (site = malloc(sizeof *site))) {
        *site = (struct call_site){symbol, caller, target, NULL};
        while (!__atomic_compare_exchange_n(bucket, &site->next, site, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) continue;
    }
    return target;
}

static inline void *target_of(struct symbol *symbol, void *caller) {
    return __atomic_load_n(&symbol->target, __ATOMIC_ACQUIRE) ?: find_target(symbol, caller);
}

#include "preloaded.inc"
