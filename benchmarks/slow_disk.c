/* Preloaded by run.py, so that every sync to disk takes 20 ms longer, whether Python or SQLite asks for it. */
#include <sys/syscall.h>
#include <unistd.h>

int fsync(int file) {
    usleep(20000);
    return syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    usleep(20000);
    return syscall(SYS_fdatasync, file);
}
