package seccomp

import "golang.org/x/sys/unix"

const auditArch = unix.AUDIT_ARCH_AARCH64

func archDenied() []uint32 { return []uint32{unix.SYS_KEXEC_FILE_LOAD} }

func renameCalls() []uint32 { return []uint32{unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2} }
func folderCalls() []uint32 { return []uint32{unix.SYS_MKDIRAT, unix.SYS_UNLINKAT} }
