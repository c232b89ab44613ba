/* One way to crash for each cause: crashes SCENARIO. Each happens in the function of the same name. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define STEP __attribute__((noinline)) void
static volatile int work; /* work after each call keeps it from becoming a jump */
static volatile uintptr_t zero;
static volatile size_t too_much = 200;

STEP null_pointer(void) { *(volatile int *)(zero + 0x10) = 1; }
STEP wild_pointer(void) { work = *(volatile int *)(zero + 0x12345678); }
STEP read_only(void) { *(volatile char *)(zero + (uintptr_t) "literal") = 0; }
STEP guard_page(void) { *(volatile char *)mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 1; }
STEP null_call(void) { ((void (*)(void))zero)(); work++; }
STEP data_call(void) { ((void (*)(void))(zero + (uintptr_t)&work))(); work++; }
STEP divide(void) { work = work / (int)zero; }
STEP trap(void) { __builtin_trap(); }
STEP breakpoint(void) { raise(SIGTRAP); work++; }
STEP checked_copy(void) { static char to[8], from[400]; __builtin___memcpy_chk(to, from, too_much, sizeof to); work++; }
STEP plain_abort(void) { abort(); }
STEP assertion(void) { assert(zero && "free(): invalid pointer SECRET"); }
STEP double_free(void) { void *volatile block = malloc(40); free(block); free(block); work++; }
STEP bad_free(void) { char *volatile block = calloc(1, 400); free(block + 64); work++; }
STEP huge_frame(void) { volatile char buffer[64 << 20]; buffer[zero] = 1; work = buffer[zero]; }
STEP smash(void) { char buffer[16]; memset(buffer, 'A', too_much); work = buffer[zero]; }

STEP freed_call(void)
{
    char *volatile block = malloc(5000), *volatile pin = malloc(40);
    free(block);
    ((void (*)(void))(block + 64))();
    free(pin);
}

struct node { struct node *next; int value; };
STEP follow(volatile struct node *node) { node->value = node->next->value; }
STEP dangling(void)
{
    struct node *volatile node = malloc(sizeof *node);
    node->next = node;
    free(node);
    follow(node);
    work++;
}

STEP truncated_file(void)
{
    int file = open("data.bin", O_RDWR | O_CREAT, 0600);
    work = ftruncate(file, 8192);
    volatile char *data = mmap(NULL, 8192, PROT_READ, MAP_SHARED, file, 0);
    work = ftruncate(file, 0);
    work = data[4096];
}

STEP pong(long depth);
STEP ping(long depth) { if (depth) pong(depth - 1); else null_pointer(); work++; }
STEP pong(long depth) { ping(depth - 1); work++; }
STEP recursion(void) { ping(-2); work++; }
STEP branch(void);
STEP twig(void) { branch(); work++; }
STEP branch(void) { if (rand() & 256) twig(); else branch(); work++; }
STEP irregular(void) { srand(getpid()); branch(); work++; }
STEP deep(void) { ping(2000); work++; }

static void *recurse(void *unused) { recursion(); return unused; }
STEP thread_recursion(void) { pthread_t thread; pthread_create(&thread, NULL, recurse, NULL); pthread_join(thread, NULL); }

/* Makes its frame record point at itself. */
STEP loop(void) { void *volatile *record = __builtin_frame_address(0); *record = (void *)record; null_pointer(); work++; }

STEP raise_again(int number) { signal(number, SIG_DFL); raise(number); work++; }
STEP give_up(int number) { (void)number; abort(); }
static void handle(int number, void (*handler)(int), int flags)
{
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_NODEFER | flags}, NULL);
}
STEP handled(void) { handle(SIGSEGV, raise_again, 0); null_pointer(); work++; }
STEP handled_overflow(void) { handle(SIGSEGV, give_up, SA_ONSTACK | SA_SIGINFO); recursion(); work++; }

static pthread_barrier_t started;
static void *wait_forever(void *unused) { pthread_barrier_wait(&started); for (;;) pause(); return unused; }
STEP crowd(void)
{
    pthread_t thread;
    pthread_barrier_init(&started, NULL, 9);
    for (int i = 0; i < 8; i++) pthread_create(&thread, NULL, wait_forever, NULL);
    pthread_barrier_wait(&started);
    usleep(300000);
    null_pointer();
    work++;
}

int main(int argc, char **argv)
{
    FILE *truth = fopen(getenv("TRUTH") ? getenv("TRUTH") : "truth.json", "w");
    fprintf(truth, "{\"pid\": %d}\n", getpid());
    fclose(truth);
#define RUN(name) if (argc > 1 && !strcmp(argv[1], #name)) name();
    RUN(null_pointer) RUN(wild_pointer) RUN(read_only) RUN(guard_page) RUN(null_call) RUN(data_call) RUN(divide)
    RUN(plain_abort) RUN(assertion) RUN(double_free) RUN(bad_free) RUN(huge_frame) RUN(smash) RUN(freed_call)
    RUN(truncated_file) RUN(recursion) RUN(deep) RUN(thread_recursion) RUN(loop) RUN(handled) RUN(handled_overflow)
    RUN(crowd) RUN(trap) RUN(dangling) RUN(irregular) RUN(breakpoint) RUN(checked_copy)
    return 2;
}
