//go:build !amd64 && !arm64

package seccomp

// auditArch matches nothing. The program builds here for its client side only.
const auditArch = 0

func archDenied() []uint32  { return nil }
func renameCalls() []uint32 { return nil }
func folderCalls() []uint32 { return nil }
