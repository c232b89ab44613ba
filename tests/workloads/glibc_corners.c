/* Less usual states of glibc's malloc, for capture.sh. The truth is mallinfo2, summed over the copies of libc.
 *
 *   glibc_corners SCENARIO [trim]      "trim" calls malloc_trim(0) last
 *
 *   queue           a list of small nodes, all freed into the fastbins
 *   queues          the same in each of six threads
 *   top             with the trim threshold raised, 100 MB freed into the top
 *   thread-tops     eight threads each free a block of 30 MiB, which their arenas' tops keep
 *   few-tops        three threads do that
 *   usual-top       one thread does that, as any program with large temporaries may
 *   guard           an mmapped block with a protected page that was written first, as a fiber's stack has
 *   protected       an mmapped block whose second half is protected and was never written
 *   remapped        realloc moves aligned mmapped blocks
 *   only-mmapped    no block is small enough for an arena
 *   cached-mmapped  five mmapped blocks of 1 MiB, of which three are freed
 *   more-libcs      dlmopen loads three more copies of libc, and all allocate
 *   slack           160 MB of small blocks, of which a quarter were freed
 *   ended-threads   only the stacks of four ended threads point to 8 MiB each
 *   in-a-file       only a shared file mapping points to 20 MB
 *   unwalked-heap   memory placed as Go's heap has the address of 8 MiB, and a global's block has a number inside them
 *   sieve           ten million small blocks, every other one freed
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define IS(name) (!strcmp(argv[1], name))

void *kept[64];
static pthread_barrier_t together, done;
static struct mallinfo2 (*mallinfos[4])(void) = {mallinfo2};

static void *written(void *block, size_t size) { return memset(block, 0x5A, size); }
static void *take(size_t size) { return written(malloc(size), size); }

static void *chain(void *(*allocate)(size_t), size_t count, size_t size)
{
    void *head = NULL;
    while (count--) {
        void **node = written(allocate(size), size);
        *node = head;
        head = node;
    }
    return head;
}

static void free_chain(void **node)
{
    for (void **next; node; node = next) next = *node, free(node);
}

static void *rest(void)
{
    pthread_barrier_wait(&done);
    for (;;) pause();
}

static void *queue(void *unused) { return free_chain(chain(malloc, 150000, 100)), rest(); }

static void *temporary(void *unused)
{
    void *block = take(30 * MIB);
    pthread_barrier_wait(&together);
    return free(block), rest();
}

static void *forget(void *unused)
{
    void *volatile block[1024] = {take(8 * MIB)}; /* deep enough to outlast the thread's exit */
    pthread_barrier_wait(&together);
    return block[1];
}

static void run_threads(void *(*work)(void *), int count)
{
    pthread_t threads[8];
    pthread_barrier_init(&together, NULL, count);
    pthread_barrier_init(&done, NULL, count + 1);
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
    if (work != forget) pthread_barrier_wait(&done);
    else for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

static size_t sum_of(size_t field)
{
    size_t sum = 0;
    for (int i = 0; i < 4 && mallinfos[i]; i++) {
        struct mallinfo2 info = mallinfos[i]();
        sum += *(size_t *)((char *)&info + field);
    }
    return sum;
}

static void free_one_in(int every, void **node)
{
    for (int place = 1; node && *node; place++) {
        void **next = *node;
        if (place % every) node = next;
        else *node = *next, free(next);
    }
}

static void write_truth(void)
{
    char text[512]; /* a stream would allocate */
#define SUM(field) #field, sum_of(offsetof(struct mallinfo2, field))
    int length = snprintf(text, sizeof text, "{\"%s\": %zu, \"%s\": %zu, \"%s\": %zu, \"%s\": %zu, \"%s\": %zu, \"%s\": %zu}",
                          SUM(arena), SUM(ordblks), SUM(fordblks), SUM(fsmblks), SUM(hblks), SUM(hblkhd));
    if (write(open(getenv("TRUTH"), O_WRONLY | O_CREAT, 0644), text, length) != length) _exit(2);
}

int main(int argc, char **argv)
{
    if (!IS("only-mmapped")) kept[63] = chain(malloc, 100, 1000);
    if (IS("queue")) free_chain(chain(malloc, 600000, 100));
    else if (IS("queues")) run_threads(queue, 6);
    else if (IS("top")) mallopt(M_TRIM_THRESHOLD, 1 << 30), free_chain(chain(malloc, 1000, 100000));
    else if (IS("thread-tops") || IS("few-tops") || IS("usual-top")) {
        free(take(31 * MIB)); /* raises both thresholds */
        if (IS("usual-top")) free(take(30 * MIB));
        else run_threads(temporary, IS("few-tops") ? 3 : 8);
    } else if (IS("guard")) mprotect(kept[0] = written(memalign(4096, MIB), MIB), 4096, PROT_NONE);
    else if (IS("protected")) mprotect((kept[0] = memalign(4096, 16 * MIB)) + 8 * MIB, 8 * MIB, PROT_NONE);
    else if (IS("remapped"))
        for (int i = 0; i < 12; i++) kept[i] = realloc(memalign(4096 << i, 300000), i % 2 ? 30 * MIB : 200000);
    else if (IS("only-mmapped")) kept[0] = take(8 * MIB), kept[1] = take(4 * MIB);
    else if (IS("cached-mmapped")) {
        free(take(100)); /* from 2.42 a thread has no tcache until it needs one */
        for (int i = 0; i < 5; i++) kept[i] = take(MIB);
        for (int i = 2; i < 5; i++) free(kept[i]), kept[i] = NULL;
    } else if (IS("more-libcs")) {
        for (int i = 1; i < 4; i++) mallinfos[i] = dlsym(kept[i] = dlmopen(LM_ID_NEWLM, "libc.so.6", RTLD_NOW), "mallinfo2");
        for (int i = 4; i < 20; i++) {
            void *(*allocate)(size_t) = i % 4 ? dlsym(kept[i % 4], "malloc") : malloc;
            kept[i] = i < 16 ? chain(allocate, 1500, 1000) : chain(allocate, 2, MIB);
        }
    } else if (IS("ended-threads")) run_threads(forget, 4);
    else if (IS("in-a-file")) {
        int file = open("table", O_RDWR | O_CREAT, 0600);
        void **table = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, file, ftruncate(file, MIB));
        for (int i = 0; i < 20000; i++) table[i] = take(1000);
    } else if (IS("unwalked-heap")) {
        char **heap = mmap((void *)(0xC0ul << 32), 64 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *(char **)(kept[0] = take(64)) = (heap[0] = take(8 * MIB)) + MIB;
    } else if (IS("sieve")) free_one_in(2, kept[0] = chain(malloc, 10000000, 130));
    else if (IS("slack")) free_one_in(4, kept[0] = chain(malloc, 160000, 1000));
    else return 2;
    if (argc > 2) malloc_trim(0);
    write_truth();
    kill(getpid(), SIGSTOP);
    for (;;) pause();
}
