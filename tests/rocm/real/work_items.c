/* The work-items of a group are coroutines, which take turns from one barrier to the next. */
#undef _FORTIFY_SOURCE /* It would forbid jumps between stacks. */
#include "work_items.h"

#include <pthread.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

/* The odd part keeps the stacks' tops out of each other's cache sets. */
enum { STACK_BYTES = (256 << 10) + 320 };

typedef struct {
    jmp_buf resume;
    unsigned index[3];
    bool running;
} Item;

unsigned item_index[3], group_index[3], group_size[3], group_count[3], grid_size[3];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Item items[MOST_WORK_ITEMS], *current;
static jmp_buf scheduler;
static Kernel kernel;
static const void *arguments;

/* Unlike swapcontext, these jumps make no system call. */
void wait_for_group(void) {
    if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

static void resume(Item *item) {
    current = item;
    memcpy(item_index, item->index, sizeof item_index);
    if (!_setjmp(scheduler)) _longjmp(item->resume, 1);
}

static void serve_kernels(void) {
    for (;;) {
        wait_for_group();
        kernel(arguments);
        current->running = false;
    }
}

static void start_coroutines(void) {
    for (current = items; current < items + MOST_WORK_ITEMS; current++) {
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = (stack_t){.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
        makecontext(&context, serve_kernels, 0);
        if (!_setjmp(scheduler)) setcontext(&context);
    }
}

static void run_group(void) {
    /* The last group of an axis may be cut short. */
    unsigned size[3];
    for (int axis = 0; axis < 3; axis++) {
        unsigned left = grid_size[axis] - group_index[axis] * group_size[axis];
        size[axis] = left < group_size[axis] ? left : group_size[axis];
    }
    Item *end = items;
    for (unsigned z = 0; z < size[2]; z++)
        for (unsigned y = 0; y < size[1]; y++)
            for (unsigned x = 0; x < size[0]; x++, end++)
                end->index[0] = x, end->index[1] = y, end->index[2] = z, end->running = true;
    for (bool unfinished = true; unfinished;) {
        unfinished = false;
        for (Item *item = items; item < end; item++) {
            if (item->running) resume(item);
            unfinished |= item->running;
        }
    }
}

void run_grid(Kernel code, const void *packed, const unsigned global[3], const unsigned local[3]) {
    pthread_mutex_lock(&lock);
    if (!current) start_coroutines();
    kernel = code, arguments = packed;
    for (int axis = 0; axis < 3; axis++) {
        grid_size[axis] = global[axis], group_size[axis] = local[axis];
        group_count[axis] = (global[axis] + local[axis] - 1) / local[axis];
    }
    for (group_index[2] = 0; group_index[2] < group_count[2]; group_index[2]++)
        for (group_index[1] = 0; group_index[1] < group_count[1]; group_index[1]++)
            for (group_index[0] = 0; group_index[0] < group_count[0]; group_index[0]++) run_group();
    pthread_mutex_unlock(&lock);
}
