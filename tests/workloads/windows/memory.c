/* A Windows program with known memory, which writes a minidump of itself. Built with mingw-w64, run under Wine.
 *
 *   memory.exe DUMP TYPE [crash] [LIBRARY...]
 *
 * TYPE is the MINIDUMP_TYPE in hexadecimal: 1802 is a full dump with the region list, 800 the list alone.
 * Each LIBRARY is mapped as an image, and none of its code runs. The truth goes to standard output, as JSON.
 */
#include <windows.h>
#include <dbghelp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((SIZE_T)1 << 20)

static const char *dump_path;
static MINIDUMP_TYPE dump_type;
static MINIDUMP_EXCEPTION_INFORMATION crash;

/* On a thread of its own, so that the others are dumped where they stand. */
static DWORD WINAPI dump_thread(void *exception)
{
    HANDLE file = CreateFileA(dump_path, GENERIC_WRITE, 0, NULL, CREATE_ALWAYS, 0, NULL);
    BOOL written = MiniDumpWriteDump(GetCurrentProcess(), GetCurrentProcessId(), file, dump_type, exception, NULL, NULL);
    CloseHandle(file);
    ExitProcess(!written);
}

static void dump_and_exit(void *exception)
{
    WaitForSingleObject(CreateThread(NULL, 0, dump_thread, exception, 0, NULL), INFINITE);
}

static LONG WINAPI on_crash(EXCEPTION_POINTERS *pointers)
{
    crash.ThreadId = GetCurrentThreadId();
    crash.ExceptionPointers = pointers;
    dump_and_exit(&crash);
    return EXCEPTION_EXECUTE_HANDLER;
}

static volatile int depth; /* work after each call keeps it from becoming a jump */
#define EXPORTED __declspec(dllexport) __attribute__((noinline))
EXPORTED void crash_inner(volatile int *p) { *p = 1; depth++; }
EXPORTED void crash_middle(volatile int *p) { crash_inner(p); depth++; }
EXPORTED void crash_outer(volatile int *p) { crash_middle(p); depth++; }

static void print_region(const char *name, const void *address, const char *end)
{
    MEMORY_BASIC_INFORMATION region;
    VirtualQuery(address, &region, sizeof region);
    printf("\"%s\": {\"start\": %llu, \"size\": %llu}%s", name, (unsigned long long)(ULONG_PTR)region.BaseAddress,
           (unsigned long long)region.RegionSize, end);
}

int main(int argc, char **argv)
{
    if (argc < 3) return 2;
    dump_path = argv[1];
    dump_type = (MINIDUMP_TYPE)strtoul(argv[2], NULL, 16);
    int crashes = argc > 3 && !strcmp(argv[3], "crash");
    for (int i = 3 + crashes; i < argc; i++)
        if (!LoadLibraryExA(argv[i], NULL, DONT_RESOLVE_DLL_REFERENCES)) return 3;

    char *committed = memset(VirtualAlloc(NULL, 24 * MIB, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE), 0x5A, 24 * MIB);
    char *reserved = VirtualAlloc(NULL, 64 * MIB, MEM_RESERVE, PAGE_NOACCESS);
    char *block = memset(HeapAlloc(GetProcessHeap(), 0, 4000), 0xA5, 4000);
    printf("{\"pid\": %lu, \"thread\": %lu, \"regions\": {", GetCurrentProcessId(), GetCurrentThreadId());
    print_region("committed", committed, ", ");
    print_region("reserved", reserved, ", ");
    print_region("heap", block, ", ");
    print_region("stack", &crashes, ", ");
    print_region("code", (void *)main, "}}\n");
    fflush(stdout);

    SetUnhandledExceptionFilter(on_crash);
    if (crashes) crash_outer((int *)(ULONG_PTR)(0x10 + depth)); /* the fault address is 0x10 */
    dump_and_exit(NULL);
    return 1;
}
