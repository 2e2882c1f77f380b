//go:build linux

package workspace

import "golang.org/x/sys/unix"

// RemoveAll is [os.RemoveAll] for a tree that a command made, whatever its modes and depth.
func RemoveAll(path string) error { return removeAll(unix.AT_FDCWD, path) }
