/* Debian's MIOpen compiles a kernel with popen("cd DIRECTORY; CLANG ARGUMENTS"), and no setting names another compiler.
 * This library is preloaded, and puts $STAND_IN_COMPILER in front of CLANG. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

FILE *popen(const char *command, const char *mode) {
    FILE *(*next_popen)(const char *, const char *) = dlsym(RTLD_NEXT, "popen");
    const char *second = strstr(command, "; ");
    char *redirected;
    if (!second || !strstr(second, "/clang")) return next_popen(command, mode);
    if (asprintf(&redirected, "%.*s; \"$STAND_IN_COMPILER\"%s", (int)(second - command), command, second + 1) < 0)
        return NULL;
    FILE *pipe = next_popen(redirected, mode);
    free(redirected);
    return pipe;
}
