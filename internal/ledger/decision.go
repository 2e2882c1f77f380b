package ledger

import (
	"cmp"
	"maps"

	"github.com/sluice/sluice/wire"
)

// Decides reports whether an event from [Event.Enter] is the one in which its job is judged.
func (e Event) Decides() bool { return e.previous == Waiting || e.Step == 1 && e.Kind != Waiting }

// Deciding returns the event of a job's history in which it was judged, or the first if it has yet to be.
func Deciding(history []Event) Event {
	if history[0].Kind == Waiting && len(history) > 1 {
		return history[1]
	}
	return history[0]
}

// Start returns an intent as policy sees it in this shell, which may be nil, and the variables
// whose values only the worker has. A file tool gets only the directory.
func (s *Shell) Start(sent wire.Intent) (in wire.Intent, unknown []string) {
	if in = sent; s == nil || in.Action == wire.ActionUndo {
		return in, nil
	}
	if in.WorkingDir = cmp.Or(in.WorkingDir, s.Dir); in.Tool != "" {
		return in, nil
	}
	in.Env = map[string]string{}
	for _, name := range s.Unset {
		in.Env[name] = ""
	}
	maps.Copy(in.Env, s.Env)
	maps.Copy(in.Env, sent.Env)
	for name := range s.Hidden {
		if _, replaced := sent.Env[name]; !replaced {
			unknown = append(unknown, name)
		}
	}
	return in, unknown
}
