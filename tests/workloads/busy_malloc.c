/* A correct program that is nearly always inside malloc or free when its child stops it. For capture.sh.
 * The argument seeds the sizes and the moment.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *blocks[4096];

int main(int argc, char **argv)
{
    unsigned state = argc > 1 ? atoi(argv[1]) : 0;
    FILE *truth = fopen(getenv("TRUTH"), "w");
    fputs("{}\n", truth);
    fclose(truth);
    if (!fork()) {
        usleep(10000 + state * 37 % 1000);
        return kill(getppid(), SIGSTOP);
    }
    for (;;) {
        state = state * 1664525 + 1013904223;
        void **slot = &blocks[state >> 20];
        free(*slot);
        *slot = malloc(16 + (state >> 8) % (state & 1 ? 200 : 3000));
    }
}
