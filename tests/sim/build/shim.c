/* The exported symbols of one release. Each resolves to its function in the simulator's core when it is looked up,
   so the shim needs no signatures. The build script defines VERSION and CORE, and appends the EXPORT lines. */
#include <dlfcn.h>
#include <stdio.h>

typedef void (*function)(void);
static function (*lookup)(unsigned version, const char *name);

__attribute__((constructor)) static void open_core(void) {
    void *core = dlopen(CORE, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (core)
        *(void **)&lookup = dlsym(core, "cuda_safe_sim_lookup");
    if (!lookup)
        fprintf(stderr, "cannot start the simulated CUDA driver: %s\n", dlerror());
}

static function find(const char *name) { return lookup ? lookup(VERSION, name) : NULL; }

/* Runs after the program's own exit handlers, which may still call the driver. */
__attribute__((destructor)) static void report(void) {
    function at_exit = find("cudaSimExit");
    if (at_exit)
        at_exit();
}

#define EXPORT(name)                                             \
    static function resolve_##name(void) { return find(#name); } \
    void name(void) __attribute__((ifunc("resolve_" #name)));

EXPORT(cudaSimConnect)
