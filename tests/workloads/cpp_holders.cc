// C++ objects with known owners, and a leak large enough to matter. For capture.sh.
#include <signal.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace app {
struct Session {
    virtual ~Session() = default;
    std::vector<char> buffer = std::vector<char>(10000, 1);
};
struct Request {
    virtual ~Request() = default;
    char *body = strcpy(static_cast<char *>(calloc(1, 8000)), "GET /private/request-body");
};
struct Index {
    virtual ~Index() = default;
    std::vector<char> table = std::vector<char>(2000000, 1);
};
std::map<int, std::unique_ptr<Session>> sessions;
std::list<std::string> journal;
thread_local char *scratch;
char *volatile interior;
}  // namespace app

__attribute__((noinline)) static void leak(int count)
{
    for (int i = 0; i < count; i++) app::Request *volatile request __attribute__((unused)) = new app::Request;
}

__attribute__((noinline)) static app::Index *new_index() { return new app::Index; }

__attribute__((noinline)) static void scrub_stack()
{
    volatile char junk[32 * 1024];
    for (auto &byte : junk) byte = 0;
}

int main()
{
    FILE *truth = fopen(getenv("TRUTH"), "w");
    fputs("{\"sessions\": 1000, \"journal\": 20000, \"requests\": 1000}\n", truth);
    fflush(truth);
    leak(1000);
    scrub_stack();
    for (int i = 0; i < 1000; i++) app::sessions[i] = std::make_unique<app::Session>();
    for (int i = 0; i < 20000; i++) app::journal.emplace_back("the same private journal line, again and again");
    app::Index *volatile index __attribute__((unused)) = new_index();
    app::scratch = new char[3000];
    app::interior = new char[3000] + 1001;
    scrub_stack();
    kill(getpid(), SIGSTOP);
    for (;;) pause();
}
