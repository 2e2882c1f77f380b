package wire

// Limits on requests about background jobs.
const (
	// DefaultWait and MaxWait are in seconds.
	DefaultWait = 30
	MaxWait     = 600
	// MaxInputBytes bounds one write to a job's standard input.
	MaxInputBytes = 64 << 10
)

// JobsReply lists unfinished jobs, oldest first.
type JobsReply struct {
	Jobs []JobSummary `json:"jobs"`
}

// OutputRequest asks for a job's output from the frame numbered Seq on.
type OutputRequest struct {
	ID  string `json:"id"`
	Seq uint64 `json:"seq,omitzero"`
	// Wait is how many seconds to wait if there is none yet.
	Wait float64 `json:"wait,omitzero"`
}

// OutputReply is one page of a job's output.
type OutputReply struct {
	// Text has both streams in the order written, with U+FFFD for bytes that are not UTF-8.
	Text string `json:"text"`
	// Next is the Seq that continues from here.
	Next uint64 `json:"next"`
	// More reports that further output is stored already.
	More bool `json:"more"`
	// Status, ExitCode and Message are the job's, at present.
	Status   Status `json:"status"`
	ExitCode *int   `json:"exit_code"`
	Message  string `json:"message"`
}

// WaitRequest waits until a job listens on Port, or prints Line. With neither, it waits for the job's end.
type WaitRequest struct {
	ID   string `json:"id"`
	Port int    `json:"port,omitzero"`
	// Line is plain text to find within a line of output, from the frame numbered Seq on. Colours are ignored.
	Line string `json:"line,omitzero"`
	Seq  uint64 `json:"seq,omitzero"`
	// Timeout is in seconds.
	Timeout float64 `json:"timeout,omitzero"`
}

// WaitReply says how a wait ended.
type WaitReply struct {
	// Ready is false if the time ran out, or the job ended first. Message then says which.
	Ready   bool   `json:"ready"`
	Status  Status `json:"status"`
	Message string `json:"message"`
	// Line is the line that was found, and Next the Seq that follows it.
	Line string `json:"line,omitzero"`
	Next uint64 `json:"next,omitzero"`
}

// InputRequest writes Text or Base64 to a background job's standard input.
type InputRequest struct {
	ID     string `json:"id"`
	Text   string `json:"text,omitzero"`
	Base64 []byte `json:"base64,omitempty"`
	// Close ends the input afterwards.
	Close bool `json:"close,omitzero"`
}

// SignalRequest sends a signal, such as "HUP" or "SIGINT", to a background job.
type SignalRequest struct {
	ID     string `json:"id"`
	Signal string `json:"signal"`
}
