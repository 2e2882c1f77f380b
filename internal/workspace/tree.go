//go:build linux

package workspace

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	dirFlags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	// pathChunk is how much of a long path goes to the kernel at once.
	pathChunk = unix.PathMax - 8
)

// A tree reaches paths under a folder without ever following a symlink or crossing a mount. It
// keeps one folder open, however deep it goes. It is not safe for concurrent use.
type tree struct {
	root int // not owned
	// loans, if set, lets an unprivileged owner into what its own modes forbid.
	loans *loans

	at  string // the open folder, unless empty
	fd  int
	buf []byte
}

// ownTree is for folders in the state, where modes are widened for good.
func ownTree(root int) *tree { return &tree{root: root, loans: &loans{}} }

// release closes the open folder. The tree stays usable.
func (t *tree) release() {
	if t.at != "" {
		unix.Close(t.fd)
		t.at = ""
	}
}

// dir returns a descriptor of the folder, valid until the tree's next call.
func (t *tree) dir(path string) (int, error) {
	if path == "" {
		return t.root, nil
	}
	if path == t.at {
		return t.fd, nil
	}
	from, rest := t.root, path
	if t.at != "" && beneath(path, t.at) {
		from, rest = t.fd, path[len(t.at)+1:]
	}
	fd, err := openBeneath(from, rest)
	if errors.Is(err, unix.EACCES) && t.loans != nil {
		if err := t.unlock(path); err != nil {
			return -1, err
		}
		fd, err = openBeneath(t.root, path)
	}
	if err != nil {
		return -1, pathError("open", path, err)
	}
	t.release()
	t.at, t.fd = path, fd
	return fd, nil
}

