package dirmove

import (
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
)

// fileID tells a file from all others.
type fileID struct{ device, inode uint64 }

func idOf(dir int, name string) (fileID, error) {
	var st unix.Statx_t
	err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO, &st)
	return fileID{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino}, fdio.PathError("stat", name, err)
}

// onScratch lets a tool remove a scratch folder and make it again. As a mount point the folder must
// stay, so while it is empty both calls succeed and do nothing.
func (l Listener) onScratch(call *notification) (errno unix.Errno, answered bool) {
	const sysMkdirAMD64, sysRmdirAMD64 = 83, 84
	dir, path := int32(call.args[0]), call.args[1]
	makes := call.number == unix.SYS_MKDIRAT
	removes := call.number == unix.SYS_UNLINKAT && call.args[2]&unix.AT_REMOVEDIR != 0
	if runtime.GOARCH == "amd64" && !makes && call.number != unix.SYS_UNLINKAT {
		dir, path, makes, removes = unix.AT_FDCWD, call.args[0], call.number == sysMkdirAMD64, call.number == sysRmdirAMD64
	}
	at, ok := l.locate(call.pid, dir, path)
	if !ok {
		return 0, false
	}
	defer unix.Close(at.dir)
	if id, err := idOf(at.dir, at.name); err != nil || !l.scratch[id] {
		return 0, false
	}
	switch names, _ := fdio.Names(at.dir, at.name); {
	case !makes && !removes:
		return unix.EISDIR, true // and not EROFS, after which remove(3) would give up
	case len(names) == 0:
		return 0, true
	case makes:
		return unix.EEXIST, true
	}
	return unix.ENOTEMPTY, true
}
