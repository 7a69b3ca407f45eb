/* CUDA's runtime. Device memory is host memory, and kernel launches go to `simgpu_launch`, which Python sets. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include "cards.h"

typedef struct { unsigned x, y, z; } dim3;
typedef struct { dim3 grid, block; size_t shared; void *stream; } launch_config;
typedef struct { const void *host, *fatbin; const char *name; } kernel;
int (*simgpu_launch)(const char *name, const void *fatbin, unsigned *sizes, void **arguments);

static kernel *kernels;
static size_t registered, room;
static __thread int current, last_error;
static __thread launch_config pending;

static int fail(int code) { return code ? last_error = code : 0; }
#define DOES_NOTHING(name) int name() { return 0; }
#define GIVES(name, type, value) int name(type *out) { *out = value; return 0; }

/* What nvcc's host code calls */
void **__cudaRegisterFatBinary(void **wrapper) { return wrapper; }
void __cudaRegisterFunction(void **wrapper, const void *host, char *unused, const char *name) {
    if (registered == room) kernels = realloc(kernels, (room = 2 * room + 1024) * sizeof(kernel));
    kernels[registered++] = (kernel){host, wrapper[1], name};
}
DOES_NOTHING(__cudaRegisterFatBinaryEnd) DOES_NOTHING(__cudaUnregisterFatBinary) DOES_NOTHING(__cudaRegisterVar)
DOES_NOTHING(__cudaInitModule)
int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
    pending = (launch_config){grid, block, shared, stream};
    return 0;
}
int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
    *grid = pending.grid, *block = pending.block, *shared = pending.shared, *stream = pending.stream;
    return 0;
}
int cudaLaunchKernel(const void *host, dim3 g, dim3 b, void **arguments, size_t shared, void *stream) {
    if (!simgpu_count()) return fail(NO_DEVICE);
    unsigned sizes[] = {g.x, g.y, g.z, b.x, b.y, b.z, shared};
    if (!(g.x && g.y && g.z && b.x && b.y && b.z) || b.x * b.y * b.z > 1024) return fail(9);
    for (kernel *k = kernels; simgpu_launch && k < kernels + registered; k++)
        if (k->host == host)
            return fail(simgpu_runs(k->fatbin, simgpu_cards[current].arch) ?: simgpu_launch(k->name, k->fatbin, sizes, arguments));
    return fail(98);
}
int cudaLaunchKernelExC(const launch_config *config, const void *host, void **arguments) {
    return cudaLaunchKernel(host, config->grid, config->block, arguments, config->shared, NULL);
}
int __cudaGetKernel(const void **handle, const void *host) { *handle = host; return 0; }
int __cudaLaunchKernel(const void *host, dim3 g, dim3 b, void **arguments, size_t shared, void *stream) {
    return cudaLaunchKernel(host, g, b, arguments, shared, stream);
}

int cudaFuncGetAttributes(int *out, const void *host) { /* three size_t, then threads, registers, PTX and binary version */
    memset(out, 0, 48);
    out[6] = 1024, out[7] = 32, out[8] = out[9] = simgpu_cards[current].arch;
    return 0;
}
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int, 1)

GIVES(cudaEventElapsedTime, float, 1)

/* Devices */
static int driver_is_too_old(void) { /* for a runtime that the process has loaded */
    int cuda;
    cuDriverGetVersion(&cuda);
    return (cuda < 13000 && dlopen("libcudart.so.13", RTLD_LAZY | RTLD_NOLOAD)) ||
           (cuda < 12000 && dlopen("libcudart.so.12", RTLD_LAZY | RTLD_NOLOAD));
}
int cudaGetDeviceCount(int *out) {
    if (driver_is_too_old()) return *out = 0, fail(35);
    return (*out = simgpu_count()) ? 0 : fail(NO_DEVICE);
}
int cudaSetDevice(int device) { return device < simgpu_count() ? current = device, 0 : fail(INVALID_DEVICE); }
GIVES(cudaGetDevice, int, current)
int cudaDriverGetVersion(int *out) { return cuDriverGetVersion(out); }
int cudaGetLastError(void) { int code = last_error; last_error = 0; return code; }
int cudaPeekAtLastError(void) { return last_error; }
int cudaDeviceGetAttribute(int *out, int which, int device) { return cuDeviceGetAttribute(out, which, device); }
int cudaGetDeviceProperties(char *out, int device) { /* these offsets hold from CUDA 10 to 13 */
    int *word = (int *)out, *major = word + 90;
    if (device >= simgpu_count()) return fail(INVALID_DEVICE);
    memset(out, 0, 640);
    strcpy(out, simgpu_cards[device].name);
    *(size_t *)(out + 288) = 16ul << 30, *(size_t *)(out + 296) = 49152;
    *(size_t *)(out + 672) = 101376; /* sharedMemPerBlockOptin, in CUDA 13 */
    word[76] = 65536, word[77] = 32, word[80] = word[81] = word[82] = 1024, word[83] = 64;
    word[84] = 2147483647, word[85] = word[86] = 65535;
    major[0] = simgpu_cards[device].arch / 10, major[1] = simgpu_cards[device].arch % 10, word[96] = word[97] = 2;
    return 0;
}
int cudaGetDeviceProperties_v2(char *out, int device) { return cudaGetDeviceProperties(out, device); }

