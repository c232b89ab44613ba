/* A Windows program with known memory, which writes a minidump of itself. Built with mingw-w64, run under Wine.
 *
 *   memory.exe DUMP TYPE [crash] [LIBRARY...]
 *
 * TYPE is the MINIDUMP_TYPE in hexadecimal: 2 is a full dump, 800 the region list, 802 both.
 * Each LIBRARY is mapped as an image, and none of its code runs. The truth goes to standard output, as JSON.
 */
#include <windows.h>
#include <dbghelp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB ((SIZE_T)1 << 20)

static const char *dump_path, *dump_type;

/* Wine's dbghelp writes no region list, so this adds one from what VirtualQueryEx says. */
static MINIDUMP_USER_STREAM region_list(HANDLE process)
{
    static struct { MINIDUMP_MEMORY_INFO_LIST header; MINIDUMP_MEMORY_INFO rows[4096]; } list;
    MEMORY_BASIC_INFORMATION region;
    ULONG count = 0;
    for (char *at = NULL; count < 4096 && VirtualQueryEx(process, at, &region, sizeof region); at += region.RegionSize)
        list.rows[count++] = (MINIDUMP_MEMORY_INFO){
            (ULONG_PTR)region.BaseAddress, (ULONG_PTR)region.AllocationBase, region.AllocationProtect, 0,
            region.RegionSize, region.State, region.Protect, region.Type, 0};
    list.header = (MINIDUMP_MEMORY_INFO_LIST){sizeof list.header, sizeof *list.rows, count};
    return (MINIDUMP_USER_STREAM){16, sizeof list.header + count * sizeof *list.rows, &list};
}

/* Runs in a second process, so that the dump holds none of dbghelp's own memory. */
static int write_dump(char **argv)
{
    DWORD type = strtoul(argv[1], NULL, 16), pid = strtoul(argv[2], NULL, 10);
    MINIDUMP_EXCEPTION_INFORMATION crash = {strtoul(argv[3], NULL, 10), (void *)(ULONG_PTR)strtoull(argv[4], NULL, 16), TRUE};
    HANDLE process = OpenProcess(PROCESS_ALL_ACCESS, FALSE, pid);
    HANDLE file = CreateFileA(argv[0], GENERIC_WRITE, 0, NULL, CREATE_ALWAYS, 0, NULL);
    Sleep(300); /* until the other process waits */
    MINIDUMP_USER_STREAM regions = region_list(process);
    MINIDUMP_USER_STREAM_INFORMATION extra = {(type & 0x800) != 0, &regions};
    __typeof__(MiniDumpWriteDump) *write = (void *)GetProcAddress(LoadLibraryA("dbghelp.dll"), "MiniDumpWriteDump");
    return !write(process, pid, file, type, crash.ExceptionPointers ? &crash : NULL, &extra, NULL);
}

static LONG WINAPI dump_and_exit(EXCEPTION_POINTERS *crash)
{
    char program[MAX_PATH], command[3 * MAX_PATH];
    STARTUPINFOA startup = {sizeof startup};
    PROCESS_INFORMATION writer;
    DWORD status = 1;
    GetModuleFileNameA(NULL, program, sizeof program);
    snprintf(command, sizeof command, "writer --write \"%s\" %s %lu %lu %p", dump_path, dump_type,
             GetCurrentProcessId(), GetCurrentThreadId(), (void *)crash);
    if (CreateProcessA(program, command, NULL, NULL, FALSE, 0, NULL, NULL, &startup, &writer)) {
        WaitForSingleObject(writer.hProcess, INFINITE);
        GetExitCodeProcess(writer.hProcess, &status);
    }
    ExitProcess(status);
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
    if (argc == 7 && !strcmp(argv[1], "--write")) return write_dump(argv + 2);
    if (argc < 3) return 2;
    dump_path = argv[1];
    dump_type = argv[2];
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

    SetUnhandledExceptionFilter(dump_and_exit);
    if (crashes) crash_outer((int *)(ULONG_PTR)(0x10 + depth)); /* the fault address is 0x10 */
    dump_and_exit(NULL);
    return 1;
}
