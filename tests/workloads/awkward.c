/* Processes that are awkward to report on, for capture.sh.
 *
 *   awkward names     maps files whose names are markup, formulas and terminal codes
 *   awkward secrets   copies its first argument after the scenario, and $SECRET, into the heap, a stack and a global
 *   awkward holes     (32 bits) fills the address space, then frees every other 8 MiB of it
 *   awkward idle      maps 64 MiB of shared and 1 GiB of private memory, and writes one byte of the first
 *   awkward reserve   reserves 64 GiB and touches none of it
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

static char global[256];
static char *volatile kept[2000];

static void names(void)
{
    static const char *files[] = {"<img src=x onerror=alert(1)>", "=1+1", "\x1b[31mred[bold]`x`", "caf\xe9 '\"&amp;"};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) {
        int fd = open(files[i], O_RDWR | O_CREAT, 0644);
        if (fd < 0 || ftruncate(fd, 4 * MIB)) _exit(2);
        memset(mmap(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0), 1, 4 * MIB);
    }
    prctl(PR_SET_NAME, "</script><i>=1");
}

static void secrets(const char *argument, char *on_stack)
{
    snprintf(global, sizeof global, "%s %s", argument, getenv("SECRET"));
    strcpy(on_stack, global);
    for (size_t i = 0; i < 20000; i++) { /* most of them leak */
        char *block = malloc(1000);
        for (size_t at = 0; at + strlen(global) < 1000; at += strlen(global)) strcpy(block + at, global);
        kept[i % 2000] = block;
    }
}

static void holes(void)
{
    size_t count = 0;
    while ((kept[count] = mmap(NULL, 8 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED) count++;
    for (size_t i = 0; i < count; i += 2) munmap(kept[i], 8 * MIB);
}

int main(int argc, char **argv)
{
    char on_stack[256];
    FILE *truth = fopen(getenv("TRUTH"), "w");
    fprintf(truth, "{\"pid\": %d}\n", (int)getpid());
    fclose(truth);
    if (!strcmp(argv[1], "names")) names();
    if (!strcmp(argv[1], "secrets") && argc > 2) secrets(argv[2], on_stack);
    if (!strcmp(argv[1], "holes") && sizeof(void *) == 4) holes();
    if (!strcmp(argv[1], "reserve")) mmap(NULL, 65536 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (!strcmp(argv[1], "idle")) {
        *(char *)mmap(NULL, 64 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0) = 1;
        mmap(NULL, 1024 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    }
    raise(SIGSTOP);
    for (;;) pause();
}
