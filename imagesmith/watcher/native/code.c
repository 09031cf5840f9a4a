// Looks into the code that a program hands to the driver: a cubin, PTX text, or a fatbin of both.
#include "inject.h"

#include <ctype.h>
#include <elf.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define FATBIN_MAGIC 0xba55ed50
#define WRAPPER_MAGIC 0x466243b1 // of the structure that nvcc puts around a fatbin

enum { PTX_ENTRY = 1, CUBIN_ENTRY = 2 };            // in a fatbin
enum { PTX_INPUT = 1 };                             // CU_JIT_INPUT_PTX
enum { MAJOR_ATTRIBUTE = 75, MINOR_ATTRIBUTE = 76 }; // of a device

// What a piece of code holds.
struct contents {
    const char *start;
    size_t size; // 0 for a cubin
    int has_ptx, has_more_than_ptx;
    int has_cubin_for_gpu;
};

static uint64_t number_at(const char *place, size_t size) {
    uint64_t number = 0;
    memcpy(&number, place, size);
    return number;
}

static int starts_with_magic(const char *code, uint32_t magic) {
    return strnlen(code, 4) == 4 && number_at(code, 4) == magic;
}

static int is_text(const char *code) {
    return !starts_with_magic(code, FATBIN_MAGIC) && !starts_with_magic(code, WRAPPER_MAGIC) &&
           !starts_with(code, ELFMAG);
}

// Reads the headers of the code. `arch` is that of the GPU, as in 90.
static struct contents contents_of(const char *code, int arch) {
    if (is_text(code))
        return (struct contents){code, strlen(code) + 1, .has_ptx = 1};
    if (starts_with_magic(code, WRAPPER_MAGIC))
        code = ((const char *const *)code)[1];
    struct contents contents = {code};
    if (!starts_with_magic(code, FATBIN_MAGIC))
        return contents;

    size_t offset = number_at(code + 6, 2);
    contents.size = offset + number_at(code + 8, 8);
    while (offset < contents.size) {
        const char *entry = code + offset;
        int kind = number_at(entry, 2);
        size_t header_size = number_at(entry + 4, 4);
        if (!header_size)
            return (struct contents){code};
        int target = number_at(entry + 28, 4);
        contents.has_ptx |= kind == PTX_ENTRY;
        contents.has_more_than_ptx |= kind != PTX_ENTRY;
        if (kind == CUBIN_ENTRY && target / 10 == arch / 10 && target <= arch)
            contents.has_cubin_for_gpu = 1;
        offset += header_size + number_at(entry + 8, 8);
    }
    return contents;
}

// Returns whether the code is PTX text whose kernels only return. Such a module cannot do a
// program's work. A library loads it to see whether the driver has a JIT, as cuDNN does.
int is_empty_ptx(const char *code) {
    if (!code || !is_text(code) || !strstr(code, ".entry"))
        return 0;
    for (const char *at = strchr(code, '{'); at; at = strchr(at, '{')) {
        for (at++; *at != '}';) {
            if (isspace((unsigned char)*at))
                at++;
            else if (starts_with(at, "ret;"))
                at += strlen("ret;");
            else
                return 0;
        }
    }
    return 1;
}

// Lets one module of PTX through. With JIT off, the driver still takes what its cache holds. So
// another process, with JIT on, puts just this code there before the driver looks.
void compile_ahead(const char *library, const char *code) {
    struct contents contents = contents_of(code, 0);
    if (!contents.has_ptx || contents.has_more_than_ptx)
        return;
    char path[PATH_SIZE + 16], helper[PATH_SIZE + 16];
    SET_TEXT(path, "%s.XXXXXX", table->cache);
    SET_TEXT(helper, "%s/watch", table->folder);
    int descriptor = mkostemp(path, O_CLOEXEC);
    if (descriptor < 0)
        return;
    char *words[] = {helper, "compile", path, NULL};
    pid_t child;
    if (write(descriptor, contents.start, contents.size) == (ssize_t)contents.size &&
        posix_spawn(&child, helper, NULL, NULL, words, environ) == 0) {
        while (waitpid(child, NULL, 0) < 0 && kill(child, 0) == 0)
            continue; // a signal of the program's has come
        row_for(table, COMPILED, "", 0, library, "")->count++;
    }
    close(descriptor);
    unlink(path);
}

