// Package dirmove makes rename(2) work for folders that come from an overlay's lower layer.
//
// Without redirect_dir, which a user namespace cannot have, the kernel answers EXDEV. A seccomp
// listener sees each rename first; in that one case it rebuilds the folder in the upper layer
// and renames it. Every other call continues unchanged. In a live workspace the listener sees
// the calls that make and remove folders instead, for the sake of its scratch folders.
package dirmove

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/sandbox/fdio"
)

// notification is the kernel's struct seccomp_notif.
type notification struct {
	id           uint64
	pid, flags   uint32
	number, arch uint32
	_            uint64
	args         [6]uint64
}

// response is the kernel's struct seccomp_notif_resp.
type response struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// Listener answers the renames of one sandbox.
type Listener struct {
	// FD is the seccomp listener.
	FD int
	// Proc is an open procfs of the calling thread's PID namespace.
	Proc int

	// device is the overlay's device number. Nothing on another file system is changed.
	device  uint64
	scratch map[fileID]bool
}

// Attach names the overlay and any scratch folders, and asks the kernel to switch straight to the listener's thread.
func (l *Listener) Attach(overlay string, scratch []string) error {
	_ = unix.IoctlSetInt(l.FD, unix.SECCOMP_IOCTL_NOTIF_SET_FLAGS, unix.SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP) // where it can
	l.scratch = map[fileID]bool{}
	for _, dir := range scratch {
		id, err := idOf(unix.AT_FDCWD, dir)
		if err != nil {
			return err
		}
		l.scratch[id] = true
	}
	var st unix.Stat_t
	err := unix.Stat(overlay, &st)
	l.device = st.Dev
	return fdio.PathError("stat", overlay, err)
}

// Answer handles one pending call. The calling thread must have the sandbox's root and no more
// rights over files than the command, since the command chooses the paths.
func (l Listener) Answer() {
	var call notification
	if l.ioctl(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)) != 0 {
		return // the caller was interrupted
	}
	reply := response{id: call.id}
	var answered bool
	if len(l.scratch) > 0 {
		var errno unix.Errno
		errno, answered = l.onScratch(&call)
		reply.errno = -int32(errno)
	} else {
		answered = l.rename(&call)
	}
	if !answered {
		reply.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	}
	l.ioctl(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply))
}

func (l Listener) ioctl(request uintptr, arg unsafe.Pointer) unix.Errno {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l.FD), request, uintptr(arg))
	return errno
}

// rename reports whether it carried the call out. If not, the kernel gives its own answer.
func (l Listener) rename(call *notification) bool {
	const sysRenameAMD64 = 82
	args, flags := call.args, uint(0)
	if call.number == unix.SYS_RENAMEAT2 {
		flags = uint(uint32(args[4]))
	} else if runtime.GOARCH == "amd64" && call.number == sysRenameAMD64 {
		cwd := int64(unix.AT_FDCWD)
		args = [6]uint64{uint64(cwd), args[0], uint64(cwd), args[1]}
	}
	from, ok := l.locate(call.pid, int32(args[0]), args[1])
	if !ok {
		return false
	}
	defer unix.Close(from.dir)
	exchange := flags&unix.RENAME_EXCHANGE != 0
	if !exchange && !from.isFolder() {
		return false
	}
	to, ok := l.locate(call.pid, int32(args[2]), args[3])
	if !ok {
		return false
	}
	defer unix.Close(to.dir)
	waiting := func() bool { return l.ioctl(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&call.id)) == 0 }
	if !from.isFolder() && !to.isFolder() || !l.onOverlay(from.dir, to.dir) || !waiting() {
		return false
	}

	err := from.renameTo(to, flags)
	for _, p := range []place{from, to} {
		if errors.Is(err, unix.EXDEV) && (p == from || exchange) && p.isFolder() && rebuild(p, waiting) == nil {
			err = from.renameTo(to, flags)
		}
	}
	return err == nil
}

// locate resolves a path argument of process pid, but for its last part.
func (l Listener) locate(pid uint32, dirFD int32, address uint64) (place, bool) {
	path, ok := l.readString(int(pid), uintptr(address))
	if !ok {
		return place{}, false
	}
	path = strings.TrimRight(path, "/")
	cut := strings.LastIndexByte(path, '/') + 1
	parent, name := path[:cut], path[cut:]
	if name == "" || name == "." || name == ".." {
		return place{}, false
	}
	base := unix.AT_FDCWD
	if path[0] != '/' {
		link := fmt.Sprintf("%d/fd/%d", pid, dirFD)
		if dirFD == unix.AT_FDCWD {
			link = fmt.Sprintf("%d/cwd", pid)
		}
		var err error
		if base, err = unix.Openat(l.Proc, link, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil || parent == "" {
			return place{base, name}, err == nil
		}
		defer unix.Close(base)
	}
	dir, err := unix.Openat2(base, parent, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	return place{dir, name}, err == nil
}

func (l Listener) readString(pid int, address uintptr) (string, bool) {
	buf := make([]byte, unix.PathMax)
	local := unix.Iovec{Base: &buf[0]}
	local.SetLen(len(buf))
	// The read stops short at an unmapped page.
	n, err := unix.ProcessVMReadv(pid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: address, Len: len(buf)}}, 0)
	if errors.Is(err, unix.EPERM) { // the filter of older Docker versions refuses that call
		var memory int
		if memory, err = fdio.Open(l.Proc, fmt.Sprintf("%d/mem", pid), unix.O_RDONLY); err == nil {
			n, err = unix.Pread(memory, buf, int64(address))
			unix.Close(memory)
		}
	}
	if err != nil {
		return "", false
	}
	text, _, ok := bytes.Cut(buf[:n], []byte{0})
	return string(text), ok
}

// onOverlay reports whether both folders are on one mount of the overlay.
func (l Listener) onOverlay(a, b int) bool {
	var sa, sb unix.Statx_t
	return unix.Statx(a, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &sa) == nil &&
		unix.Statx(b, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &sb) == nil &&
		sa.Mnt_id == sb.Mnt_id && unix.Mkdev(sa.Dev_major, sa.Dev_minor) == l.device
}
