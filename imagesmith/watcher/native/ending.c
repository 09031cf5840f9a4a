// Waits for a process's kernels before it ends, or destroys a context. A kernel runs after its
// launch has returned, so a program that does not wait never learns that the kernel faulted.
#include "inject.h"

#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/mman.h>

enum { MOST_CONTEXTS = 64, WAIT_SECONDS = 10 }; // a kernel may be meant to run for ever

static void *_Atomic contexts[MOST_CONTEXTS]; // that have had launches since the last wait
static pid_t process;                         // a forked child has neither CUDA nor the thread
static sem_t requests, answers;

// A thread of its own does the waiting. So the wait can be given up, and a signal's handler can
// ask for it.
static void *wait_on_request(void *unused) {
    int (*set_current)(void *) = driver_function("cuCtxSetCurrent");
    int (*synchronize)(void) = driver_function("cuCtxSynchronize");
    is_in_watcher = 1;
    for (;;) {
        if (sem_wait(&requests) != 0)
            continue;
        for (int i = 0; i < MOST_CONTEXTS; i++) {
            void *context = atomic_exchange(&contexts[i], NULL);
            if (context && set_current(context) == 0)
                note_fault("", synchronize());
        }
        collect_times();
        set_current(NULL);
        sem_post(&answers);
    }
    return NULL;
}

static int has_new_launches(void) {
    for (int i = 0; i < MOST_CONTEXTS; i++)
        if (contexts[i])
            return 1;
    return 0;
}

// Waits for the kernels that were launched since the last wait, and notes any fault.
void wait_for_kernels(void) {
    static _Atomic int has_given_up;
    if (getpid() != process || has_given_up || !has_new_launches())
        return;
    if (captures) // a wait would spoil the graph
        return;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += WAIT_SECONDS;
    sem_post(&requests);
    while (sem_timedwait(&answers, &deadline) != 0) {
        if (errno != EINTR) {
            has_given_up = table->left_kernels = 1;
            return;
        }
    }
}

static void on_exit_of_process(void) {
    wait_for_kernels();
    note_mapped_files(table, getpid());
}

static void wait_and_exit(int status) {
    if (status == 0)
        wait_for_kernels();
    _exit(status);
}

// The parts of a loaded file that say where its calls to other files go.
struct imports {
    const ElfW(Sym) *symbols;
    const char *names;
    uintptr_t read_only_start, read_only_end; // made read-only after the file was linked
    struct {
        const ElfW(Rela) *first;
        size_t size;
    } lists[2];
};

static struct imports imports_of(const struct dl_phdr_info *object) {
    struct imports imports = {0};
    const ElfW(Dyn) *entry = NULL;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_DYNAMIC && (segment->p_flags & PF_W)) // its addresses are final
            entry = (void *)start;
        if (segment->p_type == PT_GNU_RELRO) {
            imports.read_only_start = start & -getpagesize();
            imports.read_only_end = (start + segment->p_memsz) & -getpagesize();
        }
    }
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        void *address = (void *)entry->d_un.d_ptr;
        if (entry->d_tag == DT_SYMTAB)
            imports.symbols = address;
        else if (entry->d_tag == DT_STRTAB)
            imports.names = address;
        else if (entry->d_tag == DT_JMPREL || entry->d_tag == DT_RELA)
            imports.lists[entry->d_tag == DT_RELA].first = address;
        else if (entry->d_tag == DT_PLTRELSZ || entry->d_tag == DT_RELASZ)
            imports.lists[entry->d_tag == DT_RELASZ].size = entry->d_un.d_val;
    }
    return imports;
}

static void redirect(const struct imports *imports, uintptr_t slot) {
    void *page = (void *)(slot & -getpagesize());
    int is_read_only = slot >= imports->read_only_start && slot < imports->read_only_end;
    if (is_read_only && mprotect(page, getpagesize(), PROT_READ | PROT_WRITE) != 0)
        return;
    *(void **)slot = wait_and_exit;
    if (is_read_only)
        mprotect(page, getpagesize(), PROT_READ);
}

// `_exit` runs no exit handlers, and Python's forked workers end by it. So each file's calls to
// `_exit` are sent to `wait_and_exit`.
static int redirect_exits(struct dl_phdr_info *object, size_t size, void *unused) {
    struct imports imports = imports_of(object);
    if (!strcmp(file_name(object->dlpi_name), "inject.so") || !imports.symbols || !imports.names)
        return 0;
    for (int list = 0; list < 2; list++) {
        const ElfW(Rela) *relocations = imports.lists[list].first;
        size_t count = relocations ? imports.lists[list].size / sizeof *relocations : 0;
        for (size_t i = 0; i < count; i++) {
            int type = ELF64_R_TYPE(relocations[i].r_info);
            if (type != R_X86_64_JUMP_SLOT && type != R_X86_64_GLOB_DAT &&
                type != R_AARCH64_JUMP_SLOT && type != R_AARCH64_GLOB_DAT)
                continue;
            const ElfW(Sym) *symbol = &imports.symbols[ELF64_R_SYM(relocations[i].r_info)];
            const char *name = imports.names + symbol->st_name;
            if (!strcmp(name, "_exit") || !strcmp(name, "_Exit"))
                redirect(&imports, object->dlpi_addr + relocations[i].r_offset);
        }
    }
    return 0;
}

// Runs at the first launch. Exit handlers run in reverse order, so ours runs before CUDA's own.
static void prepare_for_the_end(void) {
    pthread_t thread;
    sigset_t all_signals, program_signals;
    sem_init(&requests, 0, 0);
    sem_init(&answers, 0, 0);
    sigfillset(&all_signals); // the program's signals must not go to this thread
    pthread_sigmask(SIG_SETMASK, &all_signals, &program_signals);
    int error = pthread_create(&thread, NULL, wait_on_request, NULL);
    pthread_sigmask(SIG_SETMASK, &program_signals, NULL);
    if (error) {
        SET_TEXT(table->trouble, "no thread could be started in %s", program);
        return;
    }
    process = getpid();
    atexit(on_exit_of_process);
    dl_iterate_phdr(redirect_exits, NULL);
}

// Remembers a context in which a kernel was launched.
void watch_context(void *context) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_the_end);
    for (int i = 0; i < MOST_CONTEXTS; i++) {
        void *known = contexts[i];
        if (known == context)
            return;
        if (!known && atomic_compare_exchange_strong(&contexts[i], &known, context))
            return;
    }
}
