/* The exported symbols of one release. Each resolves to its function in the simulator's core when it is looked up,
   so the shim needs no signatures. The build script defines VERSION, BUILD and DEPS, and appends the EXPORT lines. */
#include <dirent.h>
#include <dlfcn.h>
#include <fnmatch.h>
#include <stdio.h>

#define CORE "libcuda_safe_sim"

typedef void (*function)(void);
static function (*lookup)(unsigned version, const char *name);

static int open_core(const char *file) {
    void *core = dlopen(file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    *(void **)&lookup = core ? dlsym(core, "cuda_safe_sim_lookup") : NULL;
    return lookup != NULL;
}

/* From a registry or git, the core has a hash in its name, and only the one of this build knows this build's folder. */
static int open_hashed_core(void) {
    DIR *folder = opendir(DEPS);
    int found = 0;
    for (struct dirent *entry; folder && !found && (entry = readdir(folder));) {
        char file[sizeof DEPS + sizeof entry->d_name];
        snprintf(file, sizeof file, "%s/%s", DEPS, entry->d_name);
        found = fnmatch(CORE "-*.so", entry->d_name, 0) == 0 && open_core(file) && lookup(VERSION, BUILD);
    }
    if (folder)
        closedir(folder);
    return found;
}

__attribute__((constructor)) static void start(void) {
    const char *plain = DEPS "/" CORE ".so";
    if (!(open_core(plain) && lookup(VERSION, BUILD)) && !open_hashed_core() && !open_core(plain))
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
EXPORT(cudaSimLacks)
