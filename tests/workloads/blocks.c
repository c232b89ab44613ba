/* A heap of any size, for capture.sh: blocks COUNT SIZE WRITTEN
 *
 * It keeps COUNT blocks of SIZE bytes, and writes only the first WRITTEN bytes of each.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char **volatile blocks;

int main(int argc, char **argv)
{
    if (argc < 4) return 2;
    size_t count = strtoul(argv[1], NULL, 10), size = strtoul(argv[2], NULL, 10), written = strtoul(argv[3], NULL, 10);
    blocks = malloc(count * sizeof *blocks);
    for (size_t i = 0; i < count; i++) blocks[i] = memset(malloc(size), 0xA5, written);
    FILE *truth = fopen(getenv("TRUTH"), "w");
    fprintf(truth, "{\"blocks\": %zu}\n", count);
    fclose(truth);
    raise(SIGSTOP);
    for (;;) pause();
}
