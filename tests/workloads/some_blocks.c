/* Keeps some blocks with whatever malloc it is given, then stops. For capture.sh. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *blocks[1000];

int main(void)
{
    for (int i = 0; i < 1000; i++) blocks[i] = memset(malloc(1000), 1, 1000);
    FILE *truth = fopen(getenv("TRUTH"), "w");
    fputs("{\"blocks\": 1000}\n", truth);
    fclose(truth);
    kill(getpid(), SIGSTOP);
    for (;;) pause();
}
