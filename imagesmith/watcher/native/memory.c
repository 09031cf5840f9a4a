// Follows how much GPU memory the processes have allocated, and keeps the highest sum. Other
// programs on the same GPU do not change that figure, as they would change the driver's own.
#include "inject.h"

#include <pthread.h>
#include <search.h>
#include <signal.h>

struct block {
    uintptr_t address;
    int64_t size;
};

static void *blocks; // a tree
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct allocated *of_this_process;

// Frees the places of processes that have ended, since their memory is free too.
static void drop_ended_processes(void) {
    for (int i = 0; i < MOST_PROCESSES; i++) {
        struct allocated *place = &table->allocated[i];
        int process = place->process;
        if (process && kill(process, 0) != 0) {
            place->bytes = 0;
            atomic_compare_exchange_strong(&place->process, &process, 0);
        }
    }
}

static struct allocated *take_place(void) {
    static struct allocated dropped;
    drop_ended_processes();
    for (int i = 0; i < MOST_PROCESSES; i++) {
        int nobody = 0;
        if (atomic_compare_exchange_strong(&table->allocated[i].process, &nobody, getpid()))
            return &table->allocated[i];
    }
    return &dropped;
}

static int64_t sum_of_processes(void) {
    int64_t sum = 0;
    for (int i = 0; i < MOST_PROCESSES; i++)
        sum += table->allocated[i].bytes;
    return sum;
}

static void add_bytes(int64_t bytes) {
    if (!of_this_process)
        of_this_process = take_place();
    of_this_process->bytes += bytes;
    if (bytes <= 0 || sum_of_processes() <= table->peak_memory)
        return;
    drop_ended_processes();
    int64_t sum = sum_of_processes();
    if (sum > table->peak_memory)
        table->peak_memory = sum;
}

static int compare_addresses(const void *first, const void *second) {
    uintptr_t left = ((const struct block *)first)->address;
    uintptr_t right = ((const struct block *)second)->address;
    return (left > right) - (left < right);
}

static void remove_block(uintptr_t address) {
    struct block wanted = {address};
    struct block **node = tfind(&wanted, &blocks, compare_addresses);
    if (!node)
        return;
    struct block *block = *node;
    tdelete(block, &blocks, compare_addresses);
    add_bytes(-block->size);
    free(block);
}

static void add_block(uintptr_t address, int64_t size) {
    remove_block(address); // a context that was destroyed has freed its blocks unseen
    struct block *block = malloc(sizeof *block);
    if (!block)
        return;
    *block = (struct block){address, size};
    tsearch(block, &blocks, compare_addresses);
    add_bytes(size);
}

// Counts a call that has allocated or freed memory.
void note_memory(const struct call *call, enum role role) {
    void *const *parameters = call->parameters;
    pthread_mutex_lock(&lock);
    if (role == ALLOCATE)
        add_block(*(uintptr_t *)parameters[0], (size_t)parameters[1]);
    else if (role == ALLOCATE_2D)
        add_block(*(uintptr_t *)parameters[0], *(size_t *)parameters[1] * (size_t)parameters[3]);
    else if (role == FREE)
        remove_block((uintptr_t)parameters[0]);
    else if (role == MAP)
        add_bytes((int64_t)parameters[1]);
    else if (role == UNMAP)
        add_bytes(-(int64_t)parameters[1]);
    pthread_mutex_unlock(&lock);
}