func openBeneath(from int, path string) (int, error) {
	if len(path) > pathChunk {
		head, _ := split(path[:pathChunk])
		fd, err := openBeneath(from, head)
		if err != nil {
			return -1, err
		}
		defer unix.Close(fd)
		return openBeneath(fd, path[len(head)+1:])
	}
	// The final dot asks for search permission too.
	return unix.Openat2(from, path+"/.", &unix.OpenHow{
		Flags:   dirFlags,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
}

// in runs op on the path's folder and last name.
func (t *tree) in(verb, path string, op func(dir int, name string) error) error {
	folder, name := split(path)
	dir, err := t.dir(folder)
	if err != nil {
		return err
	}
	if name == "" {
		name = "."
	}
	return pathError(verb, path, op(dir, name))
}

// write is in, for an op that changes the folder's listing.
func (t *tree) write(verb, path string, op func(dir int, name string) error) error {
	err := t.in(verb, path, op)
	if errors.Is(err, unix.EACCES) && t.loans != nil {
		folder, _ := split(path)
		if err := t.unlock(folder); err != nil {
			return err
		}
		return t.in(verb, path, op)
	}
	return err
}

// info is a node with the facts that are not stored.
type info struct {
	node
	atime, btime int64
	dev, mount   uint64
	attributes   uint64
	whiteout     bool
}

// stat returns the zero info where the path, or a real folder above it, is missing.
func (t *tree) stat(path string) (info, error) {
	var found info
	err := t.in("stat", path, func(dir int, name string) (err error) {
		if path == "" {
			name = ""
		}
		found, err = statAt(dir, name)
		return err
	})
	if missing(err) {
		return info{}, nil
	}
	if t.loans != nil {
		found.mode = t.loans.trueMode(found.node)
	}
	return found, err
}

// statAt describes name in dir, or the descriptor itself if name is empty.
func statAt(dir int, name string) (info, error) {
	var st unix.Statx_t
	const how = unix.AT_SYMLINK_NOFOLLOW | unix.AT_EMPTY_PATH | unix.AT_NO_AUTOMOUNT
	if err := unix.Statx(dir, name, how, unix.STATX_BASIC_STATS|unix.STATX_BTIME|unix.STATX_MNT_ID, &st); err != nil {
		return info{}, err
	}
	found := info{
		mode: uint32(st.Mode), uid: st.Uid, gid: st.Gid, nlink: st.Nlink, ino: st.Ino,
		size: int64(st.Size), disk: int64(st.Blocks) * 512, mtime: st.Mtime, ctime: nanos(st.Ctime),
		atime: nanos(st.Atime), btime: nanos(st.Btime),
		dev: unix.Mkdev(st.Dev_major, st.Dev_minor), mount: st.Mnt_id, attributes: st.Attributes,
		whiteout: st.Mode&unix.S_IFMT == unix.S_IFCHR && st.Rdev_major == 0 && st.Rdev_minor == 0,
	}
	if found.isLink() {
		var target [unix.PathMax]byte
		n, err := unix.Readlinkat(dir, name, target[:])
		if err != nil {
			return info{}, err
		}
		found.link = string(target[:n])
	}
	return found, nil
}

func nanos(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }

// names lists a folder, sorted.
func (t *tree) names(path string) ([]string, error) {
	fd, err := t.dir(path)
	if err != nil {
		return nil, err
	}
	if t.buf == nil {
		t.buf = make([]byte, 8<<10)
	}
	if _, err := unix.Seek(fd, 0, io.SeekStart); err != nil {
		return nil, pathError("list", path, err)
	}
	var names []string
	for {
		n, err := unix.Getdents(fd, t.buf)
		if n <= 0 {
			slices.Sort(names)
			return names, pathError("list", path, err)
		}
		_, _, names = unix.ParseDirent(t.buf[:n], -1, names)
	}
}

// open opens a file or folder for reading. A FIFO in its place does not block.
func (t *tree) open(path string) (fd int, err error) {
	op := func(dir int, name string) (err error) {
		fd, err = unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
		return err
	}
	err = t.in("open", path, op)
	if errors.Is(err, unix.EACCES) && t.loans != nil {
		if err = t.unlock(path); err == nil {
			err = t.in("open", path, op)
		}
	}
	return fd, err
}

// file opens a regular file, and describes what it opened.
func (t *tree) file(path string) (*os.File, node, error) {
	fd, err := t.open(path)
	if err != nil {
		return nil, node{}, err
	}
	found, err := statAt(fd, "")
	if err == nil && !found.isFile() {
		err = ErrNotRegular
	}
	if err != nil {
		unix.Close(fd)
		return nil, node{}, pathError("open", path, err)
	}
	return os.NewFile(uintptr(fd), path), found.node, nil
}

// unlock gives the owner the working bits on path, and on the folders that lead to it.
func (t *tree) unlock(path string) error {
	found, err := t.stat(path)
	if err != nil || !found.locked() {
		return err
	}
	if err := t.loans.take(path, found.node); err != nil {
		return err
	}
	return t.chmod(path, found.mode|found.workingBits())
}

func (t *tree) chmod(path string, mode uint32) error {
	if path == "" {
		return pathError("chmod", path, unix.Fchmod(t.root, mode&permBits))
	}
	return t.in("chmod", path, func(dir int, name string) error { return chmodAt(dir, name, mode) })
}

// chmodAt does not follow a symlink, which fchmodat can only promise from Linux 6.6 on.
func chmodAt(dir int, name string, mode uint32) error {
	fd, err := unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return unix.Chmod("/proc/self/fd/"+strconv.Itoa(fd), mode&permBits)
}

func (t *tree) setTime(path string, mtime unix.StatxTimestamp) error {
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, {}}
	setInt(&times[1].Sec, mtime.Sec)
	setInt(&times[1].Nsec, int64(mtime.Nsec))
	return t.in("set the time of", path, func(dir int, name string) error {
		return unix.UtimesNanoAt(dir, name, times, unix.AT_SYMLINK_NOFOLLOW)
	})
}

// setInt fills a field whose width depends on the architecture.
func setInt[T int32 | int64](field *T, value int64) { *field = T(value) }

func (t *tree) unlink(path string) error {
	return t.write("remove", path, func(dir int, name string) error { return unix.Unlinkat(dir, name, 0) })
}

// missing reports whether err says that a path does not lead through real folders to anything.
func missing(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

func pathError(verb, path string, err error) error {
	if err == nil {
		return nil
	}
	const shown = 512
	if len(path) > shown {
		path = "…" + strings.ToValidUTF8(path[len(path)-shown:], "?")
	}
	return &fs.PathError{Op: verb, Path: strconv.Quote(spell(path)), Err: err}
}

func ignore(err error, harmless ...error) error {
	if slices.ContainsFunc(harmless, func(h error) bool { return errors.Is(err, h) }) {
		return nil
	}
	return err
}
