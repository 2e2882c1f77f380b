//go:build linux

package workspace

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"strings"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"
)

const (
	// maxText is the size past which a patch names a file without showing it.
	maxText = 8 << 20
	// maxJobText bounds the text that one job's journal holds for its patch.
	maxJobText = 256 << 20
	// maxSummed is the size past which undo knows a file by its size and time alone.
	maxSummed = 256 << 20

	chunkSize     = 128 << 10
	overlayPrefix = "user.overlay."
	originXattr   = overlayPrefix + "origin"
	opaqueXattr   = overlayPrefix + "opaque"
)

// descriptor reads a file without the bookkeeping of an os.File.
type descriptor int

func (d descriptor) ReadAt(p []byte, offset int64) (int, error) {
	for done := 0; done < len(p); {
		n, err := unix.Pread(int(d), p[done:], offset+int64(done))
		if err != nil {
			return done, os.NewSyscallError("read", err)
		}
		if n == 0 {
			return done, io.EOF
		}
		done += n
	}
	return len(p), nil
}

func writeAt(fd int, p []byte, offset int64) error {
	for len(p) > 0 {
		n, err := unix.Pwrite(fd, p, offset)
		if err != nil {
			return os.NewSyscallError("write", err)
		}
		p, offset = p[n:], offset+int64(n)
	}
	return nil
}

func isText(content []byte) bool { return bytes.IndexByte(content, 0) < 0 }

// A content sum is never 0.
func sumBytes(content []byte) uint64 { return xxhash.Sum64(content) | 1 }

func sumFile(file io.ReaderAt, size int64) (uint64, error) {
	digest := xxhash.New()
	_, err := io.CopyBuffer(digest, io.NewSectionReader(file, 0, size), make([]byte, min(size+1, chunkSize)))
	return digest.Sum64() | 1, err
}

// nextData finds the next stretch of a file that is not a hole. It starts at size if none is left.
func nextData(fd int, from, size int64) (start, end int64) {
	if size-from <= chunkSize {
		return from, size
	}
	start, err := unix.Seek(fd, from, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return size, size
	}
	if err == nil {
		end, err = unix.Seek(fd, start, unix.SEEK_HOLE)
	}
	if err != nil {
		return from, size
	}
	return min(start, size), min(end, size)
}

// sameFile compares the content and extended attributes of two files of one size.
func sameFile(a, b int, size int64) (bool, error) {
	bufA, bufB := make([]byte, min(size, chunkSize)), make([]byte, min(size, chunkSize))
	for at := int64(0); at < size; {
		startA, _ := nextData(a, at, size)
		startB, _ := nextData(b, at, size)
		at = min(startA, startB)
		n := min(size-at, chunkSize)
		_, errA := descriptor(a).ReadAt(bufA[:n], at)
		_, errB := descriptor(b).ReadAt(bufB[:n], at)
		if err := errors.Join(errA, errB); err != nil || !bytes.Equal(bufA[:n], bufB[:n]) {
			return false, ignore(err, io.EOF)
		}
		at += n
	}
	xattrsA, errA := carriedXattrs(a)
	xattrsB, errB := carriedXattrs(b)
	return maps.Equal(xattrsA, xattrsB), errors.Join(errA, errB)
}

// copyFile creates name in dir with the content, holes and extended attributes of src.
func copyFile(dir int, name string, src *os.File, size int64) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	dst := os.NewFile(uintptr(fd), name)
	defer dst.Close()
	for at := int64(0); at < size; {
		start, end := nextData(int(src.Fd()), at, size)
		if start == size {
			if err := dst.Truncate(size); err != nil {
				return err
			}
			break
		}
		_, errSrc := src.Seek(start, io.SeekStart)
		_, errDst := dst.Seek(start, io.SeekStart)
		_, err := io.CopyN(dst, src, end-start)
		if err := errors.Join(errSrc, errDst, err); err != nil {
			return err
		}
		at = end
	}
	return copyXattrs(fd, int(src.Fd()))
}

func listXattrs(fd int) ([]string, error) {
	size, err := unix.Flistxattr(fd, nil)
	if size <= 0 {
		return nil, ignore(err, unix.ENOTSUP)
	}
	list := make([]byte, size)
	if size, err = unix.Flistxattr(fd, list); size <= 0 {
		return nil, err
	}
	return strings.Split(string(list[:size-1]), "\x00"), nil
}

func readXattr(fd int, name string) (string, error) {
	size, err := unix.Fgetxattr(fd, name, nil)
	if size <= 0 {
		return "", err
	}
	value := make([]byte, size)
	size, err = unix.Fgetxattr(fd, name, value)
	return string(value[:max(size, 0)]), err
}

// isCarried picks the user's own attributes and the ACLs.
func isCarried(xattr string) bool {
	return strings.HasPrefix(xattr, "user.") && !strings.HasPrefix(xattr, overlayPrefix) || strings.HasPrefix(xattr, "system.posix_acl_")
}

func carriedXattrs(fd int) (map[string]string, error) {
	names, err := listXattrs(fd)
	values := map[string]string{}
	for _, name := range names {
		if err == nil && isCarried(name) {
			values[name], err = readXattr(fd, name)
		}
	}
	return values, err
}

func copyXattrs(dst, src int) error {
	values, err := carriedXattrs(src)
	// An ACL sets the mode, and so goes after the attributes that need write permission.
	for _, prefix := range []string{"user.", "system."} {
		for name, value := range values {
			if err == nil && strings.HasPrefix(name, prefix) {
				err = ignore(unix.Fsetxattr(dst, name, []byte(value), 0), unix.ENOTSUP)
			}
		}
	}
	return err
}

// scrub removes the overlay's marks and any file capabilities. mode is the file's present one.
func scrub(fd int, mode uint32) error {
	names, err := listXattrs(fd)
	for _, name := range names {
		if err != nil || !strings.HasPrefix(name, overlayPrefix) && name != "security.capability" {
			continue
		}
		if err = unix.Fremovexattr(fd, name); errors.Is(err, unix.EACCES) {
			err = errors.Join(unix.Fchmod(fd, 0o600), unix.Fremovexattr(fd, name), unix.Fchmod(fd, mode&permBits))
		}
	}
	return err
}

// setOwner gives name the node's owner and group, as far as this process may.
func setOwner(dir int, name string, n node) error {
	err := unix.Fchownat(dir, name, int(n.uid), int(n.gid), unix.AT_SYMLINK_NOFOLLOW)
	return ignore(err, unix.EPERM, unix.EINVAL)
}
