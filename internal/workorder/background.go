package workorder

// Control sends a background job a signal, or else input.
type Control struct {
	Agent  string `json:"agent"`
	ID     string `json:"id"`
	Signal string `json:"signal,omitzero"`
	Input  []byte `json:"input,omitempty"`
	Close  bool   `json:"close,omitzero"`
}

// TunnelBytes bounds the data of one step.
const TunnelBytes = 256 << 10

// TunnelStep is one thing done to a forwarded connection.
type TunnelStep string

// The steps. A read waits a while, and may then give nothing.
const (
	TunnelOpen  TunnelStep = "open"
	TunnelRead  TunnelStep = "read"
	TunnelWrite TunnelStep = "write"
	TunnelEnd   TunnelStep = "end" // of what is written
	TunnelClose TunnelStep = "close"
)

// Tunnel carries a TCP connection into a background job by request and reply, which is all that an
// operator's account can do.
type Tunnel struct {
	Agent string     `json:"agent"`
	ID    string     `json:"id"`
	Do    TunnelStep `json:"do"`
	Port  int        `json:"port,omitzero"`
	Conn  string     `json:"conn,omitzero"`
	Data  []byte     `json:"data,omitempty"`
	// Operator is set by the dispatcher.
	Operator string `json:"operator,omitzero"`
}

// TunnelReply has Conn for an open, and Data and End for a read.
type TunnelReply struct {
	Conn string `json:"conn,omitzero"`
	Data []byte `json:"data,omitempty"`
	End  bool   `json:"end,omitzero"`
}
