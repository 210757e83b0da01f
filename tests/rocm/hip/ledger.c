/* What the tests read: a count of every event and of the objects alive. */
#include "stand_in.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_EVENTS = 256, NAME_BYTES = 96 };

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct {
    char name[NAME_BYTES];
    long count;
} events[MOST_EVENTS];
static Set alive;

static void add(const char *name, long change) {
    pthread_mutex_lock(&lock);
    int at = 0;
    while (events[at].name[0] && strcmp(events[at].name, name)) at++;
    strcpy(events[at].name, name);
    events[at].count += change;
    pthread_mutex_unlock(&lock);
}

void count(const char *format, ...) {
    char name[NAME_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(name, sizeof name, format, arguments);
    va_end(arguments);
    add(name, 1);
}

/* A line for each event: its count, then its name. */
const char *stand_in_report(void) {
    static char text[MOST_EVENTS * (NAME_BYTES + 24)];
    pthread_mutex_lock(&lock);
    char *end = text;
    for (int at = 0; events[at].name[0]; at++) end += sprintf(end, "%ld %s\n", events[at].count, events[at].name);
    pthread_mutex_unlock(&lock);
    return text;
}

__attribute__((destructor)) static void report_at_exit(void) {
    const char *path = getenv("STAND_IN_REPORT");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (file) fputs(stand_in_report(), file), fclose(file);
}

void *new_object(const char *kind, size_t nbytes) {
    void *object = calloc(1, nbytes);
    set_add(&alive, (uintptr_t)object);
    add(kind, 1);
    return object;
}

int free_object(const char *kind, void *object) {
    REQUIRE_OR(INVALID_VALUE, set_has(&alive, (uintptr_t)object));
    set_remove(&alive, (uintptr_t)object);
    add(kind, -1);
    free(object);
    return SUCCESS;
}

int refuse(int status, const char *function, const char *reason) {
    fprintf(stderr, "stand-in: %s needs %s\n", function, reason);
    count("refusals");
    return status;
}

static size_t position(const Set *set, uint64_t item) {
    size_t at = 0;
    while (at < set->count && set->items[at] != item) at++;
    return at;
}

bool set_has(const Set *set, uint64_t item) {
    pthread_mutex_lock(&lock);
    bool found = position(set, item) < set->count;
    pthread_mutex_unlock(&lock);
    return found;
}

void set_add(Set *set, uint64_t item) {
    pthread_mutex_lock(&lock);
    if (!set_has(set, item)) {
        set->items = reallocarray(set->items, set->count + 1, sizeof item);
        set->items[set->count++] = item;
    }
    pthread_mutex_unlock(&lock);
}

void set_remove(Set *set, uint64_t item) {
    pthread_mutex_lock(&lock);
    size_t at = position(set, item);
    if (at < set->count) set->items[at] = set->items[--set->count];
    pthread_mutex_unlock(&lock);
}