/* Memory. New memory is not zero, as on a device. */
int cudaMalloc(void **out, size_t size) {
    if (simgpu_count() && simgpu_cards[current].fault) return fail(simgpu_cards[current].fault);
    return posix_memalign(out, 512, size) ? fail(OUT_OF_MEMORY) : (memset(*out, 0x7f, size), 0);
}
int cudaHostAlloc(void **out, size_t size) { return cudaMalloc(out, size); }
int cudaFree(void *memory) { free(memory); return 0; }
int cudaFreeHost(void *memory) { return cudaFree(memory); }
int cudaMemcpy(void *to, const void *from, size_t size) { memmove(to, from, size); return 0; }
int cudaMemcpyAsync(void *to, const void *from, size_t size) { return cudaMemcpy(to, from, size); }
int cudaMemcpyPeerAsync(void *to, int a, const void *from, int b, size_t size) { return cudaMemcpy(to, from, size); }
GIVES(cudaDeviceCanAccessPeer, int, 0)
int cudaMemset(void *to, int value, size_t size) { memset(to, value, size); return 0; }
int cudaMemsetAsync(void *to, int value, size_t size) { return cudaMemset(to, value, size); }
int cudaPointerGetAttributes(int *out, const void *memory) { out[0] = 2, out[1] = current; return 0; } /* type, device */
int cudaMemGetInfo(size_t *unused, size_t *total) { *unused = *total = 16ul << 30; return 0; }

/* Streams and events: all work is done by the time its call returns. */
GIVES(cudaStreamCreate, void *, malloc(1)) GIVES(cudaStreamCreateWithFlags, void *, malloc(1))
GIVES(cudaStreamCreateWithPriority, void *, malloc(1))
GIVES(cudaEventCreate, void *, malloc(1)) GIVES(cudaEventCreateWithFlags, void *, malloc(1))
int cudaStreamIsCapturing(void *stream, int *out) { return *out = 0; }
int cudaStreamGetCaptureInfo(void *stream, int *out) { return *out = 0; }
int cudaStreamGetCaptureInfo_v2(void *stream, int *out) { return *out = 0; }
int cudaStreamGetPriority(void *stream, int *out) { return *out = 0; }
int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { *greatest = -3; return *least = 0; }
DOES_NOTHING(cudaDeviceSynchronize) DOES_NOTHING(cudaStreamSynchronize) DOES_NOTHING(cudaStreamQuery)
DOES_NOTHING(cudaStreamWaitEvent) DOES_NOTHING(cudaStreamDestroy) DOES_NOTHING(cudaEventRecord)
DOES_NOTHING(cudaEventQuery) DOES_NOTHING(cudaEventSynchronize) DOES_NOTHING(cudaEventDestroy)
DOES_NOTHING(cudaFuncSetAttribute) DOES_NOTHING(cudaFuncSetCacheConfig) DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)

/* The driver's functions, as the runtime hands them out */
static int not_supported(void) { return NOT_SUPPORTED; }
int cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned version, long flags, int *status) {
    void *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    *out = found ? found : (void *)not_supported;
    return status ? *status = 0 : 0;
}
int cudaGetDriverEntryPoint(const char *name, void **out, long flags, int *status) {
    return cudaGetDriverEntryPointByVersion(name, out, 0, flags, status);
}
