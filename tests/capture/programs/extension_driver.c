// A stand-in for a loader without layers, whose driver has some extensions. They are PoCL's core functions.
// It is linked against a renamed copy of the real loader, which gives it every other function.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <dlfcn.h>
#include <string.h>

void *clGetExtensionFunctionAddressForPlatform(cl_platform_id platform, const char *name) {
    void *real = dlopen(REAL_LOADER, RTLD_LAZY);
    if (!strcmp(name, "clEnqueueMemcpyINTEL")) return dlsym(real, "clEnqueueSVMMemcpy");
    if (!strcmp(name, "clCreateCommandQueueWithPropertiesKHR")) return dlsym(real, "clCreateCommandQueueWithProperties");
    if (!strncmp(name, "clSetKernelArg", strlen("clSetKernelArg"))) return dlsym(real, "clSetKernelArgSVMPointer");
    return !strcmp(name, "clEnqueueUnheardOfEXT") ? (void *)strlen : NULL;
}
