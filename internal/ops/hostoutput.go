package ops

import "github.com/sluice/sluice/wire"

// HostOutput returns the part of a job's output on the host that follows a position, which starts at 0.
const HostOutput Verb[HostOutputQuery, HostOutputPart] = "host-output"

// HostOutputQuery asks for one part.
type HostOutputQuery struct {
	Job
	After uint64 `json:"after,omitzero"`
}

// HostOutputPart has no frames at the end.
type HostOutputPart struct {
	Frames   []wire.Frame `json:"frames"`
	Position uint64       `json:"position"`
}
