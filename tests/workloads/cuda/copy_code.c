/* Copies files into its heap, as a GPU driver does with code, for capture.sh: copy_code MIB FILE...
 *
 * It keeps MIB of copies, and makes an eighth more that it frees. Libraries among the first files are loaded instead.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char *volatile kept[100000], *volatile freed[100000];

static char *copy(const char *path, size_t lead, size_t *size)
{
    struct stat status;
    int fd = open(path, O_RDONLY);
    if (fd < 0 || fstat(fd, &status)) _exit(2);
    char *block = malloc(lead + status.st_size);
    if (read(fd, block + lead, status.st_size) != status.st_size) _exit(2);
    close(fd);
    *size = status.st_size;
    return block;
}

int main(int argc, char **argv)
{
    size_t wanted = strtoul(argv[1], NULL, 10) << 20, total = 0, count = 0, size;
    int first = 2;
    for (; first < argc && strstr(argv[first], ".so") && !strstr(argv[first], ".cubin"); first++)
        if (!dlopen(argv[first], RTLD_LAZY)) _exit(2);
    for (; total < wanted; total += size, count++) kept[count] = copy(argv[first + count % (argc - first)], 0, &size);
    /* Behind a lead of 64 bytes, so that free does not overwrite their magic numbers. */
    for (size_t i = 0; i < count / 8; i++) freed[i] = copy(argv[first + i % (argc - first)], 64, &size);
    kept[count] = malloc(5000);
    for (size_t i = 0; i < count / 8; i++) free(freed[i]), freed[i] = NULL;
    FILE *truth = fopen(getenv("TRUTH"), "w");
    fprintf(truth, "{\"copied_bytes\": %zu, \"copies\": %zu}\n", total, count);
    fclose(truth);
    raise(SIGSTOP);
    for (;;) pause();
}
