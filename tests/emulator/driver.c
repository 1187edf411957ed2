// A libcuda that hands each launch to device.py, so that Triton's real launcher needs no GPU.
#include <string.h>

// device.py sets both.
int shared_memory;  // the most that one block may have
void (*on_launch)(const unsigned* configuration, void* function, void** parameters);

#define SUCCEEDS(name) \
  int name() { return 0; }
SUCCEEDS(cuInit)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuCtxGetLimit)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuPointerGetAttributes)

#define ANSWERS(name, result, value, ...) \
  int name(result, ##__VA_ARGS__) {       \
    *answer = value;                      \
    return 0;                             \
  }
ANSWERS(cuCtxGetCurrent, void** answer, (void*)1)
ANSWERS(cuCtxGetDevice, int* answer, 0)
ANSWERS(cuDeviceGet, int* answer, ordinal, int ordinal)
ANSWERS(cuDevicePrimaryCtxRetain, void** answer, (void*)1, int device)
ANSWERS(cuDriverGetVersion, int* answer, 13000)
ANSWERS(cuModuleLoadData, void** answer, (void*)1, const void* image)
ANSWERS(cuModuleGetFunction, void** answer, strdup(name), void* module, const char* name)
// Attribute 0 is the most threads of a block.
ANSWERS(cuFuncGetAttribute, int* answer, attribute == 0 ? 1024 : 0, int attribute, void* function)
// Attribute 10 is the size of a warp. Of the others, only shared memory matters.
ANSWERS(cuDeviceGetAttribute, int* answer, attribute == 10 ? 32 : shared_memory, int attribute,
        int device)

int cuStreamIsCapturing(void* stream, int* status) {
  *status = 0;
  return 0;
}

int cuGetErrorString(int error, const char** text) {
  *text = "stub";
  return 0;
}

// The host's memory is the device's.
int cuPointerGetAttribute(void** on_device, int attribute, void* pointer) {
  *on_device = pointer;
  return 0;
}

int cuLaunchKernelEx(const unsigned* configuration, void* function, void** parameters,
                     void** extra) {
  on_launch(configuration, function, parameters);
  return 0;
}
