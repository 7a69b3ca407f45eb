/* NVIDIA's driver library and NVML. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "cards.h"

card simgpu_cards[16];
static __thread card *context;

static const char *setting(const char *name, const char *otherwise) { return getenv(name) ? getenv(name) : otherwise; }

int simgpu_count(void) {
    static int visible = -1;
    if (visible >= 0) return visible;
    card all[16];
    int total = 0, found = 0;
    char *rest, *listed = strdup(setting("SIMGPU", "")), *chosen = strdup(setting("CUDA_VISIBLE_DEVICES", "0,1,2,3,4,5,6,7"));
    for (char *at = strtok_r(listed, ";", &rest); at && total < 8; at = strtok_r(NULL, ";", &rest), total++) {
        sscanf(at, "%63[^:]:%d", all[total].name, &all[total].arch);
        all[total].fault = strchr(setting("SIMGPU_FULL", ""), '0' + total) ? OUT_OF_MEMORY
                         : strchr(setting("SIMGPU_BUSY", ""), '0' + total) ? BUSY : 0;
    }
    for (char *at = strtok_r(chosen, ",", &rest); at && found < 16 && atoi(at) >= 0 && atoi(at) < total; at = strtok_r(NULL, ",", &rest))
        simgpu_cards[found++] = all[atoi(at)];
    return visible = found;
}

/* The driver's answer to a fatbin container: 0 if it has a cubin for this card, or PTX that can be compiled for it. */
int simgpu_runs(const unsigned char *container, int gpu) {
    struct { unsigned magic; unsigned short version, header; unsigned long size; } head;
    struct { unsigned short kind, version; unsigned header; unsigned long size, packed; unsigned short minor, major;
             unsigned arch; unsigned long name, flags; } code;
    int answer = NO_BINARY, cuda;
    memcpy(&head, container, sizeof head);
    if (head.magic != 0xBA55ED50) return 200;
    cuDriverGetVersion(&cuda);
    for (unsigned long at = head.header; at < head.header + head.size; at += code.header + code.size) {
        memcpy(&code, container + at, sizeof code);
        int ptx = code.kind == 1, any_family = ptx && !(code.flags & 0x200000);
        if (code.flags & 0x100000 ? code.arch != gpu : code.arch > gpu || !(any_family || code.arch / 10 == gpu / 10)) continue;
        if (!ptx || (code.major + 4) * 1000 + code.minor * 10 <= cuda) return 0;
        answer = 222;
    }
    return answer;
}

int cuInit(void) {
    if (!strcmp(setting("SIMGPU_INIT", ""), "crash")) abort();
    return atoi(setting("SIMGPU_INIT", "0")) ?: simgpu_count() ? 0 : NO_DEVICE;
}
int cuDriverGetVersion(int *out) { *out = atoi(setting("SIMGPU_CUDA", "13000")); return 0; }
int cuDeviceGetCount(int *out) { *out = simgpu_count(); return 0; }
int cuDeviceGet(int *out, int index) { *out = index; return index < simgpu_count() ? 0 : INVALID_DEVICE; }
int cuDeviceGetName(char *out, int size, int device) { snprintf(out, size, "%s", simgpu_cards[device].name); return 0; }

int cuDeviceGetAttribute(int *out, int which, int device) {
    enum { THREADS = 1, GRID_X = 5, SHARED = 8, WARP = 10, PROCESSORS = 16, MAJOR = 75, MINOR = 76, SHARED_OPTIN = 97 };
    int arch = device < simgpu_count() ? simgpu_cards[device].arch : 0;
    *out = which == MAJOR ? arch / 10 : which == MINOR ? arch % 10 : which == THREADS ? 1024 : which == WARP ? 32
         : which == GRID_X ? 2147483647 : which == PROCESSORS ? 2 : which == SHARED || which == SHARED_OPTIN ? 49152 : 0;
    return 0;
}

static const struct { int code; const char *name, *text; } errors[] = {
    {2, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {46, "CUDA_ERROR_DEVICE_UNAVAILABLE", "CUDA-capable device(s) is/are busy or unavailable"},
    {200, "CUDA_ERROR_INVALID_IMAGE", "device kernel image is invalid"},
    {201, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {209, "CUDA_ERROR_NO_BINARY_FOR_GPU", "no kernel image is available for execution on the device"},
    {222, "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", "the provided PTX was compiled with an unsupported toolchain."},
    {803, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "system has unsupported display driver / cuda driver combination"},
    {0},
};
static int error_at(int code) { int at = 0; while (errors[at].code && errors[at].code != code) at++; return at; }
int cuGetErrorName(int code, const char **out) { return !(*out = errors[error_at(code)].name); }
int cuGetErrorString(int code, const char **out) { return !(*out = errors[error_at(code)].text); }

/* Contexts and modules. Every module has one kernel. */
int cuDevicePrimaryCtxRetain(card **out, int device) { *out = simgpu_cards + device; return (*out)->fault; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { *active = 1; return *flags = 0; }
int cuCtxSetCurrent(card *chosen) { context = chosen; return 0; }
int cuCtxGetCurrent(card **out) { *out = context ?: simgpu_cards; return 0; }
int cuModuleLoadData(void **out, const void *image) { *out = context; return context ? simgpu_runs(image, context->arch) : 201; }
int cuModuleGetFunctionCount(unsigned *out, void *module) { *out = 1; return module == context ? 0 : 400; }
int cuModuleEnumerateFunctions(void **out, unsigned count, void *module) { *out = module; return count == 1 ? 0 : 1; }
int cuFuncLoad(void *function) { return function == context ? 0 : 400; }
int cuModuleUnload(void *module) { return 0; }

int nvmlInit(void) { return 0; }
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *out) { *out = simgpu_count(); return 0; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "%s", setting("SIMGPU_DRIVER", "580.65.06")); return 0; }
