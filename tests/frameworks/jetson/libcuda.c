/* Stands in for the driver of an Orin. The variable STAND_IN makes it misbehave, or adds a card. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is(const char *mode) { return getenv("STAND_IN") && !strcmp(getenv("STAND_IN"), mode); }

int cuInit(unsigned flags) {
    printf("a complaint with no end of line");
    fflush(stdout);
    if (is("crash")) _exit(139);
    if (is("hang")) sleep(60);
    return is("refuse") ? 999 : getenv("CUDA_VISIBLE_DEVICES") ? 100 : 0;
}
int cuDeviceGetCount(int *count) { *count = is("card") ? 2 : 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { snprintf(name, size, "Orin"); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = (size_t)32 << 30; return 0; }
int cuDeviceGetUuid(char *uuid, int device) {
    for (int i = 0; i < 16; i++) uuid[i] = i * 17 + device;
    return 0;
}
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == 75 ? 8 : which == 76 ? (device ? 9 : 7) : which == 18 && !device;
    return 0;
}
int cuDriverGetVersion(int *version) { *version = 12060; return 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
