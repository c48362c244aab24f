/* Just enough of a driver to be loaded. The tests set these two on the command line. */
#ifndef VERSION_RESULT
#define VERSION_RESULT 0
#endif
#ifndef INIT_RESULT
#define INIT_RESULT 0
#endif

#ifndef EMPTY
static int inits;

int cuDriverGetVersion(int *version) {
    *version = 11080;
    return VERSION_RESULT;
}

int cuInit(unsigned flags) {
    inits += 1 + flags;
    return INIT_RESULT;
}

/* A device for each call of cuInit, which shows whether the loader made one. */
int cuDeviceGetCount(int *count) {
    *count = inits;
    return 0;
}

/* The forms of one function give different answers, so that a mix-up shows. */
int cuMemAlloc(unsigned *pointer, unsigned size) {
    *pointer = size;
    return 0;
}

int cuMemAlloc_v2(unsigned long long *pointer, unsigned long long size) {
    *pointer = size + 1;
    return 0;
}

#ifdef UNRESOLVED
int absent_dependency(void);
int cuCtxSynchronize(void) { return absent_dependency(); }
#endif
#endif
