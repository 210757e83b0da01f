/* HIP's modules and launches. A code object is a shared library for this processor, made by compiler.py. */
#include "../hip/stand_in.h"

#include <dlfcn.h>
#include <elf.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "work_items.h"

enum { INVALID_IMAGE = 200, NOT_FOUND = 500 };

/* Simulated times. They only have to rank MIOpen's naive kernels last, as a GPU would. */
enum { KERNEL_US = 10, NAIVE_KERNEL_US = 1000 };

int hipEventRecord(void *event, void *stream);

int hipModuleLoad(void **module, const char *path) {
    *module = dlopen(path, RTLD_NOW);
    return *module ? SUCCESS : refuse(INVALID_IMAGE, __func__, dlerror());
}

/* MIOpen's cache hands back the bytes of a library, without their length. The section headers come last. */
int hipModuleLoadData(void **module, const Elf64_Ehdr *image) {
    REQUIRE_OR(INVALID_IMAGE, !memcmp(image->e_ident, ELFMAG, SELFMAG));
    ssize_t nbytes = image->e_shoff + image->e_shnum * image->e_shentsize;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/module-XXXXXX", getenv("TMPDIR"));
    int file = mkstemp(path);
    REQUIRE_OR(INVALID_IMAGE, file >= 0 && write(file, image, nbytes) == nbytes);
    int status = hipModuleLoad(module, path);
    close(file);
    unlink(path);
    return status;
}

int hipModuleUnload(void *module) { return dlclose(module); }

int hipModuleGetFunction(Kernel *kernel, void *module, const char *name) {
    char symbol[PATH_MAX];
    snprintf(symbol, sizeof symbol, "launch_%s", name);
    *kernel = dlsym(module, symbol);
    return *kernel ? SUCCESS : NOT_FOUND;
}

/* The global sizes count work-items. The second of the `extra` words points to the packed arguments. */
int hipExtModuleLaunchKernel(Kernel kernel, unsigned global_x, unsigned global_y, unsigned global_z, unsigned local_x,
                             unsigned local_y, unsigned local_z, size_t shared_bytes, void *stream, void **parameters,
                             void **extra, void *start, void *stop) {
    REQUIRE_OR(INVALID_VALUE, local_x * local_y * local_z <= MOST_WORK_ITEMS && !shared_bytes && extra);
    Dl_info symbol;
    dladdr(kernel, &symbol);
    if (start) hipEventRecord(start, stream);
    run_grid(kernel, extra[1], (unsigned[]){global_x, global_y, global_z}, (unsigned[]){local_x, local_y, local_z});
    launch(stream, strstr(symbol.dli_sname, "naive") ? NAIVE_KERNEL_US : KERNEL_US);
    if (stop) hipEventRecord(stop, stream);
    return SUCCESS;
}