// The modules and libraries that the driver had to compile, in the run with JIT on.
static struct origin {
    void *handle;
    const char *file; // that held the PTX; NULL if the handle has since been used for a cubin
    struct origin *next;
} *origins;
static pthread_mutex_t origins_lock = PTHREAD_MUTEX_INITIALIZER;

static struct origin *origin_of(void *handle) {
    struct origin *origin = origins;
    while (origin && origin->handle != handle)
        origin = origin->next;
    return origin;
}

static const char *ptx_file_of(void *handle) {
    pthread_mutex_lock(&origins_lock);
    struct origin *origin = origin_of(handle);
    const char *file = origin ? origin->file : NULL;
    pthread_mutex_unlock(&origins_lock);
    return file;
}

static void set_ptx_file(void *handle, const char *file) {
    pthread_mutex_lock(&origins_lock);
    struct origin *origin = origin_of(handle);
    if (!origin && file && (origin = malloc(sizeof *origin))) {
        *origin = (struct origin){handle, NULL, origins};
        origins = origin;
    }
    if (origin)
        origin->file = file ? strdup(file) : NULL;
    pthread_mutex_unlock(&origins_lock);
}

static int arch_of_gpu(void) {
    int major = 0, minor = 0;
    int (*attribute)(int *, int, int) = driver_function("cuDeviceGetAttribute");
    attribute(&major, MAJOR_ATTRIBUTE, 0);
    attribute(&minor, MINOR_ATTRIBUTE, 0);
    return major * 10 + minor;
}

// Returns the file to blame if the driver must compile the code, and NULL if it need not.
static const char *file_with_ptx(const char *code) {
    struct contents contents = contents_of(code, arch_of_gpu());
    if (!contents.has_ptx || contents.has_cubin_for_gpu || is_empty_ptx(code))
        return NULL;
    const char *file = file_holding(contents.start);
    return file ? file : caller(); // the code was made or read while the program ran
}

static int is_cubin_file(const char *path) {
    char magic[SELFMAG] = "";
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    int is_cubin = read(descriptor, magic, SELFMAG) == SELFMAG && !memcmp(magic, ELFMAG, SELFMAG);
    close(descriptor);
    return is_cubin;
}

// Returns the file that answers for the PTX in a file. That is the caller, if the program wrote it.
static const char *owner_of_ptx_file(const char *path) {
    struct stat status;
    if (stat(path, &status) < 0 || status.st_ctim.tv_sec < table->began.tv_sec)
        return path;
    if (status.st_ctim.tv_sec == table->began.tv_sec && status.st_ctim.tv_nsec < table->began.tv_nsec)
        return path;
    return caller();
}

// Notes each kernel that is fetched from PTX, with the file that held the PTX. It is given the
// calls that succeeded in the run with JIT on.
void note_origin_of_code(const struct call *call, enum role role) {
    void *const *parameters = call->parameters;
    const char *file;
    switch (role) {
    case LOAD:
        set_ptx_file(*(void **)parameters[0], file_with_ptx(parameters[1]));
        break;
    case LOAD_FILE:
        file = is_cubin_file(parameters[1]) ? NULL : owner_of_ptx_file(parameters[1]);
        set_ptx_file(*(void **)parameters[0], file);
        break;
    case MODULE_OF:
        set_ptx_file(*(void **)parameters[0], ptx_file_of(parameters[1]));
        break;
    case LINK: // the result is a cubin, so its kernels cannot be told from others
        if ((int)(intptr_t)parameters[1] == PTX_INPUT)
            row_for(table, JITTED, "", 0, caller(), "");
        break;
    case LOOKUP:
        if ((file = ptx_file_of(parameters[1])))
            row_for(table, JITTED, "", 0, file, parameters[2]);
        break;
    default:
        break;
    }
}
