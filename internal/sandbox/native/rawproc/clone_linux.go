//go:build amd64 || arm64

package rawproc

// clone returns the child's pid or a negated errno. The child runs calls and never returns.
//
//go:noescape
func clone(args *cloneArgs, size uintptr, calls *call) int
