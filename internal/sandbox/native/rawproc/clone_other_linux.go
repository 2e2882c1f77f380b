//go:build !amd64 && !arm64

package rawproc

import "syscall"

func clone(*cloneArgs, uintptr, *call) int { return -int(syscall.ENOSYS) }
