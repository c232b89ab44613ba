/* Has, in a mapping of its own, data that looks like the header of a large mmapped chunk. For capture.sh. */
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)

void *blocks[3];

int main(int argc, char **argv)
{
    size_t *data = mmap(NULL, 64 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < atoi(argv[1]); i++) data[(1 + 16 * i) * MIB / sizeof *data + 1] = 8 * MIB | 2;
    for (int i = 0; i < 3; i++) blocks[i] = memset(malloc(MIB), 1, MIB);
    struct mallinfo2 info = mallinfo2();
    FILE *truth = fopen(getenv("TRUTH"), "w");
    fprintf(truth, "{\"count\": %zu, \"bytes\": %zu}\n", info.hblks, info.hblkhd);
    fclose(truth);
    raise(SIGSTOP);
    for (;;) pause();
}
