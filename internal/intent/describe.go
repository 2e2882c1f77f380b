package intent

import (
	"strings"

	"github.com/sluice/sluice/wire"
)

// Describe returns what a parsed intent asks for, as a person would type it. It is not redacted.
func Describe(in wire.Intent) string {
	switch {
	case in.Tool != "":
		return strings.TrimSpace(in.Tool + " " + string(in.Arguments))
	case in.Action == wire.ActionUndo && in.Since:
		return "undo --since " + in.Job
	case in.Action == wire.ActionUndo:
		return "undo " + in.Job
	}
	return in.Command
}
