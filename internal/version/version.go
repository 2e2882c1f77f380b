// Package version says which Sluice this is.
package version

import (
	"cmp"
	"runtime/debug"
)

// stamped is set by `make dist`.
var stamped string

// String returns the release's version, or else the one that Go derived from the source.
func String() string {
	var built string
	if info, ok := debug.ReadBuildInfo(); ok {
		built = info.Main.Version
	}
	return cmp.Or(stamped, built, "(devel)")
}
