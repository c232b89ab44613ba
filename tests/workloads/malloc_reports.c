/* Frees most of its heap, prints malloc's three accounts of it, and waits until its input closes. */
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCKS = 2000, BLOCK_SIZE = 50000 };
static char *blocks[BLOCKS];

static void *use_another_arena(void *unused) { return malloc(BLOCK_SIZE); }

int main(int argc, char **argv) {
    int keep_every = atoi(argv[1]);
    pthread_t thread;
    setvbuf(stdout, NULL, _IONBF, 0);
    pthread_create(&thread, NULL, use_another_arena, NULL);
    pthread_join(thread, NULL);
    char *mmapped = memset(malloc(8 << 20), 1, 8 << 20);
    for (int i = 0; i < BLOCKS; i++) blocks[i] = memset(malloc(BLOCK_SIZE), 1, BLOCK_SIZE);
    for (int i = 0; i < BLOCKS; i++)
        if ((i + 1) % keep_every) free(blocks[i]);

    struct mallinfo2 truth = mallinfo2();
    malloc_info(0, stdout);
    puts("@@");
    malloc_stats();
    printf("@@\n%zu %zu %zu\n@@ end\n", truth.uordblks, truth.fordblks, truth.hblkhd);
    getchar();
    return !mmapped[0];
}
