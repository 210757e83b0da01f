// As much of CUDA's driver as loading and launching a kernel takes. A module's image is the path of a shared library.

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <string>

using Launcher = void (*)(const unsigned* grid, const unsigned* block, unsigned shared_bytes, void** arguments);
constexpr int NOT_FOUND = 500;

extern "C" {

int succeed() { return 0; }
int cuCtxGetCurrent(void** context) { return *context = nullptr, 0; }
int cuMemAlloc_v2(void** address, size_t nbytes) { return posix_memalign(address, 256, nbytes); }
int cuMemcpy(void* destination, const void* source, size_t nbytes) { return memcpy(destination, source, nbytes), 0; }
int cuModuleLoadData(void** module, const char* path) { return (*module = dlopen(path, RTLD_NOW)) ? 0 : NOT_FOUND; }

int cuModuleGetFunction(void** function, void* module, const char* name) {
    return (*function = dlsym(module, ("launch_" + std::string(name)).c_str())) ? 0 : NOT_FOUND;
}

int cuLaunchKernel(Launcher launcher, unsigned x, unsigned y, unsigned z, unsigned columns, unsigned rows,
                   unsigned layers, unsigned shared_bytes, void*, void** arguments, void**) {
    const unsigned grid[] = {x, y, z}, block[] = {columns, rows, layers};
    if (!x || !y || y > 65535 || z != 1 || layers != 1 || columns * rows > 1024 || shared_bytes > 48 << 10) abort();
    return launcher(grid, block, shared_bytes, arguments), 0;
}
}
