/* The simulated machine, which variables describe:

   SIMGPU          the cards: "NVIDIA A10:86;Tesla T4:75". CUDA_VISIBLE_DEVICES applies to them
   SIMGPU_DRIVER   the driver's number, 580.65.06; and SIMGPU_CUDA the newest CUDA that it supports, 13000
   SIMGPU_INIT     an error code for cuInit, or "crash"
   SIMGPU_FULL     the numbers of the cards whose memory is full; and SIMGPU_BUSY of those that another process holds
   SIMGPU_BROKEN   "cublas" or "cudnn": that library of torch's does not start
   SIMGPU_LOG      a file that gets a line for each launch */

typedef struct { char name[64]; int arch, fault; } card;

enum { OUT_OF_MEMORY = 2, BUSY = 46, NO_DEVICE = 100, INVALID_DEVICE = 101, NO_BINARY = 209, NOT_SUPPORTED = 801 };

extern card simgpu_cards[16];
int simgpu_count(void);
int simgpu_runs(const unsigned char *container, int arch);
int cuDriverGetVersion(int *out);
int cuDeviceGetAttribute(int *out, int which, int device);
