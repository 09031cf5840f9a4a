// unpack FOLDER... TARGET
// Copies the folders' files into one. It needs no libc of the image, so a pod's init container can
// run it from an image that holds only the watcher.
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

static int checked(int result, const char *name) {
    if (result < 0) {
        perror(name);
        exit(1);
    }
    return result;
}

static void copy(int from, int to) {
    DIR *entries = fdopendir(from);
    for (struct dirent *entry; (entry = readdir(entries));) {
        const char *name = entry->d_name;
        if (name[0] == '.') // a ConfigMap's volume has hidden folders that its links lead into
            continue;
        struct stat file;
        int source = checked(openat(from, name, O_RDONLY), name), target;
        checked(fstat(source, &file), name);
        if (S_ISDIR(file.st_mode)) {
            mkdirat(to, name, 0755);
            copy(source, target = checked(openat(to, name, O_RDONLY), name));
        } else {
            target = checked(openat(to, name, O_WRONLY | O_CREAT | O_TRUNC, 0755), name);
            while (checked(sendfile(target, source, NULL, 1 << 30), name))
                continue;
            close(source);
        }
        close(target);
    }
    closedir(entries);
}

int main(int count, char **words) {
    umask(022);
    int target = checked(open(words[count - 1], O_RDONLY), words[count - 1]);
    for (int i = 1; i < count - 1; i++)
        copy(checked(open(words[i], O_RDONLY), words[i]), target);
    return 0;
}
